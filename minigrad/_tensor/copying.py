"""`copy.deepcopy` of tensors. Those that share memory get copies that share memory in the same way."""

from __future__ import annotations

import copy
from typing import TYPE_CHECKING, Any

import numpy as np

from .._base.errors import GradientError
from .._core import Version, graph_break
from .._core.tracers import Tracer
from ..backends._interface import Array, Backend, extent, repeats
from .interop import _as_class, _attributes

if TYPE_CHECKING:
    from . import Tensor

_ALIGNMENT = 64  # bytes


def shallow_copy(self: Tensor) -> Tensor:
    """A leaf over the same memory."""
    new = _as_class(type(self), self, self.requires_grad)
    vars(new).update(_attributes(self))
    return new


def deepcopy(self: Tensor, memo: dict[Any, Any]) -> Tensor:
    """A leaf in new memory, with a copy of its `.grad`."""
    if not self.is_leaf:
        raise GradientError("deepcopy: only leaves can be copied, as the graph cannot; use detach() or clone()")
    new = memo[id(self)] = _as_class(type(self), self, self.requires_grad)
    memo.setdefault(self._version, _CopiedMemory()).move_in(new)
    if (grad := self._grad) is not None:
        new._grad = copy.deepcopy(grad if grad.is_leaf else grad.detach(), memo)
    vars(new).update(copy.deepcopy(_attributes(self), memo))
    return new


class _CopiedMemory:
    """The copy of some memory. It covers only the tensors met so far, so a lone slice of a large one stays small."""

    def __init__(self) -> None:
        self.members: list[tuple[Tensor, Array]] = []  # each copy, and the array that it stands for
        self.block: Array = None
        self.version = Version()
        self.low = self.high = 0  # the addresses that the block stands for

    def move_in(self, x: Tensor) -> None:
        """Point a tensor over the original memory at the copy."""
        array = x._array
        if self.members and self.members[0][1] is array:
            x._array, x._version = self.members[0][0]._array, self.members[0][0]._version
        elif type(array) is Tracer or not array.size or not (self.members or repeats(array)):
            values = x.detach().clone()
            x._array, x._version = values._array, values._version
            if type(array) is Tracer or not array.size:
                return
        else:
            graph_break("deepcopy of tensors that share memory", "do it outside the compiled function")
            x._backend.run(self._place, x)
        self.members.append((x, array))

    def _place(self, backend: Backend, x: Tensor) -> None:
        moving = [(x, x._array)]
        low, high = _addresses(backend, x._array)
        if low < self.low or high > self.high:
            moving += self.members
            lows, highs = zip(*[_addresses(backend, array) for _, array in moving])
            spare = (self.high - self.low) // 2  # so that many slices of one buffer do not each move the rest
            self.low = (min(lows) - (spare if low < self.low else 0)) // _ALIGNMENT * _ALIGNMENT
            self.high = max(highs) + (spare if high > self.high else 0)
            self.block = backend.xp.zeros(self.high - self.low, np.uint8)
        for member, array in moving:
            offset = backend.address(array) - self.low
            member._array = backend.restride(self.block, offset, array.shape, array.strides, array.dtype)
            member._version = self.version
            backend.assign(member._array, array)


def _addresses(backend: Backend, array: Array) -> tuple[int, int]:
    low, high = extent(array)
    return backend.address(array) + low, backend.address(array) + high
