"""What each of our primitives is in ONNX: either nodes, or a composite of other primitives that is traced instead."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ... import ops
from ..._core import Inputs, is_tensor
from ...backends._interface import Window
from ...ops._conversion import widened
from ...ops._fused import Fused
from ...ops._norm import softmax_gradient
from .graph import BOOL, FLOAT32, FLOAT64, INT32, INT64, GraphBuilder, OnnxNode, wide, working

# `rule(graph, op, the ref of its first result, *operands)` gives a node or a list. They are cast to the right dtype.
RULES: dict[str, Callable[..., Any]] = {}
_FAR = 2**63 - 1


def rule(*names: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Register a rule for the ops of these names."""

    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        RULES.update(dict.fromkeys(names, function))
        return function

    return register


def _remainder(a: Any, b: Any) -> Any:
    rest = ops.fmod(a, b)
    return ops.where((rest != 0) & ((rest < 0) != (b < 0)), rest + b, rest)


def _floored(a: Any, b: Any) -> Any:
    rest = ops.fmod(a, b)
    return ((a - rest) / b).round() - ((rest != 0) & ((rest < 0) != (b < 0))).to(a.dtype)


def _log1p(a: Any) -> Any:
    rounded = (a + 1) - 1  # the quotient below makes up for what the sum lost
    return ops.where((rounded == 0) | (a == math.inf), a, (a + 1).log() * (a / rounded))


def _atan2(a: Any, b: Any) -> Any:
    undecided = (a.abs() == b.abs()) & ((a == 0) | a.isinf())
    angle = ops.where(undecided, a.sign() * b.sign(), a / b).atan()
    return angle.where((b > 0) | (1 / b > 0), ops.where((a < 0) | (1 / a < 0), angle - math.pi, angle + math.pi))


_OF_FLOATS: dict[str, Callable[..., Any]] = {
    "rsqrt": lambda a: 1 / a.sqrt(),
    "log2": lambda a: a.log() / math.log(2),
    "log10": lambda a: a.log() / math.log(10),
    "log1p": _log1p,
    "expm1": lambda a: (a / 2).tanh() * (a.exp() + 1),
    "atan2": _atan2,
    "trunc": lambda a: ops.where(a < 0, a.ceil(), a.floor()),
    "remainder": _remainder,
    "floor_divide": lambda a, b: ops.where(b == 0, a / b, _floored(a, b)),
    "silu": lambda a: a * a.sigmoid(),
    "gelu": lambda a: a * ((a / math.sqrt(2)).erf() + 1) * 0.5,  # in the order that runtimes recognise
    "elu": lambda a, b: ops.where(a > 0, a, a.clamp(max=0).expm1() * b),
    "lerp": lambda a, b, c: ops.where(c.abs() < 0.5, a, b) + 2 * ops.where(c.abs() < 0.5, c, c - 1) * (b / 2 - a / 2),
    "gelu_tanh": lambda a: a * ((math.sqrt(2 / math.pi) * (a + 0.044715 * (a * a * a))).tanh() + 1) * 0.5,
    "rescale": lambda a, b, c, d: (a - b) * c + d,
    "hardtanh": ops.clamp,
    "hardsigmoid": lambda a: (a + 3).clamp(0, 6) / 6,
    "hardswish": lambda a: a * ((a + 3).clamp(0, 6) / 6),
    "softplus": lambda a, b, c: ops.where(a * b > c, a, ((a * b).clamp(min=0) + _log1p((-(a * b).abs()).exp())) / b),
    "huber": lambda a, b: ops.where(a.abs() < b, a * a / 2, b * (a.abs() - b / 2)),
    "binary_logits": lambda a, b: ops.where(a < 0, -a * b, a * (1 - b)) + _log1p((-a.abs()).exp()),
    "binary_cross_entropy": lambda a, b: (b - 1) * _log1p(-a).clamp(min=-100) - b * a.log().clamp(min=-100),
    # These let a model return derivatives of its own.
    "tanh_grad": lambda a, b: a * (1 - b * b),
    "tanh_bend": lambda a, b, c: a * b * (c * -2),
    "sigmoid_grad": lambda a, b: a * (b * (1 - b)),
    "square_grad": lambda a, b: a * (b * 2),
    "rsqrt_grad": lambda a, b: a * -0.5 * (b * b * b),
    "relu_grad": lambda a, b: ops.where(b <= 0, 0, a),
    "elu_grad": lambda a, b, c: ops.where(b > 0, a, a * c * b.exp()),
    "hardtanh_grad": lambda a, b, c, d: ops.where((b <= c) | (b >= d), 0, a),
    "softplus_grad": lambda a, b, c, d: ops.where(b * c > d, a, a * (b * c).sigmoid()),
}


