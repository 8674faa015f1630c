import numpy as np

import minigrad as mg

from .opinfo import COMPLEX, OpInfo, S, X

REAL = ("float64", "float32")
OPPOSITE = {None: "forward", "ortho": "ortho", "forward": "backward"}


def numpy_fft(name):
    """NumPy calls `dim` otherwise, and has no Hermitian transform over several axes."""

    def reference(x, *size, dim=None, norm=None):
        axes = {} if dim is None else {"axes" if name[-1] in "2n" else "axis": dim}
        if name.startswith("hfft"):
            return getattr(np.fft, name.replace("h", "ir"))(x.conj(), *size, norm=OPPOSITE[norm], **axes)
        if name.startswith("ihfft"):
            return getattr(np.fft, name.replace("ih", "r"))(x, *size, norm=OPPOSITE[norm], **axes).conj()
        return getattr(np.fft, name)(x, *size, norm=norm, **axes)

    return reference


# Odd and even sizes, cut and padded.
SAMPLES = {
    "": [S(X(4)), S(X(2, 2), 3, dim=0, norm="ortho")],
    "2": [S(X(2, 3), norm="forward")],
    "n": [S(X(2, 1, 3), (2, 3), dim=(2, 0))],
}
BAD = {
    "": [
        (S(X(3), 0), mg.ShapeError, "at least one point"), (S(X(3), norm="half"), ValueError, "norm must be"),
        (S(X()), mg.ShapeError, "0-d"),
    ],
    "2": [(S(X(3)), IndexError, "dim -2"), (S(X(3, 3), dim=(0, -2)), mg.ShapeError, "must differ")],
    "n": [(S(X(3, 3), (2,), dim=(0, 1)), mg.ShapeError, "one size each")],
}  # fmt: skip
DTYPES = {"fft": (*COMPLEX, "int64"), "ifft": COMPLEX, "rfft": REAL, "irfft": COMPLEX, "hfft": COMPLEX, "ihfft": REAL}


def window(symmetric):
    return lambda n, periodic=True: symmetric(n + (periodic and n > 1))[:n]


def stft(x, n_fft, hop, win_length, window, center=True, normalized=False, **_):
    left = (n_fft - win_length) // 2
    window = np.pad(window, (left, n_fft - win_length - left))
    x = np.pad(x, [(0, 0)] * (x.ndim - 1) + [(n_fft // 2 * center,) * 2], "reflect")
    frames = np.stack([x[..., at : at + n_fft] * window for at in range(0, x.shape[-1] - n_fft + 1, hop)], -1)
    return np.fft.rfft(frames, axis=-2, norm="ortho" if normalized else None)


def istft(x, n_fft, hop, window, center=True, length=None):
    size = n_fft + hop * (x.shape[-1] - 1)
    total, weight = np.zeros((*x.shape[:-2], size)), np.zeros(size)
    for frame in range(x.shape[-1]):
        total[..., frame * hop :][..., :n_fft] += np.fft.irfft(x[..., frame], n_fft) * window
        weight[frame * hop :][:n_fft] += window**2
    start = n_fft // 2 * center
    return (total / weight)[..., start : start + length if length else size - start]


WINDOWS = {"hann": np.hanning, "hamming": np.hamming, "blackman": np.blackman, "bartlett": np.bartlett}
WINDOWS["kaiser"] = lambda n: np.kaiser(n, 12)

OPS = [
    *[
        OpInfo(f"fft.{family}{suffix}", numpy_fft(family + suffix), samples, dtypes, bad=BAD[suffix])
        for family, dtypes in DTYPES.items() for suffix, samples in SAMPLES.items()
    ],
    OpInfo("fft.fftfreq", np.fft.fftfreq, [S(4), S(5, 0.5)], ("float32",)),
    OpInfo("fft.rfftfreq", np.fft.rfftfreq, [S(4), S(5, 0.5)], ("float32",)),
    OpInfo("fft.fftshift", np.fft.fftshift, [S(X(2, 3)), S(X(3, 2), 0), S(X(0))], REAL),
    OpInfo("fft.ifftshift", np.fft.ifftshift, [S(X(2, 3)), S(X(3, 2), 0)], REAL),
    *[
        OpInfo(
            f"{name}_window", window(symmetric), [S(4), S(5, False), S(1), S(0)], ("float32",),
            bad=[(S(-1), mg.ShapeError, "negative")],
        )
        for name, symmetric in WINDOWS.items()
    ],
    OpInfo(
        "stft", stft,
        [
            S(X(4), 4, 3, 2, X(2), return_complex=True),
            S(X(1, 4), 3, 1, 3, X(3), center=False, normalized=True, return_complex=True),
        ],
        REAL,
        bad=[
            (S(X(8), 4), ValueError, "return_complex"), (S(X(2), 4, return_complex=True), mg.ShapeError, "too short"),
            (S(X(8), 4, window=X(3), return_complex=True), mg.ShapeError, "win_length 4"),
        ],
    ),
    OpInfo(
        "istft", lambda x, *sizes, **options: istft(x, *sizes, np.hamming(4)[:3], **options),
        [S(X(2, 2), 3, 2), S(X(1, 2, 2), 3, 1, center=False, length=3)], COMPLEX,
        bad=[
            (S(X(2, 2), 3, 2), mg.DTypeError, "complex"),
            (S(np.ones((2, 2), "complex64"), 3, 4), mg.ShapeError, "uncovered"),
        ],
        call=lambda framework, x, *sizes, **options: framework.istft(
            x, *sizes, window=framework.hamming_window(3, dtype=x.real.dtype, device=x.device), **options
        ),
    ),
]  # fmt: skip
