"""The Tensor class: what it holds, its place in the graph, and its conversions."""

from __future__ import annotations

import builtins
import functools
import math
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Unpack, overload

from .. import ops
from .._base import devices, dtypes
from .._base.errors import DeviceError, DTypeError, GradientError, ShapeError, type_name
from .._base.hooks import RemovableHandle
from .._base.lacking import package_name
from .._core import Node, Op, dispatch, node_of, set_tensor_class
from .._core.engine import backward
from .._core.interpreters import innermost
from ..ops import _conversion
from ..ops._arguments import axis_of
from ..ops._creation import TensorOptions, filled, like
from ..ops._declare import tensor_op
from ..ops._planning import backward as planned_backward
from ..ops._pointwise.elementwise import Operand
from ..ops._reduction.reduce import sum_to_shape
from . import copying, interop, legacy
from .compat_methods import CompatMethods
from .complex_methods import ComplexMethods
from .linalg_methods import LinalgMethods
from .methods import OpMethods
from .printing import describe


class Size(tuple[int, ...]):
    """A shape: a tuple of integers."""

    __slots__ = ()

    def numel(self) -> int:
        """The product of the sizes."""
        return math.prod(self)

    def __getitem__(self, key: Any) -> Any:
        item = tuple.__getitem__(self, key)
        return Size(item) if type(item) is tuple else item

    def __add__(self, other: Any) -> Size:  # a Size still, since `Tensor(sizes)` would read a plain tuple as data
        return Size(tuple.__add__(self, other)) if isinstance(other, tuple) else NotImplemented

    def __radd__(self, other: tuple[int, ...]) -> Size:
        return Size(tuple.__add__(other, self)) if isinstance(other, tuple) else NotImplemented

    def __mul__(self, times: Any) -> Size:
        return Size(tuple.__mul__(self, times))

    __rmul__ = __mul__

    def __repr__(self) -> str:
        return f"torch.Size({list(self)})" if package_name() == "torch" else tuple.__repr__(self)


def _cast_to(dtype: dtypes.dtype) -> Callable[..., Tensor]:
    def method(self: Tensor, *, memory_format: _conversion.memory_format | None = None) -> Tensor:
        return self.to(dtype, memory_format=memory_format) if memory_format else _conversion.cast(self, dtype)

    method.__doc__ = f"`self.to({dtype})`."
    return method


