"""Random programs give NumPy's values, and the derivatives of those values."""

import numpy as np
from hypothesis import given, settings

import minigrad as mg

from ..support.helpers import assert_close, host, noise
from ..support.programs import loss, programs, run


@settings(max_examples=200)
@given(programs())
def test_program_matches_numpy_and_finite_differences(program):
    steps, arrays, tracked = program
    inputs = [mg.tensor(array, requires_grad=flag) for array, flag in zip(arrays, tracked)]
    for got, want in zip(run(mg, steps, inputs), run(np, steps, arrays), strict=True):
        assert_close(got, want, 1e-12)
    loss(mg, steps, inputs).backward()
    for i in np.flatnonzero(tracked):
        direction = noise(*arrays[i].shape, seed=9)
        nudged = [[*arrays[:i], arrays[i] + h * direction, *arrays[i + 1 :]] for h in (1e-6, -1e-6)]
        above, below = (loss(np, steps, values) for values in nudged)
        assert_close((host(inputs[i].grad) * direction).sum(), (above - below) / 2e-6, 1e-6)
