"""Discrete Fourier transforms.

`n` or `s` cuts the signal short or pads it with zeros. `norm` says which way divides by the number of points:
"backward" (the default), "forward", or "ortho" for its square root each way.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Protocol, Unpack

from ._base import dtypes
from ._base.errors import DTypeError
from ._base.unknown import refuse_unknown
from .ops._arguments import Dims, integers, sizes
from .ops._creation import TensorOptions, count, finished, read_options
from .ops._declare import tensor_op
from .ops._fourier import fourier

if TYPE_CHECKING:
    from ._tensor import Tensor

__all__ = [
    "fft", "fft2", "fftfreq", "fftn", "fftshift", "hfft", "hfft2", "hfftn", "ifft", "ifft2", "ifftn", "ifftshift",
    "ihfft", "ihfft2", "ihfftn", "irfft", "irfft2", "irfftn", "rfft", "rfft2", "rfftfreq", "rfftn",
]  # fmt: skip


class _OneAxis(Protocol):
    def __call__(self, input: Tensor, n: int | None = ..., dim: int = ..., norm: str | None = ...) -> Tensor: ...


class _Axes(Protocol):
    def __call__(
        self, input: Tensor, s: Sequence[int] | None = ..., dim: Dims = ..., norm: str | None = ...
    ) -> Tensor: ...


def _family(name: str, summary: str) -> tuple[_OneAxis, _Axes, _Axes]:
    """A transform along one axis, along two, and along any number."""

    def one(input: Tensor, n: int | None = None, dim: int = -1, norm: str | None = None) -> Tensor:
        return fourier(name, input, None if n is None else [n], [dim], norm)

    def two(input: Tensor, s: Sequence[int] | None = None, dim: Dims = (-2, -1), norm: str | None = None) -> Tensor:
        return fourier(name + "2", input, s, dim, norm)

    def many(input: Tensor, s: Sequence[int] | None = None, dim: Dims = None, norm: str | None = None) -> Tensor:
        return fourier(name + "n", input, s, dim, norm)

    def declared(function: Callable[..., Tensor], suffix: str, where: str) -> Any:
        function.__name__ = function.__qualname__ = name + suffix
        function.__doc__ = summary.format(where)
        return tensor_op()(function)

    return declared(one, "", "one axis"), declared(two, "2", "two axes"), declared(many, "n", "some axes, or all")


fft, fft2, fftn = _family("fft", "The spectrum along {}.")
ifft, ifft2, ifftn = _family("ifft", "The signal with this spectrum along {}.")
rfft, rfft2, rfftn = _family("rfft", "The spectrum of a real signal along {}, without its negative last frequencies.")
irfft, irfft2, irfftn = _family("irfft", "The real signal with this half spectrum along {}, of even size by default.")
hfft, hfft2, hfftn = _family("hfft", "The real spectrum along {} of a Hermitian signal, given its first half.")
ihfft, ihfft2, ihfftn = _family("ihfft", "The first half of the Hermitian signal with this real spectrum along {}.")


def _frequencies(name: str, n: int, d: float, options: TensorOptions) -> Tensor:
    dtype, backend = read_options(name, options, dtypes.get_default_dtype())
    if not dtype._differentiable:
        raise DTypeError(f"{name}: expected a floating-point dtype, got {dtype}")
    (n,) = sizes(name, [n])
    cycles = count(n // 2 + 1, backend) if name == "rfftfreq" else (count(n, backend) + n // 2) % (n or 1) - n // 2
    return finished((cycles.double() / (n * d)).to(dtype), options)


def fftfreq(n: int, d: float = 1.0, **options: Unpack[TensorOptions]) -> Tensor:
    """The frequency of each bin of `fft`, for `n` points that are `d` apart."""
    return _frequencies("fftfreq", n, d, options)


def rfftfreq(n: int, d: float = 1.0, **options: Unpack[TensorOptions]) -> Tensor:
    """The frequency of each bin of `rfft`, for `n` points that are `d` apart."""
    return _frequencies("rfftfreq", n, d, options)


def _rolled_by_half(name: str, x: Tensor, dim: Dims, sign: int) -> Tensor:
    dims = tuple(range(x.ndim)) if dim is None else integers(name, [dim])
    return x.roll([sign * (x.size(d) // 2) for d in dims], dims) if dims else x.clone()


@tensor_op()
def fftshift(input: Tensor, dim: Dims = None) -> Tensor:
    """The spectrum with frequency zero in the middle of each of `dim`, or of every axis."""
    return _rolled_by_half("fftshift", input, dim, 1)


@tensor_op()
def ifftshift(input: Tensor, dim: Dims = None) -> Tensor:
    """Undo `fftshift`."""
    return _rolled_by_half("ifftshift", input, dim, -1)


if not TYPE_CHECKING:
    __getattr__ = refuse_unknown(__name__)
