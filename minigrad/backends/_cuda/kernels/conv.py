"""Convolution. A small or narrow one reads its taps in place. Another is unfolded for cuBLAS, a piece at a time."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ... import _kernels as kernels
from ..._interface import Array, Pair, Shape, Window
from ..._kernels import Two
from .. import tiles
from ..elementwise import write
from ..launch import Launcher
from ..windows import fold, geometry, unfold
from .context import CudaContext, implements

if TYPE_CHECKING:
    from ..backend import CudaBackend

MOST_UNFOLDED = 128 << 20  # bytes


class Groups(NamedTuple):
    """The struct of this name in conv.cu."""

    images: int
    groups: int
    inputs: int
    outputs: int


class _ConvSizes(NamedTuple):
    """A convolution: the shapes of its input and its weight, and its settings."""

    x: Shape
    weight: Shape
    window: Window
    groups: int

    @property
    def out(self) -> Shape:
        return self.x[0], self.weight[0], *self.window.out

    def is_direct(self, dtype: np.dtype) -> bool:
        """Whether unfolding would cost more than cuBLAS saves. The direct kernels count elements in an int."""
        taps, narrow = math.prod(self.weight[1:]), 8 if tiles.on_tensor_cores(dtype) else 32
        quicker = self.weight[0] <= narrow * self.groups or tiles.is_small(math.prod(self.out) * taps // 4, dtype)
        return quicker and max(map(math.prod, (self.x, self.weight, self.out))) < 1 << 31

    def pieces(self, itemsize: int) -> Iterator[tuple[slice, slice, Window]]:
        """Images and rows of the result whose patches are within the bound, or one row, and the window over those."""
        window, (height, width) = self.window, self.window.out
        rows = max(1, MOST_UNFOLDED // (self.x[1] * math.prod(window.size) * width * itemsize))
        images = max(1, rows // height)
        for first in range(0, self.x[0], images):
            for top in range(0, height, rows):
                padding = window.padding[0] - top * window.stride[0], window.padding[1]
                part = window._replace(padding=padding, out=(min(rows, height - top), width))
                yield slice(first, first + images), slice(top, top + rows), part


@implements(kernels.conv)
def _conv(c: CudaContext, out: Array, x: Array, weight: Array, bias: Array, window: Window, groups: int) -> None:
    backend, sizes = c.backend, _ConvSizes(x.shape, weight.shape, window, groups)
    if sizes.is_direct(c.dtype):
        _direct(c, "conv", sizes, out, x, weight, bias)
        return
    x, filters = c.dense(x), _by_group(c, weight, groups)
    for images, rows, part in sizes.pieces(x.itemsize):
        target = out[images, :, rows].swapaxes(0, 1)
        piece, patches = c.new(*target.shape), unfold(backend, x[images], part, 0, channels_first=True)
        backend.cublas.gemm(_by_group(c, piece, groups), filters, patches.reshape((groups, filters.shape[2], -1)))
        if bias is None:
            backend.assign(target, piece)
        else:
            write(backend, target, "a + b", (piece, bias[:, None, None, None]), c.dtype)
        del patches  # before the next are made


@implements(kernels.conv_transpose)
def _transposed(c: CudaContext, out: Array, x: Array, weight: Array, window: Window, groups: int, size: Pair) -> None:
    _gradients(c, (out, None), x, None, weight, _ConvSizes(out.shape, weight.shape, window, groups))


@implements(kernels.conv_backward)
def _conv_backward(
    c: CudaContext, grads: Two, grad: Array, x: Array, weight: Array, window: Window, groups: int, needs: Pair
) -> None:
    _gradients(c, grads, grad, x, weight, _ConvSizes(x.shape, weight.shape, window, groups))


def _gradients(c: CudaContext, grads: Two, grad: Array, x: Array, weight: Array, sizes: _ConvSizes) -> None:
    backend, groups, (grad_x, grad_weight) = c.backend, sizes.groups, grads
    if sizes.is_direct(c.dtype):
        grad = c.dense(grad)
        if grad_x is not None:
            _direct(c, "conv_transpose", sizes, grad_x, grad, weight)
        if grad_weight is not None:
            _direct(c, "conv_weight_gradient", sizes, grad_weight, grad, x)
        return
    x, taps = None if grad_weight is None else c.dense(x), math.prod(sizes.weight[1:])
    filters = None if grad_x is None else _by_group(c, weight, groups).swapaxes(1, 2)
    for number, (images, rows, part) in enumerate(sizes.pieces(grad.itemsize)):
        piece = _by_group(c, grad[images, :, rows].swapaxes(0, 1), groups)
        if grad_weight is not None:
            patches = unfold(backend, x[images], part, 0, channels_first=True).reshape((groups, taps, -1))
            backend.cublas.gemm(_by_group(c, grad_weight, groups), piece, patches.swapaxes(1, 2), add=number > 0)
        else:
            patches = c.new(groups, taps, piece.shape[2])
        if grad_x is not None:
            backend.cublas.gemm(patches, filters, piece)
            fold(backend, grad_x[images], patches, part, channels_first=True, add=rows.start > 0)
        del patches  # before the next are made


def _by_group(c: CudaContext, x: Array, groups: int) -> Array:
    """(groups * rows, ...) as a contiguous stack of matrices."""
    return c.dense(x).reshape((groups, len(x) // groups, -1))


def _direct(c: CudaContext, name: str, sizes: _ConvSizes, *arrays: Array | None) -> None:
    launcher, product, arguments = _plan(c.backend, name, sizes, c.dtype)
    tiles.run(launcher, product, *arrays, *arguments)


@functools.lru_cache(1024)
def _plan(backend: CudaBackend, name: str, sizes: _ConvSizes, dtype: np.dtype) -> tuple[Launcher, tiles.Product, Any]:
    _, y, x = geometry(sizes.x, sizes.window)
    layer, taps = Groups(sizes.x[0], sizes.groups, sizes.weight[1], sizes.weight[0] // sizes.groups), y.taps * x.taps
    places = layer.images * y.places * x.places
    shape = {
        "conv": (layer.outputs, places, layer.inputs * taps),
        "conv_transpose": (layer.inputs, layer.images * y.length * x.length, layer.outputs * taps),
        "conv_weight_gradient": (layer.outputs, layer.inputs * taps, places),
    }[name]
    tile = tiles.choose(backend, layer.groups, *shape)
    library = backend.library(
        "conv.cu", S=dtype, **tile._asdict(), TAPS_Y=y.taps, TAPS_X=x.taps, STRIDE_Y=y.stride, STRIDE_X=x.stride,
        DILATION_Y=y.dilation, DILATION_X=x.dilation,
    )  # fmt: skip
    return getattr(library, name), tiles.cut(backend, tile, layer.groups, *shape), (layer, y, x)
