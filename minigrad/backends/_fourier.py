"""Discrete Fourier transforms, one axis at a time: by NumPy's or CuPy's routines, or for many short signals in C."""

from __future__ import annotations

import functools
import math
from typing import Literal, NamedTuple, get_args

import numpy as np

from ._complex import as_pairs
from ._cpu import native
from ._cpu.elementwise import F32, dense
from ._interface import Array, Backend, Shape

Kind = Literal["fft", "ifft", "rfft", "irfft"]  # as numbered in fourier.c
_KINDS = get_args(Kind)
_FEWEST, _LONGEST, _MOST_RADIX = 4, 1 << 13, 127  # signals, points and prime factors for which C is the quicker


class Transform(NamedTuple):
    """A plain sum over some axes, times `scale`.

    The spectrum of a real signal keeps half of the last of the axes. Each of its bins that also stands for a mirror
    image is multiplied by `mirrored`, which makes "rfft" and "irfft" each other's adjoints.
    """

    kind: Kind
    axes: Shape
    sizes: Shape  # of the signal
    scale: float
    mirrored: float = 1


class _Pass(NamedTuple):
    """The part of a transform along one axis."""

    kind: Kind
    axis: int
    n: int
    scale: float
    mirrored: float
    shape: Shape  # of the result
    dtype: np.dtype
    roots: np.ndarray | None  # of unity, if C is the quicker


def transform(backend: Backend, x: Array, how: Transform) -> Array:
    """The transform of an array, in its own precision."""
    given = x
    for step in _passes(x.shape, x.dtype, how):
        if not x.size:
            x = backend.empty(step.shape, step.dtype)
        elif backend.xp is np and native.kernels and step.roots is not None:
            x = _in_c(x, step, reuses=x is not given)
        else:
            x = _by_library(backend, x, *step[:5])
    return x


@functools.lru_cache(128)
def _passes(shape: Shape, dtype: np.dtype, how: Transform) -> list[_Pass]:
    *others, last = zip(how.axes, how.sizes)
    plain: Kind = "ifft" if how.kind in ("ifft", "irfft") else "fft"
    parts, passes = [(how.kind, *last, how.scale, how.mirrored), *[(plain, *other, 1, 1) for other in others]], []
    for kind, axis, n, *factors in reversed(parts) if how.kind == "irfft" else parts:
        shape = (*shape[:axis], n // 2 + 1 if kind == "rfft" else n, *shape[axis + 1 :])
        dtype, roots = np.dtype(dtype.char.lower() if kind == "irfft" else dtype.char.upper()), None
        is_smooth = not pow(math.factorial(_MOST_RADIX), n.bit_length(), n)  # no prime factor is larger
        if dtype.char in "fF" and is_smooth and n <= _LONGEST and math.prod(shape) >= _FEWEST * shape[axis]:
            roots = as_pairs(np.exp(np.arange(n) * (-2j * np.pi / n)).astype(np.complex64))
        passes.append(_Pass(kind, axis, n, factors[0], factors[1], shape, dtype, roots))
    return passes


def _in_c(x: Array, step: _Pass, reuses: bool) -> Array:
    kind, axis, n, scale, mirrored, shape, dtype, roots = step
    is_real, inner = kind in ("rfft", "irfft"), math.prod(shape[axis + 1 :])
    if is_real and inner > 1:
        turned = (*shape[:axis], shape[-1], *shape[axis + 1 : -1], shape[axis])
        return _in_c(x.swapaxes(axis, -1), step._replace(axis=x.ndim - 1, shape=turned), reuses).swapaxes(axis, -1)
    x, outer = dense(x), math.prod(shape[:axis])
    out = x if reuses and not is_real else np.empty(shape, dtype)
    native.kernels.fourier(x.view(F32), out.view(F32), roots, outer, n, inner, _KINDS.index(kind), scale, mirrored)
    return out


def _by_library(backend: Backend, x: Array, kind: Kind, axis: int, n: int, scale: float, mirrored: float) -> Array:
    def weigh(spectrum: Array) -> list[Array]:
        """Apply the factors in place. Returns the bins with no mirror image."""
        edges = [spectrum[(slice(None),) * axis + (at, ...)] for at in ([0] if n % 2 else [0, n // 2])]
        for part, factor in (as_pairs(spectrum), scale * mirrored), *[(edge, 1 / mirrored) for edge in edges]:
            if factor != 1:
                backend.xp.multiply(part, factor, out=part)
        return edges

    routine = functools.partial(getattr(backend.xp.fft, kind), n=n, axis=axis)
    if kind != "irfft":
        weigh(out := routine(x, norm="forward" if kind == "ifft" else "backward"))
        return out
    for edge in weigh(x := backend.copy(x)):
        backend.assign(as_pairs(edge)[..., 1], 0)  # cuFFT does not promise to ignore these
    return routine(x, norm="forward")
