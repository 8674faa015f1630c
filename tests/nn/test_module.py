"""Modules and containers: registration, state, conversion, hooks and copies."""

import copy
import gc
import io
import pickle
import weakref
from collections import OrderedDict

import numpy as np
import pytest

import minigrad as mg
from minigrad import nn

from ..support.helpers import assert_close, assert_equal, host


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("offset", mg.randn(2))
        self.scratch = nn.Buffer(mg.zeros(1), persistent=False)
        self.body = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2, affine=False))
        self.head = nn.Linear(2, 2, bias=False)
        self.head.weight = self.body[0].weight
        self.gain = nn.Parameter(mg.randn(()))

    def forward(self, x):
        return self.head(self.body(x)) * self.gain + self.offset


def names(pairs):
    return [name for name, _ in pairs]


def snapshot(module):
    return {key: host(value).tolist() for key, value in module.state_dict().items()}


def test_a_parameter_is_a_leaf_over_the_same_memory():
    data = mg.ones(2, requires_grad=True) * 2
    parameter = nn.Parameter(data)
    assert parameter.is_leaf and parameter.requires_grad and type(parameter * 2) is mg.Tensor
    data.detach().zero_()
    assert parameter.tolist() == [0, 0]
    assert nn.Parameter().shape == (0,)
    with pytest.raises(TypeError, match=r"minigrad\.tensor"):
        nn.Parameter([1.0])


def test_members_are_listed_in_order_and_tied_ones_once():
    net = Net()
    assert names(net.named_parameters()) == ["gain", "body.0.weight", "body.0.bias"]
    assert names(net.named_parameters("net", remove_duplicate=False))[-1] == "net.head.weight"
    assert names(net.named_buffers(recurse=False)) == ["offset", "scratch"]
    assert names(net.named_modules()) == ["", "body", "body.0", "body.1", "head"]
    assert list(net.children()) == [net.body, net.head]
    assert list(net.state_dict()) == [
        "gain", "offset", "body.0.weight", "body.0.bias", "body.1.running_mean", "body.1.running_var",
        "body.1.num_batches_tracked", "head.weight",
    ]  # fmt: skip
    assert net.get_parameter("body.0.weight") is net.head.weight
    assert net.get_buffer("offset") is net.offset and net.get_submodule("body.1") is net.body[1]
    with pytest.raises(AttributeError, match="no parameter 'offset'"):
        net.get_parameter("offset")


def test_a_tied_weight_gets_the_gradient_of_both_uses():
    layer = nn.Linear(1, 1, bias=False)
    nn.init.constant_(layer.weight, 3)
    net = nn.Sequential(layer, layer)
    net(mg.tensor([5.0])).backward()
    assert [p.grad.item() for p in net.parameters()] == [30]


def test_assignment_replaces_and_deletion_forgets():
    net = Net()
    net.offset, net.head, net.gain = mg.ones(2), None, None
    del net.body
    assert {key: value.tolist() for key, value in net.state_dict().items()} == {"offset": [1, 1]}
    net.offset = nn.Parameter(net.offset)
    assert names(net.named_parameters()) == ["offset"] and names(net.named_buffers()) == ["scratch"]
    net.body = 3
    assert not list(net.children())


def test_writing_the_member_tables_writes_the_attributes():
    layer, fast = nn.Linear(1, 1, bias=False), mg.tensor([[2.0]], requires_grad=True) * 3
    layer._parameters["weight"] = fast  # as meta-learning code does
    assert layer(mg.ones(1)).item() == 6
    del layer._parameters["weight"]
    assert not hasattr(layer, "weight")


