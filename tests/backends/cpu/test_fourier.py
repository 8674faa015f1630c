"""The Fourier kernel's checks of its arguments."""

import numpy as np
import pytest

from minigrad.backends._cpu import native


@pytest.mark.skipif(not native.kernels, reason="there are no C kernels")
def test_fourier_refuses_sizes_whose_product_wraps_round():
    x, out, roots = np.zeros((3, 8), np.float32)
    with pytest.raises(RuntimeError, match="refused"):
        native.kernels.fourier(x, out, roots, (1 << 61) + 1, 4, 1, 0, 1.0, 1.0)
