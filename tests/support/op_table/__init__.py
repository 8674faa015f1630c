"""One OpInfo for each op. `test_ops.py` runs every generic check on each, and `parity/` compares it with PyTorch."""

import importlib
import pkgutil

from .opinfo import Draw, OpInfo

_FAMILIES = [importlib.import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__)]
OPS: list[OpInfo] = [info for family in _FAMILIES for info in getattr(family, "OPS", ())]
DRAWS: list[Draw] = [draw for family in _FAMILIES for draw in getattr(family, "DRAWS", ())]