@pytest.mark.parametrize(
    ("change", "error", "pattern"),
    [
        (lambda net: setattr(net, "gain", mg.ones(())), TypeError, "expected a Parameter"),
        (lambda net: setattr(net, "gain", nn.ReLU()), TypeError, "expected a Parameter"),
        (lambda net: setattr(net, "offset", 1.0), TypeError, "expected a Tensor"),
        (lambda net: setattr(net, "head", len), TypeError, "expected a Module"),
        (lambda net: net.register_buffer("gain", mg.ones(1)), KeyError, "already exists"),
        (lambda net: net.add_module("a.b", nn.ReLU()), KeyError, "contain"),
        (lambda net: net.body.extend([nn.Linear(1, 1), mg.relu]), TypeError, "expected a module"),
        (lambda net: net.to(mg.int64), mg.DTypeError, "floating-point"),
        (lambda net: net.to("tpu", mg.float64), mg.DeviceError, "tpu"),
        (lambda net: net.train("no"), ValueError, "True or False"),
        (lambda net: net(np.ones((2, 2))), TypeError, "linear: expected a Tensor, got ndarray"),
    ],
)
def test_a_bad_change_is_refused_and_changes_nothing(change, error, pattern):
    net = Net()
    before = snapshot(net)
    with pytest.raises(error, match=pattern):
        change(net)
    assert snapshot(net) == before


def test_an_unfinished_subclass_is_told_what_it_lacks():
    class Forgetful(nn.Module):
        def __init__(self):
            self.size = 3

    with pytest.raises(AttributeError, match=r"super\(\).__init__"):
        Forgetful().layer = nn.ReLU()
    with pytest.raises(AttributeError, match=r"super\(\).__init__"):
        Forgetful()(1)
    with pytest.raises(NotImplementedError, match="forward"):
        nn.Module()(1)


def test_loading_copies_into_the_same_parameters():
    source, net = Net().double(), Net()
    weight = net.head.weight
    assert repr(net.load_state_dict(source.state_dict())) == "<All keys matched successfully>"
    assert net.head.weight is weight and weight.dtype is mg.float32 and weight.is_leaf
    assert snapshot(net) == snapshot(source)
    nn.init.zeros_(source.gain)
    assert net.gain.item() != 0


@pytest.mark.parametrize(
    ("spoil", "pattern"),
    [
        (lambda state: state.pop("head.weight"), "Missing.*head.weight"),
        (lambda state: state.update(extra=mg.ones(1)), "Unexpected.*extra"),
        (lambda state: state.update({"head.weight": mg.ones(2)}), r"head.weight.*\(2,\).*\(2, 2\)"),
        (lambda state: state.update({"head.weight": np.ones((2, 2))}), "ndarray"),
    ],
)
def test_a_refused_state_dict_changes_nothing(spoil, pattern):
    net, state = Net(), Net().state_dict()
    before = snapshot(net)
    spoil(state)
    with pytest.raises(RuntimeError, match=pattern):
        net.load_state_dict(state)
    assert snapshot(net) == before


def test_loose_loading_reports_keys_and_old_batch_norms_need_no_count():
    layer = nn.BatchNorm1d(1, affine=False)
    keys = layer.load_state_dict({"running_mean": mg.ones(1), "other": 1}, strict=False)
    assert keys == (["running_var"], ["other"]) and layer.running_mean.item() == 1


def test_loading_a_models_own_tensors_under_other_keys():
    layer = nn.LayerNorm(1)
    layer.load_state_dict({"weight": layer.bias, "bias": layer.weight})
    assert (layer.weight.item(), layer.bias.item()) == (0, 1)


def test_assigning_adopts_the_tensors_and_keeps_ties():
    net, state = Net(), Net().double().state_dict()
    net.gain.requires_grad_(False)
    net.load_state_dict(state, assign=True)
    assert net.head.weight is net.body[0].weight and net.head.weight.dtype is mg.float64
    assert net.head.weight.requires_grad and not net.gain.requires_grad
    state["gain"].fill_(7)
    assert net.gain.item() == 7


