"""cuBLAS's strided batched GEMM, through ctypes.

`cupy.matmul` copies transposed and broadcast stacks, has no int8 or bfloat16 products, and refuses graph capture.
"""

from __future__ import annotations

import ctypes
import functools
import importlib
import itertools
import threading
from ctypes import c_int, c_longlong, c_size_t, c_void_p
from typing import TYPE_CHECKING, Any

import numpy as np

from ..._base.errors import DeviceError, OutOfMemoryError, ShapeError
from .._interface import Array, Shape
from .._precision import get_float32_matmul_precision
from . import INSTALL
from .layouts import Layout, layout_of, merge_axes, row_major, strides_over

if TYPE_CHECKING:
    from .backend import CudaBackend

# From library_types.h and cublas_api.h.
_DATA = {"float32": 0, "float64": 1, "float16": 2, "int8": 3, "int32": 10, "bfloat16": 14}
_COMPUTE_32F, _COMPUTE_64F, _COMPUTE_32I, _COMPUTE_TF32 = 68, 70, 72, 77
_ANY_ALGORITHM, _FULL_PRECISION_SUMS, _ALLOC_FAILED = -1, 16, 3
_STATUS = {1: "not initialised", 7: "invalid value", 8: "not on this GPU", 13: "execution failed", 15: "not supported"}

_MATRIX = [c_void_p, c_int, c_int, c_longlong]  # address, type, leading dimension, batch stride
_SIGNATURES: dict[str, list[Any]] = {
    "cublasCreate_v2": [ctypes.POINTER(c_void_p)],
    "cublasSetStream_v2": [c_void_p, c_void_p],
    "cublasSetWorkspace_v2": [c_void_p, c_void_p, c_size_t],
    "cublasSetMathMode": [c_void_p, c_int],
    "cublasGemmStridedBatchedEx": [
        c_void_p, *[c_int] * 5, c_void_p, *_MATRIX, *_MATRIX, c_void_p, *_MATRIX, *[c_int] * 3,
    ],
}  # fmt: skip
_ZERO_AND_ONE = {
    compute: np.arange(2, dtype=name)
    for compute, name in [(_COMPUTE_32F, "float32"), (_COMPUTE_64F, "float64"), (_COMPUTE_32I, "int32")]
}
_WORKSPACE = 32 << 20  # what NVIDIA advises for Hopper
_MOST_CALLS = 16  # beyond this, packing the operands is cheaper than a call for each outer batch


class Cublas:
    """The library, with a handle for each stream and thread of one GPU."""

    def __init__(self, backend: CudaBackend) -> None:
        try:
            path = importlib.import_module("cuda.pathfinder").load_nvidia_dynamic_lib("cublas").abs_path
        except RuntimeError as error:
            raise DeviceError(f"matmul: cuBLAS was not found; use {INSTALL}") from error
        self.backend, self.library = backend, ctypes.CDLL(path)
        for name, parameters in _SIGNATURES.items():
            function = getattr(self.library, name)
            function.argtypes, function.restype, function.errcheck = parameters, c_int, _check
        self.handles: dict[tuple[int, int], tuple[c_void_p, Array]] = {}

    def gemm(self, out: Array, a: Array, b: Array, add: bool = False) -> None:
        """Store `a @ b` in the contiguous `out`, or add it. None of the three is empty."""
        layouts = layout_of(out), layout_of(a), layout_of(b)
        plan = _plan(*layouts)
        if plan is None:
            a, b = self._readable(a), self._readable(b)
            if _plan(layouts[0], layout_of(a), layout_of(b)) is None:
                a, b = (self.backend.copy(self.backend.broadcast(x, out.shape[:-2] + x.shape[-2:])) for x in (a, b))
            plan = _plan(layouts[0], layout_of(a), layout_of(b))
        sizes, of_out, of_a, of_b, count, compute, (zero, one), offsets = plan  # type: ignore[misc]
        if a.dtype == np.float32 and get_float32_matmul_precision() != "highest":
            compute = _COMPUTE_TF32
        handle, out_at, a_at, b_at = self.handle(), out.data.ptr, a.data.ptr, b.data.ptr
        for to_out, to_a, to_b in offsets:  # cuBLAS is column-major, so it computes out.T = b.T @ a.T
            self.library.cublasGemmStridedBatchedEx(
                handle, *sizes, one, b_at + to_b, *of_b, a_at + to_a, *of_a, one if add else zero,
                out_at + to_out, *of_out, count, compute, _ANY_ALGORITHM,
            )  # fmt: skip

    def _readable(self, x: Array) -> Array:
        return x if _matrix(layout_of(x)) else self.backend.copy(distinct(x))

    def handle(self) -> c_void_p:
        """That of the current stream and thread."""
        key = self.backend.xp.cuda.get_current_stream().ptr, threading.get_ident()
        if key not in self.handles:
            handle, workspace = c_void_p(), self.backend.empty((_WORKSPACE,), np.dtype(np.uint8))
            self.library.cublasCreate_v2(ctypes.byref(handle))
            self.library.cublasSetMathMode(handle, _FULL_PRECISION_SUMS)
            self.library.cublasSetStream_v2(handle, key[0])
            self.library.cublasSetWorkspace_v2(handle, workspace.data.ptr, _WORKSPACE)  # a new stream would drop it
            self.handles[key] = handle, workspace
        return self.handles[key][0]


