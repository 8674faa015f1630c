"""Modules as functions of their parameters."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from .._core import is_tensor
from .._tensor import Tensor
from ..nn import Module
from ..nn._members import dotted
from ..ops import stack

NamedTensors: TypeAlias = Mapping[str, Tensor]


def _merged(dicts: NamedTensors | Sequence[NamedTensors]) -> dict[str, Tensor]:
    parts = [dicts] if isinstance(dicts, Mapping) else dicts
    if not isinstance(parts, Sequence) or not all(isinstance(part, Mapping) for part in parts):
        raise TypeError(f"functional_call: expected a dict of tensors or a list of them, got {type(dicts).__name__}")
    given: dict[str, Tensor] = {}
    for part in parts:
        for name, value in part.items():
            if name in given:
                raise ValueError(f"functional_call: {name!r} is in more than one of the dicts; give it once")
            if value is not None and not is_tensor(value):
                raise TypeError(f"functional_call: {name!r} must be a Tensor, got {type(value).__name__}")
            given[name] = value
    return given


def functional_call(
    module: Module, parameter_and_buffer_dicts: NamedTensors | Sequence[NamedTensors], args: Any = None,
    kwargs: dict[str, Any] | None = None, *, tie_weights: bool = True, strict: bool = False,
) -> Any:  # fmt: skip
    """`module(*args, **kwargs)`, with the given tensors in place of the parameters and buffers that they name.

    With `tie_weights`, a tensor given for one name of a shared parameter serves all its names. With `strict`, missing
    and unknown names are errors. The module is changed during the call, so do not share it with another thread.
    """
    if not isinstance(module, Module):
        raise TypeError(f"functional_call: expected a Module, got {type(module).__name__}")
    given = _merged(parameter_and_buffer_dicts)
    members = dict([*module.named_parameters(remove_duplicate=False), *module.named_buffers(remove_duplicate=False)])
    if tie_weights:
        first_names: dict[int, str] = {}
        for name in filter(members.__contains__, given):
            if given[first := first_names.setdefault(id(members[name]), name)] is not given[name]:
                raise ValueError(
                    f"functional_call: {first!r} and {name!r} are tied, but were given different tensors; "
                    "give one of them, or pass tie_weights=False"
                )
        given |= {name: given[first_names[id(x)]] for name, x in members.items() if id(x) in first_names}
    places = {
        dotted(path, key): (vars(owner), key)
        for path, owner in module.named_modules(remove_duplicate=False)
        for key, value in vars(owner).items()
        if value is None or is_tensor(value)
    }
    if strict and given.keys() != members.keys():
        missing, unexpected = sorted(members.keys() - given.keys()), sorted(given.keys() - members.keys())
        raise RuntimeError(f"functional_call: missing keys {missing} and unexpected keys {unexpected}")
    swaps = [(name, *places[name]) for name in given if name in places]
    before = [attributes[key] for _, attributes, key in swaps]
    placed = [given[name] for name, _, _ in swaps]
    owners, keys = [attributes for _, attributes, _ in swaps], [key for _, _, key in swaps]
    put_back = map(dict.__setitem__, owners, keys, before)  # in one call, which Ctrl-C cannot cut short
    try:
        for attributes, key, value in zip(owners, keys, placed):
            attributes[key] = value
        try:
            return module(*(() if args is None else args if isinstance(args, tuple) else (args,)), **(kwargs or {}))
        finally:
            # A buffer that forward assigned goes back to the caller, as in PyTorch.
            for (name, attributes, key), value in zip(swaps, placed):
                if attributes.get(key) is not value and isinstance(parameter_and_buffer_dicts, dict):
                    parameter_and_buffer_dicts[name] = attributes.get(key)
    finally:
        list(put_back)


def stack_module_state(models: Sequence[Module]) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """The parameters and the buffers of like modules, stacked along a new first axis for `vmap`. All are new leaves."""
    models = list(models)
    if not models or len({(type(model), model.training) for model in models}) > 1:
        raise RuntimeError("stack_module_state: expected one or more modules of one class, all in train() or in eval()")
    return _stacked([dict(m.named_parameters()) for m in models]), _stacked([dict(m.named_buffers()) for m in models])


def _stacked(states: Sequence[NamedTensors]) -> dict[str, Tensor]:
    if odd := {name for state in states for name in state.keys() ^ states[0].keys()}:
        raise RuntimeError(f"stack_module_state: only some of the modules have {sorted(odd)}")
    stacked = {}
    for name, first in states[0].items():
        if any(state[name].requires_grad != first.requires_grad for state in states):
            raise RuntimeError(f"stack_module_state: {name!r} requires grad in only some of the modules")
        stacked[name] = stack([state[name].detach() for state in states]).requires_grad_(first.requires_grad)
    return stacked
