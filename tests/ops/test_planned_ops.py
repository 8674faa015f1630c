"""Every op's replayed backward pass gives the bits of its plain one, on other values than those it was planned with."""

import minigrad as mg

from ..support.helpers import assert_equal
from ..support.op_checks import each, gradients, run
from ..support.op_table import OPS
from ..support.planning import planning, unplanned


def values_and_gradients(info, sample):
    mg.manual_seed(0)
    outs, tensors = run(info, sample, "float32", grad=True)
    return [x for x in (*outs, *gradients(outs, tensors)) if mg.is_tensor(x)]


@each([info for info in OPS if "float32" in info.dtypes])
def test_a_replay_gives_the_same_bits(info):
    sample = info.samples[0]
    with unplanned():
        wanted = values_and_gradients(info, sample)
    with planning():
        outs, tensors = run(info, sample, "float32", grad=True, arrange=lambda x: x / 2 if x.is_floating_point() else x)
        gradients(outs, tensors)
        for got, want in zip(values_and_gradients(info, sample), wanted, strict=True):
            assert_equal(got, want)
