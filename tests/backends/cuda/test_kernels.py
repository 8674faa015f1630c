"""Each kernel against the CPU, at sizes that need several warps, blocks and passes."""

import functools
import itertools

import numpy as np
import pytest

import minigrad as mg
from minigrad import optim
from minigrad.backends._cuda import launch, tiles
from minigrad.backends._cuda.kernels import attention, conv, losses, recurrent, updates
from minigrad.backends._devices import CPU, backend_for
from minigrad.nn import functional as F

from ...support import ranges
from ...support.fake_cupy import counted
from ...support.fake_cupy import cupy as fake
from ...support.helpers import assert_close, assert_equal, host, noise
from ...support.op_table.opinfo import EVERY, FLOATS, TOLERANCE


@pytest.fixture(autouse=True)
def few_blocks(tuned):
    """So that every kernel has to loop over its grid."""
    tuned(launch, MOST_BLOCKS=3)


def check(cuda, function, *shapes, dtype="float32", arrange=mg.clone):
    """The result and gradients on the GPU, against the CPU's from the same values in float64."""
    found = []
    for device, working in (cuda, dtype), ("cpu", "float64"):

        def put(values):
            return mg.tensor(values, dtype=getattr(mg, dtype)).to(device, getattr(mg, working))  # noqa: B023

        mg.manual_seed(0)
        inputs = [put(noise(*shape, seed=i)).requires_grad_() for i, shape in enumerate(shapes)]
        out = function(*map(arrange, inputs))
        found.append([out, *mg.autograd.grad(out, inputs, arrange(put(noise(*out.shape, seed=9))))])
    for got, want in zip(*found, strict=True):
        assert got.is_cuda and got.dtype is getattr(mg, dtype)
        scale = max(1, np.abs(host(want)).max())
        assert_close(host(got) / scale, host(want) / scale, TOLERANCE[dtype])


def turned(x):
    return x.transpose(0, -1).contiguous().transpose(0, -1)


FUSED = {
    "softmax": (lambda x: x.softmax(-1), (5, 700)),
    "log_softmax": (lambda x: x.log_softmax(-1), (2, 3, 33)),
    "cross_entropy": (
        lambda x: F.cross_entropy(x, mg.tensor([0, 299, -100, 7, 7], device=x.device), reduction="none"), (5, 300),
    ),
    "layer_norm": (lambda x, w, b: F.layer_norm(x, (260,), w, b), (2, 35, 260), (260,), (260,)),
    "batch_norm": (lambda x, w, b: F.batch_norm(x, None, None, w, b, training=True), (7, 3, 25, 26), (3,), (3,)),
    "max_pool": (lambda x: F.max_pool2d(x, (3, 2), (2, 1), (1, 0), (1, 3), ceil_mode=True), (2, 3, 14, 15)),
    "conv": (lambda x, w: F.conv2d(x, w, None, (2, 3), (3, 1), (2, 1), 2), (2, 4, 17, 19), (6, 2, 3, 2)),
    "dropout": (lambda x: F.dropout(x, 0.3), (40, 50)),
    "linear_backward": (F.linear, (3, 47, 70), (35, 70), (35,)),
    "product": (mg.matmul, (3, 1, 5, 300), (2, 300, 37)),
    "reduction": (lambda x, y, z: (x * y * z).mean((0, 2)), (5, 30, 40), (40,), (30, 1)),
    "join": (lambda x, y: mg.cat([x, y, x[:, ::2]] * 12, 1), (5, 3, 7), (5, 1, 7)),
    "nll": (lambda x: F.nll_loss(x, mg.arange(300, device=x.device) % 7, ignore_index=2), (300, 7)),
}  # fmt: skip


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", FUSED)
def test_fused_kernels(cuda, name, dtype):
    for arrange in mg.clone, turned:
        with counted():
            check(cuda, *FUSED[name], dtype=dtype, arrange=arrange)
        if backend_for(cuda).xp is fake:
            assert name.removeprefix("log_") in fake._launched


@pytest.mark.parametrize("dtype", FLOATS)
def test_rms_norm_runs_on_the_kernels_of_layer_norm(cuda, dtype):
    with counted():
        check(cuda, lambda x, w: F.rms_norm(x, (260,), w), (2, 35, 260), (260,), dtype=dtype, arrange=turned)
    assert backend_for(cuda).xp is not fake or {"layer_norm", "layer_norm_backward"} <= set(fake._launched)


