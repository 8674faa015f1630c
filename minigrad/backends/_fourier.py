"""Discrete Fourier transforms, by NumPy's or CuPy's routines for one axis."""

from __future__ import annotations

import math
from typing import Any, Literal, NamedTuple

import numpy as np

from ._complex import as_pairs
from ._cpu.threads import get_num_threads
from ._interface import Array, Backend, Shape

_FEW = 1 << 10  # elements, up to which exact sums of whole numbers are worth more than speed
_SLAB = 1 << 16  # elements that go through every axis while they are in the cache


class Transform(NamedTuple):
    """A plain sum over some axes, times `scale`.

    The spectrum of a real signal keeps half of the last of the axes. Each of its bins that also stands for a mirror
    image is multiplied by `mirrored`, which makes "rfft" and "irfft" each other's adjoints.
    """

    kind: Literal["fft", "ifft", "rfft", "irfft"]
    axes: Shape
    sizes: Shape  # of the signal
    scale: float
    mirrored: float = 1


def transform(backend: Backend, x: Array, how: Transform) -> Array:
    """The transform of an array, in its own precision."""
    shape, dtype = list(x.shape), x.dtype
    if how.kind == "rfft":
        shape[how.axes[-1]], dtype = how.sizes[-1] // 2 + 1, np.dtype(f"c{2 * x.itemsize}")
    elif how.kind == "irfft":
        shape[how.axes[-1]], dtype = how.sizes[-1], np.dtype(f"f{x.itemsize // 2}")
    if not x.size:
        return backend.empty(tuple(shape), dtype)
    axis = next((axis for axis, n in enumerate(shape) if n > 1 and axis not in how.axes), None)
    if backend.xp is not np or axis is None or x.size < 2 * _SLAB:
        return _axis_by_axis(backend, x, how)

    from concurrent.futures import ThreadPoolExecutor  # which is slow to import

    out, step = backend.empty(tuple(shape), dtype), -(-_SLAB * shape[axis] // x.size)
    slabs = iter([(slice(None),) * axis + (slice(at, at + step),) for at in range(0, shape[axis], step)])

    def work(backend: Backend) -> None:
        for slab in slabs:
            _axis_by_axis(backend, x[slab], how, out=out[slab])

    # NumPy's routines use one thread, but let others run. These end with the call, so a fork never meets them.
    helpers = min(get_num_threads(), x.size // _SLAB) - 1
    with ThreadPoolExecutor(helpers or 1) as pool:
        jobs = [pool.submit(backend.run, work) for _ in range(helpers)]
        work(backend)
    for job in jobs:
        job.result()
    return out


def _axis_by_axis(backend: Backend, x: Array, how: Transform, **into: Array) -> Array:
    """NumPy's routines write `into` the result if there is one. CuPy's take no such keyword."""
    fft, (*others, last), length = backend.xp.fft, how.axes, how.sizes[-1]
    inverse = how.kind in ("ifft", "irfft")
    # With no factor to apply, NumPy computes in float64 at a third of the speed. So a long pass always divides.
    mean = 1 / math.prod(how.sizes)
    divides = how.scale == mean or (backend.xp is np and x.size > _FEW)
    options: dict[str, Any] = {"norm": "backward" if divides == inverse else "forward", **into}
    scale = how.scale / mean if divides else how.scale
    if how.kind == "irfft":
        given = x
        for axis in others:
            x = fft.ifft(x, axis=axis, norm=options["norm"])
        if scale != 1 or how.mirrored != 1 or backend.xp is not np:
            x = backend.copy(x) if x is given else x
            for edge in _weigh(backend, x, how, scale):
                backend.assign(as_pairs(edge)[..., 1], 0)  # cuFFT does not promise to ignore these
        return fft.irfft(x, length, last, **options)
    x = getattr(fft, how.kind)(x, axis=last, **options)
    for axis in others:
        x = (fft.ifft if inverse else fft.fft)(x, axis=axis, **options)
    _weigh(backend, x, how, scale)
    return x


def _weigh(backend: Backend, spectrum: Array, how: Transform, scale: float) -> list[Array]:
    """Apply the factors in place. Returns the bins with no mirror image."""
    length, before = how.sizes[-1], (slice(None),) * how.axes[-1]
    edges = [spectrum[*before, at, ...] for at in ([0] if length % 2 else [0, length // 2])]
    for part, factor in (as_pairs(spectrum), scale * how.mirrored), *[(edge, 1 / how.mirrored) for edge in edges]:
        if factor != 1:
            backend.xp.multiply(part, factor, out=part)
    return edges
