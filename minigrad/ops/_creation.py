"""New tensors, from data or from a rule."""

from __future__ import annotations

import math
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

import numpy as np

from .._base import dtypes, layouts
from .._base.devices import DeviceLike, get_default_device
from .._base.dtypes import as_dtype, get_default_dtype
from .._base.errors import DeviceError, DTypeError, ShapeError, type_name
from .._core import Op, dispatch, is_tensor, wrap
from .._core.dispatch_modes import active_modes
from .._core.tracers import active_interpreters
from ..backends._devices import CPU, backend_for
from ..backends._interface import Array, Backend, Shape
from ._arguments import sizes
from ._conversion import check_real, clone, contiguous_format, detach, memory_format, on_host, to
from ._declare import tensor_op

if TYPE_CHECKING:
    from .._tensor import Tensor

_FLOAT32, _INT64 = dtypes.float32._numpy, dtypes.int64._numpy
_WIDE = dtypes.float32, dtypes.float64
_SAMPLE_CASTS = dict.fromkeys(_WIDE, _WIDE) | {
    dtype: (dtype, dtypes.int64, *_WIDE) for dtype in (dtypes.bool, dtypes.uint8, dtypes.int32, dtypes.int64)
}


class TensorOptions(TypedDict, total=False):
    """The keywords of every function that makes a tensor. The last two are hints."""

    dtype: dtypes.dtype | None
    device: DeviceLike | None
    requires_grad: bool
    layout: layouts.layout | None
    pin_memory: bool
    memory_format: memory_format


def read_options(name: str, options: TensorOptions, default: dtypes.dtype) -> tuple[dtypes.dtype, Backend]:
    """The dtype and backend that `options` ask for."""
    if not options:
        return default, backend_for(None)
    if unknown := options.keys() - TensorOptions.__optional_keys__:
        raise TypeError(f"{name}: unexpected keyword argument {min(unknown)!r}")
    if options.get("layout") not in (None, layouts.strided):
        raise TypeError(f"{name}: the layout must be strided, not {options['layout']}; call to_sparse() on the result")
    return as_dtype(options.get("dtype") or default), backend_for(options.get("device"))


def finished(x: Tensor, options: TensorOptions) -> Tensor:
    """A new tensor, made a leaf if `options` ask for that."""
    return x.requires_grad_() if options.get("requires_grad") else x


def like(x: Tensor, options: TensorOptions) -> TensorOptions:
    """`options`, with the dtype and device of `x` where they give none."""
    device = options.get("device")
    return {**options, "dtype": options.get("dtype") or x.dtype, "device": x.device if device is None else device}


def as_number(name: str, value: Any) -> Any:
    """A Python number, from one or from a NumPy scalar or a tensor with one element."""
    if type(value) is int or type(value) is float:
        return value
    if is_tensor(value) or (isinstance(value, np.generic | np.ndarray) and value.size == 1):
        value = value.item()
    if not isinstance(value, int | float | complex):
        raise TypeError(f"{name}: expected a number, got {type_name(value)}")
    return value


def number_for(name: str, value: Any, dtype: dtypes.dtype) -> Any:
    """`value` as the kind of Python number that `dtype` holds. It is an error if it would wrap round."""
    if dtype.is_complex:
        return complex(value)
    if type(value) is complex and dtype is not dtypes.bool:
        if value.imag:
            raise DTypeError(f"{name}: {value} does not fit in {dtype}; convert the tensor with .cfloat() first")
        value = value.real
    if dtype._kind != dtypes.INTEGER:
        return float(value) if dtype.is_floating_point else bool(value)
    low = -(1 << 8 * dtype.itemsize - 1) * dtype.is_signed
    if not low - 1 < value < low + (1 << 8 * dtype.itemsize):
        raise DTypeError(f"{name}: {value} does not fit in {dtype}; convert the tensor to a wider dtype first")
    return int(value)


class Full(Op):
    """One number everywhere, or with None whatever the memory held."""

    name = "full"

    def __init__(self, shape: Shape, dtype: np.dtype, backend: Backend) -> None:
        self.shape, self.dtype, self.backend = shape, dtype, backend

    def forward(self, backend: Backend, value: float | None) -> Array:
        out = backend.empty(self.shape, self.dtype)
        if value is not None:
            backend.assign(out, value)
        return out


class Count(Op):
    """0, 1, 2 and so on, as int64."""

    name = "arange"

    def __init__(self, length: int, backend: Backend) -> None:
        self.length, self.backend = length, backend

    def forward(self, backend: Backend) -> Array:
        return backend.xp.arange(self.length, dtype=np.int64)