def is_native(op: Fused, inputs: Inputs, opset: int) -> bool:
    """Whether ONNX has this fused op."""
    usual = inputs[0].dtype.is_floating_point and all(x.numel() for x in inputs if is_tensor(x))
    return usual and op.name in RULES and (op.name != "layer_norm" or opset >= 17)


def composite(op: Any, inputs: Inputs, opset: int) -> Callable[..., Any] | None:
    """What to trace in place of an op that ONNX lacks."""
    if isinstance(op, Fused):
        return None if is_native(op, inputs, opset) else op.decompose
    if op.name in ("softmax_backward", "softmax_down_backward"):
        return lambda grad, out: softmax_gradient(grad, out, *op.static)
    if op.name in _OF_FLOATS and (first := next(filter(is_tensor, inputs))).dtype.is_floating_point:

        def in_float32(*inputs: Any) -> Any:
            operands = [widened(x) if is_tensor(x) else widened(first).new_full((), x) for x in inputs]
            return _OF_FLOATS[op.name](*operands).to(first.dtype)

        return in_float32
    return None


def _alike(g: GraphBuilder, *operands: Any) -> list[OnnxNode]:
    dtypes = [x.dtype for x in operands if type(x) is OnnxNode]
    dtype = working(dtypes[0]) if len(dtypes) == len(operands) else wide(dtypes[0])  # a number may not fit a half
    if dtype == INT32 and any(type(x) is int and not -(2**31) <= x < 2**31 for x in operands):
        dtype = INT64
    return [g.cast(x, dtype) for x in operands]


_SAME = (
    "abs acos add asin atan ceil cos cosh div erf exp floor log mul neg pow round sigmoid sign sin sinh sqrt sub tan "
    "tanh"
)
_PLAIN = {**{name: name.title() for name in _SAME.split()}, "maximum": "Max", "minimum": "Min", "remainder": "Mod"}
_COMPARISONS = {
    "eq": "Equal", "ne": "Equal", "lt": "Less", "le": "LessOrEqual", "gt": "Greater", "ge": "GreaterOrEqual",
}  # fmt: skip


@rule(*_PLAIN)
def _plain(g: GraphBuilder, op: Any, out: Any, *operands: Any) -> OnnxNode:
    return g(_PLAIN[op.name], *_alike(g, *operands))


@rule(*_COMPARISONS)
def _compare(g: GraphBuilder, op: Any, out: Any, a: Any, b: Any) -> OnnxNode:
    if type(a) is OnnxNode and a.dtype.kind in "fV" and type(b) is not OnnxNode:
        b = g.constant(b, a.dtype)  # rounded as the tensor is
    found = g(_COMPARISONS[op.name], *_alike(g, a, b), dtype=BOOL)
    return g("Not", found) if op.name == "ne" else found


@rule("bitwise_and", "bitwise_or", "bitwise_xor", "bitwise_not")
def _bitwise(g: GraphBuilder, op: Any, out: Any, *operands: Any) -> OnnxNode:
    kind = "Bitwise" * (out.dtype != BOOL) + op.name.removeprefix("bitwise_").title()
    return g(kind, *[g.cast(x, out.dtype) for x in operands])


