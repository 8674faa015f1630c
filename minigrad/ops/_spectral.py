"""Short-time Fourier transforms, and their windows."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Unpack

from .._base import dtypes
from .._base.errors import DTypeError, ShapeError
from ._arguments import integers, sizes
from ._conversion import check_differentiable
from ._creation import TensorOptions, count, finished, read_options
from ._declare import tensor_op
from ._fourier import fourier, resized
from ._indexing.scatter import require
from ._pairs import view_as_real
from ._shape.join import cat

if TYPE_CHECKING:
    from .._tensor import Tensor


def _window(name: str, length: int, periodic: bool, options: TensorOptions, of: Callable[[Tensor], Tensor]) -> Tensor:
    """A function of the place, which runs from -1 to 1. A periodic window stops one step short of 1."""
    dtype, backend = read_options(name, options, dtypes.get_default_dtype())
    if not dtype.is_floating_point:
        raise DTypeError(f"{name}: expected a floating-point dtype, got {dtype}")
    (length,) = sizes(name, [length])
    steps = 0 if length == 1 else length if periodic else length - 1
    values = of((count(length, backend) * 2 - steps).double() / (steps or 1))
    return finished((values if steps else values.new_ones(length)).to(dtype), options)


def hann_window(window_length: int, periodic: bool = True, **options: Unpack[TensorOptions]) -> Tensor:
    """A raised cosine that starts at 0. For a symmetric one, as filters need, pass `periodic=False`."""
    return _window("hann_window", window_length, periodic, options, lambda x: 0.5 + 0.5 * (x * math.pi).cos())


def hamming_window(
    window_length: int, periodic: bool = True, alpha: float = 0.54, beta: float = 0.46, **options: Unpack[TensorOptions]
) -> Tensor:
    """A cosine that rises from `alpha - beta` to `alpha + beta`."""
    return _window("hamming_window", window_length, periodic, options, lambda x: alpha + beta * (x * math.pi).cos())


def blackman_window(window_length: int, periodic: bool = True, **options: Unpack[TensorOptions]) -> Tensor:
    """A sum of two cosines, with lower side lobes than Hann's."""

    def of(x: Tensor) -> Tensor:
        return 0.42 + 0.5 * (x * math.pi).cos() + 0.08 * (x * math.tau).cos()

    return _window("blackman_window", window_length, periodic, options, of)


def bartlett_window(window_length: int, periodic: bool = True, **options: Unpack[TensorOptions]) -> Tensor:
    """A triangle."""
    return _window("bartlett_window", window_length, periodic, options, lambda x: 1 - x.abs())


def kaiser_window(
    window_length: int, periodic: bool = True, beta: float = 12.0, **options: Unpack[TensorOptions]
) -> Tensor:
    """A Bessel window. A larger `beta` trades a wider main lobe for lower side lobes."""

    def of(x: Tensor) -> Tensor:
        return ((1 - x * x).sqrt() * beta).i0() / x.new_full((), beta).i0()

    return _window("kaiser_window", window_length, periodic, options, of)


