"""What programs override or assign on modules, schedulers and loaders does what it does in PyTorch."""

import collections
import copy
import math

import pytest
import torch

import minigrad as mg

from ..support.helpers import assert_close

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def agree(program):
    mg.set_default_device("cpu")
    assert program(mg) == program(torch)


def test_saving_and_loading_go_through_each_modules_methods():
    def program(lib):
        log = []

        class Versioned(lib.nn.Linear):
            _version = 3

            def _save_to_state_dict(self, destination, prefix, keep_vars):
                super()._save_to_state_dict(destination, prefix, keep_vars)
                destination[prefix + "gamma"] = destination.pop(prefix + "weight") * 2

            def _load_from_state_dict(self, state, prefix, metadata, strict, missing, unexpected, errors):
                state[prefix + "weight"] = state.pop(prefix + "gamma") / 2
                super()._load_from_state_dict(state, prefix, metadata, strict, missing, unexpected, errors)
                log.append((prefix, dict(metadata), strict, sorted(state), self.weight.item(), missing.pop()))

        class Wrapper(lib.nn.Sequential):
            def _load_from_state_dict(self, state, prefix, *rest):
                state[prefix + "1.weight"] = state.pop("old")
                super()._load_from_state_dict(state, prefix, *rest)

        source, model = (Wrapper(Versioned(1, 1), lib.nn.Linear(1, 1, bias=False)) for _ in range(2))
        for parameter in source.parameters():
            lib.nn.init.constant_(parameter, 4)
        state = source.state_dict()
        state["old"], state["0.stray"] = state.pop("1.weight"), state.pop("0.bias")
        keys = model.load_state_dict(state, strict=False)
        return log, tuple(keys), list(state), model[1].weight.item()

    agree(program)


def test_other_methods_and_tables_of_a_module():
    def program(lib):
        log = []

        class Mixin:
            def __init__(self):
                log.append("mixin")

        class Layer(lib.nn.Module, Mixin):
            call_super_init = True

            def register_parameter(self, name, param):
                log.append(name)
                super().register_parameter(name, param)

            def register_buffer(self, name, tensor):
                log.append(name)
                super().register_buffer(name, tensor)

            def to(self, where):
                return self.cpu()

            def _apply(self, fn, recurse=True):
                self.cache = fn(self.cache)
                return super()._apply(fn, recurse=False)

            def _get_name(self):
                return "Renamed"

            def __getstate__(self):
                state = super().__getstate__()
                del state["cache"]
                return state

        layer = Layer()
        layer.cache, layer.gain = lib.ones(1), lib.nn.Parameter(lib.ones(1))
        for name in "kept", "dropped":
            layer.register_buffer(name, lib.ones(1))
        layer.kept, layer._non_persistent_buffers_set = lib.zeros(1), {"dropped"}
        layer.old = lib.nn.ReLU()
        layer._modules = collections.OrderedDict(new=lib.nn.Linear(1, 1))
        assert not hasattr(copy.copy(layer), "cache")
        layer.to("cpu").double()
        sizes = [x.element_size() for x in (layer.cache, layer.gain, layer.new.bias)]
        return log, sizes, list(layer.state_dict()), repr(layer)

    agree(program)


def closed_form(S, optimizer):
    class Halving(S.LRScheduler):
        def get_lr(self):
            assert self._get_lr_called_within_step
            return [group["lr"] * (3 if self._is_initial else 0.9) for group in self.optimizer.param_groups]

        def _get_closed_form_lr(self):
            return [base / 2**self.last_epoch for base in self.base_lrs]

    scheduler = Halving(optimizer)
    return lambda step: scheduler.step(2 if step == 4 else None)


def update(S, optimizer):
    class Floored(S.StepLR):
        def _initial_step(self):
            super()._initial_step()
            self.optimizer.param_groups[0]["lr"] *= 2

        def _update_lr(self, epoch=None):
            super()._update_lr(epoch)
            self.optimizer.param_groups[0]["lr"] += 0.01

    scheduler = Floored(optimizer, 2)
    return lambda step: scheduler.step()


def plateau(S, optimizer):
    class Odd(S.ReduceLROnPlateau):
        def _is_better(self, a, best):
            return a % 3 == 0

        def _reduce_lr(self, epoch):
            super()._reduce_lr(epoch)
            self.optimizer.param_groups[0]["lr"] *= math.sqrt(epoch)

    scheduler = Odd(optimizer, patience=1, cooldown=1)
    return lambda step: scheduler._reset() if step == 5 else scheduler.step(step)


def restarts(S, optimizer):
    scheduler = S.CosineAnnealingWarmRestarts(optimizer, 2, 2)

    def advance(step):
        if step == 3:
            scheduler.T_cur, scheduler.T_i = 0, 3
        scheduler.step(2.5 if step == 9 else None)

    return advance


@pytest.mark.parametrize("make", [closed_form, update, plateau, restarts])
def test_schedulers(make):
    def rates(lib):
        optimizer = lib.optim.SGD([lib.ones(1, requires_grad=True)], lr=1)
        advance = make(lib.optim.lr_scheduler, optimizer)
        return [advance(step) or optimizer.param_groups[0]["lr"] for step in range(12)]

    assert_close(rates(mg), rates(torch), 1e-12)


def test_a_loader_that_repeats_its_batch_sampler():
    def program(lib):
        class Repeating(lib.utils.data.DataLoader):
            def __init__(self):
                super().__init__(range(5), 2)
                self._DataLoader__initialized = False
                self.batch_sampler = list(self.batch_sampler) * 2
                self._DataLoader__initialized = True

            def _get_iterator(self):
                return (batch.tolist() for batch in super()._get_iterator())

        return list(Repeating())

    agree(program)


def test_methods_of_layers():
    def program(lib):
        log = []

        def logged(base, name):
            def method(self, *arguments):
                log.append(name)
                return getattr(base, name)(self, *arguments)

            return type("Logged", (base,), {name: method})

        class AnyRank(lib.nn.BatchNorm2d):
            def _check_input_dim(self, input):
                log.append(input.ndim)

        x = lib.arange(8.0).reshape(1, 2, 2, 2)
        logged(lib.nn.InstanceNorm2d, "_check_input_dim")(2)(x)
        logged(lib.nn.Conv2d, "_conv_forward")(2, 2, 1)(x)
        logged(lib.nn.Embedding, "_fill_padding_idx_with_zero")(2, 2, 0)
        logged(lib.nn.TransformerDecoderLayer, "_ff_block")(2, 1, 2)(x[0], x[0])
        return log, (AnyRank(2)(x[..., None]) * 100).round().tolist()

    agree(program)


@pytest.mark.parametrize(
    ("base", "name"),
    [
        (mg.nn.LSTM, "permute_hidden"), (mg.nn.GRU, "check_input"), (mg.nn.ConvTranspose2d, "_output_padding"),
        (mg.nn.InstanceNorm2d, "_apply_instance_norm"), (mg.nn.LSTM, "_call_impl"), (mg.optim.LBFGS, "_add_grad"),
    ],
)  # fmt: skip
def test_methods_that_would_never_be_called_are_refused(base, name):
    with pytest.raises(TypeError, match=f"never uses {name}"):
        type("Subclass", (base,), {name: print})
