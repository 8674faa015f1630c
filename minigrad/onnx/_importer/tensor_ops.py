"""ONNX's arithmetic, reductions, shapes and indexing. See rules.py for what the signatures mean."""

import functools
import math
from collections.abc import Callable
from typing import Any, Literal

from ... import ops
from ..._base import dtypes
from ..._core import dispatch
from ..._tensor import Tensor
from ...nn import functional
from ...ops._arguments import axis_of
from ...ops._conversion import widened
from ...ops._indexing.subscript import Put, Take, coordinates, gather
from ...ops._linalg import vector_norm
from .rules import DTypeAttribute, Host, HostTensor, Scalar, ShapeOf, TypeOf, rule
from .running import Run, scalar


def _asinh(x: Tensor) -> Tensor:
    size = x.double().where(x >= 0, -x)
    out = (size + size * (size / (1 + (1 + size * size).sqrt()))).log1p()
    return out.where(size < 1e150, size.clamp(min=1).log() + math.log(2)).to(x.dtype) * ops.where(x >= 0, 1, -1)


def _divide(a: Tensor, b: Tensor) -> Tensor:
    return a / b if a.dtype.is_floating_point else ops.div(a, b, rounding_mode="trunc")


def _plain(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Hides a function's own parameters, which would be read as the op's attributes."""
    return lambda *operands: function(*operands)


def _folded(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda *operands: functools.reduce(function, operands)


_SAME_NAME = (
    "Abs Acos Add Asin Atan Atanh Ceil Cos Cosh Det Erf Exp Expm1 Floor Greater IsNaN Less Log Log1p Mul Neg "
    "Reciprocal Relu Round Sigmoid Sin Sinh Sqrt Sub Tan Tanh Where"
)
_PLAIN: dict[str, Callable[..., Tensor]] = {
    **{name: getattr(ops, name.lower()) for name in _SAME_NAME.split()},
    "And": ops.logical_and, "Or": ops.logical_or, "Xor": ops.logical_xor, "Not": ops.logical_not,
    "BitwiseAnd": ops.bitwise_and, "BitwiseOr": ops.bitwise_or, "BitwiseXor": ops.bitwise_xor,
    "BitwiseNot": ops.bitwise_not, "Equal": ops.eq, "GreaterOrEqual": ops.ge, "LessOrEqual": ops.le,
    "Div": _divide, "MatMul": ops.matmul, "Softplus": functional.softplus, "Asinh": _asinh,
    "Acosh": lambda x: 2 * _asinh(((x - 1) / 2).sqrt()),
    "Sign": lambda x: x.where(x.isnan(), x.sign()),
    "Max": _folded(ops.maximum), "Min": _folded(ops.minimum), "Sum": _folded(ops.add),
    "Mean": lambda *operands: functools.reduce(ops.add, operands) / len(operands),
    "NonZero": lambda x: x.nonzero().T, "Identity": lambda x: x,
}  # fmt: skip
for _name, _function in _PLAIN.items():
    rule(_name)(_plain(_function))


@rule("Pow")
def _pow(x: Tensor, exponent: Scalar) -> Tensor:
    if x.dtype.is_floating_point:
        return x**exponent if not isinstance(exponent, Tensor) or exponent.dtype is x.dtype else _wide_pow(x, exponent)
    exponent = exponent if isinstance(exponent, Tensor) else ops.tensor(exponent, device=x.device)
    return _wide_pow(x, exponent) if exponent.dtype.is_floating_point else (x**exponent).to(x.dtype)


def _wide_pow(x: Tensor, exponent: Tensor) -> Tensor:
    return (x.double() ** exponent.double()).to(x.dtype)


@rule("Mod")
def _mod(a: Tensor, b: Tensor, *, fmod: int) -> Tensor:
    return ops.fmod(a, b) if fmod else ops.remainder(a, b)


@rule("Clip")
def _clip(x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
    return x if low is None and high is None else x.clamp(low, high)


@rule("IsInf")
def _is_inf(x: Tensor, *, detect_negative: int, detect_positive: int) -> Tensor:
    return x.isinf() & ops.where(x > 0, bool(detect_positive), bool(detect_negative))


# `saturate` and `round_mode` concern only 8-bit floats, which are refused.
@rule("Cast")
def _cast(x: Tensor, *, to: DTypeAttribute, saturate: int = 1, round_mode: str = "") -> Tensor:
    return x.to(to)


@rule("CastLike")
def _cast_like(x: Tensor, like: TypeOf, *, saturate: int = 1, round_mode: str = "") -> Tensor:
    return x.to(like)


@rule("Einsum")
def _einsum(*operands: Tensor, equation: str) -> Tensor:
    return ops.einsum(equation, *operands).to(operands[0].dtype if operands[0].dtype._kind == dtypes.INTEGER else None)


# Reductions


def _extreme(x: Tensor, axes: list[int], keepdim: bool, largest: bool) -> Tensor:
    if x.numel():
        return (ops.amax if largest else ops.amin)(x, axes, keepdim)
    lowest, highest = (-math.inf, math.inf) if x.dtype.is_floating_point else (False, True)
    if x.dtype._kind == dtypes.INTEGER:
        lowest, highest = dtypes.iinfo(x.dtype).min, dtypes.iinfo(x.dtype).max
    return x.new_full(x.sum(axes, keepdim).shape, lowest if largest else highest)


def _product(x: Tensor, axes: list[int], keepdim: bool) -> Tensor:
    x = functools.reduce(lambda x, axis: x.prod(axis, keepdim=True), axes, x)
    return x if keepdim else x.squeeze(axes)


def log_sum_exp(x: Tensor, axes: list[int], keepdim: bool) -> Tensor:
    """ONNX wants the share of the lesser elements however small it is, which `log(1 + rest)` would round away."""
    wide = widened(x)
    top = _extreme(wide.detach(), axes, True, largest=True)
    top = top.where(top.isfinite(), 0)
    ones = (wide == top).to(wide.dtype)
    rest = ((wide - top).exp() - ones).sum(axes, True) + (ones.sum(axes, True) - 1)
    out = (top + rest.log1p()).to(x.dtype)
    return out if keepdim else out.squeeze(axes)


def _reduction(function: Callable[..., Tensor], needs_floats: bool) -> Callable[..., Tensor]:
    def reduce(x: Tensor, axes: Host = None, *, keepdims: int, noop_with_empty_axes: int = 0) -> Tensor:
        if not x.ndim or (noop_with_empty_axes and not axes):  # each element is still squared, or made positive
            x, axes, keepdims = x.unsqueeze(0), [0], 0
        axes = [axes] if isinstance(axes, int) else axes or list(range(x.ndim))
        if x.dtype.is_floating_point:
            return function(x, axes, bool(keepdims))
        return function(x.double() if needs_floats else x, axes, bool(keepdims)).to(x.dtype)

    return reduce


_REDUCTIONS: dict[str, Callable[..., Tensor]] = {
    "Sum": ops.sum, "Mean": ops.mean, "Prod": _product, "LogSumExp": log_sum_exp,
    "Max": functools.partial(_extreme, largest=True), "Min": functools.partial(_extreme, largest=False),
    "L1": lambda x, *how: x.abs().sum(*how), "L2": lambda x, *how: vector_norm(x, 2, *how),
    "LogSum": lambda x, *how: x.sum(*how).log(), "SumSquare": lambda x, *how: x.square().sum(*how),
}  # fmt: skip
for _name, _function in _REDUCTIONS.items():
    rule(f"Reduce{_name}")(_reduction(_function, needs_floats=_name in ("Mean", "L2", "LogSum", "LogSumExp")))


def _place_of(find: Callable[..., Tensor], x: Tensor, *, axis: int, keepdims: int, select_last_index: int = 0) -> Any:
    if select_last_index:
        return x.shape[axis] - 1 - find(x.flip(axis), axis, bool(keepdims))
    return find(x, axis, bool(keepdims))


def _running_total(scan: Any, start: int, x: Tensor, axis: Host, *, exclusive: int, reverse: int) -> Tensor:
    x = x.movedim(axis := scalar(axis), 0)
    x = x.flip(0) if reverse else x
    x = ops.cat([ops.full_like(x[:1], start), x[:-1]]) if exclusive else x
    out = scan(x, 0).to(x.dtype)
    return (out.flip(0) if reverse else out).movedim(0, axis)


rule("ArgMax")(functools.partial(_place_of, ops.argmax))
rule("ArgMin")(functools.partial(_place_of, ops.argmin))
rule("CumSum")(functools.partial(_running_total, ops.cumsum, 0))
rule("CumProd")(functools.partial(_running_total, ops.cumprod, 1))


@rule("TopK")
def _top_k(x: Tensor, k: Host, *, axis: int, largest: int, sorted: int) -> list[Tensor]:
    # Of equal values the first must come first, which only a stable sort promises.
    return [part.narrow(axis, 0, scalar(k)) for part in x.sort(axis, descending=bool(largest), stable=True)]


# New tensors. Those that have no tensor among their operands are worked out on the host.


@rule("Shape")
def _shape(shape: ShapeOf, *, start: int = 0, end: int | None = None) -> Tensor:
    return ops.tensor(shape[start:end], dtype=dtypes.int64, device="cpu")


@rule("Size")
def _size(shape: ShapeOf) -> Tensor:
    return ops.tensor(math.prod(shape), device="cpu")


@rule("ConstantOfShape")
def _constant_of_shape(shape: Host, *, value: Tensor | None = None) -> Tensor:
    value = ops.zeros((), dtype=dtypes.float32, device="cpu") if value is None else value
    return value.reshape(()).expand(shape).contiguous()


@rule("Range")
def _range(start: HostTensor, limit: Host, delta: Host) -> Tensor:
    first, last, step = start.item(), scalar(limit), scalar(delta)
    steps = ops.arange(max(math.ceil((last - first) / step), 0), device="cpu")
    return ((steps.double() if start.dtype.is_floating_point else steps) * step + first).to(start.dtype)


@rule("EyeLike")
def _eye_like(x: Tensor, *, k: int, dtype: DTypeAttribute = None) -> Tensor:
    rows, columns = (ops.arange(size, device=x.device) for size in x.shape)
    return (rows[:, None] + k == columns).to(dtype or x.dtype)


@rule("OneHot")
def _one_hot(indices: Tensor, depth: Host, values: Tensor, *, axis: int) -> Tensor:
    depth, indices = int(scalar(depth)), indices.long()[..., None]
    hot = indices.where(indices >= 0, indices + depth) == ops.arange(depth, device=indices.device)
    return ops.where(hot, values[1], values[0]).movedim(-1, axis)


@rule("Bernoulli")
def _bernoulli(p: Tensor, *, dtype: DTypeAttribute = None, run: Run) -> Tensor:
    # Against its own text, ONNX's body for this gives 1 with probability 1 - p.
    return (ops.rand_like(widened(p)) < p).to(dtype or p.dtype)


@rule("RandomNormal", "RandomNormalLike")
def _normal(
    like: Any = None, *, mean: float, scale: float, shape: Any = None, dtype: DTypeAttribute = None, run: Run
) -> Any:
    draw = ops.randn(like.shape if shape is None else shape, dtype=dtype or like.dtype, device=run.device)
    return draw * scale + mean


@rule("RandomUniform", "RandomUniformLike")
def _uniform(
    like: Any = None, *, low: float, high: float, shape: Any = None, dtype: DTypeAttribute = None, run: Run
) -> Any:
    draw = ops.rand(like.shape if shape is None else shape, dtype=dtype or like.dtype, device=run.device)
    return draw * (high - low) + low


# Shapes


@rule("Reshape")
def _reshape(x: Tensor, shape: Host, *, allowzero: int = 0) -> Tensor:
    return x.reshape([size if size or allowzero else x.shape[axis] for axis, size in enumerate(shape)])


@rule("Flatten")
def flatten(x: Tensor, *, axis: int) -> Tensor:
    """A matrix: the axes before `axis` by the rest."""
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


@rule("Squeeze")
def _squeeze(x: Tensor, axes: Host = None) -> Tensor:
    if axes is None:
        return x.squeeze()
    dropped = [axis_of("Squeeze", axis, x.shape) for axis in _listed(axes)]
    return x.reshape([size for axis, size in enumerate(x.shape) if axis not in dropped])


@rule("Unsqueeze")
def _unsqueeze(x: Tensor, axes: Host) -> Tensor:
    axes = _listed(axes)
    return functools.reduce(ops.unsqueeze, sorted(axis_of("Unsqueeze", axis, x.shape, len(axes)) for axis in axes), x)


def _listed(value: Any) -> list[int]:
    return value if isinstance(value, list) else [value]


@rule("Transpose")
def _transpose(x: Tensor, *, perm: list[int] | None = None) -> Tensor:
    return x.permute(list(reversed(range(x.ndim))) if perm is None else perm)


@rule("Expand")
def _expand(x: Tensor, shape: Host) -> Tensor:
    return x.expand(ops.broadcast_shapes(x.shape, shape))


@rule("Tile")
def _tile(x: Tensor, repeats: Host) -> Tensor:
    return x.tile(repeats)


@rule("Concat")
def _concat(*parts: Tensor, axis: int) -> Tensor:
    return ops.cat(parts, axis)


@rule("Split")
def _split(x: Tensor, split: Host = None, *, axis: int, outputs: int, num_outputs: int = 0) -> tuple[Tensor, ...]:
    length = x.shape[axis]
    size = -(-length // outputs)
    return x.split(split or [max(min(size, length - part * size), 0) for part in range(outputs)], axis)


@rule("Slice")
def _slice(x: Tensor, starts: Host, ends: Host, axes: Host = None, steps: Host = None) -> Tensor:
    key = [slice(None)] * x.ndim
    for start, end, axis, step in zip(starts, ends, axes or range(len(starts)), steps or [1] * len(ends), strict=True):
        # Backwards from before the first element, Python takes nothing and ONNX takes that element.
        key[axis] = slice(max(start, -x.shape[axis]), end, step)
    return x[tuple(key)]


@rule("Pad")
def _pad(
    x: Tensor, pads: Host, value: Host = None, axes: Host = None, *,
    mode: Literal["constant", "reflect", "edge", "wrap"],
) -> Tensor:  # fmt: skip
    pairs, half = [(0, 0)] * x.ndim, len(pads) // 2
    for axis, before, after in zip(range(x.ndim) if axes is None else axes, pads[:half], pads[half:], strict=True):
        pairs[axis] = before, after
    if mode == "constant":  # a negative amount may crop the other side's padding too
        grown = functional.pad(x, [max(n, 0) for pair in reversed(pairs) for n in pair], value=scalar(value or 0))
        return grown[tuple(slice(max(-before, 0), min(after, 0) or None) for before, after in pairs)]
    for axis, (before, after) in enumerate(pairs):  # these crop first, and may go round more than once
        if before or after:
            x = x.narrow(axis, max(-before, 0), length := x.shape[axis] + min(before, 0) + min(after, 0))
            places = ops.arange(-max(before, 0), length + max(after, 0), device=x.device)
            if mode == "reflect":
                places = length - 1 - (length - 1 - places % max(2 * length - 2, 1)).abs()
            x = take(x, places % length if mode == "wrap" else places.clamp(0, length - 1), axis=axis)
    return x


@rule("Trilu")
def _trilu(x: Tensor, k: Host = None, *, upper: int) -> Tensor:
    return (ops.triu if upper else ops.tril)(x, scalar(k or 0))


# Indexing. Our public functions refuse the negative indices that ONNX allows, so these use the primitives.


@rule("Gather")
def take(x: Tensor, indices: Tensor, *, axis: int) -> Tensor:
    """One axis, indexed by a tensor of any shape."""
    return dispatch(Take(axis_of("Gather", axis, x.shape), 1), x, indices.long())


@rule("GatherElements")
def _gather_elements(x: Tensor, indices: Tensor, *, axis: int) -> Tensor:
    return gather(x, axis, indices.long())


@rule("GatherND")
def _gather_nd(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    batch = [ops.arange(size, device=x.device) for size in x.shape[:batch_dims]]
    batch = [places.reshape(-1, *[1] * (indices.ndim - 2 - axis)) for axis, places in enumerate(batch)]
    return dispatch(Take(0, batch_dims + indices.shape[-1]), x, *batch, *indices.long().unbind(-1))


@rule("Compress")
def _compress(x: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor:
    return take(x.flatten() if axis is None else x, condition.nonzero()[:, 0], axis=axis or 0)


@rule("ScatterElements")
def _scatter_elements(
    x: Tensor, indices: Tensor, updates: Tensor, *, axis: int, reduction: Literal["none", "add"] = "none"
) -> Tensor:
    places = coordinates("ScatterElements", x, axis, indices.long())
    return dispatch(Put(0, x.ndim, accumulate=reduction == "add"), x.clone(), updates.to(x.dtype), *places)


@rule("ScatterND")
def _scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, *, reduction: Literal["none", "add"] = "none") -> Tensor:
    places = indices.long().unbind(-1)
    return dispatch(Put(0, len(places), accumulate=reduction == "add"), x.clone(), updates.to(x.dtype), *places)
