"""The handle that registering any hook returns."""

from __future__ import annotations

from typing import Any


class RemovableHandle:
    """Adds a hook to a table, until `remove()` or the end of a `with` block."""

    def __init__(self, hooks: dict[Any, Any], hook: Any) -> None:
        self._hooks, self._key = hooks, object()  # unlike a counter's, unique beside unpickled keys too
        hooks[self._key] = hook

    def remove(self) -> None:
        """Stop calling the hook."""
        self._hooks.pop(self._key, None)

    def __enter__(self) -> RemovableHandle:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()
