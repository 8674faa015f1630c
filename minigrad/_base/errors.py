"""The errors that minigrad raises. Each is a RuntimeError too, which is what PyTorch programs catch."""

from collections.abc import Sequence
from types import EllipsisType


class ShapeError(RuntimeError, ValueError):
    """Shapes, strides or sizes that an op cannot work with."""


class DTypeError(RuntimeError, TypeError):
    """A dtype that an op cannot work with, or a number that the dtype cannot hold."""


class DeviceError(RuntimeError):
    """A device that is unknown or absent, or operands on different devices."""


class GradientError(RuntimeError):
    """A gradient that cannot be computed, or a write that would make one wrong."""


class AnomalyError(RuntimeError, FloatingPointError):
    """A NaN or an infinity that `detect_anomaly` saw appear."""


class OutOfMemoryError(RuntimeError, MemoryError):
    """A GPU has no room for an array. Nothing is lost, and smaller work can go on."""


def type_name(x: object) -> str:
    """The class of a wrong argument. One that is named like ours, as PyTorch's Tensor is, comes with its package."""
    kind = type(x)
    package = kind.__module__.partition(".")[0]
    is_namesake = package != "minigrad" and (package == "torch" or kind.__name__.endswith(("Tensor", "Parameter")))
    return f"{package}.{kind.__name__}" if is_namesake else kind.__name__


def mismatch(shape: Sequence[int], wanted: Sequence[int | EllipsisType | None]) -> str:
    """Where a shape departs from a pattern, such as "dim 1 is 5, not 8", or "" if it does not.

    In the pattern, None stands for any size and a leading `...` for any number of axes.
    """
    loose = bool(wanted) and wanted[0] is ...
    sizes = wanted[loose:]
    if len(shape) < len(sizes) or (len(shape) > len(sizes) and not loose):
        return f"the number of axes is {len(shape)}, not {len(sizes)}{' or more' * loose}"
    wrong = [(dim, n) for dim, n in enumerate(sizes, len(shape) - len(sizes)) if n not in (None, shape[dim])]
    return " and ".join(f"dim {dim} is {shape[dim]}, not {n}" for dim, n in wrong)
