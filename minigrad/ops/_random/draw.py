"""Random tensors, from a counter-based generator that gives the same numbers on every device."""

from __future__ import annotations

import math
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeVar, Unpack

import numpy as np

from ..._base import devices, dtypes
from ..._base.devices import DeviceLike
from ..._base.dtypes import get_default_dtype
from ..._base.errors import DTypeError
from ..._base.locks import process_lock
from ..._core import Grads, Inputs, Needs, Op, dispatch, graph_break, modes, runtime_scalars
from ...backends import _kernels as kernels
from ...backends._devices import CPU
from ...backends._interface import RANDOM_STEP, Array, Backend, Shape
from .._arguments import integers, sizes
from .._conversion import cast, check_floating
from .._creation import TensorOptions, filled, finished, like, number_for, read_options, tensor
from .._declare import tensor_op
from .._fused import Fused
from .._pairs import joined, view_as_real
from .._range import is_traced
from .._sort import Order

if TYPE_CHECKING:
    from ..._tensor import Tensor

T = TypeVar("T")

_WORD = 1 << 64
_PART = 1 << 18  # elements of a large tensor that are drawn at a time
_lock = process_lock()


class _StreamField:
    """Part of a generator's state. A thread that has a private stream in its place reads and writes that one's."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, generator: Any, owner: Any = None) -> Any:
        try:
            return modes.streams.get(generator, generator).__dict__[self.name]
        except KeyError:
            raise AttributeError(self.name) from None

    def __set__(self, generator: Any, value: int) -> None:
        modes.streams.get(generator, generator).__dict__[self.name] = value


class KeyTape:
    """Notes the keys of this thread's draws in one run of some code, and hands them out again in later runs.

    Those leave every generator as it is, so other threads notice nothing.
    """

    def __init__(self) -> None:
        self.keys: list[int] = []

    def run(self, function: Callable[[], T], again: bool) -> T:
        """Call the code."""
        before = _tapes.recording, _tapes.playing
        try:
            if again:
                _tapes.recording, _tapes.playing = (), iter(self.keys)
            else:
                _tapes.recording += (self,)
            return function()
        finally:
            _tapes.recording, _tapes.playing = before


class _Tapes(threading.local):
    recording: tuple[KeyTape, ...] = ()
    playing: Iterator[int] | None = None


_tapes = _Tapes()


class Generator:
    """A stream of random numbers. Its state is one counter, and it serves any device."""

    _seed, _key = _StreamField(), _StreamField()

    def __init__(self, device: DeviceLike = "cpu") -> None:
        self.device = devices.device(device)
        self.manual_seed(0)

    def manual_seed(self, seed: int) -> Generator:
        """Start the stream that this seed names."""
        graph_break("making or seeding a random generator", "do it outside the compiled function")
        seed = int(seed) % _WORD
        # Hashed, so that nearby seeds start far apart.
        return self._move_to(seed, int(CPU.random((seed + RANDOM_STEP) % _WORD, 1, np.dtype(np.int64))[0]))

    def seed(self) -> int:
        """Start an unpredictable stream, and return its seed."""
        return self.manual_seed(int.from_bytes(os.urandom(8)) >> 1)._seed

    def initial_seed(self) -> int:
        """The seed that started this stream."""
        graph_break("reading a random generator's state", "do it outside the compiled function")
        return self._seed

    def get_state(self) -> Tensor:
        """The seed and the place in the stream, as 16 bytes."""
        graph_break("reading a random generator's state", "do it outside the compiled function")
        return tensor(np.array([self._seed, self._key], "<u8").view(np.uint8), device="cpu")

    def set_state(self, new_state: Tensor) -> Generator:
        """Go on from a `get_state`."""
        if new_state.shape != (16,) or new_state.dtype is not dtypes.uint8:
            raise DTypeError(
                f"set_state: expected the 16 uint8 of minigrad's get_state, got {new_state.shape} {new_state.dtype}"
            )
        return self._move_to(*np.frombuffer(bytes(new_state.tolist()), "<u8").tolist())

    def _move_to(self, seed: int, key: int) -> Generator:
        if _tapes.playing is None or not hasattr(self, "_key"):
            self._seed, self._key = seed, key
        return self

    def _reserve(self, count: int) -> int:
        """The key of the next `count` numbers, which no later draw will use."""
        key = runtime_scalars(self._advance, count)[0] if _tapes.playing is None else next(_tapes.playing, 0)
        for tape in _tapes.recording:
            tape.keys.append(key)
        return key

    def _advance(self, count: int) -> tuple[int]:
        with _lock:
            key, self._key = self._key, (self._key + count * RANDOM_STEP) % _WORD
        return (key,)


default_generator = Generator()
default_generator.seed()


def manual_seed(seed: int) -> Generator:
    """Seed the default generator, for all devices."""
    return default_generator.manual_seed(seed)


class Draw(Op):
    """(key): uniform float32 or float64 in [0, 1), or int64 in [0, 2**63)."""

    name = "rand"
    keys_each = 1  # how far a number moves the stream on

    def __init__(self, shape: Shape, dtype: dtypes.dtype, backend: Backend) -> None:
        self.shape, self.dtype, self.backend = shape, dtype._numpy, backend

    def forward(self, backend: Backend, key: int) -> Array:
        return backend.random(key, math.prod(self.shape), self.dtype).reshape(self.shape)


class NormalDraw(Draw):
    """(key): normal numbers of any floating dtype."""

    keys_each = 2

    def forward(self, backend: Backend, key: int) -> Array:
        return backend.normal(key, math.prod(self.shape), self.dtype).reshape(self.shape)


def draw(
    shape: Shape, dtype: dtypes.dtype, backend: Backend, generator: Generator | None, kind: type[Draw] = Draw
) -> Tensor:
    """The generator's next numbers. See `Draw`."""
    batches = running_vmaps()
    apart = [interpreter for interpreter in batches if interpreter.draws_apart()]
    shape = (*[interpreter.size for interpreter in apart], *shape)
    key = (generator or default_generator)._reserve(kind.keys_each * math.prod(shape))
    for interpreter in batches:
        key = interpreter.key_for(key)
    out = dispatch(kind(shape, dtype, backend), key)
    for interpreter in apart:
        out = interpreter.tensor(out)
    return out


