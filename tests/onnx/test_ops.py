"""Ops against onnxruntime, where ONNX's node tests are thin: older opsets, mixed attributes and integer dtypes."""

import itertools

import numpy as np
import pytest

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")

from onnx import helper, numpy_helper  # noqa: E402

import minigrad as mg  # noqa: E402
import minigrad.onnx  # noqa: E402

from ..support.helpers import assert_close, host, noise  # noqa: E402


def floats(*shape, seed=0):
    return noise(*shape, seed=seed).astype(np.float32)


def whole(*shape, dtype=np.int32):
    return np.random.default_rng(shape).integers(-9 * (dtype != np.uint8), 10, shape).astype(dtype)


def ints(*values):
    return np.array(values, np.int64)


def case(op, opset, x, *others, outputs=1, **attributes):
    """One node. Its first operand is the model's input, and the others are initializers."""
    names = ["" if other is None else f"w{i}" for i, other in enumerate(others)]
    results = [f"y{i}" for i in range(outputs)]
    graph = helper.make_graph(
        [helper.make_node(op, ["x", *names], results, **attributes)], op,
        [helper.make_tensor_value_info("x", helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)],
        list(map(helper.make_empty_tensor_value_info, results)),
        [numpy_helper.from_array(np.asarray(other), name) for name, other in zip(names, others) if name],
    )  # fmt: skip
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)
    return pytest.param(model, x, id="-".join(map(str, [op, opset, x.dtype, *attributes.values()])).replace(" ", ""))


def older_opsets():
    x = floats(2, 4, 3)
    for op in "Softmax", "LogSoftmax", "Hardmax":
        yield from (case(op, 11, x), case(op, 12, x, axis=0), case(op, 11, x, axis=-2), case(op, 13, x, axis=1))
    for op in "Sum", "Mean", "Max", "Min", "Prod", "L1", "L2", "LogSum", "LogSumExp", "SumSquare":
        yield from (case(f"Reduce{op}", 11, abs(x), axes=[0, -1], keepdims=0), case(f"Reduce{op}", 12, abs(x)))
    for op in "Elu", "Selu", "LeakyRelu", "HardSigmoid", "ThresholdedRelu", "Softsign", "Softplus", "Shrink", "Dropout":
        yield case(op, 11, x * 60)
    yield case("Celu", 12, x, alpha=2.0)
    yield case("PRelu", 11, x, floats(4, 1))
    yield case("Clip", 11, x, None, np.float32(0.3))
    yield case("Squeeze", 11, floats(1, 3, 1), axes=[-1])
    yield case("Unsqueeze", 11, x, axes=[-1, 1])
    yield case("Split", 11, x, outputs=2, axis=1, split=[1, 3])
    yield case("Split", 11, x, outputs=2, axis=1)
    yield case("Flatten", 11, x, axis=-1)
    yield case("ArgMax", 11, x, axis=-1)
    yield case("DepthToSpace", 11, floats(2, 8, 2, 3), blocksize=2, mode="CRD")
    yield case("SpaceToDepth", 11, floats(2, 3, 4, 6), blocksize=2)
    yield case("MeanVarianceNormalization", 11, floats(2, 3, 4, 5))
    yield case("BatchNormalization", 11, x, floats(4), floats(4, seed=1), floats(4, seed=2), abs(floats(4)))
    yield case("Resize", 11, floats(1, 2, 3, 4), floats(0), floats(0), ints(1, 2, 5, 3), mode="linear")
    yield case("LRN", 11, floats(2, 6, 3, 3) * 9, size=3, alpha=0.1)


def windows():
    x, line = floats(2, 4, 8, 7), floats(2, 4, 9)
    paddings = [{"pads": [1, 0, 2, 1]}, *({"auto_pad": mode} for mode in ("SAME_UPPER", "SAME_LOWER", "VALID"))]
    for padding, strides in itertools.product(paddings, ([1, 1], [2, 3])):
        yield case("Conv", 11, x, floats(6, 2, 3, 2), floats(6), group=2, strides=strides, **padding)
        yield case("ConvTranspose", 11, x, floats(4, 3, 3, 4), floats(6), group=2, strides=strides, **padding)
        for ceil_mode in range(1 + ("pads" in padding)):
            geometry = {"kernel_shape": [3, 4], "strides": strides, "ceil_mode": ceil_mode, **padding}
            yield case("MaxPool", 12, x, outputs=2, **geometry)
            yield case("LpPool", 18, x, p=3, **geometry)
            yield from (case("AveragePool", 19, x, count_include_pad=counts, **geometry) for counts in (0, 1))
    volume, geometry = floats(2, 4, 5, 4, 3), {"strides": [2, 1, 2], "pads": [1, 0, 1, 0, 1, 1]}
    yield case("Conv", 11, volume, floats(6, 2, 3, 2, 2), floats(6), group=2, **geometry)
    yield case("ConvTranspose", 11, volume, floats(4, 3, 3, 2, 2), group=2, **geometry)
    yield case("MaxPool", 12, volume, outputs=2, kernel_shape=[3, 2, 2], **geometry)
    yield case("LpPool", 18, volume, p=3, kernel_shape=[3, 2, 2], **geometry)
    yield case("Conv", 11, line, floats(4, 1, 3), group=4, dilations=[2], pads=[4, 0])
    yield case("ConvTranspose", 11, line, floats(4, 2, 3), strides=[3], dilations=[2], pads=[1, 2], output_padding=[2])
    yield case("MaxPool", 12, line, outputs=2, kernel_shape=[3], dilations=[2], pads=[2, 1])
    yield case("AveragePool", 11, line, kernel_shape=[4], strides=[3], pads=[0, 3])


