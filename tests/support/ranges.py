"""Ops whose inner sums leave a dtype's range long before their results do. Each is checked by its homogeneity."""

import numpy as np

import minigrad as mg
from minigrad.nn import functional as F

from .helpers import host, noise

EPS = 1e-30  # so that a norm's result does not depend on the scale of its input


def batch_norm(x):
    return F.batch_norm(x, None, None, training=True, eps=EPS)


# Each function, and the power of the input's scale by which its result grows.
HOMOGENEOUS = {
    "mean": (lambda x: (x.abs().mean(), x.mean((0, 2))), 1),
    "nanmean": (lambda x: (x.abs().nanmean((0, 2)),), 1),
    "std": (lambda x: (x.std(), x.std(1), *mg.std_mean(x, (0, 2), keepdim=True)), 1),
    "norm": (lambda x: (x[:2].norm(dim=0), x[:2].norm(3, 0), x[:2].norm(-2, 0), x[0, :2, :2].norm()), 1),
    "pooling": (lambda x: (F.avg_pool1d(x, 9), F.avg_pool2d(x, 3, 2, 1, True), F.adaptive_avg_pool1d(x, 3)), 1),
    "label losses": (lambda x: (F.nll_loss(-x.abs().flatten(0, 1), x.new_zeros(120).long()),), 1),
    "normalize": (lambda x: (F.normalize(x, dim=-1, eps=0), F.normalize(x, 1, -1, 0)), 0),
    "cosine_similarity": (lambda x: (F.cosine_similarity(x, x.flip(0), -1, 0),), 0),
    "batch_norm": (lambda x: (batch_norm(x), batch_norm(x.flatten(1)), batch_norm(x[..., :3])), 0),
    "layer_norm": (lambda x: (F.layer_norm(x, x.shape[2:], eps=EPS), F.group_norm(x, 1, eps=EPS)), 0),
    "rms_norm": (lambda x: (F.rms_norm(x, x.shape[2:], eps=EPS), F.rms_norm(x, x.shape[1:], eps=EPS)), 0),
}
HUGE = [(mg.float32, 2.0**60), (mg.float32, 2.0**100), (mg.float32, 2.0**125), (mg.float64, 2.0**1021)]


def assert_relatively_close(got, want, tolerance=2e-5):
    np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * np.abs(want).max(), equal_nan=False)


def check_homogeneous(name, dtype, scale, device, wrap=lambda function: function):
    """Results and gradients at a scale, against those at scale 1 in float64."""
    function, power = HOMOGENEOUS[name]
    values, found = noise(40, 3, 70).clip(-3, 3) + 1, []
    for factor, options, run in (scale, (dtype, device), wrap(function)), (1, (mg.float64, "cpu"), function):
        x = mg.tensor(values * factor, dtype=options[0], device=options[1], requires_grad=True)
        outs = run(x)
        # With the larger seed, a gradient that shrinks as the input grows is still a normal float.
        gain = 1 if power or factor <= 1 else 2.0**30
        grads = mg.autograd.grad(outs, x, [out.new_tensor(noise(*out.shape, seed=1) * gain) for out in outs])
        found.append([host(out).astype(float) / factor**power for out in outs])
        found[-1].append(host(grads[0]).astype(float) / gain * factor ** (1 - power))
    for got, want in zip(*found, strict=True):
        assert_relatively_close(got, want)


def check_clipping(dtype, scale, order, device):
    values = [noise(90).clip(-3, 3), noise(300, 7).clip(-3, 3)]
    params = [mg.zeros(x.shape, dtype=dtype, device=device, requires_grad=True) for x in values]
    for param, x in zip(params, values):
        param.grad = param.new_tensor(x * scale)
    norm = float(np.linalg.norm(np.concatenate([x.ravel() for x in values]), order))
    total = mg.nn.utils.clip_grad_norm_(params, 0.01, order).item()
    np.testing.assert_allclose(total, norm * scale if norm * scale < mg.finfo(dtype).max else np.inf, rtol=1e-5)
    for param, x in zip(params, values):
        assert_relatively_close(host(param.grad), x * (0.01 / norm))


def check_running_statistics(device):
    """The batch's variance is beyond float32, but the running one is not."""
    layer, values = mg.nn.BatchNorm1d(2, momentum=0.01, device=device), noise(3000, 2) * 5e19 + 1e20
    layer(mg.tensor(values, dtype=mg.float32, device=device))
    assert_relatively_close(host(layer.running_var), 0.01 * values.var(0, ddof=1))
    assert_relatively_close(host(layer.running_mean), 0.01 * values.mean(0))
