"""Copies, casts, moves between devices, and questions about dtypes."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

import numpy as np

from .._base import dtypes
from .._base.devices import DeviceLike
from .._base.errors import DTypeError
from .._core import Grads, Inputs, Needs, Op, dispatch, graph_break, is_tensor, modes, wrap
from .._core.interpreters import innermost
from .._core.tracers import Tracer, active_interpreters
from ..backends._devices import backend_for
from ..backends._interface import Array, Backend
from ._declare import tensor_op
from ._rules import any_leading_axes, linear_jvp

if TYPE_CHECKING:
    from .._tensor import Tensor


class memory_format:
    """A layout in memory. All but `contiguous_format` are hints: minigrad chooses its own layouts."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __eq__(self, other: object) -> bool:
        return isinstance(other, memory_format) and other._name == self._name

    def __hash__(self) -> int:
        return hash(self._name)

    def __repr__(self) -> str:
        return f"minigrad.{self._name}"


contiguous_format = memory_format("contiguous_format")
preserve_format = memory_format("preserve_format")
channels_last = memory_format("channels_last")


class Copy(Op):
    """The same values in new memory, perhaps of another dtype."""

    name = "copy"
    keeps_layout = True
    jvp, batch = linear_jvp, any_leading_axes

    def __init__(self, dtype: dtypes.dtype | None, order: str) -> None:
        self.dtype, self.order = dtype._numpy if dtype else None, order
        self.differentiable = int(dtype is None or dtype._differentiable)

    def forward(self, backend: Backend, x: Array) -> Array:
        return backend.copy(x, self.dtype, self.order)

    def vjp(self, grad: Tensor, inputs: Inputs, out: Any, needs: Needs) -> Grads:
        return (grad,)


class Move(Op):
    """The same values on another device."""

    name = "to_device"
    jvp, batch = linear_jvp, any_leading_axes

    def __init__(self, source: Backend, destination: Backend) -> None:
        self.source, self.backend = source, destination

    def forward(self, backend: Backend, x: Array) -> Array:
        return backend.from_host(self.source.to_host(x))

    def vjp(self, grad: Tensor, inputs: Inputs, out: Any, needs: Needs) -> Grads:
        return (move(grad, self.source),)


_CLONE, _PACK = Copy(None, "K"), Copy(None, "C")
_cast_to = functools.cache(lambda dtype: Copy(dtype, "K"))


def clone(input: Tensor, *, memory_format: memory_format = preserve_format) -> Tensor:
    """A copy in new memory, through which gradients flow."""
    return dispatch(_PACK if memory_format == contiguous_format else _CLONE, input)


def clone_if_tracked(x: Tensor) -> Tensor:
    """A copy if `x` has a gradient. It parts what an op saves from what its caller holds, and may write to."""
    return dispatch(_CLONE, x) if modes.grad_enabled and x.requires_grad else x


def contiguous(input: Tensor, memory_format: memory_format = contiguous_format) -> Tensor:
    """The tensor itself if its elements lie in row-major order without gaps, and else such a copy."""
    return input if input._array.flags.c_contiguous else dispatch(_PACK, input)


@tensor_op()
def detach(input: Tensor) -> Tensor:
    """The same memory, cut off from the graph."""
    if active_interpreters and (interpreter := innermost([input])):
        return interpreter.detach(input)
    return wrap(input._array, input._backend, input._version)


def cast(x: Tensor, dtype: dtypes.dtype | None) -> Tensor:
    """`x` in a dtype: `x` itself if it has it, or if `dtype` is None."""
    if dtype is None:
        return x
    op = _cast_to(dtype if type(dtype) is dtypes.dtype else dtypes.as_dtype(dtype))
    return x if x._array.dtype == op.dtype else dispatch(op, x)


def move(x: Tensor, backend: Backend) -> Tensor:
    """`x` on a backend: `x` itself if it is there."""
    return x if x._backend is backend else dispatch(Move(x._backend, backend), x)


def on_host(x: Tensor, purpose: str) -> np.ndarray:
    """The values as a NumPy array. Whatever Python does with them is hidden from a trace, so it is told."""
    if (active_interpreters or type(x._array) is Tracer) and (interpreter := innermost([x])):
        return on_host(interpreter.read(x, purpose), purpose)
    graph_break(purpose)
    return x._backend.to_host(x._array)


def read_destination(
    args: tuple[Any, ...], device: DeviceLike | None, dtype: dtypes.dtype | None
) -> tuple[DeviceLike | None, dtypes.dtype | None]:
    """The device and dtype in the arguments of `Tensor.to` or `Module.to`."""
    for argument in args:
        if is_tensor(argument):
            device, dtype = argument.device, argument.dtype
        elif isinstance(argument, dtypes.dtype | type):
            dtype = dtypes.as_dtype(argument)
        elif argument is not None and not isinstance(argument, bool):
            device = argument
    return device, dtype


def to(
    input: Tensor,
    *args: Any,
    device: DeviceLike | None = None,
    dtype: dtypes.dtype | None = None,
    non_blocking: bool = False,
    copy: bool = False,
    memory_format: memory_format = preserve_format,
) -> Tensor:
    """The tensor on a device, in a dtype, or like another tensor: itself if nothing changes, unless `copy`."""
    device, dtype = read_destination(args, device, dtype)
    flags = [argument for argument in args if isinstance(argument, bool)]  # non_blocking, then copy
    out = cast(input if device is None else move(input, backend_for(device)), dtype)
    if out is input and (copy or any(flags[1:])):
        return clone(input, memory_format=memory_format)
    return contiguous(out) if memory_format == contiguous_format else out


def type_as(input: Tensor, other: Tensor) -> Tensor:
    """The tensor in the dtype and on the device of `other`."""
    return input.to(other)


@tensor_op()
def numel(input: Tensor) -> int:
    """The number of elements."""
    return input._array.size


@tensor_op()
def is_floating_point(input: Tensor) -> bool:
    """Whether the dtype is a floating-point one."""
    return input.dtype.is_floating_point


@tensor_op()
def is_complex(input: Tensor) -> bool:
    """Whether the dtype is a complex one."""
    return input.dtype.is_complex


def widened(x: Tensor) -> Tensor:
    """`x` in at least float32, for composites whose steps would overflow or round badly in half precision."""
    return cast(x, dtypes.float32) if x._array.dtype in dtypes.NUMPY_HALVES else x


def check_floating(name: str, x: Tensor) -> None:
    """Refuse integers, bool and complex numbers."""
    if not x.dtype.is_floating_point:
        check_real(name, x.dtype)
        check_differentiable(name, x)


def check_real(name: str, dtype: dtypes.dtype) -> None:
    """Refuse complex numbers."""
    if dtype.is_complex:
        raise DTypeError(f"{name}: not supported for {dtype}; take .real, .imag or .abs(), or use view_as_real")


def check_differentiable(name: str, x: Tensor) -> None:
    """Refuse integers and bool."""
    if not x.dtype._differentiable:
        raise DTypeError(f"{name}: expected a floating-point tensor, got {x.dtype}; convert it with .float()")