def resizes():
    x = floats(1, 2, 10, 7)
    hows = "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"
    for how, mode in itertools.product(hows, ("nearest", "linear", "cubic")):
        settings = {"mode": mode, "coordinate_transformation_mode": how}
        yield case("Resize", 19, x, None, np.float32([1, 1, 0.7, 2.3]), **settings)
        yield case("Resize", 19, x, None, None, ints(1, 2, 23, 4), nearest_mode="floor", **settings)


def recurrences():
    sides = {"forward": 1, "reverse": 1, "bidirectional": 2}
    kinds = ("RNN", 1, {}), ("GRU", 3, {}), ("GRU", 3, {"linear_before_reset": 1}), ("LSTM", 4, {})
    for (op, gates, more), (direction, n), lengths in itertools.product(kinds, sides.items(), (None, [2, 5, 1])):
        weights = floats(n, 4 * gates, 2), floats(n, 4 * gates, 4) / 2, floats(n, 8 * gates)
        state = [floats(n, 3, 4, seed=seed) for seed in range(1 + (op == "LSTM"))]
        state += [floats(n, 12)] * bool(op == "LSTM" and lengths)
        yield case(
            op, 11, floats(5, 3, 2), *weights, lengths and np.int32(lengths), *state, outputs=2 + (op == "LSTM"),
            hidden_size=4, direction=direction, **more,
        )  # fmt: skip
    weights = floats(2, 4, 2), floats(2, 4, 4)
    yield case("RNN", 14, floats(5, 3, 2), *weights, hidden_size=4, direction="bidirectional", activations=["Relu"] * 2)


def integers():
    x = whole(3, 4)
    yield case("MatMul", 13, x, whole(4, 2))
    yield case("Div", 14, x, np.int32(-4))
    yield case("Pow", 15, x, np.float32(2))
    yield case("Einsum", 12, x, whole(4, 2), equation="ij,jk")
    yield case("CumSum", 14, x, np.int32(-1), exclusive=1, reverse=1)
    yield case("TopK", 11, whole(3, 40), ints(20), outputs=2)
    yield from (case(op, 14, x) for op in ("Relu", "Abs", "Sign", "Neg", "NonZero"))
    yield from (case(f"Reduce{op}", 11, x, axes=[1]) for op in ("Sum", "Mean", "Prod", "L1", "L2", "SumSquare"))
    small, filters = whole(2, 3, 5, 5, dtype=np.uint8), whole(4, 3, 2, 2, dtype=np.int8)
    yield case("MatMulInteger", 11, small, whole(5, 4, dtype=np.int8), np.uint8(3), whole(4, dtype=np.int8))
    scales = np.float32(0.31), np.uint8(4), filters, abs(floats(4)), np.zeros(4, np.int8), np.float32(0.7), np.uint8(99)
    yield case("QLinearConv", 11, small, *scales, whole(4), pads=[1, 0, 1, 1])


def edges():
    x = floats(4, 5)
    for start, end, step in (-9, -99, -1), (9, -(2**63), -2), (1, 2**63 - 1, 3), (3, 1, 1), (-99, 99, 1):
        yield case("Slice", 13, x, ints(start), ints(end), ints(-1), ints(step))
    yield from (case("Pad", 13, x, ints(2, -1, -1, 2), mode=mode) for mode in ("constant", "edge", "reflect"))
    yield case("Gather", 13, x, np.int64(-1), axis=-1)
    yield case("ScatterND", 13, x, ints(-1, 2), np.float32(7))
    yield case("OneHot", 11, ints(0, -1, 7, -9), np.int64(3), np.float32([2, 5]), axis=0)
    yield case("Asinh", 11, np.float32([0, 1e-20, -1e-3, -5, 3e38]))
    yield case("Gemm", 11, x, floats(3, 5), floats(4, 1), transB=1)
    yield case("AffineGrid", 20, floats(1, 2, 3), ints(1, 1, 7, 13), align_corners=1)
    yield case("AffineGrid", 20, floats(1, 3, 4), ints(1, 2, 3, 1, 5))
    yield case("ReduceLogSumExp", 18, np.float32([[-np.inf, 1], [1e30, 1e30], [-200, -201], [3, 3]]), ints(1))
    yield case("Range", 11, np.float32(1), np.float32(-2.1), np.float32(-0.5))


CASES = [*older_opsets(), *windows(), *resizes(), *recurrences(), *integers(), *edges()]


@pytest.mark.parametrize(("model", "x"), CASES)
def test_an_op_agrees_with_onnxruntime_and_has_a_finite_gradient(model, x):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    wanted = onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, {"x": np.asarray(x)})
    module, x = mg.onnx.load(model), mg.tensor(x, requires_grad=x.dtype.kind == "f")
    out = module(x)
    outs = out if isinstance(out, tuple) else (out,)
    for got, want in zip(outs, wanted, strict=True):
        assert host(got).dtype == want.dtype
        assert_close(got, want, 2e-5)
    if x.requires_grad and model.graph.name not in ("ArgMax", "Hardmax", "Range"):
        outs[0].sum().backward()
        assert all(leaf.grad.isfinite().all() for leaf in (x, *module.parameters()))
