"""Normalisation."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from ..._base.dtypes import dtype, finfo, float32, promote_types
from ..._base.errors import DTypeError, ShapeError, mismatch
from ..._core import dispatch, grad_mode
from ..._tensor import Tensor
from ...backends._interface import Window
from ...ops import cdist, searchsorted, var_mean
from ...ops._arguments import Dims, broadcast, integers
from ...ops._conv import reduce_windows
from ...ops._conversion import cast, check_floating, widened
from ...ops._creation import count, filled
from ...ops._declare import tensor_op, to_float32_on_gpu
from ...ops._norm import BatchNormOp, GroupNormOp, LayerNormOp, MixedBatchNormOp, Normalize, RmsNormOp
from ...ops._pointwise.elementwise import Elementwise
from ...ops._range import HEADROOM, scale_for, surely_within
from ...ops._updates import track_
from .._arguments import ArgumentError, Sizes

_LONG = 2.0**100


def _dtype_for(name: str, x: Tensor, shape: tuple[int, ...], **others: Tensor | None) -> dtype:
    """The dtype of `x` and the other tensors, which have this shape. Beside a half-precision `x` it may be float32."""
    check_floating(name, x)
    common = x.dtype
    for argument, other in others.items():
        if other is not None:
            if other._array.shape != shape:
                axis = x.ndim - len(shape) if name in ("layer_norm", "rms_norm") else 1
                raise ShapeError(
                    f"{name}: input shape {x.shape} needs a {argument} of {shape}, not {other.shape}; "
                    f"it must match the input's dim {axis}{' onwards' * (len(shape) > 1)}"
                )
            if other.dtype is not common and (common := promote_types(common, float32)) is not other.dtype:
                raise DTypeError(f"{name}: the input is {common} but the {argument} is {other.dtype}; use .to(dtype)")
    return common


def _checked(name: str, x: Tensor, shape: tuple[int, ...], **others: Tensor | None) -> Tensor:
    common = _dtype_for(name, x, shape, **others)
    return x if common is x.dtype else cast(x, common)


@functools.lru_cache(64)
def _op(kind: Callable[..., Any], *static: float) -> Any:
    return kind(*static)


def _normalized(op: Normalize, x: Tensor, size: int, weight: Tensor | None, bias: Tensor | None) -> Any:
    weight = filled((size,), 1, x.dtype, x._backend) if weight is None else weight
    bias = filled((size,), 0, x.dtype, x._backend) if bias is None else bias
    return dispatch(op, x, weight, bias)


_RESCALE = Elementwise(
    "rescale", lambda a, b, c, d: (a - b) * c + d, "(a - b) * c + d", lambda grad, c: grad * c, None,
    lambda grad, a, b: grad * (a - b), lambda grad: grad,
)  # fmt: skip


@tensor_op(planned=True)
def _by_statistics(
    input: Tensor, mean: Tensor, variance: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float
) -> Tensor:
    x, shape = widened(input), (input.shape[1], *[1] * (input.ndim - 2))
    mean, scale = widened(mean.detach()).reshape(shape), (widened(variance.detach()) + eps).rsqrt()
    if not surely_within(mean, -1e30, 1e30):  # then the difference may overflow, but that of the halves cannot
        x, mean, scale = x * 0.5, mean * 0.5, scale * 2
    if weight is not None and weight.requires_grad:
        mean = mean.clone()  # it is saved, and the next batch may move it
    scale = (scale if weight is None else scale * weight).reshape(shape)
    return cast(dispatch(_RESCALE, x, mean, scale, 0.0 if bias is None else bias.reshape(shape)), input.dtype)


def _by_rows(centred: bool, x: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float) -> Tensor:
    op = _op(LayerNormOp if centred else RmsNormOp, float(eps))
    return _normalized(op, x, x._array.shape[-1], weight, bias)[0]


_planned_by_rows = tensor_op(planned=True)(_by_rows)  # for when ones and zeros must first be made


def _channels(name: str, x: Tensor) -> tuple[int, ...]:
    if x._array.ndim < 2:
        raise ShapeError(f"{name}: expected (N, C, ...), got shape {x.shape}")
    return x._array.shape[1:2]


def check_statistics(name: str, x: Tensor, mean: Any, variance: Any, weight: Any, bias: Any) -> Tensor:
    """(N, C, ...), in the dtype of the others, which are None or have a number for each channel."""
    return _checked(name, x, _channels(name, x), weight=weight, bias=bias, mean=mean, variance=variance)


@tensor_op()
def batch_norm(
    input: Tensor, running_mean: Tensor | None, running_var: Tensor | None, weight: Tensor | None = None,
    bias: Tensor | None = None, training: bool = False, momentum: float | Tensor = 0.1, eps: float = 1e-5,
) -> Tensor:  # fmt: skip
    """Normalise each channel of (N, C, ...): in training by the batch, which also updates the running statistics."""
    if input._array.shape == (0,):
        return input.clone()
    x, shape = input, _channels("batch_norm", input)
    common = _dtype_for("batch_norm", x, shape, weight=weight, bias=bias, mean=running_mean, variance=running_var)
    if eps < 0 or (training and not eps):
        raise ValueError(f"batch_norm: eps must be positive, got {eps}")
    if not training:
        if running_mean is None or running_var is None:
            raise ValueError("batch_norm: evaluation needs running_mean and running_var; pass them, or training=True")
        return _by_statistics(input, running_mean, running_var, weight, bias, eps)
    channels = x._array.shape[1]
    samples = x._array.size // (channels or 1)
    if samples == 1:
        raise ShapeError(
            f"batch_norm: training needs more than 1 value per channel, got shape {x.shape}; "
            "call eval(), or give the DataLoader drop_last=True"
        )
    if x.dtype is not common and weight is not None and bias is not None and weight.dtype is bias.dtype is common:
        out, *statistics = dispatch(_op(MixedBatchNormOp, float(eps)), x, weight, bias)
    else:
        out, *statistics = _normalized(_op(BatchNormOp, float(eps)), cast(x, common), channels, weight, bias)
    if samples and (running_mean is not None or running_var is not None):
        with grad_mode(False):
            track_((running_mean, running_var), statistics, momentum, samples)
    return cast(out, input.dtype)


def _last_axes(name: str, x: Tensor, normalized_shape: Sizes) -> tuple[int, ...]:
    shape = normalized_shape if type(normalized_shape) is tuple else integers(name, [normalized_shape])
    if not shape or x._array.shape[-len(shape) :] != shape:
        found = f", but {mismatch(x.shape, (..., *shape))}" if shape else ", which cannot be empty"
        raise ShapeError(f"{name}: an input of shape {x.shape} must end in the normalized_shape {shape}{found}")
    return shape


@tensor_op(autocast=to_float32_on_gpu)
def layer_norm(
    input: Tensor, normalized_shape: Sizes, weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-5
) -> Tensor:
    """Normalise each sample over the last axes, which have `normalized_shape`."""
    shape = _last_axes("layer_norm", input, normalized_shape)
    x = _checked("layer_norm", input, shape, weight=weight, bias=bias)
    if len(shape) == 1:
        return cast((_planned_by_rows if weight is None else _by_rows)(True, x, weight, bias, eps), input.dtype)
    weight, bias = [None if other is None else other.flatten() for other in (weight, bias)]
    return layer_norm(input.flatten(-len(shape)), math.prod(shape), weight, bias, eps).reshape(input.shape)


@tensor_op(autocast=to_float32_on_gpu)
def group_norm(
    input: Tensor, num_groups: int, weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-5
) -> Tensor:
    """Normalise each sample of (N, C, ...) over groups of channels, then scale and shift each channel."""
    shape = _channels("group_norm", input)
    x = _checked("group_norm", input, shape, weight=weight, bias=bias)
    if num_groups < 1 or shape[0] % num_groups:
        raise ShapeError(f"group_norm: num_groups={num_groups} must divide the channels of shape {x.shape}, dim 1")
    return cast(dispatch(_op(GroupNormOp, int(num_groups), float(eps)), x, weight, bias)[0], input.dtype)


@tensor_op()
def instance_norm(
    input: Tensor, running_mean: Tensor | None = None, running_var: Tensor | None = None, weight: Tensor | None = None,
    bias: Tensor | None = None, use_input_stats: bool = True, momentum: float = 0.1, eps: float = 1e-5,
) -> Tensor:  # fmt: skip
    """Normalise each channel of each sample of (N, C, ...). The running statistics follow the batch's average ones."""
    x = check_statistics("instance_norm", input, running_mean, running_var, weight, bias)
    if not use_input_stats:
        if running_mean is None or running_var is None:
            raise ArgumentError("instance_norm: without use_input_stats, pass running_mean and running_var")
        return batch_norm(input, running_mean, running_var, weight, bias, False, momentum, eps)
    if math.prod(x.shape[2:]) == 1:
        raise ShapeError(f"instance_norm: each channel needs more than one value, got shape {x.shape}")
    out = group_norm(x, x.shape[1] or 1, weight, bias, eps)
    if x.numel() and (running_mean is not None or running_var is not None):
        with grad_mode(False):
            for old, new in zip((running_var, running_mean), var_mean(widened(x).detach().flatten(2), 2)):
                if old is not None:
                    old.copy_(old * (1 - momentum) + new.mean(0) * momentum)
    return cast(out, input.dtype)