def _framing(
    name: str, x: Tensor, n_fft: int, hop: int | None, width: int | None, window: Tensor | None
) -> tuple[int, Tensor]:
    """The step between frames, and the window in the middle of one."""
    n_fft, hop, width = integers(name, [n_fft, n_fft // 4 if hop is None else hop, n_fft if width is None else width])
    if hop < 1 or not 0 < width <= n_fft:
        raise ShapeError(f"{name}: expected hop_length > 0 and 0 < win_length <= n_fft, got {hop}, {width} and {n_fft}")
    window = x.new_ones(width, dtype=x.dtype.to_real()) if window is None else window
    if window.shape != (width,):
        raise ShapeError(f"{name}: a window of shape {window.shape} does not fit win_length {width}")
    return hop, window if width == n_fft else resized(cat([window.new_zeros((n_fft - width) // 2), window]), 0, n_fft)


def _padded(x: Tensor, by: int, mode: str) -> Tensor:
    length = x.shape[-1]
    if mode == "constant":
        before = after = x.new_zeros(*x.shape[:-1], by)
    elif mode not in ("reflect", "circular", "replicate"):
        raise ValueError(f"stft: pad_mode must be 'reflect', 'constant', 'replicate' or 'circular', got {mode!r}")
    elif length < {"reflect": by + 1, "circular": by, "replicate": 1}[mode]:
        raise ShapeError(f"stft: shape {x.shape} is too short for {mode} padding of {by}; use pad_mode='constant'")
    elif mode == "reflect":
        before, after = x[..., by:0:-1], x[..., -2 : -by - 2 : -1]
    elif mode == "circular":
        before, after = x[..., length - by :], x[..., :by]
    else:
        before, after = (end.expand(*x.shape[:-1], by) for end in (x[..., :1], x[..., -1:]))
    return cat([before, x, after], -1)


@tensor_op()
def stft(
    input: Tensor, n_fft: int, hop_length: int | None = None, win_length: int | None = None,
    window: Tensor | None = None, center: bool = True, pad_mode: str = "reflect", normalized: bool = False,
    onesided: bool | None = None, return_complex: bool | None = None,
) -> Tensor:  # fmt: skip
    """The spectrum of each windowed frame: from (time) or (batch, time) to (batch, frequency, frame).

    With `center`, frame t is centred on sample `t * hop_length`. A real signal needs `return_complex`.
    """
    check_differentiable("stft", input)
    hop, window = _framing("stft", input, n_fft, hop_length, win_length, window)
    is_complex = input.dtype.is_complex or window.dtype.is_complex
    if return_complex is None and not is_complex:
        raise ValueError("stft: pass return_complex=True, or False for pairs of real numbers")
    if input.ndim not in (1, 2) or input.shape[-1] + (n_fft // 2 * 2 if center else 0) < n_fft:
        raise ShapeError(f"stft: expected (time) or (batch, time) with room for n_fft={n_fft}, got shape {input.shape}")
    if onesided and is_complex:
        raise DTypeError("stft: the spectrum of a complex signal has two sides; pass onesided=False")
    frames = (_padded(input, n_fft // 2, pad_mode) if center else input).unfold(-1, n_fft, hop) * window
    name = "fft" if is_complex or onesided is False else "rfft"
    out = fourier(name, frames, None, -1, "ortho" if normalized else None).mT
    return view_as_real(out) if return_complex is False else out


def _overlap_added(frames: Tensor, hop: int) -> Tensor:
    """(..., frame, place) to the signal in which they start `hop` apart."""
    *batch, number, width = frames.shape
    rows = frames.new_zeros(*batch, number + -(-width // hop) - 1, hop)
    for row, part in enumerate(frames.split(hop, -1)):
        rows[..., row : row + number, : part.shape[-1]].add_(part)
    return rows.flatten(-2)[..., : (number - 1) * hop + width]


@tensor_op()
def istft(
    input: Tensor, n_fft: int, hop_length: int | None = None, win_length: int | None = None,
    window: Tensor | None = None, center: bool = True, normalized: bool = False, onesided: bool | None = None,
    length: int | None = None, return_complex: bool = False,
) -> Tensor:  # fmt: skip
    """The signal whose `stft` is nearest to the input, cut or padded to `length` if that is given."""
    if not input.dtype.is_complex:
        raise DTypeError(f"istft: expected a complex tensor, got {input.dtype}; use view_as_complex for pairs")
    hop, window = _framing("istft", input, n_fft, hop_length, win_length, window)
    onesided = input.shape[-2:-1] != (n_fft,) if onesided is None else onesided
    bins = n_fft // 2 + 1 if onesided else n_fft
    if input.ndim not in (2, 3) or input.shape[-2] != bins or not input.numel():
        raise ShapeError(f"istft: expected ({bins}, frame) or (batch, {bins}, frame), not empty, got {input.shape}")
    if (onesided and return_complex) or (window.dtype.is_complex and not return_complex):
        raise DTypeError("istft: a complex signal or window needs onesided=False and return_complex=True")
    norm = "ortho" if normalized else None
    frames = fourier("ifft" if return_complex else "irfft", input.mT, [n_fft], -1, norm) * window
    start = n_fft // 2 if center else 0
    kept = slice(start, (-start or None) if length is None else start + sizes("istft", [length])[0])
    weight = _overlap_added(window.square().expand(input.shape[-1], n_fft), hop)[kept]
    gaps = ShapeError(f"istft: windows that are {hop} apart leave samples uncovered; use a smaller hop_length")
    require(weight.detach().abs() >= 1e-11, gaps)
    out = _overlap_added(frames, hop)[..., kept] / weight
    return out if length is None else resized(out, out.ndim - 1, length)
