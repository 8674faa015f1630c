"""`autograd.functional` gives PyTorch's results, nested as PyTorch's are, and refuses what PyTorch refuses."""

import pytest
import torch

import minigrad as mg
from minigrad._base.pytree import flatten

from ..support.helpers import assert_close, noise


def several(x, y):
    return x.sin() * y.sum(), (y * y).exp(), x.detach() * 2


def scalar(x, y):
    return (x.sin().sum() * y).exp().sum()


def calls(framework):
    def made(*shape, seed=0):
        return framework.tensor(noise(*shape, seed=seed), dtype=framework.float64)

    x, y = made(2, 3).requires_grad_(), made(2, seed=1).requires_grad_()
    like_inputs, like_outputs = (made(2, 3, seed=2), made(2, seed=3)), (made(2, 3), made(2), made(2, 3))
    return (x, y), [
        ("vjp", several, (x, y), {"v": like_outputs}), ("vjp", scalar, (x, y), {}),
        ("jvp", several, (x, y), {"v": like_inputs}), ("jvp", framework.exp, y[:1], {"strict": True}),
        ("vhp", scalar, (x, y), {"v": like_inputs}), ("hvp", scalar, (x, y), {"v": like_inputs, "strict": True}),
        ("hvp", framework.sum, y, {"v": like_inputs[1]}), ("jacobian", framework.mul, (y, y), {}),
        *[
            (name, function, inputs, {"vectorize": vectorize})
            for vectorize in (False, True)
            for name, function, inputs in [
                ("jacobian", several, (x, y)), ("jacobian", framework.tanh, x), ("hessian", scalar, (x, y)),
                ("hessian", framework.sum, y), ("hessian", lambda a: a.pow(3).sum(0, True), y),
            ]
        ],
    ]  # fmt: skip


def outcomes(framework, create_graph):
    leaves, cases = calls(framework)
    for name, function, inputs, options in cases:
        with framework.no_grad():
            derivative = getattr(framework.autograd.functional, name)
            result = derivative(function, inputs, create_graph=create_graph, **options)
        found, structure = flatten(result)
        assert create_graph or not any(x.requires_grad for x in found)
        found += framework.autograd.grad(sum(x.sin().sum() for x in [*found, *leaves]), leaves, retain_graph=True)
        yield found, structure


@pytest.mark.parametrize("create_graph", [False, True])
def test_results_and_their_gradients(create_graph):
    for (got, ours), (want, theirs) in zip(outcomes(mg, create_graph), outcomes(torch, create_graph), strict=True):
        assert ours == theirs
        for x, y in zip(got, want, strict=True):
            assert_close(x, y, 1e-9)


@pytest.mark.filterwarnings("ignore:`torch.jit.script`")
def test_forward_mode():
    def found(framework):
        F, inputs = framework.autograd.functional, calls(framework)[0]
        return flatten([
            F.jacobian(several, inputs, vectorize=True, strategy="forward-mode"),
            F.hessian(scalar, inputs, vectorize=True, outer_jacobian_strategy="forward-mode"),
        ])[0]  # fmt: skip

    for x, y in zip(found(mg), found(torch), strict=True):
        assert_close(x, y, 1e-9)


@pytest.mark.parametrize("framework", [mg, torch], ids=["minigrad", "torch"])
def test_refusals(framework):
    F, (x, y) = framework.autograd.functional, calls(framework)[0]
    for error, call in [
        (RuntimeError, lambda: F.jacobian(several, (x, y), strict=True)),
        (RuntimeError, lambda: F.jacobian(framework.sin, x, strict=True, vectorize=True)),
        (RuntimeError, lambda: F.hessian(framework.sum, x, strict=True)),
        (RuntimeError, lambda: F.hessian(framework.sin, x)),
        (RuntimeError, lambda: F.vjp(framework.sin, x)),
        (RuntimeError, lambda: F.jvp(framework.sin, x, y)),
        (TypeError, lambda: F.jacobian(scalar, [x, y])),
        (NotImplementedError, lambda: F.jacobian(framework.sin, x, strategy="forward-mode")),
    ]:
        with pytest.raises(error):
            call()


@pytest.mark.parametrize("create_graph", [False, True])
def test_grad_takes_a_batch_of_seeds(create_graph):
    def run(lib):
        (x, y), unused = calls(lib)[0], lib.ones(2, requires_grad=True)
        seeds = lib.tensor(noise(4, 2, 3)), lib.tensor(noise(4, 2))
        options = {"create_graph": create_graph, "allow_unused": True, "is_grads_batched": True}
        first, none, second = lib.autograd.grad(several(x, y)[:2], [x, unused, y], seeds, **options)
        assert none is None and first.requires_grad == create_graph
        again = lib.autograd.grad(first.square().sum() + second.sum(), [x, y]) if create_graph else []
        return [first, second, *again]

    for got, want in zip(run(mg), run(torch), strict=True):
        assert_close(got, want, 1e-9)
