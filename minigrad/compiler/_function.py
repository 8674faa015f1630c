"""A compiled function: it replays a trace that applies, and else runs the original and traces it."""

from __future__ import annotations

import functools
import inspect
import operator
import types
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from .._base.caller import warn
from .._base.pytree import Structure, flatten
from .._core import modes
from .._core.engine import accumulating
from .._tensor import Tensor
from ..ops._planning.trace import CompileError, Trace
from ._builder import GuardBuilder
from ._cache_entry import CacheEntry
from ._check import compare, fingerprint
from ._effects import carried_slots, drop_guards, side_effects
from ._frames import Monitor
from ._inputs import TracedInputs, containers_in
from ._readings import with_readings
from ._signature import CacheKey, current_modes, describe_miss, is_state, signature

_TRIES = 3  # so many calls in a row may fail to be traced before we give up, as lazy initialisation stops sooner
_CALLS_PER_TRACE = 100  # so many calls earn one more trace, so that a long run never uses its traces up
_CYCLE = "arguments that contain themselves"


class Options(NamedTuple):
    """See `compile`."""

    fullgraph: bool
    capture: bool | None
    check: bool
    max_traces: int


class Compiled:
    """What `compile` makes of a function. `traces` says why each of the last 100 traces was made, or failed."""

    def __init__(self, function: Callable[..., Any], options: Options) -> None:
        if inspect.isroutine(function):
            functools.update_wrapper(self, function, updated=())
        self.__wrapped__, self._options = function, options
        self.traces: list[str] = []
        self._cache: list[CacheEntry] = []  # the last used first
        self._credit = options.max_traces * _CALLS_PER_TRACE
        self._failures: dict[Any, tuple[int, str]] = {}  # by key: the calls since a trace of it worked, and why
        self._warned: set[str] = set()
        self._is_method = type(function) is types.FunctionType and function.__code__.co_varnames[:1] == ("self",)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if modes.dispatch_modes or modes.transforms:
            return self.__wrapped__(*args, **kwargs)
        try:
            arguments, structure = self._flatten(args, kwargs)
        except RecursionError:  # as for a tree whose nodes know their parents
            arguments, structure = [_CYCLE], None
        key = current_modes(), structure, bool(kwargs), signature(arguments)  # equal to a CacheKey, and quicker to make
        call = functools.partial(operator.call, self.__wrapped__, *args, **kwargs)  # a partial would merge with ours
        self._credit += 1
        for entry in self._cache:
            if entry.key == key and type(matched := entry.match(arguments)) is tuple:
                if entry is not self._cache[0]:
                    self._cache = [entry, *[other for other in self._cache if other is not entry]]
                if self._options.check:
                    return self._trace(call, CacheKey(*key), expected=entry)
                if self._failures:
                    self._failures.pop(key, None)
                if not entry.accumulates:
                    return entry.replay(*matched, call)
                with accumulating:  # other threads may be adding to the same gradients
                    if type(matched := entry.matcher.match(arguments)) is tuple:
                        return entry.replay(*matched, call)
                return call()
        return self._cache_miss(call, CacheKey(*key), arguments)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        binds = instance is not None and type(self.__wrapped__) in (types.FunctionType, Compiled)
        return types.MethodType(self, instance) if binds else self

    def __reduce__(self) -> tuple[Any, ...]:
        return Compiled, (self.__wrapped__, self._options)  # a copy starts with no traces

    def graph(self) -> str:
        """The steps that the latest trace replays, after simplifying and fusing: a line for each."""
        return self._latest("graph").program.executable.graph()

    def source(self) -> str:
        """The C or CUDA that was generated for the latest trace. It is empty if there is no compiler."""
        return self._latest("source").program.executable.replay.source

    def _latest(self, name: str) -> CacheEntry:
        if not self._cache:
            raise CompileError(f"{name}: there is no trace; call the function a few times, and then see its `traces`")
        return self._cache[0]

    def _flatten(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[list[Any], Structure]:
        keep_whole = (lambda x: x is args[0] or is_state(x)) if self._is_method and args else is_state
        return flatten((args, kwargs) if kwargs else args, keep_whole)

    def _cache_miss(self, call: functools.partial[Any], key: CacheKey, arguments: list[Any]) -> Any:
        failures, why = self._failures.get(key, (0, ""))
        # What stopped a trace may pass, as a warm-up does. So try again, at ever longer intervals.
        is_due = failures < _TRIES or (failures >= 64 and failures.bit_count() == 1) or self._options.fullgraph
        if is_due and self._credit >= _CALLS_PER_TRACE:
            self._note(why if failures else self._miss_reason(key, arguments))
            self._credit = min(self._credit, self._options.max_traces * _CALLS_PER_TRACE) - _CALLS_PER_TRACE
            return self._trace(call, key)
        if failures:
            self._failures[key] = failures + 1, why
        else:
            reasons = "".join(f"\n  {line}" for line in [*self.traces[-3:], self._miss_reason(key, arguments)])
            self._warn_once(
                f"after {self._options.max_traces} traces, calls that fit none of them run eagerly",
                f". Pass a number that keeps changing as a 0-d tensor, pad the shapes, or raise max_traces.{reasons}",
            )
        return call()

    def _miss_reason(self, key: CacheKey, arguments: list[Any]) -> str:
        for entry in self._cache:
            if entry.key == key:
                return next(entry.guards.changes(), None) or str(entry.match(arguments))
        keys = [entry.key for entry in self._cache] or list(self._failures)
        return describe_miss(key, keys) if keys else "the first call"

    def _note(self, line: str) -> None:
        self.traces = [*self.traces[-99:], line]

    def _warn_once(self, kind: str, details: str) -> None:
        if kind not in self._warned:
            self._warned.add(kind)
            warn(f"compile: {kind}{details}")

    def _trace(self, call: functools.partial[Any], key: CacheKey, expected: CacheEntry | None = None) -> Any:
        """Make the call, once. If a replay would do the same, cache its trace, or compare it with `expected`."""
        if key.structure is None:
            self._fail(key, f"{_CYCLE} cannot be traced; pass their tensors", None)
            return call()
        args, kwargs = call.args[1:], call.keywords
        arguments, structure = self._flatten(args, kwargs)
        containers = containers_in([*args, *kwargs.values()], {id(x) for x in arguments})[1:]
        trace, builder = Trace(self._options.fullgraph), GuardBuilder([x for x in arguments if isinstance(x, Tensor)])
        monitor = Monitor(trace, builder, containers)
        with trace:
            if any(isinstance(x, np.ndarray) for x in arguments):
                trace.refuse("a NumPy array as an argument", "pass minigrad.from_numpy(array)")
            for name, root in self._roots(arguments, structure):
                monitor.guarded(builder.reach if type(root) is types.SimpleNamespace else builder.take, root, name)
            returned = call() if trace.refusal else monitor.watch(call)

        # The call has run, and an error now would lose its result. So only `fullgraph=True` makes it one.
        entry, effect = None, None
        try:
            leaves, structure_now = self._flatten(args, kwargs)
            now = [*leaves, *containers_in([*args, *kwargs.values()], {id(x) for x in leaves})[1:]]
            if structure_now != structure or any(map(operator.is_not, [*arguments, *containers], now)):
                trace.refuse("a change to a list, a dict or a dataclass among the arguments", "return a new one")
            if trace.failed_ops:
                trace.refuse("catching the error of an op", "catch it outside the compiled function")
            if not trace.refusal:
                carried = carried_slots(trace, builder.guards)
                effect = next(side_effects(trace, builder, carried, key.modes), None)
                if not effect:
                    drop_guards(builder, carried)
                    inputs = TracedInputs(arguments, containers, carried, builder.guards, builder.before)
                    results = with_readings(trace, returned, monitor.returned, set())
                    entry = CacheEntry(key, trace, inputs, results, self._options.capture)
        except Exception as error:
            trace.refusal = trace.refusal or f"what the call returns or stores cannot be traced: {error!r}"
        if not entry:
            self._fail(key, trace.refusal, effect)
        elif expected:
            compare(expected.fingerprint, fingerprint(trace, entry), trace)
        else:
            entry.fingerprint = fingerprint(trace, entry) if self._options.check else []
            self._cache = [entry, *self._cache[: self._options.max_traces - 1]]
            self._failures.pop(key, None)
        return returned

    def _roots(self, arguments: list[Any], structure: Structure) -> Iterator[tuple[str, Any]]:
        """All that the call holds at its start, besides plain values and the inputs of a replay."""
        yield getattr(self, "__name__", type(self.__wrapped__).__name__), self.__wrapped__
        for x in arguments:
            yield type(x).__name__, type(x) if isinstance(x, Tensor) else x
        pending = [structure]
        for kind, keys, children in filter(None, pending):
            yield from ((kind.__name__, x) for x in (kind, *(keys or ())))
            pending += children

    def _fail(self, key: CacheKey, refusal: str, effect: str | None) -> None:
        failures = self._failures.pop(key, (0, ""))[0] + 1
        self._failures = dict([*self._failures.items()][-63:]) | {
            key: (failures, f"the last call {effect}" if effect else "another try")
        }
        reason = refusal or f"every call {effect}, which a replay would not; do that outside the compiled function"
        if refusal or failures >= _TRIES:
            self.traces[-1:] = [f"{line}; it ran eagerly, because {reason}" for line in self.traces[-1:]]
            if self._options.fullgraph:
                raise CompileError(f"compile: {reason}")
        if failures >= _TRIES:
            self._warn_once("running eagerly", f", because {reason}")