class Constant(Op):
    """A host array that nobody else holds, on a device."""

    name = "tensor"

    def __init__(self, array: np.ndarray, backend: Backend) -> None:
        self.array, self.backend = array, backend

    def forward(self, backend: Backend) -> Array:
        return backend.from_host(self.array)


def filled(shape: Sequence[int], value: complex | None, dtype: dtypes.dtype, backend: Backend) -> Tensor:
    """`full` without the reading of arguments, for ops and their rules."""
    return dispatch(Full(tuple(shape), dtype._numpy, backend), value, promoted=True)


def count(length: int, backend: Backend) -> Tensor:
    """`arange(length)` without the reading of arguments."""
    return dispatch(Count(length, backend))


def _full(name: str, size: Sequence[Any], value: float | None, default: dtypes.dtype, options: TensorOptions) -> Tensor:
    dtype, backend = read_options(name, options, default)
    value = None if value is None else number_for(name, value, dtype)
    return finished(filled(sizes(name, size), value, dtype, backend), options)


@tensor_op()
def full(size: Sequence[int], fill_value: complex | Tensor, **options: Unpack[TensorOptions]) -> Tensor:
    """A tensor with one value everywhere. The dtype follows the value unless it is given."""
    value = as_number("full", fill_value)
    return _full("full", [size], value, dtypes.of_number(value), options)


def zeros(*shape: Any, size: Sequence[int] | None = None, **options: Unpack[TensorOptions]) -> Tensor:
    """A tensor of zeros: `zeros(2, 3)` or `zeros((2, 3))`."""
    return _full("zeros", shape or [size], 0, get_default_dtype(), options)


def ones(*shape: Any, size: Sequence[int] | None = None, **options: Unpack[TensorOptions]) -> Tensor:
    """A tensor of ones."""
    return _full("ones", shape or [size], 1, get_default_dtype(), options)


def empty(*shape: Any, size: Sequence[int] | None = None, **options: Unpack[TensorOptions]) -> Tensor:
    """A tensor with arbitrary values."""
    return _full("empty", shape or [size], None, get_default_dtype(), options)


def _filled_like(x: Tensor, value: int | None) -> Tensor:
    return dispatch(Full(x._array.shape, x._array.dtype, x._backend), value, promoted=True)


@tensor_op()
def full_like(input: Tensor, fill_value: complex | Tensor, **options: Unpack[TensorOptions]) -> Tensor:
    """`full` with the shape, dtype and device of `input`."""
    return full(input.shape, fill_value, **like(input, options))


@tensor_op()
def zeros_like(input: Tensor, **options: Unpack[TensorOptions]) -> Tensor:
    """`zeros` with the shape, dtype and device of `input`."""
    return zeros(input.shape, **like(input, options)) if options else _filled_like(input, 0)


@tensor_op()
def ones_like(input: Tensor, **options: Unpack[TensorOptions]) -> Tensor:
    """`ones` with the shape, dtype and device of `input`."""
    return ones(input.shape, **like(input, options)) if options else _filled_like(input, 1)


@tensor_op()
def empty_like(input: Tensor, **options: Unpack[TensorOptions]) -> Tensor:
    """`empty` with the shape, dtype and device of `input`."""
    return empty(input.shape, **like(input, options)) if options else _filled_like(input, None)


