"""Activations, dropout and losses in `nn.functional`."""

import math

import numpy as np

import minigrad as mg
from minigrad.nn import functional as F

from .nn_layers import OUTSIDE, layer
from .opinfo import Draw, S, X


def activation(name, reference, *settings, bad=()):
    return layer(name, reference, [S(X(2, 4)), S(X()), S(X(0)), *[S(X(6), *setting) for setting in settings]], bad)


def softplus(x, beta=1, threshold=20):
    return np.where(x * beta > threshold, x, np.logaddexp(0, x * beta) / beta)


def gelu(x, approximate="none"):
    if approximate == "tanh":
        return x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
    return x / 2 * (1 + np.vectorize(math.erf, [float])(x / math.sqrt(2)))


def prelu(x, slopes):
    return np.where(x > 0, x, x * (slopes.item() if slopes.size == 1 else slopes.reshape(-1, *[1] * (x.ndim - 2))))


def log_softmax(x, dim):
    return x - np.log(np.exp(x).sum(dim, keepdims=True))


def loss(formula):
    def reference(x, y, reduction="mean", weight=1, **settings):
        losses = formula(x, y, **settings) * weight
        return losses if reduction == "none" else losses.sum() / {"mean": x.size, "batchmean": len(x)}.get(reduction, 1)

    return reference


def nll_loss(scores, target, weight=None, ignore_index=-100, reduction="mean", label_smoothing=0):
    axis = min(scores.ndim - 1, 1)
    soft, scores = scores.shape == target.shape, np.moveaxis(scores, axis, -1)
    classes = scores.shape[-1]
    weight = np.ones(classes) if weight is None else weight
    kept = np.ones(scores.shape[:-1]) if soft else target != ignore_index
    shares = np.moveaxis(target, axis, -1) if soft else target[..., None] == np.arange(classes)
    losses = -(scores * weight * (shares * (1 - label_smoothing) + label_smoothing / classes)).sum(-1) * kept
    total = kept.sum() if soft else ((shares * weight).sum(-1) * kept).sum()
    return {"none": losses, "sum": losses.sum(), "mean": losses.sum() / total}[reduction]


def huber(x, y, delta=1):
    return np.where(abs(x - y) < delta, (x - y) ** 2 / 2, delta * (abs(x - y) - delta / 2))


def binary(p, y, pos_weight=1):
    return -pos_weight * y * np.log(p) - (1 - y) * np.log(1 - p)


def chances(*shape):
    return X(*shape, low=0.1, high=0.9)


def weights(*shape):
    return X(*shape, low=0.5, grad=False)


def pairs(x, y, **settings):
    return [S(x(2, 3), y(2, 3)), S(x(4), y(4), reduction="none", **settings), S(x(3), y(3), reduction="sum")]


LABELS, GRID = np.array([2, -100, 0, 2]), np.array([[[1, 0]], [[2, 1]]])
BY_LABEL = [
    S(X(4, 3), LABELS), S(X(4, 3), LABELS, weights(3)), S(X(4, 3), LABELS, reduction="none"), S(X(3), np.array(1)),
    S(X(2, 3, 1, 2), GRID, weights(3), ignore_index=1, reduction="none"), S(X(2, 3, 1, 2), GRID, ignore_index=0),
    S(X(0, 3), np.zeros(0, int), reduction="sum"),
]  # fmt: skip
BAD_LABELS = [
    (S(X(4, 2), LABELS), IndexError, OUTSIDE), (S(X(1, 3), np.array([-1])), IndexError, OUTSIDE),
    (S(X(4, 3), LABELS[:, None]), mg.ShapeError, r"labels of shape \(4,\)"), (S(X(4, 3), X(4)), mg.DTypeError, "long"),
    (S(X(4, 3), LABELS, X(2)), mg.ShapeError, "one weight each"),
    (S(X(4, 3), LABELS, reduction="avg"), ValueError, "'sum'"),
]  # fmt: skip

