"""Complex arrays on a GPU, eager and compiled."""

import minigrad as mg

from ...support.complex_cases import each, values, with_gradient
from ...support.helpers import assert_close


@each
def test_a_gpu_gives_the_same(function, fake_gpu):
    z, compiled = values(2, 2, dtype=mg.cfloat), mg.compile(with_gradient, fullgraph=True)
    for run in with_gradient, compiled, compiled:
        for got, want in zip(run(function, z.cuda()), with_gradient(function, z)):
            assert (got.dtype, got.is_cuda) == (want.dtype, True)
            assert_close(got, want, 1e-4)
