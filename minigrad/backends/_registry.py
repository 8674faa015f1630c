"""How a fused kernel is declared once, in `_kernels`, and implemented by each backend."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Concatenate, Generic, ParamSpec, Protocol, TypeAlias, TypeVar

P = ParamSpec("P")
R = TypeVar("R")


class Allocator(Protocol):
    """Makes a kernel's results, contiguous and not yet filled."""

    def new(self, *shape: int) -> Any:
        """In the kernel's dtype."""

    def new_wide(self, *shape: int) -> Any:
        """In the kernel's dtype, or in float32 if that is a half."""

    def new_indices(self, *shape: int) -> Any:
        """In int32."""


Context = TypeVar("Context", bound=Allocator)
Filler: TypeAlias = Callable[Concatenate[Context, R, P], None]


class Kernel(Generic[P, R]):
    """Declares a kernel by its shape function, which makes the results from the arguments and computes nothing."""

    def __init__(self, shapes: Callable[Concatenate[Allocator, P], R], name: str = "") -> None:
        self.name, self.shapes = name or shapes.__name__, shapes


class Registry(Generic[Context]):
    """One backend's kernels. Each takes a context, the results to fill, and then the declared arguments."""

    def __init__(self) -> None:
        self.implementations: dict[Kernel[Any, Any], Callable[..., None]] = {}

    def implements(self, kernel: Kernel[P, R]) -> Callable[[Filler[Context, R, P]], Filler[Context, R, P]]:
        """A decorator that registers a function. mypy holds its signature to the declaration."""
        return lambda function: self.implementations.setdefault(kernel, function)

    def bind(self, kernel: Kernel[Any, R], context: Context) -> Callable[..., R]:
        """A function from a kernel's arguments to its results."""
        shapes, fill = kernel.shapes, self.implementations[kernel]

        def run(*arguments: Any) -> R:
            results = shapes(context, *arguments)
            fill(context, results, *arguments)
            return results

        return run
