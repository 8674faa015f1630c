"""The same programs give torch.func's results, in the same containers."""

import pytest
import torch

import minigrad as mg
import minigrad.func

from ..support.helpers import assert_close, noise

PROGRAMS = []


def program(function):
    PROGRAMS.append(function)
    return function


def data(T, *shape, seed=0):
    return T.tensor(noise(*shape, seed=seed))


def trees(a, tree, scale=1.0):
    hidden = (tree["w"] @ a).tanh() * scale
    return {"sum": hidden.sum() * tree["b"][0], "rest": (hidden.cumprod(0), tree["b"][1].exp())}, hidden.argmax()


def operands(T):
    return data(T, 3), {"w": data(T, 2, 3), "b": [data(T), data(T, 1, 2)]}


@program
def gradients(T, func):
    def scalar(*args, **kwargs):
        out, aux = trees(*args, **kwargs)
        return out["sum"], aux

    return [
        transform(scalar, argnums, has_aux=True)(*operands(T), scale=2.0)
        for transform in (func.grad, func.grad_and_value)
        for argnums in (0, -1, (1,), (1, 0))
    ]


@program
def products(T, func):
    out, pull, aux = func.vjp(trees, *operands(T), has_aux=True)
    return out, pull(out), pull(out), aux, func.jvp(trees, operands(T), operands(T), has_aux=True)


@program
def jacobians(T, func):
    return [
        [transform(trees, argnums, has_aux=True)(*operands(T)) for transform in (func.jacrev, func.jacfwd)]
        + [func.jacrev(trees, argnums, has_aux=True, chunk_size=2)(*operands(T))]
        + [func.hessian(lambda *args: trees(*args)[0]["sum"], argnums)(*operands(T))]
        for argnums in (1, (0,), (0, 1))
    ]


@program
def dims(T, func):
    a, tree = data(T, 3, 5), {"w": data(T, 2, 5, 3), "b": [data(T), data(T, 5, 1, 2)]}
    in_dims = -1, {"w": 1, "b": [None, 0]}
    return [
        func.vmap(trees, in_dims, out_dims, chunk_size=size)(a, tree, scale=3.0)
        for out_dims in (0, -1, ({"sum": 0, "rest": (1, 2)}, 0))
        for size in (None, 2)
    ]


@program
def writes(T, func):
    def f(x, places):
        y = T.zeros_like(x)
        y[1:] = x[:-1].sin()
        y.view(2, 2).T[0].mul_(x[0])
        return y.index_add(0, places, x[places] ** 2)

    x, places = data(T, 3, 4), T.tensor([[0, 0], [3, 1], [2, 3]])
    return func.vmap(f)(x, places), func.vmap(func.jacrev(f))(x, places), func.jacfwd(f)(x[0], places[0])


@program
def constants(T, func):
    def stopped(x):
        with T.no_grad():
            square = x * x
        return (square * x + x.detach() * x).sum()

    return [transform(stopped)(data(T, 3)) for transform in (func.grad, func.jacfwd)]


def filled(T, model, seed=0):
    with T.no_grad():
        for i, (_, p) in enumerate(sorted(model.named_parameters())):
            p.copy_(data(T, *p.shape, seed=seed + i) / 2)
    return model.double()


def cnn(T):
    nn = T.nn
    return nn.Sequential(
        nn.Conv2d(1, 4, 3, padding=1), nn.BatchNorm2d(4), nn.MaxPool2d(2), nn.ReLU(),
        nn.Conv2d(4, 2, 2, groups=2), nn.GroupNorm(1, 2), nn.Flatten(), nn.Linear(8, 3),
    )  # fmt: skip


@program
def per_sample_gradients(T, func):
    model = filled(T, cnn(T)).eval()

    def loss(params, image, label):
        return T.nn.functional.cross_entropy(func.functional_call(model, params, image[None]), label[None])

    params = dict(model.named_parameters())
    found = func.vmap(func.grad(loss), (None, 0, 0))(params, data(T, 4, 1, 6, 6), T.tensor([0, 2, 1, 2]))
    return found, T.autograd.grad(sum(g.square().sum() for g in found.values()), list(params.values()))


@program
def ensemble(T, func):
    models = [filled(T, cnn(T), seed) for seed in range(3)]
    params, buffers = func.stack_module_state(models)
    out = func.vmap(lambda *state: func.functional_call(models[0], state, data(T, 2, 1, 6, 6)))(params, buffers)
    out.square().sum().backward()
    return out, buffers, {name: x.grad for name, x in params.items()}


@program
def embeddings(T, func):
    layer, ids = filled(T, T.nn.Embedding(5, 2, padding_idx=1)), T.tensor([[0, 1, 1], [4, 4, 2]])

    def f(weight, ids):
        return func.functional_call(layer, {"weight": weight}, ids).sin().sum()

    return [func.vmap(transform(f), (None, 0))(layer.weight.detach(), ids) for transform in (func.grad, func.jacfwd)]


@program
def assigned_buffers(T, func):
    class Counter(T.nn.Module):
        def forward(self, x):
            self.total = self.total + x
            return self.total * self.weights[0]

    module = Counter()
    module.register_buffer("total", data(T, 2))
    module.weights = T.nn.ParameterList([data(T, 2)])
    state = {"total": data(T, 2, seed=1), "weights.0": data(T, 2, seed=2)}
    return func.functional_call(module, state, data(T, 2, seed=3)), state, module.total


def compare(got, want):
    if isinstance(want, torch.Tensor):
        assert (str(got.dtype).split(".")[1], got.requires_grad) == (str(want.dtype).split(".")[1], want.requires_grad)
        assert_close(got, want, 1e-9)
        return
    assert type(got) is type(want)
    if isinstance(want, dict):
        assert list(got) == list(want)
        got, want = got.values(), want.values()
    for pair in zip(got, want, strict=True):
        compare(*pair)


@pytest.mark.filterwarnings("ignore")  # PyTorch's, of ops that it batches by a loop
@pytest.mark.parametrize("run", PROGRAMS, ids=lambda run: run.__name__)
def test_program_matches_torch_func(run):
    compare(run(mg, minigrad.func), run(torch, torch.func))