def distinct(x: Array) -> Array:
    """A stack of matrices without the repeats that broadcasting made."""
    return x[tuple([slice(None if stride else 1) for stride in x.strides[:-2]])] if 0 in x.strides[:-2] else x


def _check(status: int, function: Any, arguments: Any) -> int:
    if status == _ALLOC_FAILED:
        raise OutOfMemoryError("matmul: out of GPU memory inside cuBLAS; free tensors and call cuda.empty_cache()")
    if status:
        raise DeviceError(f"matmul: {function.__name__} failed with status {status} ({_STATUS.get(status, 'other')})")
    return status


def _matrix(layout: Layout) -> tuple[int, int] | None:
    """Whether the matrices are stored transposed, and their leading dimension; None if cuBLAS cannot read them."""
    strides = strides_over(layout, layout[0])
    (rows, columns), (down, across) = layout[0][-2:], strides[-2:]
    if min(strides) < 0 or max(down, across) >= 1 << 31:
        return None
    if (columns == 1 or across == 1) and (rows == 1 or down >= columns):
        return 0, max(down, columns)
    if (rows == 1 or down == 1) and (columns == 1 or across >= rows):
        return 1, max(across, rows)
    return None


@functools.lru_cache(4096)
def _plan(out: Layout, a: Layout, b: Layout) -> tuple[Any, ...] | None:
    """The arguments of the calls, or None if an operand must be packed first."""
    batch, (m, n), k = out[0][:-2], out[0][-2:], a[0][-1]
    strides: list[Shape] = [row_major(out[0]), strides_over(a, (*batch, m, k)), strides_over(b, (*batch, k, n))]
    # cuBLAS steps along one batch axis. It gets the longest, and a loop takes the others.
    *outer, (count, out_step, a_step, b_step) = sorted(merge_axes(batch, strides)) or [(1, m * n, 0, 0)]
    if max(m, n, k, count) >= 1 << 31:
        raise ShapeError(f"matmul: shapes {a[0]} and {b[0]} have a size beyond cuBLAS's 2**31 - 1; split them")
    left, right = _matrix(a), _matrix(b)
    places = list(itertools.islice(itertools.product(*[range(axis[0]) for axis in outer]), _MOST_CALLS + 1))
    if not left or not right or len(places) > _MOST_CALLS:
        return None
    offsets = [
        [x[2].itemsize * sum(i * axis[at] for i, axis in zip(place, outer)) for at, x in enumerate((out, a, b), 1)]
        for place in places
    ]
    data = _DATA[a[2].name]
    compute = {"float64": _COMPUTE_64F, "int8": _COMPUTE_32I}.get(a[2].name, _COMPUTE_32F)
    scalars = _ZERO_AND_ONE[compute]
    return (
        (right[0], left[0], n, m, k), (_DATA[out[2].name], n, out_step), (data, left[1], a_step),
        (data, right[1], b_step), count, compute, (scalars.ctypes.data, scalars[1:].ctypes.data), offsets,
    )  # fmt: skip
