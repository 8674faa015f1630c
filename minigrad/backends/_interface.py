"""What an op may ask of a device.

Arrays may have any strides, zero and negative ones too, and may be empty or 0-d. No method changes an argument
unless it says so. Half-precision arithmetic is done in float32 and rounded once.
"""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from .._base.devices import device
from .._base.dtypes import NUMPY_FLOATS
from ._registry import Kernel, P, R

if TYPE_CHECKING:
    from ._program import Program, Replay

Array: TypeAlias = Any  # a numpy.ndarray or a cupy.ndarray
Shape: TypeAlias = tuple[int, ...]
Pair: TypeAlias = tuple[int, int]

RANDOM_STEP = 0x9E3779B97F4A7C15  # SplitMix64's increment: see Backend.random


class Formula:
    """An elementwise function, stated once for every backend.

    `c` is an expression that is valid in both C and CUDA. Its operands are `a`, `b`, `c` and `d`, all converted to
    the working type `T`, and it may call the functions of <math.h> by their unsuffixed names.
    """

    def __init__(
        self, name: str, numpy: Callable[..., Any], c: str | Callable[[], str], c_integer: str | None = None,
        predicate: bool = False,
    ) -> None:  # fmt: skip
        self.name, self.numpy, self._c = name, numpy, c
        self.c_integer = c_integer  # for integers and bool, where `c` would be wrong
        self.predicate = predicate  # the result is bool

    @functools.cached_property
    def c(self) -> str:
        """A long one is written when it is first needed."""
        return self._c if isinstance(self._c, str) else self._c()


_MIRRORED = Formula("mirrored", lambda a, b: b - a, "b - a")


class Window(NamedTuple):
    """A window over the last axes: for a backend, two. It stops at `out` places, and reads padding outside."""

    size: Shape
    stride: Shape
    padding: Shape  # before the first row and column; what comes after follows from `out`
    dilation: Shape
    out: Shape


