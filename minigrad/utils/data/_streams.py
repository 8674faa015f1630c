"""Where a loader's random numbers come from: private streams of minigrad's, and a worker's own generators."""

from __future__ import annotations

import collections
import contextlib
import itertools
import os
import pickle
import random
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from ..._base.pytree import flatten
from ..._core import is_tensor
from ..._core.modes import modes, set_mode
from ...ops._random.draw import Generator, default_generator

_GENERATORS = Generator, random.Random, np.random.RandomState, np.random.Generator
# How far a dataset is searched for generators: through wrappers and lists of transforms, but not through its samples.
_DEPTH, _WIDTH, _OBJECTS = 8, 100, 10_000


class PrivateStreams:
    """For each generator, a stream with its own seed. The generator goes on undisturbed, in other threads too."""

    def __init__(self, generators: Sequence[Generator], seeds: Sequence[int]) -> None:
        self.streams = {generator: Generator().manual_seed(seed) for generator, seed in zip(generators, seeds)}

    def run(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Call a function, which draws from these streams."""
        with set_mode("streams", {**modes.streams, **self.streams}):
            return function(*arguments)


class PrivateIterator:
    """Items that are made inside private streams. Unlike a generator, it can go on after one of them has failed."""

    def __init__(self, streams: PrivateStreams, items: Iterable[Any]) -> None:
        self.streams, self.items = streams, items
        self.iterator: Iterator[Any] | None = None

    def __iter__(self) -> PrivateIterator:
        return self

    def __next__(self) -> Any:
        if self.iterator is None:
            self.iterator = self.streams.run(iter, self.items)
        return self.streams.run(next, self.iterator)


class DrawnGenerators:
    """Those that a dataset draws from, batch after batch, so that resuming must put them back.

    A state is saved under a checksum of the one that its generator started with. So a worker that was seeded
    differently, as another rank's may be, keeps its own.
    """

    def __init__(self, holders: list[Any], in_worker: bool) -> None:
        # Outside a worker the process's generators are the training loop's as well, which restores them itself.
        found = [*([default_generator, random, np.random] if in_worker else []), *_held_by(holders)]
        self.generators = {f"{i}:{zlib.crc32(repr(_plain(_get(x))).encode()):08x}": x for i, x in enumerate(found)}
        self.first = {key: pickle.dumps(_get(x)) for key, x in self.generators.items()}

    def pickled(self) -> bytes:
        """The states of those that have been drawn from. Few are ever saved, so `saved_states` converts them."""
        states = {key: _get(x) for key, x in self.generators.items()}
        return pickle.dumps({key: state for key, state in states.items() if pickle.dumps(state) != self.first[key]})

    def restore(self, states: dict[str, Any]) -> None:
        """Go on from `saved_states`."""
        for key in self.generators.keys() & states.keys():
            _set(self.generators[key], states[key])


class StreamStart:
    """How a stream began, so that resuming can read the same samples again, and can tell if it does not."""

    def __init__(self, dataset: Any, collate: Any, in_process: bool) -> None:
        self.generators = [random, np.random, *_held_by([dataset, collate])] if in_process else []
        self.states = [*map(_get, self.generators)]
        self.checksum: int | None = None  # of the first batch

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "generators": [], "states": []}

    def note_first(self, batch: Any) -> None:
        """Take the checksum, of whatever in a batch is sure to be spelt the same in another process."""
        checksum = 0
        for leaf in flatten(batch)[0]:
            leaf = leaf.numpy(force=True) if is_tensor(leaf) else leaf
            if isinstance(leaf, np.ndarray | np.generic) and not leaf.dtype.hasobject:
                checksum = zlib.crc32(leaf.tobytes(), checksum)
            elif isinstance(leaf, str | bytes | int | float):
                checksum = zlib.crc32(repr(leaf).encode(), checksum)
        self.checksum = checksum

    def saved(self) -> dict[str, Any]:
        """As plain Python data, without the generators that nothing has drawn from."""
        states = [_plain(state) for state in self.states]
        used = [state if state != _plain(_get(x)) else None for x, state in zip(self.generators, states)]
        return {"rank": os.environ.get("RANK", "0"), "checksum": self.checksum, "states": used}

    def read_again(self, saved: dict[str, Any] | None, batches: Iterator[Callable[[], Any]]) -> None:
        """Go through the batches that were given out before a save. Another rank's stream is not expected to match."""
        saved = saved if saved and saved["rank"] == os.environ.get("RANK", "0") else {"checksum": None, "states": []}
        moved = [(i, state) for i, state in enumerate(saved["states"][: len(self.states)]) if state is not None]
        # The process's two generators are the training loop's as well, which restores them itself.
        loops = [(self.generators[i], self.states[i]) for i, _ in moved if i < 2]
        try:
            for i, state in moved:
                _set(self.generators[i], state)
                self.states[i] = state
            for first in itertools.islice(batches, 1):
                with contextlib.suppress(Exception):  # it failed the first time too
                    self.note_first(first())
            if saved["checksum"] not in (None, self.checksum):
                raise RuntimeError(
                    "DataLoader: cannot resume, because the stream began with other samples than before; seed whatever "
                    "it draws from, and give any set_epoch() the saved epoch; a new loader starts afresh"
                )
            collections.deque(batches, maxlen=0)
        finally:
            for generator, state in loops:
                _set(generator, state)


def saved_states(states: bytes | dict[str, Any]) -> dict[str, Any]:
    """What a worker last reported, or was given, as plain Python data."""
    return _plain(pickle.loads(states)) if isinstance(states, bytes) else states


def _held_by(level: list[Any]) -> Iterator[Any]:
    """The generators among the attributes of some objects, and among those of their attributes."""
    seen = {id(default_generator)}
    for _ in range(_DEPTH):
        below: list[Any] = []
        for item in level[:_OBJECTS]:
            if id(item) in seen or isinstance(item, type | ModuleType | FunctionType):
                continue
            seen.add(id(item))
            if type(item) in _GENERATORS:
                yield item
            elif type(item) not in (dict, list, tuple):
                with contextlib.suppress(AttributeError):
                    below += object.__getattribute__(item, "__dict__").values()
            elif len(item) <= _WIDTH:
                below += item.values() if isinstance(item, dict) else item
        level = below


def _get(generator: Any) -> Any:
    if isinstance(generator, Generator):
        return [generator._seed, generator._key]
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    return generator.getstate() if hasattr(generator, "getstate") else generator.get_state(legacy=False)


def _set(generator: Any, state: Any) -> None:
    if isinstance(generator, Generator):
        generator._seed, generator._key = state
    elif isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    elif hasattr(generator, "setstate"):
        generator.setstate((state[0], tuple(state[1]), state[2]))
    else:
        generator.set_state(state)


def _plain(state: Any) -> Any:
    if isinstance(state, dict):
        return {key: _plain(value) for key, value in state.items()}
    if isinstance(state, tuple):
        return [list(part) if isinstance(part, tuple) else part for part in state]
    return state.tolist() if isinstance(state, np.ndarray) else state
