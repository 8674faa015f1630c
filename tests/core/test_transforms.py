"""The transforms: their arguments, their nesting, and what they refuse. Each op's rules are in test_ops.py."""

import dataclasses
import itertools
import threading

import hypothesis
import numpy as np
import pytest

import minigrad as mg
from minigrad import nn, vmap
from minigrad._core import DispatchMode, modes
from minigrad.compiler._cache_entry import CacheEntry
from minigrad.func import functional_call, grad, grad_and_value, hessian, jacfwd, jacrev, jvp, stack_module_state, vjp
from minigrad.utils.checkpoint import checkpoint

from ..support import programs
from ..support.helpers import assert_close, assert_equal, host, leaf, noise

F = nn.functional


def data(*shape, seed=0):
    return mg.tensor(noise(*shape, seed=seed))


def looped(function):
    return lambda *stacks: mg.stack([function(*samples) for samples in zip(*stacks)])


def by_autograd(function):
    def derivative(x):
        x = x if x.requires_grad else x.detach().requires_grad_()
        return mg.autograd.grad(function(x), x, create_graph=True)[0]

    return derivative


def by_jvp(function):
    return lambda x: jvp(function, (x,), (mg.ones_like(x),))[1]


def by_vjp(function):
    return lambda x: vjp(function, x)[1](mg.ones_like(x))[0]


DERIVATIVES = {"grad": grad, "jvp": by_jvp, "vjp": by_vjp, "jacrev": jacrev, "jacfwd": jacfwd}


def times_sine(x):
    return x.sin() * x


def through_vmap(function):
    """The same function, as the mean over two samples that come to the same point by different ways."""
    scales = mg.arange(1, 3)
    return lambda x: vmap(lambda y, scale: function(y / scale))(x * scales, scales).mean()


# Nesting


@pytest.mark.parametrize("names", list(itertools.product(["grad", "jvp", "jacfwd"], repeat=3)), ids="-".join)
def test_third_derivative_in_any_order_with_vmap_at_any_depth(names):
    x = data(3)
    for depth in range(4):
        function = times_sine
        for level, name in enumerate([*names, None]):
            function = through_vmap(function) if level == depth else function
            function = DERIVATIVES[name](function) if name else function
        assert_close(vmap(function)(x), -x * x.cos() - 3 * x.sin(), 1e-10)


@pytest.mark.parametrize("outer", [*DERIVATIVES.values(), by_autograd])
@pytest.mark.parametrize("inner", DERIVATIVES.values())
def test_perturbations_are_never_confused(outer, inner):
    one = mg.tensor(1.0)
    assert outer(lambda x: x * inner(lambda y: x + y)(one))(one).item() == 1
    assert outer(lambda x: x * inner(lambda y: x + y)(x))(one).item() == 1
    assert outer(lambda x: x * inner(lambda y: x * y)(x))(one).item() == 2


def test_autograd_outside_reaches_what_the_function_closes_over():
    w, x = leaf(noise(3, 3)), leaf(noise(4, 3))

    def f(sample):
        return (w @ sample).tanh().square().sum()

    for transformed, plain in [
        (vmap(f), looped(f)), (vmap(grad(f)), looped(by_autograd(f))), (vmap(jacfwd(f)), looped(by_autograd(f))),
    ]:  # fmt: skip
        got, want = (mg.autograd.grad(g(x).square().sum(), [w, x]) for g in (transformed, plain))
        assert_close(mg.cat(got), mg.cat(want), 1e-10)


def test_autograd_inside():
    w, x = data(3), data(4, 3)

    def residual(w, point):
        return by_autograd(lambda p: (p * w).sin().sum())(point).square().sum()

    def by_hand(w, point):
        return ((point * w).cos() * w).square().sum()

    for transform in grad, jacfwd, hessian:
        assert_close(vmap(transform(residual), (None, 0))(w, x), vmap(transform(by_hand), (None, 0))(w, x), 1e-10)
    shared = leaf(noise(3))
    assert_close(vmap(lambda row: mg.autograd.grad(shared @ row, shared)[0])(x), x)
    with pytest.raises(mg.GradientError, match="cannot reach back through a mapped argument"):
        vmap(lambda row: mg.autograd.grad(row.sum(), shared)[0])(x * shared)
    with pytest.raises(mg.GradientError, match="inside vmap"):
        vmap(lambda row: (shared @ row).backward())(x)
    assert shared.grad is None


