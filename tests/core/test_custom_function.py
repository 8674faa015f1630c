"""autograd.Function."""

import gc
import weakref

import pytest

import minigrad as mg
from minigrad.autograd import Function, grad, gradcheck, gradgradcheck

from ..support.helpers import assert_equal, leaf


def function(forward, backward, **more):
    methods = {"forward": forward, "backward": backward, **more}
    return type("Custom", (Function,), {name: staticmethod(f) for name, f in methods.items()}).apply


class ExpAndProduct(Function):
    """Saves an input, an output, a None and an intermediate, and has results of every kind."""

    @staticmethod
    def forward(ctx, a, scale, b):
        assert not mg.is_grad_enabled()
        power, sign = a.exp(), b.sign()
        ctx.save_for_backward(a, None, b, power, a.new_full((), scale))
        ctx.mark_non_differentiable(sign)
        return power, "text", a * b * scale, sign, a.argmax()

    @staticmethod
    def backward(ctx, of_power, _text, of_product, _sign, _place):
        a, nothing, b, power, scale = ctx.saved_tensors
        assert nothing is None
        return of_power * power + of_product * b * scale, None, of_product * a * scale


def test_several_outputs_and_double_backward():
    inputs = leaf([0.5, -1]), 3, leaf([2, 0.25])
    outs = ExpAndProduct.apply(*inputs)
    assert [getattr(out, "requires_grad", out) for out in outs] == [True, "text", True, False, False]
    assert outs[0].grad_fn.name() == "ExpAndProductBackward"
    for pick in slice(None), 0, 2:
        for check in gradcheck, gradgradcheck:
            assert check(lambda *args, pick=pick: ExpAndProduct.apply(*args)[pick], inputs)


def test_checks_fail_on_a_wrong_backward():
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x

    wrong = function(forward, lambda ctx, g: g * ctx.saved_tensors[0])
    first_order = function(forward, lambda ctx, g: g * 2 * ctx.saved_tensors[0].detach())
    x = leaf([1, 2])
    assert not gradcheck(wrong, x, raise_exception=False)
    assert gradcheck(first_order, x) and not gradgradcheck(first_order, x, raise_exception=False)


def test_setup_context_and_needs_input_grad():
    def setup(ctx, inputs, output):
        assert ctx.needs_input_grad == (True, False, False)
        ctx.factor = inputs[2]

    scale = function(lambda x, y, k: x * k + y, lambda ctx, g: (g * ctx.factor, None, None), setup_context=setup)
    x = leaf(2)
    assert grad(scale(x, x.detach(), 5), x)[0].item() == 5


@pytest.mark.parametrize("materialize", [True, False])
def test_an_unused_output_has_zeros_or_none(materialize):
    def forward(ctx, x):
        ctx.set_materialize_grads(materialize)
        return x * 1, x.expand(2) * 2

    seen = []
    function(forward, lambda ctx, used, unused: seen.append(unused))(leaf(1))[0].backward()
    assert (seen[0].tolist() == [0, 0]) if materialize else (seen == [None])


def test_returning_an_input_leaves_it_a_leaf():
    x = leaf([1, 2])
    y = function(lambda ctx, x: x, lambda ctx, g: -g)(x)
    y.mul_(3).sum().backward()
    assert x.is_leaf
    assert_equal(x, [1, 2])
    assert_equal(x.grad, [-3, -3])


def test_backward_may_write_its_gradient_and_return_memory_that_it_keeps():
    x, other, kept = leaf([1]), leaf([1]), mg.ones(1, dtype=mg.float64)
    ((function(lambda ctx, x: x * 1, lambda ctx, g: (g.zero_(), kept)[1])(x) + other) * 2).sum().backward()
    x.grad.zero_()
    assert (kept.item(), other.grad.item()) == (1, 2)


@pytest.mark.parametrize("triple", [lambda x: x.mul_(3), lambda x: x.numpy().__imul__(3)], ids=["op", "numpy"])
def test_mark_dirty_reaches_the_base_and_its_other_views(triple):
    mg.set_default_device("cpu")

    def forward(ctx, x):
        triple(x)
        ctx.mark_dirty(x)
        return x

    x = leaf([1, 2, 3])
    base = x * 1
    earlier, part, sibling = base.sin(), base[1:], base[:2]
    assert function(forward, lambda ctx, g: g * 3)(part) is part
    assert_equal(sibling, [1, 6])
    assert_equal(grad(sibling.sum(), x, retain_graph=True)[0], [1, 3, 0])
    with pytest.raises(mg.GradientError, match="inplace"):
        earlier.sum().backward()


def test_a_saved_tensor_may_not_be_written():
    a = leaf([1]) * 1
    power = ExpAndProduct.apply(a, 1, a)[0]
    power.add_(1)
    with pytest.raises(mg.GradientError, match=r"ExpAndProductBackward.*inplace"):
        power.sum().backward()


