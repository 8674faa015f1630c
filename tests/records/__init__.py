"""One record for each op. `test_ops.py` runs every generic check on each, and `parity/` compares it with PyTorch."""

import importlib
import pkgutil

from .record import Draw, Record

_FAMILIES = [importlib.import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__)]
RECORDS: list[Record] = [record for family in _FAMILIES for record in getattr(family, "RECORDS", ())]
DRAWS: list[Draw] = [draw for family in _FAMILIES for draw in getattr(family, "DRAWS", ())]
