"""Sliding windows over (N, C, *lengths): unfolding, convolution and pooling. `nn` reads the arguments.

The primitives slide over two axes. The functions take any number: one axis is a plane of one row, and of more than two
the first is dealt with by itself, and folded into the batch or the channels for the rest.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from .._base import dtypes
from .._base.errors import ShapeError
from .._core import OUT, Batched, Grads, Inputs, Needs, Op, dispatch
from ..backends import _kernels as kernels
from ..backends._interface import Array, Backend, Shape, Window
from ._conversion import clone_if_tracked
from ._creation import count
from ._declare import tensor_op, to_half
from ._fused import Fused, KernelCall
from ._matmul.products import MatMul
from ._rules import all_batched, as_groups, batch_size, folded, from_groups, into_first_axis, linear_jvp, total

if TYPE_CHECKING:
    from .._tensor import Tensor


def window_over(
    name: str, shape: Sequence[int], size: Shape, stride: Shape, padding: Shape, dilation: Shape, *,
    padding_after: Shape | None = None, ceil_mode: bool = False,
) -> Window:  # fmt: skip
    """The window that slides over the last axes of `shape`. The padding is even unless told otherwise."""
    if min(*size, *stride, *dilation) < 1 or min(padding) < 0:
        raise ShapeError(
            f"{name}: kernel {size}, stride {stride} and dilation {dilation} must be positive, "
            f"and padding {padding} not negative"
        )
    lengths, out = shape[-len(size) :], []
    for length, taps, step, before, after, gap in zip(
        lengths, size, stride, padding, padding_after or padding, dilation
    ):
        last = (length + before + after - gap * (taps - 1) - 1 + ceil_mode * (step - 1)) // step
        out.append(last + 1 - (ceil_mode and last * step >= length + before))  # none starts in the padding after
    if min(out) < 1 or 0 in lengths:
        raise ShapeError(
            f"{name}: kernel {size} with dilation {dilation} is larger than the input of shape {tuple(shape)} with "
            f"padding {padding}; pad more, or use a smaller kernel"
        )
    return Window(size, stride, padding, dilation, tuple(out))


def _as_row(window: Window) -> Window:
    """A window over one axis, for a plane of one row."""
    return Window(*[still + values for still, values in zip([(1,), (1,), (0,), (1,), (1,)], window)])


def _rest(window: Window) -> Window:
    """A window without its first axis."""
    return Window(*[values[1:] for values in window])


def _down(window: Window, width: int) -> Window:
    """Its first axis alone, down the columns of a plane."""
    return Window(*[(values[0], still) for values, still in zip(window, (1, 1, 0, 1, width))])


def _slabs(window: Window, width: int) -> Window:
    """The same with taps and places swapped, so that unfolding puts each place's taps side by side."""
    size, stride, padding, dilation, out = _down(window, width)
    return Window((out[0], 1), dilation, padding, stride, (size[0], width))


def _tiles(window: Window, depth: int) -> bool:
    """Whether the slabs along the first axis are just that axis, cut up."""
    taps, stride, padding, dilation, places = [values[0] for values in window]
    return (taps, padding, dilation, taps * places) == (stride, 0, 1, depth)


class UnfoldOp(Op):
    """See `Backend.unfold`."""

    name = "unfold"
    batch = into_first_axis

    def __init__(self, window: Window, fill: float = 0) -> None:
        self.window, self.fill = window, fill

    def forward(self, backend: Backend, images: Array) -> Array:
        return backend.unfold(images, self.window, self.fill)

    def vjp(self, grad: Tensor, inputs: Inputs, out: Any, needs: Needs) -> Grads:
        return (dispatch(FoldOp(self.window, inputs[0].shape[2:]), grad),)

    def jvp(self, tangents: Inputs, inputs: Inputs, out: Any) -> Any:
        return dispatch(UnfoldOp(self.window), *tangents)


class FoldOp(Op):
    """See `Backend.fold`."""

    name = "fold"
    jvp, batch = linear_jvp, into_first_axis

    def __init__(self, window: Window, size: Shape) -> None:
        self.window, self.size = window, size

    def forward(self, backend: Backend, patches: Array) -> Array:
        return backend.fold(patches, self.window, self.size)

    def vjp(self, grad: Tensor, inputs: Inputs, out: Any, needs: Needs) -> Grads:
        return (dispatch(UnfoldOp(self.window), grad),)


