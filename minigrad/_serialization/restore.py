"""What every format shares: the limits, and making arrays and tensors from a file's bytes.

NumPy trusts the dtypes and values that it is given, so they are checked first.
"""

from __future__ import annotations

import contextlib
import math
import re
import sys
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any

import numpy as np

from .._base import dtypes
from .._base.devices import DeviceLike, device
from .._base.errors import DeviceError
from .._core import Version, is_tensor, wrap
from .._tensor import Tensor
from ..backends._devices import CPU

MapLocation = DeviceLike | Mapping[str, DeviceLike] | Callable[[Tensor, str], Tensor | None] | None

Keys = tuple[Any, ...]  # the way from the saved object to a part of it

MAX_DEPTH = 100  # of containers within containers
# As `dtype.str` spells them. Other spellings can hold pointers, and "m8[s/0]" ends the process.
_PLAIN_DTYPE = re.compile(r"[<>|]([biufcSUV](0|[1-9]\d*)|[Mm]8(\[([1-9]\d*)?[A-Za-z]+\])?)")
_MAX_DIMS = 64  # NumPy's own limit


class Unreadable(Exception):
    """Why a file cannot be loaded, as the rest of a sentence that begins with its name."""

    def __init__(self, cause: str, kind: type[RuntimeError] = RuntimeError) -> None:
        super().__init__(cause)
        self.kind = kind  # of the error that the user gets


def spell(keys: Keys) -> str:
    """A part of the saved object, as an error names it."""
    return "obj" + "".join(f"[{key!r}]" for key in keys)


def check_depth(depth: int) -> None:
    """Refuse a structure before it exhausts the stack."""
    if depth > MAX_DEPTH:
        raise Unreadable(f"nests containers more than {MAX_DEPTH} deep, or has one that contains itself")


class Nesting:
    """Holds a walk to the limit on depth, although it enters each shared container only once.

    A container may lead back to itself only through an object, as a model's child leads to its parent.
    """

    def __init__(self) -> None:
        self._deepest = self._objects = 0
        self._heights: dict[int, int] = {}
        self._open: dict[int, int] = {}  # how many objects were open round each

    def reach(self, depth: int) -> None:
        """Note a part at this depth."""
        if depth > self._deepest:
            check_depth(depth)
            self._deepest = depth

    @contextlib.contextmanager
    def inside(self, container: Any, depth: int, is_object: bool) -> Iterator[None]:
        """While the parts of a container are walked."""
        check_depth(depth)
        outer, self._deepest = self._deepest, depth
        self._open[id(container)] = self._objects
        self._objects += is_object
        yield
        self._objects -= is_object
        self._open.pop(id(container), None)
        self._heights[id(container)] = self._deepest - depth
        self._deepest = max(outer, self._deepest)

    def again(self, container: Any, depth: int) -> None:
        """Note a container that has been entered before."""
        is_cycle = self._open.get(id(container)) == self._objects
        self.reach(MAX_DEPTH + 1 if is_cycle else depth + self._heights.get(id(container), 0))


def plain_dtype(spelling: Any, name: str) -> np.dtype:
    """A dtype of numbers, times, text or bytes, or records of those."""
    match spelling:
        case "|O" | "|O4" | "|O8":
            raise Unreadable(f"holds {name!r} as pickled Python objects, and loading those could run code")
        case str() if _PLAIN_DTYPE.fullmatch(spelling):
            return np.dtype(spelling)
        case list():
            for field in spelling:
                plain_dtype(field[1], name)
            return np.lib.format.descr_to_dtype(spelling)
    raise Unreadable(f"is damaged: {name!r} has the unknown dtype {spelling!r}")


def counts(numbers: Any) -> tuple[int, ...]:
    """The numbers, if they can be a shape or strides."""
    if type(numbers) is not tuple or not all(type(number) is int and 0 <= number < 1 << 63 for number in numbers):
        raise Unreadable("is damaged: a size, stride or offset is negative, too large or not an integer")
    if len(numbers) > _MAX_DIMS:
        raise Unreadable(f"has a shape of {len(numbers)} dimensions, and at most {_MAX_DIMS} are possible")
    return numbers


def check_size(size: int, dtype: np.dtype, shape: Any, name: str) -> None:
    """Refuse an array whose shape does not account for exactly this many bytes."""
    if math.prod(counts(shape)) * dtype.itemsize != size:
        raise Unreadable(f"is truncated or damaged: the {size} bytes of {name!r} do not match its shape {shape}")


def array_over(data: Any, dtype: np.dtype, shape: Any, name: str) -> np.ndarray:
    """An array that shares these bytes, which must be writable if it is of bools."""
    raw = np.frombuffer(data, np.uint8)
    check_size(raw.size, dtype, shape, name)
    if dtype.kind == "b":  # kernels count on True being 1
        np.minimum(raw, 1, out=raw)
    elif dtype.kind == "U" and raw.view(f"{dtype.byteorder}u4").max(initial=0) > sys.maxunicode:
        raise Unreadable(f"is damaged: the text of {name!r} is not Unicode")
    return np.ndarray(shape, dtype, raw)


def trainable(x: Tensor, requires_grad: bool) -> Tensor:
    """The tensor, with the flag that a file gives it."""
    if requires_grad and not x.dtype._differentiable:
        raise Unreadable(f"is damaged: a tensor of {x.dtype} requires a gradient")
    return x.requires_grad_(requires_grad)


class Restorer:
    """Makes the tensors of one file. `script_classes` is whether the plain classes of `__main__` are rebuilt too."""

    def __init__(self, map_location: MapLocation, script_classes: bool = False) -> None:
        if isinstance(map_location, Mapping):
            map_location = {str(saved): device(new) for saved, new in map_location.items()}
        elif map_location is not None and not callable(map_location):
            map_location = device(map_location)
        self._map_location, self.script_classes = map_location, script_classes
        self._placed: dict[Hashable, Tensor] = {}
        self._versions: dict[Hashable, Version] = {}

    def for_another_file(self) -> Restorer:
        """One with the same `map_location`, whose storages have names of their own."""
        return Restorer(self._map_location, self.script_classes)

    def tensor(self, array: np.ndarray, storage: Hashable, location: str = "cpu") -> Tensor:
        """A tensor with these values, which lie in the named storage. Equal views of a storage stay tied."""
        view = storage, array.ctypes.data, array.shape, array.strides, array.dtype
        if view not in self._placed:
            self._placed[view] = self._place(wrap(array, CPU, self._versions.setdefault(storage, Version())), location)
        return self._placed[view].detach()

    def tensor_or_array(self, array: np.ndarray, storage: Hashable) -> Tensor | np.ndarray:
        """A tensor if minigrad has the array's dtype, and else the array."""
        known = dtypes.BY_NAME.get(array.dtype.name)
        return array if known is None else self.tensor(array.astype(known._numpy, copy=False), storage)

    def _place(self, x: Tensor, location: str) -> Tensor:
        rule: Any = self._map_location
        if isinstance(rule, Mapping):
            rule = rule.get(location)
        elif callable(rule):
            try:
                rule = rule(x, location)
            except Exception as error:  # or it would be taken for damage in the file
                raise RuntimeError(f"load: map_location(tensor, {location!r}) raised {error!r}") from error
            if is_tensor(rule):
                return rule
        if rule is not None:
            return x.to(device(rule))
        try:
            return x.to(device(location))
        except DeviceError as error:
            cause = f"has a tensor that was saved on {location}; pass map_location='cpu' ({error})"
            raise Unreadable(cause, DeviceError) from None
