"""The base class of every layer and model."""

from __future__ import annotations

import functools
import operator
import sys
import textwrap
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn, Self

from .._base import dtypes
from .._base.devices import DeviceLike
from .._base.errors import AnomalyError, DTypeError, type_name
from .._base.hooks import RemovableHandle
from .._base.unread import RefusesUnread, refuse_unread
from .._core import assume, grad_mode
from .._core.places import add_line, here
from .._tensor import Tensor
from ..ops._conversion import memory_format, read_destination
from ._backward_hooks import HookedCall
from ._loading import EXTRA_STATE, IncompatibleKeys, load, load_own
from ._members import BUFFER, MODULE, PARAMETER, Members, dotted, hooks_of, present
from .parameter import Buffer, Parameter


def _table(kind: str) -> Any:
    """The property for a module's members of one kind."""

    def replace(module: Module, members: Mapping[str, Any]) -> None:
        members, table = dict(members), Members(module, kind)  # a copy, since they may be this very table
        for name in table:
            del table[name]
        table.update(members)

    return property(lambda module: Members(module, kind), replace)


_CALL_WRAPPERS = "_backward_hooks", "_backward_pre_hooks", "_compiled_call_impl"


def _rare_hooks(name: str) -> Any:
    """A table of hooks that is made on first use, so that most modules, and the guards of a trace, do without it."""

    def make(module: Module) -> dict[Any, Any]:
        setattr(module, name, {})
        return vars(module)[name]

    return functools.cached_property(make)


class _NoTorchScript:
    """`jit.script` gives a module back as it is, and then programs ask it to `save`. It still has no such attribute."""

    def __get__(self, module: Any, owner: type) -> NoReturn:
        raise AttributeError(
            f"{owner.__name__!r} object has no attribute 'save': minigrad has no TorchScript files; "
            "use save(model.state_dict(), path), or onnx.export"
        )