def masks(kind, device):
    """For scores of (2, 3, 70, 45). Each hides every key from query 5."""
    shown = noise(2, 1, 70, 45) > -0.5
    shown[:, :, 5] = False
    values = {"bool": shown, "keys": shown[:, :, :1], "float": np.where(shown, noise(3, 70, 45), -np.inf)}[kind]
    return mg.tensor(values.astype(np.float32) if kind == "float" else values, device=device)


@pytest.mark.parametrize(("dtype", "side"), [("float32", 4), *[(dtype, 2) for dtype in FLOATS]])
@pytest.mark.parametrize(
    ("mask", "causal", "p"),
    [
        (None, False, 0),
        (None, True, 0),
        (None, True, 0.3),
        ("bool", True, 0),
        ("keys", False, 0.2),
        ("float", False, 0),
    ],
)
def test_attention(cuda, tuned, dtype, side, mask, causal, p):
    def attend(q, k, v):
        return F.scaled_dot_product_attention(q, k, v, mask and masks(mask, q.device), p, causal)

    tuned(attention, thread_side=lambda *sizes: side)
    with counted():
        shapes = (2, 3, 70, 36), (2, 3, 45, 36), (2, 3, 45, 67)
        check(cuda, attend, *shapes, dtype=dtype, arrange=turned if p else mg.clone)
    assert backend_for(cuda).xp is not fake or "attention_backward" in fake._launched


@pytest.mark.parametrize(("shared", "p"), [(1, 0), (2, 0.3)])
def test_attention_with_grouped_heads(cuda, shared, p):
    def attend(q, k, v):
        return F.scaled_dot_product_attention(q, k, v, dropout_p=p, enable_gqa=True)

    check(cuda, attend, (2, 4, 40, 8), (2, shared, 35, 8), (2, shared, 35, 5))


@pytest.mark.parametrize(("dtype", "scale"), ranges.HUGE[::3] + ranges.HUGE[2:3])
def test_huge_inputs(cuda, dtype, scale):
    for name in "mean", "std", "label losses", "batch_norm", "layer_norm", "rms_norm":
        ranges.check_homogeneous(name, dtype, scale, cuda)
    ranges.check_clipping(dtype, scale, 2, cuda)
    ranges.check_running_statistics(cuda)


@pytest.mark.parametrize("optimizer", [optim.SGD, optim.Adam])
def test_parameters_that_share_memory_are_updated_in_turn(cuda, optimizer):
    found = []
    for device in cuda, "cpu":
        flat = mg.tensor(noise(900), dtype=mg.float32, device=device)
        params = [mg.nn.Parameter(flat[part]) for part in np.s_[:600, 700:, 3:650, :600]]
        for param in params:
            param.grad = param.detach().flip(0)
        with counted() as counts:
            optimizer(params, lr=0.1, weight_decay=0.5).step()
        found.append(flat)
        if device == cuda and backend_for(cuda).xp is fake:  # whose threads take turns, and so may hide a race
            assert counts["launches"] >= 3 and len(list(updates._cuts([x._array for x in params], True))) == 3
    assert_close(*found, 1e-5)


def test_attention_of_packed_heads_copies_nothing_and_keeps_no_scores(cuda):
    qkv = mg.randn(2, 200, 3, 2, 8, dtype=mg.float16, device=cuda, requires_grad=True)
    (q, k, v), mask = qkv.permute(2, 0, 3, 1, 4), mg.arange(200, device=cuda).expand(2, 2, 200, 200) < 150
    mask, before = mask[:, :1, :1].expand(mask.shape), mg.cuda.memory_allocated(cuda)
    with counted() as counts:
        out = F.scaled_dot_product_attention(q, k, v, mask, 0.1, True).transpose(1, 2).view(2, 200, 16)
    assert counts["launches"] <= 2 and mg.cuda.memory_allocated(cuda) - before < 2 * out.numel() * out.element_size()


def test_attention_with_more_keys_than_queries_and_the_lowest_float_as_a_mask(cuda):
    def attend(q, k, v):
        mask = mg.zeros(40, 1, device=q.device)
        mask[3] = mg.finfo(mg.float32).min  # which swamps the scores, and so weighs the keys alike
        return F.scaled_dot_product_attention(q, k, v, mask, is_causal=True)

    check(cuda, attend, (40, 8), (100, 8), (100, 8))


def through(layer, x, *states):
    """Every result of a recurrent layer, given its state and then its parameters."""
    count = 1 + isinstance(layer, mg.nn.LSTM)
    parameters = {name: value * 0.2 for (name, _), value in zip(layer.named_parameters(), states[count:])}
    out, last = mg.func.functional_call(layer, parameters, (x, states[:count] if count > 1 else states[0]))
    return mg.cat([out, *(last if count > 1 else [last])])


