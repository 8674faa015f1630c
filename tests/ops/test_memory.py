"""Ops take memory in proportion to their operands and results."""

import copy
import tracemalloc

import pytest

import minigrad as mg
from minigrad.nn import functional as F

from ..support.helpers import assert_close, leaf, noise


@pytest.fixture(autouse=True)
def on_the_cpu(device):
    mg.set_default_device("cpu")


def attend(dtype=mg.float32, shared=2, **options):
    q = mg.ones(1, 2, 3000, 4, dtype=dtype, requires_grad=True)
    F.scaled_dot_product_attention(q, q[:, :shared], q[:, :shared], **options).sum().backward()


PADDING = {"attn_mask": mg.arange(3000, device="cpu") < 2000}
# Each job, and the megabytes that it may take.
JOBS = {
    "randn": (lambda: mg.randn(4_000_000), 22),
    "randn in halves": (lambda: mg.randn(4_000_000, dtype=mg.float16), 14),
    "rand in halves": (lambda: mg.rand(4_000_000, dtype=mg.float16), 14),
    "randint": (lambda: mg.randint(9, (4_000_000,), dtype=mg.uint8), 14),
    "normal_": (lambda: mg.empty(4_000_000).normal_(1, 2), 38),
    "uniform_": (lambda: mg.empty(4_000_000).uniform_(1, 2), 22),
    "exponential_": (lambda: mg.empty(4_000_000).exponential_(), 26),
    "trunc_normal_": (lambda: mg.nn.init.trunc_normal_(mg.empty(4_000_000)), 32),
    "moving average": (lambda: mg.ones(100_000, requires_grad=True).unfold(0, 200, 1).mean(1).sum().backward(), 8),
    "copy of windows": (lambda: copy.deepcopy(mg.ones(100_000).unfold(0, 200, 1)), 2),
    "copy of a slice": (lambda: copy.deepcopy(mg.empty(1_000_000)[:10]), 5),
    "shared matrix": (lambda: (mg.ones(256, 256, requires_grad=True) @ mg.ones(200, 256, 2)).sum().backward(), 4),
    "padding mask": (lambda: attend(**PADDING), 40),  # the scores of both heads would take 72
    "dropout": (lambda: attend(dropout_p=0.1, is_causal=True), 40),
    "grouped heads": (lambda: attend(shared=1, enable_gqa=True, **PADDING), 40),
    "attention in halves": (lambda: attend(mg.float16, **PADDING), 40),
    "attention in float64": (lambda: attend(mg.float64, **PADDING), 70),
}


@pytest.mark.parametrize(("job", "megabytes"), JOBS.values(), ids=JOBS)
def test_peak_memory(job, megabytes):
    tracemalloc.start()
    try:
        job()
        assert tracemalloc.get_traced_memory()[1] < megabytes * 1e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("transposes", [(False, False), (True, False), (False, True), (True, True)])
@pytest.mark.parametrize("batches", [((), (5,)), ((3, 1), (4,)), ((1, 3), (2, 3)), ((2, 1, 3), (1, 4, 1))])
@pytest.mark.parametrize("sizes", [(6, 7, 1), (1, 7, 6)])
def test_the_gradient_of_a_shared_matrix_is_the_sum_over_its_samples(transposes, batches, sizes):
    shapes = [shape[::-1] if turned else shape for shape, turned in zip((sizes[:2], sizes[1:]), transposes)]
    operands = [leaf(noise(*batch, *shape)) for batch, shape in zip(batches, shapes)]
    whole = [x.expand(*mg.broadcast_shapes(*batches), -1, -1) for x in operands]
    got, want = (mg.autograd.grad(mg.matmul(*pair, *transposes).sin().sum(), operands) for pair in (operands, whole))
    for pair in zip(got, want):
        assert_close(*pair, 1e-12)


@pytest.mark.parametrize("mask", [None, mg.bool, mg.float64])
@pytest.mark.parametrize(("causal", "p"), [(False, 0), (True, 0.3)])
def test_attention_in_blocks_is_attention(monkeypatch, mask, causal, p):
    mask = mask and (mg.randn(2, 1, 7, 9) > 0.5).to(mask)
    operands, found = [leaf(noise(2, *shape)) for shape in [(4, 7, 3), (2, 9, 3), (2, 9, 5)]], []
    for block in 27, 10**6:
        monkeypatch.setattr("minigrad.ops._attention._BLOCK", block)
        mg.manual_seed(0)
        out = F.scaled_dot_product_attention(*operands, mask, p, causal, enable_gqa=True)
        first = mg.autograd.grad(out.sin().sum(), operands, retain_graph=True)
        (slope,) = mg.autograd.grad(out.sin().sum(), operands[0], create_graph=True)
        found.append([out, *first, *mg.autograd.grad(slope.square().sum(), operands)])
    for pair in zip(*found):
        assert_close(*pair, 1e-10)


def test_a_large_draw_begins_and_ends_as_smaller_ones_do():
    for make in lambda n: mg.randint(9, (n,)), lambda n: mg.rand(n, dtype=mg.float16):
        mg.manual_seed(0)
        whole = make(400_000)
        mg.manual_seed(0)
        assert mg.equal(whole, mg.cat([make(200_000), make(200_000)]))