def running_vmaps() -> list[Any]:
    """The vmaps that this thread is inside, the outermost first. Each has its say in what is drawn."""
    return [interpreter for interpreter in modes.transforms if interpreter.rule == "batch"]


def _float_options(name: str, options: TensorOptions) -> tuple[dtypes.dtype, Backend]:
    dtype, backend = read_options(name, options, get_default_dtype())
    if not dtype._differentiable:
        raise DTypeError(f"{name}: expected a floating-point dtype, got {dtype}; use randint for integers")
    return dtype, backend


def rand(
    *shape: Any, size: Sequence[int] | None = None, generator: Generator | None = None, **options: Unpack[TensorOptions]
) -> Tensor:
    """Uniform numbers in [0, 1), or complex ones with two such parts."""
    dtype, backend = _float_options("rand", options)
    shape = sizes("rand", shape or [size])
    if dtype.is_complex:
        return finished(joined(draw((*shape, 2), dtype.to_real(), backend, generator)).clone(), options)
    if dtype.itemsize > 2:
        return finished(draw(shape, dtype, backend, generator), options)

    def make(part: Shape) -> Tensor:
        steps = 2 / dtypes.finfo(dtype).eps  # rounded down, since rounding to nearest could give 1
        return cast((draw(part, dtypes.float32, backend, generator) * steps).floor() / steps, dtype)

    return finished(_made_in_parts(shape, dtype, backend, make), options)


def randn(
    *shape: Any, size: Sequence[int] | None = None, generator: Generator | None = None, **options: Unpack[TensorOptions]
) -> Tensor:
    """Normal numbers with mean 0 and variance 1."""
    dtype, backend = _float_options("randn", options)
    shape = sizes("randn", shape or [size])
    if dtype.is_complex:  # each part has half the variance
        parts = draw((*shape, 2), dtype.to_real(), backend, generator, NormalDraw)
        return finished(joined(parts) * math.sqrt(0.5), options)
    return finished(draw(shape, dtype, backend, generator, NormalDraw), options)


def randint(
    low: Any = None, high: Any = None, size: Any = None, *, generator: Generator | None = None,
    **options: Unpack[TensorOptions],
) -> Tensor:  # fmt: skip
    """Uniform integers in [low, high): `randint(high, size)` or `randint(low, high, size)`."""
    if size is None:
        low, high, size = None, low, high
    elif high is None:
        low, high = None, low
    low, high = integers("randint", [low or 0, high])
    dtype, backend = read_options("randint", options, dtypes.int64)
    if not 0 < high - low < 1 << 63:
        raise ValueError(f"randint: low must be below high, by less than 2**63; got {low} and {high}")
    for extreme in low, high - 1:
        number_for("randint", extreme, dtype)

    def make(part: Shape) -> Tensor:
        values = cast(draw(part, dtypes.int64, backend, generator) % (high - low) + low, dtype)
        if dtype.is_floating_point and max(-low, high) > 2 / dtypes.finfo(dtype).eps:  # so the cast rounds
            values = values.clamp(*bounds_in(dtype, low, high))
        return values

    return finished(_made_in_parts(sizes("randint", [size]), dtype, backend, make), options)


def randperm(n: int, *, generator: Generator | None = None, **options: Unpack[TensorOptions]) -> Tensor:
    """The integers from 0 to n - 1 in a random order."""
    dtype, backend = read_options("randperm", options, dtypes.int64)
    (n,) = sizes("randperm", [n])
    number_for("randperm", max(n - 1, 0), dtype)
    if dtype.is_floating_point and n - 1 > 2 / dtypes.finfo(dtype).eps:
        raise DTypeError(f"randperm: {dtype} cannot hold each integer below {n}; use an integer dtype")
    bits = draw((n,), dtypes.int64, backend, generator)
    return finished(cast(dispatch(Order(0), bits), dtype), options)


