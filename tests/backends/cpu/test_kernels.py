"""Each C kernel in float32 and float64 against its decomposition on NumPy, on random shapes and strides."""

import math
import os

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import minigrad as mg
from minigrad._core import dispatch
from minigrad.backends._cpu import CPU, elementwise, native, random, sums
from minigrad.backends._kernels import AdamStep, SgdStep
from minigrad.ops import _attention, _conv, _rnn, _updates
from minigrad.ops._loss import CrossEntropy
from minigrad.ops._matmul import products
from minigrad.ops._matmul.products import MatMul
from minigrad.ops._norm import BatchNormOp, LayerNormOp, RmsNormOp
from minigrad.ops._random.draw import DropoutOp

from ...support.formulas import on_floats, operand_count
from ...support.helpers import assert_equal, host
from ...support.numpy_alone import numpy_alone

pytestmark = pytest.mark.skipif(os.environ.get("MINIGRAD_KERNELS") == "0", reason="MINIGRAD_KERNELS is 0")

sizes = st.sampled_from([1, 2, 3, 5, 7, 8, 9, 15, 16, 17, 24, 31, 33, 50, 65])
few = st.integers(1, 3)
halves = st.sampled_from([mg.float16, mg.bfloat16])


@pytest.fixture(autouse=True)
def on_the_cpu(device):
    mg.set_default_device("cpu")
    assert native.kernels, native.status  # or the decompositions would be compared with themselves


class Maker:
    """Random float32 arrays in random layouts, on a random number of threads."""

    def __init__(self, seed, threads, special):
        self.rng, self.threads, self.special = np.random.default_rng(seed), threads, special

    def __repr__(self):
        return f"Maker(threads={self.threads}, special={self.special})"

    def __call__(self, *shape, scale=1.0, spoil=False):
        values = np.asarray(self.rng.standard_normal(shape) * scale, np.float32)
        if spoil and self.special is not None:
            values.flat[self.rng.integers(values.size, size=2)] = self.special
        layout = self.rng.integers(5) if shape else 0
        if layout == 1:
            order = self.rng.permutation(len(shape))
            return values.transpose(order).copy().transpose(np.argsort(order))
        if layout == 2:
            return np.stack([values, values], -1)[..., 0]
        if layout == 3:
            return np.flip(np.flip(values).copy())
        return values


makers = st.builds(Maker, st.integers(0, 99), few, st.sampled_from([None, None, None, np.nan, np.inf, -np.inf]))


def assert_like(got, want, tolerance=2e-5):
    """Close beside the largest value, and not finite in the same places."""
    got, want = host(got), host(want)
    finite = np.isfinite(want)
    assert got.shape == want.shape
    np.testing.assert_array_equal(np.isfinite(got), finite)
    np.testing.assert_allclose(got[finite], want[finite], rtol=0, atol=tolerance * np.abs(want[finite]).max(initial=1))


def agree(make, function, *arrays, tolerance=2e-5):
    """Values and gradients in float32, twice with the same bits, and in float64, against NumPy's float64."""

    def run(dtype):
        inputs = [x if x is None else mg.from_numpy(x).to(dtype).requires_grad_() for x in arrays]
        outs = function(*inputs)
        outs = list(outs) if isinstance(outs, tuple) else [outs]
        roots = [out for out in outs if out.requires_grad]
        seed = Maker(1, 1, None)
        seeds = [mg.from_numpy(seed(*out.shape)).to(dtype) for out in roots]
        return outs + list(mg.autograd.grad(roots, [x for x in inputs if x is not None], seeds))

    before = mg.get_num_threads()
    mg.set_num_threads(make.threads)
    try:
        first, second, wide = run(mg.float32), run(mg.float32), run(mg.float64)
    finally:
        mg.set_num_threads(before)
    with numpy_alone():
        wanted = run(mg.float64)
    for got, again, precise, want in zip(first, second, wide, wanted, strict=True):
        assert_equal(got, again)
        assert_like(got, want, tolerance)
        assert_like(precise, want, tolerance * 2.0**-27)


def halves_agree(make, function, *arrays):
    """Values and gradients of halves are those of the same numbers in float32, rounded once."""
    half = [mg.float16, mg.bfloat16][make.rng.integers(2)]

    def run(dtype):
        inputs = [x if x is None else mg.from_numpy(x).to(half).to(dtype).requires_grad_() for x in arrays]
        out = function(*inputs)
        seed = mg.from_numpy(Maker(1, 1, None)(*out.shape)).to(half).to(dtype)
        return out, *mg.autograd.grad(out, [x for x in inputs if x is not None], seed)

    for got, want in zip(run(half), run(mg.float32), strict=True):
        assert got.dtype is half
        assert_like(got.float(), want.to(half).float(), mg.finfo(half).eps)


def in_both_dtypes(function):
    """The tensors of `function(dtype)` in float32 and float64, against NumPy's float64."""
    with numpy_alone():
        wanted = function(mg.float64)
    for dtype, tolerance in (mg.float32, 2e-5), (mg.float64, 1e-13):
        for got, want in zip(function(dtype), wanted, strict=True):
            assert_like(got, want, tolerance)


long_sizes = sizes | st.sampled_from([129, 257, 300, 530])


@given(makers, long_sizes, long_sizes, long_sizes, st.booleans())
def test_linear(make, rows, inputs, outputs, bias):
    agree(make, products.linear, make(rows, inputs, spoil=True), make(outputs, inputs), make(outputs) if bias else None)


@pytest.mark.parametrize("shape", [(70, 790, 300), (900, 130, 520), (50, 1700, 140), (1000, 40, 900)])
@pytest.mark.parametrize("threads", [1, 3])
def test_linear_in_several_blocks(shape, threads):
    make, (rows, inputs, outputs) = Maker(0, threads, None), shape
    agree(make, products.linear, make(rows, inputs), make(outputs, inputs), make(outputs))


