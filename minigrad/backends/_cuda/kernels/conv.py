"""Convolution. A small or narrow one reads its taps in place. Another is unfolded for cuBLAS, a piece at a time."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..._interface import Array, Pair, Shape, Window
from .. import tiles
from ..elementwise import write
from ..launch import Launcher
from ..windows import fold, geometry, unfold
from .context import Family

if TYPE_CHECKING:
    from ..backend import CudaBackend

MOST_UNFOLDED = 128 << 20  # bytes


class Channels(NamedTuple):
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


class Convolution(Family):
    """See `_kernels.Kernels`."""

    def conv(self, x: Array, weight: Array, bias: Array | None, window: Window, groups: int) -> Array:
        backend, sizes = self._backend, _ConvSizes(x.shape, weight.shape, window, groups)
        out = self._new(sizes.out)
        if sizes.is_direct(self._dtype):
            self._direct("conv", sizes, out, x, weight, bias)
            return out
        x, filters = backend.contiguous(x), self._by_group(weight, groups)
        for images, rows, part in sizes.pieces(x.itemsize):
            target = out[images, :, rows].swapaxes(0, 1)
            piece, patches = self._new(target.shape), unfold(backend, x[images], part, 0, channels_first=True)
            backend.cublas.gemm(self._by_group(piece, groups), filters, patches.reshape((groups, filters.shape[2], -1)))
            if bias is None:
                backend.assign(target, piece)
            else:
                write(backend, target, "a + b", (piece, bias[:, None, None, None]), self._dtype)
            del patches  # before the next are made
        return out

    def conv_transpose(self, x: Array, weight: Array, window: Window, groups: int, size: Pair) -> Array:
        sizes = _ConvSizes((len(x), weight.shape[1] * groups, *size), weight.shape, window, groups)
        return self._gradients(sizes, x, None, weight)[0]

    def conv_backward(
        self, grad: Array, x: Array, weight: Array, window: Window, groups: int, needs: tuple[bool, bool]
    ) -> tuple[Array | None, Array | None]:
        sizes = _ConvSizes(x.shape, weight.shape, window, groups)
        return self._gradients(sizes, grad, x if needs[1] else None, weight if needs[0] else None)

    def _gradients(self, sizes: _ConvSizes, grad: Array, x: Array | None, weight: Array | None) -> tuple[Any, Any]:
        """That of the input if `weight` is given, and that of the weight if `x` is."""
        backend, groups = self._backend, sizes.groups
        grad_x: Any = None if weight is None else self._new(sizes.x)
        grad_weight: Any = None if x is None else self._new(sizes.weight)
        if sizes.is_direct(self._dtype):
            grad = backend.contiguous(grad)
            if weight is not None:
                self._direct("conv_transpose", sizes, grad_x, grad, weight)
            if x is not None:
                self._direct("conv_weight_gradient", sizes, grad_weight, grad, x)
            return grad_x, grad_weight
        x, taps = None if x is None else backend.contiguous(x), math.prod(sizes.weight[1:])
        filters = None if weight is None else self._by_group(weight, groups).swapaxes(1, 2)
        for number, (images, rows, part) in enumerate(sizes.pieces(grad.itemsize)):
            piece = self._by_group(grad[images, :, rows].swapaxes(0, 1), groups)
            if x is not None:
                patches = unfold(backend, x[images], part, 0, channels_first=True).reshape((groups, taps, -1))
                backend.cublas.gemm(self._by_group(grad_weight, groups), piece, patches.swapaxes(1, 2), add=number > 0)
            else:
                patches = self._new((groups, taps, piece.shape[2]))
            if filters is not None:
                backend.cublas.gemm(patches, filters, piece)
                fold(backend, grad_x[images], patches, part, channels_first=True, add=rows.start > 0)
            del patches  # before the next are made
        return grad_x, grad_weight

    def _by_group(self, x: Array, groups: int) -> Array:
        """(groups * rows, ...) as a contiguous stack of matrices."""
        return self._backend.contiguous(x).reshape((groups, len(x) // groups, -1))

    def _direct(self, name: str, sizes: _ConvSizes, *arrays: Array | None) -> None:
        launcher, product, arguments = _plan(self._backend, name, sizes, self._dtype)
        tiles.run(launcher, product, *arrays, *arguments)


@functools.lru_cache(1024)
def _plan(backend: CudaBackend, name: str, sizes: _ConvSizes, dtype: np.dtype) -> tuple[Launcher, tiles.Product, Any]:
    _, y, x = geometry(sizes.x, sizes.window)
    layer, taps = Channels(sizes.x[0], sizes.groups, sizes.weight[1], sizes.weight[0] // sizes.groups), y.taps * x.taps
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