@rule("clamp")
def _clamp(g: GraphBuilder, op: Any, out: Any, a: Any, b: Any) -> OnnxNode:
    return g("Max" if op.formula.numpy is np.maximum else "Min", *_alike(g, a, b))


@rule("where")
def _where(g: GraphBuilder, op: Any, out: Any, mask: OnnxNode, a: Any, b: Any) -> OnnxNode:
    dtype = working(out.dtype)
    return g("Where", mask, g.cast(a, dtype), g.cast(b, dtype), dtype=dtype)


@rule("square")
def _square(g: GraphBuilder, op: Any, out: Any, a: OnnxNode) -> OnnxNode:
    return g("Mul", *_alike(g, a, a))


@rule("floor_divide")
def _divide_integers(g: GraphBuilder, op: Any, out: Any, a: Any, b: Any) -> OnnxNode:
    a, b = _alike(g, a, b)
    return g("Div", g("Sub", a, g("Mod", a, b)), b)


@rule("fmod")
def _fmod(g: GraphBuilder, op: Any, out: Any, a: Any, b: Any) -> OnnxNode:
    a, b = _alike(g, a, b)
    return g("Sub", a, g("Mul", g("Div", a, b), b)) if out.dtype.kind in "iu" else g("Mod", a, b, fmod=1)


@rule("relu")
def _relu(g: GraphBuilder, op: Any, out: Any, a: OnnxNode) -> OnnxNode:
    return g("Max", *_alike(g, a, 0)) if out.dtype.kind in "iu" else g("Relu", a)


@rule("leaky_relu")
def _leaky_relu(g: GraphBuilder, op: Any, out: Any, a: OnnxNode, b: OnnxNode, slope: float) -> OnnxNode:
    if a is b and out.dtype != FLOAT64:  # an attribute is a float32
        return g("LeakyRelu", a, alpha=slope)
    a, b, zero, factor = _alike(g, a, b, 0, slope)
    return g("Where", g("Greater", b, zero, dtype=BOOL), a, g("Mul", a, factor), dtype=a.dtype)


@rule("copy", "to_device")
def _copy(g: GraphBuilder, op: Any, out: Any, x: OnnxNode) -> OnnxNode:
    return x


@rule("tensor")
def _tensor(g: GraphBuilder, op: Any, out: Any) -> OnnxNode:
    return g.constant(op.array, out.dtype)


@rule("full")
def _full(g: GraphBuilder, op: Any, out: Any, value: Any) -> OnnxNode:
    return g("Expand", g.cast(0 if value is None else value, out.dtype), out.shape)


@rule("arange")
def _arange(g: GraphBuilder, op: Any, out: Any) -> OnnxNode:
    return g("Range", 0, op.length, 1)


@rule("reshape")
def _reshape(g: GraphBuilder, op: Any, out: Any, x: OnnxNode) -> OnnxNode:
    return g.reshape(x, out.shape)


@rule("transpose")
def _transpose(g: GraphBuilder, op: Any, out: Any, x: OnnxNode) -> OnnxNode:
    return g.transpose(x, op.order)


@rule("expand")
def _expand(g: GraphBuilder, op: Any, out: Any, x: OnnxNode) -> OnnxNode:
    return g("Expand", x, out.shape)


@rule("slice")
def _slice(g: GraphBuilder, op: Any, out: Any, x: OnnxNode) -> OnnxNode:
    items, shape = [item for item in op.key if item is not None], list(x.shape)
    for axis, item in reversed(list(enumerate(items))):
        if type(item) is not slice:
            x = g("Gather", x, item, axis=axis)
            del shape[axis]
        elif (item.start, item.stop, step := item.step or 1) != (None, None, 1):
            first, last = (0, _FAR) if step > 0 else (-1, -_FAR)
            start, stop = first if item.start is None else item.start, last if item.stop is None else item.stop
            x = g("Slice", x, [max(min(start, _FAR), -_FAR)], [max(min(stop, _FAR), -_FAR)], [axis], [step])
            x.uneven = {axis: (shape[axis], start, stop, step)}
            shape[axis] = len(range(shape[axis])[item])
            x.shape = tuple(shape)
    kept = [item for item in op.key if item is None or type(item) is slice]
    return g("Unsqueeze", x, added) if (added := [i for i, item in enumerate(kept) if item is None]) else x