def test_extra_state_is_saved_and_loaded():
    class Counting(nn.Module):
        calls = 0

        def get_extra_state(self):
            return self.calls

        def set_extra_state(self, state):
            self.calls = state

    source, net = nn.Sequential(Counting()), nn.Sequential(Counting())
    source[0].calls = 4
    net.load_state_dict(source.state_dict())
    assert net[0].calls == 4


def test_conversion_keeps_identity_ties_gradients_and_integers(device):
    net, x = Net().cpu(), mg.randn(4, 2, device="cpu")
    net(x).square().sum().backward()
    weight, grad = net.head.weight, host(net.head.weight.grad)
    assert net.to(device, mg.float64, memory_format=mg.channels_last) is net
    assert net.body[0].weight is weight and weight.is_leaf and weight.device.type == device
    assert weight.dtype is weight.grad.dtype is net.offset.dtype is net.scratch.dtype is mg.float64
    assert net.body[1].num_batches_tracked.dtype is mg.int64
    net(x.to(weight)).square().sum().backward()
    assert_close(weight.grad, 2 * grad, 1e-3)


def test_modes_freezing_and_zero_grad():
    net, visited = Net(), []
    assert not any(module.training for module in net.eval().modules())
    net.apply(visited.append)
    assert visited == [*net.body, net.body, net.head, net]
    net.body.requires_grad_(False)
    net(mg.ones(2, 2)).sum().backward()
    assert [p.grad is None for p in net.parameters()] == [False, True, True]
    net.zero_grad(set_to_none=False)
    assert net.gain.grad.item() == 0
    net.zero_grad()
    assert net.gain.grad is None


def test_hooks_replace_inputs_and_outputs_in_order_until_removed():
    layer = nn.Identity()
    before = layer.register_forward_pre_hook(lambda module, args: args[0] + "a")
    layer.register_forward_pre_hook(lambda module, args, named: ((named["input"],), {}), prepend=True, with_kwargs=True)
    layer.register_forward_hook(lambda module, args, out: out + "b")
    once = layer.register_forward_hook(lambda module, args, out: once.remove() or out + "c", prepend=True)
    assert layer(input="") == "acb"
    before.remove()
    assert layer(input="") == "b"


def test_only_hooks_that_ask_for_it_run_after_a_failure():
    layer, seen = nn.Linear(2, 2), []
    layer.register_forward_hook(lambda module, args, out: seen.append("plain"))
    layer.register_forward_hook(lambda module, args, out: seen.append(out), always_call=True)
    with pytest.raises(mg.ShapeError):
        layer(mg.ones(3))
    assert seen == [None]


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda net: pickle.loads(pickle.dumps(net))])
def test_a_copy_is_independent_and_keeps_its_ties(duplicate):
    net, x = Net().eval(), mg.randn(3, 2)
    duplicated, before = duplicate(net), snapshot(net)
    assert_equal(duplicated(x), net(x))
    assert duplicated.head.weight is duplicated.body[0].weight and type(duplicated.gain) is nn.Parameter
    duplicated.train()(x).sum().backward()
    nn.init.zeros_(duplicated.gain)
    assert snapshot(net) == before and net.gain.grad is None and duplicated.gain.grad is not None
    assert list(duplicated.state_dict()) == list(before)


def test_a_shallow_copy_registers_its_own_members():
    net = Net()
    duplicated = copy.copy(net)
    duplicated.extra = nn.Linear(1, 1)
    duplicated.register_buffer("offset", net.offset, persistent=False)
    assert duplicated.gain is net.gain and list(net.state_dict()) == list(Net().state_dict())


def test_a_module_is_freed_without_the_cycle_collector():
    gc.disable()
    try:
        net = Net()
        net(mg.randn(2, 2)).sum().backward()
        alive = weakref.ref(net.head.weight)
        del net
        assert alive() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("make", [nn.ModuleList, lambda items: nn.Sequential(*items)])
