"""A compiled function: it replays a trace that applies, and else runs the original and traces it."""

from __future__ import annotations

import contextlib
import functools
import types
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._base.caller import warn
from .._base.pytree import Structure, flatten
from .._core import modes
from .._tensor import Tensor
from ._cache_entry import CacheEntry
from ._check import compare, fingerprint
from ._effects import carried_slots, check_call, is_log, unguarded_tensors
from ._guards import VALUES, Slot
from ._inputs import TensorSnapshot, TracedInputs
from ._signature import CacheKey, current_modes, describe_miss, signature
from ._state import Guards
from ._trace import CompileError, Trace

_MAX_STREAK = 3  # give up once so many calls in a row have one side effect; lazy initialisation stops sooner
_REPLAYS_PER_TRACE = 100  # so many replays earn one more trace, so that a long run never uses its traces up


class Options(NamedTuple):
    """See `compile`."""

    fullgraph: bool | None
    capture: bool | None
    check: bool
    max_traces: int


class Compiled:
    """What `compile` makes of a function. `traces` says why each of the last 100 traces was made."""

    def __init__(self, function: Callable[..., Any], options: Options) -> None:
        functools.update_wrapper(self, function, updated=())
        self.__wrapped__, self._options = function, options
        self.traces: list[str] = []
        self._cache: list[CacheEntry] = []  # the last used first
        self._credit = options.max_traces * _REPLAYS_PER_TRACE
        self._given_up = self._warned_of_cap = False
        self._streaks: Counter[str] = Counter()  # for each side effect of the last call, the calls in a row that had it
        self._logs: dict[int, list[Any]] = {}  # lists that the function appends to, of which the user has been told
        self._extra_roots: list[Tensor] = []  # tensors to guard, which the walk from the function does not find

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if modes.dispatch_modes or modes.transforms or self._given_up:
            return self.__wrapped__(*args, **kwargs)
        arguments, structure = flatten((args, kwargs) if kwargs else args)
        key = current_modes(), structure, bool(kwargs), signature(arguments)  # equal to a CacheKey, and quicker to make
        call = functools.partial(self.__wrapped__, *args, **kwargs)
        for entry in self._cache:
            if entry.key == key and type(matched := entry.match(arguments)) is tuple:
                if entry is not self._cache[0]:
                    self._cache = [entry, *[other for other in self._cache if other is not entry]]
                if self._options.check:
                    return self._trace(call, CacheKey(*key), expected=entry)
                self._credit += 1
                if self._streaks:  # as after `model.train()` in a step that follows an evaluation
                    self._streaks.clear()
                inputs, owners = matched
                return entry.replay(inputs, owners, call)
        return self._cache_miss(call, CacheKey(*key), arguments)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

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
            raise CompileError(f"{name}: there is no trace; call the function first, twice if it makes lazy state")
        return self._cache[0]

    def _cache_miss(self, call: functools.partial[Any], key: CacheKey, arguments: list[Any]) -> Any:
        reason = self._miss_reason(key, arguments)
        if self._credit < _REPLAYS_PER_TRACE:
            self._warn_of_cap(reason)
            return call()
        self.traces = [*self.traces[-99:], reason]
        return self._trace(call, key)

    def _miss_reason(self, key: CacheKey, arguments: list[Any]) -> str:
        if self._streaks:
            return f"the last call {next(iter(self._streaks))}"
        for entry in self._cache:
            if entry.key == key:
                return next(entry.guards.changes(), None) or str(entry.match(arguments))
        return describe_miss(key, [entry.key for entry in self._cache]) if self._cache else "the first call"

    def _warn_of_cap(self, reason: str) -> None:
        if not self._warned_of_cap:
            self._warned_of_cap = True
            reasons = "".join(f"\n  {line}" for line in [*self.traces[-3:], reason])
            warn(
                f"compile: after {self._options.max_traces} traces, calls that fit none of them run eagerly. Pass a "
                f"number that keeps changing as a 0-d tensor, pad to a few shapes, or raise max_traces.{reasons}"
            )

    def _give_up(self, reason: str) -> None:
        if self._options.fullgraph:
            raise CompileError(f"compile: {reason}")
        self._given_up, self._cache = True, []
        warn(f"compile: running eagerly, because {reason}")

    def _guards(self, arguments: list[Any], structure: Structure, carried: Sequence[tuple[Slot, Any]] = ()) -> Guards:
        objects = [x for x in arguments if not isinstance(x, (*VALUES, Tensor))]
        roots = [self.__wrapped__, *objects, *_container_types(structure), *self._extra_roots]
        skipped = {(id(slot.holder), slot.key) for slot, _ in carried} | {(log, len) for log in self._logs}
        return Guards([(type(x).__name__, x) for x in roots], skipped)

    def _trace(self, call: functools.partial[Any], key: CacheKey, expected: CacheEntry | None = None) -> Any:
        """Make the call, once. If a replay would do the same, cache its trace, or compare it with `expected`."""
        arguments, structure = flatten((call.args, call.keywords))
        trace = Trace(strict=self._options.fullgraph is not False)
        guards = self._guards(arguments, structure)
        before = TensorSnapshot([x for x in arguments if isinstance(x, Tensor)] + guards.tensors)
        with trace:
            if any(isinstance(x, np.ndarray) for x in arguments):
                trace.refuse("a NumPy array as an argument", "pass minigrad.from_numpy(array)")
            returned = call()
        # The call has run, and an error now would lose its result. So only `fullgraph=True` makes it one.
        entry = None
        with contextlib.suppress(CompileError):
            check_call(trace, guards, arguments, call)
            carried = carried_slots(guards)
            if not trace.refusal:
                effects = self._side_effects(trace, key, guards, carried, before, returned)
                self._count_streaks(trace, effects)
                if not effects:
                    inputs = TracedInputs(arguments, carried, self._guards(arguments, structure, carried), before)
                    entry = CacheEntry(key, trace, inputs, returned, self._options.capture)
        if trace.refusal:
            self._give_up(trace.refusal)
        elif entry and expected:
            compare(expected.fingerprint, fingerprint(trace, entry), trace)
        elif entry:
            entry.fingerprint = fingerprint(trace, entry) if self._options.check else []
            self._cache = [entry, *self._cache[: self._options.max_traces - 1]]
            self._credit = min(self._credit, self._options.max_traces * _REPLAYS_PER_TRACE) - _REPLAYS_PER_TRACE
        return returned

    def _side_effects(
        self, trace: Trace, key: CacheKey, guards: Guards, carried: list[Any], before: TensorSnapshot, returned: Any
    ) -> list[str]:
        """What the call did to Python's state that a replay would leave out, in words."""
        carried_ids = {id(slot) for slot, _ in carried}
        effects = [f"changed {slot.path}" for slot, _ in guards.changed_slots() if id(slot) not in carried_ids]
        effects += [f"wrote to {path}" for path in guards.overwritten()]
        effects += [f"drew from {path}" for path in guards.consumed()]
        if any(group.get(name) is not value for group, then in trace.options for name, value in then.items()):
            effects.append("changed an optimizer's options after its step")
        if current_modes() != key.modes:
            effects.append("left grad mode, autocast or a default changed")
        if unguarded := unguarded_tensors(trace, before, returned):
            self._extra_roots = [*self._extra_roots, *unguarded][-10_000:]
            effects.append("trained, wrote or returned a tensor that cannot be found from the function")
        for path, container, length in guards.resized():
            effect = f"changed the length of {path}"
            if effect in self._streaks and is_log(container, length):
                self._logs[id(container)] = container
                warn(f"compile: the function appends to {path}, which a replay does not do; append outside it")
            else:
                effects.append(effect)
        return effects

    def _count_streaks(self, trace: Trace, effects: list[str]) -> None:
        """Count the calls in a row with each side effect, and refuse the trace if one keeps coming."""
        self._streaks = Counter({effect: self._streaks[effect] + 1 for effect in effects})
        if effect := next((effect for effect, calls in self._streaks.items() if calls >= _MAX_STREAK), None):
            trace.refusal = f"every call {effect}, which a replay would not; do that outside the compiled function"


def _container_types(structure: Structure) -> set[type]:
    """The types of the containers among the arguments, whose methods may run."""
    if structure is None:
        return set()
    kind, _, children = structure
    return {kind}.union(*map(_container_types, children))