class Backend(ABC):
    """The arrays of one device."""

    device: device
    xp: Any  # NumPy or CuPy, for the calls that mean the same in both
    array_type: type[Any]
    # For some formulas, `elementwise` as one quick call of the operands that needs no `run`. It may give None instead.
    elementwise_kernels: Mapping[Formula | None, Callable[..., Array | None]] = {}

    @abstractmethod
    def run(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Call `function(self, *arguments)` with this device current, and with inf and NaN raising no warning."""

    @abstractmethod
    def from_host(self, array: np.ndarray) -> Array:
        """The values of a NumPy array on this device. The CPU shares its memory."""

    @abstractmethod
    def to_host(self, array: Array) -> np.ndarray:
        """The values of an array as a NumPy array, after waiting for them. The CPU shares its memory."""

    @abstractmethod
    def empty(self, shape: Shape, dtype: np.dtype) -> Array:
        """A contiguous array with arbitrary values."""

    @abstractmethod
    def broadcast(self, array: Array, shape: Shape) -> Array:
        """A view with stride 0 along the axes that grow. It is writable if `array` is."""

    @abstractmethod
    def assign(self, target: Array, source: Array | float) -> None:
        """Write `source`, broadcast and cast, into `target`. The two may overlap."""

    @abstractmethod
    def elementwise(self, formula: Formula, operands: Sequence[Array | float], dtype: np.dtype) -> Array:
        """A formula over broadcast operands: Python numbers, arrays of `dtype`, bool masks and 0-d float32 factors."""

    @abstractmethod
    def reduce(self, name: str, array: Array, axes: Shape, keepdims: bool) -> Array:
        """The "sum", "prod", "max" or "min" over sorted axes, in the array's dtype. NaN propagates."""

    @abstractmethod
    def matmul(self, a: Array, b: Array, like_numpy: bool, layout: Shape | None = None) -> Array:
        """The product of two stacks of matrices, whose batch axes broadcast.

        Two 8-bit operands give int32, and int16 gives int64. With `like_numpy`, the CPU rounds as `np.matmul` does.
        `layout` is a hint: the strides of an array whose order of axes in memory the result may take.
        """

    def can_update(self, arrays: list[Array], count: int) -> bool:
        """Whether an optimizer's kernel takes these columns of `count` arrays, of which it writes all but the last."""
        shapes = [x.shape for x in arrays]
        alike = shapes == shapes[:count] * (len(arrays) // count) and len({x.dtype for x in arrays}) == 1
        return alike and all(x.size for x in arrays[:count]) and all(x.flags.c_contiguous for x in arrays[:-count])

    @abstractmethod
    def take(self, array: Array, axis: int, indices: Sequence[Array]) -> Array:
        """Index consecutive axes, from `axis` on, with integer arrays. An index out of range is an IndexError."""

    @abstractmethod
    def put(self, target: Array, axis: int, indices: Sequence[Array], values: Array, accumulate: bool) -> None:
        """Write or add `values` at the places that `take` reads. Of repeated writes, the last one stays."""

    @abstractmethod
    def random(self, key: int, count: int, dtype: np.dtype) -> Array:
        """`count` uniform numbers, with the same bits on every device.

        Number i comes from SplitMix64's finaliser applied to `key + i * RANDOM_STEP` modulo 2**64. Its top 24 bits
        make a float32 in [0, 1), its top 53 a float64, and its top 63 an int64.
        """

    @abstractmethod
    def normal(self, key: int, count: int, dtype: np.dtype) -> Array:
        """`count` normal numbers, from the two halves `u` and `t` of `random(key, 2 * count, float64)`.

        Each is `sqrt(-2 log(1 - u)) cos(2 pi t)` in float64, so that devices whose log and cos differ in the last bit
        still round to one float32.
        """

    @abstractmethod
    def kernel(self, kernel: Kernel[P, R], dtype: np.dtype) -> Callable[P, R] | None:
        """This backend's form of one of `_kernels` for a dtype, if it has one. Call it inside `run`."""

    @abstractmethod
    def address(self, array: Array) -> int:
        """Where the first element is."""

    @abstractmethod
    def restride(self, array: Array, offset: int, shape: Shape, strides: Shape, dtype: np.dtype) -> Array:
        """Another view of the memory that `array` spans, which starts `offset` bytes after its first element."""

    def can_loop(self, expression: str, dtypes: Sequence[np.dtype], size: int, summed: bool) -> bool:
        """Whether a `Formula`'s expression may join a fused loop, whose result is perhaps `summed` along some axes.

        `dtypes` are the working one, those of the array operands, and the result's.
        """
        return False

    # Whether eager work that repeats is replayed from a plan: see `ops._planning`. Such a backend has `are_apart`.
    plans_eager_work = False
    # Whether each of so many leading arrays is writable, and overlaps none of the others.
    are_apart: Callable[[list[Array], int], bool]

    def prepare(self, program: Program, capture: bool | None) -> Replay | None:
        """A way to run a fused program whose steps are all on this device, or None if it has no kernels.

        `capture` asks for a CUDA graph, or forbids one. None leaves it to the backend.
        """
        return None

    def copy(self, array: Array, dtype: np.dtype | None = None, order: str = "C") -> Array:
        """A new array with the same values: contiguous, or with order "K" laid out as `array` is."""
        dtype = array.dtype if dtype is None else dtype
        if order == "C" or array.flags.c_contiguous or 0 in array.strides:
            out = self.empty(array.shape, dtype)
        else:
            out = self.xp.empty_like(array, dtype=dtype)
        self.assign(out, array)
        return out

    def concatenate(self, out: Array, parts: Sequence[Array], axis: int) -> None:
        """Fill the contiguous `out` with arrays of its dtype, end to end along an axis."""
        before, start = (slice(None),) * axis, 0
        for part in parts:
            self.assign(out[*before, start : start + part.shape[axis]], part)
            start += part.shape[axis]

    def linalg(self, name: str, *arrays: Array, **options: Any) -> Any:
        """Call the function of this name in `numpy.linalg`. If it fails, it raises NumPy's `LinAlgError`."""
        return getattr(self.xp.linalg, name)(*arrays, **options)

    def argsort(self, array: Array, axis: int, descending: bool, count: int) -> Array:
        """The first `count` int64 indices that sort along an axis. Equals keep their order, and NaN is the largest."""
        before = (slice(None),) * axis
        way = (*before, slice(None, None, -1 if descending else 1))  # reversed twice, for the order of equals
        order = self.xp.argsort(array[way], axis=axis, kind="stable")[way][*before, :count]
        order = self.copy(order, np.dtype(np.int64))
        return self.elementwise(_MIRRORED, [order, array.shape[axis] - 1], order.dtype) if descending else order

    def scan(self, name: str, array: Array, axis: int) -> Array:
        """The "cumsum" or "cumprod" along an axis. Floats run in float64, so that a long one does not drift."""
        real = np.float64 if array.dtype in NUMPY_FLOATS else np.int64
        wide = self.copy(array, np.dtype(np.complex128 if array.dtype.kind == "c" else real))
        return self.copy(getattr(wide, name)(axis), array.dtype) if array.size else self.copy(array)

    def require(self, holds: Array, error: Exception) -> None:
        """Raise `error` unless a bool array is all true. A GPU raises it when a result is next read on the host."""
        if np.count_nonzero(holds) < holds.size:  # three times quicker than `all` on a few
            raise error

    def unfold(self, images: Array, window: Window, fill: float) -> Array:
        """(N, C, H, W) to (N, C, *window.size, *window.out): what each tap of the window reads at each place."""
        patches = self.empty((*images.shape[:2], *window.size, *window.out), images.dtype)
        reaches = [(n - 1) * step + (taps - 1) * gap for taps, step, _, gap, n in zip(*window)]
        if any(window.padding) or reaches[0] >= images.shape[2] or reaches[1] >= images.shape[3]:
            self.assign(patches, fill)
        for in_patches, in_images in _taps(window, images.shape[2:]):
            self.assign(patches[in_patches], images[in_images])
        return patches

    def fold(self, patches: Array, window: Window, size: Shape) -> Array:
        """The transpose of `unfold`: add each patch element to the pixel that it would have been read from."""
        images = self.xp.zeros((*patches.shape[:2], *size), np.promote_types(patches.dtype, np.float32))
        apart = all((taps - 1) * gap < step for taps, step, _, gap, _ in zip(*window))
        for in_patches, in_images in _taps(window, size):
            if apart:
                self.assign(images[in_images], patches[in_patches])
            else:
                images[in_images] += patches[in_patches]
        return images.astype(patches.dtype, copy=False)


def extent(array: Array) -> Pair:
    """The first byte that an array covers and the one after its last, counted from its first element."""
    reaches = [(n - 1) * stride for n, stride in zip(array.shape, array.strides)]
    return sum([min(reach, 0) for reach in reaches]), sum([max(reach, 0) for reach in reaches]) + array.itemsize


def repeats(array: Array) -> bool:
    """Whether an array has more elements than its memory, as after `expand` or `unfold`."""
    low, high = extent(array)
    return high - low < array.nbytes or 0 in [stride for stride, n in zip(array.strides, array.shape) if n > 1]


def _taps(window: Window, size: Shape) -> Iterator[tuple[Any, Any]]:
    """For each tap, the places where it falls inside the image: as an index of the patches and one of the image."""

    def along(axis: int) -> Iterator[tuple[int, slice, slice]]:
        stride = window.stride[axis]
        for tap in range(window.size[axis]):
            offset = tap * window.dilation[axis] - window.padding[axis]
            first, stop = max(0, -(offset // stride)), min(window.out[axis], (size[axis] - 1 - offset) // stride + 1)
            if first < stop:
                yield tap, slice(first, stop), slice(first * stride + offset, (stop - 1) * stride + offset + 1, stride)

    for i, out_rows, rows in along(0):
        for j, out_columns, columns in along(1):
            yield (..., i, j, out_rows, out_columns), (..., rows, columns)
