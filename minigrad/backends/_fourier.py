"""Discrete Fourier transforms, one axis at a time: by NumPy's or CuPy's routines, or for many short signals in C."""

from __future__ import annotations

import functools
import math
from typing import Literal, NamedTuple, get_args

import numpy as np

from ._complex import as_pairs
from ._cpu import native
from ._cpu.elementwise import dense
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


def transform(backend: Backend, x: Array, how: Transform) -> Array:
    """The transform of an array, in its own precision."""
    (*others, last), given = zip(how.axes, how.sizes), x
    plain: Kind = "ifft" if how.kind in ("ifft", "irfft") else "fft"
    passes = [(how.kind, *last, how.scale, how.mirrored), *[(plain, *other, 1, 1) for other in others]]
    for kind, axis, n, scale, mirrored in reversed(passes) if how.kind == "irfft" else passes:
        is_single = x.dtype.char in "fF" and backend.xp is np and native.kernels
        if not x.size:
            x = backend.empty(*_result(x, kind, axis, n))
        elif is_single and x.size >= _FEWEST * x.shape[axis] and (roots := _roots(n)) is not None:
            x = _in_c(x, kind, axis, roots, scale, mirrored, reuses=x is not given)
        else:
            x = _by_library(backend, x, kind, axis, n, scale, mirrored)
    return x


def _result(x: Array, kind: Kind, axis: int, n: int) -> tuple[Shape, np.dtype]:
    shape = (*x.shape[:axis], n // 2 + 1 if kind == "rfft" else n, *x.shape[axis + 1 :])
    return shape, np.dtype(x.dtype.char.lower() if kind == "irfft" else x.dtype.char.upper())


@functools.lru_cache(64)
def _roots(n: int) -> np.ndarray | None:
    """Those of unity, if the kernel takes this length."""
    if n > _LONGEST or pow(math.factorial(_MOST_RADIX), n.bit_length(), n):  # 0 if no prime factor is larger
        return None
    return as_pairs(np.exp(np.arange(n) * (-2j * np.pi / n)).astype(np.complex64))


def _in_c(x: Array, kind: Kind, axis: int, roots: Array, scale: float, mirrored: float, reuses: bool) -> Array:
    is_real = kind in ("rfft", "irfft")
    at = x.ndim - 1 if is_real else axis
    x = dense(x.swapaxes(axis, at))
    out = x if reuses and not is_real else np.empty(*_result(x, kind, at, len(roots)))
    sizes = math.prod(x.shape[:at]), len(roots), math.prod(x.shape[at + 1 :])
    native.kernels.fourier(x.view(np.float32), out.view(np.float32), roots, *sizes, _KINDS.index(kind), scale, mirrored)
    return out.swapaxes(axis, at)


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
