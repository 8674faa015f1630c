"""Ops that run a kernel of `backends._kernels`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, dataclass_transform

from .._base.errors import DTypeError
from .._core import Inputs, Op, dispatch, modes
from .._core.tracers import active_interpreters, has_rules
from ..backends._interface import Array, Backend
from ..backends._registry import Kernel

if TYPE_CHECKING:
    from .._tensor import Tensor


class KernelCall(Op):
    """One call of a kernel, with no derivative. The kernel gets the inputs, and then `static`."""

    differentiable = 0

    def __init__(self, kernel: Kernel[Any, Any], *static: Any) -> None:
        self.name, self.kernel, self.static = kernel.name, kernel, static

    def forward(self, backend: Backend, *arrays: Array) -> Any:
        return backend.kernel(self.kernel, arrays[0].dtype)(*arrays, *self.static)  # type: ignore[misc]


@dataclass_transform(eq_default=False)
class Fused(KernelCall):
    """A kernel with a first derivative, and a decomposition for where it is absent, which may leave out by-products.

    A subclass names its kernels. It annotates its static arguments as a dataclass would, in the kernel's order.
    """

    is_fused = first_order_only = True
    differentiable = 1
    floats = 3  # how many leading inputs must share a floating dtype
    backward_kernel: ClassVar[Kernel[Any, Any]]
    # Inside a transform it is decomposed, unless it has that transform's rule. So is backward, unless it has this:
    batch_backward: ClassVar[Callable[..., Any]]  # (the backward kernel's call, its inputs, which are batched)

    _fields: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls) -> None:  # making real dataclasses would be a fifth of the time of our import
        cls._fields = (*cls._fields, *[name for name in cls.__annotations__ if name not in vars(cls)])

    def __init__(self, *static: Any) -> None:
        vars(self).update(zip(self._fields, static, strict=True), static=static, name=self.kernel.name)

    def has_kernel(self, backend: Backend, inputs: Inputs) -> bool:
        for x in inputs[: self.floats]:
            if x is not None and not x._array.size:
                return False
        return backend.kernel(self.kernel, inputs[0]._array.dtype) is not None

    def promote(self, inputs: Inputs) -> Inputs:
        first = inputs[0]
        for x in inputs[1 : self.floats]:
            if x is not None and x._array.dtype != first._array.dtype:
                raise DTypeError(
                    f"{self.name}: the input is {first.dtype} but the weights are {x.dtype}, of shapes "
                    f"{first.shape} and {x.shape}; convert one of them with .to(dtype)"
                )
        return inputs

    def backward(self, *inputs: Tensor | None, static: tuple[Any, ...] | None = None) -> Any:
        """Run the backward kernel, by default with the forward one's static arguments."""
        call = KernelCall(self.backward_kernel, *(self.static if static is None else static))
        call.keeps_layout, call.prechecked = self.keeps_layout, True
        if active_interpreters and hasattr(self, "batch_backward"):
            call.batch = functools.partial(self.batch_backward, call)
        return dispatch(call, *inputs)

    def backward_is_plain(self) -> bool:
        """Whether nothing will differentiate or batch the gradient, so that any kernel may compute it."""
        return not modes.grad_enabled and (not active_interpreters or has_rules(self, "_backward"))
