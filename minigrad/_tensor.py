"""The Tensor class: its place in the graph, and the ops as its methods."""

from __future__ import annotations

import builtins
import math
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Unpack

from . import _devices, _dtypes, _interop, _legacy
from ._engine import backward
from ._errors import DeviceError, DTypeError, GradientError, ShapeError
from ._graph import Node, Value, apply, node_of, set_tensor_class
from ._graph.levels import innermost
from ._hooks import RemovableHandle
from ._printing import describe
from .ops import (
    _activations, _arithmetic, _arrange, _compare, _convert, _creation, _diagonals, _indexing, _join, _math, _matmul,
    _norms, _pointwise, _products, _random, _reduce, _sampling, _scan, _scatter, _shape, _softmax, _solve, _sort,
    _views, _write,
)  # fmt: skip
from .ops._arguments import axis_of, numpy_keywords
from .ops._creation import Options, like
from .ops._elementwise import OPERAND_TYPES, Elementwise, Operand
from .ops._restride import view_in_place
from .ops._write import in_place

_OPERANDS = (Value, *OPERAND_TYPES)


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


def _operator(op: Elementwise, reflected: bool = False) -> Callable[[Tensor, Any], Tensor]:
    def method(self: Tensor, other: Any) -> Tensor:
        if not isinstance(other, _OPERANDS):
            return NotImplemented
        return apply(op, other, self) if reflected else apply(op, self, other)

    return method


def _cast_to(dtype: _dtypes.dtype) -> Callable[..., Tensor]:
    def method(self: Tensor, *, memory_format: _convert.memory_format | None = None) -> Tensor:
        return self.to(dtype, memory_format=memory_format) if memory_format else _convert.cast(self, dtype)

    method.__doc__ = f"`self.to({dtype})`."
    return method


