"""The kernels for resampling, warping, CTC and group norm, against their decompositions on NumPy."""

import math

import numpy as np
import pytest

import minigrad as mg
from minigrad.nn import functional as F

from ...support.helpers import assert_close, assert_equal, noise
from ...support.numpy_alone import numpy_alone
from ...support.op_checks import gradients, with_gaps


def agree(function, *shapes):
    def run(dtype):
        inputs = [with_gaps(mg.tensor(noise(*shape, seed=i), dtype=dtype)) for i, shape in enumerate(shapes)]
        out = function(*[x.requires_grad_() for x in inputs])
        return out, *gradients([out], inputs)

    with numpy_alone():
        wanted = run(mg.float64)
    for dtype, tolerance in (mg.float32, 1e-4), (mg.float64, 1e-12):
        for got, want in zip(run(dtype), wanted, strict=True):
            assert_close(got, want, tolerance)


@pytest.mark.parametrize(
    ("function", "shape"),
    [
        (lambda x: F.pad(x, (2, -1, 0, 3)), (3, 5, 21)), (lambda x: F.pad(x, (0, 0, 1, 2, 2, 0)), (3, 2, 9)),
        (lambda x: F.pad(x, (3, 4)), (2,)), (lambda x: F.pad(x, (2, 3, 1, 1), "reflect"), (2, 4, 19)),
        (lambda x: F.pad(x, (9, 9, 0, 0, 1, 0), "replicate"), (1, 2, 3, 2)),
        (lambda x: F.avg_pool2d(x, 3, 2, 1, True, False), (3, 11, 18)), (lambda x: F.avg_pool1d(x, 700, 1), (1, 730)),
        (lambda x: F.adaptive_avg_pool3d(x, (2, 5, 3)), (2, 3, 4, 10)),
        (lambda x: F.interpolate(x, (47, 70), mode="bicubic"), (2, 3, 23, 31)),
        (lambda x: F.interpolate(x, (3, 9), mode="bilinear", antialias=True), (1, 1, 10, 13)),
    ],
)  # fmt: skip
def test_resampling(function, shape):
    agree(function, shape)


def test_resampling_copies_bits_and_averages_equals_exactly():
    x = mg.tensor([[[-0.0, math.inf, 1e-45]]]).expand(1, 9, 3)
    for out, places in (F.pad(x, (1, 0), "replicate"), [0, 0, 1, 2]), (F.interpolate(x, 6), [0, 0, 1, 1, 2, 2]):
        assert out.cpu().numpy().tobytes() == x[..., places].cpu().numpy().tobytes()
    assert_equal(F.avg_pool2d(mg.ones(1, 9, 21), (3, 7)), np.ones((1, 3, 3)))


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize(("mode", "corners"), [("nearest", False), ("bilinear", True), ("bicubic", False)])
def test_grid_sample(mode, padding, corners):
    agree(lambda x, grid: F.grid_sample(x, grid, mode, padding, corners), (2, 3, 5, 4), (2, 9, 11, 2))
    if mode != "bicubic":
        agree(lambda x, grid: F.grid_sample(x, grid, mode, padding, not corners), (1, 2, 3, 1, 4), (1, 2, 3, 5, 3))


def test_grid_sample_far_away_and_at_nan():
    grid = mg.tensor([[[[math.inf, 0], [-1e30, 0], [math.nan, 0]]]])
    for padding, far in ("zeros", 0), ("border", 1):
        assert_equal(F.grid_sample(mg.ones(1, 1, 2, 2), grid, padding_mode=padding)[0, 0, 0], [far, far, math.nan])


def test_ctc_with_empty_impossible_and_long_targets():
    targets = mg.tensor(np.random.default_rng(0).integers(1, 4, (5, 10)))
    agree(lambda x: F.ctc_loss(x, targets, [20, 3, 0, 0, 9], [10, 5, 0, 1, 0], 0, "none", True), (20, 5, 4))
    certain = mg.tensor([[0, -math.inf], [-math.inf, 0]], requires_grad=True)
    assert F.ctc_loss(certain, mg.tensor([1, 1]), [2], [2]) == math.inf
    (loss := F.ctc_loss(certain, mg.tensor([1]), [2], [1])).backward()
    assert loss == 0 and not certain.grad.any()


@pytest.mark.parametrize("shape", [(3, 6, 5, 9), (70, 6)])
def test_group_norm(shape):
    agree(lambda x, weight, bias: F.group_norm(x + 3, 2, weight, bias), shape, (6,), (6,))
    agree(lambda x, bias: F.group_norm(x, 1, None, bias), shape, (6,))
