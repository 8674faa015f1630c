"""Elementwise kernels, generated from C expressions. Copies, casts and fills are among them.

They are most of all launches, so all that follows from the operands' layouts is checked and worked out once.
"""

from __future__ import annotations

import functools
import re
import string
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from .._interface import Array, Formula, Shape
from .launch import (
    PACK,
    THREADS,
    UNCONTRACTED,
    Library,
    arithmetic,
    grid,
    is_float,
    misaligned,
    number_dtype,
    read_source,
)
from .layouts import Layout, Walk, row_major, strides_over, walk

if TYPE_CHECKING:
    from .backend import CudaBackend

Operands = Sequence["Array | float"]
# An array's shape, strides, dtype and address modulo PACK; or a Python number's type.
Kinds = tuple[Any, ...]

_DIVISOR = re.compile(r"([/%])\s*(\w*\([^()]*\)|\w+)")
_BLOCK = (THREADS,)
_MOST_PLANS = 512  # of each formula


class _Launch:
    """An expression for operands of some kinds, of which the first is the array that is written."""

    def __init__(self, backend: CudaBackend, expression: str, dtype: np.dtype, kinds: Kinds) -> None:
        arrays = [kind for kind in kinds if type(kind) is tuple]
        for _, _, own, address in arrays:
            if address % own.itemsize:
                raise misaligned("cuda: an operand", own)
        shape = kinds[0][0]
        strides = [strides_over(kind[:3], shape) if type(kind) is tuple else (0,) * len(shape) for kind in kinds]
        order = sorted(range(len(shape)), key=lambda axis: -abs(strides[0][axis]))  # threads write side by side
        path = walk(tuple([shape[i] for i in order]), [tuple([steps[i] for i in order]) for steps in strides])
        dtypes = tuple([kind[2] if type(kind) is tuple else None for kind in kinds])
        library = library_for(backend, expression, dtype, dtypes[0], dtypes[1:], path.room)
        width, launcher = library.constants["WIDTH"], library.elementwise
        packs = path.size // width if _can_pack(path, kinds, width) else 0
        # `RawKernel` would look up the current GPU's function at each call.
        self.kernel = launcher.kernel.kernel if path.size else None
        self.grid, self.faults = grid(max(packs, path.size - packs * width)), launcher.may_fault and backend.faults
        self.walk, self.packs = launcher.converters[0](path), launcher.converters[1]((packs,))
        # CuPy passes a number by its own type, so any but the kernel's is converted.
        self.number = float if is_float(dtype) else int
        self.to_convert = [i for i, kind in enumerate(kinds[1:]) if type(kind) is not tuple and kind is not self.number]

    def run(self, out: Array, operands: tuple[Any, ...]) -> None:
        if self.to_convert:
            operands = tuple([self.number(x) if i in self.to_convert else x for i, x in enumerate(operands)])
        if self.faults:
            operands += (self.faults.record,)
            self.faults.expect()
        if self.kernel:
            self.kernel(self.grid, _BLOCK, (self.walk, self.packs, out) + operands)  # noqa: RUF005


def _can_pack(path: Walk, kinds: Kinds, width: int) -> bool:
    """Whether each run of `width` steps covers aligned, adjacent elements of each array, or repeats one."""
    rank, each = path.words[1], 1 + len(kinds)
    axes = [path.words[2 + each * axis :][:each] for axis in range(rank)]
    if not axes or axes[0][1] != 1 or (rank > 1 and axes[0][0] % width):
        return False
    _, *strides = zip(*axes)
    return all(
        steps[0] == 1 and not kind[3] % (width * kind[2].itemsize) and not any(step % width for step in steps[1:])
        for kind, steps in zip(kinds, strides) if steps[0]
    )  # fmt: skip


def _kinds(array_type: Any, operands: Sequence[Any]) -> Kinds:
    kinds: Kinds = ()
    for x in operands:
        kinds += ((x.shape, x.strides, x.dtype, x.data.ptr % PACK) if type(x) is array_type else type(x),)
    return kinds


_launch_for = functools.lru_cache(4096)(_Launch)


def write(backend: CudaBackend, out: Array, expression: str, operands: Operands, dtype: np.dtype) -> None:
    """Store an expression of operands, taken as `dtype`, in `out`. One that overlaps `out` must be `out` itself."""
    _launch_for(backend, expression, dtype, _kinds(backend.array_type, (out, *operands))).run(out, tuple(operands))


