"""PyTorch's import paths for things that we keep in other files."""

from __future__ import annotations

import importlib.util
import sys
from collections.abc import Mapping
from importlib.machinery import ModuleSpec
from typing import Any


def add_submodules(package: str, names: str, members: Mapping[str, Any]) -> None:
    """Give a package a submodule for each word of `names`. Each has all the members but special ones."""
    members = {name: value for name, value in members.items() if not name.startswith("__")}
    for name in names.split():
        spec = ModuleSpec(f"{package}.{name}", None)
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        vars(module).update(members)
        setattr(sys.modules[package], name, module)
