"""Small image data sets. Each is (train, test): TensorDatasets of (N, 1, H, W) images in [0, 1] and int64 labels."""

from ._digits import digits
from ._mnist import fashion_mnist, mnist

__all__ = ["digits", "fashion_mnist", "mnist"]
