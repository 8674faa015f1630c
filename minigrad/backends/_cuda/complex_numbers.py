"""Our kernels know no complex type. They see such an array as real pairs, and CuPy's own do the rest."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ..._base.caller import warn
from .._complex import as_pairs, from_pairs
from .._interface import Array
from .elementwise import write

if TYPE_CHECKING:
    from .backend import CudaBackend


def assign(backend: CudaBackend, target: Array, source: Any) -> None:
    """`Backend.assign`, where the target or the source is complex."""
    parts: tuple[Any, Any]
    if type(source) is not backend.array_type:
        parts = source.real, source.imag
    elif source.dtype.kind != "c":
        parts = source, 0
    elif target.dtype.kind == "c":
        return backend.assign(as_pairs(target), as_pairs(source))
    else:
        parts = _parts(source)
        if target.dtype == bool:
            return write(backend, target, "a != 0 || b != 0", parts, parts[0].dtype)
        warn("Casting complex values to real discards the imaginary part")
        return backend.assign(target, parts[0])
    for part, value in zip(_parts(target), parts):
        backend.assign(part, value)


def _parts(array: Array) -> tuple[Array, Array]:
    pairs = as_pairs(array)
    return pairs[..., 0], pairs[..., 1]


def matmul(backend: CudaBackend, a: Array, b: Array) -> Array:
    """One real product: each element of `b` becomes the 2 x 2 matrix that multiplies by it."""
    (*batch, inner, columns), (real, imag) = b.shape, _parts(b)
    blocks = backend.empty((*batch, inner, 2, columns, 2), real.dtype)
    backend.assign(blocks[..., 0, :, :], as_pairs(b))
    backend.assign(blocks[..., 1, :, 1], real)
    write(backend, blocks[..., 1, :, 0], "-a", (imag,), real.dtype)
    rows = as_pairs(backend.contiguous(a)).reshape(*a.shape[:-1], 2 * inner)
    out = backend.matmul(rows, blocks.reshape(*batch, 2 * inner, 2 * columns), False)
    return from_pairs(backend, out.reshape(*out.shape[:-1], columns, 2))
