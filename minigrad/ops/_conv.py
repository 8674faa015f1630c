"""Sliding windows over (N, C, H, W) images: unfolding, convolution and max pooling. `nn` reads the arguments."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from .._base import dtypes
from .._base.errors import ShapeError
from .._core import OUT, Batched, Grads, Inputs, Needs, Op, dispatch
from ..backends import _kernels as kernels
from ..backends._interface import Array, Backend, Pair, Window
from ._conversion import check_floating, clone_if_tracked
from ._creation import count
from ._declare import tensor_op, to_half
from ._fused import Fused, KernelCall
from ._matmul.products import MatMul
from ._rules import all_batched, as_groups, batch_size, folded, from_groups, into_first_axis, linear_jvp, total

if TYPE_CHECKING:
    from .._tensor import Tensor


def window_over(
    name: str, shape: Sequence[int], size: Pair, stride: Pair, padding: Pair, dilation: Pair, *,
    padding_after: Pair | None = None, ceil_mode: bool = False,
) -> Window:  # fmt: skip
    """The window that slides over the last two axes of `shape`. The padding is even unless told otherwise."""
    if min(*size, *stride, *dilation) < 1 or min(padding) < 0:
        raise ShapeError(
            f"{name}: kernel {size}, stride {stride} and dilation {dilation} must be positive, "
            f"and padding {padding} not negative"
        )
    out = []
    for length, taps, step, before, after, gap in zip(
        shape[-2:], size, stride, padding, padding_after or padding, dilation
    ):
        last = (length + before + after - gap * (taps - 1) - 1 + ceil_mode * (step - 1)) // step
        out.append(last + 1 - (ceil_mode and last * step >= length + before))  # none starts in the padding after
    if min(out) < 1 or 0 in shape[-2:]:
        raise ShapeError(
            f"{name}: kernel {size} with dilation {dilation} is larger than the input of shape {tuple(shape)} with "
            f"padding {padding}; pad more, or use a smaller kernel"
        )
    return Window(size, stride, padding, dilation, (out[0], out[1]))


class Unfold(Op):
    """See `Backend.unfold`."""

    name = "unfold"
    batch = into_first_axis

    def __init__(self, window: Window, fill: float = 0) -> None:
        self.window, self.fill = window, fill

    def forward(self, backend: Backend, images: Array) -> Array:
        return backend.unfold(images, self.window, self.fill)

    def vjp(self, grad: Tensor, inputs: Inputs, out: Any, needs: Needs) -> Grads:
        return (dispatch(Fold(self.window, inputs[0].shape[2:]), grad),)

    def jvp(self, tangents: Inputs, inputs: Inputs, out: Any) -> Any:
        return dispatch(Unfold(self.window), *tangents)


class Fold(Op):
    """See `Backend.fold`."""

    name = "fold"
    jvp, batch = linear_jvp, into_first_axis

    def __init__(self, window: Window, size: Pair) -> None:
        self.window, self.size = window, size

    def forward(self, backend: Backend, patches: Array) -> Array:
        return backend.fold(patches, self.window, self.size)

    def vjp(self, grad: Tensor, inputs: Inputs, out: Any, needs: Needs) -> Grads:
        return (dispatch(Unfold(self.window), grad),)


@dataclass(eq=False)
class ConvOp(Fused):
    """(x, weight, bias)."""

    window: Window
    groups: int
    kernel, backward_kernel = kernels.conv, kernels.conv_backward
    reads = ((0, 1), (0, 1), ())

    def decompose(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        window, groups = self.window, self.groups
        outputs, taps = len(weight), math.prod(weight.shape[1:])
        patches = dispatch(Unfold(window), x).reshape(len(x), groups, taps, math.prod(window.out))
        out = dispatch(MatMul(False, False), weight.reshape(groups, outputs // groups, taps), patches)
        out = out.reshape(len(x), outputs, *window.out)
        return out if bias is None else out + bias.reshape(outputs, 1, 1)

    def vjp(self, grad: Tensor, inputs: Inputs, out: Any, needs: Needs) -> Grads:
        wanted = needs[0], needs[1]
        both = self.backward(grad, *inputs[:2], static=(*self.static, wanted)) if any(wanted) else (None, None)
        return *both, grad.sum((2, 3)) if needs[2] else None

    def jvp(self, tangents: Inputs, inputs: Inputs, out: Any) -> Any:
        (x, weight, _), (of_x, of_weight, of_bias) = inputs, tangents
        return total(
            None if of_x is None else dispatch(self, of_x, weight, None),
            None if of_weight is None else dispatch(self, x, of_weight, None),
            None if of_bias is None else of_bias[:, None, None],
        )

    def batch(self, inputs: Inputs, batched: Batched) -> Any:
        x, weight, bias = inputs
        if not any(batched[1:]):
            return folded(lambda images: dispatch(self, images, weight, bias), [x], [True])
        size = batch_size(inputs, batched)
        x, weight, *biases = all_batched([x for x in inputs if x is not None], batched)
        grouped = ConvOp(self.window, self.groups * size)
        out = dispatch(grouped, as_groups(x), weight.flatten(0, 1), biases[0].flatten() if biases else None)
        return from_groups(out, size)

    def batch_backward(self, call: KernelCall, inputs: Inputs, batched: Batched) -> Any:
        """Each sample is a group of channels, so that it gets a weight gradient of its own."""
        (window, groups, wanted), shared_weight = call.static, not batched[2]
        grad, x, weight = all_batched(inputs, batched)
        size, grad_x, grad_weight = len(x), None, None
        if wanted[0] and shared_weight:  # then more images are quicker than more groups
            static, wanted = (window, groups, (True, False)), (False, wanted[1])
            grad_x = folded(lambda *both: self.backward(*both, inputs[2], static=static)[0], [grad, x], [True, True])
        if any(wanted):
            static = window, groups * size, wanted
            found = self.backward(as_groups(grad), as_groups(x), weight.flatten(0, 1), static=static)
            grad_x = from_groups(found[0], size) if wanted[0] else grad_x
            grad_weight = found[1].reshape(weight.shape) if wanted[1] else None
        return grad_x, grad_weight


@dataclass(eq=False)
class ConvTransposed(Fused):
    """(x, weight): the gradient of a convolution's input, whose planes have `size`."""

    window: Window
    groups: int
    size: Pair
    kernel = kernels.conv_transpose
    reads = ((0, 1), (0, 1))

    def decompose(self, x: Tensor, weight: Tensor) -> Tensor:
        window, groups, (channels, outputs) = self.window, self.groups, weight.shape[:2]
        filters = weight.reshape(groups, channels // groups, math.prod(weight.shape[1:]))
        columns = x.reshape(len(x), groups, channels // groups, math.prod(window.out))
        patches = dispatch(MatMul(True, False), filters, columns)
        return dispatch(Fold(window, self.size), patches.reshape(len(x), outputs * groups, *window.size, *window.out))

    def vjp(self, grad: Tensor, inputs: Inputs, out: Any, needs: Needs) -> Grads:
        (x, weight), plain = inputs, ConvOp(self.window, self.groups)
        return (
            dispatch(plain, grad, weight, None) if needs[0] else None,
            plain.backward(x, grad, weight, static=(*plain.static, (False, True)))[1] if needs[1] else None,
        )


def conv_transposed(x: Tensor, weight: Tensor, window: Window, groups: int, size: Pair) -> Tensor:
    """(N, C, *window.out) and (C, O / groups, *window.size) to (N, O, *size)."""
    op = ConvTransposed(window, groups, size)
    if x.requires_grad != weight.requires_grad:  # an operand's own gradient does not depend on it
        x, weight = clone_if_tracked(x), clone_if_tracked(weight)
    # The kernel would spend most of its time on padding, as when a generator's first layer spreads one pixel.
    mostly_margin = math.prod(size) > 2 * math.prod(window.out) * math.prod(window.stride)
    return op.decompose(x, weight) if mostly_margin and x.dtype is weight.dtype else dispatch(op, x, weight)


@tensor_op(autocast=to_half)
def conv(name: str, x: Tensor, weight: Tensor, bias: Tensor | None, window: Window, groups: int) -> Tensor:
    """(N, C, H, W), (O, C / groups, *window.size) and (O,) to (N, O, *window.out)."""
    check_floating(name, x)
    if groups < 1 or x.shape[1] != weight.shape[1] * groups or len(weight) % groups:
        raise ShapeError(
            f"{name}: an input of shape {x.shape} does not fit a weight of shape {weight.shape} in {groups} group(s); "
            f"the input needs {weight.shape[1] * groups} channels, and the groups must divide the output channels"
        )
    if bias is not None and bias.shape != weight.shape[:1]:
        raise ShapeError(f"{name}: the weight {weight.shape} needs a bias of {weight.shape[:1]}, not {bias.shape}")
    return dispatch(ConvOp(window, groups), x, weight, bias)


@dataclass(eq=False)
class MaxPoolOp(Fused):
    """(x): the maxima, and their int32 places in the H * W plane."""

    window: Window
    kernel, backward_kernel = kernels.max_pool, kernels.max_pool_backward
    reads = ((0, OUT - 1),)
    batch, batch_backward = into_first_axis, staticmethod(into_first_axis)

    def decompose(self, x: Tensor) -> tuple[Tensor, Tensor]:
        window, (images, channels, height, width) = self.window, x.shape
        lowest = -math.inf if x.dtype.is_floating_point else dtypes.iinfo(x.dtype).min
        taps = dispatch(Unfold(window, lowest), x.detach()).flatten(2, 3).argmax(2, keepdim=True)
        grid = count(height * width, x._backend).reshape(1, 1, height, width)
        grid = dispatch(Unfold(window, -1), grid).flatten(2, 3)
        places = grid.expand(images, channels, -1, -1, -1).gather(2, taps)
        # Padding can only tie with a window that is all at the lowest value: then take its first real tap.
        places = places.where(places >= 0, grid.where(grid >= 0, height * width).amin(2, keepdim=True)).squeeze(2)
        return x.flatten(2).gather(2, places.flatten(2)).reshape(places.shape), places.int()

    def vjp(self, grad: Tensor, inputs: Inputs, out: Any, needs: Needs) -> Grads:
        return (self.backward(grad, out[1], static=(self.window, inputs[0].shape[2:])),)


def max_pool(name: str, x: Tensor, window: Window) -> tuple[Tensor, Tensor]:
    """See `MaxPoolOp`."""
    for length, taps, step, before, gap, places in zip(x.shape[2:], *window):
        starts = range(-before, places * step - before, step)
        if before and not all(any(0 <= start + tap * gap < length for tap in range(taps)) for start in starts):
            raise ShapeError(f"{name}: with padding {window.padding}, a window over {x.shape} holds no input; pad less")
    return dispatch(MaxPoolOp(window), x)
