"""Hooked, compiled and reparametrized modules survive what is done to any module."""

import copy
import gc
import pickle
import weakref

import pytest

import minigrad as mg
from minigrad import nn
from minigrad.nn.utils import parametrizations, parametrize
from tests.support.helpers import assert_close, assert_equal, leaf

WRAPPERS = {
    "weight hook": (nn.utils.weight_norm, nn.utils.remove_weight_norm),
    "spectral hook": (nn.utils.spectral_norm, nn.utils.remove_spectral_norm),
    "weight": (parametrizations.weight_norm, parametrize.remove_parametrizations),
    "spectral": (parametrizations.spectral_norm, parametrize.remove_parametrizations),
    "orthogonal": (parametrizations.orthogonal, parametrize.remove_parametrizations),
}


@pytest.mark.parametrize("name", WRAPPERS)
def test_copies_casts_and_removal_keep_the_function(name):
    (wrap, remove), x = WRAPPERS[name], mg.randn(2, 3)
    layer = wrap(nn.Linear(3, 4))
    layer(x)
    want = layer.eval()(x)
    copies = copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))
    for other in copies:
        assert_close(other.double()(x.double()), want)
        assert set(other.parameters()).isdisjoint(layer.parameters())
    remove(layer, "weight")
    assert type(layer) is nn.Linear and list(layer.state_dict()) == ["bias", "weight"] and layer.weight.is_leaf
    assert_close(layer(x), want)
    assert_close(copies[0](x.double()), want)


@pytest.mark.parametrize("whole_step", [False, True])
@pytest.mark.parametrize("name", WRAPPERS)
def test_compiled_training_follows_eager(name, whole_step):
    eager = nn.Sequential(WRAPPERS[name][0](nn.Linear(3, 4)), nn.Tanh())
    compiled, x = copy.deepcopy(eager), mg.randn(2, 3)
    for model in eager, compiled:

        def step(model, optimizer):
            optimizer.zero_grad()
            model(x).sum().backward()
            optimizer.step()

        if model is compiled and whole_step:
            step = mg.compile(step, fullgraph=True)
        elif model is compiled:
            model.compile(fullgraph=True)
        optimizer = mg.optim.SGD(model.parameters(), 0.1)
        for _ in range(5):
            step(model, optimizer)
    assert len((step if whole_step else compiled._compiled_call_impl).traces) <= 2
    for got, want in zip(compiled.state_dict().values(), eager.state_dict().values()):
        assert_close(got, want, 1e-5)
    assert_close(compiled[0].weight, eager[0].weight, 1e-5)


def test_a_backward_hook_added_to_a_compiled_module_runs_until_removed():
    model, seen = nn.Sequential(nn.Linear(1, 1)), []
    model.compile()
    for hooked in False, False, True, False, False, True:
        handle = hooked and model[0].register_full_backward_hook(lambda m, given, out: seen.append(out[0].item()))
        model(mg.ones(1)).backward()
        if handle:
            handle.remove()
    assert seen == [1, 1]
    assert copy.deepcopy(model)._compiled_call_impl is None


def test_a_hooked_layer_may_work_in_place_and_makes_no_cycle():
    relu, x = nn.ReLU(inplace=True), leaf([-1, 2])
    relu.register_full_backward_hook(lambda module, given, out: (given[0] * 3,))
    gc.disable()
    try:
        out = relu(hidden := x * 1)
        out.mul_(2).sum().backward()
        assert_equal(hidden, [0, 2])
        node = weakref.ref(out.grad_fn)
        del out, hidden
        assert node() is None
    finally:
        gc.enable()
    assert_equal(x.grad, [0, 6])


def test_a_load_that_a_hook_refuses_changes_nothing():
    layer = nn.Linear(1, 1)
    before = layer.weight.item()
    layer.register_load_state_dict_post_hook(lambda module, keys: keys.missing_keys.append("more"))
    with pytest.raises(RuntimeError, match="more"):
        layer.load_state_dict({"weight": mg.ones(1, 1), "bias": mg.ones(1)})
    assert layer.weight.item() == before


def test_caching_assigning_and_the_older_keys():
    older, layer = nn.utils.weight_norm(nn.Linear(3, 2)), parametrizations.weight_norm(nn.Linear(3, 2))
    layer.load_state_dict(older.state_dict())
    assert_close(layer.weight, older.weight)
    with parametrize.cached():
        assert layer.weight is layer.weight
    assert layer.weight is not layer.weight
    layer.weight = mg.ones(2, 3)
    assert_close(layer.parametrizations.weight.original0, [[3**0.5]] * 2)


def test_skip_init_uses_no_random_numbers():
    before = mg.get_rng_state()
    assert nn.utils.skip_init(nn.Linear, 3, 2).weight.shape == (2, 3)
    assert_equal(mg.get_rng_state(), before)


@pytest.mark.parametrize("error, message, act", [
    (ValueError, "must keep", lambda m: parametrize.register_parametrization(m, "weight", nn.Flatten(0))),
    (ValueError, "no parameter or buffer", lambda m: parametrize.register_parametrization(m, "gain", nn.Tanh())),
    (ValueError, "no parametrization", lambda m: parametrize.remove_parametrizations(m, "weight")),
    (ValueError, "no WeightNorm", nn.utils.remove_weight_norm),
    (ValueError, "at least 1", lambda m: nn.utils.spectral_norm(m, n_power_iterations=0)),
    (IndexError, "dim", lambda m: nn.utils.weight_norm(m, dim=2)),
    (ValueError, "real matrices", lambda m: parametrizations.orthogonal(m, "bias")),
    (AttributeError, "no module 'weight'", lambda m: m.set_submodule("weight", nn.ReLU())),
    (AttributeError, "no module 'head'", lambda m: m.set_submodule("head", nn.ReLU(), strict=True)),
])  # fmt: skip
def test_bad_input_changes_nothing(error, message, act):
    layer = nn.Linear(3, 2)
    with pytest.raises(error, match=message):
        act(layer)
    assert type(layer) is nn.Linear and list(layer.state_dict()) == ["weight", "bias"]