def test_results_have_a_graph_only_if_something_outside_needs_it():
    x, w = data(2, 3), leaf(noise(3))
    both = vmap(grad_and_value(lambda row: (row.square().sum(), row * 2), has_aux=True))
    assert not any(y.requires_grad for y in [both(x)[0], *both(x)[1], hessian(lambda y: y.exp().sum())(x)])
    assert all(y.requires_grad for y in [both(x * w)[0], *both(x * w)[1]])
    with mg.no_grad():
        slope = grad(lambda row: (row * w).square().sum())(x[0])
    assert not slope.requires_grad
    assert_close(slope, 2 * x[0] * w * w)


def test_no_grad_and_detach_inside():
    x = data(3)

    def stopped(x):
        with mg.no_grad():
            constant = x.square()
        return (x * constant).sum()

    assert_close(vmap(grad(stopped))(x), x * x)
    for derivative in DERIVATIVES.values():
        assert_close(vmap(derivative(lambda x: x * x.detach()))(x), x)
        assert_close(vmap(derivative(lambda x: x * (x * 1).detach_()))(x), x)


def test_second_order_rules_of_singular_vectors():
    for shape in (3, 3), (2, 4), (4, 2):
        f, a = lambda a: mg.linalg.svdvals(a).log().square().sum(), data(*shape)
        assert_close(hessian(f)(a), jacrev(jacrev(f))(a), 1e-8)


# Arguments


@dataclasses.dataclass
class Pair:
    first: object
    second: object


def test_trees_of_dims():
    a, b, c = data(2, 5), data(5, 3), data(3)

    def f(tree, text, *, scale):
        return {"sum": tree["pair"].first.sum() + tree["pair"].second * tree["c"] * scale, "rest": (text, tree["c"])}

    in_dims, out_dims = ({"c": None, "pair": Pair(-1, 0)}, None), {"rest": (None, 0), "sum": 1}
    out = vmap(f, in_dims, out_dims)({"pair": Pair(a, b), "c": c}, "kept", scale=2)
    assert_close(out["sum"], a.sum(0) + (b * c * 2).T)
    assert out["rest"][0] == "kept"
    assert_equal(out["rest"][1], c.expand(5, 3))


