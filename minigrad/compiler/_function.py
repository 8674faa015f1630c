"""A compiled function: it replays a trace that applies, and else runs the original and traces it."""

from __future__ import annotations

import contextlib
import functools
import types
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .._base.caller import warn
from .._base.pytree import Structure, flatten
from .._core import modes
from .._tensor import Tensor
from ._cache_entry import Before, CacheEntry, Found
from ._check import compare, outline
from ._effects import carried_slots, check_call, find_strangers, is_log
from ._guards import VALUES, Slot
from ._signature import current_modes, difference, signature
from ._state import Guards
from ._trace import CompileError, Trace

_SETTLING = 3  # calls in a row that may change the same Python state, as lazy initialisation does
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
        self._cache: list[tuple[Any, CacheEntry]] = []  # with their keys, the last used first
        self._credit = options.max_traces * _REPLAYS_PER_TRACE
        self._given_up = self._warned_of_cap = False
        self._unsettled: Counter[str] = Counter()
        self._logs: dict[int, list[Any]] = {}  # lists that the function appends to, of which the user has been told
        self._strangers: list[Tensor] = []  # tensors that it uses, though the walk does not find them

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if modes.dispatch_modes or modes.transforms or self._given_up:
            return self.__wrapped__(*args, **kwargs)
        arguments, structure = flatten((args, kwargs) if kwargs else args)
        key = current_modes(), (structure, not kwargs), signature(arguments)
        call = functools.partial(self.__wrapped__, *args, **kwargs)
        for entry in self._cache:
            if entry[0] == key and type(matched := entry[1].match(arguments)) is tuple:
                if entry is not self._cache[0]:
                    self._cache = [entry, *[other for other in self._cache if other is not entry]]
                if self._options.check:
                    return self._trace(call, key, entry[1])
                self._credit += 1
                if self._unsettled:  # as after `model.train()` in a step that follows an evaluation
                    self._unsettled.clear()
                return entry[1].replay(*matched, call)
        reason = self._reason(key, arguments)
        if self._credit < _REPLAYS_PER_TRACE:
            self._warn_of_cap(reason)
            return call()
        self.traces = [*self.traces[-99:], reason]
        return self._trace(call, key)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> tuple[Any, ...]:
        return Compiled, (self.__wrapped__, self._options)  # a copy starts with no traces

    def graph(self) -> str:
        """The steps that the latest trace replays, after simplifying and fusing: a line for each."""
        return self._latest("graph").executable.graph()

    def source(self) -> str:
        """The C or CUDA that was generated for the latest trace. It is empty if there is no compiler."""
        return self._latest("source").executable.replay.source

    def _latest(self, name: str) -> CacheEntry:
        if not self._cache:
            raise CompileError(f"{name}: there is no trace; call the function first, twice if it makes lazy state")
        return self._cache[0][1]

    def _reason(self, key: Any, arguments: list[Any]) -> str:
        if self._unsettled:
            return f"the last call {next(iter(self._unsettled))}"
        for other, cached in self._cache:
            if other == key:
                return next(cached.state.changes(), None) or str(cached.match(arguments))
        return difference([other for other, _ in self._cache], key) if self._cache else "the first call"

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

    def _state(self, arguments: list[Any], structure: Structure, carried: list[Slot]) -> Guards:
        objects = [x for x in arguments if not isinstance(x, (*VALUES, Tensor))]
        roots = [(type(x).__name__, x) for x in [self.__wrapped__, *objects, *_kinds(structure), *self._strangers]]
        skipped = {(id(slot.holder), slot.key) for slot in carried} | {(log, len) for log in self._logs}
        return Guards(roots, skipped)

    def _trace(self, call: functools.partial[Any], key: Any, expected: CacheEntry | None = None) -> Any:
        """Make the call, once, and keep its trace if a replay would be the same."""
        arguments, structure = flatten((call.args, call.keywords))
        trace, state = Trace(strict=self._options.fullgraph is not False), self._state(arguments, structure, [])
        tensors = [x for x in arguments if isinstance(x, Tensor)] + state.tensors
        found = {x: Found.of(x) for x in tensors}
        signatures = {id(x): signature([x]) for x in [*tensors, *[x._grad for x in tensors]]}
        with trace:
            if any(isinstance(x, np.ndarray) for x in arguments):
                trace.refuse("a NumPy array as an argument", "pass minigrad.from_numpy(array)")
            returned = call()
        # The call has run, and an error now would lose its result. So only `fullgraph=True` makes it one.
        cached = None
        with contextlib.suppress(CompileError):
            check_call(trace, state, arguments, call)
            carried = carried_slots(state)
            if not trace.refusal and self._settled(trace, state, carried, found, returned, key):
                state = self._state(arguments, structure, [slot for slot, _ in carried])
                before = Before(arguments, carried, found, signatures)
                cached = CacheEntry(trace, before, state, returned, self._options.capture)
        if trace.refusal:
            self._give_up(trace.refusal)
        elif cached and expected:
            compare(expected.outline, outline(trace, cached), trace)
        elif cached:
            cached.outline = outline(trace, cached) if self._options.check else []
            self._cache = [(key, cached), *self._cache[: self._options.max_traces - 1]]
            self._credit = min(self._credit, self._options.max_traces * _REPLAYS_PER_TRACE) - _REPLAYS_PER_TRACE
        return returned

    def _settled(self, trace: Trace, state: Guards, carried: list[Any], found: Any, returned: Any, key: Any) -> bool:
        """Whether the call did nothing to Python's state that a replay would leave out."""
        slots = {id(slot) for slot, _ in carried}
        doings = [f"changed {slot.path}" for slot, _ in state.changed_slots() if id(slot) not in slots]
        doings += [f"wrote to {path}" for path in state.overwritten()]
        doings += [f"drew from {path}" for path in state.consumed()]
        if any(group.get(name) is not value for group, then in trace.options for name, value in then.items()):
            doings.append("changed an optimizer's options after its step")
        doings += ["left grad mode, autocast or a default changed"] * (current_modes() != key[0])
        if strangers := find_strangers(trace, found, returned):
            self._strangers = [*self._strangers, *strangers][-10_000:]
            doings.append("trained, wrote or returned a tensor that cannot be found from the function")
        for path, container, length in state.resized():
            doing = f"changed the length of {path}"
            if self._unsettled[doing] and is_log(container, length):
                self._logs[id(container)] = container
                warn(f"compile: the function appends to {path}, which a replay does not do; append outside it")
            else:
                doings.append(doing)
        self._unsettled = Counter({doing: self._unsettled[doing] + 1 for doing in doings})
        for doing in [doing for doing, calls in self._unsettled.items() if calls >= _SETTLING][:1]:
            trace.refusal = f"every call {doing}, which a replay would not; do that outside the compiled function"
        return not doings


def _kinds(structure: Structure) -> set[type]:
    """The types of the containers among the arguments, whose methods may run."""
    return set() if structure is None else {structure[0]}.union(*map(_kinds, structure[2]))