@rule("diagonal")
def _diagonal(g: GraphBuilder, op: Any, out: Any, x: OnnxNode) -> OnnxNode:
    side = out.shape[-1]
    return g("Gather", g.reshape(x, (*x.shape[:-2], side * side)), g("Mul", g("Range", 0, side, 1), side + 1), axis=-1)


@rule("windows")
def _windows(g: GraphBuilder, op: Any, out: Any, x: OnnxNode) -> OnnxNode:
    starts = g("Unsqueeze", g("Mul", g("Range", 0, out.shape[op.axis], 1), op.step), [1])
    windows = g("Gather", x, g("Add", starts, g("Range", 0, op.size, 1)), axis=op.axis)
    return g.transpose(windows, [*range(op.axis + 1), *range(op.axis + 2, len(out.shape)), op.axis + 1])


@rule("cat")
def _cat(g: GraphBuilder, op: Any, out: Any, *parts: OnnxNode) -> OnnxNode:
    return g("Concat", *parts, axis=op.axis) if parts[1:] else parts[0]


@rule("index")
def _index(g: GraphBuilder, op: Any, out: Any, x: OnnxNode, *indices: OnnxNode) -> OnnxNode:
    if len(indices) == 1:
        return g("Gather", x, g.cast(indices[0], INT64), axis=op.axis)
    shape, before, used = np.broadcast_shapes(*[index.shape for index in indices]), op.axis, len(indices)

    def to_front(number: int, after: int, rank: int) -> list[int]:
        return [*range(after, after + number), *range(after), *range(after + number, rank)]

    columns = [g("Unsqueeze", g("Expand", g.cast(index, INT64), shape), [-1]) for index in indices]
    picked = g("GatherND", g.transpose(x, to_front(used, before, len(x.shape))), g("Concat", *columns, axis=-1))
    return g.transpose(picked, to_front(before, len(shape), len(x.shape) - used + len(shape)))


@rule("sum", "mean", "max", "min", "prod")
def _reduce(g: GraphBuilder, op: Any, out: Any, x: OnnxNode) -> OnnxNode:
    if not op.axes:
        return x
    source, *operands = x.origin
    if op.name == "sum" and source and source.name == "unfold" and tuple(op.axes) == (2, 3) and not op.keepdim:
        window, images = source.window, operands[0]
        if images.dtype == FLOAT32 and not source.fill and window.dilation == (1, 1):  # as average pooling has it
            mean = _sliding(g, "AveragePool", window, images, count_include_pad=1)
            mean.shape = out.shape
            return g("Mul", mean, g.constant(math.prod(window.size), FLOAT32))
    kind, (x,) = f"Reduce{op.name.title()}", _alike(g, x)
    if op.name == "sum" or g.opset >= 18:
        return g(kind, x, op.axes, keepdims=int(op.keepdim))
    return g(kind, x, axes=list(op.axes), keepdims=int(op.keepdim))


@rule("argmax", "argmin")
def _position(g: GraphBuilder, op: Any, out: Any, x: OnnxNode) -> OnnxNode:
    kind, source = "ArgMax" if op.name == "argmax" else "ArgMin", g.reshape(x, [-1]) if op.axis is None else x
    places = g(kind, *_alike(g, source), axis=op.axis or 0, keepdims=int(op.keepdim), dtype=INT64)
    return g.reshape(places, out.shape) if op.axis is None and op.keepdim else places


