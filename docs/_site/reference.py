"""MkDocs hooks that write the API reference, from the public modules of the package and their `__all__`.

Each function and class is described once, under its shortest name. Its other names are links to that.
"""

import importlib
import inspect
import re
import sys
from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).resolve().parents[2]


def on_files(files, config):
    """Add a page and a menu entry for each namespace."""
    sys.path.insert(0, str(ROOT))  # this checkout, whichever minigrad is installed
    pages = _pages()
    for name, text in pages.items():
        files.append(File.generated(config, f"reference/{name}.md", content=text))
    menu = [{name.removeprefix("minigrad."): f"reference/{name}.md"} for name in sorted(pages, key=str.lower)]
    config.nav.append({"API": menu})


def _modules():
    """The modules with no private part in their path, the outer ones first."""
    files = (path.relative_to(ROOT) for path in (ROOT / "minigrad").rglob("*.py"))
    names = (".".join(file.with_suffix("").parts).removesuffix(".__init__") for file in files)
    public = sorted((name for name in names if "._" not in name), key=lambda name: (name.count("."), name))
    return map(importlib.import_module, public)


def _pages():
    homes, pages = {}, {}
    for module in _modules():
        name = module.__name__
        members = {key: getattr(module, key) for key in _offered(module)}
        own, rest = _divide(name, members, homes)
        summary = re.sub(r"\bdocs/(\w+\.md)", r"[\1](../\1)", inspect.getdoc(module) or "")
        introduction = f"{summary}\n\n{rest}"
        if own:
            pages[name] = f"# {name}\n\n{introduction}" + "".join(_entry(f"{name}.{key}", members[key]) for key in own)
        else:  # it has only other names for things, so a section of the page above is enough
            above = max((page for page in pages if name.startswith(f"{page}.")), key=len)
            pages[above] += f"## {name}\n\n{introduction}"
    tensor = sys.modules["minigrad"].Tensor
    own, rest = _divide("minigrad.Tensor", {key: getattr(tensor, key) for key in _public(dir(tensor))}, homes)
    methods = "".join(_entry(f"minigrad.Tensor.{key}", getattr(tensor, key)) for key in own)
    pages["minigrad.Tensor"] = f"# minigrad.Tensor\n\n{inspect.getdoc(tensor)}\n\n{rest}{methods}"
    return pages


def _offered(module):
    """A module with its own `__dir__` has lazy names, which `__all__` may leave out for the sake of `import *`."""
    return _public(module.__all__ if hasattr(module, "__all__") and "__dir__" not in vars(module) else dir(module))


def _public(names):
    return [name for name in names if not name.startswith("_")]


def _divide(namespace, members, homes):
    """The names to describe in this namespace, and paragraphs that list the others. `homes` gains the former."""
    own, links, in_place, values = [], [], {}, []
    for key, value in sorted(members.items(), key=lambda item: item[0] != getattr(item[1], "__name__", None)):
        if inspect.ismodule(value):
            continue
        if not (inspect.isroutine(value) or inspect.isclass(value) or inspect.isdatadescriptor(value)):
            values.append(f"`{key}`")
        elif plain := re.fullmatch(r"`(\w+)`, in place\.", value.__doc__ or ""):
            in_place[key] = members.get(plain[1]) or getattr(sys.modules["minigrad"], plain[1])
        elif (function := inspect.unwrap(value)) in homes:  # one that only gains `out=` is the same function
            links.append(f"[`{key}`][{homes[function]}]")
        else:
            homes[function] = f"{namespace}.{key}"
            own.append(key)
    writes = [f"[`{key}`][{homes[inspect.unwrap(value)]}]" for key, value in in_place.items()]
    lists = {"Values": values, "Described under another name": links, "In-place forms": writes}
    rest = "".join(f"**{title}:** {', '.join(sorted(items))}.\n\n" for title, items in lists.items() if items)
    return sorted(own, key=str.lower), rest


def _entry(path, value):
    if path == "minigrad.Tensor":
        return f"## Tensor {{#{path}}}\n\nIt has [a page of its own]({path}.md).\n\n"
    shown = _worth_showing(value) if inspect.isclass(value) else []
    return f"::: {path}\n    options: {{members: {shown}, inherited_members: {shown}}}\n\n"


def _worth_showing(cls):
    """The members of a class, and of its bases that have no entry, that have something to say."""
    owners = [owner for owner in cls.__mro__ if owner is cls or owner.__name__.startswith("_")]
    members = {key: getattr(cls, key, None) for owner in owners for key in _public(vars(owner))}
    return sorted(
        key
        for key, member in members.items()
        if ((inspect.isroutine(member) or isinstance(member, property)) and member.__doc__)
        or (key == "forward" and len(inspect.signature(member).parameters) > 2)
    )
