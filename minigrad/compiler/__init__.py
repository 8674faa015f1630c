"""`minigrad.compile`: trace a call once, and replay it natively.

The pipeline is `_trace`, `_simplify` and `_fuse`; then a backend plans the memory and runs the program. `_function`
replays the `_cache_entry` whose key (`_signature`), `_guards` and `_inputs` fit, and else traces. While it does,
`_frames` watches the Python, and `_builder` makes a guard for all that it reads.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, Protocol, Self, TypeVar, overload

from .._core import modes
from ..nn._module import Module
from ._function import Compiled, Options
from ..ops._planning.trace import CompileError, Trace
from ._hints import (
    allow_in_graph, assume_constant_result, cudagraph_mark_step_begin, disable, is_dynamo_compiling, is_exporting,
    list_backends, reset,
)  # fmt: skip

__all__ = [
    "CompileError", "allow_in_graph", "assume_constant_result", "compile", "cudagraph_mark_step_begin", "disable",
    "is_compiling", "is_dynamo_compiling", "is_exporting", "list_backends", "reset",
]  # fmt: skip

M = TypeVar("M", bound=Module)
P = ParamSpec("P")
Rest = ParamSpec("Rest")
R = TypeVar("R", covariant=True)

# Whether each mode asks for a CUDA graph or forbids one. With None there is one wherever it is safe and pays.
_MODES = {
    None: None, "default": None, "reduce-overhead": True, "max-autotune": None, "max-autotune-no-cudagraphs": False,
}  # fmt: skip


class _CompiledFunction(Protocol[P, R]):
    """`Compiled` for type checkers: it has the signature of its function, and binds as a method."""

    traces: list[str]

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R: ...
    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Self: ...
    @overload
    def __get__(
        self: _CompiledFunction[Concatenate[Any, Rest], R], instance: object, owner: type | None = None
    ) -> _CompiledFunction[Rest, R]: ...


@overload
def compile(model: M, **options: Any) -> M: ...
@overload
def compile(model: Callable[P, R], **options: Any) -> _CompiledFunction[P, R]: ...
@overload
def compile(model: None = None, **options: Any) -> Callable[[Callable[P, R]], _CompiledFunction[P, R]]: ...
def compile(  # type: ignore[misc]
    model: Any = None, *, fullgraph: bool | None = None, mode: str | None = None, dynamic: bool | None = None,
    backend: str | None = None, disable: bool = False, check: bool = False, max_traces: int = 16,
    options: dict[str, Any] | None = None,
) -> Any:  # fmt: skip
    """A function or a Module with the same results and effects, faster. The function may be a whole training step.

    A call is replayed without its Python only where that is proven to change nothing. Any other call runs eagerly,
    and `traces` says why; with `fullgraph=True` it is a `CompileError`.

    With `check`, nothing is replayed: each call is traced again, and a difference from its first trace is an error.
    After `max_traces` traces, calls that fit none of them run eagerly. On a GPU a trace becomes a CUDA graph where that
    is safe and pays; `mode="reduce-overhead"` warns where it cannot, and "max-autotune-no-cudagraphs" makes none.
    `dynamic`, `backend` and `options` are hints: every shape gets its own trace, and there is one backend.
    """
    if mode not in _MODES:
        raise ValueError(f"compile: mode must be one of {tuple(_MODES)}, got {mode!r}")
    if max_traces < 1:
        raise ValueError(f"compile: max_traces must be at least 1, got {max_traces}")
    if model is None:
        options = {"fullgraph": fullgraph, "mode": mode, "disable": disable, "check": check, "max_traces": max_traces}
        return functools.partial(compile, **options)
    if not callable(model):
        raise TypeError(f"compile: expected a function or a Module, got {type(model).__name__}")
    if disable:
        return model
    capture = _MODES[mode]
    make: Any = _compiled_module if isinstance(model, Module) else Compiled
    return make(model, Options(bool(fullgraph), capture, check, max_traces))


def is_compiling() -> bool:
    """Whether this thread is tracing a call."""
    return any(isinstance(mode, Trace) for mode in modes.dispatch_modes)


def _compiled_module(module: Module, options: Options) -> Module:
    """An instance of a subclass that shares the module's `__dict__`, and so has its methods and `state_dict` keys."""
    original, compiled = type(module), Compiled(module, options)
    members = {
        "__module__": original.__module__, "__slots__": (), "_orig_mod": property(lambda self: module),
        "compiled": property(lambda self: compiled), "__call__": staticmethod(compiled),
        "__new__": lambda cls, *args, **kwargs: original(*args, **kwargs),  # as a slice of a Sequential calls it
        "__reduce_ex__": lambda self, protocol: (_compiled_module, (module, options)),
    }  # fmt: skip
    wrapper: Module = object.__new__(type(original.__name__, (original,), members))
    object.__setattr__(wrapper, "__dict__", vars(module))
    return wrapper