@tensor_op(planned=True)
def local_response_norm(input: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0) -> Tensor:
    """`input / (k + alpha * m) ** beta` of (N, C, L, ...), where m is the mean square of `size` nearby channels."""
    check_floating("local_response_norm", input)
    if input.ndim < 3 or size < 1:
        raise ShapeError(f"local_response_norm: expected (N, C, L, ...) and a size above 0, got {input.shape}, {size}")
    if not input.numel():
        return input.clone()
    x = widened(input)
    squares = x.square().flatten(2).unsqueeze(1)
    sums = reduce_windows(squares, Window((size, 1), (1, 1), (size // 2, 0), (1, 1), squares._array.shape[2:]))
    return cast(x * (sums.reshape(x.shape) * (alpha / size) + k) ** -beta, input.dtype)


@tensor_op(autocast=to_float32_on_gpu)
def rms_norm(input: Tensor, normalized_shape: Sizes, weight: Tensor | None = None, eps: float | None = None) -> Tensor:
    """Divide by the root mean square over the last axes. `eps` defaults to that of the working dtype."""
    shape = _last_axes("rms_norm", input, normalized_shape)
    x = widened(_checked("rms_norm", input, shape, weight=weight))
    weight, eps = None if weight is None else widened(weight), finfo(x.dtype).eps if eps is None else eps
    if len(shape) == 1:
        return cast(_by_rows(False, x, weight, None, eps), input.dtype)
    out = _by_rows(False, x.flatten(-len(shape)), None if weight is None else weight.flatten(), None, eps)
    return cast(out.reshape(input.shape), input.dtype)


def _with_length(x: Tensor, p: float, dim: Dims, eps: float) -> tuple[Tensor, Tensor]:
    """`x` and its norms of at least `eps`, both scaled down where those are huge."""
    length = x.norm(p, dim, keepdim=True)
    # The length may overflow where the direction does not, and sooner its reciprocal is too small for a GPU.
    if not surely_within(length, high=_LONG):
        x = x * scale_for(length, HEADROOM, _LONG)
        length = x.norm(p, dim, keepdim=True)
    return x, length.clamp(min=eps)


@tensor_op(autocast=to_float32_on_gpu, planned=True)
def normalize(input: Tensor, p: float = 2.0, dim: Dims = 1, eps: float = 1e-12) -> Tensor:
    """Divide by the `p`-norm along `dim`, or by `eps` if that is larger."""
    check_floating("normalize", input)
    x, length = _with_length(widened(input), p, dim, eps)
    return cast(x / length, input.dtype)


@tensor_op(autocast=to_float32_on_gpu, planned=True)
def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    """The cosine of the angle between vectors along `dim`, after broadcasting. No length counts as less than `eps`."""
    shape, dtype = broadcast("cosine_similarity", x1.shape, x2.shape), promote_types(x1.dtype, x2.dtype)
    both = [cast(x, dtype) for x in (x1, x2)]
    check_floating("cosine_similarity", both[0])
    (a, a_length), (b, b_length) = [_with_length(widened(x).expand(shape), 2, dim, eps) for x in both]
    return cast((a / a_length * b).sum(dim) / b_length.squeeze(dim), dtype)


@tensor_op(planned=True)
def pairwise_distance(x1: Tensor, x2: Tensor, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False) -> Tensor:
    """The `p`-norm of `x1 - x2 + eps` along the last axis."""
    broadcast("pairwise_distance", x1.shape, x2.shape)
    return (x1 - x2 + float(eps)).norm(p, -1, keepdim=keepdim)


@tensor_op(autocast=to_float32_on_gpu)
def pdist(input: Tensor, p: float = 2.0) -> Tensor:
    """The distance between each two rows of a matrix: the part of `cdist` above the diagonal, row by row."""
    check_floating("pdist", input)
    if input.ndim != 2:
        raise ShapeError(f"pdist: expected (N, features), got shape {input.shape}")
    rows = len(input)
    pairs = count(rows * (rows - 1) // 2, input._backend)
    ends = (rows - 1 - count(rows, input._backend)).cumsum(0)  # how many pairs the rows so far have
    first = searchsorted(ends, pairs, right=True)
    return cdist(input, input, p, "donot_use_mm_for_euclid_dist")[first, pairs - ends[first] + rows]