@tensor_op()
def rand_like(input: Tensor, *, generator: Generator | None = None, **options: Unpack[TensorOptions]) -> Tensor:
    """`rand` with the shape, dtype and device of `input`."""
    return rand(input.shape, generator=generator, **like(input, options))


@tensor_op()
def randn_like(input: Tensor, *, generator: Generator | None = None, **options: Unpack[TensorOptions]) -> Tensor:
    """`randn` with the shape, dtype and device of `input`."""
    return randn(input.shape, generator=generator, **like(input, options))


def bounds_in(dtype: dtypes.dtype, low: float, high: float) -> tuple[float, float]:
    """The least and the greatest value of a floating dtype in [low, high). If it has none there, `low` twice."""
    info = dtypes.finfo(dtype)

    def not_below(x: float) -> float:
        spacing = info.eps * max(math.ldexp(0.5, math.frexp(x)[1]), info.tiny)
        return math.ceil(x / spacing) * spacing

    least, most = not_below(low), -not_below(-math.nextafter(high, -math.inf))
    return (least, most) if least <= most else (low, low)


def fill_in_parts_(target: Tensor, make: Callable[[Shape], Tensor]) -> Tensor:
    """Fill with `make(shape)`: a large tensor part by part, so that the wider numbers on the way take little room."""
    if (
        target.numel() <= _PART
        or not target.is_contiguous()
        or modes.transforms
        or (modes.grad_enabled and target.requires_grad)
    ):
        return target.copy_(make(target.shape))
    for part in target.view(-1).split(_PART):
        part.copy_(make(part.shape))
    return target


def _made_in_parts(shape: Shape, dtype: dtypes.dtype, backend: Backend, make: Callable[[Shape], Tensor]) -> Tensor:
    if math.prod(shape) <= _PART or modes.transforms or is_traced():
        return make(shape)
    return fill_in_parts_(filled(shape, 0, dtype, backend), make)


def uniform_(input: Tensor, a: float = 0, to: float = 1, *, generator: Generator | None = None) -> Tensor:
    """Fill with uniform numbers in [a, to)."""
    if input._array.dtype.kind == "c":
        uniform_(view_as_real(input), a, to, generator=generator)
        return input
    check_floating("uniform_", input)
    a, to, dtype = float(a), float(to), input.dtype
    if a > to:
        raise ValueError(f"uniform_: the lower bound {a} is above the upper bound {to}")
    if not -(largest := dtypes.finfo(dtype).max) <= a <= to <= largest:
        raise ValueError(f"uniform_: the bounds {a} and {to} must be within the range of {dtype}")

    def make(shape: Shape) -> Tensor:
        share = draw(shape, dtypes.promote_types(dtype, dtypes.float32), input._backend, generator)
        values = share * (to - a) + a if to - a <= largest else share * to + (1 - share) * a
        return values.clamp(*bounds_in(dtype, a, to))  # rounding can reach either bound, or pass it

    return fill_in_parts_(input, make)


def normal_(input: Tensor, mean: float = 0, std: float = 1, *, generator: Generator | None = None) -> Tensor:
    """Fill with normal numbers."""
    if std < 0:
        raise ValueError(f"normal_: std cannot be negative, got {std}")
    shift = mean * (1 + 1j) if input._array.dtype.kind == "c" else mean  # as in PyTorch, it is each part's mean
    return input.copy_(randn_like(input, generator=generator)).mul_(std).add_(shift)  # one temporary at a time


class DropoutOp(Fused):
    """(x, a random key): zeros with probability `p`. It is its own transpose."""

    p: float
    kernel = kernels.dropout
    runtime_scalar = int
    reads = ((1,),)
    floats = 1
    first_order_only = False

    def decompose(self, x: Tensor, key: int) -> Tensor:
        return _thinned(x, dispatch(Draw(x.shape, dtypes.float32, x._backend), key), self.p)

    def vjp(self, grad: Tensor, inputs: Inputs, out: Any, needs: Needs) -> Grads:
        return (dispatch(self, grad, inputs[1]),)


def _thinned(x: Tensor, uniform: Tensor, p: float) -> Tensor:
    return x * (uniform >= p) * (1 / (1 - p))


def dropout(x: Tensor, p: float) -> Tensor:
    """Zero each element with probability `p`, which is in (0, 1], and scale the rest to keep the mean."""
    check_floating("dropout", x)
    if p < 1 and running_vmaps():
        return _thinned(x, draw(x.shape, dtypes.float32, x._backend, None), p)
    return x * 0 if p == 1 else dispatch(DropoutOp(float(p)), x, default_generator._reserve(x.numel()))