class Tensor(Value):
    """An array on a device that records the ops applied to it. Make one with `minigrad.tensor`."""

    __slots__ = ()
    __array_priority__ = 1000  # so that NumPy leaves `array * tensor` to us
    _frozen_node: Node | None = None  # a leaf's node while `requires_grad` is off, kept for its hooks

    def __new__(cls, *data_or_sizes: Any, device: _devices.DeviceLike | None = None) -> Tensor:
        return _legacy.construct(cls, *data_or_sizes, device=device)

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
    def dtype(self) -> _dtypes.dtype:
        """The type of the elements."""
        return _dtypes.BY_NUMPY[self._array.dtype]

    @property
    def device(self) -> _devices.device:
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

    def is_contiguous(self) -> builtins.bool:
        """Whether the elements lie in row-major order without gaps."""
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
            if not self.dtype.is_floating_point:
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
                raise TypeError(f"grad: expected a Tensor or None, got {type(value).__name__}")
            for error, aspect in (ShapeError, "shape"), (DTypeError, "dtype"), (DeviceError, "device"):
                if (theirs := getattr(value, aspect)) != (ours := getattr(self, aspect)):
                    raise error(f"grad: a tensor of {aspect} {ours} needs a gradient of the same, not {theirs}")
        self._grad = value

    @property
    def data(self) -> Tensor:
        """`detach()`. Assigning to it points this tensor at other memory, outside the graph."""
        return self.detach()

    @data.setter
    def data(self, value: Tensor) -> None:
        if not isinstance(value, Tensor):
            raise TypeError(f"data: expected a Tensor, got {type(value).__name__}; wrap it with minigrad.tensor")
        if level := innermost([self, value]):
            raise RuntimeError(f"data: cannot be assigned inside {level.name}; use copy_, or func.functional_call")
        node = node_of(self)
        if node and not value.dtype.is_floating_point:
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
        if level := innermost([self]):
            raise GradientError(f"{name}: not supported for a tensor inside {level.name}; do it outside the function")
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

    # Leaving minigrad

    item = _interop.item
    tolist = _interop.tolist
    numpy = _interop.numpy
    __array__ = _interop.as_array
    __array_wrap__ = _interop.wrap_array
    __dlpack__ = _interop.dlpack
    __dlpack_device__ = _interop.dlpack_device
    __cuda_array_interface__ = property(_interop.cuda_array_interface)
    __cupy_get_ndarray__ = property(_interop.cupy_getter)
    data_ptr = _interop.data_ptr
    __bool__ = _interop.truth
    __index__ = _interop.index
    __format__ = _interop.format
    __reduce_ex__ = _interop.reduce_ex  # type: ignore[assignment]
    __deepcopy__ = _interop.deepcopy
    __repr__ = describe
    __hash__ = object.__hash__

    def __float__(self) -> builtins.float:
        return builtins.float(self.item())

    def __int__(self) -> builtins.int:
        return builtins.int(self.item())

    # Conversions

    bool = _cast_to(_dtypes.bool)
    byte = _cast_to(_dtypes.uint8)
    char = _cast_to(_dtypes.int8)
    short = _cast_to(_dtypes.int16)
    int = _cast_to(_dtypes.int32)
    long = _cast_to(_dtypes.int64)
    half = _cast_to(_dtypes.float16)
    bfloat16 = _cast_to(_dtypes.bfloat16)
    float = _cast_to(_dtypes.float32)
    double = _cast_to(_dtypes.float64)

    type = _legacy.tensor_type
    new = _legacy.new

    def cpu(self) -> Tensor:
        """`self.to("cpu")`."""
        return self.to("cpu")

    def cuda(self, device: _devices.DeviceLike | None = None, non_blocking: builtins.bool = False) -> Tensor:
        """`self.to("cuda")`, or to the card given."""
        return self.to("cuda" if device is None else device)

    def pin_memory(self) -> Tensor:
        """The tensor itself: pinning is only a hint."""
        return self

    def new_zeros(self, *size: Any, **options: Unpack[Options]) -> Tensor:
        """`zeros` with this tensor's dtype and device."""
        return _creation.zeros(*size, **like(self, options))

    def new_ones(self, *size: Any, **options: Unpack[Options]) -> Tensor:
        """`ones` with this tensor's dtype and device."""
        return _creation.ones(*size, **like(self, options))

    def new_empty(self, *size: Any, **options: Unpack[Options]) -> Tensor:
        """`empty` with this tensor's dtype and device."""
        return _creation.empty(*size, **like(self, options))

    def new_tensor(self, data: Any, **options: Unpack[Options]) -> Tensor:
        """`tensor` with this tensor's dtype and device."""
        return _creation.tensor(data, **like(self, options))

    def new_full(self, size: Sequence[builtins.int], fill_value: Operand, **options: Unpack[Options]) -> Tensor:
        """`full` with this tensor's dtype and device."""
        return _creation.full(size, fill_value, **like(self, options))

    # Ops

    @property
    def T(self) -> Tensor:
        """A view with the axes in reverse order."""
        return _views.transpose(self)

    @property
    def mT(self) -> Tensor:
        """A view with the last two axes swapped."""
        return _views.transpose(self, -2, -1)

    def where(self, condition: Tensor, other: Operand) -> Tensor:
        """This tensor where the condition holds, and `other` elsewhere."""
        return _compare.where(condition, self, other)

    @numpy_keywords
    def split(self, split_size: builtins.int | Sequence[builtins.int], dim: builtins.int = 0) -> tuple[Tensor, ...]:
        """`minigrad.split`, whose second argument has another name."""
        return _join.split(self, split_size, dim)

    relu = _activations.relu
    abs = absolute = _arithmetic.abs
    add = _arithmetic.add
    clamp = clip = _arithmetic.clamp
    div = divide = true_divide = _arithmetic.div
    floor_divide = _arithmetic.floor_divide
    fmod = _arithmetic.fmod
    maximum = _arithmetic.maximum
    minimum = _arithmetic.minimum
    mul = multiply = _arithmetic.mul
    neg = negative = _arithmetic.neg
    pow = _arithmetic.pow
    remainder = _arithmetic.remainder
    sign = _arithmetic.sign
    square = _arithmetic.square
    sub = subtract = _arithmetic.sub
    expand_as = _arrange.expand_as
    flip = _arrange.flip
    ravel = _arrange.ravel
    repeat = _arrange.repeat
    repeat_interleave = _arrange.repeat_interleave
    reshape_as = _arrange.reshape_as
    roll = _arrange.roll
    rot90 = _arrange.rot90
    select = _arrange.select
    swapaxes = _arrange.swapaxes
    t = _arrange.t
    tensor_split = _arrange.tensor_split
    tile = _arrange.tile
    unflatten = _arrange.unflatten
    unfold = _arrange.unfold
    view_as = _arrange.view_as
    bitwise_and = _compare.bitwise_and
    bitwise_not = _compare.bitwise_not
    bitwise_or = _compare.bitwise_or
    bitwise_xor = _compare.bitwise_xor
    eq = _compare.eq
    ge = greater_equal = _compare.ge
    gt = greater = _compare.gt
    isfinite = _compare.isfinite
    isinf = _compare.isinf
    isnan = _compare.isnan
    le = less_equal = _compare.le
    logical_and = _compare.logical_and
    logical_not = _compare.logical_not
    logical_or = _compare.logical_or
    logical_xor = _compare.logical_xor
    lt = less = _compare.lt
    masked_fill = _compare.masked_fill
    ne = not_equal = _compare.ne
    clone = _convert.clone
    contiguous = _convert.contiguous
    detach = _convert.detach
    to = _convert.to
    diag = _diagonals.diag
    diag_embed = _diagonals.diag_embed
    diagonal = _diagonals.diagonal
    trace = _diagonals.trace
    tril = _diagonals.tril
    triu = _diagonals.triu
    nonzero = _indexing.nonzero
    chunk = _join.chunk
    unbind = _join.unbind
    acos = arccos = _math.acos
    asin = arcsin = _math.asin
    atan = arctan = _math.atan
    atan2 = arctan2 = _math.atan2
    ceil = _math.ceil
    cos = _math.cos
    cosh = _math.cosh
    erf = _math.erf
    exp = _math.exp
    expm1 = _math.expm1
    floor = _math.floor
    log = _math.log
    log1p = _math.log1p
    log2 = _math.log2
    log10 = _math.log10
    reciprocal = _math.reciprocal
    round = _math.round
    rsqrt = _math.rsqrt
    sigmoid = _math.sigmoid
    sin = _math.sin
    sinh = _math.sinh
    sqrt = _math.sqrt
    tan = _math.tan
    tanh = _math.tanh
    trunc = _math.trunc
    bmm = _matmul.bmm
    dot = _matmul.dot
    matmul = _matmul.matmul
    mm = _matmul.mm
    mv = _matmul.mv
    count_nonzero = _norms.count_nonzero
    dist = _norms.dist
    nanmean = _norms.nanmean
    nansum = _norms.nansum
    norm = _norms.norm
    addcdiv = _pointwise.addcdiv
    addcmul = _pointwise.addcmul
    allclose = _pointwise.allclose
    atanh = _pointwise.atanh
    clamp_max = _pointwise.clamp_max
    clamp_min = _pointwise.clamp_min
    equal = _pointwise.equal
    exp2 = _pointwise.exp2
    frac = _pointwise.frac
    is_complex = _pointwise.is_complex
    is_floating_point = _pointwise.is_floating_point
    isclose = _pointwise.isclose
    lerp = _pointwise.lerp
    logaddexp = _pointwise.logaddexp
    logit = _pointwise.logit
    nan_to_num = _pointwise.nan_to_num
    type_as = _pointwise.type_as
    addmm = _products.addmm
    baddbmm = _products.baddbmm
    cross = _products.cross
    inner = _products.inner
    outer = _products.outer
    all = _reduce.all
    amax = _reduce.amax
    amin = _reduce.amin
    any = _reduce.any
    argmax = _reduce.argmax
    argmin = _reduce.argmin
    logsumexp = _reduce.logsumexp
    max = _reduce.max
    mean = _reduce.mean
    min = _reduce.min
    std = _reduce.std
    sum = _reduce.sum
    var = _reduce.var
    bernoulli = _sampling.bernoulli
    multinomial = _sampling.multinomial
    cumprod = _scan.cumprod
    cumsum = _scan.cumsum
    diff = _scan.diff
    prod = _scan.prod
    argwhere = _scatter.argwhere
    gather = _scatter.gather
    index_add = _scatter.index_add
    index_copy = _scatter.index_copy
    index_fill = _scatter.index_fill
    index_put = _scatter.index_put
    index_select = _scatter.index_select
    masked_select = _scatter.masked_select
    scatter = _scatter.scatter
    scatter_add = _scatter.scatter_add
    take = _scatter.take
    take_along_dim = _scatter.take_along_dim
    broadcast_to = _shape.broadcast_to
    flatten = _shape.flatten
    movedim = moveaxis = _shape.movedim
    narrow = _shape.narrow
    squeeze = _shape.squeeze
    unsqueeze = _shape.unsqueeze
    log_softmax = _softmax.log_softmax
    softmax = _softmax.softmax
    det = _solve.det
    inverse = _solve.inv
    logdet = _solve.logdet
    slogdet = _solve.slogdet
    argsort = _sort.argsort
    bincount = _sort.bincount
    kthvalue = _sort.kthvalue
    median = _sort.median
    quantile = _sort.quantile
    sort = _sort.sort
    topk = _sort.topk
    unique = _sort.unique
    expand = _views.expand
    permute = _views.permute
    reshape = _views.reshape
    transpose = swapdims = _views.transpose
    view = _views.view

    # In-place ops

    fill_diagonal_ = _diagonals.fill_diagonal_
    normal_ = _random.normal_
    uniform_ = _random.uniform_
    bernoulli_ = _sampling.bernoulli_
    exponential_ = _sampling.exponential_
    random_ = _sampling.random_
    index_add_ = _scatter.index_add_
    index_copy_ = _scatter.index_copy_
    index_fill_ = _scatter.index_fill_
    index_put_ = _scatter.index_put_
    scatter_ = _scatter.scatter_
    scatter_add_ = _scatter.scatter_add_
    copy_ = _write.copy_
    fill_ = _write.fill_
    zero_ = _write.zero_
    abs_ = absolute_ = in_place(abs)
    acos_ = arccos_ = in_place(acos)
    add_ = in_place(add)
    addcdiv_ = in_place(addcdiv)
    addcmul_ = in_place(addcmul)
    addmm_ = in_place(addmm)
    asin_ = arcsin_ = in_place(asin)
    atan_ = arctan_ = in_place(atan)
    atan2_ = arctan2_ = in_place(atan2)
    atanh_ = in_place(atanh)
    baddbmm_ = in_place(baddbmm)
    bitwise_and_ = in_place(bitwise_and)
    bitwise_not_ = in_place(bitwise_not)
    bitwise_or_ = in_place(bitwise_or)
    bitwise_xor_ = in_place(bitwise_xor)
    ceil_ = in_place(ceil)
    clamp_ = clip_ = in_place(clamp)
    clamp_max_ = in_place(clamp_max)
    clamp_min_ = in_place(clamp_min)
    cos_ = in_place(cos)
    cosh_ = in_place(cosh)
    cumprod_ = in_place(cumprod)
    cumsum_ = in_place(cumsum)
    div_ = divide_ = true_divide_ = in_place(div)
    eq_ = in_place(eq)
    erf_ = in_place(erf)
    exp_ = in_place(exp)
    exp2_ = in_place(exp2)
    expm1_ = in_place(expm1)
    floor_ = in_place(floor)
    floor_divide_ = in_place(floor_divide)
    fmod_ = in_place(fmod)
    frac_ = in_place(frac)
    ge_ = greater_equal_ = in_place(ge)
    gt_ = greater_ = in_place(gt)
    le_ = less_equal_ = in_place(le)
    lerp_ = in_place(lerp)
    log_ = in_place(log)
    log1p_ = in_place(log1p)
    log2_ = in_place(log2)
    log10_ = in_place(log10)
    logical_and_ = in_place(logical_and)
    logical_not_ = in_place(logical_not)
    logical_or_ = in_place(logical_or)
    logical_xor_ = in_place(logical_xor)
    logit_ = in_place(logit)
    lt_ = less_ = in_place(lt)
    masked_fill_ = in_place(masked_fill)
    mul_ = multiply_ = in_place(mul)
    nan_to_num_ = in_place(nan_to_num)
    ne_ = not_equal_ = in_place(ne)
    neg_ = negative_ = in_place(neg)
    pow_ = in_place(pow)
    reciprocal_ = in_place(reciprocal)
    relu_ = in_place(relu)
    remainder_ = in_place(remainder)
    round_ = in_place(round)
    rsqrt_ = in_place(rsqrt)
    sigmoid_ = in_place(sigmoid)
    sign_ = in_place(sign)
    sin_ = in_place(sin)
    sinh_ = in_place(sinh)
    sqrt_ = in_place(sqrt)
    square_ = in_place(square)
    sub_ = subtract_ = in_place(sub)
    tan_ = in_place(tan)
    tanh_ = in_place(tanh)
    tril_ = in_place(tril)
    triu_ = in_place(triu)
    trunc_ = in_place(trunc)
    squeeze_ = view_in_place(squeeze)
    swapaxes_ = view_in_place(swapaxes)
    t_ = view_in_place(t)
    transpose_ = swapdims_ = view_in_place(transpose)
    unsqueeze_ = view_in_place(unsqueeze)

    # Operators

    __getitem__ = _indexing.getitem
    __setitem__ = _indexing.setitem
    __add__ = _operator(_arithmetic.ADD)
    __radd__ = _operator(_arithmetic.ADD, reflected=True)
    __iadd__ = add_
    __sub__ = _operator(_arithmetic.SUB)
    __rsub__ = _operator(_arithmetic.SUB, reflected=True)
    __isub__ = sub_
    __mul__ = _operator(_arithmetic.MUL)
    __rmul__ = _operator(_arithmetic.MUL, reflected=True)
    __imul__ = mul_
    __truediv__ = _operator(_arithmetic.DIV)
    __rtruediv__ = _operator(_arithmetic.DIV, reflected=True)
    __itruediv__ = div_
    __floordiv__ = _operator(_arithmetic.FLOOR_DIVIDE)
    __rfloordiv__ = _operator(_arithmetic.FLOOR_DIVIDE, reflected=True)
    __ifloordiv__ = floor_divide_
    __mod__ = _operator(_arithmetic.REMAINDER)
    __rmod__ = _operator(_arithmetic.REMAINDER, reflected=True)
    __imod__ = remainder_
    __and__ = _operator(_compare.AND)
    __rand__ = _operator(_compare.AND, reflected=True)
    __iand__ = bitwise_and_
    __or__ = _operator(_compare.OR)
    __ror__ = _operator(_compare.OR, reflected=True)
    __ior__ = bitwise_or_
    __xor__ = _operator(_compare.XOR)
    __rxor__ = _operator(_compare.XOR, reflected=True)
    __ixor__ = bitwise_xor_
    __lshift__ = _operator(_compare.LEFT_SHIFT)
    __rlshift__ = _operator(_compare.LEFT_SHIFT, reflected=True)
    __rshift__ = _operator(_compare.RIGHT_SHIFT)
    __rrshift__ = _operator(_compare.RIGHT_SHIFT, reflected=True)
    __eq__ = _operator(_compare.EQ)  # type: ignore[assignment]
    __ne__ = _operator(_compare.NE)  # type: ignore[assignment]
    __lt__ = _operator(_compare.LT)
    __le__ = _operator(_compare.LE)
    __gt__ = _operator(_compare.GT)
    __ge__ = _operator(_compare.GE)
    __pow__ = pow
    __ipow__ = pow_
    __matmul__ = matmul
    __neg__ = neg
    __abs__ = abs
    __invert__ = bitwise_not

    def __rpow__(self, base: Operand) -> Tensor:
        return _arithmetic.pow(base, self)

    def __pos__(self) -> Tensor:
        return self

    def __contains__(self, value: Operand) -> builtins.bool:
        return builtins.bool(self.eq(value).any())


set_tensor_class(Tensor)
