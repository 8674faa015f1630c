"""Dropout. Its mask follows from one number, so backward draws it again instead of saving it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from .. import _dtypes
from .._graph import Grads, Inputs, Needs, apply
from ._fused import Fused
from ._random import Draw, batch_levels, default_generator, draw
from ._reduce import check_floating

if TYPE_CHECKING:
    from .._tensor import Tensor


class Dropout(Fused):
    """(x, key), with the probability of a zero. It is its own transpose."""

    reads = ((1,),)
    floats = 1
    first_order_only = False

    def twin(self, x: Tensor, key: int) -> Tensor:
        (p,) = self.static
        return _thinned(x, apply(Draw(x.shape, _dtypes.float32, x._backend), key), p)

    def vjp(self, grad: Tensor, inputs: Inputs, out: Any, needs: Needs) -> Grads:
        return (self(grad, inputs[1]),)


def _thinned(x: Tensor, uniform: Tensor, p: float) -> Tensor:
    return x * (uniform >= p) * (1 / (1 - p))


def dropout(x: Tensor, p: float) -> Tensor:
    """Zero each element with probability `p`, which is in (0, 1], and scale the rest to keep the mean."""
    check_floating("dropout", x)
    if p < 1 and batch_levels():
        return _thinned(x, draw(x.shape, _dtypes.float32, x._backend, None), p)
    return x * 0 if p == 1 else Dropout("dropout", float(p))(x, default_generator._reserve(x.numel()))
