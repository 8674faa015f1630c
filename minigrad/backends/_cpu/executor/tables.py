"""Lays out a row of kernel calls as the structures that `replay` in module.c reads."""

from __future__ import annotations

import array
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from ..._program import Number, Ref, row_major
from .. import native

_CODES = {  # as in common.h
    "float16": "e", "bfloat16": "E", "float32": "f", "float64": "d", "int8": "b", "int16": "h", "int32": "i",
    "int64": "q", "uint8": "B", "bool": "?",
}  # fmt: skip
_NONE, _CONTIGUOUS, _WRITABLE = ord("n"), 1, 2

# Where a ref or a Number is: in an array that stays, or in one of the run's by its place. Then the offset there.
Locator = Callable[[Ref | Number], tuple[np.ndarray | int, int]]


class Tables:
    """Holds C structures whose fields all have 64 bits."""

    def __init__(self) -> None:
        self.kept: list[Any] = []

    def store(self, fields: Iterable[Any], kind: str = "q") -> int:
        """The address of a copy."""
        self.kept.append(table := array.array(kind, fields))
        return table.buffer_info()[0]


class Stretch(Tables):
    """Kernels by name, with their arguments. A number may also be given as `Tables` that have an `address`."""

    def __init__(self, calls: Sequence[tuple[str, Sequence[Any]]], locate: Locator) -> None:
        super().__init__()
        self._locate, self._patches, self._arrays = locate, list[int](), dict[Ref, int]()
        rows = []
        for name, arguments in calls:
            export = native.exports[name]
            slots = [self._slot(kind, x) for kind, x in zip(export.parameters, arguments, strict=True)]
            rows += [export.address, self.store(slots)]
        fields = [len(calls), self.store(rows), len(self._patches) // 3, self.store(self._patches), 0]
        self.address = self.store(fields)
        self._head = self.kept[-1]
        del self._locate, self._arrays  # the first would make a cycle with the runner, and so delay freeing its arena

    @property
    def latest(self) -> int:
        """Which call began last."""
        return self._head[-1]

    def _slot(self, kind: str, x: Any) -> int:
        if kind == "a":
            return self._array(x)
        if kind == "l":
            return self.store([len(x), self.store([*map(self._array, x)])])
        if isinstance(x, Tables):
            self.kept.append(x.kept)  # and not the plan that filled them
            x = x.address  # type: ignore[attr-defined]
        return self._fixed_address(*self._locate(x)) if type(x) is Number else self.store([x], kind)

    def _array(self, x: Any) -> int:
        if x is None:
            return self.store([0, 0, 0, 0, _NONE, 0])
        if type(x) is Number:
            return self.store([self._fixed_address(*self._locate(x)), 0, 0, 0, 0, 0])
        if type(x) is np.ndarray:
            return self._describe(self._fixed_address(x, 0), x)
        if x not in self._arrays:
            home, offset = self._locate(x)
            moves = isinstance(home, int)
            self._arrays[x] = self._describe(0 if moves else self._fixed_address(home, offset), x)
            if isinstance(home, int):
                self._patches += [self._arrays[x], home, offset]
        return self._arrays[x]

    def _fixed_address(self, home: Any, offset: int) -> int:
        self.kept.append(home)
        return home.ctypes.data + offset

    def _describe(self, data: int, x: Ref | np.ndarray) -> int:
        steps = zip(x.shape, x.strides, row_major(x.shape, x.dtype.itemsize))
        contiguous = 0 in x.shape or all(n == 1 or stride == wanted for n, stride, wanted in steps)
        code, flags = ord(_CODES.get(x.dtype.name, "\0")), _CONTIGUOUS * contiguous | _WRITABLE
        return self.store([data, len(x.shape), self.store(x.shape), self.store(x.strides), code, flags])