@given(makers, st.permutations([1, 5003, 270]) | st.permutations([1, 1, 9001]))
def test_products_with_a_vector(make, shape):
    m, k, n = shape
    agree(make, lambda a, b: dispatch(MatMul(False, False), a, b), make(m, k, spoil=True), make(k, n))


@given(makers, sizes, sizes, sizes, st.sampled_from([((2, 1), (3,)), ((), (4,)), ((2, 3), (2, 3)), ((5,), (1,))]))
def test_batched_products(make, m, k, n, batches):
    a, b = make(*batches[0], m, k, spoil=True), make(*batches[1], k, n)
    agree(make, lambda a, b: dispatch(MatMul(False, False), a, b), a, b)


@given(makers, sizes, sizes, sizes | st.just(530), st.booleans(), st.booleans(), st.booleans(), few)
def test_gradients_of_products_laid_out_as_their_operands(make, m, k, n, ta, tb, intermediate, heads):
    a, b = make(2, heads, *((k, m) if ta else (m, k))), make(2, 1 + 2 * (heads == 3), *((n, k) if tb else (k, n)))
    agree(make, lambda a, b: mg.matmul(a * 1 if intermediate else a, b, ta, tb), a, b)


@st.composite
def windows(draw, pooling=False):
    size, stride = (draw(st.tuples(st.integers(1, 4), st.integers(1, 4))) for _ in range(2))
    dilation = draw(st.tuples(st.integers(1, 2), st.integers(1, 2)))
    padding = tuple(draw(st.integers(0, taps // 2 if pooling else 3)) for taps in size)
    image = draw(st.tuples(sizes, sizes) | st.sampled_from([(70, 90), (1, 1500)]))
    assume(all(n + 2 * p > d * (k - 1) for n, p, d, k in zip(image, padding, dilation, size)))
    ceil_mode = pooling and draw(st.booleans())
    return image, _conv.window_over("test", image, size, stride, padding, dilation, ceil_mode=ceil_mode)


channel_counts = st.sampled_from([1, 3, 7, 20, 40, 70])


@given(makers, windows(), st.integers(1, 9), few, channel_counts, channel_counts, st.booleans())
def test_conv(make, geometry, images, groups, inputs, outputs, bias):
    image, window = geometry
    assume(images * groups * inputs * math.prod(image) < 3e5)
    arrays = make(images, groups * inputs, *image, spoil=True), make(groups * outputs, inputs, *window.size)
    agree(make, lambda *x: _conv.conv(*x, window, groups), *arrays, make(groups * outputs) if bias else None)


@given(makers, st.integers(1, 7), st.tuples(*[st.sampled_from([4, 5, 9, 14, 33])] * 2), st.data())
def test_conv_of_3_by_3_with_many_channels(make, images, image, data):
    inputs, outputs = (data.draw(st.sampled_from([16, 17, 24, 43, 70])) for _ in range(2))
    padding = tuple(data.draw(st.integers(0, 2)) for _ in range(2))
    window = _conv.window_over("test", image, (3, 3), (1, 1), padding, (1, 1))
    images += 400 // math.prod(window.out)  # enough for Winograd's method
    arrays = make(images, inputs, *image, spoil=True), make(outputs, inputs, 3, 3), make(outputs)
    agree(make, lambda *x: _conv.conv(*x, window, 1), *arrays)


@given(makers, st.integers(1, 9), st.sampled_from([(7, 7), (1, 50), (23, 25)]), long_sizes, sizes, st.booleans())
def test_conv_of_1_by_1(make, images, image, wide, narrow, bias):
    inputs, outputs = (wide, narrow) if images % 2 else (narrow, wide)
    window = _conv.window_over("test", image, (1, 1), (1, 1), (0, 0), (1, 1))
    arrays = make(images, inputs, *image, spoil=True), make(outputs, inputs, 1, 1), make(outputs) if bias else None
    agree(make, lambda *x: _conv.conv(*x, window, 1), *arrays)


@given(makers, windows(), st.integers(1, 9), few, channel_counts, channel_counts, st.integers(0, 1))
def test_conv_transposed(make, geometry, images, groups, inputs, outputs, extra):
    image, window = geometry
    assume(images * groups * outputs * math.prod(image) < 3e5)
    op = _conv.ConvTransposed(window, groups, (image[0] + extra, image[1]))
    arrays = make(images, groups * inputs, *window.out, spoil=True), make(groups * inputs, outputs, *window.size)
    agree(make, lambda *x: dispatch(op, *x), *arrays)


@given(makers, windows(), st.sampled_from([1, 2, 11]), st.sampled_from([16, 21, 50]), st.booleans())
def test_depthwise_conv(make, geometry, images, channels, bias):
    image, window = geometry
    assume(images * channels * math.prod(image) < 3e5)
    arrays = make(images, channels, *image, spoil=True), make(channels, 1, *window.size)
    agree(make, lambda *x: _conv.conv(*x, window, channels), *arrays, make(channels) if bias else None)
    op = _conv.ConvTransposed(window, channels, (image[0] + bias, image[1]))
    agree(make, lambda *x: dispatch(op, *x), make(images, channels, *window.out), arrays[1])


@given(makers, windows(), st.sampled_from(["direct", "narrow", "depthwise", "1 x 1", "3 x 3", "transposed", "pool"]))
@settings(max_examples=40)
def test_windows_over_halves(make, geometry, kind):
    image, window = geometry
    if " x " in kind:
        image, size = (14, 33), int(kind[0])
        window = _conv.window_over("test", image, (size, size), (1, 1), (size // 2, 0), (1, 1))
    inputs, outputs, groups = {"narrow": (2, 1, 2), "depthwise": (1, 1, 35)}.get(kind, (17, 40, 1))
    x, weight = make(2, groups * inputs, *image, spoil=True), make(groups * outputs, inputs, *window.size)
    if kind == "pool":
        window = _conv.window_over("test", image, (1, 1) if 1 in image else (2, 2), window.stride, (0, 0), (1, 1))
        halves_agree(make, lambda x: _conv.max_pool(x, window, False)[0], x)
    elif kind == "transposed":
        op = _conv.ConvTransposed(window, 1, image)
        halves_agree(make, lambda *x: dispatch(op, *x), make(2, outputs, *window.out), weight)
    else:
        halves_agree(make, lambda *x: _conv.conv(*x, window, groups), x, weight, make(groups * outputs))


@pytest.mark.parametrize("seed", range(4))
def test_other_kernels_take_halves_through_float32(seed):
    make, mask = Maker(seed, 1, None), mg.randn(9, 1).to(mg.float16).to(mg.bfloat16).expand(2, 3, 9, 9)
    q, k, v = (make(2, 3, 9, 20) for _ in range(3))
    halves_agree(make, lambda q, k, v: _attention.attention(q, k, v, 0.3, True, mask.to(q.dtype)), q, k, v)
    halves_agree(make, lambda *x: dispatch(LayerNormOp(1e-3), *x)[0], q, make(20), make(20))
    halves_agree(make, lambda x: x.sum((0, 2)), q)


def test_a_masked_conv_sees_nothing_of_what_it_masks():
    x, weight = mg.randn(4, 32, 12, 12, requires_grad=True), mg.randn(32, 32, 3, 3)
    weight[:, :, 2] = weight[:, :, 1, 1:] = 0
    changed = x.detach().clone()
    changed[:, :, 6:] *= 1000
    out, other = (mg.nn.functional.conv2d(images, weight, padding=1) for images in (x, changed))
    assert_equal(out[:, :, :6], other[:, :, :6])
    out[:, :, :5].sum().backward()
    assert not x.grad[:, :, 5:].any()


def test_a_faint_tap_of_a_conv_is_not_drowned_by_the_others():
    x, weight = mg.randn(8, 16, 8, 8), mg.randn(16, 16, 3, 3)
    weight[:, :, 2] *= 1e-9
    x[:, :, 5] = 1e9
    got, want = (mg.nn.functional.conv2d(x.to(d), weight.to(d), padding=1)[:, :, 4] for d in (mg.float32, mg.float64))
    assert_like(got, want)


@pytest.mark.parametrize("padding", [0, 1, 2])
@pytest.mark.parametrize("case", ["one edge", "every edge", "sentinel", "corner", "sparse"])
def test_each_tap_of_a_convs_weight_gets_only_its_own_gradient(case, padding):
    x, grad = mg.randn(12, 19, 8, 9), mg.randn(12, 21, 6 + 2 * padding, 7 + 2 * padding)
    if case == "sparse":
        x, grad = x * (mg.rand_like(x) < 0.03), grad * (mg.rand_like(grad) < 0.2)
    elif case == "sentinel":
        x[:, 0, 0] = -1e9
    elif case == "corner":
        grad[:, 3, 1:] = grad[:, 3, :, 1:] = 0
    else:
        x[:, : 1 if case == "one edge" else None, 1:] = 0

    def slope(x, grad):
        weight = x.new_ones(21, 19, 3, 3, requires_grad=True)
        return mg.autograd.grad(mg.nn.functional.conv2d(x, weight, padding=padding), weight, grad)[0]

    error = (slope(x, grad) - slope(x.double(), grad.double())).abs()
    assert (error <= 4e-3 * slope(x.double().abs(), grad.double().abs())).all()  # of each tap's own terms


def test_conv_keeps_an_infinity_and_its_sign():
    x, weight = mg.ones(4, 16, 12, 12), mg.ones(16, 16, 3, 3, requires_grad=True)
    x[1, 2, 5, 5] = -math.inf
    out = mg.nn.functional.conv2d(x, weight)
    out.sum().backward()
    assert (out == -math.inf).sum() == 16 * 9 == (weight.grad == -math.inf).sum()
    assert not out.isnan().any()


def test_conv_deeper_than_one_block_of_the_product():
    make, window = Maker(0, 2, None), _conv.window_over("test", (5, 4), (3, 3), (1, 1), (1, 1), (1, 1))
    agree(make, lambda *x: _conv.conv(*x, None, window, 1), make(9, 70, 5, 4), make(270, 70, 3, 3))


@pytest.mark.parametrize(("stride", "padding", "dilation"), [(1, 7, 1), (2, 0, 3), (3, 9000, 1)])
def test_conv_of_rows_longer_than_a_tile(stride, padding, dilation):
    make = Maker(0, 2, None)
    window = _conv.window_over("test", (2, 12001), (2, 15), (1, stride), (0, padding), (1, dilation))
    agree(make, lambda *x: _conv.conv(*x, window, 1), make(2, 8, 2, 12001), make(3, 8, 2, 15), make(3))


steps = st.tuples(*[st.sampled_from([1, 2, 3, 5, 11, 16])] * 2)


@given(makers, steps, steps, st.tuples(few, few), st.sampled_from([1, 40]), channel_counts, channel_counts)
def test_conv_with_taps_and_places_far_apart(make, stride, dilation, size, images, inputs, outputs):
    window = _conv.window_over("test", (19, 23), size, stride, (7, 5), dilation)
    arrays = make(images, inputs, 19, 23, spoil=True), make(outputs, inputs, *size)
    agree(make, lambda *x: _conv.conv(*x, None, window, 1), *arrays)


@given(makers, windows(pooling=True), few, sizes, st.booleans())
def test_max_pool(make, geometry, images, channels, ties):
    image, window = geometry
    assume(images * channels * math.prod(image) < 1e5 and min(image) >= max(window.dilation))
    x = make(images, channels, *image, spoil=True)
    agree(make, lambda x: _conv.max_pool(x, window, True), np.where(x > 1, 1, -np.inf).astype("f") if ties else x)


@given(makers, st.sampled_from([BatchNormOp, LayerNormOp, RmsNormOp]), st.lists(long_sizes, min_size=2, max_size=3))
def test_norms(make, norm, shape):
    features = shape[1 if norm is BatchNormOp else -1]
    assume(math.prod(shape) < 3e5 and (math.prod(shape) // features if norm is BatchNormOp else features) > 2)
    arrays = make(*shape, spoil=True) + 3, make(features), make(features)
    agree(make, lambda *x: dispatch(norm(1e-3), *x), *arrays, tolerance=1e-4)


@given(makers, st.sampled_from([(9, 20), (5, 3, 7), (3, 4, 9, 30), (1, 2, 50)]), halves)
def test_batch_norm_of_halves_with_a_float32_weight(make, shape, half):
    x, weight, bias = (mg.from_numpy(y) for y in (make(*shape, spoil=True), make(shape[1]), make(shape[1])))

    def run(dtype):
        inputs = [y.detach().requires_grad_() for y in (x.to(half).to(dtype), weight, bias)]
        running = mg.zeros(shape[1]), mg.ones(shape[1])
        out = mg.nn.functional.batch_norm(inputs[0], *running, *inputs[1:], training=True)
        seed = mg.from_numpy(Maker(1, 1, None)(*shape)).to(half).to(dtype)
        return out, *mg.autograd.grad(out, inputs, seed), *running

    for got, want, dtype in zip(run(half), run(mg.float32), [half] * 2 + [mg.float32] * 4, strict=True):
        assert got.dtype is dtype
        assert_like(got.float(), want, max(mg.finfo(dtype).eps, 2e-5))


@pytest.mark.parametrize("offset", [0, 1e4])
@pytest.mark.parametrize(("channels", "length"), [(2, 40), (70, 1)])
def test_batch_norm_when_the_first_image_is_unlike_the_rest(offset, channels, length):
    x = Maker(0, 1, None)(3000, channels, length) + np.float32(offset)
    x[0] += 50
    variance = dispatch(BatchNormOp(1e-5), mg.from_numpy(x), mg.ones(channels), mg.zeros(channels))[2] ** 2
    np.testing.assert_allclose(host(variance).ravel(), x.astype(float).var((0, 2)), rtol=3e-6)


@given(makers, sizes, long_sizes | st.just(5000), st.booleans(), st.sampled_from([1, 30]))
def test_softmax(make, rows, n, log, scale):
    function = mg.log_softmax if log else mg.softmax
    agree(make, lambda x: function(x, -1), make(rows, n, scale=scale, spoil=True))


@given(makers, few, sizes | st.just(3000), long_sizes, st.integers(0, 1), st.booleans(), st.sampled_from([1, 30]))
def test_softmax_along_an_earlier_axis(make, outer, length, inner, dim, log, scale):
    assume(outer * length * inner < 5e5)
    function = mg.log_softmax if log else mg.softmax
    agree(make, lambda x: function(x, dim), make(outer, length, inner, scale=scale, spoil=True))


@given(makers, long_sizes, sizes, st.sampled_from([-100, 0]), st.sampled_from(["mean", "sum", "none"]))
def test_nll(make, rows, classes, ignored, reduction):
    labels = mg.tensor(np.where(make.rng.random(rows) < 0.2, ignored, make.rng.integers(classes, size=rows)))
    loss = mg.nn.NLLLoss(ignore_index=ignored, reduction=reduction)
    agree(make, lambda x: loss(x, labels), make(rows, classes, spoil=True))


@given(makers, long_sizes, sizes, st.sampled_from([-100, 0]), st.booleans())
def test_cross_entropy(make, rows, classes, ignored, mean):
    op = CrossEntropy(ignored, mean)
    labels = mg.tensor(np.where(make.rng.random(rows) < 0.2, ignored, make.rng.integers(classes, size=rows)))
    agree(make, lambda x: dispatch(op, x, labels), make(rows, classes, scale=5, spoil=True))


@pytest.mark.parametrize("dtype", [mg.float32, mg.float64])
@pytest.mark.parametrize("label", [3, -1])
def test_cross_entropy_names_a_bad_label(dtype, label):
    with pytest.raises(IndexError, match=f"label {label} is out of range for 3 classes"):
        dispatch(CrossEntropy(-100, False), mg.zeros(2, 3, dtype=dtype), mg.tensor([0, label]))


@given(makers, few, few, sizes, sizes | st.just(270), sizes, sizes, st.booleans())
def test_attention(make, batch, heads, queries, keys, width, values, causal):
    q, k, v = (make(batch, heads, *shape) for shape in [(queries, width), (keys, width), (keys, values)])
    agree(make, lambda *x: _attention.attention(*x, width**-0.5, causal), q, k, v)


@given(makers, few, few, sizes, sizes | st.just(270), sizes, st.booleans(), st.sampled_from([0, 0.3]), st.data())
def test_attention_with_masks_dropout_and_grouped_heads(make, shared, group, queries, keys, width, causal, p, data):
    q, k, v = make(2, shared * group, queries, width), make(2, shared, keys, width), make(2, shared, keys, 5)
    shape = [data.draw(st.sampled_from([n, 1])) for n in (*q.shape[:3], keys)]
    terms = mg.from_numpy(make(*shape))
    mask = data.draw(st.sampled_from([None, terms > -0.5, terms, terms.masked_fill(terms < -0.5, -math.inf)]))

    def attend(*operands):
        mg.manual_seed(1)
        return _attention.attention(*operands, width**-0.5, causal, mask, p)

    agree(make, attend, q, k, v)


@pytest.mark.parametrize("shape", [(2, 1, 5, 6), (1, 1, 1, 6)])
@pytest.mark.parametrize(("mapped", "p"), [(True, 0), (False, 0), (False, 0.3)])
def test_masked_attention_under_vmap_and_compile(shape, mapped, p):
    q, k, masks, seeds = mg.randn(2, 4, 5, 3), mg.randn(2, 2, 6, 3), mg.rand(3, *shape) > 0.3, mg.randn(3, 2, 4, 5, 3)

    def slopes(q, k, masks, seeds):
        def attend(q, k, mask):
            return _attention.attention(q, k, k, 0.5, False, mask, p)

        if mapped:
            return mg.vmap(lambda mask, seed: mg.func.vjp(lambda *x: attend(*x, mask), q, k)[1](seed))(masks, seeds)
        return mg.vmap(mg.func.vjp(lambda *x: attend(*x, masks[0]), q, k)[1])(seeds)

    fast = mg.compile(slopes, fullgraph=True)
    for seed in range(3):
        mg.manual_seed(seed)
        got = fast(q, k, masks, seeds)
        mg.manual_seed(seed)
        with numpy_alone():
            want = slopes(q.double(), k.double(), masks, seeds.double())
        for pair in zip(got, want):
            assert_like(*pair)


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("special", [np.nan, np.inf])
def test_attention_spoils_only_the_query_that_is_not_finite(causal, special):
    q, k, v = (mg.randn(1, 1, 40, 8) for _ in range(3))
    q[0, 0, 35, 2] = special
    got = _attention.attention(q, k, v, 1.0, causal)
    assert got.isnan().any(-1).flatten().nonzero().tolist() == [[35]]
    with numpy_alone():
        assert_like(got, _attention.attention(q.double(), k.double(), v.double(), 1.0, causal))


@given(makers, st.integers(1, 5), sizes, sizes)
def test_lstm(make, steps, batch, n):
    arrays = make(steps, batch, 4 * n, spoil=True), make(4 * n, n, scale=n**-0.5), make(batch, n), make(batch, n)
    agree(make, _rnn.lstm, *arrays)


@pytest.mark.parametrize(("batch", "threads"), [(16, 1), (60, 2), (45, 1)])
def test_recurrent_cells_large_enough_for_tiles(batch, threads):
    make, steps, n = Maker(threads, threads, None), 12, 160
    weights = [np.ascontiguousarray(make(gates * n, n, scale=n**-0.5)) for gates in (4, 3)]
    agree(make, _rnn.lstm, make(steps, batch, 4 * n), weights[0], make(batch, n), make(batch, n))
    agree(make, _rnn.gru, make(steps, batch, 3 * n), weights[1], make(3 * n), make(batch, n))


@given(makers, st.integers(1, 5), sizes, sizes, st.booleans())
def test_gru(make, steps, batch, n, bias):
    gates, weight = make(steps, batch, 3 * n, spoil=True), make(3 * n, n, scale=n**-0.5)
    agree(make, _rnn.gru, gates, weight, make(3 * n) if bias else None, make(batch, n))


@given(makers, st.integers(1, 5), sizes, sizes, st.booleans())
def test_rnn(make, steps, batch, n, relu):
    arrays = make(steps, batch, n, spoil=True), make(n, n, scale=n**-0.5), make(batch, n)
    agree(make, lambda *x: _rnn.rnn(*x, relu), *arrays)


@given(makers, long_sizes, long_sizes, st.integers(0, 2**64 - 1))
def test_dropout(make, rows, columns, key):
    agree(make, lambda x: dispatch(DropoutOp(0.3), x, key), make(rows, columns, spoil=True))


@pytest.mark.parametrize("dtype", ["float32", "float64", "int64"])
def test_random_bits_are_numpys(dtype, monkeypatch):
    fast = CPU.random(2**64 - 5, 40001, np.dtype(dtype))
    monkeypatch.setattr(random, "kernels", None)
    np.testing.assert_array_equal(fast, CPU.random(2**64 - 5, 40001, np.dtype(dtype)), strict=True)


def test_normal_numbers_are_those_of_numpys_log_and_cos():
    uniform, turns = CPU.random(2**64 - 5, 2 * 500_001, np.dtype("float64")).reshape(2, -1)
    want = np.sqrt(np.log(1 - uniform) * -2) * np.cos(turns * math.tau)
    for dtype in map(np.dtype, ["float32", "float64"]):
        np.testing.assert_array_equal(CPU.normal(2**64 - 5, 500_001, dtype), want.astype(dtype), strict=True)


@pytest.mark.parametrize("loss", [mg.nn.functional.nll_loss, mg.nn.functional.cross_entropy])
@pytest.mark.parametrize(("ignored", "kept"), [(1.0, [0, 2]), (np.float32(2), [0, 1]), (1.5, [0, 1, 2])])
def test_a_float_ignores_the_label_that_it_equals(loss, ignored, kept):
    scores, labels = mg.arange(9.0).view(3, 3) ** 2, mg.arange(3)
    assert loss(scores, labels, ignore_index=ignored).item() == pytest.approx(loss(scores[kept], labels[kept]).item())


@given(makers, sizes, st.sampled_from([0, 0.1, 1]), st.booleans())
def test_running_statistics(make, channels, momentum, with_gaps):
    x, start = make(5, channels, 3, spoil=True), make(channels, 2, spoil=True)

    def tracked(dtype):
        both = mg.tensor(start, dtype=dtype).T
        running = (both if with_gaps else both.contiguous()).unbind()
        mg.nn.functional.batch_norm(mg.tensor(x, dtype=dtype), *running, training=True, momentum=momentum)
        return running

    in_both_dtypes(tracked)


@given(makers, st.lists(sizes | st.just(9000), min_size=1, max_size=4), st.sampled_from([0.5, 1e9]), st.booleans())
def test_clipping(make, lengths, limit, contiguous):
    grads = [make(n, 7, spoil=True) for n in lengths]

    def clipped(dtype):
        params = [mg.zeros(grad.shape, dtype=dtype, requires_grad=True) for grad in grads]
        for param, grad in zip(params, grads):
            param.grad = mg.from_numpy(grad.copy("C" if contiguous else "F")).to(dtype)
        return mg.nn.utils.clip_grad_norm_(params, limit), *[param.grad for param in params]

    in_both_dtypes(clipped)


@given(makers, st.lists(sizes | st.just(9000), min_size=1, max_size=4), st.sampled_from([0, 0.1]), st.booleans(), few)
def test_updates(make, lengths, l2, flag, kind):
    update, states, step = [
        (_updates.adam, 2, AdamStep(0.1, 0.1, 0.99, 0.01, 0.3, 1e-3, l2, 0.98, 1 - 2 * flag)),
        (_updates.sgd, 1, SgdStep(0.1, 0.9, 0.8, l2, flag, 1)),
        (_updates.sgd, 0, SgdStep(0.1, 0, 0, l2, 0, 1 - 2 * flag)),
    ][kind - 1]
    written = [[np.abs(make(n, 2)).copy() for n in lengths] for _ in range(1 + states)] + [[]] * (not states)
    arrays = [*written, [make(n, 2, spoil=True) for n in lengths]]

    def updated(dtype):
        columns = [[mg.from_numpy(x).to(dtype, copy=True) for x in column] for column in arrays]
        update(*columns, step)
        return [x for column in columns for x in column]

    in_both_dtypes(updated)


@given(makers, st.lists(st.sampled_from([1, 3, 17, 130]), min_size=2, max_size=4), st.data(), st.booleans())
def test_sums(make, shape, data, keepdim):
    assume(math.prod(shape) < 1e6)
    axes = data.draw(st.lists(st.integers(0, len(shape) - 1), min_size=1, unique=True))
    agree(make, lambda x: x.sum(axes, keepdim), make(*shape, spoil=True) + 1)
    x = make(*shape, spoil=True)
    in_both_dtypes(lambda dtype: [f(mg.from_numpy(x).to(dtype), axes, keepdim) for f in (mg.amax, mg.amin)])


@pytest.mark.parametrize("shape", [(1, 70001, 1), (3, 20000, 3), (2, 500, 300)])
def test_reductions_of_a_long_axis_in_parts(shape):
    make = Maker(0, 3, None)
    agree(make, lambda x: (x.sum(1), x.amax(1), x.amin(1)), make(*shape))


@given(makers, st.sampled_from([1, 40, 900]), st.integers(1, 17), sizes | st.just(300))
def test_short_sums_and_running_sums(make, outer, length, inner):
    assume(outer * length * inner < 3e5)
    x = make(outer, length, inner, spoil=True)
    agree(make, lambda x: (x.sum(1), x.cumsum(0), x.cumsum(1), x.cumsum(2)), x)


def test_a_long_running_sum_does_not_drift():
    assert mg.full((3_000_000,), 0.1).cumsum(0)[-1] == 300_000


@given(makers, st.lists(sizes, min_size=1, max_size=4), st.data())
def test_lookups(make, shape, data):
    axis = data.draw(st.integers(0, len(shape) - 1))
    indexed = shape[axis : data.draw(st.integers(axis + 1, len(shape)))]
    picked = data.draw(st.sampled_from([(1100,), (40, 33), (70, 2, 9), (600, 1), (5, 1, 3)]))
    assume(math.prod(shape) * max(math.prod(picked) / math.prod(indexed), 1) < 5e5)
    shapes = [tuple(n if make.rng.random() < 0.8 else 1 for n in picked) for _ in indexed]
    key = (slice(None),) * axis + tuple(mg.tensor(make.rng.integers(-n, n, s[::-1])).permute(*range(len(s))[::-1])
                                        for n, s in zip(indexed, shapes))  # fmt: skip

    def function(x):
        taken, written = x[key], x.clone()
        written[key] = taken * mg.arange(taken.numel()).reshape(taken.shape).remainder(3)
        return taken, written

    agree(make, function, make(*shape, spoil=True))


@given(makers, st.tuples(sizes, sizes, sizes), st.integers(0, 2), st.tuples(*[st.booleans()] * 3), st.booleans())
def test_gather_and_scatter_by_an_expanded_index(make, shape, dim, expanded, narrower):
    full = [70 if axis == dim else max(n - narrower, 1) for axis, n in enumerate(shape)]
    distinct = make.rng.integers(shape[dim], size=[1 if repeats else n for repeats, n in zip(expanded, full)])
    index, x, source = mg.tensor(distinct).expand(full), make(*shape, spoil=True), make(*full)

    def function(x, source):
        places = index if x.dtype is mg.float32 else index.contiguous()
        return x.gather(dim, places), x.scatter_add(dim, places, source), x.scatter(dim, places, source)

    agree(make, function, x, source)


def test_a_last_index_that_is_no_plain_count_picks_single_elements():
    x, rows = mg.randn(50, 40), mg.arange(50)[:, None]
    for columns in mg.arange(40).flip(0), mg.arange(40) - 40, mg.arange(40).clamp(max=38):
        assert_equal(x[rows, columns], x.numpy()[:, columns.numpy()])


@pytest.mark.parametrize("wrong", [50, -51, 2**62, -(2**63)])
def test_a_large_write_with_one_bad_index_changes_nothing(wrong):
    x, index = mg.zeros(50, 40), mg.tensor([*range(50), wrong])
    for write in lambda: x.index_put_((index,), mg.ones(())), lambda: x.index_add_(0, index, mg.ones(51, 40)):
        with pytest.raises(IndexError, match=str(wrong)):
            write()
    assert not x.any()


@given(makers, st.sampled_from([(1500,), (40, 33), (7, 130, 3)]), st.booleans(), st.data())
def test_sorting(make, shape, descending, data):
    dim = data.draw(st.integers(0, len(shape) - 1))
    k = min(data.draw(sizes), shape[dim])
    x = make(*shape).round(1)
    specials = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-45, -1e-45]
    x.flat[make.rng.integers(x.size, size=200)] = make.rng.choice(specials, 200)
    agree(make, lambda x: (*x.sort(dim, descending), *x.topk(k, dim, descending)), x)


@given(makers, st.sampled_from([(5000,), (3000, 2), (3, 700, 3), (9, 31, 17), (5, 4, 3, 2, 50), (9, 600)]), st.data())
def test_copies_between_any_strides(make, shape, data):
    source = make(*[data.draw(st.sampled_from([1, n, n])) for n in shape], spoil=True)
    key = tuple(data.draw(st.sampled_from([slice(n), slice(1, None, 2), slice(n, 0, -1)])) for n in shape)
    got = make(*[2 * n for n in shape])
    want = got.copy()
    want[key] = source
    assert native.kernels.assign(got[key], source)
    np.testing.assert_array_equal(got, want)


@given(makers, st.sampled_from([(40000,), (300, 130), (9, 70, 65), (5000, 1, 9), (3, 4, 5, 600)]), st.data())
def test_elementwise_strides_and_broadcasting(make, shape, data):
    other, mask = (tuple(data.draw(st.sampled_from([1, n])) for n in shape)[data.draw(few) - 1 :] for _ in range(2))
    mask = mg.from_numpy(np.asarray(make(*mask) > 0))

    def function(a, b):
        return mg.where(mask, a * b, 2 - a).clone(), a.transpose(0, -1).contiguous(), a > b

    agree(make, function, make(*shape, spoil=True), make(*other))


@given(makers, st.sampled_from([(300, 130), (9, 70, 65), (70, 1, 600)]), st.data())
def test_elementwise_results_are_laid_out_as_numpys(make, shape, data):
    other = tuple(data.draw(st.sampled_from([1, n])) for n in shape)
    a, b = data.draw(st.permutations([make(*shape), make(*other)]))
    got, want = (mg.from_numpy(a) + mg.from_numpy(b)).numpy(), a + b
    assert got.squeeze().strides == want.squeeze().strides


@pytest.mark.parametrize("dtype", [mg.float64, mg.float16, mg.bfloat16, mg.int64, mg.uint8, mg.bool])
@pytest.mark.parametrize("function", [mg.add, mg.mul, mg.maximum, mg.eq, lambda a, b: mg.where(a > 1, a, b)])
def test_a_formula_compiled_for_float32_leaves_other_dtypes_as_they_were(function, dtype):
    x = mg.arange(200.0).reshape(2, 100)
    function(x, x)
    other = (x % 3).to(dtype)
    for a, b in (other, other), (x, other), (other, x), (other, x[0, 1]), (x, other[0, 1]):
        with numpy_alone():
            want = function(a, b)
        assert_equal(function(a, b), want)
        assert function(a, b).dtype is want.dtype


@pytest.mark.parametrize("number", [True, 3, -(2**40) - 1, 2**70, 1e300, 0.1, math.nan])
@pytest.mark.parametrize("dtype", [mg.float32, mg.float64, mg.bfloat16])
def test_python_numbers_count_the_same_in_c_and_numpy(number, dtype):
    x = mg.arange(200.0).to(dtype)
    for function in mg.mul, mg.lt, mg.sub:
        with numpy_alone():
            want = function(x, number)
        assert_equal(function(x, number), want)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_an_update_with_a_read_only_parameter_changes_none(dtype):
    free, frozen = mg.from_numpy(np.zeros(100, dtype)), mg.from_numpy(np.frombuffer(bytes(800), dtype)[:100])
    with pytest.raises(RuntimeError, match=r"sgd: .* read-only"):
        _updates.sgd([free, frozen], [], [free + 1] * 2, SgdStep(0.5, 0, 0, 0, 0, 1))
    assert not free.any()


@pytest.mark.parametrize("name", ["exp", "tanh", "log", "sin"])
@pytest.mark.parametrize("dtype", [mg.float32, mg.float64])
def test_a_functions_bits_do_not_depend_on_size_layout_or_neighbours(name, dtype):
    function, x = getattr(mg, name), mg.rand(300, 3, dtype=dtype) * 9
    x[0, 0] = 1e30
    whole = function(x)
    assert_equal(function(x[1:, ::2]), whole[1:, ::2])
    assert_equal(mg.stack([*map(function, x[:, 1])]), whole[:, 1])


@pytest.mark.parametrize("key", [np.s_[:], np.s_[:, ::-2], np.s_[:, :1]])
def test_bytes_become_floats(key):
    pixels = np.random.default_rng(0).integers(256, size=(300, 400), dtype=np.uint8)[key]
    pixels = np.broadcast_to(pixels, (300, max(pixels.shape[1], 200)))
    assert_equal(mg.from_numpy(pixels).float(), pixels)


VECTORISED = [op for op in on_floats() if elementwise.vectorises(op.formula.c) and not op.masks]


@pytest.mark.parametrize("op", VECTORISED, ids=lambda op: op.name)
def test_formula_in_c_is_its_numpy_function(op):
    specials = [0.0, -0.0, np.inf, -np.inf, np.nan, 1, -1, 88.5, 88.7, 89, -0.9999999, -103, -200, 1e-30, 3e38]
    values = np.concatenate([specials, np.geomspace(1e-6, 90, 150), -np.geomspace(1e-6, 80, 150)]).astype("f")
    operands = [np.roll(grid, i // 2) for i, grid in enumerate([*np.meshgrid(values, values)] * 2)][: operand_count(op)]
    if op.name in ("binary_logits", "binary_cross_entropy"):
        operands[1] = operands[1].clip(0, 1)  # a probability
    got = elementwise.first_evaluation(op.formula, operands)
    with np.errstate(all="ignore"):
        narrow, wide = op.formula.numpy(*operands), op.formula.numpy(*[x.astype(float) for x in operands])
        # Where a formula cancels or overflows in float32, NumPy does too, so C is held to a few times NumPy's error.
        error, allowed = np.abs(got.astype(float) - wide), 4e-7 * np.abs(wide) + 4 * np.abs(narrow - wide * 1.0) + 1e-37
        if "erf" in op.formula.c and op.name != "erf":
            allowed += 2e-7 * np.abs(operands[0])  # 1 + erf cancels in the tail
        assert got.dtype == narrow.dtype
        assert ((got == narrow) | (np.isnan(got) & np.isnan(narrow)) | (error <= allowed)).all()


def test_a_kernel_refuses_arrays_that_it_was_not_written_for():
    softmax, good = native.kernels.softmax, np.zeros((4, 6), "f")
    frozen = np.broadcast_to(good.copy(), (4, 6))
    bad_inputs, bad_outputs = [good.astype(float), good.T, None], [good[:3], frozen, [1]]
    for x, out in [(x, good) for x in bad_inputs] + [(good, out) for out in bad_outputs]:
        with pytest.raises(RuntimeError, match="the kernel refused"):
            softmax(x, out, False)


@pytest.mark.parametrize(("dtype", "large"), [(mg.float32, 3e38), (mg.float16, 6e4)])
def test_dropout_zeroes_a_value_that_scaling_would_overflow(dtype, large):
    out = dispatch(DropoutOp(0.5), mg.full((64,), large, dtype=dtype), 1)
    assert set(out.tolist()) == {0, math.inf}


@pytest.mark.parametrize("dtype", [mg.uint8, mg.int8, mg.int16])
def test_linear_of_narrow_integers_does_not_wrap(dtype):
    x = mg.full((2, 4), 100, dtype=dtype)
    assert products.linear(x, x, x[:, 0]).tolist() == [[40100] * 2] * 2


def test_parameters_that_share_memory_are_updated_in_turn():
    size, step = 40000, SgdStep(0.1, 0, 0, 0.5, 0, 1)
    grads, want = list(mg.randn(2, size)), mg.ones(size)
    for grad in grads:
        _updates.sgd([want], [], [grad], step)
    before = mg.get_num_threads()
    mg.set_num_threads(3)
    try:
        for _ in range(300):
            got = mg.ones(size)
            _updates.sgd([got, got.detach()], [], grads, step)
            assert_equal(got, want)
    finally:
        mg.set_num_threads(before)


def test_the_sum_of_a_large_expanded_view_copies_nothing(monkeypatch):
    x = mg.arange(4.0).expand(5_000_000, 4)
    monkeypatch.delattr(sums, "reduce")
    assert x.sum(0).tolist() == [0, 5e6, 10e6, 15e6]


def second_derivative_cases():
    F = mg.nn.functional
    return {
        "layer_norm": lambda x, w: F.layer_norm(x, (4,)),
        "batch_norm": lambda x, w: F.batch_norm(x, None, None, w[0, :, 0, 0], w.detach()[1, :, 0, 0], training=True),
        "group_norm": lambda x, w: F.group_norm(x, 1),
        "conv": lambda x, w: F.conv2d(x, w, w.detach()[:, 0, 0, 0]),
        "max_pool": lambda x, w: F.max_pool2d(x, 2),
        "attention": lambda x, w: F.scaled_dot_product_attention(x, x, x.detach(), is_causal=True),
        "cross_entropy": lambda x, w: F.cross_entropy(x.flatten(1), mg.tensor([0, 5])),
        "nll": lambda x, w: F.nll_loss(x.log_softmax(1).flatten(1), mg.tensor([-100, 5])),
        "each nll": lambda x, w: F.nll_loss(x.softmax(2).flatten(1), mg.tensor([0, 5]), reduction="none"),
        "lstm": lambda x, w: _rnn.lstm(x[0], x[1, 0, :, :1], x[1, 1, :, :1].detach(), x[1, 2, :, :1])[1],
        "rnn": lambda x, w: _rnn.rnn(x[0], x[1, 0], x[1, 1].detach(), False),
        "conv_transpose": lambda x, w: F.conv_transpose2d(x[:, :2], w, stride=2),
        "gru": lambda x, w: _rnn.gru(x[0, ..., :3], x[1, 0, :3, :1], None, x[1, 1, :, :1].detach()),
    }


@pytest.mark.parametrize("name", second_derivative_cases())
def test_second_derivatives_go_through_the_decomposition_with_some_inputs_constant(name):
    make = Maker(3, 2, None)

    def penalty(x, w):
        (slope,) = mg.autograd.grad(second_derivative_cases()[name](x, w).sin().sum(), x, create_graph=True)
        return slope.square() + w.sum()

    agree(make, penalty, make(2, 3, 4, 4), make(2, 3, 2, 2, scale=0.3), tolerance=1e-4)
