"""Element types, and PyTorch's rules for combining them."""

from __future__ import annotations

import builtins
import functools
import importlib
from typing import Any

import numpy as np

from .errors import DTypeError
from .lacking import package_name

BOOLEAN, INTEGER, FLOATING, COMPLEX = range(4)

# For code that holds arrays rather than tensors. bfloat16 joins them on first use.
BY_NUMPY: dict[np.dtype, dtype] = {}
NUMPY_FLOATS: set[np.dtype] = set()
NUMPY_HALVES: set[np.dtype] = set()


class dtype:
    """The type of a tensor's elements, such as `minigrad.float32`."""

    def __init__(self, name: str, itemsize: int, kind: int) -> None:
        self._name, self._kind = name, kind
        self.itemsize = itemsize
        self.is_floating_point = kind == FLOATING
        self.is_complex = kind == COMPLEX
        self._differentiable = kind >= FLOATING
        self.is_signed = name not in ("bool", "uint8")
        BY_NAME[name] = self
        if name != "bfloat16":  # importing ml_dtypes can take a second
            _ = self._numpy

    @functools.cached_property
    def _numpy(self) -> np.dtype:
        found = np.dtype(getattr(importlib.import_module("ml_dtypes") if self._name == "bfloat16" else np, self._name))
        BY_NUMPY[found] = self
        if self.is_floating_point:
            NUMPY_FLOATS.add(found)
            if self.itemsize == 2:
                NUMPY_HALVES.add(found)
        return found

    def to_real(self) -> dtype:
        """The dtype of each part of a complex number. Any other dtype gives itself."""
        return (float32 if self is complex64 else float64) if self.is_complex else self

    def to_complex(self) -> dtype:
        """The smallest complex dtype that holds this one's precision."""
        return complex128 if self.to_real() is float64 else complex64

    def __repr__(self) -> str:
        return f"{package_name()}.{self._name}"

    def __reduce__(self) -> str:
        return self._name  # pickled by name, so that `is` still compares dtypes


BY_NAME: dict[str, dtype] = {}
bool = dtype("bool", 1, BOOLEAN)
uint8 = dtype("uint8", 1, INTEGER)
int8 = dtype("int8", 1, INTEGER)
int16 = dtype("int16", 2, INTEGER)
int32 = dtype("int32", 4, INTEGER)
int64 = dtype("int64", 8, INTEGER)
float16 = dtype("float16", 2, FLOATING)
bfloat16 = dtype("bfloat16", 2, FLOATING)
float32 = dtype("float32", 4, FLOATING)
float64 = dtype("float64", 8, FLOATING)
complex64 = dtype("complex64", 8, COMPLEX)
complex128 = dtype("complex128", 16, COMPLEX)

_default = float32


def as_dtype(value: Any) -> dtype:
    """The dtype meant by one of ours, a Python number type or a NumPy dtype."""
    if isinstance(value, dtype):
        return value
    if isinstance(value, type | np.dtype):
        found = BY_NUMPY.get(np.dtype(value)) or BY_NAME.get(np.dtype(value).name)
        if found and found._numpy == value:
            return found
    raise DTypeError(f"{value!r} is not a dtype that minigrad has; convert to one of minigrad's {', '.join(BY_NAME)}")


def get_default_dtype() -> dtype:
    """The dtype of tensors made from Python floats."""
    return _default


def set_default_dtype(d: dtype) -> None:
    """Set the dtype of tensors made from Python floats, and of new layers."""
    global _default
    if not as_dtype(d).is_floating_point:
        raise DTypeError(f"set_default_dtype: the default must be a floating-point dtype, not {d}")
    _default = as_dtype(d)


def of_number(number: complex) -> dtype:
    """The dtype that a Python number gets when nothing else decides."""
    if isinstance(number, complex):
        return _default.to_complex()
    return bool if isinstance(number, builtins.bool) else int64 if isinstance(number, int) else _default


def promote_types(type1: dtype, type2: dtype) -> dtype:
    """The smallest dtype that stands for both: complex beats any float, which beats any integer, which beats bool."""
    if type1.is_complex or type2.is_complex:
        return promote_types(type1.to_real(), type2.to_real()).to_complex()
    if type1._kind != type2._kind:
        return type1 if type1._kind > type2._kind else type2
    if type1.itemsize == type2.itemsize and type1 is not type2:
        return float32 if type1.is_floating_point else int16
    return type1 if type1.itemsize > type2.itemsize else type2


class finfo:
    """The limits of a floating-point dtype, or of the parts of a complex one."""

    def __init__(self, type: dtype | None = None) -> None:
        type = as_dtype(type or _default).to_real()
        if not type.is_floating_point:
            raise DTypeError(f"finfo: {type} is not floating-point; use iinfo")
        limits = (importlib.import_module("ml_dtypes") if type is bfloat16 else np).finfo(type._numpy)
        self.dtype, self.bits = type._name, limits.bits
        self.min, self.max, self.eps = float(limits.min), float(limits.max), float(limits.eps)
        self.tiny = self.smallest_normal = float(limits.tiny)
        self.resolution = 10.0**-limits.precision


class iinfo:
    """The limits of an integer dtype."""

    def __init__(self, type: dtype) -> None:
        type = as_dtype(type)
        if type._kind != INTEGER:
            raise DTypeError(f"iinfo: {type} is not an integer dtype; use finfo for floats")
        limits = np.iinfo(type._numpy)
        self.dtype, self.bits, self.min, self.max = type._name, limits.bits, limits.min, limits.max
