"""A module's backward and state hooks, and reparametrized weights, beside PyTorch's."""

import importlib

import numpy as np
import pytest
import torch

import minigrad as mg
from tests.support.helpers import assert_close, host, noise

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")


def agree(program):
    mg.set_default_device("cpu")
    assert program(mg) == program(torch)


@pytest.mark.parametrize("tracked", [True, False])
def test_backward_hooks_see_and_replace_gradients(tracked):
    def program(lib):
        log = []

        class Pair(lib.nn.Module):
            def forward(self, x, number, constant, *, scale):
                return x * scale + constant, "text", x * number * scale, constant

        def note(name, *groups):
            log.append((name, [[g if g is None else g.tolist() for g in grads] for grads in groups]))

        module = Pair()
        module.register_forward_hook(lambda m, args, out: (out[0] * 5, *out[1:]))
        module.register_full_backward_pre_hook(lambda m, out: note("pre", out) or (out[0] + 1, *out[1:]))
        module.register_full_backward_hook(lambda m, *grads: note("last", *grads))
        module.register_full_backward_hook(lambda m, *grads: note("removed")).remove()
        if tracked:
            module.register_full_backward_hook(lambda m, given, out: (given[0] * 2, None, None), prepend=True)
        x, scale = lib.tensor([1.0, 2.0], requires_grad=tracked), lib.tensor(3.0, requires_grad=True)
        first, second = (module(x, 7, lib.ones(2), scale=scale)[0] for _ in range(2))
        (first + second * 2).sum().backward()
        return log, scale.grad.item(), tracked and x.grad.tolist()

    agree(program)


def test_state_hooks_run_in_order_and_change_the_state():
    def program(lib):
        log, nn = [], lib.nn
        model = nn.Sequential(nn.Linear(1, 1), nn.Sequential(nn.Linear(1, 1)))
        for name, module in model.named_modules():
            module.register_state_dict_pre_hook(lambda m, *rest: log.append(rest))
            module.register_state_dict_post_hook(lambda m, state, *rest: log.append((list(state), *rest)))
            module.register_load_state_dict_pre_hook(lambda m, state, prefix, *rest: log.append((prefix, list(state))))
            module.register_load_state_dict_post_hook(lambda m, keys, n=name: log.append((n, *map(list, keys))))
        model[0].register_state_dict_post_hook(lambda m, state, *rest: state.update({"0.old": state.pop("0.bias")}))
        model[0]._register_load_state_dict_pre_hook(lambda state, *rest: state.update({"0.bias": state.pop("0.old")}))
        model.register_load_state_dict_post_hook(lambda m, keys: keys.missing_keys.clear())
        state = model.state_dict()
        state["0.old"] = lib.ones(1)
        del state["1.0.weight"]
        model.load_state_dict(state)
        model.set_submodule("1.extra", nn.ReLU())
        model.set_submodule("1.0", nn.Tanh(), strict=True)
        return log, model[0].bias.item(), repr(model)

    agree(program)


def test_the_paths_of_nn_modules():
    for path, names in {
        "batchnorm": "_BatchNorm BatchNorm2d", "module": "Module _IncompatibleKeys", "loss": "_Loss", "": "Linear",
        "utils": "_pair _ntuple", "container": "Sequential",
    }.items():  # fmt: skip
        for lib in "minigrad", "torch":
            module = importlib.import_module(f"{lib}.nn.modules.{path}".rstrip("."))
            assert all(hasattr(module, name) for name in names.split())
    agree(lambda lib: [lib.nn.modules.utils._triple(x) for x in (2, [1, 2])])


@pytest.mark.parametrize("shape, groups", [((3, 5, 3), 1), ((6, 2, 2, 3), 2), ((4, 4, 1, 2, 3), 4)])
def test_dirac(shape, groups):
    agree(lambda lib: lib.nn.init.dirac_(lib.ones(shape), groups).tolist())


