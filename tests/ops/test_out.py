"""`out=`, `resize_`, the `_foreach_` loops, and names that do not exist."""

import inspect
import pickle

import pytest

import minigrad as mg

from ..support.helpers import assert_equal
from ..support.op_checks import run
from ..support.op_table import OPS
from ..support.op_table.opinfo import arguments, results

WITH_OUT = "add sin eq matmul cat sum max sort cummax zeros arange lgamma special.ndtr special.expit clamp gather"


@pytest.mark.parametrize("name", WITH_OUT.split())
def test_out_gets_the_result_in_its_own_memory_or_grows(name):
    info = next(info for info in OPS if info.name == name.replace("special.expit", "sigmoid"))
    function = mg.special.expit if name == "special.expit" else info.function(mg)
    args, kwargs, _ = arguments(mg, info.samples[0], "float32")
    wanted = run(info, info.samples[0], "float32")[0]
    buffers = [x.new_zeros(*x.shape, 2) for x in wanted]
    for outs in [buffer[..., 1] for buffer in buffers], [x.new_empty(0) for x in wanted]:
        found = results(function(*args, **kwargs, out=tuple(outs) if len(outs) > 1 else outs[0]))
        for got, out, want, buffer in zip(found, outs, wanted, buffers, strict=True):
            assert got is out
            assert_equal(out, want)
            assert_equal(buffer[..., 1], want)


def test_out_may_be_an_operand_and_decides_the_dtype_of_new_tensors_and_sums():
    x = mg.tensor([1.0, 2.0])
    assert mg.mul(x, x, out=x).tolist() == [1, 4] and mg.sin(x, out=None) is not x
    assert mg.linspace(0, 0.1, 2, out=x.double())[1].item() == 0.1
    assert mg.sum(mg.tensor([1e8, 1]), 0, out=mg.empty((), dtype=mg.float64)).item() == 1e8 + 1
    assert mg.max(x, 0, out=(mg.empty(0), mg.empty(0).long())).indices == 1
    with pytest.warns(UserWarning, match=r"\(2,\) was resized to \(3,\)"):
        assert mg.ones(3, out=x).tolist() == [1, 1, 1]


def test_a_bad_out_is_refused_and_unchanged():
    x, w, out = mg.ones(2), mg.ones(2, requires_grad=True), mg.zeros(2).long()
    for call, error in [
        (lambda: mg.exp(x, out=out), mg.DTypeError), (lambda: mg.add(w, 1, out=x), mg.GradientError),
        (lambda: mg.neg(x, out=w), mg.GradientError), (lambda: mg.sort(x, out=out), TypeError),
        (lambda: mg.sort(x * 2, out=(x, out.bool())), mg.DTypeError), (lambda: mg.sin(x, out=[0]), TypeError),
    ]:  # fmt: skip
        with pytest.raises(error, match="out"):
            call()
        assert (x.tolist(), w.tolist(), out.tolist()) == ([1, 1], [1, 1], [0, 0])
    with mg.no_grad():
        assert mg.add(w, 1, out=w).tolist() == [2, 2]


def test_indices_are_not_narrowed_to_fit_out():
    x, narrow = mg.arange(300.0)[None], mg.zeros(1, dtype=mg.int8)
    for call in lambda: mg.argmax(x, 1, out=narrow), lambda: mg.max(x, 1, out=(mg.empty(1), narrow)):
        with pytest.raises(mg.DTypeError, match="int64 cannot be stored"):
            call()
    assert mg.argmax(x, 1, out=narrow.long()).item() == 299


def test_an_out_that_is_a_view_is_written_where_it_lies_or_refused():
    whole = mg.zeros(2, 2)
    for view in whole[:, 0], whole[0, :1], whole[:0]:
        with pytest.raises(mg.ShapeError, match="`out` is a view"):
            mg.add(mg.ones(2, 1), 1, out=view)
    with pytest.warns(UserWarning, match="resized"):
        mg.add(mg.ones(2, 1), 1, out=whole[1])
    assert whole.tolist() == [[0, 0], [2, 2]]


