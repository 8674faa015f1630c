"""The kernel for single-precision transforms, against NumPy's routines in double precision."""

import pytest

import minigrad as mg

from ...support.complex_cases import values
from ...support.helpers import assert_close, assert_equal
from ...support.op_checks import gradients


@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft"])
@pytest.mark.parametrize("n", [1, 2, 3, 4, 6, 8, 15, 22, 64, 77, 127, 131, 400])
def test_each_radix_along_each_axis(name, n):
    for shape, dim in ((37, n), 1), ((n, 5), 0), ((3, n, 19), 1):
        found = []
        for dtype in mg.cfloat, mg.cdouble:
            z = values(*shape, dtype=dtype)
            x = (z.real if name == "rfft" else z).requires_grad_()
            out = getattr(mg.fft, name)(x, n, dim, "ortho")
            found.append([out, *gradients([out], [x])])
        for got, want in zip(*found):
            assert_close(got, want, 3e-6)


def test_a_signal_is_not_touched_by_its_neighbours():
    x = values(20, 12, dtype=mg.cfloat).real
    spoilt = x.clone()
    spoilt[1::2] = mg.nan
    assert_equal(mg.fft.rfft(spoilt)[::2], mg.fft.rfft(x)[::2])