def arange(start: Any = 0, end: Any = None, step: Any = 1, **options: Unpack[TensorOptions]) -> Tensor:
    """The numbers from `start` up to but without `end`, `step` apart. `arange(n)` counts from 0."""
    if end is None and type(start) is type(step) is int and start >= 0 and step == 1 and options.keys() <= {"device"}:
        return count(start, backend_for(options.get("device")))
    bounds = (0, start, step) if end is None else (start, end, step)
    start, end, step = bounds = tuple(as_number("arange", bound) for bound in bounds)
    whole = all(isinstance(bound, int) for bound in bounds)
    dtype, backend = read_options("arange", options, dtypes.int64 if whole else get_default_dtype())
    check_real("arange", dtype)
    if dtype._kind == dtypes.INTEGER and not whole:  # as in PyTorch, the bounds are truncated first
        (start, end, step), whole = (number_for("arange", bound, dtypes.int64) for bound in bounds), True
    if step == 0 or not 0 <= (end - start) / step < math.inf:
        raise ShapeError(f"arange: steps of {step} never lead from {start} to {end}")
    length = -((start - end) // step) if whole else math.ceil((end - start) / step)
    for value in (start, start + step * (length - 1)) if length else ():
        number_for("arange", value, dtype)
    values = count(length, backend) if whole else count(length, backend).double()
    return finished((values if (start, step) == (0, 1) else values * step + start).to(dtype), options)


def linspace(start: Any, end: Any, steps: int, **options: Unpack[TensorOptions]) -> Tensor:
    """`steps` evenly spaced numbers from `start` to `end`, both included."""
    start, end = as_number("linspace", start), as_number("linspace", end)
    dtype, backend = read_options("linspace", options, dtypes.of_number(start + end + 0.0))
    if dtype._kind == dtypes.INTEGER or isinstance(start + end, complex):
        start, end = number_for("linspace", start, dtype), number_for("linspace", end, dtype)
    index, last = count(sizes("linspace", [steps])[0], backend).double(), max(steps - 1, 1)
    step = (end - start) / last
    # Each half counts from its own end, so that both ends are exact.
    return finished((start + index * step).where(index * 2 < last, end - (last - index) * step).to(dtype), options)


def eye(n: int, m: int | None = None, **options: Unpack[TensorOptions]) -> Tensor:
    """The n by m matrix with ones on its diagonal and zeros elsewhere."""
    dtype, backend = read_options("eye", options, get_default_dtype())
    rows, columns = (count(size, backend) for size in sizes("eye", [n, n if m is None else m]))
    return finished((rows[:, None] == columns).to(dtype), options)


def from_numpy(array: np.ndarray) -> Tensor:
    """A CPU tensor over the array's own memory."""
    if type(array) is np.ndarray and (array.dtype is _FLOAT32 or array.dtype is _INT64) and _is_aligned(array):
        return wrap(array[...], CPU)
    if not isinstance(array, np.ndarray):
        raise TypeError(f"from_numpy: expected a NumPy array, got {type_name(array)}; use minigrad.tensor")
    dtype = as_dtype((array := _signed(array)).dtype)
    if not _is_aligned(array):
        raise ShapeError(
            f"from_numpy: an array of {array.dtype} with strides {array.strides} is not aligned to its elements, "
            "like a field of a packed record; copy it with minigrad.tensor"
        )
    return wrap(np.asarray(array).view(dtype._numpy), CPU)


def _signed(array: np.ndarray) -> np.ndarray:
    """A wider copy of uint16 or uint32, which we lack. Any other array is itself."""
    return array.astype(f"i{2 * array.itemsize}") if array.dtype.kind == "u" and array.itemsize in (2, 4) else array


def _is_aligned(array: np.ndarray) -> bool:
    """Kernels count strides in elements, not bytes."""
    return array.flags.aligned and not math.gcd(*array.strides) % array.itemsize


def from_dlpack(source: Any, /) -> Tensor:
    """A tensor over the memory of another library's array, on the CPU or a GPU."""
    if is_tensor(source):
        return detach(source)  # so that both count the same writes
    if not hasattr(source, "__dlpack_device__"):
        raise TypeError(f"from_dlpack: expected an array with __dlpack__, got {type_name(source)}")
    kind, index = source.__dlpack_device__()
    if kind in (1, 3):  # DLPack's numbers for host memory and pinned host memory
        return from_numpy(np.from_dlpack(source))
    if kind not in (2, 13):  # and for CUDA memory and managed CUDA memory
        raise DeviceError(f"from_dlpack: DLPack device type {int(kind)} is not the CPU or CUDA; copy the array to one")
    backend = backend_for(int(index))
    array = backend.run(lambda backend: backend.xp.from_dlpack(source))
    as_dtype(array.dtype)
    return wrap(array, backend)


def _from_device(data: Any) -> Any:
    """A PyTorch tensor, or another library's GPU array, as a tensor over its memory. Anything else stays as it is."""
    if hasattr(data, "__torch_function__") and hasattr(data, "__dlpack__") and not is_tensor(data):
        if data.requires_grad:
            raise TypeError(f"tensor: gradients cannot flow back into this {type_name(data)}; pass its detach()")
        if str(data.dtype) == "torch.bfloat16":  # which NumPy cannot take by DLPack
            return from_dlpack(data.view(sys.modules["torch"].int16)).view(dtypes.bfloat16)
        return from_dlpack(data.resolve_conj().resolve_neg())
    return from_dlpack(data) if not is_tensor(data) and hasattr(data, "__cuda_array_interface__") else data


def tensor(data: Any, **options: Unpack[TensorOptions]) -> Tensor:
    """A copy of a number, nested lists, an array or a tensor. Python floats get the default dtype."""
    if len(options) == ("dtype" in options) and (sample := _sample(data, options.get("dtype"))) is not None:
        return sample
    if is_tensor(data := _from_device(data)):
        dtype, backend = read_options("tensor", like(data, options), data.dtype)
        return finished(clone(to(detach(data), backend.device, dtype), memory_format=contiguous_format), options)
    array, natural = _read_data(data)
    if not array.dtype.isnative:
        array = array.astype(natural := array.dtype.newbyteorder("="))
    dtype, backend = read_options("tensor", options, options.get("dtype") or as_dtype(natural))
    if array.dtype.kind == "c" and not dtype.is_complex and not isinstance(data, np.ndarray):
        raise DTypeError(f"tensor: complex numbers do not fit in {dtype}; pass dtype=minigrad.cfloat, or their .real")
    if array.size and dtype._kind == dtypes.INTEGER and isinstance(data, Sequence | int | float):
        for extreme in array.min(), array.max():
            number_for("tensor", extreme.item(), dtype)
    values = CPU.run(lambda backend: backend.copy(array, dtype._numpy))
    return finished(dispatch(Constant(values, backend)), options)


def _sample(data: Any, dtype: dtypes.dtype | None) -> Tensor | None:
    """`tensor` of what a data set passes for each sample, if NumPy alone makes the same of it: ten times quicker."""
    kind = type(data)
    if kind is np.ndarray or isinstance(data, np.generic):
        natural = dtypes.BY_NUMPY.get(data.dtype) if data.size < 1 << 16 else None
    else:
        kinds = set(map(type, data)) if kind is list else {kind}
        natural = dtypes.int64 if kinds == {int} else get_default_dtype() if kinds == {float} else None
    if natural is None or natural not in _SAMPLE_CASTS or (wanted := dtype or natural) not in _SAMPLE_CASTS[natural]:
        return None
    if active_modes or active_interpreters or get_default_device().type != "cpu":
        return None
    try:
        return wrap(CPU.run(_new_array, data, wanted._numpy), CPU)
    except OverflowError:
        return None


def _new_array(backend: Backend, data: Any, dtype: np.dtype) -> Array:
    return np.array(data, dtype, order="C")


def _plain(item: Any, found: set[dtypes.dtype]) -> Any:
    """Nested data with no tensor left in it. The dtype of each part joins `found`."""
    if type(item) in (bool, int, float, complex):
        found.add(dtypes.of_number(item))
        return item
    if isinstance(item, Sequence) and not isinstance(item, str | bytes):
        if set(map(type, item)) == {float}:
            found.add(get_default_dtype())
            return item
        return [_plain(part, found) for part in item]
    if is_tensor(item):
        if item._array.size != 1:
            raise ShapeError(f"tensor: a tensor in a list stands for one number, not shape {item.shape}; use stack")
        item = on_host(item, "tensor() of a list of tensors").reshape(())
    if (known := dtypes.BY_NAME.get((item := _signed(np.asarray(item))).dtype.name)) is not None:
        found.add(known)
    return item


def _read_data(data: Any) -> tuple[np.ndarray, np.dtype]:
    """The data as an array, and the dtype that it should get if none is asked for."""
    found: set[dtypes.dtype] = set()
    try:
        array = np.asarray(_plain(data, found))
    except ShapeError:
        raise
    except ValueError as error:
        raise ShapeError(f"tensor: the nested sequences differ in length; pad or stack them ({error})") from None
    if array.dtype.kind not in "biufc" and array.dtype.name != "bfloat16":
        raise DTypeError(
            f"tensor: cannot make a tensor from this {type(data).__name__}, which holds {array.dtype} items; "
            "pass numbers that fit in 64 bits, or convert an array of mixed columns with .astype(np.float32)"
        )
    if array.dtype.name not in dtypes.BY_NAME:
        return array, array.dtype
    natural = found.pop() if found else get_default_dtype()
    for other in found:
        natural = dtypes.promote_types(natural, other)
    return array, natural._numpy


def as_tensor(data: Any, dtype: dtypes.dtype | None = None, device: DeviceLike | None = None) -> Tensor:
    """Like `tensor`, but shares memory with a tensor or an array, and keeps the graph, where it can."""
    if is_tensor(data := _from_device(data)):
        return to(data, device=device, dtype=dtype)
    if isinstance(data, np.ndarray) and data.dtype in dtypes.BY_NUMPY and _is_aligned(data):
        return to(from_numpy(data), device=backend_for(device).device, dtype=dtype)
    return tensor(data, dtype=dtype, device=device)
