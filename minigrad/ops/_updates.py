"""Updates of many tensors at once: parameters, clipped gradients and running statistics. Run them under no_grad."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Sequence
from operator import attrgetter, countOf, mul
from typing import TYPE_CHECKING, Any

from .._core import check_writable, dispatch, is_tensor
from .._core.tracers import active_interpreters
from ..backends import _kernels as kernels
from ..backends._interface import Array, Backend
from ..backends._kernels import CLIP_SHRINK, AdamStep, SgdStep
from ..backends._registry import Kernel
from ._conversion import widened
from ._fused import KernelCall
from ._pairs import view_as_real
from ._range import surely_within
from ._shape.join import stack

if TYPE_CHECKING:
    from .._tensor import Tensor

_ARRAY, _BACKEND = attrgetter("_array"), attrgetter("_backend")


class ManyTensors(KernelCall):
    """A kernel over tensors that `_has_kernel` has checked. It writes to the first `writes` of them."""

    prechecked = True

    def __init__(self, kernel: Kernel[Any, Any], writes: int = 0) -> None:
        super().__init__(kernel)
        self.writes = writes


class Update(ManyTensors):
    """(*params, *each kind of state, *grads, *numbers): one step of an optimizer."""

    def __init__(self, kernel: Kernel[Any, Any], lengths: Sequence[int], numbers: type[Any]) -> None:
        super().__init__(kernel, sum(lengths[:-1]))
        self.lengths, self.numbers = lengths, numbers

    def forward(self, backend: Backend, *inputs: Array) -> None:
        columns, start = [], 0
        for length in self.lengths:
            columns.append(inputs[start : start + length])
            start += length
        update: Any = backend.kernel(self.kernel, inputs[0].dtype)
        update(columns, self.numbers(*inputs[start:]))


def as_real(x: Tensor) -> Tensor:
    """A real tensor as it is, and a complex one as a view of pairs."""
    return view_as_real(x) if x._array.dtype.kind == "c" else x


def _has_kernel(kernel: Kernel[Any, Any], tensors: Sequence[Tensor], count: int) -> bool:
    """Whether the kernel takes these columns of `count` tensors, of which it writes all but the last."""
    backend, arrays = tensors[0]._backend, [*map(_ARRAY, tensors)]
    together = countOf(map(_BACKEND, tensors), backend) == len(tensors)
    return together and bool(backend.kernel(kernel, arrays[0].dtype)) and backend.can_update(arrays, count)


def joint_norm(tensors: Sequence[Tensor], order: float) -> tuple[Tensor, Tensor]:
    """The norm of all their elements, on the first one's device; and it times `CLIP_SHRINK`, for if it overflows."""
    tensors = [x.abs() if order != 2 and x.dtype.is_complex else as_real(x) for x in tensors]
    if order == 2 and _has_kernel(kernels.joint_norm, [*tensors] * 2, len(tensors)):
        return dispatch(ManyTensors(kernels.joint_norm), *tensors)

    def of(parts: Iterable[Tensor]) -> Tensor:
        return stack([x.norm(order).to(tensors[0].device) for x in parts]).norm(order)

    norm = of(map(widened, tensors))
    return norm, norm * CLIP_SHRINK if surely_within(norm) else of(widened(x) * CLIP_SHRINK for x in tensors)


def clip_(tensors: Sequence[Tensor], norm: Tensor, shrunken: Tensor, limit: float) -> None:
    """Scale tensors in place, so that their `joint_norm` is at most `limit`."""
    tensors = [*map(as_real, tensors)]
    if _has_kernel(kernels.clip, [*tensors] * 2, len(tensors)):
        dispatch(ManyTensors(kernels.clip, len(tensors)), *tensors, norm, shrunken, limit)
        return
    factors = [(limit / (norm + 1e-6)).clamp(max=1)]
    if not surely_within(norm, high=1 / CLIP_SHRINK):  # then in two steps, as one factor could be too small for a float
        huge = (shrunken > 1) & (shrunken > limit * CLIP_SHRINK)
        factors = [norm.new_ones(()).masked_fill(huge, CLIP_SHRINK), (limit / shrunken).where(huge, factors[0])]
    for x in tensors:
        x.copy_(functools.reduce(mul, [factor.to(x.device) for factor in factors], widened(x)))


_BLEND = ManyTensors(kernels.blend, 2)


def track_(running: Sequence[Any], latest: Sequence[Tensor], momentum: Any, samples: int) -> None:
    """Move a running mean and variance, either of which may be None, towards a batch's mean and biased deviation."""
    keep, gains, tensors = 1 - momentum, (momentum, momentum * samples / (samples - 1)), [*running, *latest]
    if (
        not (active_interpreters or is_tensor(keep))
        and all(map(is_tensor, running))
        and _has_kernel(kernels.blend, tensors, 2)
    ):
        dispatch(_BLEND, *tensors, *map(float, (keep, *gains)))
        return
    for old, new in zip(running, (latest[0] * gains[0], latest[1] * gains[1] * latest[1])):
        if old is not None:
            old.copy_(old * keep + new)


def run_kernel(kernel: Kernel[Any, Any], columns: Sequence[Sequence[Tensor]], step: AdamStep | SgdStep) -> bool:
    """Run an optimizer's kernel if it can take these tensors, and say whether it did."""
    if not columns[0]:
        return True
    tensors, count = [*itertools.chain(*columns)], len(columns[0])
    if _has_kernel(kernel, tensors, count):
        dispatch(Update(kernel, [*map(len, columns)], type(step)), *tensors, *map(float, step))
        return True
    for x in tensors[:-count]:  # before the first is changed
        check_writable(kernel.name, x, False)
    return False


def _gradient(param: Tensor, grad: Tensor, step: AdamStep | SgdStep) -> Tensor:
    grad = grad if step.sign > 0 else -grad
    return grad + param * step.l2 if step.l2 else grad


def adam(
    params: Sequence[Tensor], means: Sequence[Tensor], squares: Sequence[Tensor], grads: Sequence[Tensor],
    step: AdamStep,
) -> None:  # fmt: skip
    """One step of Adam or AdamW, in place."""
    if run_kernel(kernels.adam, (params, means, squares, grads), step):
        return
    for param, mean, square, grad in zip(params, means, squares, grads):
        grad = _gradient(param, grad, step)
        mean += (grad - mean) * step.mean_gain
        square.copy_(square * step.beta2 + grad.square() * step.square_gain)
        param.copy_(param * step.shrink - mean / (square.sqrt() / step.correction + step.eps) * step.step_size)


def sgd(params: Sequence[Tensor], velocities: Sequence[Tensor], grads: Sequence[Tensor], step: SgdStep) -> None:
    """One step of SGD, in place. Without momentum `velocities` is empty."""
    if run_kernel(kernels.sgd, (params, velocities, grads), step):
        return
    for index, (param, grad) in enumerate(zip(params, grads)):
        grad = _gradient(param, grad, step)
        if velocities:
            velocity = velocities[index].copy_(velocities[index] * step.momentum + grad * step.grad_gain)
            grad = grad + velocity * step.momentum if step.nesterov else velocity
        param -= grad * step.lr
