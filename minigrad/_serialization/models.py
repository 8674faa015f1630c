"""A module's attributes in a file. They are laid out as PyTorch's, so one reader serves the files of both."""

from __future__ import annotations

import itertools
from collections import OrderedDict
from typing import Any

from .. import cuda, nn
from .._base.devices import device
from .._tensor import Tensor
from ..nn._layers import conv, norm, pooling, rnn, transformer
from .unpickle import Budget, Pickled

_MEMBERS = {"_parameters": nn.Parameter, "_buffers": Tensor, "_modules": nn.Module}
_HOOK_TABLES = (
    "_forward_pre_hooks", "_forward_pre_hooks_with_kwargs", "_forward_hooks", "_forward_hooks_with_kwargs",
    "_forward_hooks_always_called",
)  # fmt: skip
_RARE_HOOKS = (
    "_backward_hooks", "_backward_pre_hooks", "_state_dict_hooks", "_state_dict_pre_hooks",
    "_load_state_dict_pre_hooks", "_load_state_dict_post_hooks",
)  # fmt: skip
_FOREIGN = "_foreign_hooks"  # where a placeholder keeps those that PyTorch saved, so that they never run
_UNUSED = "_is_full_backward_hook", "_compiled_call_impl"
_LAYOUT = {*_MEMBERS, *_HOOK_TABLES, *_UNUSED, "_non_persistent_buffers_set"}

# Attributes that PyTorch's layer lacks, or lacked in an earlier release.
_DEFAULTS: dict[type, dict[str, Any]] = {
    conv._ConvNd: {"padding_mode": "zeros"},
    norm._Norm: {"bias": None},
    norm._NormBase: {"track_running_stats": True, "num_batches_tracked": None},
    pooling._AvgPoolNd: {"divisor_override": None},
    rnn._Stacked: {"proj_size": 0},
    transformer._Block: {"norm_first": False, "activation": nn.functional.relu},
    nn.GELU: {"approximate": "none"},
    nn.MultiheadAttention: {"batch_first": False, "q_proj_weight": None, "k_proj_weight": None, "v_proj_weight": None},
    nn.Transformer: {"batch_first": False},
    nn.Upsample: {"recompute_scale_factor": None},
    nn.CrossEntropyLoss: {"label_smoothing": 0.0},
    nn.SmoothL1Loss: {"beta": 1.0},
    nn.KLDivLoss: {"log_target": False},
}
# Attributes that PyTorch's layer reads, and ours does without.
_THEIRS: dict[type, Any] = {
    conv._ConvNd: lambda m: {"transposed": m.transposed, "_reversed_padding_repeated_twice": _margins(m)},
    rnn._Stacked: lambda m: _flat_weights(m),
    nn.TransformerEncoderLayer: lambda m: {"activation_relu_or_gelu": 0},  # so that it calls `activation`
    nn.MultiheadAttention: lambda m: {"_qkv_same_embed_dim": m.in_proj_weight is not None},
    nn.ParameterList: lambda m: {"_size": len(m._parameters)},
    nn.ParameterDict: lambda m: {"_keys": dict.fromkeys(m._parameters)},
    nn.ReLU6: lambda m: {"min_val": 0.0, "max_val": 6.0},
    nn.ZeroPad2d: lambda m: {"value": 0.0},
    nn.DataParallel: lambda m: {"device_ids": []},  # with which it just calls the module
}
# They would go stale here, and keep old weights alive.
_DERIVED = {
    rnn._Stacked: ("_all_weights", "_flat_weights", "_flat_weights_names"),
    nn.ParameterList: ("_size",),
    nn.ParameterDict: ("_keys",),
}


