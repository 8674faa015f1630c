"""Reading images at places between their pixels. `nn` reads the arguments."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from .._core import Grads, Inputs, Needs, dispatch
from ..backends import _resampling_kernels as kernels
from ._conversion import widened
from ._creation import count
from ._fused import Fused
from ._indexing.subscript import Take
from ._pointwise.activation import hardtanh
from ._rules import into_first_axis
from ._shape.join import stack

if TYPE_CHECKING:
    from .._tensor import Tensor


def _confined(at: Tensor, length: int, padding: str, align_corners: bool) -> Tensor:
    """Places in pixels, moved into the image unless it is padded with zeros."""
    if padding == "reflection" and length > 1:
        low, span = (0, length - 1) if align_corners else (-0.5, length)
        at = span + low - ((at - low) % (2 * span) - span).abs()
    return at if padding == "zeros" else hardtanh(at, 0, length - 1)


def _taps(at: Tensor, length: int, mode: str, padding: str, align_corners: bool) -> tuple[Tensor, Tensor]:
    """From (N, P) coordinates along one axis, the (N, taps, P) pixels that they read, and the weights of those."""
    at = (at + 1) * ((length - 1) / 2) if align_corners else (at + 1) * (length / 2) - 0.5
    if padding != "reflection":
        at = hardtanh(at, -3, length + 2)  # further out nothing changes, and infinity would have no fraction
    if mode != "bicubic":
        at = _confined(at, length, padding, align_corners)
    if mode == "nearest":
        return at.detach().round()[:, None], (at * 0 + 1)[:, None]
    first = at.detach().floor()
    t = at - first
    if mode == "bilinear":
        return stack([first, first + 1], 1), stack([1 - t, t], 1)
    near, far = [(1.25 * d - 2.25) * d * d + 1 for d in (t, 1 - t)], -0.75 * t * (1 - t)  # Keys's cubic
    places = _confined(stack([first - 1, first, first + 1, first + 2], 1), length, padding, align_corners)
    return places, stack([far * (1 - t), *near, far * t], 1)


class GridSample(Fused):
    """(x, grid): (N, C, *lengths) and (N, *places, axes) to (N, C, *places). The first coordinate is the last axis."""

    mode: str
    padding: str
    align_corners: bool
    kernel, backward_kernel = kernels.grid_sample, kernels.grid_sample_backward
    reads = ((0, 1), (0, 1))
    batch = into_first_axis

    def decompose(self, x: Tensor, grid: Tensor) -> Tensor:
        lengths, points = x.shape[2:], widened(grid).flatten(1, -2)
        found: list[Any] = []
        for at, length in zip(reversed(points.unbind(2)), lengths):
            places, weights = _taps(at, length, *self.static)
            inside = (places >= 0) & (places < length)
            taps = [places.where(inside, 0).long(), weights, inside]
            if found:
                index, share, seen = [part[:, :, None] for part in found]
                taps = [index * length + taps[0][:, None], share * weights[:, None], seen & inside[:, None]]
                taps = [part.flatten(1, 2) for part in taps]
            found = taps
        index, share, seen = found
        pixels = widened(x).reshape(*x.shape[:2], math.prod(lengths)).transpose(1, 2)
        values = dispatch(Take(0, 2), pixels, count(len(x), x._backend)[:, None, None], index)
        out = (values.where(seen[..., None], 0) * share[..., None]).sum(1).transpose(1, 2)
        return out.contiguous().reshape(*x.shape[:2], *grid.shape[1:-1]).to(x.dtype)

    def vjp(self, grad: Tensor, inputs: Inputs, out: Any, needs: Needs) -> Grads:
        return self.backward(grad, *inputs, static=(*self.static, tuple(needs)))