@pytest.mark.parametrize("order", [1, 2, np.inf])
def test_total_norm_and_clipping_with_it(order):
    found = []
    for lib in mg, torch:
        params = [lib.tensor(x) for x in (noise(3), noise(2, 2) + 1j * noise(2, 2, seed=1), noise(4))]
        for param in params:
            param.grad = param.clone()
        total = lib.nn.utils.get_total_norm(params, order)
        lib.nn.utils.clip_grads_with_norm_(params, 1, total)
        found.append([total, lib.nn.utils.clip_grad_norm_(params, 0.5, order), *[param.grad for param in params]])
    for got, want in zip(*found):
        assert_close(got, want, 1e-12)


def orthogonal(rows, columns, *options, **keywords):
    return lambda nn, U: U.parametrizations.orthogonal(nn.Linear(columns, rows), "weight", *options, **keywords)


LAYERS = {
    "weight hook": lambda nn, U: U.weight_norm(nn.Conv1d(3, 4, 2)),
    "weight hook, all": lambda nn, U: U.weight_norm(U.weight_norm(nn.Linear(3, 4), dim=None), "bias"),
    "weight hook, recurrent": lambda nn, U: U.weight_norm(nn.GRU(3, 2), "weight_hh_l0"),
    "weight": lambda nn, U: U.parametrizations.weight_norm(nn.Conv1d(3, 4, 2), dim=2),
    "weight, recurrent": lambda nn, U: U.parametrizations.weight_norm(nn.LSTM(3, 2), "weight_hh_l0"),
    "spectral hook": lambda nn, U: U.spectral_norm(nn.ConvTranspose1d(3, 4, 2), n_power_iterations=2),
    "spectral": lambda nn, U: U.parametrizations.spectral_norm(nn.Conv1d(3, 4, 2)),
    "spectral, vector": lambda nn, U: U.parametrizations.spectral_norm(nn.Linear(3, 4), "bias"),
    "chain": lambda nn, U: U.parametrize.register_parametrization(
        U.parametrizations.weight_norm(nn.Linear(3, 2)), "weight", nn.Tanh()
    ),
    "matrix_exp": orthogonal(3, 3),
    "cayley": orthogonal(2, 3, "cayley"),
    "tall": orthogonal(5, 3),
    "wide, plain": orthogonal(2, 3, use_trivialization=False),
}


@pytest.mark.parametrize("name", LAYERS)
def test_reparametrized_layers_train_alike(name):
    ours, theirs = (LAYERS[name](lib.nn, lib.nn.utils).double() for lib in (mg, torch))
    assert list(ours.state_dict()) == list(theirs.state_dict())
    assert type(ours).__name__ == type(theirs).__name__
    ours.load_state_dict({key: mg.tensor(host(value)) for key, value in theirs.state_dict().items()})
    outs = []
    for lib, layer in (mg, ours), (torch, theirs):
        optimizer, x = lib.optim.SGD(layer.parameters(), 0.1), lib.tensor(noise(2, 3, 3))
        for _ in range(3):
            optimizer.zero_grad()
            (layer(x)[0].sin().sum() + layer(x * 2)[0].sum()).backward()
            optimizer.step()
        outs.append(layer.eval()(x)[0])
    assert_close(*outs, 1e-10)
    for got, want in zip(ours.state_dict().values(), theirs.state_dict().values()):
        assert_close(got, want, 1e-10)


@pytest.mark.parametrize("trivialized", [True, False])
@pytest.mark.parametrize("shape", [(4, 2), (2, 4)])
def test_a_weight_assigned_to_an_orthogonal_layer(shape, trivialized):
    ours, theirs = (orthogonal(*shape, use_trivialization=trivialized)(x.nn, x.nn.utils).double() for x in (mg, torch))
    ours.weight, theirs.weight = mg.tensor(noise(*shape)), torch.tensor(noise(*shape))
    assert_close(ours.weight, theirs.weight, 1e-12)


def test_sparse_initialisation_and_draws_with_zero_gradients():
    def program(lib):
        x = lib.full((3,), 0.5, requires_grad=True)
        grads = [lib.autograd.grad(y.sum(), x)[0].tolist() for y in (lib.normal(x, x), x.bernoulli(), lib.poisson(x))]
        return grads, (lib.nn.init.sparse_(lib.ones(7, 3), 0.3) == 0).sum(0).tolist()

    agree(program)
