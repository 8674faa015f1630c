"""The UCI handwritten digits, from the copy that scikit-learn ships."""

from __future__ import annotations

import importlib.util
from pathlib import Path

import numpy as np

from .._base.devices import DeviceLike
from ..ops import as_tensor, randperm
from ..ops._random.draw import Generator
from ..utils.data import TensorDataset


def digits(seed: int = 0, *, device: DeviceLike | None = None) -> tuple[TensorDataset, TensorDataset]:
    """1,797 digits of 8 x 8 pixels, as (train, test). `seed` chooses the fifth of each class that is held out."""
    pixels, labels = _read()
    images, labels = (pixels / 16).astype(np.float32).reshape(-1, 1, 8, 8), labels.astype(np.int64)
    order = randperm(len(labels), generator=Generator().manual_seed(seed), device="cpu").numpy()
    held_out = np.zeros(len(labels), bool)
    for label in range(10):
        members = order[labels[order] == label]
        held_out[members[: round(len(members) / 5)]] = True
    train, test = (
        TensorDataset(as_tensor(images[rows], device=device), as_tensor(labels[rows], device=device))
        for rows in (~held_out, held_out)
    )
    return train, test


def _read() -> tuple[np.ndarray, np.ndarray]:
    package = importlib.util.find_spec("sklearn")
    if package is None or package.origin is None:
        raise ModuleNotFoundError("digits: the data comes with scikit-learn; run `pip install scikit-learn`")
    path = Path(package.origin).parent / "datasets" / "data" / "digits.csv.gz"
    if path.is_file():  # importing scikit-learn takes far longer than reading its file
        table = np.loadtxt(path, np.uint8, delimiter=",")
        return table[:, :-1], table[:, -1]
    from sklearn.datasets import load_digits

    return load_digits(return_X_y=True)
