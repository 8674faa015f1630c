"""Loading a state dict into a module: all of it, or if any part is refused none."""

from __future__ import annotations

import contextlib
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from .._base.errors import type_name
from .._core import check_writable, grad_mode, is_tensor
from ._members import hooks_of
from .parameter import Parameter

if TYPE_CHECKING:
    from .._tensor import Tensor
    from ._module import Module

EXTRA_STATE = "_extra_state"
_ASSIGN = "assign_to_params_buffers"  # where in its metadata PyTorch tells a module of `assign`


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
        return f'"{key}" holds a {type_name(value)}, not a Tensor; wrap it in minigrad.tensor.'
    if value.shape != target.shape and (target.ndim or value.shape != (1,)):  # old files hold a 0-d as (1,)
        return f"size mismatch for {key}: the state has shape {value.shape}, and the model {target.shape}."
    if not assign and value._is_sparse is not target._is_sparse:
        return f'"{key}" is {value.layout}, but the model has {target.layout}; use to_dense() or to_sparse().'
    if assign and target.requires_grad and not value.dtype._differentiable:
        return f'"{key}" holds {value.dtype}, which cannot be trained; convert it with .float().'
    if not assign:
        with grad_mode(False):
            check_writable(f"load_state_dict, {key}", target, False)
    return None


def _check_own(
    module: Module, state: Mapping[str, Any], prefix: str, metadata: dict[str, Any], strict: bool, missing: list[str],
    unexpected: list[str], faults: list[str],
) -> dict[str, Tensor]:  # fmt: skip
    """Note what is wrong with a module's own part of the state. Gives those of its tensors that can be loaded."""
    own, fitting = dict(module._own_state()), {}
    for name, target in own.items():
        if (key := prefix + name) in state:
            if fault := _fault(key, target, state[key], metadata.get(_ASSIGN, False)):
                faults.append(fault)
            else:
                fitting[name] = target
    if strict:
        names = [*own, EXTRA_STATE] if hasattr(module, "set_extra_state") else list(own)
        missing += [
            prefix + name for name in names if prefix + name not in state and name not in module._optional_state
        ]
        known = {*names, *[f"{name}." for name, _ in module._modules.present()]}
        unexpected += [key for key in state if str(key).startswith(prefix) and _step(key, prefix) not in known]
    return fitting


def load_own(module: Module, state: Mapping[str, Any], prefix: str, metadata: dict[str, Any], *reports: Any) -> None:
    """See `Module._load_from_state_dict`."""
    with grad_mode(False):
        for name, target in _check_own(module, state, prefix, metadata, *reports).items():
            value = state[prefix + name]
            if not metadata.get(_ASSIGN):
                target.copy_(value if target.ndim else value.reshape(()))
                continue
            if isinstance(target, Parameter):
                value = value if isinstance(value, Parameter) else Parameter(value, False)
                value.requires_grad_(target.requires_grad)
            setattr(module, name, value)
    if hasattr(module, "set_extra_state") and prefix + EXTRA_STATE in state:
        module.set_extra_state(state[prefix + EXTRA_STATE])


def _step(key: Any, prefix: str) -> str:
    """The part of a key that follows the prefix: "weight", or for a child's "body."."""
    return "".join(str(key)[len(prefix) :].partition(".")[:2])


def _parts(
    module: Module, state: dict[str, Any], prefix: str = "", finish: Callable[[Module], None] | None = None
) -> Iterator[tuple[Module, dict[str, Any], str]]:
    """Each module with its keys and their prefix. A child's keys are chosen after its parent could change them."""
    yield module, state, prefix
    below: defaultdict[str, dict[str, Any]] = defaultdict(dict)
    for key, value in state.items():
        if str(key).startswith(prefix):
            below[_step(key, prefix)][key] = value
    for name, child in module._modules.present():
        yield from _parts(child, below[f"{name}."], f"{prefix}{name}.", finish)
    if finish:
        finish(module)


@contextlib.contextmanager
def _undone_on_failure(modules: list[Module]) -> Iterator[None]:
    """Puts back the modules' attributes and the values of their tensors."""
    tables: list[Any] = [(table, table.copy()) for m in modules for table in (vars(m), m._kinds, m._unsaved_buffers)]
    tensors = {x: x.detach() for m in modules for _, x in m._parameters.present() + m._buffers.present()}
    copies = [(x, type(x), memory, memory._version.count, memory.clone()) for x, memory in tensors.items()]
    try:
        yield
    except BaseException:
        for table, before in tables:
            table.clear()
            table.update(before)
        for x, cls, memory, count, values in copies:
            x.__class__ = cls  # loading gives a lazy layer's tensors their shape and their class
            if x._version is not memory._version:
                x.data = memory
            if memory._version.count != count:
                memory.copy_(values)
        raise


def load(root: Module, state: Mapping[str, Any], strict: bool, assign: bool, plain: Any) -> IncompatibleKeys:
    """See `Module.load_state_dict`. `plain` is the `_load_from_state_dict` of a module that does not override it."""
    if not isinstance(state, Mapping):
        raise TypeError(f"load_state_dict: expected a dict of tensors, got {type_name(state)}; pass a state_dict()")
    modules = [module for module, _, _ in _parts(root, {})]
    places = [(module, name, x) for module in modules for name, x in module._own_state()]
    # The state may be the model's own memory under other keys, which an earlier write would spoil.
    written = set() if assign else {x._version for _, _, x in places}
    values = {key: x.detach().clone() if is_tensor(x) and x._version in written else x for key, x in state.items()}
    metadata = getattr(state, "_metadata", None) or {}

    def visit(action: Callable[..., object]) -> IncompatibleKeys:
        keys, faults = IncompatibleKeys([], []), list[str]()

        def finish(module: Module) -> None:
            for hook in hooks_of(module, "_load_state_dict_post_hooks"):
                hook(module, keys)

        for module, part, prefix in _parts(root, OrderedDict(values), "", finish):
            local = dict(metadata.get(prefix[:-1], {}), **({_ASSIGN: True} if assign else {}))
            action(module, part, prefix, local, True, *keys, faults)
        faults[:0] = [
            f"{label} key(s) in state_dict: {', '.join(map(repr, names))}; {_advice(keys)}."
            for label, names in zip(("Missing", "Unexpected"), keys)
            if strict and names
        ]
        if faults:
            heading = f"Error(s) in loading state_dict for {type(root).__name__}, which is unchanged:"
            raise RuntimeError("\n\t".join([heading, *faults]))
        return keys

    # What a user's code will refuse cannot be checked beforehand, so only then is a copy of the model needed.
    runs_user_code = any(
        getattr(module._load_from_state_dict, "__func__", None) is not plain
        or hasattr(module, "set_extra_state")
        or hooks_of(module, "_load_state_dict_pre_hooks") + hooks_of(module, "_load_state_dict_post_hooks")
        for module in modules
    )
    if not runs_user_code:
        visit(_check_own)
    with _undone_on_failure(modules if runs_user_code else []):
        keys = visit(lambda module, *arguments: module._load_from_state_dict(*arguments))
    adopted: dict[Tensor, Tensor] = {}  # so that tied weights stay tied
    for module, name, before in places if assign else ():
        if is_tensor(after := getattr(module, name, None)) and after is not before:
            setattr(module, name, adopted.setdefault(before, after))
    return keys