@pytest.mark.parametrize(("hidden", "reread"), [(36, 1 << 20), (9, 1 << 20), (36, 0)])
@pytest.mark.parametrize(
    ("kind", "dtype"),
    [("tanh", "float32"), ("relu", "float32"), *itertools.product(["LSTM", "GRU"], FLOATS)],
)
def test_recurrent_layers_in_one_launch_and_step_by_step(cuda, tuned, kind, dtype, hidden, reread):
    layer = getattr(mg.nn, kind)(5, hidden) if kind.isupper() else mg.nn.RNN(5, hidden, nonlinearity=kind)
    shapes = [(4, 5, 5), *[(1, 5, hidden)] * (1 + (kind == "LSTM")), *[tuple(x.shape) for x in layer.parameters()]]
    tuned(recurrent, MOST_REREAD=reread)
    with counted():
        check(cuda, functools.partial(through, layer), *shapes, dtype=dtype)
    assert backend_for(cuda).xp is not fake or fake._launched.count("recur") == (1 if reread else 4)


CONVOLUTIONS = [
    (lambda x, w, b: F.conv2d(x, w, b, padding=1), (3, 5, 9, 11), (40, 5, 3, 3), (40,)),
    (lambda x, w: F.conv2d(x, w, None, (2, 3), (3, 1), (2, 1), 2), (2, 4, 17, 19), (6, 2, 3, 2)),
    (lambda x, w: F.conv2d(x, w, None, 2, groups=3), (5, 3, 8, 8), (3, 1, 1, 1)),
    (lambda x, w: F.conv_transpose2d(x, w, None, 2, 1, groups=2), (2, 4, 6, 7), (4, 35, 4, 4)),
]


@pytest.mark.parametrize("tile", [(2, 2), (2, 4), (4, 2), (4, 4)], ids=str)
def test_every_size_of_tile(cuda, tuned, tile):
    tuned(tiles, choose=lambda *sizes: tiles.Tile(*tile))
    for case in *CONVOLUTIONS[::3], FUSED["linear_backward"], FUSED["product"]:
        check(cuda, *case)


@pytest.mark.parametrize("bound", [1 << 30, 40_000, 3000, 1])
@pytest.mark.parametrize("case", CONVOLUTIONS)
def test_unfolded_convolution_in_pieces(cuda, tuned, case, bound):
    tuned(conv._ConvSizes, is_direct=lambda *_: False)
    tuned(conv, MOST_UNFOLDED=bound)
    check(cuda, *case)
    check(cuda, *case, arrange=turned, dtype="float64")


def test_convolution_never_holds_all_its_patches(fake_gpu, tuned, monkeypatch):
    x, w = (mg.ones(shape, device="cuda", requires_grad=True) for shape in ((2, 8, 30, 30), (2, 8, 7, 7)))
    tuned(conv._ConvSizes, is_direct=lambda *_: False)
    tuned(conv, MOST_UNFOLDED=100_000)
    backend_for("cuda").cublas.handle()
    monkeypatch.setattr(fake_gpu._settings, "memory", fake_gpu._settings.used + 400_000)  # the patches are 2.8 MB
    F.conv2d(x, w, padding=3).sum().backward()
    assert (x.grad.amax().item(), w.grad.amax().item()) == (2 * 49, 2 * 900)


def test_large_linear_layers_go_to_cublas(cuda, tuned):
    tuned(tiles, SMALL=0)
    for arrange in mg.clone, turned:
        check(cuda, *FUSED["linear_backward"], arrange=arrange)


@pytest.mark.parametrize("few", [0, 2048])
@pytest.mark.parametrize("loss", [F.cross_entropy, F.nll_loss])
def test_the_mean_of_label_losses(cuda, tuned, loss, few):
    tuned(losses, FEW_ROWS=few)
    check(cuda, lambda x: loss(x, mg.arange(100, device=x.device) % 5, ignore_index=1), (100, 5))
    x = mg.zeros(3, 2, device=cuda, requires_grad=True)
    (nothing := loss(x, mg.full((3,), -100, device=cuda))).backward()
    assert nothing.isnan() and not x.grad.any()