@rule("argsort")
def _argsort(g: GraphBuilder, op: Any, out: Any, x: OnnxNode) -> OnnxNode:
    values = g("TopK", *_alike(g, x), [x.shape[op.axis]], axis=op.axis, largest=int(op.descending))
    order = g.several(values, values.dtype, INT64)[1]
    return order if op.count is None else g("Slice", order, [0], [op.count], [op.axis])  # TopK refuses a count of 0


@rule("cumsum")
def _cumsum(g: GraphBuilder, op: Any, out: Any, x: OnnxNode) -> OnnxNode:
    return g("CumSum", g.cast(x, wide(x.dtype)), op.axis)


@rule("matmul")
def _matmul(g: GraphBuilder, op: Any, out: Any, a: OnnxNode, b: OnnxNode) -> OnnxNode:
    def operand(x: OnnxNode, turn: bool) -> OnnxNode:
        last = len(x.shape) - 1
        return g.cast(g.transpose(x, [*range(last - 1), last, last - 1]) if turn else x, working(out.dtype))

    return g("MatMul", operand(a, op.transpose_a), operand(b, op.transpose_b))


@rule("linear")
def _linear(g: GraphBuilder, op: Any, out: Any, x: OnnxNode, weight: OnnxNode, bias: OnnxNode | None) -> OnnxNode:
    if len(x.shape) == 2:
        return g("Gemm", x, weight, bias, transB=1)
    product = g("MatMul", x, g.transpose(weight, (1, 0)))
    return product if bias is None else g("Add", product, bias)


@rule("softmax", "softmax_down")
def _softmax(g: GraphBuilder, op: Any, out: Any, x: OnnxNode) -> OnnxNode:
    return g("LogSoftmax" if op.log else "Softmax", x, axis=op.axis)


@rule("layer_norm")
def _layer_norm(g: GraphBuilder, op: Any, out: Any, x: OnnxNode, weight: OnnxNode, bias: OnnxNode | None) -> OnnxNode:
    return g("LayerNormalization", x, weight, bias, epsilon=op.eps)


def _overhang(window: Window, lengths: Any) -> list[int]:
    """How far the last window reaches beyond the image along each axis. It is negative if it stops short."""
    return [
        (places - 1) * step + gap * (taps - 1) + 1 - before - length
        for length, taps, step, before, gap, places in zip(lengths, *window)
    ]


def _sliding(
    g: GraphBuilder, kind: str, window: Window, x: OnnxNode, *weights: OnnxNode | None, **attributes: Any
) -> OnnxNode:
    after = [
        before if over <= before < over + step else max(over, 0)
        for over, before, step in zip(_overhang(window, x.shape[2:]), window.padding, window.stride)
    ]
    if window.dilation != (1, 1):
        attributes["dilations"] = window.dilation
    node = g(kind, x, *weights, kernel_shape=window.size, strides=window.stride, pads=[*window.padding, *after])
    node.attributes |= attributes
    node.uneven = {axis: (x.shape[axis],) for axis, step in enumerate(window.stride, 2) if step > 1}
    return node


@rule("conv")
def _conv(g: GraphBuilder, op: Any, out: Any, x: OnnxNode, weight: OnnxNode, bias: OnnxNode | None) -> OnnxNode:
    return _sliding(g, "Conv", op.window, x, weight, bias, group=op.groups)


@rule("max_pool")
def _max_pool(g: GraphBuilder, op: Any, out: Any, x: OnnxNode) -> list[OnnxNode]:
    # Two nodes, since runtimes are slower with the places, and these are seldom read.
    values, both = (_sliding(g, "MaxPool", op.window, x) for _ in range(2))
    both.shape = out.shape
    return [values, g("Mod", g.several(both, x.dtype, INT64)[1], math.prod(x.shape[2:]))]


