"""The mapping onto cuBLAS: against NumPy, through the model of column-major GEMM or the real library."""

import ctypes
import itertools

import numpy as np
import pytest

import minigrad as mg
from minigrad.backends._cuda import products, tiles

from ...support.fake_cupy import compiler, counted
from ...support.helpers import assert_close, host, noise
from ...support.op_table.opinfo import FLOATS, TOLERANCE

# Ways to hold the same stack of matrices. cuBLAS reads the first four as they are.
LAYOUTS = [
    lambda x: x,
    lambda x: x.mT.contiguous().mT,
    lambda x: mg.cat([x, x], -1)[..., : x.shape[-1]],
    lambda x: x.movedim(-2, 0).contiguous().movedim(0, -2),
    lambda x: mg.stack([x, x], -1)[..., 1],
    lambda x: x.flip(0).contiguous()[::-1],
]
SHAPES = [
    ((3, 4), (4, 5)), ((1, 4), (4, 1)), ((3, 1), (1, 5)), ((2, 3, 4), (2, 4, 5)), ((3, 4), (2, 4, 5)),
    ((2, 1, 3, 4), (1, 3, 4, 5)), ((2, 3, 2, 4), (2, 3, 4, 1)), ((2, 0), (0, 3)), ((0, 2, 4), (1, 4, 3)),
]  # fmt: skip


def in_each_layout(a, b):
    return [(first(a), second(b)) for first, second in itertools.product(LAYOUTS, repeat=2)]


def from_model(name, kind):
    return kind.in_dll(ctypes.CDLL(compiler.cublas_path()), name).value


@pytest.fixture(autouse=True)
def always_cublas(tuned):
    tuned(tiles, SMALL=0)


@pytest.mark.parametrize("small", [0, tiles.SMALL], ids=["cublas", "tiles"])
@pytest.mark.parametrize("dtype", FLOATS)
def test_floats_in_every_layout(cuda, tuned, dtype, small):
    tuned(tiles, SMALL=small)
    for shapes in SHAPES:
        a, b = (mg.tensor(noise(*shape), dtype=getattr(mg, dtype), device=cuda) for shape in shapes)
        want = host(a).astype(float) @ host(b).astype(float)
        for x, y in in_each_layout(a, b):
            assert_close(x @ y, want, TOLERANCE[dtype])


def test_repeated_rows_and_many_outer_batches(cuda):
    row, a, b = noise(4), noise(18, 1, 2, 4), noise(1, 19, 4, 3)
    assert_close(mg.tensor(row, device=cuda).expand(2, 4) @ mg.tensor(b, device=cuda), np.stack([row, row]) @ b)
    assert_close(mg.tensor(a, device=cuda) @ mg.tensor(b, device=cuda), a @ b)


def test_transposed_and_broadcast_operands_are_not_copied(fake_gpu):
    for shapes in SHAPES:
        a, b = (mg.tensor(noise(*shape), device="cuda") for shape in shapes)
        for first, second in itertools.product(LAYOUTS[:4], repeat=2):
            x, y = first(a), second(b)
            with counted() as counts:
                x @ y
            assert not counts
    heads, before = mg.ones(8, 5, 3, 4, device="cuda").transpose(1, 2), from_model("gemm_calls", ctypes.c_longlong)
    heads @ heads.mT
    assert from_model("gemm_calls", ctypes.c_longlong) - before == 3  # one for each head, over the 8 in the batch


def test_products_follow_the_current_stream(fake_gpu, monkeypatch):
    x = mg.ones(2, 2, device="cuda")
    for stream in 1 << 40, 0:
        monkeypatch.setattr(fake_gpu._settings, "stream", stream)
        x @ x
        assert (from_model("gemm_stream", ctypes.c_void_p) or 0) == stream


def test_tf32_only_when_asked_for(cuda):
    if mg.cuda.get_device_capability(cuda) < (8, 0):
        pytest.skip("this GPU has no TF32")
    a = mg.tensor(noise(2, 256, 256), dtype=mg.float32, device=cuda)
    want, errors = host(a).astype(float) @ host(a), []
    for precision in "high", "highest":
        mg.set_float32_matmul_precision(precision)
        errors.append(np.abs(host(a @ a) - want).max())
    assert errors[1] < 2e-4 < errors[0] < 0.1
    with pytest.raises(ValueError, match="highest"):
        mg.set_float32_matmul_precision("low")
    assert mg.get_float32_matmul_precision() == "highest"


@pytest.mark.parametrize("dtype", [mg.float16, mg.bfloat16], ids=str)
def test_halves_are_summed_in_float32(cuda, dtype):
    ones = mg.ones(8, 8192, dtype=dtype, device=cuda)
    assert (ones @ ones.T).unique().tolist() == [8192]


PAIRS = [*itertools.product(["int8", "uint8"], repeat=2), ("int16",) * 2, ("int32",) * 2, ("int64",) * 2]


def exact(a, b):
    return (a.astype(np.int64) @ b.astype(np.int64)).astype(np.int32 if a.itemsize in (1, 4) else np.int64)


@pytest.mark.parametrize("dtypes", PAIRS, ids="@".join)
def test_integers_are_exact_in_every_layout(cuda, dtypes):
    rng = np.random.default_rng(0)
    for shapes in [*SHAPES, ((2, 16, 32), (2, 32, 16))]:
        a, b = (rng.integers(np.iinfo(d).min, np.iinfo(d).max, s, d, endpoint=True) for d, s in zip(dtypes, shapes))
        x, y = mg.tensor(a, device=cuda), mg.tensor(b, device=cuda)
        for first, second in zip(LAYOUTS, LAYOUTS[1:] + LAYOUTS[:1]):
            np.testing.assert_array_equal(host(first(x) @ second(y)), exact(a, b), strict=True)


@pytest.mark.parametrize("dtypes", PAIRS[:5], ids="@".join)
def test_extreme_integers_wrap_only_past_the_results_range(cuda, dtypes):
    a, b = (np.array([[np.iinfo(d).min], [np.iinfo(d).max]], d).repeat(135_000, 1) for d in dtypes)
    np.testing.assert_array_equal(host(mg.tensor(a, device=cuda) @ mg.tensor(b, device=cuda).T), exact(a, b.T))


def test_int16_is_summed_in_runs_that_float64_holds_exactly(cuda, monkeypatch):
    assert products._INT16_RUN * (1 << 15) ** 2 <= 1 << 53
    monkeypatch.setattr(products, "_INT16_RUN", 7)
    a = np.random.default_rng(0).integers(-32768, 32768, (3, 30), np.int16)
    np.testing.assert_array_equal(host(mg.tensor(a, device=cuda) @ mg.tensor(a.T, device=cuda)), exact(a, a.T))


def test_int8_is_packed_only_where_tensor_cores_need_it(fake_gpu):
    x = mg.ones(16, 48, dtype=mg.int8, device="cuda")
    for a, copies in (x[:, 16:], 0), (x[:, 4:36], 1):
        with counted() as counts:
            out = a @ x[:, :32].T
        assert (counts["launches"], out.unique().tolist()) == (copies, [32])


def test_sizes_that_cublas_would_truncate_are_refused(fake_gpu):
    from minigrad.backends._cuda.cublas import _plan

    single, long = np.dtype(np.float32), 1 << 31
    with pytest.raises(mg.ShapeError, match="split them"):
        _plan(((1, 1), (4, 4), single), ((1, long), (4, 4), single), ((long, 1), (4, 4), single))
