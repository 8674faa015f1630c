"""Loading a state dict into a module: everything is checked before anything is changed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from .._core import check_writable, grad_mode, is_tensor
from ._members import dotted
from .parameter import Parameter

if TYPE_CHECKING:
    from .._tensor import Tensor
    from ._module import Module

EXTRA_STATE = "_extra_state"


class IncompatibleKeys(NamedTuple):
    """The keys that only the module has, and those that only the state dict has."""

    missing_keys: list[str]
    unexpected_keys: list[str]

    def __repr__(self) -> str:
        if not any(self):
            return "<All keys matched successfully>"
        return f"IncompatibleKeys(missing_keys={self.missing_keys}, unexpected_keys={self.unexpected_keys})"


def _advice(keys: IncompatibleKeys) -> str:
    """The way out of keys that do not match. If one side's have a wrapper's prefix, skipping would load none."""
    missing, unexpected = set(keys.missing_keys), set(map(str, keys.unexpected_keys))
    for owner, longer, shorter, cure in (
        ("state", unexpected, missing, "key.removeprefix({!r})"),
        ("model", missing, unexpected, "{!r} + key"),
    ):
        splits = [(key, end + 1) for key in sorted(longer) for end, letter in enumerate(key) if letter == "."]
        for prefix, count in Counter(key[:end] for key, end in splits if key[end:] in shorter).most_common(1):
            if 2 * count > len(shorter):
                renamed = f"{{{cure.format(prefix)}: value for key, value in state.items()}}"
                return f"the {owner}'s keys have the prefix {prefix!r}, so load {renamed}"
    if any(key.replace("_orig_mod.", "") in missing for key in unexpected):  # a part of the model was compiled
        return "remove the prefix '_orig_mod.' inside the state's keys, with key.replace('_orig_mod.', '')"
    return "strict=False skips them"


def _fault(key: str, target: Tensor, value: Any, assign: bool) -> str | None:
    if not is_tensor(value):
        return f'"{key}" holds a {type(value).__name__}, not a Tensor; wrap it in minigrad.tensor.'
    if value.shape != target.shape and (target.ndim or value.shape != (1,)):  # old files hold a 0-d as (1,)
        return f"size mismatch for {key}: the state has shape {value.shape}, and the model {target.shape}."
    if assign and target.requires_grad and not value.dtype.is_floating_point:
        return f'"{key}" holds {value.dtype}, which cannot be trained; convert it with .float().'
    if not assign:
        with grad_mode(False):
            check_writable(f"load_state_dict, {key}", target, False)
    return None


def load(root: Module, state: Mapping[str, Any], strict: bool, assign: bool) -> IncompatibleKeys:
    """See `Module.load_state_dict`."""
    if not isinstance(state, Mapping):
        raise TypeError(f"load_state_dict: expected a dict of tensors, got {type(state).__name__}; pass a state_dict()")
    places, extras = {}, {}
    for path, module in root.named_modules(remove_duplicate=False):
        places.update({dotted(path, name): (module, name, tensor) for name, tensor in module._own_state()})
        if hasattr(module, "set_extra_state"):
            extras[dotted(path, EXTRA_STATE)] = module
    needed = [key for key, (module, name, _) in places.items() if name not in module._optional_state]
    keys = IncompatibleKeys(
        [key for key in (*needed, *extras) if key not in state],
        [key for key in state if key not in places and key not in extras],
    )
    places = {key: place for key, place in places.items() if key in state}
    faults = [
        f"{label} key(s) in state_dict: {', '.join(map(repr, names))}; {_advice(keys)}."
        for label, names in zip(("Missing", "Unexpected"), keys)
        if strict and names
    ]
    faults += filter(None, [_fault(key, target, state[key], assign) for key, (_, _, target) in places.items()])
    if faults:
        heading = f"Error(s) in loading state_dict for {type(root).__name__}, which is unchanged:"
        raise RuntimeError("\n\t".join([heading, *faults]))

    with grad_mode(False):
        if assign:
            adopted: dict[int, Tensor] = {}  # so that tied weights stay tied
            for key, (module, name, target) in places.items():
                value = state[key]
                if isinstance(target, Parameter):
                    value = value if isinstance(value, Parameter) else Parameter(value, False)
                    value.requires_grad_(target.requires_grad)
                setattr(module, name, adopted.setdefault(id(target), value))
        else:
            # The state may be the model's own memory under other keys, which an earlier write would spoil.
            written = {target._version for _, _, target in places.values()}
            values = {key: state[key].clone() if state[key]._version in written else state[key] for key in places}
            for key, (_, _, target) in places.items():
                target.copy_(values[key].reshape(target.shape))
    for key, module in extras.items():
        if key in state:
            module.set_extra_state(state[key])
    return keys