def test_lists_of_modules_behave_as_lists(make):
    a, b, c, d = (nn.Linear(1, 1, bias=False) for _ in range(4))
    items = make([a, b]).append(c)
    items.insert(1, d)
    assert list(items) == [a, d, b, c] and list(items[::-2]) == [c, d] and type(items[1:]) is type(items)
    del items[0]
    items[-1] = a
    items += [c]
    assert items.pop(1) is b and list(items + items[:1]) == [d, a, c, d]
    assert list(items.state_dict()) == ["0.weight", "1.weight", "2.weight"]
    with pytest.raises(IndexError, match="3 items"):
        items[3]


def test_a_slice_of_a_sequential_keeps_its_names_and_can_grow():
    net = nn.Sequential(OrderedDict(first=nn.ReLU(), second=nn.Tanh()))
    assert names(net[1:].named_children()) == ["second"] and net.second is net[1]
    tail = nn.Sequential(nn.ReLU(), nn.Tanh())[1:].append(nn.Sigmoid())
    assert [type(layer) for layer in tail] == [nn.Tanh, nn.Sigmoid]


def test_dicts_and_lists_of_parameters():
    table = nn.ModuleDict([("b", nn.ParameterList([mg.ones(1)])), ("a", nn.ReLU())])
    table["c"] = nn.ParameterDict({"w": mg.ones(2)})
    assert type(table.pop("a")) is nn.ReLU and "a" not in table and list(table.keys()) == ["b", "c"]
    assert names(table.named_parameters()) == ["b.0", "c.w"] and table["b"][0].requires_grad


def test_repr_nests_and_folds_repeats():
    net = nn.Sequential(nn.ModuleList([nn.ReLU(), nn.ReLU(), nn.Conv1d(1, 2, 3, bias=False)]))
    assert repr(net).splitlines() == [
        "Sequential(",
        "  (0): ModuleList(",
        "    (0-1): 2 x ReLU()",
        "    (2): Conv1d(1, 2, kernel_size=(3,), stride=(1,), bias=False)",
        "  )",
        ")",
    ]


@pytest.mark.parametrize("assign", [False, True])
@pytest.mark.parametrize("failure", [RuntimeError, ZeroDivisionError])
def test_a_load_that_an_override_refuses_changes_nothing(failure, assign):
    class Strict(nn.Linear):
        def _load_from_state_dict(self, state, prefix, metadata, strict, missing, unexpected, errors):
            self.bias.data, self.extra = mg.zeros(5), nn.Parameter(mg.ones(1))
            errors.append("too old" if failure is RuntimeError else 1 / 0)

    net, other = (nn.Sequential(Net(), Strict(2, 2)) for _ in range(2))
    before, weight = snapshot(net), net[0].head.weight
    with pytest.raises(failure):
        net.load_state_dict(other.state_dict(), assign=assign)
    assert snapshot(net) == before and net[0].head.weight is weight


@pytest.mark.parametrize("name", ["_call_impl", "_named_members"])
def test_what_only_pytorch_would_read_is_refused(name):
    with pytest.raises(TypeError, match=f"never uses {name}"):
        type("Layer", (nn.Module,), {name: print})
    with pytest.raises(TypeError, match=f"never uses {name}"):
        setattr(nn.ReLU(), name, {0: print})
    setattr(nn.ReLU(), name, OrderedDict())  # as code that clears hooks does


def test_a_modules_version_comes_back_from_a_file():
    class Migrating(nn.Linear):
        _version = 2

        def _load_from_state_dict(self, state, prefix, metadata, *rest):
            if metadata.get("version", 1) < 2:
                state[prefix + "weight"] = state[prefix + "weight"].T
            super()._load_from_state_dict(state, prefix, metadata, *rest)

    source, net = nn.Sequential(Migrating(2, 2)), nn.Sequential(Migrating(2, 2))
    mg.save({"model": source.state_dict()}, file := io.BytesIO())
    net.load_state_dict(mg.load(io.BytesIO(file.getvalue()))["model"])
    assert snapshot(net) == snapshot(source)
