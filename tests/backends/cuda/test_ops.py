"""Every op's OpInfo through the real CUDA backend, over the fake. On a GPU, `test_ops.py` does this work."""

import numpy as np
import pytest

import minigrad as mg
from minigrad._core import dispatch

from ...support.fake_cupy import counted
from ...support.formulas import assert_like_small_pieces, extreme_operands, on_floats
from ...support.helpers import assert_close, assert_equal, host
from ...support.op_checks import backwards, each, gradients, reversed_axes, with_gaps
from ...support.op_table import DRAWS, OPS
from ...support.op_table.opinfo import COMPLEX, FLOATS, arguments, results, tolerance

pytestmark = pytest.mark.usefixtures("fake_gpu")

# The ops that must wait for the device: their result is a Python value, or its shape depends on the values.
WAITING = {"allclose", "argwhere", "bincount", "equal", "masked_select", "nonzero", "unique", "unique_consecutive"}
WAITING |= {"linalg.matrix_exp"}
UPLOADING = {"tensor", "as_tensor", "Tensor.__getitem__", "Tensor.__setitem__"}  # when given a list
ON_ANY_DEVICE = [info for info in OPS if info.name != "from_numpy"]


def is_read(key):
    """Whether a key holds a mask, which is counted, or a 0-d tensor, which acts as a Python integer."""
    if isinstance(key, tuple | list):
        return any(map(is_read, key))
    return isinstance(key, bool) or (isinstance(key, np.ndarray) and (key.dtype == bool or not key.ndim))


def may_wait(info, sample):
    args, kwargs = sample.args, sample.kwargs
    match info.name:
        case "where":
            return len(args) == 1
        case "Tensor.__getitem__" | "Tensor.__setitem__" | "index_put":
            return is_read(args[1])
        case "repeat_interleave":
            return isinstance(args[:2][-1], np.ndarray) and "output_size" not in kwargs
        case "nn.functional.one_hot":
            return len(args) == 1 and "num_classes" not in kwargs
    return info.name in WAITING


def on(device, info, sample, dtype, arrange=mg.detach):
    """The results and the gradients, and the transfers and waits of the call."""
    mg.manual_seed(0)
    mg.set_default_device(device)
    args, kwargs, tensors = arguments(mg, sample, dtype, grad=dtype in FLOATS + COMPLEX, arrange=arrange)
    mg.set_default_device("cpu" if tensors and not info.call else device)  # an op must follow its operands
    with counted() as counts:
        outs = results(info.function(mg)(*args, **kwargs))
        seeded = [out for out in outs if mg.is_tensor(out) and out.requires_grad]
        if seeded:
            mg.autograd.grad([out.sum().real for out in seeded], [x for x in tensors if x.requires_grad], None, True,
                             allow_unused=True)  # fmt: skip
    return [*outs, *gradients(outs, tensors)], counts


def assert_same(info, got, want):
    for ours, theirs in zip(got, want, strict=True):
        if mg.is_tensor(theirs):
            assert (ours.dtype, ours.is_cuda) == (theirs.dtype, True)
        assert_close(ours, theirs, tolerance(info, getattr(theirs, "dtype", None)))


@each(ON_ANY_DEVICE)
def test_values_and_gradients_are_the_cpus_in_each_dtype(info):
    for dtype in info.dtypes:
        for sample in info.samples:
            got, counts = on("cuda", info, sample, dtype)
            assert_same(info, got, on("cpu", info, sample, dtype)[0])
            assert may_wait(info, sample) or not counts["waits"], sample.args
            assert info.name in UPLOADING or not counts["uploads"], sample.args


@each(ON_ANY_DEVICE)
def test_strides_change_nothing(info):
    dtype = "float32" if "float32" in info.dtypes else info.dtypes[0]
    for sample in info.samples:
        want = on("cpu", info, sample, dtype)[0]
        for arrange in reversed_axes, with_gaps, backwards:
            assert_same(info, on("cuda", info, sample, dtype, arrange)[0], want)


@each([info for info in OPS if info.bad])
def test_bad_input_is_refused_by_the_next_read(info):
    mg.set_default_device("cuda")
    for sample, error, pattern in info.bad:
        args, kwargs, tensors = arguments(mg, sample, "float32")
        with pytest.raises(error, match=pattern):
            [host(out) for out in results(info.function(mg)(*args, **kwargs))]
        for x, before in zip(tensors, arguments(mg, sample, "float32")[2]):
            assert_equal(x, before)


@each(DRAWS)
def test_one_seed_draws_the_same_numbers(info):
    drawn = []
    for device in "cpu", "cuda":
        mg.set_default_device(device)
        mg.manual_seed(1)
        drawn.append(info.call(100))
    assert drawn[1].is_cuda
    # These two pass the same bits through `exp` and `tan`, which each device rounds in its own way.
    assert_close(*drawn, 3e-7 if info.name in ("Tensor.log_normal_", "Tensor.cauchy_") else 0)


@pytest.mark.parametrize("op", on_floats(), ids=lambda op: op.name)
@pytest.mark.parametrize("dtype", [mg.float32, mg.float64], ids=str)
def test_formulas_at_extreme_values(op, dtype):
    operands = extreme_operands(op, dtype)
    assert_like_small_pieces(op, operands, dispatch(op, *[x.cuda() for x in operands]))