class Tensor(OpMethods, ComplexMethods, LinalgMethods, CompatMethods):
    """An array on a device that records the ops applied to it. Make one with `minigrad.tensor`."""

    __slots__ = ()
    __array_priority__ = 1000  # so that NumPy leaves `array * tensor` to us
    _frozen_node: Node | None = None  # a leaf's node while `requires_grad` is off, kept for its hooks

    def __new__(
        cls, *data_or_sizes: Any, size: Sequence[builtins.int] = (), device: devices.DeviceLike | None = None
    ) -> Tensor:
        return legacy.construct(cls, *data_or_sizes, *size, device=device)

    # What it holds

    @property
    def shape(self) -> Size:
        """The size of each axis."""
        return Size(self._array.shape)

    @property
    def ndim(self) -> builtins.int:
        """The number of axes."""
        return self._array.ndim

    @property
    def dtype(self) -> dtypes.dtype:
        """The type of the elements."""
        return dtypes.BY_NUMPY[self._array.dtype]

    @property
    def device(self) -> devices.device:
        """Where the elements are."""
        return self._backend.device

    @property
    def is_cuda(self) -> builtins.bool:
        """Whether the tensor is on a GPU."""
        return self._backend.device.type == "cuda"

    @property
    def is_cpu(self) -> builtins.bool:
        """Whether the tensor is in host memory."""
        return not self.is_cuda

    is_sparse = False

    @overload
    def size(self, dim: None = None) -> Size: ...
    @overload
    def size(self, dim: builtins.int) -> builtins.int: ...
    def size(self, dim: builtins.int | None = None) -> Any:
        """The shape, or the size of one axis."""
        if dim is not None and not self.ndim:
            raise IndexError(f"size: a 0-d tensor has no dim {dim}")
        return self.shape if dim is None else self._array.shape[axis_of("size", dim, self._array.shape)]

    def dim(self) -> builtins.int:
        """The number of axes."""
        return self._array.ndim

    ndimension = dim

    def numel(self) -> builtins.int:
        """The number of elements."""
        return self._array.size

    nelement = numel

    def element_size(self) -> builtins.int:
        """The number of bytes in one element."""
        return self._array.itemsize

    itemsize = property(element_size)

    @property
    def nbytes(self) -> builtins.int:
        """The number of bytes in all the elements."""
        return self._array.nbytes

    def get_device(self) -> builtins.int:
        """The index of the card, or -1 on the CPU."""
        return (self.device.index or 0) if self.is_cuda else -1

    def stride(self, dim: builtins.int | None = None) -> Any:
        """How many elements lie between neighbours along each axis, or along one."""
        strides = tuple(step // self._array.itemsize for step in self._array.strides)
        return strides if dim is None else strides[axis_of("stride", dim, self.shape)]

    def is_contiguous(self, memory_format: _conversion.memory_format = _conversion.contiguous_format) -> builtins.bool:
        """Whether the elements lie in row-major order without gaps, or for `channels_last` would as NHWC."""
        if memory_format is _conversion.channels_last:
            return self.ndim == 4 and self._array.transpose(0, 2, 3, 1).flags.c_contiguous
        return self._array.flags.c_contiguous

    def __len__(self) -> builtins.int:
        if not self._array.ndim:
            raise TypeError("len() of a 0-d tensor; use .item() for its value")
        return len(self._array)

    def __iter__(self) -> Iterator[Tensor]:
        if not self.ndim:
            raise TypeError("iteration over a 0-d tensor; use .item() for its value")
        # One `unbind` has a cheap backward; separate views cost nothing until they are reached.
        return iter(self.unbind()) if self.requires_grad else (self[i] for i in range(len(self)))

    def __reversed__(self) -> Tensor:
        return self.flip(0)

    # Its place in the graph

    @property
    def requires_grad(self) -> builtins.bool:
        """Whether ops on this tensor are recorded."""
        return node_of(self) is not None

    @requires_grad.setter
    def requires_grad(self, value: builtins.bool) -> None:
        self.requires_grad_(value)

    def requires_grad_(self, requires_grad: builtins.bool = True) -> Tensor:
        """Start or stop recording the ops on a leaf."""
        if requires_grad and not self.requires_grad:
            if not self.dtype._differentiable:
                raise GradientError(
                    f"requires_grad: only floating-point tensors can require gradients, not {self.dtype}; convert "
                    "with .float(), or train through minigrad.quant.fake_quantize"
                )
            self._view, self._node = None, self._leaf_node(self._frozen_node)
        elif not requires_grad and self.requires_grad:
            if not self.is_leaf:
                raise GradientError("requires_grad: only a leaf can stop requiring gradients; use detach()")
            self._frozen_node, self._node = self._node, None
        return self

    def _leaf_node(self, earlier: Node | None) -> Node:
        """`earlier` if it still describes this tensor, and else a new node with its hooks."""
        array = self._array
        if earlier and (earlier.shape, earlier.dtype, earlier.backend) == (array.shape, array.dtype, self._backend):
            return earlier
        node = Node(None, (), self)
        node.owner, node.hooks = weakref.ref(self), earlier.hooks if earlier else None
        return node

    @property
    def grad_fn(self) -> Node | None:
        """The node of the op that made this tensor, or None for a leaf."""
        node = node_of(self)
        return node if node is not None and node.op is not None else None

    @property
    def is_leaf(self) -> builtins.bool:
        """Whether no recorded op made this tensor."""
        return self.grad_fn is None

    @property
    def grad(self) -> Tensor | None:
        """The sum of the gradients that `backward` has found for this leaf."""
        return self._grad

    @grad.setter
    def grad(self, value: Tensor | None) -> None:
        if value is not None:
            if not isinstance(value, Tensor):
                raise TypeError(f"grad: expected a Tensor or None, got {type_name(value)}")
            for error, aspect in (ShapeError, "shape"), (DTypeError, "dtype"), (DeviceError, "device"):
                if (theirs := getattr(value, aspect)) != (ours := getattr(self, aspect)):
                    raise error(f"grad: a tensor of {aspect} {ours} needs a gradient of the same, not {theirs}")
        self._grad = value

    @property
    def data(self) -> Tensor:
        """`detach()`, but a write to it leaves the gradients of earlier ops as they were, instead of failing backward.

        Assigning to it points this tensor at other memory, outside the graph.
        """
        data = self.detach()
        data._is_data = True
        return data

    @data.setter
    def data(self, value: Tensor) -> None:
        if not isinstance(value, Tensor):
            raise TypeError(f"data: expected a Tensor, got {type_name(value)}; wrap it with minigrad.tensor")
        if interpreter := innermost([self, value]):
            raise RuntimeError(
                f"data: cannot be assigned inside {interpreter.name}; use copy_, or func.functional_call"
            )
        node = node_of(self)
        if node and not value.dtype._differentiable:
            raise DTypeError(f"data: a tensor that requires grad cannot hold {value.dtype}; convert with .float()")
        if value._array is not self._array:
            self._array, self._backend, self._version = value._array, value._backend, value._version
            self._view = None
        if node and node.op is None:
            self._node = self._leaf_node(node)

    def detach_(self) -> Tensor:
        """Cut this tensor off from the graph."""
        self._array, self._node, self._view = self.detach()._array, None, None
        return self

    def backward(
        self,
        gradient: Tensor | None = None,
        retain_graph: builtins.bool | None = None,
        create_graph: builtins.bool = False,
        inputs: Tensor | Sequence[Tensor] | None = None,
    ) -> None:
        """Add this tensor's gradient to the `.grad` of every leaf that it came from. See `autograd.backward`."""
        backward(self, gradient, retain_graph, create_graph, inputs=inputs)

    def _recorded(self, name: str) -> Node:
        node = node_of(self)
        if interpreter := innermost([self]):
            raise GradientError(
                f"{name}: not supported for a tensor inside {interpreter.name}; do it outside the function"
            )
        if node is None:
            raise GradientError(f"{name}: this tensor does not require grad; call requires_grad_() first")
        return node

    def retain_grad(self) -> None:
        """Have `backward` fill this tensor's `.grad` although it is not a leaf."""
        self._recorded("retain_grad").owner = weakref.ref(self)

    def register_hook(self, hook: Callable[[Tensor], Tensor | None]) -> RemovableHandle:
        """Call `hook` with this tensor's gradient. If it returns a tensor, that replaces the gradient."""
        node = self._recorded("register_hook")
        if node.hooks is None:
            node.hooks = {}
        return RemovableHandle(node.hooks, hook)

    # For the engine, which lies below the ops

    _filled = staticmethod(filled)
    _sum_to_shape = sum_to_shape
    _run_backward = staticmethod(planned_backward.run)

    def _take_steps(self, steps: Sequence[Op]) -> Tensor:
        return functools.reduce(lambda x, op: dispatch(op, x), steps, self)

    # Leaving minigrad

    item = interop.item
    tolist = interop.tolist
    numpy = interop.numpy
    __array__ = interop.as_array
    __array_wrap__ = interop.wrap_array
    __dlpack__ = interop.dlpack
    __dlpack_device__ = interop.dlpack_device
    __cuda_array_interface__ = property(interop.cuda_array_interface)
    __cupy_get_ndarray__ = property(interop.cupy_getter)
    data_ptr = interop.data_ptr
    __bool__ = interop.truth
    __index__ = interop.index
    __format__ = interop.format
    __reduce_ex__ = interop.reduce_ex  # type: ignore[assignment]
    __copy__ = copying.shallow_copy
    __deepcopy__ = copying.deepcopy
    __repr__ = describe
    __hash__ = object.__hash__

    def __float__(self) -> builtins.float:
        return builtins.float(self.item())

    def __int__(self) -> builtins.int:
        return builtins.int(self.item())

    # Conversions

    bool = _cast_to(dtypes.bool)
    byte = _cast_to(dtypes.uint8)
    char = _cast_to(dtypes.int8)
    short = _cast_to(dtypes.int16)
    int = _cast_to(dtypes.int32)
    long = _cast_to(dtypes.int64)
    half = _cast_to(dtypes.float16)
    bfloat16 = _cast_to(dtypes.bfloat16)
    float = _cast_to(dtypes.float32)
    double = _cast_to(dtypes.float64)

    type = legacy.tensor_type
    new = legacy.new

    def cpu(self) -> Tensor:
        """`self.to("cpu")`."""
        return self.to("cpu")

    def cuda(self, device: devices.DeviceLike | None = None, non_blocking: builtins.bool = False) -> Tensor:
        """`self.to("cuda")`, or to the card given."""
        return self.to("cuda" if device is None else device)

    def pin_memory(self) -> Tensor:
        """The tensor itself: pinning is only a hint."""
        return self

    def new_zeros(self, *size: Any, **options: Unpack[TensorOptions]) -> Tensor:
        """`zeros` with this tensor's dtype and device."""
        return ops.zeros(*size, **like(self, options))

    def new_ones(self, *size: Any, **options: Unpack[TensorOptions]) -> Tensor:
        """`ones` with this tensor's dtype and device."""
        return ops.ones(*size, **like(self, options))

    def new_empty(self, *size: Any, **options: Unpack[TensorOptions]) -> Tensor:
        """`empty` with this tensor's dtype and device."""
        return ops.empty(*size, **like(self, options))

    def new_tensor(self, data: Any, **options: Unpack[TensorOptions]) -> Tensor:
        """`tensor` with this tensor's dtype and device."""
        return ops.tensor(data, **like(self, options))

    def new_full(self, size: Sequence[builtins.int], fill_value: Operand, **options: Unpack[TensorOptions]) -> Tensor:
        """`full` with this tensor's dtype and device."""
        return ops.full(size, fill_value, **like(self, options))

    # The ops that are not plain functions of a tensor. The rest are in `methods`.

    @property
    def T(self) -> Tensor:
        """A view with the axes in reverse order."""
        return ops.transpose(self)

    @property
    def mT(self) -> Tensor:
        """A view with the last two axes swapped."""
        return ops.transpose(self, -2, -1)

    def where(self, condition: Tensor, other: Operand) -> Tensor:
        """This tensor where the condition holds, and `other` elsewhere."""
        return ops.where(condition, self, other)

    @tensor_op()
    def split(self, split_size: builtins.int | Sequence[builtins.int], dim: builtins.int = 0) -> tuple[Tensor, ...]:
        """`minigrad.split`, whose second argument has another name."""
        return ops.split(self, split_size, dim)

    def __rpow__(self, base: Operand) -> Tensor:
        return ops.pow(base, self)

    def __pos__(self) -> Tensor:
        return self

    def __contains__(self, value: Operand) -> builtins.bool:
        return builtins.bool(self.eq(value).any())


set_tensor_class(Tensor)