def _margins(layer: nn.Module) -> list[int]:
    if layer.padding == "same":
        totals = [step * (size - 1) for step, size in zip(layer.dilation, layer.kernel_size)]
    else:
        totals = [0] * len(layer.kernel_size) if layer.padding == "valid" else [2 * size for size in layer.padding]
    return [side for total in reversed(totals) for side in (total // 2, total - total // 2)]


def _flat_weights(layer: nn.Module) -> dict[str, Any]:
    names = layer._flat_weights_names
    weights = [getattr(layer, name) for name in names]
    return {"_all_weights": layer._all_weights, "_flat_weights_names": names, "_flat_weights": weights}


def state_of(module: nn.Module, attributes: dict[str, Any]) -> dict[str, Any]:
    """What a file holds for a module with these attributes."""
    state: dict[str, Any] = {name: OrderedDict() for name in (*_HOOK_TABLES, *_RARE_HOOKS)}
    state |= {"_is_full_backward_hook": None, "_non_persistent_buffers_set": set(module._unsaved_buffers)}
    numbers = itertools.count(-1, -1)  # PyTorch counts up for the hooks that it adds later
    for table, options in ("_forward_pre_hooks", ["with_kwargs"]), ("_forward_hooks", ["with_kwargs", "always_called"]):
        for number, (hook, *flags) in zip(numbers, attributes.get(table, {}).values()):
            state[table][number] = hook
            for option in itertools.compress(options, flags):
                state[f"{table}_{option}"][number] = True
    for table in _MEMBERS:
        state[table] = {name: attributes[name] for name in getattr(module, table) if name in attributes}
    taken = set(vars(nn.Module())).union(*(state[table] for table in _MEMBERS)) - {"training"}
    state |= {name: value for name, value in attributes.items() if name not in taken}
    state |= {table: OrderedDict(zip(numbers, state[table].values())) for table in _RARE_HOOKS}
    state |= state.pop(_FOREIGN, {})
    state["_is_full_backward_hook"] = bool(state["_backward_hooks"]) or None
    for cls, extras in _THEIRS.items():
        if isinstance(module, cls):
            state |= extras(module)
    return state


def is_module(state: Any) -> bool:
    """Whether this is a module's state."""
    return type(state) is dict and all(table in state for table in _MEMBERS)


def is_supported(cls: type, state: dict[str, Any]) -> bool:
    """Whether our class does all that the saved module did. The state is as `unpickle` left it."""
    for table in map(state.get, _RARE_HOOKS):
        if type(table) is Pickled:  # our hooks have negative numbers; PyTorch's may be of other kinds
            table = any(table.args or ()) or any(type(key) is not int or key >= 0 for key, _ in table.pairs)
        if table:
            return False
    return True


def attributes_of(cls: type, state: dict[str, Any], budget: Budget) -> dict[str, Any]:
    """The attributes of a module with this state. They are gathered on a plain Module, so that no override runs."""
    plain = nn.Module()
    attributes, bookkeeping = vars(plain), set(vars(plain)) - {"training"}
    for name, value in state.items():
        if name in _RARE_HOOKS:
            if not all(type(key) is int and key < 0 for key in budget.pay(_table(state, name))):
                attributes.setdefault(_FOREIGN, {})[name] = value
            elif value:
                setattr(plain, name, value)
        elif name not in _LAYOUT and name not in bookkeeping and name != _FOREIGN:
            attributes[name] = value
    for table, kind in _MEMBERS.items():
        for name, member in budget.pay(_table(state, table)).items():
            if type(name) is not str or name in bookkeeping:
                raise ValueError(f"a module's {table[1:]} have an impossible name")
            if name in attributes:  # PyTorch reads that instead, as with the activation of a copied decoder layer
                continue
            if member is None or issubclass(type(member), kind):
                getattr(plain, table)[name] = member
            else:  # a kind of tensor that we lack
                attributes[name] = member
    if type(unsaved := state.get("_non_persistent_buffers_set")) is set:
        plain._unsaved_buffers.update(name for name in plain._buffers if name in unsaved)
    before, before_kwargs, after, after_kwargs, always = (budget.pay(_table(state, name)) for name in _HOOK_TABLES)
    for key, hook in before.items():  # by the class, since the file may have set an attribute of any name
        nn.Module.register_forward_pre_hook(plain, hook, with_kwargs=key in before_kwargs)
    for key, hook in after.items():
        nn.Module.register_forward_hook(plain, hook, with_kwargs=key in after_kwargs, always_call=key in always)
    _adapt(cls, attributes)
    return attributes


def _table(state: dict[str, Any], name: str) -> dict[Any, Any]:
    if type(table := state.get(name, {})) not in (dict, OrderedDict):
        raise ValueError(f"a module's {name} is not a dict")
    return table


def _adapt(cls: type, attributes: dict[str, Any]) -> None:
    """Turn the attributes of PyTorch's layer into those of ours."""
    for base in cls.__mro__:
        for name, value in _DEFAULTS.get(base, {}).items():
            attributes.setdefault(name, value)
        for name in _DERIVED.get(base, ()):
            attributes.pop(name, None)
    suffixes = [""]
    if issubclass(cls, rnn._Stacked):
        layers = itertools.takewhile(lambda layer: f"weight_ih_l{layer}" in attributes, itertools.count())
        directions = ["", "_reverse"] if "weight_ih_l0_reverse" in attributes else [""]
        attributes["_suffixes"] = [[f"_l{layer}{direction}" for direction in directions] for layer in layers]
        suffixes = list(itertools.chain(*attributes["_suffixes"]))
    if issubclass(cls, rnn._Cell):
        is_relu = type(choice := attributes.get("nonlinearity")) is str and choice == "relu"
        attributes.setdefault("mode", "RNN_RELU" if is_relu else cls._mode)
    if issubclass(cls, rnn._Recurrent):
        for part, suffix in itertools.product(("bias_ih", "bias_hh", "weight_hr"), suffixes):
            attributes.setdefault(part + suffix, None)
    if issubclass(cls, nn.DataParallel):  # as its constructor chooses
        attributes["_device"] = (attributes.get("_device", device(0))) if cuda.is_available() else None