def test_out_is_written_by_each_compiled_call():
    out = mg.zeros(2)
    step = mg.compile(lambda x: mg.tanh(mg.add(x, 1), out=out), fullgraph=True)
    for value in range(4):
        step(x := mg.full((2,), value / 4))
        assert mg.allclose(out, (x + 1).tanh())


def test_functions_that_gain_out_keep_their_signatures_and_pickles():
    assert inspect.signature(mg.add) == inspect.signature(mg.Tensor.add)
    assert pickle.loads(pickle.dumps(mg.tanh)) is mg.tanh and mg.absolute is mg.abs


def test_resize_keeps_the_elements_in_order():
    whole = mg.arange(6)
    x = whole[:]
    assert x.resize_(2, 2).tolist() == [[0, 1], [2, 3]]
    x.add_(1)
    assert whole.tolist() == [1, 2, 3, 4, 4, 5]
    assert x.resize_as_(mg.ones(9))[:4].tolist() == [1, 2, 3, 4] and x.shape == (9,)
    assert mg.arange(6)[1:3].resize_(4).tolist() == [1, 2, 3, 4]
    assert mg.arange(6).view(2, 3).T.resize_(5).tolist() == [0, 1, 2, 3, 4]
    assert mg.arange(6).view(2, 3).T.resize_(7)[:6].tolist() == [0, 1, 2, 3, 4, 5]
    assert mg.arange(6).as_strided_((2, 2), (1, 3), 1).tolist() == [[1, 4], [2, 5]]
    with pytest.raises(mg.GradientError, match="resize_"):
        mg.ones(2, requires_grad=True).resize_(3)


def test_foreach_takes_lists_numbers_and_lists_of_numbers():
    xs, ys = [mg.tensor([3.0, 4.0]), mg.tensor([1.0])], [mg.ones(2), mg.ones(1)]
    assert [x.item() for x in mg._foreach_norm(xs)] == [5, 1] and mg._foreach_norm(xs, ord=1)[0] == 7
    assert mg._foreach_pow(2, xs)[0].tolist() == [8, 16]
    mg._foreach_add_(xs, ys, alpha=2)
    mg._foreach_addcmul_(xs, ys, ys, [1, 10])
    mg._foreach_maximum_(xs, 6.5)
    mg._foreach_mul_(xs, mg.tensor(2.0))
    with pytest.raises(ValueError, match=r"lengths \[1, 2\]"):
        mg._foreach_sub_(xs, ys[:1])
    assert [x.tolist() for x in xs] == [[13, 14], [26]]


def test_an_unknown_name_leads_to_the_nearest():
    for module, name, pattern in [
        (mg, "cumsumm", "lacks it; the nearest is 'cumsum'"), (mg.special, "GammaLn", "'gammaln'"),
        (mg, "fx", "use minigrad.compile"), (mg, "_foreach_sort", "'_foreach_sort'$"),
    ]:  # fmt: skip
        with pytest.raises(AttributeError, match=pattern):
            getattr(module, name)


def test_as_subclass_shares_memory_and_graph():
    class Tagged(mg.Tensor):
        pass

    x = mg.ones(2, requires_grad=True)
    tagged = x.as_subclass(Tagged)
    (tagged * 3).sum().backward()
    assert (type(tagged), type(x), tagged.data_ptr(), x.grad.tolist()) == (Tagged, mg.Tensor, x.data_ptr(), [3, 3])


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_tensor_that_shrinks_and_grows_again_has_its_old_elements():
    x, out = mg.arange(6.0), mg.empty(0)
    assert x.resize_(2).resize_(2, 3).tolist() == [[0, 1, 2], [3, 4, 5]]
    with pytest.raises(mg.ShapeError, match="is a view"):
        mg.add(mg.ones(4), 1, out=x[0])
    assert x.resize_(2).resize_(8)[:6].tolist() == [0, 1, 2, 3, 4, 5]
    for length in 5, 2, 4, 9, 1:
        assert mg.add(mg.ones(length), 1, out=out).tolist() == [2] * length