@pytest.mark.parametrize("chunk_size", [1, 2, 5, 9])
def test_chunks_change_nothing(chunk_size):
    x, calls = data(5, 3), []
    out = vmap(lambda row: calls.append(1) or row.cumsum(0), out_dims=-1, chunk_size=chunk_size)(x)
    assert_equal(out, x.cumsum(1).T)
    assert len(calls) == -(-5 // chunk_size)
    got, want = (jacrev(lambda x: (x.sin(), x.sum(0)), chunk_size=n)(x) for n in (chunk_size, None))
    assert_equal(mg.cat([y.flatten() for y in got]), mg.cat([y.flatten() for y in want]))


def test_empty_batches_and_jacobians():
    assert vmap(grad(lambda row: row.sin().sum()))(data(0, 3)).shape == (0, 3)
    assert vmap(grad(Everything()))(data(0, 2, 2, 4, 4).float()).shape == (0, 2, 2, 4, 4)
    for jacobian in jacrev, jacfwd:
        assert jacobian(lambda x: x * 2)(data(0, 2)).shape == (0, 2, 0, 2)


def test_argnums_aux_and_unused_arguments():
    def f(a, tree, unused, power=2):
        return (a * tree["b"] ** power).sum(), {"note": "text", "a": a + 1}

    a, b = data(3), data(3, seed=1)
    for transform in grad, jacrev, jacfwd:
        (of_unused, of_tree), aux = transform(f, argnums=(-1, 1), has_aux=True)(a, {"b": b}, a, power=3)
        assert_equal(of_unused, np.zeros(3))
        assert_close(of_tree["b"], 3 * a * b * b)
        assert aux["note"] == "text"
        assert_equal(aux["a"], a + 1)
    assert_equal(mg.stack(grad(lambda x, y: (x * y * y).sum(), (0, 1))(a, a)), mg.stack([a * a, 2 * a * a]))


X, ROWS = np.ones(3), np.ones((2, 3))
REFUSED = {
    "0-d tensor, not shape": lambda x, rows: grad(mg.sin)(x),
    r"must return \(output, aux\)": lambda x, rows: grad(mg.sum, has_aux=True)(x),
    "must be floating-point": lambda x, rows: grad(mg.sum)(x.long()),
    "must be tensors.*float": lambda x, rows: grad(mg.sin)(1.0),
    "different ones of the 1": lambda x, rows: grad(mg.sum, (0, -1))(x),
    "argnums must be an int": lambda x, rows: jacrev(mg.sum, [0])(x),
    r"cotangents has shape \(2, 3\)": lambda x, rows: vjp(mg.sin, x)[1](rows),
    "structure of a tuple of 2": lambda x, rows: jvp(mg.add, (x, x), (x,)),
    "must be tuples": lambda x, rows: jvp(mg.sin, x, x),
    "does not depend": lambda x, rows: jvp(lambda y: x, (x,), (x,), strict=True),
    r"one size, got \[3, 2\]": lambda x, rows: vmap(mg.add)(x, rows),
    "has no dim 1": lambda x, rows: vmap(mg.sin, 1)(x),
    "nothing to map": lambda x, rows: vmap(mg.sin, None)(x),
    "cannot map over a float": lambda x, rows: vmap(mg.add)(x, 1.0),
    "in_dims must have the structure": lambda x, rows: vmap(mg.add, (0,))(x, x),
    "out_dims=2 is out of range": lambda x, rows: vmap(mg.sin, out_dims=2)(rows),
    "differs between samples": lambda x, rows: vmap(mg.sin, out_dims=None)(x),
    "returned a int": lambda x, rows: vmap(len)(rows),
    "randomness must be": lambda x, rows: vmap(mg.sin, randomness="other"),
    "chunk_size must be": lambda x, rows: vmap(mg.sin, chunk_size=0),
    r"vmap: item\(\).*each of 3 samples": lambda x, rows: vmap(lambda y: y if y > 0 else -y)(x),
    r"vmap: numpy\(\)": lambda x, rows: vmap(lambda y: y.numpy())(x),
    r"vmap: tolist\(\)": lambda x, rows: vmap(by_jvp(lambda y: y.tolist()))(x),
    "vmap: exporting": lambda x, rows: vmap(lambda y: y.__dlpack__())(x),
    "lose this tensor's tangent": lambda x, rows: by_jvp(lambda y: y.numpy())(x),
    "shape of its own": lambda x, rows: vmap(lambda y: y[y > 0])(rows),
    "register_hook: not supported": lambda x, rows: vmap(grad(lambda y: y.register_hook(print)))(x),
    "data: cannot be assigned": lambda x, rows: vmap(lambda y: setattr(x, "data", y))(rows),
    "leaf tensor": lambda x, rows: grad(lambda y: y.mul_(2).sum())(x),
    "a view of a leaf": lambda x, rows: grad(lambda y: y[0].mul_(2))(x.clone().requires_grad_() * 1),
    "cannot have its tangent changed": lambda x, rows: by_jvp(lambda y: y.mul_(2))(x),
    "from outside the function cannot": lambda x, rows: by_jvp(lambda y: rows[0].copy_(y * 2))(x),
    "is a copy, not a view": lambda x, rows: vmap(lambda y, i: y[i].zero_())(rows, rows[:, 0].long()),
    "2 samples cannot be written": lambda x, rows: vmap(lambda y: x.add_(y))(rows),
}


@pytest.mark.parametrize("pattern", REFUSED)
def test_bad_use_is_refused_and_changes_nothing(pattern):
    x, rows = mg.tensor(X), mg.tensor(ROWS)
    with pytest.raises((RuntimeError, ValueError, TypeError, IndexError), match=pattern):
        REFUSED[pattern](x, rows)
    assert not modes.transforms and mg.is_grad_enabled()
    assert_equal(x, X)
    assert_equal(rows, ROWS)


@pytest.mark.parametrize("transform", [vmap, by_jvp])
def test_an_escaped_tensor_is_refused(transform):
    kept = []
    transform(lambda x: kept.append(x * 2) or x)(data(3))
    for use in mg.sin, mg.Tensor.tolist, mg.Tensor.detach, lambda x: vmap(lambda y: x + y)(data(3)):
        with pytest.raises(RuntimeError, match="has escaped"):
            host(use(kept[0]))
    assert " tensor of shape " in repr(kept[0])


def test_another_thread_is_outside_the_transform():
    found = []

    def f(x):
        thread = threading.Thread(target=lambda: found.append(mg.rand(2, device="cpu").tolist()))
        thread.start()
        thread.join()
        return x

    vmap(f)(data(3))
    assert len(found[0]) == 2


def test_dispatch_modes_see_plain_tensors_and_no_loop():
    class Count(DispatchMode):
        ops = 0

        def op(self, proceed, op, inputs):
            assert all(isinstance(x._array, x._backend.array_type) for x in inputs if mg.is_tensor(x))
            self.ops += 1
            return proceed()

    counts = []
    for size in 2, 9:
        x = data(size, size)
        with Count() as count:
            vmap(hessian(lambda row: row.softmax(0)[1:].log().sum()))(x)
        counts.append(count.ops)
    assert counts[0] == counts[1] > 0


# Views and writes


@hypothesis.settings(max_examples=25)
@hypothesis.given(programs.programs())
def test_random_programs_of_views_and_writes(program):
    steps, arrays, chosen = program
    inputs, places = [mg.tensor(x) for x in arrays], [i for i, flag in enumerate(chosen) if flag]

    def loss(*some):
        return programs.loss(mg, steps, [dict(zip(places, some)).get(i, x) for i, x in enumerate(inputs)])

    def flat(tensors):
        return mg.cat([x.flatten() for x in tensors])

    stacks = [mg.stack([inputs[i], inputs[i].cos()]).requires_grad_() for i in places]
    values, argnums = looped(loss)(*stacks), tuple(range(len(places)))
    want = flat(mg.autograd.grad(values.sum(), stacks))
    assert_close(batched := vmap(loss)(*stacks), values, 1e-9)
    assert_close(flat(mg.autograd.grad(batched.sum(), stacks)), want, 1e-9)
    stacks = [x.detach() for x in stacks]
    assert_close(flat(vmap(grad(loss, argnums))(*stacks)), want, 1e-9)
    assert_close(flat(vmap(jacfwd(loss, argnums))(*stacks)), want, 1e-9)
    assert_close(flat(jacfwd(lambda *s: vmap(loss)(*s).sum(), argnums)(*stacks)), want, 1e-9)

    def shifted(t):
        return vmap(loss)(*[x + t for x in stacks]).sum()

    def slope(t):
        return flat(vmap(grad(loss, argnums))(*[x + t for x in stacks])).sum()

    zero = want.new_zeros(())
    for second in grad(by_jvp(shifted)), by_jvp(slope), grad(slope):
        assert_close(second(zero), by_autograd(by_autograd(shifted))(zero), 1e-8)


def test_a_write_to_a_mapped_argument_reaches_the_caller():
    x = mg.ones(3, 2)
    vmap(lambda column, y: column[1:].mul_(y), (1, 0))(x, mg.tensor([2.0, 3.0]))
    assert x.tolist() == [[1, 1], [2, 3], [2, 3]]


@pytest.mark.parametrize("dim", range(3))
def test_results_allow_the_views_that_they_would_in_a_loop(dim):
    x = data(2, 3, 4)
    for fresh in mg.sin, mg.clone, by_jvp(mg.exp):
        assert_close(vmap(lambda y, f=fresh: f(y).view(-1), dim)(x), fresh(x).movedim(dim, 0).flatten(1))


def test_a_detached_alias_cannot_follow_a_batch_into_its_memory():
    def f(x):
        total = mg.zeros(3)
        total.data.add_(x)
        return total

    with pytest.raises(RuntimeError, match=r"by way of detach\(\) or \.data"):
        vmap(f)(mg.ones(2, 3))


def test_a_mapped_integer_indexes_as_a_plain_one_does():
    x, i, places = data(2, 3, 4, 5), mg.tensor([2, 0]), mg.tensor([1, 0, 1])
    for key in lambda i: i, lambda i: (i, slice(None), places), lambda i: (places, slice(None), i), lambda i: (..., i):

        def assigned(x, i, key=key):
            x = x.clone()
            x[key(i)] += 1
            return x + x[key(i)].flatten().cumsum(0).sum()

        assert_close(vmap(assigned)(x, i), looped(assigned)(x, i), 1e-10)


# Randomness


@pytest.mark.parametrize("draw", [mg.randn_like, F.dropout, lambda x: (x * 1).uniform_(), lambda x: x.bernoulli(0.5)])
@pytest.mark.parametrize("chunk_size", [None, 2])
def test_randomness(draw, chunk_size):
    x = mg.ones(3, 64)
    with pytest.raises(RuntimeError, match="randomness='different' or 'same'"):
        vmap(draw)(x)
    for outer, inner in itertools.product(["same", "different"], repeat=2):
        out = vmap(vmap(draw, randomness=inner, chunk_size=chunk_size), randomness=outer)(x.expand(2, 3, 64))
        assert len(np.unique(host(out).reshape(6, 64), axis=0)) == (1 + (outer != "same")) * (1 + 2 * (inner != "same"))


def test_derivatives_of_dropout_use_the_mask_of_the_forward_pass():
    def f(x):
        return (y := F.dropout(x)).sum(), y

    x = mg.ones(4, 32)
    for transform in vmap(grad(f, has_aux=True), randomness="different"), jacrev(f, has_aux=True):
        assert_equal(*transform(x))
    assert_equal(*jacfwd(f, has_aux=True, randomness="same")(x))


# Modules


class Everything(nn.Module):
    """Each fused op once."""

    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(2, 4, 3, padding=1, groups=2), nn.BatchNorm2d(4, track_running_stats=False)
        self.lstm, self.gru = nn.LSTM(4, 4, batch_first=True), nn.GRU(4, 4, batch_first=True)
        self.layer = nn.TransformerEncoderLayer(4, 2, 8, dropout=0.0, batch_first=True)

    def forward(self, x):
        x = F.max_pool2d(self.norm(self.conv(x)), 2).relu_().flatten(2)
        return F.cross_entropy(self.layer(self.gru(self.lstm(x)[0])[0]).mean(1), x.new_ones(len(x)).long())


def flat_gradient(out, module):
    return mg.cat([x.flatten() for x in mg.autograd.grad(out, list(module.parameters()))])


def test_fused_layers_under_each_transform():
    model, x = Everything(), data(3, 2, 2, 4, 4).float()
    params = {name: p.detach() for name, p in model.named_parameters()}
    want = mg.stack([flat_gradient(model(sample), model) for sample in x])
    call = lambda params, sample: functional_call(model, params, sample)  # noqa: E731
    for transform in grad, jacrev, jacfwd:
        found = vmap(transform(call), (None, 0))(params, x)
        assert_close(mg.cat([g.flatten(1) for g in found.values()], 1), want, 1e-4)
        assert_close(mg.cat([g.flatten() for g in transform(call)(params, x[0]).values()]), want[0], 1e-4)
    assert_close(flat_gradient(vmap(model)(x).sum(), model), want.sum(0), 1e-4)
    with mg.no_grad():
        assert_close(by_jvp(grad(model))(x[0]), grad(lambda y: grad(model)(y).sum())(x[0]), 1e-3)


def test_an_ensemble_trains_and_keeps_its_own_statistics():
    models = [nn.Sequential(nn.Conv2d(1, 2, 2), nn.BatchNorm2d(2), nn.Flatten(), nn.Linear(8, 1)) for _ in range(3)]
    (params, buffers), x = stack_module_state(models), data(4, 1, 3, 3).float()
    out = vmap(lambda *state: functional_call(models[0], state, x))(params, buffers)
    assert models[0][1].num_batches_tracked == 0
    want = mg.stack([model(x) for model in models])
    (out.square().sum() + want.square().sum()).backward()
    assert_close(out, want, 1e-5)
    for name, stacked in params.items():
        assert_close(stacked.grad, mg.stack([model.get_parameter(name).grad for model in models]), 1e-4)
    for name, stacked in stack_module_state(models)[1].items():
        assert_close(buffers[name], stacked, 1e-5)
    for odd in [], [models[0], nn.ReLU()], [nn.Linear(1, 1), nn.Linear(1, 1, bias=False)]:
        with pytest.raises(RuntimeError, match="stack_module_state"):
            stack_module_state(odd)


def test_shared_running_statistics_are_refused_under_vmap():
    norm = nn.BatchNorm1d(3)
    with pytest.raises(RuntimeError, match=r"batch norm's running statistics, call eval\(\)"):
        vmap(norm)(data(2, 4, 3).float())
    assert_equal(norm.running_mean, np.zeros(3))


def test_functional_call_ties_checks_and_restores():
    model, x, two = nn.Sequential(nn.Linear(1, 1, False), nn.Linear(1, 1, False)), mg.ones(1), mg.full((1, 1), 2.0)
    weight = model[1].weight = model[0].weight
    assert functional_call(model, {"1.weight": two}, x, strict=True).item() == 4
    assert_close(functional_call(model, {"1.weight": two, "unknown": x}, x, tie_weights=False), weight[0] * 2)
    for state, options, pattern in [
        ({"0.weight": two, "1.weight": two * 1}, {}, "are tied"),
        ([{"0.weight": two}, {"0.weight": two}], {}, "more than one"),
        ({"extra": two}, {"strict": True}, r"missing keys \['0.weight', '1.weight'\] and unexpected keys \['extra'\]"),
        ({"0.weight": 2.0}, {}, "must be a Tensor"),
        ({"0.weight": mg.ones(3, 3)}, {}, "linear"),
    ]:
        with pytest.raises((RuntimeError, ValueError, TypeError), match=pattern):
            functional_call(model, state, x, **options)
        assert model[0].weight is model[1].weight is weight


def test_autocast_inside_and_outside():
    layer, x = nn.Linear(3, 2), data(4, 3).float()
    with mg.autocast(x.device.type, dtype=mg.float16):
        want, got, tangent = layer(x), vmap(layer)(x), by_jvp(layer)(x)
    assert got.dtype is tangent.dtype is want.dtype is mg.float16
    assert_close(got, want, 4e-3)


# Users' own derivatives


class Scaled(mg.autograd.Function):
    """exp(x) * w, whose derivative by x is doubled so that a test can tell whose rule ran."""

    @staticmethod
    def forward(ctx, x, w):
        out = x.exp() * w
        ctx.save_for_backward(out, w)
        ctx.save_for_forward(out, w)
        return out

    @staticmethod
    def backward(ctx, grad):
        out, w = ctx.saved_tensors
        return 2 * grad * out, grad * out / w

    @staticmethod
    def jvp(ctx, of_x, of_w):
        out, w = ctx.saved_tensors
        return 2 * of_x * out + of_w * out / w


@pytest.mark.parametrize("outer", DERIVATIVES.values())
@pytest.mark.parametrize("inner", DERIVATIVES.values())
def test_a_function_keeps_its_own_rules_at_every_level(outer, inner):
    x, w = data(3), mg.tensor(1.5, dtype=mg.float64)

    def twice(y, w):
        return vmap(Scaled.apply, (0, None))(y.expand(2), w).mean()

    for f in Scaled.apply, twice:
        assert_close(vmap(outer(inner(lambda y, f=f: f(y, w))))(x), 4 * x.exp() * w, 1e-10)
        assert_close(outer(lambda v, f=f: vmap(inner(lambda y: f(y, v)))(x).sum())(w), 2 * x.exp().sum(), 1e-10)


def test_a_function_on_numpy_needs_rules_of_its_own():
    class Double(mg.autograd.Function):
        forward = staticmethod(lambda x: mg.tensor(host(x) * 2))
        setup_context = staticmethod(lambda ctx, inputs, output: None)
        backward = staticmethod(lambda ctx, grad: grad * 2)

    class Batching(Double):
        vmap = staticmethod(lambda info, in_dims, x: (Batching.apply(x), in_dims[0]))

    x = data(3)
    assert_equal(jacrev(Double.apply)(x), np.eye(3) * 2)
    with pytest.raises(RuntimeError, match=r"vmap: numpy\(\)"):
        vmap(Double.apply)(x)
    with pytest.raises(mg.GradientError, match="Double has no forward-mode rule"):
        jacfwd(Double.apply)(x)
    assert_equal(vmap(grad(Batching.apply))(x), [2, 2, 2])
    assert_equal(grad(lambda x: vmap(Batching.apply)(x).sum())(x), [2, 2, 2])


def test_checkpoint_changes_no_derivative():
    w, x = leaf(noise(3)), data(2, 3)

    def f(row):
        return (row * w.sin()).tanh().sum()

    for transform in lambda f: f, grad, jacfwd, hessian:
        got, want = (vmap(transform(g))(x) for g in (lambda row: checkpoint(f, row), f))
        assert_close(got, want)
        assert_close(*(mg.autograd.grad(y.square().sum(), w)[0] for y in (got, want)))
    y = checkpoint(F.dropout, v := leaf(np.ones(16)))
    assert_equal(vmap(lambda seed: mg.autograd.grad(y, v, seed)[0], randomness="different")(mg.eye(16)), y.diag())


# Compiled


def written(x):
    y = mg.zeros(2, 3)
    y.T[1:] = x[:2].sin()[:, None]
    return y.mul_(x).sum()


def noisy(x):
    return F.dropout(x).square().sum() + mg.randn_like(x) @ x


COMPILED = {
    "grad": lambda x: grad(lambda y: y.tanh().sum())(x),
    "jvp": by_jvp(lambda y: y.softmax(1)[:, 0].exp()),
    "jacrev": jacrev(lambda y: y.cumsum(1).sin(), chunk_size=5),
    "hessians": vmap(hessian(lambda y: y.logsumexp(0))),
    "writes": vmap(jacfwd(written)),
    "writes in reverse": vmap(grad(written), chunk_size=3),
    "indices": lambda x: vmap(grad(lambda y: y[y.argmax()].square()))(x),
    "different": vmap(grad(noisy), randomness="different"),
    "same": vmap(grad(noisy), randomness="same", chunk_size=3),
    "function": grad(lambda x: vmap(Scaled.apply, (0, None))(x, x[0] + 9).sum()),
}


@pytest.fixture
def replays(monkeypatch):
    seen, replay = [], CacheEntry.replay
    monkeypatch.setattr(CacheEntry, "replay", lambda *args: seen.append(1) or replay(*args))
    return seen


@pytest.mark.parametrize("function", COMPILED.values(), ids=COMPILED)
def test_compile_replays_a_transform(function, replays):
    found = []
    for run in function, mg.compile(function):
        mg.manual_seed(0)
        found.append(mg.stack([run(data(4, 3, seed=seed).float()) for seed in range(5)]))
    assert_close(*found, 1e-5)
    assert len(replays) >= 2


def test_compile_replays_a_step_on_clipped_per_sample_gradients(replays):
    found = []
    for compiler in lambda step: step, mg.compile:
        mg.manual_seed(0)
        model = Everything()
        optimizer = mg.optim.SGD(model.parameters(), lr=0.1)

        def step(x, model=model, optimizer=optimizer):
            params = {name: p.detach() for name, p in model.named_parameters()}
            grads = vmap(grad(lambda params, sample: functional_call(model, params, sample)), (None, 0))(params, x)
            for p, g in zip(model.parameters(), grads.values()):
                p.grad = g.clamp(-0.1, 0.1).mean(0)
            optimizer.step()
            optimizer.zero_grad()

        step = compiler(step)
        for seed in range(5):
            step(data(3, 2, 2, 4, 4, seed=seed).float())
        found.append(mg.cat([p.flatten() for p in model.parameters()]))
    assert_close(*found, 1e-4)
    assert len(replays) >= 2


def test_a_compiled_function_inside_a_transform_and_a_gradient_through_a_compiled_one(replays):
    compiled, x = mg.compile(times_sine), data(3).float()
    for _ in range(4):
        compiled(x)
    for derivative in DERIVATIVES.values():
        assert_close(vmap(derivative(compiled))(x), x.sin() + x * x.cos())
    slopes = mg.compile(vmap(grad(times_sine)))
    replays.clear()
    for seed in range(4):
        x = data(3, seed=seed).float().requires_grad_()
        slopes(x).sum().backward()
        assert_close(x.grad, 2 * x.cos() - x * x.sin(), 1e-5)
    assert replays


def scaled_by_a_hook(x, factor):
    y = x.clone()
    y.register_hook(lambda gradient: gradient * factor)
    return y


def scaled_by_a_function(x, factor):
    class Scaled(mg.autograd.Function):
        forward = staticmethod(lambda ctx, x: x.clone())
        backward = staticmethod(lambda ctx, gradient: gradient * factor)

    return Scaled.apply(x)


@pytest.mark.parametrize("outer", [grad, jacrev])
@pytest.mark.parametrize("scaled", [scaled_by_a_hook, scaled_by_a_function])
def test_an_outer_gradient_reaches_what_only_the_inner_backward_reads(scaled, outer):
    def size_of_gradient(factor):
        return grad(lambda x: scaled(x, factor).sum())(data(3, seed=1)).square().sum()

    assert_close(outer(size_of_gradient)(data(3)), 2 * data(3))


def test_a_write_to_a_picked_copy_counts_only_if_it_is_assigned_to_the_source():
    def write(row, i):
        row, other = row.clone(), mg.zeros(3)
        other[0] = row[i].add_(1)
        return row

    with pytest.raises(RuntimeError, match="is a copy, not a view"):
        vmap(write)(data(2, 3), mg.tensor([0, 2]))


def test_a_picked_copy_is_refused_once_its_source_is_written():
    def swap(row, i, keep):
        row = row.clone()
        row[0], row[i] = keep(row[i]), row[0].clone()
        row[i] += 1
        return row

    def stale(row, i):
        row = row.clone()
        picked = row[i]
        row.zero_()
        return picked

    rows, places = data(2, 3), mg.tensor([1, 2])
    want = mg.stack([swap(row, i, mg.clone) for row, i in zip(rows, places)])
    for keep in mg.clone, lambda x: x:
        assert_close(vmap(swap)(rows, places, keep=keep), want)
    for function in stale, lambda row, i: stale(row, i) * 2:
        with pytest.raises(RuntimeError, match="cannot show a later write"):
            vmap(function)(rows, places)


@pytest.mark.parametrize(
    ("scaled", "around"),
    [(scaled_by_a_hook, lambda f: f), (scaled_by_a_function, lambda f: f), (scaled_by_a_function, vmap)],
)
def test_backward_refuses_to_take_a_captured_tensor_for_a_constant(scaled, around):
    factor, x = data(3).requires_grad_(), data(2, 3)
    slope = around(grad(lambda x: scaled(x, factor * 2).sum()))(x)
    assert_close(slope, 2 * factor.expand(2, 3))
    with pytest.raises(mg.GradientError, match="only captured"):
        (slope.sum() + factor.sum()).backward()
    assert not around(grad(lambda x: scaled(x, factor.detach()).sum()))(x).requires_grad