def test_backward_may_run_another_backward():
    def backward(ctx, g):
        with mg.enable_grad():
            x = ctx.x.detach().requires_grad_()
            (x**3).backward(g)
        return x.grad

    x = leaf(2)
    (function(lambda ctx, x: setattr(ctx, "x", x) or x**3, backward)(x * 1) * 2).backward()
    assert x.grad.item() == 24


@pytest.mark.parametrize(
    ("forward", "backward", "error", "pattern"),
    [
        (lambda ctx, x, k: x * k, lambda ctx, g: g, mg.GradientError, "1 gradients for 2 inputs"),
        (lambda ctx, x, k: x * k, lambda ctx, g: (g, g), mg.GradientError, "for input 1; return None"),
        (lambda ctx, x, k: x * k, lambda ctx, g: (g[:1], None), mg.GradientError, r"\(1,\) for input 0.*\(2,\)"),
        (lambda ctx, x, k: x * k, lambda ctx, g: (1.0, None), mg.GradientError, "float for input 0"),
        (lambda ctx, x, k: x.mul_(k), None, mg.GradientError, "marked dirty"),
        (lambda ctx, x, k: ctx.mark_dirty(x) or x * k, None, mg.GradientError, "returned"),
        (lambda ctx, x, k: ctx.mark_dirty(x) or ctx.mark_non_differentiable(x) or x, None, mg.GradientError, "dirty"),
        (lambda ctx, x, k: ctx.save_for_backward(k), None, TypeError, "only tensors"),
    ],
)
def test_misuse_is_refused(forward, backward, error, pattern):
    x = leaf([1, 2])
    with pytest.raises(error, match=pattern):
        function(forward, backward)(x * 1, 2).sum().backward()
    assert x.grad is None and mg.is_grad_enabled()


def test_a_saved_output_makes_no_cycle():
    mg.set_default_device("cpu")  # whose arrays take weak references
    gc.disable()
    try:
        power = ExpAndProduct.apply(leaf([1]), 1, leaf([2]))[0]
        memory = weakref.ref(power._array)
        power.sum().backward(create_graph=True)
        del power
        assert memory() is None
    finally:
        gc.enable()


def test_backward_sees_the_tensors_that_were_saved():
    seen, weight, x = [], mg.nn.Parameter(mg.ones(1, dtype=mg.float64)), leaf([2])

    def forward(ctx, weight, passing, constant):
        passing.scale, between, out = 7, weight + 1, weight * passing
        between.note = "kept"
        ctx.save_for_backward(weight, passing, constant, between, out)
        return out

    y = function(forward, lambda ctx, g: (seen.extend(ctx.saved_tensors), None, None))(weight, x * 1, x.detach())
    y.sum().backward()
    assert [saved.requires_grad for saved in seen] == [True, True, False, False, True]
    assert seen[0] is weight and seen[1].scale == 7 and seen[3].note == "kept" and seen[4].grad_fn is y.grad_fn


def test_a_graph_that_forward_made_and_saved_can_be_walked_in_backward():
    def forward(ctx, x):
        with mg.enable_grad():
            ctx.save_for_backward(inner := x.detach().requires_grad_(), cube := inner**3)
        return cube.detach()

    def backward(ctx, g):
        ctx.saved_tensors[1].backward(g)
        return ctx.saved_tensors[0].grad

    x = leaf(2)
    assert grad(function(forward, backward)(x), x)[0].item() == 12


def test_backward_frees_what_was_saved_though_the_graph_lives():
    kept = []

    def forward(ctx, x):
        ctx.save_for_backward(between := x + 1)
        kept.append(weakref.ref(between))
        return x * 1

    (y := function(forward, lambda ctx, g: g)(leaf(1))).backward()
    assert y.grad_fn and kept[0]() is None


def test_pytorchs_other_names():
    class Scale(Function):
        @staticmethod
        def forward(x, factor=3):
            return x * factor, x.sign()

        @staticmethod
        def setup_context(ctx, inputs, output):
            ctx.to_save, ctx.factor = inputs[:1], inputs[1]
            ctx.non_differentiable, ctx.materialize_grads = output[1:], False

        @staticmethod
        def vjp(ctx, g, of_sign):
            assert of_sign is None and ctx.saved_tensors[0] is x
            return g * ctx.factor, None

    y, sign = Scale.apply(x := leaf(2))
    assert grad(y, x)[0].item() == 3 and not sign.requires_grad
    for members in {"backward": print, "vjp": print}, {"boxed_grads_call": True}:
        with pytest.raises(TypeError, match="backward"):
            type("Refused", (Function,), members)
