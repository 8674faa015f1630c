"""Whatever is public is promised, so public.txt pins the names and signatures.

Run as a module, this file renews the list, as each release does. Annotations are left out, since each Python prints
them in its own way.
"""

import enum
import importlib
import importlib.util
import inspect
from pathlib import Path

import minigrad as mg
from minigrad._base.interrupts import always_runs

PINNED = Path(__file__).with_name("public.txt")
NEEDS = {"onnx": "onnx", "utils.tensorboard": "tensorboardX", "vision": "PIL"}
PACKAGE = Path(mg.__file__).parent


class Text(str):
    __repr__ = str.__str__


def public_modules():
    """The names of the modules with no private part in their path, the outer ones first."""
    paths = (file.relative_to(PACKAGE.parent).with_suffix("") for file in PACKAGE.rglob("*.py"))
    names = (".".join(path.parts).removesuffix(".__init__") for path in paths)
    return sorted((name for name in names if "._" not in name), key=lambda name: (name.count("."), name))


MODULES = public_modules()


def offered(module):
    """Its things by path. Submodules have sections of their own, and some cannot be imported without an extra."""
    lazy = "__dir__" in vars(module)  # then `__all__` may leave names out, for the sake of `import *`
    names = dir(module) if lazy else getattr(module, "__all__", dir(module))
    paths = {f"{module.__name__}.{name}": name for name in sorted(names) if not name.startswith("_")}
    return {path: getattr(module, name) for path, name in paths.items() if path not in MODULES}


def signature(function):
    def plain(parameter):
        default = parameter.default
        if default is not parameter.empty and " at 0x" in repr(default):
            default = Text(getattr(default, "__name__", "..."))
        return parameter.replace(annotation=parameter.empty, default=default)

    return str(inspect.Signature([*map(plain, inspect.signature(function).parameters.values())]))


def is_ours(cls):
    return cls.__module__.partition(".")[0] == "minigrad"


def written_here(member):
    """False for the methods that Python generates, which differ from version to version."""
    return inspect.isfunction(member) and Path(inspect.unwrap(member).__code__.co_filename).is_relative_to(PACKAGE)


def class_lines(path, cls, homes):
    """Its constructor and public bases, then the members that it does not get from those."""
    bases = [base for base in cls.__mro__[1:] if base in homes or base.__module__ == "builtins"]
    nearest = [base for base in bases[:-1] if not any(base in other.__mro__[1:] for other in bases)]
    made_here = any(is_ours(base) and vars(base).keys() & {"__init__", "__new__"} for base in cls.__mro__)
    arguments = signature(cls) if made_here and not issubclass(cls, enum.Enum) else ""
    yield path + arguments + "".join(f" < {homes.get(base, base.__name__)}" for base in nearest)
    owners = [base for base in cls.__mro__ if is_ours(base) and not any(base in other.__mro__ for other in bases)]
    for name in sorted({name for owner in owners for name in vars(owner)} - {"__init__", "__new__"}):
        member = inspect.getattr_static(cls, name)
        member = member.method if isinstance(member, always_runs) else member
        if not name.startswith("_") or (name.endswith("__") and written_here(member)):
            is_method = inspect.isfunction(member) or isinstance(member, classmethod | staticmethod)
            yield f"{path}.{name}{signature(getattr(cls, name)) if is_method else ''}"


def surface(names):
    """A section for each module, with a line for each thing in it. A thing's second name points to its first."""
    members = {name: offered(importlib.import_module(name)) for name in names}
    homes = {}
    for items in members.values():
        for path, value in sorted(items.items(), key=lambda item: not item[0].endswith(f".{label(item[1])}")):
            if inspect.isclass(value) or inspect.isroutine(value):
                homes.setdefault(value, path)
    sections = [
        [f"# {name}", *(line for path, value in items.items() for line in lines(path, value, homes))]
        for name, items in members.items()
    ]
    return "\n\n".join(map("\n".join, sections)) + "\n"


def label(value):
    return getattr(value, "__name__", None)


def lines(path, value, homes):
    if not (inspect.isclass(value) or inspect.isroutine(value)):
        return [path]
    if homes[value] != path:
        return [f"{path} = {homes[value]}"]
    return class_lines(path, value, homes) if inspect.isclass(value) else [path + signature(value)]


def test_the_public_names_and_signatures_that_are_pinned_are_still_there():
    sections = [section.splitlines() for section in PINNED.read_text("utf-8").split("\n\n")]
    absent = tuple(f"minigrad.{module}" for module, package in NEEDS.items() if not importlib.util.find_spec(package))
    want = [line for section in sections if not section[0][2:].startswith(absent) for line in section]
    have = surface([name for name in MODULES if not name.startswith(absent)]).replace("\n\n", "\n").splitlines()
    assert len(want) > 1000 and sorted(set(want) - set(have)) == []


if __name__ == "__main__":
    PINNED.write_text(surface(MODULES), "utf-8")