@pytest.mark.parametrize("dtype", ["float32", "float64", "bfloat16", "int8"])
def test_packs_at_every_offset_length_and_stride(cuda, dtype):
    whole = mg.randint(-9, 9, (6, 48)).to(getattr(mg, dtype))

    def results(x):
        flat = x.flatten()
        for start, length in itertools.product(range(4), (3, 8, 67)):
            yield flat[start : start + length] + flat[8 : 8 + length]
            yield x.new_zeros(80)[start : start + length].copy_(flat[:length])
        yield from (x[:, :16] * x[:, 32:33], x[:, 1:17] * x[0, :16], x[:, :15] > 0, x[:, ::-1] - x, x.T.double())

    for got, want in zip(results(whole.to(cuda)), results(whole), strict=True):
        assert_equal(got, want)


@pytest.mark.parametrize("dtype", [mg.float32, mg.float64, mg.float16], ids=str)
def test_nan_of_either_sign_sorts_as_the_largest(cuda, dtype):
    x = mg.tensor([1, -np.nan, 3, np.nan, -np.inf, -0.0, 0, -0.0], dtype=dtype).to(cuda)
    assert x.argsort().tolist() == [4, 5, 6, 7, 0, 2, 1, 3] and x.topk(1).indices.tolist() == [1]


@pytest.mark.parametrize("size", [1, 3e19])
def test_clipping_takes_a_launch_for_many_tensors_and_does_not_overflow(cuda, size):
    params = [mg.zeros(1 + i % 9, 1 + i, device=cuda, requires_grad=True) for i in range(100)]
    for param in params:
        param.grad = mg.tensor(noise(*param.shape) * size, dtype=mg.float32, device=cuda)
    want = np.concatenate([host(param.grad).ravel() for param in params]).astype(float)
    with counted() as counts:
        norm = mg.nn.utils.clip_grad_norm_(params, 2.0)
    assert norm.item() == pytest.approx(np.linalg.norm(want), rel=1e-6) and counts["launches"] <= 8
    assert_close(mg.cat([param.grad.flatten() for param in params]), want * 2 / np.linalg.norm(want))


def test_fused_kernels_with_inf_nan_and_ties(cuda):
    rows = mg.tensor([[1, -np.inf, 2, 2], [np.nan, 0, np.nan, 1], [-np.inf] * 4, [np.inf, 1, 9, 0], [1e4, -1e4, 0, 0]])
    for function in [
        lambda x: x.softmax(-1),
        lambda x: x.log_softmax(-1),
        lambda x: x.amax(1),
        lambda x: x.amin(0),
        lambda x: F.max_pool2d(x[None, None], (1, 4), return_indices=True)[0],
        lambda x: F.max_pool2d(x[None, None], (1, 4), return_indices=True)[1],
    ]:
        assert_close(function(rows.to(cuda)), function(rows))


def test_norms_keep_a_small_variance_beside_a_large_mean(cuda):
    x = mg.tensor(noise(300, 40) + 1000, dtype=mg.float32)
    for norm in lambda x: F.batch_norm(x, None, None, training=True), lambda x: F.layer_norm(x, (40,)):
        assert_close(norm(x.to(cuda)), norm(x.double()), 1e-3)


@pytest.mark.parametrize("shape", [(70_000,), (1500, 40), (3, 5, 300), (2, 1, 7, 3), (4, 0, 3)])
def test_reductions_over_every_choice_of_axes(cuda, shape):
    backend, values = backend_for(cuda), (noise(*shape) * 50).astype(np.int32) | 1  # odd, so no product wraps to 0
    choices = [axes for n in range(len(shape) + 1) for axes in itertools.combinations(range(len(shape)), n)]
    for (array, there), axes in itertools.product(
        [(values, backend.from_host(values)), (values.T[::-1], backend.from_host(values).transpose()[::-1])], choices
    ):
        for name in ("sum", "prod", "max", "min")[: 4 if values.size else 2]:
            got = backend.run(type(backend).reduce, name, there, axes, False)
            np.testing.assert_array_equal(backend.to_host(got), CPU.reduce(name, array, axes, False), strict=True)


def test_long_sums_do_not_drift(cuda):
    assert mg.full((1,), 0.1, device=cuda).expand(1 << 21).sum().item() == pytest.approx(0.1 * (1 << 21), rel=2e-6)
    assert mg.ones(40_000, dtype=mg.float16, device=cuda).sum().item() == 40_000


@pytest.mark.parametrize("source", EVERY)
def test_casts(cuda, source):
    x = mg.tensor([0, -0.0, 1, 0.4, -1, -2.7, 100.5, 127, 1.00390625, 1.01171875]).to(getattr(mg, source))
    for target in EVERY:
        held = x[x >= 0] if (source, target) == ("bfloat16", "uint8") else x  # the CPU does not wrap these round
        assert_equal(held.to(cuda).to(getattr(mg, target)), held.to(getattr(mg, target)))