@rule("unfold")
def _unfold(g: GraphBuilder, op: Any, out: Any, x: OnnxNode) -> OnnxNode:
    window, dtype = op.window, working(x.dtype)
    after = [before + step for before, step in zip(window.padding, window.stride)]  # enough for any last window
    x = g("Pad", g.cast(x, dtype), [0, 0, *window.padding, 0, 0, *after], g.constant(op.fill, dtype))
    for axis, taps, step, _, gap, places in reversed(list(zip((2, 3), *window))):
        starts = g("Mul", g("Range", 0, places, 1), step)
        x = g("Gather", x, g("Add", starts, np.arange(taps)[:, None] * gap), axis=axis)
    return g.transpose(x, (0, 1, 2, 4, 3, 5))


@rule("fold")
def _fold(g: GraphBuilder, op: Any, out: Any, patches: OnnxNode) -> OnnxNode:
    window, taps, over = op.window, math.prod(op.window.size), _overhang(op.window, op.size)
    planes = g.reshape(patches, (math.prod(out.shape[:2]), taps, *window.out))
    spots = g.constant(np.eye(taps).reshape(taps, 1, *window.size), out.dtype)
    spread = g("ConvTranspose", planes, spots, strides=window.stride, dilations=window.dilation)
    spread = g("Pad", spread, [0, 0, 0, 0, 0, 0, *[max(-n, 0) for n in over]])
    ends = [before + length for before, length in zip(window.padding, op.size)]
    return g.reshape(g("Slice", spread, window.padding, ends, [2, 3]), out.shape)


def _projection(g: GraphBuilder, gates: Any) -> tuple[OnnxNode, OnnxNode, OnnxNode | None]:
    """The input, weight and bias that gave a recurrent layer's gates, since ONNX's layers do that product too."""
    source, *operands = gates.origin
    if source and source.name == "linear":
        return operands[0], operands[1], operands[2]
    backwards = gates.kind == "Slice" and gates.uneven.get(0, ())[1:] == (-1, -_FAR, -1)
    if backwards or (source and source.name == "reshape" and operands[0].shape == gates.shape[1:]):
        x, weight, bias = _projection(g, gates.inputs[0] if backwards else operands[0])
        return g("Slice", x, *gates.inputs[1:]) if backwards else g("Unsqueeze", x, [0]), weight, bias
    return gates, g.constant(np.eye(gates.shape[-1]), gates.dtype), None


def _recurrent(
    g: GraphBuilder, kind: str, gates: OnnxNode, weight: OnnxNode, bias: Any, *state: OnnxNode, **more: Any
) -> list[OnnxNode]:
    order = [0, 3, 1, 2] if kind == "LSTM" else [1, 0, 2]  # ONNX's gates among ours
    rows, hidden = weight.shape
    x, input_weight, input_bias = _projection(g, gates)
    places, zeros = np.arange(rows).reshape(-1, hidden)[order].reshape(1, rows), g.constant(np.zeros(rows), x.dtype)
    w, r, *biases = [g("Gather", part or zeros, places, axis=0) for part in (input_weight, weight, input_bias, bias)]
    first = [g("Unsqueeze", part, [0]) for part in state]
    layer = g(kind, x, w, r, g("Concat", *biases, axis=1), None, *first, hidden_size=hidden, **more)
    every, _, *cell = g.several(layer, *[x.dtype] * (1 + len(state)))
    return [g("Squeeze", every, [1]), *[g("Squeeze", part, [0]) for part in cell]]


@rule("lstm")
def _lstm(
    g: GraphBuilder, op: Any, out: Any, gates: OnnxNode, weight: OnnxNode, h: OnnxNode, c: OnnxNode
) -> list[OnnxNode]:
    return _recurrent(g, "LSTM", gates, weight, None, h, c)


@rule("gru")
def _gru(
    g: GraphBuilder, op: Any, out: Any, gates: OnnxNode, weight: OnnxNode, bias: OnnxNode | None, h: OnnxNode
) -> list[OnnxNode]:
    return _recurrent(g, "GRU", gates, weight, bias, h, linear_before_reset=1)
