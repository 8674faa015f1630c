"""One record for each op. `test_ops.py` runs every generic check on each, and `parity/` compares it with PyTorch."""

import importlib
import pkgutil

from .record import Record

RECORDS: list[Record] = [
    record
    for module in pkgutil.iter_modules(__path__)
    for record in getattr(importlib.import_module(f"{__name__}.{module.name}"), "RECORDS", ())
]
