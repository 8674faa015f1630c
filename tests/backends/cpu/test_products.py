"""Products of float32 where it may be split into parts, of halves, and of bytes."""

import os

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import minigrad as mg
from minigrad.backends._cpu import CPU, native, products
from minigrad.nn import functional as F

from ...support.helpers import assert_equal, host
from ...support.numpy_alone import numpy_alone

pytestmark = pytest.mark.skipif(os.environ.get("MINIGRAD_KERNELS") == "0", reason="MINIGRAD_KERNELS is 0")

sizes = st.sampled_from([1, 5, 16, 17, 32, 47, 64, 65, 130, 400])
shapes = st.tuples(sizes, sizes | st.just(3300), sizes)
layouts = st.sampled_from([np.ascontiguousarray, np.asfortranarray, lambda x: np.repeat(x[::-1], 2, 1)[::-1, ::2]])


@pytest.fixture(autouse=True)
def on_the_cpu(device):
    mg.set_default_device("cpu")


def operands(m, k, n):
    rng = np.random.default_rng(0)
    return rng.standard_normal((m, k), np.float32), rng.standard_normal((k, n), np.float32)


@pytest.mark.parametrize("shape", [(200, 128, 260), (130, 3000, 140)])
@pytest.mark.parametrize("scales", [(1, 1), (1e-33, 1e10), (1e-20, 1e-16), (1e36, 1e-20), (1e17, 1e17)])
def test_float32_keeps_its_precision_at_every_scale(shape, scales):
    a, b = (x * np.float32(scale) for x, scale in zip(operands(*shape), scales))
    want = a.astype(float) @ b.astype(float)
    native.kernels.matmul(a, b, in_order := np.empty(want.shape, "f"), True)
    error, usual = (np.sqrt(np.square((x - want) / want.std()).mean()) for x in (CPU.matmul(a, b, False), in_order))
    assert error <= usual < 4e-7


def test_a_product_with_the_identity_changes_no_bit():
    a, identity = operands(256, 256, 1)[0], np.eye(256, dtype="f")
    for pair in (a, identity), (identity, a):
        assert_equal(CPU.matmul(*pair, False), a)


@pytest.mark.parametrize("special", [np.inf, np.nan, np.finfo("f").max])
def test_a_special_number_reaches_only_its_own_row_or_column(special):
    a, b = (np.abs(x) / 16 for x in operands(200, 128, 200))
    a[70, 5] = special
    for got in CPU.matmul(a, b, False), CPU.matmul(b.T, a.T, False).T:
        np.testing.assert_allclose(got, a.astype(float) @ b.astype(float), rtol=1e-5)


@given(shapes, layouts, layouts, st.sampled_from(["int8", "uint8"]), st.sampled_from(["int8", "uint8"]))
def test_bytes_are_exact(shape, left, right, first, second):
    a, b = ((x * 1000).astype(int).astype(dtype) for x, dtype in zip(operands(*shape), (first, second)))
    assert_equal(CPU.matmul(left(a), right(b), False), a.astype(float) @ b.astype(float))


@given(shapes, layouts, layouts, st.sampled_from([mg.float16, mg.bfloat16]), st.integers(1, 3))
def test_a_linear_layer_of_halves_is_summed_in_float32_and_rounded_once(shape, left, right, dtype, threads):
    # Small integers, whose sums float32 holds exactly.
    a, b = (mg.from_numpy((x * 3).round()) for x in operands(*shape))

    def run(working):
        parts = zip((a, b.T, b[0]), (left, right, np.copy))
        x, weight, bias = (mg.from_numpy(layout(y.to(working)._array)).requires_grad_() for y, layout in parts)
        out = F.linear(x, weight, bias)
        seed = (mg.arange(out.numel()) % 7 - 2).view(out.shape).to(working)
        return [y.to(dtype) for y in (out, *mg.autograd.grad(out, [x, weight, bias], seed))]

    before = mg.get_num_threads()
    mg.set_num_threads(threads)
    try:
        found = run(dtype)
    finally:
        mg.set_num_threads(before)
    with numpy_alone():
        for got, want in zip(found, run(mg.float32)):
            assert_equal(got, want)


def test_a_large_product_of_plain_data_leaves_the_threads_of_blas_asleep(monkeypatch):
    deep, shallow = operands(100, 300, 100), operands(128, 64, 256)
    wanted = [a @ b for a, b in (deep, shallow)]
    mg.from_numpy(shallow[0]) @ mg.from_numpy(shallow[1])  # the first of its shape is NumPy's
    monkeypatch.delattr(np, "matmul")
    for (a, b), want in zip([deep, shallow][: 1 + products._sums_like_blas(128, 64, 256, "C", "C")], wanted):
        np.testing.assert_allclose(host(mg.from_numpy(a) @ mg.from_numpy(b)), want, atol=1e-4)


@pytest.mark.parametrize("rows, depth, columns", [(100, 100, 100), (256, 64, 256), (301, 37, 203), (2, 256, 1500)])
def test_a_shallow_product_of_plain_data_has_numpys_bits_every_time(rows, depth, columns):
    a, b = operands(rows, depth, columns)
    for first, second in [(a, b), (np.asfortranarray(a), b), (a, np.asfortranarray(b)), (a, a.T)] * 3:
        assert_equal(mg.from_numpy(first) @ mg.from_numpy(second), first @ second)
