"""What a tensor holds in place of an array inside `vmap` or `jvp`. See `interpreters` for how ops get through it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from .modes import modes

if TYPE_CHECKING:
    from .._tensor import Tensor
    from .interpreters import Interpreter

# Those with tracers, of every thread. Hot code asks this first, as it is quicker than `modes`.
active_interpreters: list[Interpreter] = []

_LAYOUT = frozenset({"flags", "itemsize", "nbytes", "reshape", "size", "strides"})


class Tracer:
    """It has an array's shape, dtype and strides, but its values are in `parts`: tensors from further out."""

    __slots__ = ("interpreter", "ndim", "parts", "replaces", "sample", "shape")

    def __init__(self, interpreter: Interpreter, parts: tuple[Tensor, ...], sample: Any) -> None:
        self.interpreter, self.parts = interpreter, parts
        self.sample = sample  # a real array of the same layout, whose values are never read
        self.shape, self.ndim = sample.shape, sample.ndim
        self.replaces: tuple[Any, ...] = ()  # what the tensor held before a write made it traced

    @property
    def dtype(self) -> Any:
        """Every op asks for this, so it is where a tensor that has outlived its transform is stopped."""
        if self.interpreter not in modes.transforms:
            name = self.interpreter.name
            raise RuntimeError(
                f"{name}: a tensor of shape {self.shape} has escaped from the function that {name} ran, and means "
                "nothing outside it; return it from that function instead of storing it"
            )
        return self.sample.dtype

    def __getattr__(self, name: str) -> Any:
        if name in _LAYOUT:
            return getattr(self.sample, name)
        raise AttributeError(f"a tensor inside {self.interpreter.name} has no memory of its own, and so no {name!r}")

    def __len__(self) -> int:
        return len(self.sample)


def sample_of(array: Any) -> Any:
    """A real array with the layout of an array or a tracer."""
    return array.sample if type(array) is Tracer else array


def layers(x: Tensor) -> list[Tensor]:
    """A tensor, and all the tensors that it stands for further out."""
    return [x, *[y for part in x._array.parts for y in layers(part)]] if type(x._array) is Tracer else [x]


def untraced(x: Tensor) -> Tensor:
    """The plain tensor that holds the values of `x`, with a leading axis for each vmap."""
    return untraced(x._array.parts[0]) if type(x._array) is Tracer else x


def has_rules(op: object, suffix: str = "") -> bool:
    """Whether a fused op has the method that each of this thread's transforms needs. No kernel takes an empty batch."""
    return all(
        interpreter.size and hasattr(op, interpreter.rule + suffix)
        for interpreter in modes.transforms
        if interpreter.rule
    )
