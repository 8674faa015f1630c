"""The top module's names, the old spellings, printing and DLPack."""

import copy
import pickle
from collections import deque

import numpy as np
import pytest

import minigrad as mg
import minigrad.backends.cudnn as cudnn

from ..support.helpers import assert_equal, leaf


class Tagged(mg.Tensor):
    pass


def test_every_listed_name_exists_and_none_is_private():
    names = {}
    exec("from minigrad import *", names)
    assert {"nn", "linalg", "save", "pi", "FloatTensor", "concat"} <= names.keys() & set(dir(mg))
    assert [name for name in names if name.startswith("_")] == ["__builtins__"]


def test_the_old_constructors_take_data_or_sizes():
    assert_equal(mg.Tensor([[1, 2]]), [[1, 2]])
    assert mg.Tensor(np.arange(2)).dtype is mg.float32
    shapes = [mg.Tensor(*args).shape for args in [(), (3,), (2, 3), ((2, 3),), (mg.Size([2, 3]),)]]
    assert shapes == [(0,), (3,), (2, 3), (2,), (2, 3)]
    assert mg.LongTensor([1.5]).tolist() == [1]
    assert mg.ones(1).double().new(2, 1).dtype is mg.float64
    with pytest.raises(TypeError, match=r"minigrad\.tensor"):
        mg.Tensor(1.5)


def test_tensor_of_a_tensor_shares_its_memory_and_graph():
    x = leaf([1, 2])
    y = x * 1
    mg.Tensor(y).mul_(3)
    y.sum().backward()
    assert_equal(x.grad, [3, 3])


def test_tensor_of_an_array_shares_its_memory_if_the_dtype_fits():
    single, double = np.zeros(1, "float32"), np.zeros(1)
    for array in single, double:
        mg.FloatTensor(array).add_(1)
    assert (single[0], double[0]) == (1, 0)


def test_anything_that_converts_to_an_array_is_an_index():
    class Column:
        def __init__(self, *values):
            self.values = values

        def __array__(self, dtype=None, copy=None):
            return np.array(self.values, dtype)

    x = mg.arange(3.0)
    x[Column(1)] = 5
    assert x[Column(False, True, True)].tolist() == [5, 2]
    assert x[Column(2, 0)].tolist() == [2, 0]
    assert x[np.int64(1)].data_ptr() == x[1].data_ptr()


def test_a_tensor_in_a_list_is_one_number():
    values = [mg.ones(1), mg.zeros(1, 1), 2]
    assert mg.tensor(values).tolist() == mg.Tensor(values).tolist() == [1, 0, 2]
    with pytest.raises(mg.ShapeError, match=r"not shape \(2,\); use stack$"):
        mg.tensor([mg.ones(2)])
    with pytest.raises(IndexError, match="tuple"):
        mg.ones(2, 2)[[mg.tensor(0), mg.tensor(1)]]


def test_any_sequence_of_python_floats_gets_the_default_dtype():
    assert mg.tensor(deque([1.0, 2.0])).dtype is mg.tensor([deque([1, 2.0])]).dtype is mg.float32


def test_arithmetic_on_a_shape_gives_a_shape():
    shape, three = mg.Size([2]), (3,)
    found = [mg.Tensor(sizes).shape for sizes in (shape + three, three + shape, shape * 2, 2 * shape)]
    assert found == [(2, 3), (3, 2), (2, 2), (2, 2)]


def test_numpy_functions_give_tensors_back():
    assert np.sqrt(mg.tensor([4.0], device="cpu")).long().tolist() == [2]


def test_the_split_method_has_its_own_keyword():
    assert [part.shape for part in mg.ones(1, 3).split(split_size=2, axis=1)] == [(1, 2), (1, 1)]


def test_a_view_as_another_dtype_shares_bytes_and_counts_writes():
    x = mg.ones(2)
    loss = (leaf([1, 2]).float() * x).sum()
    x.view(mg.int32)[0] += 1 << 23  # the exponent's lowest bit
    assert x.tolist() == [2, 1] and x.view(mg.uint8).shape == (8,)
    with pytest.raises(mg.GradientError, match="modified"):
        loss.backward()
    with pytest.raises(mg.ShapeError, match="whole number"):
        mg.ones(3).view(mg.float64)


@pytest.mark.parametrize("function", [mg.sum, mg.mean, mg.max, mg.argmax, mg.std])
@pytest.mark.parametrize("data", [[1.0, 2.0], 1.5])
def test_data_in_place_of_a_tensor_is_a_type_error(function, data):
    with pytest.raises(TypeError, match="expected a Tensor"):
        function(data)


def test_tensor_types():
    x = mg.FloatTensor([1])
    assert isinstance(x, mg.FloatTensor) and not isinstance(x, mg.LongTensor) and not isinstance(1.0, mg.FloatTensor)
    assert x.type() == "minigrad.FloatTensor"
    for kind in mg.int64, mg.LongTensor, "torch.LongTensor", x.long().type():
        assert x.type(kind).dtype is mg.int64
    assert x.long().type(mg.Tensor).dtype is mg.float32
    with pytest.raises(mg.DTypeError):
        x.type("Long")


def test_variable_is_a_new_leaf():
    x = mg.ones(2)
    variable = mg.autograd.Variable(x, requires_grad=True)
    assert variable.is_leaf and variable.requires_grad and not x.requires_grad
    assert isinstance(x, mg.autograd.Variable)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_subclass_is_constructed_and_copied(duplicate):
    x = Tagged([1, 2]).requires_grad_()
    x.tag = "a"
    duplicated = duplicate(x)
    assert (type(duplicated), duplicated.tag, duplicated.requires_grad, duplicated.tolist()) == (
        Tagged,
        "a",
        True,
        [1, 2],
    )


def test_backend_switches():
    assert mg.backends.cudnn is cudnn
    mg.backends.cuda.matmul.allow_tf32 = True
    assert mg.get_float32_matmul_precision() == "high"
    mg.backends.cuda.matmul.allow_tf32 = False
    assert mg.get_float32_matmul_precision() == "highest"


def test_print_options():
    x = mg.full((2000,), 1 / 3, device="cpu")
    try:
        mg.set_printoptions(precision=2, edgeitems=1)
        assert repr(x) == "tensor([0.33, ..., 0.33])"
        mg.set_printoptions(sci_mode=True)
        assert repr(x[:1]) == "tensor([3.33e-01])"
        mg.set_printoptions(profile="full")
        assert repr(x).count("0.3333") == 2000
    finally:
        mg.set_printoptions(profile="default")


@pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "2.2.5", reason="older NumPy's from_dlpack is read-only")
def test_dlpack_shares_memory_both_ways():
    array = np.zeros((2, 3), "float32")
    x = mg.from_dlpack(array[:, ::2])
    x += 1
    np.from_dlpack(x.T)[1, 0] = 5
    assert_equal(array, [[1, 0, 5], [1, 0, 1]])


def test_dlpack_refuses_backward_strides_and_graphs():
    with pytest.raises(BufferError, match="clone"):
        mg.ones(3)[::-1].__dlpack__()
    with pytest.raises(BufferError, match="detach"):
        leaf([1]).__dlpack__()


@pytest.mark.parametrize("function", [mg.cumsum, mg.flip, mg.tril, mg.squeeze, mg.nn.functional.softplus])
def test_a_list_for_a_tensor_is_named(function):
    with pytest.raises(TypeError, match="expected a Tensor, got list"):
        function([[1.0]], 1)
    assert pickle.loads(pickle.dumps(function)) is function
