"""The base class of optimizers: parameter groups, and state that can be saved."""

from __future__ import annotations

import copy
import functools
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any, ClassVar, TypeAlias

from .._base import dtypes
from .._base.caller import warn
from .._base.errors import type_name
from .._base.hooks import RemovableHandle
from .._base.unread import RefusesUnread
from .._core import grad_mode, graph_break
from .._tensor import Tensor

__all__ = ["Optimizer", "required"]

Group: TypeAlias = dict[str, Any]
Params: TypeAlias = Iterable[Tensor] | Iterable[tuple[str, Tensor]] | Iterable[Group]
ParamsT: TypeAlias = Params  # PyTorch's name

required: Any = ...  # as a default: every group must give its own value


class Optimizer(RefusesUnread):
    """Subclass this, pass the default of each option to `__init__`, and define `step`.

    `params` holds tensors, (name, tensor) pairs, or dicts with "params" and any options that differ for them.
    `param_groups` has the options of each group, which may be changed at any time, and `state` a dict for each tensor.
    """

    _unread: ClassVar[Mapping[str, str]] = {
        **{f"_optimizer_step_{when}_hooks": f"use register_step_{when}_hook" for when in ("pre", "post")},
        **{
            f"_optimizer_{method}_{when}_hooks": f"override {method}"
            for method in ("state_dict", "load_state_dict") for when in ("pre", "post")
        },
    }  # fmt: skip

    def __init__(self, params: Params, defaults: Group) -> None:
        name = type(self).__name__
        if isinstance(params, Tensor | dict) or not isinstance(params, Iterable):
            raise TypeError(
                f"{name}: expected an iterable of tensors or of dicts, got {type_name(params)}; "
                "pass model.parameters(), or a list"
            )
        self.defaults = defaults
        self.state: defaultdict[Tensor, Any] = defaultdict(dict)
        self.param_groups: list[Group] = []
        groups: list[Any] = list(_ordered(name, params))
        if not groups:
            raise ValueError(f"{name}: got an empty parameter list; a generator of parameters can be read only once")
        for group in groups if isinstance(groups[0], dict) else [{"params": groups}]:
            self.add_param_group(group)

    def add_param_group(self, param_group: Group) -> None:
        """Optimize more parameters: a dict with "params", and any options that differ from the defaults."""
        name = type(self).__name__
        if not isinstance(param_group, dict) or "params" not in param_group:
            raise TypeError(f"{name}: a parameter group must be a dict with the key 'params'")
        given = param_group["params"]
        params = [given] if isinstance(given, Tensor) else list(_ordered(name, given))
        group = {**self.defaults, **param_group, "params": params}
        if params and all(isinstance(item, tuple) for item in params):
            group["param_names"], params = (list(column) for column in zip(*params))
            group["params"] = params
        for param in params:
            if not isinstance(param, Tensor):
                raise TypeError(f"{name}: can only optimize tensors, got {type_name(param)}")
            if not param.is_leaf:
                raise ValueError(f"{name}: cannot optimize a non-leaf tensor; use detach().requires_grad_()")
        if missing := [key for key, value in group.items() if value is required]:
            raise ValueError(f"{name}: a parameter group lacks the required option {missing[0]!r}")
        if any(not set(params).isdisjoint(other["params"]) for other in self.param_groups):
            raise ValueError(f"{name}: some parameters appear in more than one parameter group; list each once")
        if len(set(params)) < len(params):
            warn(f"{name}: a parameter group has duplicate parameters; list each once")
        self._check_options(group)
        param_group.update(group)  # the caller's dict is the group, so changes to it take effect
        self.param_groups.append(param_group)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update the parameters. A closure computes the loss and its gradients first; the loss is returned."""
        raise NotImplementedError(f"{type(self).__name__} must define step(self, closure=None)")

    @functools.cached_property
    def _step_hooks(self) -> tuple[dict[Any, Any], dict[Any, Any]]:
        """Those before a step and those after it. Only an optimizer that has had some pays for them."""
        vars(self)["step"] = functools.partial(_hooked_step, vars(self).get("step"), self)
        return {}, {}

    def register_step_pre_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Call `hook(optimizer, args, kwargs)` before each step. It may return a new (args, kwargs)."""
        return RemovableHandle(self._step_hooks[0], hook)

    def register_step_post_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Call `hook(optimizer, args, kwargs)` after each step."""
        return RemovableHandle(self._step_hooks[1], hook)

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Drop every parameter's gradient, or fill it with zeros."""
        for group in self.param_groups:
            for param in group["params"]:
                if set_to_none:
                    param._grad = None
                elif param._grad is not None:
                    param._grad.detach_().zero_()

    def state_dict(self) -> dict[str, Any]:
        """The options and the state, with parameters numbered. The state's tensors are the optimizer's own."""
        graph_break("an optimizer's state_dict()", "call it outside the compiled function")
        params = [param for group in self.param_groups for param in group["params"]]
        number = {param: index for index, param in enumerate(params)}
        return {
            "state": {number.get(key, key): copy.copy(value) for key, value in self.state.items()},
            "param_groups": [
                {
                    key: [number[p] for p in value] if key == "params" else _unshared(value)
                    for key, value in group.items()
                }
                for group in self.param_groups
            ],
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Take the options and a copy of the state from a `state_dict`, ours or PyTorch's."""
        name = f"{type(self).__name__}.load_state_dict"
        if not {"state", "param_groups"} <= state_dict.keys():
            raise ValueError(f"{name}: expected the keys 'state' and 'param_groups', got {list(state_dict)[:5]}")
        saved_groups = copy.deepcopy(state_dict["param_groups"])
        theirs, ours = ([len(group["params"]) for group in groups] for groups in (saved_groups, self.param_groups))
        if theirs != ours:
            raise ValueError(
                f"{name}: the saved groups have {theirs} parameters, but this optimizer's have {ours}; "
                "build it with the same parameters in the same groups"
            )
        by_number: dict[int, Tensor] = {}
        groups = []
        for saved, group in zip(saved_groups, self.param_groups):
            by_number.update(zip(saved["params"], group["params"]))
            names = {"param_names": group["param_names"]} if "param_names" in group else {}
            self._check_options(saved)
            groups.append({**self.defaults, **names, **saved, "params": group["params"]})
        state: defaultdict[Tensor, Any] = defaultdict(dict)
        with grad_mode(False):
            for key, value in state_dict["state"].items():
                param = by_number.get(key)
                if param is None:
                    state[key] = copy.deepcopy(value)
                else:
                    state[param] = self._restored(value, param)
        for key in set().union(*groups) - {"params"}:
            pairs = [(old.get(key), new) for old, new in zip(self.param_groups, groups) if key in new]
            for (_, new), value in zip(pairs, refilled([(old, new[key]) for old, new in pairs])):
                new[key] = value
        self.__setstate__({"state": state, "param_groups": groups})

    def __getstate__(self) -> dict[str, Any]:
        # A `step` that has been assigned is a wrapper around this very optimizer's, and would go on stepping it.
        return {key: value for key, value in vars(self).items() if key not in ("step", "_step_hooks", "_overwritten")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)

    def __repr__(self) -> str:
        graph_break("printing an optimizer", "do it outside the compiled function")
        lines = [f"{type(self).__name__} ("]
        for index, group in enumerate(self.param_groups):
            lines.append(f"Parameter Group {index}")
            lines += [f"    {key}: {group[key]}" for key in sorted(group) if key != "params"]
        return "\n".join([*lines, ")"])

    def _check_options(self, group: Group) -> None:
        """Refuse options that this optimizer cannot work with."""

    def _state_dtype(self, param: Tensor, key: object) -> dtypes.dtype | None:
        """The dtype that some state must have. With None it keeps the saved one, which may be wider on purpose."""
        return dtypes.float64 if param.dtype is dtypes.float64 else None

    def _restored(self, value: Any, param: Tensor, key: object = None) -> Any:
        """A copy of saved state, with its tensors where `param` needs them."""
        if isinstance(value, dict):
            return {key: self._restored(item, param, key) for key, item in value.items()}
        if type(value) in (list, tuple):
            return type(value)(self._restored(item, param) for item in value)
        if not isinstance(value, Tensor):
            return copy.deepcopy(value)
        if key == "step":
            return value.to("cpu", copy=True)
        dtype = self._state_dtype(param, key) if value.dtype._differentiable else None
        if dtype and dtype.is_complex != value.dtype.is_complex:
            dtype = None
        return value.to(param.device, dtype or value.dtype, copy=True).contiguous()


def _hooked_step(assigned: Callable[..., Any] | None, optimizer: Optimizer, *args: Any, **kwargs: Any) -> Any:
    before, after = optimizer._step_hooks
    args = optimizer, *args  # as in PyTorch
    for hook in list(before.values()):
        args, kwargs = hook(optimizer, args, kwargs) or (args, kwargs)
    loss = assigned(*args[1:], **kwargs) if assigned else type(optimizer).step(*args, **kwargs)
    for hook in list(after.values()):
        hook(optimizer, args, kwargs)
    return loss


def refilled(changes: Iterable[tuple[Any, Any]]) -> list[Any]:
    """What each group should hold for an option that goes from an old value to a new one.

    A tensor is filled, so that whoever else holds it sees the change. Groups that share one part when they must differ.
    """
    filled: dict[Tensor, float] = {}

    def refill(old: Any, new: Any) -> Any:
        if isinstance(old, tuple | list) and isinstance(new, tuple | list) and len(old) == len(new):  # such as betas
            return tuple(map(refill, old, new)) if any(isinstance(x, Tensor) for x in old) else new
        if not (isinstance(old, Tensor) and old.dtype.is_floating_point and old.numel() == 1):
            return new
        if not (isinstance(new, int | float) or (isinstance(new, Tensor) and new.numel() == 1)):
            return new
        target = old if filled.setdefault(old, float(new)) == float(new) else old.detach().clone()
        target.detach().fill_(float(new))
        return target

    return [refill(old, new) for old, new in changes]


def _unshared(option: Any) -> Any:
    """An option as it is now, whatever is filled into it later."""
    if type(option) in (tuple, list):
        return type(option)(map(_unshared, option))
    return option.detach().clone() if isinstance(option, Tensor) else option


def _ordered(name: str, params: Iterable[Any]) -> Iterable[Any]:
    if isinstance(params, set | frozenset):
        raise TypeError(f"{name}: the order of a set changes between runs, which would mix up saved state; use a list")
    return params
