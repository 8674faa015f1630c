"""docs/absent.toml names all that PyTorch has and minigrad lacks, and nothing else."""

import functools
import importlib
import inspect
import pkgutil
import tomllib
from fnmatch import fnmatchcase

import pytest
import torch

import minigrad as mg
from minigrad._alias import _ours

from ..support.helpers import ROOT

NAMESPACES = """
    torch torch.Tensor torch.amp torch.autograd torch.autograd.functional torch.cuda torch.distributed
    torch.distributions torch.distributions.constraints torch.distributions.transforms torch.fft torch.func torch.linalg
    torch.nn torch.nn.Module torch.nn.functional torch.nn.init torch.nn.utils torch.nn.utils.parametrizations
    torch.nn.utils.rnn torch.optim torch.optim.Optimizer torch.optim.lr_scheduler torch.optim.swa_utils torch.sparse
    torch.special torch.utils torch.utils.data
""".split()  # noqa: SIM905
PACKAGES = ["torch", *(f"torch.{name}" for name in ("autograd", "distributions", "nn", "nn.utils", "optim", "utils"))]
FAMILIES = tomllib.loads((ROOT / "docs/absent.toml").read_text("utf-8"))


def at(package, namespace):
    return functools.reduce(getattr, namespace.split(".")[1:], package)


def importable(module):
    """Whether one of our modules stands for this one of PyTorch's. The alias's stubs, such as `fx`, do not count."""
    try:
        importlib.import_module(_ours(module))
    except ModuleNotFoundError as error:
        return not error.name.startswith("minigrad")  # then only an extra is missing
    return True


def presence(namespace):
    """Whether minigrad has it, for each public name and submodule of PyTorch's."""
    theirs, ours = at(torch, namespace), [at(mg, namespace)]
    if namespace == "torch.Tensor":
        ours.append(mg.ones(1, 1).to_sparse())
    names = dir(theirs) if theirs is torch else getattr(theirs, "__all__", dir(theirs))  # its __all__ omits many
    listed = {name for holder in ours for name in dir(holder)}
    found = {
        name: name in listed or hasattr(ours[0], name)
        for name in names
        if not name.startswith("_") and not inspect.ismodule(inspect.getattr_static(theirs, name, None))
    }
    if namespace in PACKAGES:
        modules = (module.name for module in pkgutil.iter_modules(theirs.__path__) if not module.name.startswith("_"))
        found |= {name: found.get(name) or importable(f"{namespace}.{name}") for name in modules}
    return found


@pytest.mark.filterwarnings("ignore:.*reduce_op")
@pytest.mark.parametrize("namespace", NAMESPACES)
def test_the_list_is_complete_and_true(namespace):
    found = presence(namespace)
    patterns = [pattern for family in FAMILIES.values() for pattern in family.get(namespace, "").split()]
    matches = {pattern: {name for name in found if fnmatchcase(name, pattern)} for pattern in patterns}
    listed = set().union(*matches.values())
    faults = {
        "absent but not listed": sorted(name for name in found if not found[name] and name not in listed),
        "listed but present": sorted(name for name in listed if found[name]),
        "not in PyTorch": [pattern for pattern in patterns if not matches[pattern]],
    }
    assert not any(faults.values()), f"correct docs/absent.toml: {faults}"


def test_every_namespace_of_the_list_is_compared():
    assert {namespace for family in FAMILIES.values() for namespace in family} <= set(NAMESPACES)
