"""The errors that minigrad raises. Each is a RuntimeError too, which is what PyTorch programs catch."""


class ShapeError(RuntimeError, ValueError):
    """Shapes, strides or sizes that an op cannot work with."""


class DTypeError(RuntimeError, TypeError):
    """A dtype that an op cannot work with, or a number that the dtype cannot hold."""


class DeviceError(RuntimeError):
    """A device that is unknown or absent, or operands on different devices."""


class GradientError(RuntimeError):
    """A gradient that cannot be computed, or a write that would make one wrong."""


class OutOfMemoryError(RuntimeError, MemoryError):
    """A GPU has no room for an array. Nothing is lost, and smaller work can go on."""