class ConvOp(Fused):
    """(x, weight, bias)."""

    window: Window
    groups: int
    kernel, backward_kernel = kernels.conv, kernels.conv_backward
    reads = ((0, 1), (0, 1), ())

    def decompose(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        window, groups = self.window, self.groups
        outputs, taps = len(weight), math.prod(weight.shape[1:])
        patches = dispatch(UnfoldOp(window), x).reshape(len(x), groups, taps, math.prod(window.out))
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


class ConvTransposed(Fused):
    """(x, weight): the gradient of a convolution's input, whose planes have `size`."""

    window: Window
    groups: int
    size: Shape
    kernel = kernels.conv_transpose
    reads = ((0, 1), (0, 1))

    def decompose(self, x: Tensor, weight: Tensor) -> Tensor:
        window, groups, (channels, outputs) = self.window, self.groups, weight.shape[:2]
        filters = weight.reshape(groups, channels // groups, math.prod(weight.shape[1:]))
        columns = x.reshape(len(x), groups, channels // groups, math.prod(window.out))
        patches = dispatch(MatMul(True, False), filters, columns)
        return dispatch(FoldOp(window, self.size), patches.reshape(len(x), outputs * groups, *window.size, *window.out))

    def vjp(self, grad: Tensor, inputs: Inputs, out: Any, needs: Needs) -> Grads:
        (x, weight), plain = inputs, ConvOp(self.window, self.groups)
        return (
            dispatch(plain, grad, weight, None) if needs[0] else None,
            plain.backward(x, grad, weight, static=(*plain.static, (False, True)))[1] if needs[1] else None,
        )


def conv_transposed(x: Tensor, weight: Tensor, window: Window, groups: int, size: Shape) -> Tensor:
    """(N, C, *window.out) and (C, O / groups, *window.size) to (N, O, *size)."""
    if len(size) == 1:
        return conv_transposed(x.unsqueeze(2), weight.unsqueeze(2), _as_row(window), groups, (1, *size)).squeeze(2)
    if len(size) > 2:  # each slice gives one for every tap in depth, and those are added up
        (images, _, depth), (_, outputs, taps) = x.shape[:3], weight.shape[:3]
        filters, width = weight.transpose(1, 2).flatten(1, 2), outputs * math.prod(size[1:])
        slabs = conv_transposed(x.transpose(1, 2).flatten(0, 1), filters, _rest(window), groups, size[1:])
        slabs = slabs.reshape(images, depth, groups, 1, taps, width).transpose(1, 2)
        out = slabs if _tiles(window, size[0]) else dispatch(FoldOp(_slabs(window, width), (size[0], width)), slabs)
        return out.reshape(images, groups, size[0], outputs, *size[1:]).transpose(2, 3).contiguous().flatten(1, 2)
    op = ConvTransposed(window, groups, size)
    if x.requires_grad != weight.requires_grad:  # an operand's own gradient does not depend on it
        x, weight = clone_if_tracked(x), clone_if_tracked(weight)
    # The kernel would spend most of its time on padding, as when a generator's first layer spreads one pixel.
    mostly_margin = math.prod(size) > 2 * math.prod(window.out) * math.prod(window.stride)
    return op.decompose(x, weight) if mostly_margin and x.dtype is weight.dtype else dispatch(op, x, weight)


def check_filters(name: str, shape: Shape, weight: Shape, bias: Shape | None, groups: int) -> None:
    """Refuse the shapes of a convolution's input, weight and bias unless they fit. The input may lack N."""
    axis = len(shape) - len(weight) + 1
    if groups < 1 or shape[axis] != weight[1] * groups or weight[0] % groups:
        raise ShapeError(
            f"{name}: an input of shape {shape} does not fit a weight of shape {weight} in {groups} group(s), which "
            f"must divide the outputs; the input needs {weight[1] * groups} channels, but dim {axis} is {shape[axis]}"
        )
    if bias is not None and bias != weight[:1]:
        raise ShapeError(f"{name}: the weight {weight} needs a bias of {weight[:1]}, not {bias}")


@functools.lru_cache(256)
def _plane_op(kind: type[ConvOp | MaxPoolOp], window: Window, *more: int) -> Op:
    return kind(window if len(window.size) == 2 else _as_row(window), *more)


@tensor_op(autocast=to_half)
def conv(x: Tensor, weight: Tensor, bias: Tensor | None, window: Window, groups: int) -> Tensor:
    """(N, C, *lengths), (O, C / groups, *window.size) and (O,) to (N, O, *window.out)."""
    axes = len(window.size)
    if axes == 2:
        return dispatch(_plane_op(ConvOp, window, groups), x, weight, bias)
    if axes == 1:
        return dispatch(_plane_op(ConvOp, window, groups), x.unsqueeze(2), weight.unsqueeze(2), bias).squeeze(2)
    if all(along == (1, 1, 0, 1, length) for along, length in zip(zip(*_rest(window)), x.shape[3:])):
        down = _down(window, math.prod(x.shape[3:]))  # it slides in depth alone
        return conv(x.flatten(3), weight.flatten(3), bias, down, groups).unflatten(3, x.shape[3:])
    # Each place in depth is an image, whose channels are those of all the slices that it reads.
    (images, channels, depth, *lengths), places = x.shape, window.out[0]
    width = channels // groups * math.prod(lengths)
    slices = x.unflatten(1, (groups, channels // groups)).transpose(2, 3).reshape(images, groups, depth, width)
    if _tiles(window, depth):
        slabs = slices.unflatten(2, (places, window.size[0]))
    else:
        slabs = dispatch(UnfoldOp(_slabs(window, width)), slices)
    slabs = slabs.transpose(1, 2).reshape(images * places, channels * window.size[0], *lengths)
    out = conv(slabs, weight.transpose(1, 2).flatten(1, 2), bias, _rest(window), groups)
    return out.unflatten(0, (images, places)).transpose(1, 2).contiguous()


class MaxPoolOp(Fused):
    """(x): the maxima, and their int32 places in the H * W plane."""

    window: Window
    kernel, backward_kernel = kernels.max_pool, kernels.max_pool_backward
    reads = ((0, OUT - 1),)
    batch, batch_backward = into_first_axis, staticmethod(into_first_axis)

    def decompose(self, x: Tensor) -> tuple[Tensor, Tensor]:
        window, (images, channels, height, width) = self.window, x.shape
        lowest = -math.inf if x.dtype.is_floating_point else dtypes.iinfo(x.dtype).min
        taps = dispatch(UnfoldOp(window, lowest), x.detach()).flatten(2, 3).argmax(2, keepdim=True)
        grid = count(height * width, x._backend).reshape(1, 1, height, width)
        grid = dispatch(UnfoldOp(window, -1), grid).flatten(2, 3)
        places = grid.expand(images, channels, -1, -1, -1).gather(2, taps)
        # Padding can only tie with a window that is all at the lowest value: then take its first real tap.
        places = places.where(places >= 0, grid.where(grid >= 0, height * width).amin(2, keepdim=True)).squeeze(2)
        return x.flatten(2).gather(2, places.flatten(2)).reshape(places.shape), places.int()

    def vjp(self, grad: Tensor, inputs: Inputs, out: Any, needs: Needs) -> Grads:
        return (self.backward(grad, out[1], static=(self.window, inputs[0].shape[2:])),)


def check_covered(name: str, shape: Shape, window: Window) -> None:
    """Refuse a window that somewhere holds only padding, and so has no maximum."""
    for length, taps, step, before, gap, places in zip(shape[-len(window.size) :], *window):
        starts = range(-before, min(places * step - before, 0), step)
        last = (places - 1) * step - before
        if not all(any(0 <= start + tap * gap < length for tap in range(taps)) for start in (*starts, last)):
            raise ShapeError(f"{name}: with padding {window.padding}, a window over {shape} holds no input; pad less")


def max_pool(x: Tensor, window: Window, indices: bool) -> tuple[Tensor, Any]:
    """The maxima of (N, C, *lengths), and if asked their places among the flattened lengths."""
    axes = len(window.size)
    if axes == 2:
        out, places = dispatch(_plane_op(MaxPoolOp, window), x)
        return out, places.long() if indices else None
    if axes == 1:
        out, places = dispatch(_plane_op(MaxPoolOp, window), x.unsqueeze(2))
        return out.squeeze(2), places.long().squeeze(2) if indices else None
    (images, channels, depth, *lengths), width = x.shape, math.prod(window.out[1:])
    slices, within = max_pool(x.flatten(1, 2), _rest(window), indices)
    out, places = max_pool(slices.reshape(images, channels, depth, width), _down(window, width), indices)
    shape = images, channels, *window.out
    if indices:
        within = within.reshape(images, channels, depth * width).gather(2, places.flatten(2))
        places = (places.flatten(2) // width * math.prod(lengths) + within).reshape(shape)
    return out.reshape(shape), places


def reduce_windows(x: Tensor, window: Window, reduce: Callable[[Tensor], Tensor] | None = None) -> Tensor:
    """The sum of each window over (N, C, *lengths). `reduce` replaces the sum of a plane's taps, along dims 2 and 3."""
    axes = len(window.size)
    if axes == 2:
        patches = dispatch(UnfoldOp(window), x)
        return reduce(patches) if reduce else patches.sum((2, 3))
    if axes == 1:
        return reduce_windows(x.unsqueeze(2), _as_row(window), reduce).squeeze(2)
    width = math.prod(window.out[1:])
    slices = reduce_windows(x.flatten(1, 2), _rest(window), reduce).reshape(*x.shape[:3], width)
    return reduce_windows(slices, _down(window, width), reduce).reshape(*x.shape[:2], *window.out)
