"""The one primitive behind `minigrad.fft`, and the reading of its arguments."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from .._base.errors import ShapeError
from .._core import Batched, Grads, Inputs, Needs, Op, dispatch
from ..backends._fourier import Transform, transform
from ..backends._interface import Array, Backend, Shape
from ._arguments import Dims, axis_of, integers
from ._conversion import cast, check_real, widened
from ._pointwise.elementwise import common_dtype
from ._rules import linear_jvp
from ._shape.join import cat

if TYPE_CHECKING:
    from .._tensor import Tensor

# The kind of each adjoint, and its factor on `mirrored`.
_ADJOINTS: dict[str, Any] = {"fft": ("ifft", 1), "ifft": ("fft", 1), "rfft": ("irfft", 0.5), "irfft": ("rfft", 2)}
_POWERS = {None: 0, "backward": 0, "ortho": 0.5, "forward": 1}  # of the size, by which a forward transform is divided


class Fourier(Op):
    """A `Transform`. It is linear, and its adjoint is another."""

    name = "fft"
    jvp = linear_jvp

    def __init__(self, how: Transform) -> None:
        self.how = how

    def forward(self, backend: Backend, x: Array) -> Array:
        return transform(backend, x, self.how)

    def vjp(self, grad: Tensor, inputs: Inputs, out: Any, needs: Needs) -> Grads:
        kind, factor = _ADJOINTS[self.how.kind]
        return (dispatch(Fourier(self.how._replace(kind=kind, mirrored=self.how.mirrored * factor)), grad),)

    def batch(self, inputs: Inputs, batched: Batched) -> Any:
        return dispatch(Fourier(self.how._replace(axes=tuple([axis + 1 for axis in self.how.axes]))), *inputs)


def resized(x: Tensor, axis: int, length: int) -> Tensor:
    """`x` cut short along an axis, or with zeros after it."""
    shape = x.shape
    if length > shape[axis]:
        return cat([x, x.new_zeros(*shape[:axis], length - shape[axis], *shape[axis + 1 :])], axis)
    return x if length == shape[axis] else x.narrow(axis, 0, length)


def _axes_and_sizes(name: str, shape: Shape, s: Shape | None, dim: Shape | None, halved: bool) -> tuple[Shape, Shape]:
    dims = tuple(range(-len(shape if s is None else s), 0)) if dim is None else dim
    if dims and not shape:
        raise ShapeError(f"{name}: a 0-d tensor has no axis to transform; unsqueeze(0) it")
    axes = tuple([axis_of(name, d, shape) for d in dims])
    if len(set(axes)) < len(axes) or (s is not None and len(s) != len(axes)):
        raise ShapeError(f"{name}: dims {dims} of shape {shape} must differ, and have one size each in s={s}")
    own = [2 * (shape[axis] - 1) if halved and axis == axes[-1] else shape[axis] for axis in axes]
    sizes = tuple(own if s is None else [n if wanted == -1 else wanted for n, wanted in zip(own, s)])
    if min(sizes, default=1) < 1:
        raise ShapeError(f"{name}: each signal needs at least one point, got sizes {sizes} for shape {shape}")
    return axes, sizes


@functools.lru_cache(256)
def _read(name: str, shape: Shape, s: Shape | None, dim: Shape | None, norm: str | None) -> tuple[Fourier, list[Any]]:
    """The op of a call, and each (axis, length) to which its input must first be resized."""
    if norm not in _POWERS:
        raise ValueError(f"{name}: norm must be 'backward', 'ortho' or 'forward', got {norm!r}")
    # A Hermitian transform is the real one that goes the other way, with a conjugate on its complex side.
    family = name.rstrip("2n")
    kind: Any = {"hfft": "irfft", "ihfft": "rfft"}.get(family, family)
    axes, sizes = _axes_and_sizes(name, shape, s, dim, halved=kind == "irfft")
    if not axes and kind in ("rfft", "irfft"):
        raise ShapeError(f"{name}: name at least one dim of shape {shape} to transform")
    lengths = (*sizes[:-1], sizes[-1] // 2 + 1) if kind == "irfft" else sizes
    power = 1 - _POWERS[norm] if name.startswith("i") else _POWERS[norm]
    op = Fourier(Transform(kind, axes, sizes, 1 / math.prod(sizes) ** power))
    return op, [(axis, n) for axis, n in zip(axes, lengths) if n != shape[axis]]


def fourier(name: str, x: Tensor, s: Sequence[int] | None, dim: Dims, norm: str | None) -> Tensor:
    """The function of `minigrad.fft` with this name."""
    asked, dims = None if s is None else integers(name, [s]), None if dim is None else integers(name, [dim])
    op, changes = _read(name, x._array.shape, asked, dims, norm)
    if op.how.kind != "rfft":
        x = x if x._array.dtype.kind == "c" else cast(x, common_dtype(x, 1j))
    elif x._array.dtype.char not in "fd":
        check_real(name, x.dtype)
        x = widened(cast(x, common_dtype(x, 1.0)))
    for axis, n in changes:
        x = resized(x, axis, n)
    out = dispatch(op, x.conj() if name[0] == "h" else x) if op.how.axes else x.clone()
    return out.conj() if name[1] == "h" else out