OPS = [
    activation("relu", lambda x: np.maximum(x, 0)),
    layer("relu6", lambda x: x.clip(0, 6), [S(X(8, low=-3, high=9))]),
    activation("hardtanh", lambda x, a=-1, b=1: x.clip(a, b), (-0.5, 1.5), bad=[(S(X(2), 1, 0), ValueError, "min")]),
    activation("leaky_relu", lambda x, slope=0.01: np.where(x > 0, x, x * slope), [0.2], [-3.0]),
    activation("elu", lambda x, alpha=1: np.where(x > 0, x, alpha * np.expm1(x)), [0.5]),
    activation("gelu", gelu, bad=[(S(X(2), "fast"), ValueError, "'tanh'")]),
    layer("gelu", gelu, [S(X(2, 4), approximate="tanh")]),
    activation("silu", lambda x: x / (1 + np.exp(-x))),
    activation("mish", lambda x: x * np.tanh(softplus(x))),
    activation("softplus", softplus, (2, 1), (-0.5,)),
    activation("logsigmoid", lambda x: -np.logaddexp(0, -x)),
    layer(
        "prelu", prelu, [S(X(2, 3, 2), X(3)), S(X(2, 3), X(1)), S(X(), X(1)), S(X(3), X())],
        [(S(X(2, 3), X(2)), mg.ShapeError, "1 or 3 slopes")],
    ),
    layer("softmax", lambda x, dim: np.exp(log_softmax(x, dim)), [S(X(2, 3), 0), S(X(2, 3), dim=-1)]),
    layer("log_softmax", log_softmax, [S(X(2, 3), 0), S(X(2, 3), dim=-1)]),
    layer(
        "dropout", lambda x, p, training=True: x * (1 - p * training), [S(X(3), 1), S(X(3), 0), S(X(3), 0.5, False)],
        [(S(X(2), 1.5), ValueError, "between 0 and 1"), (S(X(2), -0.1, False), ValueError, "between")], view=True,
    ),
    layer("nll_loss", nll_loss, BY_LABEL, BAD_LABELS),
    layer(
        "cross_entropy", lambda x, *args, **kwargs: nll_loss(log_softmax(x, min(x.ndim - 1, 1)), *args, **kwargs),
        [
            *BY_LABEL, S(X(4, 3), LABELS, label_smoothing=0.2), S(X(4, 3), LABELS, weights(3), label_smoothing=0.2),
            S(X(2, 3), chances(2, 3)), S(X(2, 3, 2), chances(2, 3, 2), weights(3), label_smoothing=0.1),
            S(X(3), chances(3), reduction="none"),
        ],
        [
            *BAD_LABELS, (S(X(4, 3), LABELS, label_smoothing=2), ValueError, "between 0 and 1"),
            (S(X(2, 2), np.eye(2, dtype=int)), mg.DTypeError, "probabilities"),
        ],
    ),
    layer("mse_loss", loss(lambda x, y: (x - y) ** 2), pairs(X, X, weight=weights(4))),
    layer("l1_loss", loss(lambda x, y: abs(x - y)), pairs(X, X)),
    layer("huber_loss", loss(huber), pairs(X, X, delta=0.5), [(S(X(2), X(2), delta=0), ValueError, "positive")]),
    layer("smooth_l1_loss", loss(lambda x, y, beta=1: huber(x, y, beta) / beta), pairs(X, X, beta=2.0)),
    layer(
        "binary_cross_entropy", loss(binary), pairs(chances, chances, weight=weights(4)),
        [
            (S(X(4), chances(4)), (RuntimeError, IndexError), "with_logits|earlier op"),
            (S(chances(4), X(4)), (RuntimeError, IndexError), "between 0 and 1|earlier op"),
            (S(chances(2, 1), chances(2)), mg.ShapeError, r"\(2, 1\), got \(2,\)"),
        ],
    ),
    layer(
        "binary_cross_entropy_with_logits", loss(lambda x, y, **more: binary(1 / (1 + np.exp(-x)), y, **more)),
        pairs(X, chances, weight=weights(4), pos_weight=weights(1)),
        [(S(X(2, 1), chances(2)), mg.ShapeError, "shape"), (S(X(2, 1), X(2, 1), X(2)), mg.ShapeError, "weight")],
    ),
    layer(
        "kl_div", loss(lambda x, y, log_target=False: np.exp(y) * (y - x) if log_target else y * (np.log(y) - x)),
        [S(X(2, 3), chances(2, 3), reduction="batchmean"), S(X(3), X(3), reduction="none", log_target=True)],
    ),
]  # fmt: skip

DRAWS = [
    Draw(f"nn.functional.{name}", call, 1, 1 / 3, 0, 1.334, takes_generator=False)
    for name, call in {
        "dropout": lambda n: F.dropout(mg.ones(n), 0.25),
        "dropout1d": lambda n: F.dropout1d(mg.ones(n, 2), 0.25)[:, 1],
        "dropout2d": lambda n: F.dropout2d(mg.ones(1, n, 2, 1), 0.25)[0, :, 1, 0],
    }.items()
]
