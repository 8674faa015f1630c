"""An eager step is replayed from a plan, with the bits of the ops that it stands for."""

import pytest

import minigrad as mg
from minigrad import optim
from minigrad.optim._first_order import FirstOrder
from tests.support.helpers import assert_equal, noise
from tests.support.planning import planning, unplanned

OPTIONS = {
    "Adam": {"amsgrad": True}, "RMSprop": {"centered": True, "momentum": 0.5}, "RAdam": {"betas": (0.9, 0.9)},
    "ASGD": {"t0": 2},
}  # fmt: skip
FIRST_ORDER = [name for name, x in vars(optim).items() if isinstance(x, type) and issubclass(x, FirstOrder)]
PLANNED = sorted({*FIRST_ORDER} - {"SGD", "AdamW", "SparseAdam"})  # two have kernels, and one takes no dense gradient


def trained(name, dtype):
    shapes = [(70, 65), (2, 3)] if name == "Muon" else [(70, 65), (3,), (), (0, 2)]
    params = [mg.tensor(noise(*shape)).to(dtype) for shape in shapes]
    params.append(mg.tensor(noise(4, 5)).to(dtype).T)
    optimizer = getattr(optim, name)(params, **OPTIONS.get(name, {}))
    group = optimizer.param_groups[0]
    for step in range(8):
        for param in params:
            param.grad = (param * (step + 1)).contiguous() - 1
        group.update({key: value * 0.9 for key, value in group.items() if type(value) is float and key != "d"})
        if step == 5:
            group.update(maximize=True, weight_decay=0.1)
        optimizer.step()
    return [*params, *[x for state in optimizer.state.values() for x in state.values()]]


@pytest.mark.parametrize("name, dtype", [
    *[(name, mg.float32) for name in PLANNED], ("NAdam", mg.float64), ("RMSprop", mg.complex64),
    ("AdamW", mg.bfloat16), ("SGD", mg.float16),
], ids=str)  # fmt: skip
def test_a_replay_has_the_bits_of_a_first_step(name, dtype):
    with planning() as replays:
        got = trained(name, dtype)
    assert len(replays) >= 4
    with unplanned():
        for x, want in zip(got, trained(name, dtype), strict=True):
            assert_equal(x, want)