def test_integer_arithmetic_at_its_edges(cuda):
    for dtype in mg.int8, mg.int32, mg.int64:
        info = mg.iinfo(dtype)
        a = mg.tensor([info.min, -7, -2, -1, 0, 1, 3, info.max], dtype=dtype)[:, None]
        b = mg.tensor([info.min, -3, -2, -1, 1, 2, 41, info.max], dtype=dtype)
        for function in mg.floor_divide, mg.remainder, mg.fmod, mg.pow, mg.mul, mg.Tensor.__lshift__:
            assert function(a.to(cuda), b.to(cuda)).tolist() == function(a, b).tolist()


def test_results_are_laid_out_as_on_the_cpu(cuda):
    x = mg.randn(2, 3, 4)
    for function in lambda x: x.permute(2, 0, 1) * 2, lambda x: x.mT + x[0, :, 0], lambda x: x.mT.double():
        assert function(x.to(cuda)).stride() == function(x).stride()


def test_many_axes_that_do_not_merge(cuda):
    x, index = mg.arange(1 << 11).reshape([2] * 11), mg.tensor([1, 0, 1])
    for function in lambda x: x + transposed(x), lambda x: transposed(x).sum(3), lambda x: transposed(x)[:, index]:
        assert_equal(function(x.to(cuda)), function(x))


def transposed(x):
    return x.permute(list(range(x.ndim))[::-1])


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int8"])
def test_of_repeated_writes_the_last_stays(cuda, dtype):
    rows, columns = mg.randint(-4, 4, (30, 20)), mg.randint(3, (20,), dtype=mg.int32)
    values = mg.randint(100, (2, 30, 20)).to(getattr(mg, dtype))
    want = values.new_zeros(2, 4, 3)
    want[:, rows, columns] = values
    for _ in range(2):  # the fake runs a kernel's threads backwards every other time
        got = values.new_zeros(2, 4, 3).to(cuda)
        got[:, rows, columns] = values.to(cuda)
        assert_equal(got, want)


def test_writes_that_overlap_their_source(cuda):
    def shuffle(x):
        x[1:] = x[:-1]
        x[:] = x[::-1]
        x[x] = x + 1
        x[x % 7] = x
        return x

    order = mg.randperm(600)
    assert_equal(shuffle(order.to(cuda)), shuffle(order.clone()))


@pytest.mark.parametrize("dtype", [mg.float32, mg.float64, mg.int64], ids=str)
def test_random_bits_are_the_cpus(cuda, dtype):
    backend = backend_for(cuda)
    for key in 0, 12345, (1 << 63) + 5, (1 << 64) - 1:
        got = backend.to_host(backend.run(type(backend).random, key, 1000, dtype._numpy))
        np.testing.assert_array_equal(got, CPU.random(key, 1000, dtype._numpy), strict=True)


OPTIMIZERS = [
    lambda params: optim.Adam(params, 0.1, weight_decay=0.1, maximize=True),
    lambda params: optim.AdamW(params, 0.1, weight_decay=0.2),
    lambda params: optim.SGD(params, 0.1, weight_decay=0.1),
    lambda params: optim.SGD(params, 0.1, momentum=0.9, nesterov=True),
    lambda params: optim.SGD(params, 0.1, momentum=0.9, dampening=0.3, maximize=True),
]


@pytest.mark.parametrize("make", OPTIMIZERS)
def test_one_launch_updates_up_to_80_tensors(cuda, make):
    found = []
    for device in "cpu", cuda:
        params = [mg.tensor(noise(1 + i % 9, 1 + i)).to(device, mg.float32).requires_grad_() for i in range(100)]
        optimizer = make(params)
        for _ in range(3):
            for param in params:
                param.grad = param.detach().cos()
            with counted() as counts:
                optimizer.step()
        found.append(mg.cat([param.flatten() for param in params]))
    assert_close(*found, 1e-5)
    if backend_for(cuda).xp is fake:
        assert counts == {"launches": 2}


@pytest.mark.parametrize("dtype", [mg.float16, mg.float32])
def test_normal_numbers_are_the_cpus(cuda, dtype):
    draws = [mg.randn(3000, generator=mg.Generator(), dtype=dtype, device=device) for device in (cuda, "cpu")]
    assert_equal(*draws)
