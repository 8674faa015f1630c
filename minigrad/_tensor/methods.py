"""The ops as methods and operators of Tensor."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from .. import ops
from .._base.errors import type_name
from .._core import TensorBase, dispatch
from ..ops import _conversion, _inplace, _resize
from ..ops._indexing import scatter as _scatter
from ..ops._indexing import subscript
from ..ops._inplace import in_place, view_in_place
from ..ops._old_forms import numbers_first
from ..ops._pointwise import arithmetic, comparison
from ..ops._pointwise.elementwise import OPERAND_TYPES, Elementwise
from ..ops._random import draw, sampling
from ..ops._reduction import statistics
from ..ops._shape import arrange, diagonals, views

if TYPE_CHECKING:
    from . import Tensor

_Subclass = TypeVar("_Subclass", bound="Tensor")
_OPERANDS = (TensorBase, *OPERAND_TYPES)


def _operator(op: Elementwise, reflected: bool = False) -> Callable[[Tensor, Any], Tensor]:
    def method(self: Tensor, other: Any) -> Tensor:
        if not isinstance(other, _OPERANDS):
            if hasattr(other, "__torch_function__"):  # Python would say that Tensor and Tensor do not go together
                raise TypeError(f"{op.name}: expected our Tensor, got {type_name(other)}; use minigrad.as_tensor")
            return NotImplemented
        return dispatch(op, other, self) if reflected else dispatch(op, self, other)

    return method


class OpMethods(TensorBase):
    """Naming the ops in a class body keeps their types and docstrings, which attaching them later would lose."""

    __slots__ = ()

    abs = absolute = ops.abs
    acos = arccos = ops.acos
    acosh = arccosh = ops.acosh
    add = numbers_first(ops.add, 1, "alpha")
    addbmm = ops.addbmm
    addcdiv = numbers_first(ops.addcdiv, 2, "value")
    addcmul = numbers_first(ops.addcmul, 2, "value")
    addmm = numbers_first(ops.addmm, 2, "beta", "alpha")
    addmv = ops.addmv
    addr = ops.addr
    all = ops.all
    allclose = ops.allclose
    amax = ops.amax
    amin = ops.amin
    aminmax = ops.aminmax
    any = ops.any
    argmax = ops.argmax
    argmin = ops.argmin
    argsort = ops.argsort
    argwhere = ops.argwhere
    as_strided = ops.as_strided
    asin = arcsin = ops.asin
    asinh = arcsinh = ops.asinh
    atan = arctan = ops.atan
    atan2 = arctan2 = ops.atan2
    atanh = arctanh = ops.atanh
    baddbmm = ops.baddbmm
    bernoulli = ops.bernoulli
    bincount = ops.bincount
    bitwise_and = ops.bitwise_and
    bitwise_left_shift = ops.bitwise_left_shift
    bitwise_not = ops.bitwise_not
    bitwise_or = ops.bitwise_or
    bitwise_right_shift = ops.bitwise_right_shift
    bitwise_xor = ops.bitwise_xor
    bmm = ops.bmm
    broadcast_to = ops.broadcast_to
    ceil = ops.ceil
    chunk = ops.chunk
    clamp = clip = ops.clamp
    clamp_max = ops.clamp_max
    clamp_min = ops.clamp_min
    clone = ops.clone
    contiguous = _conversion.contiguous
    copysign = ops.copysign
    corrcoef = ops.corrcoef
    cos = ops.cos
    cosh = ops.cosh
    count_nonzero = ops.count_nonzero
    cov = ops.cov
    cross = ops.cross
    cummax = ops.cummax
    cummin = ops.cummin
    cumprod = ops.cumprod
    cumsum = ops.cumsum
    deg2rad = ops.deg2rad
    det = ops.det
    detach = ops.detach
    diag = ops.diag
    diag_embed = ops.diag_embed
    diagflat = ops.diagflat
    diagonal = ops.diagonal
    diagonal_scatter = ops.diagonal_scatter
    diff = ops.diff
    digamma = ops.digamma
    dist = ops.dist
    div = divide = true_divide = ops.div
    dot = ops.dot
    dsplit = ops.dsplit
    eq = ops.eq
    equal = ops.equal
    erf = ops.erf
    erfc = ops.erfc
    erfinv = ops.erfinv
    exp = ops.exp
    exp2 = ops.exp2
    expand = views.expand
    expand_as = arrange.expand_as
    expm1 = ops.expm1
    flatten = ops.flatten
    flip = ops.flip
    fliplr = ops.fliplr
    flipud = ops.flipud
    float_power = ops.float_power
    floor = ops.floor
    floor_divide = ops.floor_divide
    fmax = ops.fmax
    fmin = ops.fmin
    fmod = ops.fmod
    frac = ops.frac
    frexp = ops.frexp
    gather = ops.gather
    ge = greater_equal = ops.ge
    gt = greater = ops.gt
    heaviside = ops.heaviside
    histc = ops.histc
    histogram = ops.histogram
    hsplit = ops.hsplit
    hypot = ops.hypot
    i0 = ops.i0
    index_add = ops.index_add
    index_copy = ops.index_copy
    index_fill = ops.index_fill
    index_put = ops.index_put
    index_reduce = ops.index_reduce
    index_select = ops.index_select
    inner = ops.inner
    inverse = ops.inverse
    is_complex = ops.is_complex
    is_floating_point = ops.is_floating_point
    isclose = ops.isclose
    isfinite = ops.isfinite
    isinf = ops.isinf
    isnan = ops.isnan
    isneginf = ops.isneginf
    isposinf = ops.isposinf
    kron = ops.kron
    kthvalue = ops.kthvalue
    ldexp = ops.ldexp
    le = less_equal = ops.le
    lerp = ops.lerp
    lgamma = ops.lgamma
    log = ops.log
    log10 = ops.log10
    log1p = ops.log1p
    log2 = ops.log2
    log_softmax = ops.log_softmax
    logaddexp = ops.logaddexp
    logaddexp2 = ops.logaddexp2
    logcumsumexp = ops.logcumsumexp
    logdet = ops.logdet
    logical_and = ops.logical_and
    logical_not = ops.logical_not
    logical_or = ops.logical_or
    logical_xor = ops.logical_xor
    logit = ops.logit
    logsumexp = ops.logsumexp
    lt = less = ops.lt
    masked_fill = ops.masked_fill
    masked_scatter = ops.masked_scatter
    masked_select = ops.masked_select
    matmul = ops.matmul
    max = ops.max
    maximum = ops.maximum
    mean = ops.mean
    median = ops.median
    min = ops.min
    minimum = ops.minimum
    mm = ops.mm
    mode = ops.mode
    movedim = moveaxis = ops.movedim
    msort = ops.msort
    mul = multiply = ops.mul
    multinomial = ops.multinomial
    mv = ops.mv
    mvlgamma = ops.mvlgamma
    nan_to_num = ops.nan_to_num
    nanmean = ops.nanmean
    nanmedian = ops.nanmedian
    nanquantile = ops.nanquantile
    nansum = ops.nansum
    narrow = ops.narrow
    ne = not_equal = ops.ne
    neg = negative = ops.neg
    nextafter = ops.nextafter
    nonzero = ops.nonzero
    norm = ops.norm
    outer = ger = ops.outer
    permute = ops.permute
    positive = ops.positive
    pow = ops.pow
    prod = ops.prod
    put = ops.put
    quantile = ops.quantile
    rad2deg = ops.rad2deg
    ravel = ops.ravel
    reciprocal = ops.reciprocal
    relu = ops.relu
    remainder = ops.remainder
    renorm = ops.renorm
    repeat = arrange.repeat
    repeat_interleave = ops.repeat_interleave
    reshape = ops.reshape
    reshape_as = arrange.reshape_as
    roll = ops.roll
    rot90 = ops.rot90
    round = ops.round
    rsqrt = ops.rsqrt
    scatter = ops.scatter
    scatter_add = ops.scatter_add
    scatter_reduce = ops.scatter_reduce
    select = ops.select
    select_scatter = ops.select_scatter
    sigmoid = ops.sigmoid
    sign = ops.sign
    signbit = ops.signbit
    sin = ops.sin
    sinc = ops.sinc
    sinh = ops.sinh
    slice_scatter = ops.slice_scatter
    slogdet = ops.slogdet
    softmax = ops.softmax
    sort = ops.sort
    sqrt = ops.sqrt
    square = ops.square
    squeeze = ops.squeeze
    std = ops.std
    sub = subtract = numbers_first(ops.sub, 1, "alpha")
    sum = ops.sum
    sum_to_size = statistics.sum_to_size
    swapaxes = ops.swapaxes
    t = ops.t
    take = ops.take
    take_along_dim = ops.take_along_dim
    tan = ops.tan
    tanh = ops.tanh
    tensor_split = ops.tensor_split
    tile = ops.tile
    to = _conversion.to
    topk = ops.topk
    trace = ops.trace
    transpose = swapdims = ops.transpose
    tril = ops.tril
    triu = ops.triu
    trunc = fix = ops.trunc
    type_as = _conversion.type_as
    unbind = ops.unbind
    unflatten = ops.unflatten
    unfold = views.unfold
    unique = ops.unique
    unique_consecutive = ops.unique_consecutive
    unsqueeze = ops.unsqueeze
    var = ops.var
    view = views.view
    view_as = arrange.view_as
    vsplit = ops.vsplit
    xlogy = ops.xlogy

    def split_with_sizes(self: Any, split_sizes: Sequence[int], dim: int = 0) -> tuple[Tensor, ...]:
        """`split` into pieces of these lengths."""
        return ops.split(self, list(split_sizes), dim)

    def as_subclass(self: Any, cls: type[_Subclass]) -> _Subclass:
        """A view of the whole tensor as an instance of a subclass of Tensor. Ops on it give plain tensors."""
        if not (isinstance(cls, type) and issubclass(cls, OpMethods)):
            raise TypeError(f"as_subclass: expected a subclass of Tensor, got {cls!r}")
        view = self[...]
        view.__class__ = cls
        return view

    def polygamma(self: Any, n: int) -> Tensor:
        """`minigrad.polygamma`, whose arguments are the other way round."""
        return ops.polygamma(n, self)

    # In-place ops

    abs_ = absolute_ = in_place(abs)
    acos_ = arccos_ = in_place(acos)
    acosh_ = arccosh_ = in_place(acosh)
    add_ = in_place(add)
    addbmm_ = in_place(addbmm)
    addcdiv_ = in_place(addcdiv)
    addcmul_ = in_place(addcmul)
    addmm_ = in_place(addmm)
    addmv_ = in_place(addmv)
    addr_ = in_place(addr)
    asin_ = arcsin_ = in_place(asin)
    asinh_ = arcsinh_ = in_place(asinh)
    atan2_ = arctan2_ = in_place(atan2)
    atan_ = arctan_ = in_place(atan)
    atanh_ = arctanh_ = in_place(atanh)
    baddbmm_ = in_place(baddbmm)
    bernoulli_ = sampling.bernoulli_
    bitwise_and_ = in_place(bitwise_and)
    bitwise_left_shift_ = in_place(bitwise_left_shift)
    bitwise_not_ = in_place(bitwise_not)
    bitwise_or_ = in_place(bitwise_or)
    bitwise_right_shift_ = in_place(bitwise_right_shift)
    bitwise_xor_ = in_place(bitwise_xor)
    cauchy_ = sampling.cauchy_
    ceil_ = in_place(ceil)
    clamp_ = clip_ = in_place(clamp)
    clamp_max_ = in_place(clamp_max)
    clamp_min_ = in_place(clamp_min)
    copy_ = _inplace.copy_
    copysign_ = in_place(copysign)
    cos_ = in_place(cos)
    cosh_ = in_place(cosh)
    cumprod_ = in_place(cumprod)
    cumsum_ = in_place(cumsum)
    deg2rad_ = in_place(deg2rad)
    digamma_ = in_place(digamma)
    div_ = divide_ = true_divide_ = in_place(div)
    eq_ = in_place(eq)
    erf_ = in_place(erf)
    erfc_ = in_place(erfc)
    erfinv_ = in_place(erfinv)
    exp2_ = in_place(exp2)
    exp_ = in_place(exp)
    expm1_ = in_place(expm1)
    exponential_ = sampling.exponential_
    cauchy_ = sampling.cauchy_
    geometric_ = sampling.geometric_
    log_normal_ = sampling.log_normal_
    fill_ = _inplace.fill_
    fill_diagonal_ = diagonals.fill_diagonal_
    float_power_ = in_place(float_power)
    floor_ = in_place(floor)
    floor_divide_ = in_place(floor_divide)
    fmod_ = in_place(fmod)
    frac_ = in_place(frac)
    ge_ = greater_equal_ = in_place(ge)
    geometric_ = sampling.geometric_
    gt_ = greater_ = in_place(gt)
    heaviside_ = in_place(heaviside)
    hypot_ = in_place(hypot)
    i0_ = in_place(i0)
    index_add_ = _scatter.index_add_
    index_copy_ = _scatter.index_copy_
    index_fill_ = _scatter.index_fill_
    index_put_ = _scatter.index_put_
    index_reduce_ = in_place(index_reduce)
    ldexp_ = in_place(ldexp)
    le_ = less_equal_ = in_place(le)
    lerp_ = in_place(lerp)
    lgamma_ = in_place(lgamma)
    log10_ = in_place(log10)
    log1p_ = in_place(log1p)
    log2_ = in_place(log2)
    log_ = in_place(log)
    log_normal_ = sampling.log_normal_
    logical_and_ = in_place(logical_and)
    logical_not_ = in_place(logical_not)
    logical_or_ = in_place(logical_or)
    logical_xor_ = in_place(logical_xor)
    logit_ = in_place(logit)
    lt_ = less_ = in_place(lt)
    masked_fill_ = in_place(masked_fill)
    masked_scatter_ = in_place(masked_scatter)
    mul_ = multiply_ = in_place(mul)
    mvlgamma_ = in_place(mvlgamma)
    nan_to_num_ = in_place(nan_to_num)
    ne_ = not_equal_ = in_place(ne)
    neg_ = negative_ = in_place(neg)
    nextafter_ = in_place(nextafter)
    normal_ = draw.normal_
    polygamma_ = in_place(polygamma)
    pow_ = in_place(pow)
    put_ = in_place(put)
    rad2deg_ = in_place(rad2deg)
    random_ = sampling.random_
    reciprocal_ = in_place(reciprocal)
    relu_ = in_place(relu)
    remainder_ = in_place(remainder)
    renorm_ = in_place(renorm)
    resize_ = _resize.resize_
    resize_as_ = _resize.resize_as_
    round_ = in_place(round)
    rsqrt_ = in_place(rsqrt)
    scatter_ = _scatter.scatter_
    scatter_add_ = _scatter.scatter_add_
    scatter_reduce_ = in_place(scatter_reduce)
    sigmoid_ = in_place(sigmoid)
    sign_ = in_place(sign)
    sin_ = in_place(sin)
    sinc_ = in_place(sinc)
    sinh_ = in_place(sinh)
    sqrt_ = in_place(sqrt)
    square_ = in_place(square)
    as_strided_ = view_in_place(as_strided)
    squeeze_ = view_in_place(squeeze)
    sub_ = subtract_ = in_place(sub)
    swapaxes_ = view_in_place(swapaxes)
    t_ = view_in_place(t)
    tan_ = in_place(tan)
    tanh_ = in_place(tanh)
    transpose_ = swapdims_ = view_in_place(transpose)
    tril_ = in_place(tril)
    triu_ = in_place(triu)
    trunc_ = fix_ = in_place(trunc)
    uniform_ = draw.uniform_
    unsqueeze_ = view_in_place(unsqueeze)
    xlogy_ = in_place(xlogy)
    zero_ = _inplace.zero_

    # Operators

    __getitem__ = subscript.getitem
    __setitem__ = subscript.setitem
    __add__ = _operator(arithmetic.ADD)
    __radd__ = _operator(arithmetic.ADD, reflected=True)
    __iadd__ = in_place(ops.add)
    __sub__ = _operator(arithmetic.SUB)
    __rsub__ = _operator(arithmetic.SUB, reflected=True)
    __isub__ = in_place(ops.sub)
    __mul__ = _operator(arithmetic.MUL)
    __rmul__ = _operator(arithmetic.MUL, reflected=True)
    __imul__ = mul_
    __truediv__ = _operator(arithmetic.DIV)
    __rtruediv__ = _operator(arithmetic.DIV, reflected=True)
    __itruediv__ = div_
    __floordiv__ = _operator(arithmetic.FLOOR_DIVIDE)
    __rfloordiv__ = _operator(arithmetic.FLOOR_DIVIDE, reflected=True)
    __ifloordiv__ = floor_divide_
    __mod__ = _operator(arithmetic.REMAINDER)
    __rmod__ = _operator(arithmetic.REMAINDER, reflected=True)
    __imod__ = remainder_
    __and__ = _operator(comparison.AND)
    __rand__ = _operator(comparison.AND, reflected=True)
    __iand__ = bitwise_and_
    __or__ = _operator(comparison.OR)
    __ror__ = _operator(comparison.OR, reflected=True)
    __ior__ = bitwise_or_
    __xor__ = _operator(comparison.XOR)
    __rxor__ = _operator(comparison.XOR, reflected=True)
    __ixor__ = bitwise_xor_
    __lshift__ = _operator(comparison.LEFT_SHIFT)
    __rlshift__ = _operator(comparison.LEFT_SHIFT, reflected=True)
    __ilshift__ = bitwise_left_shift_
    __rshift__ = _operator(comparison.RIGHT_SHIFT)
    __rrshift__ = _operator(comparison.RIGHT_SHIFT, reflected=True)
    __irshift__ = bitwise_right_shift_
    __eq__ = _operator(comparison.EQ)  # type: ignore[assignment]
    __ne__ = _operator(comparison.NE)  # type: ignore[assignment]
    __lt__ = _operator(comparison.LT)
    __le__ = _operator(comparison.LE)
    __gt__ = _operator(comparison.GT)
    __ge__ = _operator(comparison.GE)
    __pow__ = pow
    __ipow__ = pow_
    __neg__ = neg
    __abs__ = abs
    __invert__ = bitwise_not

    def __matmul__(self: Any, other: Tensor) -> Tensor:
        # As in PyTorch, a product with an array is NumPy's, and so has no gradient.
        return NotImplemented if isinstance(other, np.ndarray) else self.matmul(other)
