"""Tells whether the Python state that a function can read has changed, and where."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any

from ._guards import VALUES, GuardBuilder, Slot

_OUR_ATTRIBUTES = ("_array", "_node", "hooks", "cell_contents")


class Guards(GuardBuilder):
    """Compares the state that the walk recorded with the present one."""

    @functools.cached_property
    def _identical(self) -> Callable[[], bool]:
        """Whether every slot holds the same object, as one expression: that is several times quicker than a loop."""
        objects: dict[str, Any] = {}

        def named(x: Any) -> str:
            objects[name := f"x{len(objects)}"] = x
            return name

        tests = [f"len({named(container)}) == {length}" for _, container, length in self.containers]
        tests += [f"{named(copy)}() == {named(then)}" for _, copy, then in self.contents]
        for i, ((_, holder, key, is_item), value) in enumerate(self.slots):
            if is_item or key not in _OUR_ATTRIBUTES:
                read = f"{named(holder)}[{named(key)}]" if is_item else f"getattr({named(holder)}, {named(key)})"
            else:
                read = f"{named(holder)}.{key}"
            objects[f"value{i}"] = value
            tests.append(f"{read} is value{i}")
        return eval(f"lambda: {' and '.join(tests) or True}", objects)  # none of the user's text is in it

    def holds(self) -> bool:
        """Whether nothing has changed."""
        try:
            if self._identical():
                return True
        except (LookupError, AttributeError, ValueError):
            return False
        if any(self.changes()):
            return False
        self.slots = [(slot, slot.get()) for slot, _ in self.slots]  # equal values in new objects
        for i, (_, value) in enumerate(self.slots):
            self._identical.__globals__[f"value{i}"] = value
        return True

    def changed_slots(self) -> Iterator[tuple[Slot, Any]]:
        """The slots that hold something else now, and what they held."""
        return ((slot, then) for slot, then in self.slots if not _same(slot.get(), then))

    def resized(self) -> Iterator[tuple[str, Any, int]]:
        """The containers whose length has changed, and what it was."""
        return (entry for entry in self.containers if len(entry[1]) != entry[2])

    def overwritten(self) -> Iterator[str]:
        """The NumPy arrays and sets whose values have changed."""
        return (path for path, copy, then in self.contents if copy() != then)

    def consumed(self) -> Iterator[str]:
        """The random generators that have been drawn from, the caches filled, and any iterator."""
        return (path for path, position, then in self.streams if position() != then)

    def changes(self) -> Iterator[str]:
        """What has changed, in words."""
        for slot, then in self.changed_slots():
            now = slot.get()
            shown = all(isinstance(x, VALUES) for x in (then, now))
            yield f"{slot.path} changed" + (f" from {then!r:.40} to {now!r:.40}" if shown else "")
        yield from (f"the length of {path} changed" for path, _, _ in self.resized())
        yield from (f"the values of {path} changed" for path in self.overwritten())


def _same(now: Any, then: Any) -> bool:
    if now is then or type(now) is not type(then):
        return now is then
    if isinstance(now, tuple):
        return len(now) == len(then) and all(map(_same, now, then))
    return isinstance(now, VALUES) and bool(now == then) and repr(now) == repr(then)  # 0.0 is not -0.0