class Module(RefusesUnread):
    """A function with state. Assign its parameters and submodules in `__init__`, and define `forward`."""

    training: bool
    _kinds: dict[str, str]
    _unsaved_buffers: set[str]
    _forward_pre_hooks: dict[Any, tuple[Callable[..., Any], bool]]
    _forward_hooks: dict[Any, tuple[Callable[..., Any], bool, bool]]
    _optional_state: ClassVar[tuple[str, ...]] = ()  # members that a state dict may lack
    _version: ClassVar[int] = 1  # of the layout of its state: `_load_from_state_dict` is told the saved one
    _unread: ClassVar[Mapping[str, str]] = {
        **dict.fromkeys(["_call_impl", "_wrapped_call_impl"], "override __call__ or forward"),
        "_named_members": "override named_parameters or named_buffers",
    }
    _compiled_call_impl: Callable[..., Any] | None = None
    _wraps_calls: Any = None  # set for good with any of `_CALL_WRAPPERS`, so that a plain call asks only this
    call_super_init = False  # whether `__init__` goes on to the next base class

    def __init__(self) -> None:
        vars(self).update(training=True, _kinds={}, _unsaved_buffers=set(), _forward_pre_hooks={}, _forward_hooks={})
        if self.call_super_init:
            super().__init__()

    # Calling

    if TYPE_CHECKING:  # subclasses choose their own arguments, and members are registered by name
        forward: Callable[..., Any]

        def __getattr__(self, name: str) -> Any: ...
    else:
        save = _NoTorchScript()

        def forward(self, *args: Any, **kwargs: Any) -> Any:
            """What the module computes. Call the module itself, so that its hooks run."""
            raise NotImplementedError(f'Module [{type(self).__name__}] is missing the required "forward" function')

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        try:
            if self._forward_pre_hooks or self._forward_hooks or self._wraps_calls:
                return (self._compiled_call_impl or self._call_with_hooks)(*args, **kwargs)
            if kwargs or len(args) != 1:
                return self.forward(*args, **kwargs)
            return self.forward(args[0])  # Python makes a call without * much more quickly
        except AttributeError as error:  # explained afterwards, since checking every argument first would cost time
            name = type(self).__name__
            if error.name == "_forward_pre_hooks":
                raise AttributeError(f"{name}.__init__ must call super().__init__()") from None
            if error.name == "_array":
                got = type_name(error.obj)
                raise TypeError(f"{name}: expected a Tensor, got {got}; wrap data with minigrad.tensor") from error
            raise
        except Exception:  # with a name here, the error would be in a cycle once `here` has read this frame
            _name_layer(sys.exception(), self, [*args, *kwargs.values()])
            raise

    def _call_with_hooks(self, /, *args: Any, **kwargs: Any) -> Any:
        out, waiting, backward = None, None, None
        try:
            for hook, with_kwargs in list(self._forward_pre_hooks.values()):  # a hook may remove itself
                changed = hook(self, args, kwargs) if with_kwargs else hook(self, args)
                if changed is not None and with_kwargs:
                    args, kwargs = changed
                elif changed is not None:
                    args = changed if isinstance(changed, tuple) else (changed,)
            if self._wraps_calls:
                assume("a module's backward hooks", self._backward_hook_lists)
                if any(hooks := self._backward_hook_lists()):
                    backward, given = HookedCall(self, *hooks), args
                    args = backward.arguments(given)
            out = self.forward(*args, **kwargs)
            for original, copy in zip(given, args) if backward else ():
                if copy is not original and copy._version.count:  # `forward` works in place
                    original.copy_(copy)
            waiting = iter(list(self._forward_hooks.values()))
            for hook, with_kwargs, _ in waiting:
                changed = hook(self, args, kwargs, out) if with_kwargs else hook(self, args, out)
                out = out if changed is None else changed
        except Exception:
            for hook, with_kwargs, always_call in waiting or list(self._forward_hooks.values()):
                if always_call and with_kwargs:
                    hook(self, args, kwargs, out)
                elif always_call:
                    hook(self, args, out)
            raise
        return backward.results(out) if backward else out

    def _backward_hook_lists(self) -> tuple[list[Any], list[Any]]:
        return hooks_of(self, "_backward_pre_hooks"), hooks_of(self, "_backward_hooks")

    def compile(self, **options: Any) -> None:
        """From now on, have calls of this module go through `minigrad.compile`. Its copies are not compiled."""
        from ..compiler import compile  # which imports this file

        self._compiled_call_impl = compile(self._call_with_hooks, **options)

    def register_forward_pre_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False
    ) -> RemovableHandle:
        """Call `hook(module, args)` before `forward`. What it returns, unless None, replaces the arguments."""
        return _add_hook(self._forward_pre_hooks, (hook, with_kwargs), prepend)

    def register_forward_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False, always_call: bool = False
    ) -> RemovableHandle:
        """Call `hook(module, args, output)` after `forward`. What it returns, unless None, replaces the output."""
        return _add_hook(self._forward_hooks, (hook, with_kwargs, always_call), prepend)

    _backward_hooks, _backward_pre_hooks = _rare_hooks("_backward_hooks"), _rare_hooks("_backward_pre_hooks")

    def register_full_backward_pre_hook(self, hook: Callable[..., Any], prepend: bool = False) -> RemovableHandle:
        """Call `hook(module, grad_output)` with the results' gradients. What it returns, unless None, replaces them."""
        return _add_hook(self._backward_pre_hooks, hook, prepend)

    def register_full_backward_hook(self, hook: Callable[..., Any], prepend: bool = False) -> RemovableHandle:
        """Call `hook(module, grad_input, grad_output)` with the gradients of the positional arguments and the results.

        What it returns, unless None, replaces `grad_input`.
        """
        return _add_hook(self._backward_hooks, hook, prepend)

    def register_backward_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """`register_full_backward_hook`. In PyTorch its `grad_input` is that of the module's last op."""
        return self.register_full_backward_hook(hook)

    # Registering members

    _parameters, _buffers, _modules = _table(PARAMETER), _table(BUFFER), _table(MODULE)

    @property
    def _non_persistent_buffers_set(self) -> set[str]:
        return self._unsaved_buffers

    @_non_persistent_buffers_set.setter
    def _non_persistent_buffers_set(self, names: set[str]) -> None:
        self._unsaved_buffers = names

    def __setattr__(self, name: str, value: Any) -> None:
        kind = before = vars(self).get("_kinds", {}).get(name)
        if isinstance(value, Parameter):
            kind = PARAMETER
        elif kind != PARAMETER and isinstance(value, Module | Buffer):
            kind = MODULE if isinstance(value, Module) else BUFFER
        if kind is None:
            if name in self._unread:
                refuse_unread(type(self), name, value)
            elif name in _CALL_WRAPPERS and value is not None:
                self._wraps_calls = True
            object.__setattr__(self, name, value)
            return
        if kind != before or kind == MODULE:
            self._register(kind, name, value, replace=True)
        if kind == PARAMETER:  # through the public methods, which a subclass may override
            self.register_parameter(name, value)
        elif kind == BUFFER:
            persistent = value.persistent if isinstance(value, Buffer) else name not in self._unsaved_buffers
            self.register_buffer(name, value, *([] if persistent else [False]))

    def __delattr__(self, name: str) -> None:
        object.__delattr__(self, name)
        self._kinds.pop(name, None)
        self._unsaved_buffers.discard(name)

    def __getstate__(self) -> dict[str, Any]:
        state = dict(vars(self))  # a copy, since overrides delete from it
        state.pop("_compiled_call_impl", None)
        for hook, _ in state.get("_forward_pre_hooks", {}).values():
            if name := getattr(hook, "_weight_name", None):  # a copy cannot take its graph, and a call makes it anew
                state[name] = state[name].detach()
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_kinds" not in state:
            raise TypeError(f"{type(self).__name__}: PyTorch pickled this module; write it with torch.save instead")
        # A shallow copy has attributes of its own, so it needs its own account of them.
        vars(self).update(state, _kinds=dict(state["_kinds"]), _unsaved_buffers=set(state["_unsaved_buffers"]))

    def _register(self, kind: str, name: str, value: Any, replace: bool = False) -> None:
        if "_kinds" not in vars(self):
            raise AttributeError(f"cannot assign {kind} {name!r} before Module.__init__(); call super().__init__()")
        if not isinstance(name, str):
            raise TypeError(f"a {kind} name must be a string, got {type_name(name)}")
        if not name or "." in name:
            raise KeyError(f"a {kind} name cannot be empty or contain '.', got {name!r}")
        if not replace and self._kinds.get(name) != kind and hasattr(self, name):
            raise KeyError(f"attribute {name!r} already exists; delete it, or choose another name for the {kind}")
        expected = {PARAMETER: Parameter, BUFFER: Tensor, MODULE: Module}[kind]
        if value is not None and not isinstance(value, expected):
            raise TypeError(
                f"cannot assign a {type(value).__name__} as {kind} {name!r}: expected a {expected.__name__} or None"
            )
        Members(self, kind)[name] = value

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        """Add a parameter, or with None keep its name free."""
        self._register(PARAMETER, name, param)

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """Add a tensor that moves with the module but is not trained. If `persistent`, it is in the state dict."""
        self._register(BUFFER, name, tensor)
        if persistent:
            self._unsaved_buffers.discard(name)
        else:
            self._unsaved_buffers.add(name)

    def add_module(self, name: str, module: Module | None) -> None:
        """Add a child."""
        self._register(MODULE, name, module)

    register_module = add_module

    # Finding members

    def _find(self, target: str, kind: str) -> Any:
        path, _, name = target.rpartition(".")
        owner = self.get_submodule(path)
        if owner._kinds.get(name) != kind:
            raise AttributeError(f"{type(owner).__name__} has no {kind} {name!r}")
        return getattr(owner, name)

    def get_submodule(self, target: str) -> Module:
        """The module at a dotted path."""
        return self._find(target, MODULE) if target else self

    def set_submodule(self, target: str, module: Module, strict: bool = False) -> None:
        """Put a module at a dotted path. With `strict`, one must be there already."""
        if not target or not isinstance(module, Module):
            raise ValueError(f"set_submodule: expected a path and a Module, got {target!r} and {type_name(module)}")
        path, _, name = target.rpartition(".")
        owner = self.get_submodule(path)
        if strict or hasattr(owner, name):
            owner.get_submodule(name)
        setattr(owner, name, module)

    def get_parameter(self, target: str) -> Parameter:
        """The parameter at a dotted path."""
        return self._find(target, PARAMETER)

    def get_buffer(self, target: str) -> Tensor:
        """The buffer at a dotted path."""
        return self._find(target, BUFFER)

    def named_modules(
        self, memo: set[Module] | None = None, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Module]]:
        """This module and all below it, with their dotted paths. Those in `memo` are left out."""
        memo = set() if memo is None else memo
        if self not in memo:
            if remove_duplicate:
                memo.add(self)
            yield prefix, self
            for name, child in present(vars(self), MODULE):
                yield from child.named_modules(memo, f"{prefix}.{name}" if prefix else name, remove_duplicate)

    def _named(self, kind: str, prefix: str, recurse: bool, remove_duplicate: bool) -> Iterator[tuple[str, Any]]:
        seen = set()
        for path, module in self.named_modules(None, prefix, remove_duplicate) if recurse else [(prefix, self)]:
            for name, member in present(vars(module), kind):
                if not remove_duplicate or id(member) not in seen:
                    seen.add(id(member))
                    yield dotted(path, name), member

    def named_children(self) -> Iterator[tuple[str, Module]]:
        """The modules directly below this one, with their names."""
        return self._named(MODULE, "", False, True)

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        """The parameters, with their dotted paths."""
        return self._named(PARAMETER, prefix, recurse, remove_duplicate)

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        """The buffers, with their dotted paths."""
        return self._named(BUFFER, prefix, recurse, remove_duplicate)

    def modules(self) -> Iterator[Module]:
        """This module and all below it, once each."""
        return (module for _, module in self.named_modules())

    def children(self) -> Iterator[Module]:
        """The modules directly below this one, once each."""
        return (child for _, child in self.named_children())

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        """The parameters, once each."""
        return (parameter for _, parameter in self.named_parameters(recurse=recurse))

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        """The buffers, once each."""
        return (buffer for _, buffer in self.named_buffers(recurse=recurse))

    # State

    _state_dict_pre_hooks, _state_dict_hooks = _rare_hooks("_state_dict_pre_hooks"), _rare_hooks("_state_dict_hooks")
    _load_state_dict_pre_hooks = _rare_hooks("_load_state_dict_pre_hooks")
    _load_state_dict_post_hooks = _rare_hooks("_load_state_dict_post_hooks")

    def register_state_dict_pre_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Call `hook(module, prefix, keep_vars)` before `state_dict` reads this module."""
        return RemovableHandle(self._state_dict_pre_hooks, hook)

    def register_state_dict_post_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Call `hook(module, state_dict, prefix, local_metadata)` afterwards. It may change the dict."""
        return RemovableHandle(self._state_dict_hooks, hook)

    def register_load_state_dict_pre_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Call `hook(module, state_dict, prefix, local_metadata, strict, missing, unexpected, errors)` first."""
        return RemovableHandle(self._load_state_dict_pre_hooks, hook)

    def register_load_state_dict_post_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Call `hook(module, incompatible_keys)` once this module and its children are loaded. It may drop keys."""
        return RemovableHandle(self._load_state_dict_post_hooks, hook)

    _register_state_dict_hook = register_state_dict_post_hook  # programs use these two older names

    def _register_load_state_dict_pre_hook(self, hook: Any, with_module: bool = False) -> RemovableHandle:
        return self.register_load_state_dict_pre_hook(hook if with_module else functools.partial(_without_module, hook))

    def _own_state(self) -> list[tuple[str, Tensor]]:
        buffers = [(name, buffer) for name, buffer in self._buffers.present() if name not in self._unsaved_buffers]
        return self._parameters.present() + buffers

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        """Add this module's own state, without its children's. A subclass may override it."""
        for name, tensor in self._own_state():
            destination[prefix + name] = tensor if keep_vars else tensor.detach()
        if hasattr(self, "get_extra_state"):
            destination[prefix + EXTRA_STATE] = self.get_extra_state()

    def _load_from_state_dict(
        self, state_dict: dict[str, Any], prefix: str, local_metadata: dict[str, Any], strict: bool,
        missing_keys: list[str], unexpected_keys: list[str], error_msgs: list[str],
    ) -> None:  # fmt: skip
        """Load this module's own state, and add to the three lists. An override may change `state_dict` first."""
        for load_part in *hooks_of(self, "_load_state_dict_pre_hooks"), load_own:
            load_part(self, state_dict, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs)

    def state_dict(
        self, *, destination: dict[str, Any] | None = None, prefix: str = "", keep_vars: bool = False
    ) -> dict[str, Any]:
        """The parameters and persistent buffers by dotted path. They share memory with the module."""
        state: Any = destination
        if state is None:
            state = OrderedDict()
            state._metadata = OrderedDict()
        metadata = {"version": self._version}
        if hasattr(state, "_metadata"):
            state._metadata[prefix[:-1]] = metadata
        for hook in hooks_of(self, "_state_dict_pre_hooks"):
            hook(self, prefix, keep_vars)
        self._save_to_state_dict(state, prefix, keep_vars)
        for name, child in self._modules.present():
            child.state_dict(destination=state, prefix=f"{prefix}{name}.", keep_vars=keep_vars)
        for hook in hooks_of(self, "_state_dict_hooks"):
            if (changed := hook(self, state, prefix, metadata)) is not None:
                state = changed
        return state

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> IncompatibleKeys:
        """Copy in the tensors of a state dict, or with `assign` adopt them. If any is refused, nothing changes."""
        return load(self, state_dict, strict, assign, Module._load_from_state_dict)

    # Changing every member

    def apply(self, fn: Callable[[Module], object]) -> Self:
        """Call `fn` on every module, children first."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    def train(self, mode: bool = True) -> Self:
        """Set `training` here and below. Dropout and batch norm read it."""
        if not isinstance(mode, bool):
            raise ValueError(f"train: the mode must be True or False, got {type_name(mode)}")
        self.training = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self) -> Self:
        """`train(False)`."""
        return self.train(False)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Freeze or unfreeze every parameter."""
        for parameter in self.parameters():
            parameter.requires_grad_(requires_grad)
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Forget the gradients of the parameters, or fill them with zeros."""
        for parameter in self.parameters():
            if parameter._grad is not None:
                parameter._grad = None if set_to_none else parameter._grad.detach_().zero_()

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        for child in self.children() if recurse else ():
            child._apply(fn)
        with grad_mode(False):
            for _, parameter in self._parameters.present():  # in place, so that ties and optimizers still hold
                data, grad = fn(parameter), None if parameter.grad is None else fn(parameter.grad)
                parameter.data, parameter.grad = data, grad
        self._buffers.update({name: fn(buffer) for name, buffer in self._buffers.present()})
        return self

    def to(
        self, *args: Any, device: DeviceLike | None = None, dtype: dtypes.dtype | None = None,
        non_blocking: bool = False, memory_format: memory_format | None = None,
    ) -> Self:  # fmt: skip
        """Move the parameters and buffers to a device, and cast the floating-point and complex ones, in place."""
        device, dtype = read_destination(args, device, dtype)
        if dtype is not None and not dtypes.as_dtype(dtype)._differentiable:
            raise DTypeError(f"Module.to: expected a floating-point or complex dtype, got {dtype}")

        def convert(x: Tensor) -> Tensor:
            keeps = not x.dtype._differentiable or (x.dtype.is_complex and dtype and not dtype.is_complex)
            return x.to(device=device, dtype=None if keeps else dtype)  # a real dtype would drop imaginary parts

        return self._apply(convert)

    def type(self, dst_type: dtypes.dtype) -> Self:
        """Cast every parameter and buffer, integer ones too."""
        return self._apply(operator.methodcaller("type", dst_type))

    def share_memory(self) -> Self:
        """Move the parameters and buffers to memory that child processes share."""
        for tensor in *self.parameters(), *self.buffers():
            tensor.share_memory_()
        return self

    def to_empty(self, *, device: DeviceLike | None, recurse: bool = True) -> Self:
        """Give the parameters and buffers new memory on a device, without their values."""
        return self._apply(lambda x: x.new_empty(x.shape, device=device or x.device), recurse)

    # As in PyTorch, these do not go through an override of `to`, which may well call them.

    def cuda(self, device: DeviceLike | None = None) -> Self:
        """`to("cuda")`, or to the card given."""
        return Module.to(self, "cuda" if device is None else device)

    def cpu(self) -> Self:
        """`to("cpu")`."""
        return Module.to(self, "cpu")

    def half(self) -> Self:
        """`to(float16)`."""
        return Module.to(self, dtypes.float16)

    def bfloat16(self) -> Self:
        """`to(bfloat16)`."""
        return Module.to(self, dtypes.bfloat16)

    def float(self) -> Self:
        """`to(float32)`."""
        return Module.to(self, dtypes.float32)

    def double(self) -> Self:
        """`to(float64)`."""
        return Module.to(self, dtypes.float64)

    # Printing

    def extra_repr(self) -> str:
        """The settings that `repr` shows between the parentheses."""
        return ""

    def _get_name(self) -> str:
        return type(self).__name__

    def _child_lines(self) -> list[str]:
        return [f"({name}): {child!r}" for name, child in self._modules.items()]

    def __repr__(self) -> str:
        settings, children = self.extra_repr(), self._child_lines()
        if children or "\n" in settings:
            settings = "\n" + textwrap.indent("\n".join(filter(None, [settings, *children])), "  ") + "\n"
        return f"{self._get_name()}({settings})"


def _name_layer(error: Any, module: Module, arguments: list[Any]) -> None:
    """Tell an error which layer it came from, and what tensors that had. Only the innermost layer does."""
    if "_layer" in vars(error) or isinstance(error, AnomalyError | RecursionError):
        return
    vars(error)["_layer"] = line = f"in {here().layer()}"
    for title, items in ("given", arguments), ("its weight is", [vars(module).get("weight")]):
        tensors = [f"{x.dtype} {x.shape} on {x.device}" for x in items if isinstance(x, Tensor)]
        line += f"; {title} {', '.join(tensors)}".replace("minigrad.", "") if tensors else ""
    add_line(error, line)


def _without_module(hook: Callable[..., Any], module: Module, *arguments: Any) -> None:
    hook(*arguments)


def _add_hook(hooks: dict[Any, Any], entry: Any, prepend: bool) -> RemovableHandle:
    earlier = list(hooks)
    handle = RemovableHandle(hooks, entry)
    if prepend:
        hooks.update({key: hooks.pop(key) for key in earlier})
    return handle