class Evaluator:
    """One formula on one GPU. See `Backend.elementwise` and `Backend.elementwise_kernels`."""

    def __init__(self, backend: CudaBackend, formula: Formula) -> None:
        self._backend, self._formula, self._empty = backend, formula, backend.empty
        self._array_type, self._index, self._current_index = backend.array_type, backend.index, backend.current_index
        self._plans: dict[Kinds, tuple[Shape, Shape | None, np.dtype, _Launch]] = {}

    def shortcut(self, *operands: Array | float) -> Array | None:
        """The result, if operands like these have been seen before and nothing is amiss."""
        plan = self._plans.get(_kinds(self._array_type, operands))
        if plan is None or self._current_index() != self._index:
            return None
        stored, back, dtype, launch = plan
        try:
            out = self._empty(stored, dtype)
        except MemoryError:
            return None
        launch.run(out, operands)
        return out if back is None else out.transpose(back)

    def evaluate(self, operands: Operands, dtype: np.dtype) -> Array:
        """The result for any operands."""
        kinds = _kinds(self._array_type, operands)
        stored, back, out_dtype, launch = plan = self._plans.get(kinds) or self._plan(kinds, dtype)
        out = self._empty(stored, out_dtype)
        launch.run(out, tuple(operands))
        if len(self._plans) >= _MOST_PLANS:
            self._plans.clear()
        self._plans[kinds] = plan
        return out if back is None else out.transpose(back)

    def _plan(self, kinds: Kinds, dtype: np.dtype) -> tuple[Shape, Shape | None, np.dtype, _Launch]:
        """The result's shape in memory, the transposition from that to its own shape, its dtype, and the launch."""
        formula = self._formula
        with np.errstate(all="ignore"):  # what NumPy refuses, such as the bits of floats, would not compile
            formula.numpy(*[np.ones(1, arithmetic(kind[2] if type(kind) is tuple else dtype)) for kind in kinds])
        arrays = [kind[:3] for kind in kinds if type(kind) is tuple]
        shape = np.broadcast_shapes(*[layout[0] for layout in arrays])
        order = _memory_order(shape, arrays)
        stored, back = tuple([shape[axis] for axis in order]), tuple(np.argsort(order).tolist())
        out_dtype = np.dtype(bool) if formula.predicate else dtype
        strides = tuple([row_major(stored)[axis] * out_dtype.itemsize for axis in back])
        expression = formula.c if is_float(dtype) else formula.c_integer or formula.c
        launch = _Launch(self._backend, expression, dtype, ((shape, strides, out_dtype, 0), *kinds))
        return stored, None if order == sorted(order) else back, out_dtype, launch


def _memory_order(shape: Shape, arrays: list[Layout]) -> list[int]:
    """The axes, slowest first, as NumPy would lay out the result: a view that works on the CPU must work here."""
    if 0 in shape:
        return list(range(len(shape)))
    models = [as_strided(np.empty(1, bool), [min(n, 2) for n in own], strides) for own, strides, _ in arrays]  # unread
    result = np.nditer([*models, None]).operands[-1]
    if result.flags.c_contiguous:
        return list(range(len(shape)))
    return sorted(range(len(shape)), key=lambda axis: -result.strides[axis])


@functools.cache
def library_for(
    backend: CudaBackend, expression: str, dtype: np.dtype, out: np.dtype, operands: tuple[np.dtype | None, ...],
    rank: int,
) -> Library:  # fmt: skip
    """One library serves every shape and stride, so that few are compiled. An operand with no dtype is a number."""
    names, parameters, types = "abcd"[: len(operands)], "", {"Out": out}
    for name, own in zip(names, operands):
        parameters += f", Number {name}_given" if own is None else f", const {name.upper()}* {name}_given /* strided */"
        types |= {} if own is None else {name.upper(): own}
    loads = [
        f"auto {x}_pack = operand<N>({x}_given, at[{i}], walk.axes[0].strides[{i}]);" for i, x in enumerate(names, 1)
    ]
    lanes = [f"T {x} = {x}_pack[lane];" for x in names]
    if not is_float(dtype) and (divisions := len(re.findall("[/%]", expression))):
        expression, guarded = _DIVISOR.subn(r"\1 Divisor{(Index)\2, faults}", expression)
        if guarded != divisions:
            raise NotImplementedError(f"cuda: cannot find every divisor in {expression!r}; keep each one simple")
        parameters += ", Faults* faults"
    template = string.Template(read_source("elementwise.cu"))
    text = template.substitute(
        parameters=parameters, loads=" ".join(loads), lanes=" ".join(lanes), expression=expression
    )
    width = min(PACK // max(own.itemsize for own in types.values()), 8)
    types |= {"T": arithmetic(dtype), "Number": number_dtype(dtype)}
    return Library(backend, text, UNCONTRACTED, **types, ARRAYS=1 + len(operands), RANK=rank, WIDTH=width)
