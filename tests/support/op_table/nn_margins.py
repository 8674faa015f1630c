"""The rarer activations and losses in `nn.functional`."""

import itertools
import math

import numpy as np

import minigrad as mg
from minigrad.nn import functional as F

from .nn_layers import SHAPE, layer
from .opinfo import FLOATS, Draw, S, X

WIDE = ("float64", "float32")  # these are made of ops that are tried in the other dtypes
LINE, SIGNS = X(4, low=-5, high=5), np.array([1, -1])
ALPHA, SCALE = 1.6732632423543772, 1.0507009873554805


def celu(x, alpha=1):
    return np.where(x > 0, x, alpha * np.expm1(x / alpha))


def selu(x):
    return SCALE * np.where(x > 0, x, ALPHA * np.expm1(x))


def hinge(x):
    return np.maximum(x, 0)


def in_place(name, reference, *settings):
    def call(framework, x):
        target = x.clone()
        getattr(framework.nn.functional, name)(target, *settings)
        return target

    return layer(name, reference, [S(X(2))], dtypes=["float32"], call=call)


def loss(name, reference, samples, bad=(), **more):
    return layer(
        f"{name}_loss", lambda *args, **kwargs: np.mean(reference(*args, **kwargs)), samples, bad, WIDE, **more
    )


def cosine_embedding(a, b, target, margin):
    cosine = (a * b).sum(1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)
    return np.where(target == 1, 1 - cosine, hinge(cosine - margin))


def multi_margin(x, labels, p):
    return [(hinge(1 - row[y] + np.delete(row, y)) ** p).sum() / len(row) for row, y in zip(x, labels)]


def multilabel_margin(x, target):
    listed = [list(itertools.takewhile(lambda j: j >= 0, labels)) for labels in target]
    return [sum(hinge(1 - row[j] + np.delete(row, js)).sum() for j in js) / len(row) for row, js in zip(x, listed)]


def triplet(anchor, positive, negative, margin):
    return hinge(np.subtract(*[np.linalg.norm(anchor - x + 1e-6, axis=-1) for x in (positive, negative)]) + margin)


def ctc(scores, targets, steps, lengths):
    """By trying every path."""
    chances = np.exp(scores) / np.exp(scores).sum(2, keepdims=True)
    totals = np.zeros(len(targets))
    for n, (target, time, length) in enumerate(zip(targets, steps, lengths)):
        for path in itertools.product(range(scores.shape[2]), repeat=time):
            if [label for label, _ in itertools.groupby(path) if label] == list(target[:length]):
                totals[n] += chances[range(time), n, path].prod()
    return -np.log(totals) / lengths


def ctc_of_scores(framework, scores, *rest):
    return framework.nn.functional.ctc_loss(scores.log_softmax(2), *rest)


def spelling(steps, lengths, words=((1, 1), (2, -1))):
    return S(X(3, 2, 3), *map(np.array, (words, steps, lengths)))


TRIPLET = [S(X(2, 2), X(2, 2), X(1, 2), margin=2)]

OPS = [
    layer("selu", selu, [S(LINE)], dtypes=WIDE),
    layer("celu", celu, [S(LINE, 2.0)], [(S(LINE, 0), RuntimeError, "zero")], dtypes=WIDE),
    layer("rrelu", lambda x, a, b: np.where(x > 0, x, x * (a + b) / 2), [S(LINE, 0.1, 0.4)], dtypes=["float32"]),
    layer("threshold", lambda x, bar, value: np.where(x > bar, x, value), [S(LINE, 1, 7)], dtypes=WIDE),
    layer(
        "hardsigmoid", lambda x: np.clip(x / 6 + 0.5, 0, 1), [S(X(6, low=-6, high=6))], dtypes=FLOATS,
        unlike_torch="in float64, PyTorch's gradient has 1 / 6 rounded to float32",
    ),
    layer("hardswish", lambda x: x * np.clip(x / 6 + 0.5, 0, 1), [S(X(6, low=-6, high=6))], dtypes=FLOATS),
    layer("hardshrink", lambda x, bar: x * (abs(x) > bar), [S(LINE, 2.5)], dtypes=WIDE),
    layer("softshrink", lambda x, bar: np.sign(x) * hinge(abs(x) - bar), [S(LINE, 2.5)], dtypes=WIDE),
    layer("tanhshrink", lambda x: x - np.tanh(x), [S(LINE)], dtypes=["float32"]),
    layer("softsign", lambda x: x / (1 + abs(x)), [S(LINE)], dtypes=["float32"]),
    layer("glu", lambda x: x[:2] / (1 + np.exp(-x[2:])), [S(LINE)], [(S(X(3)), SHAPE, "even")], dtypes=WIDE),
    layer("softmin", lambda x, _: np.exp(-x) / np.exp(-x).sum(), [S(LINE, 0)], dtypes=["float32"]),
    in_place("relu_", hinge), in_place("hardtanh_", lambda x: x.clip(0, 0.1), 0, 0.1), in_place("elu_", celu),
    in_place("leaky_relu_", lambda x: np.maximum(x, x / 2), 0.5), in_place("selu_", selu), in_place("celu_", celu),
    in_place("rrelu_", lambda x: np.maximum(x, x / 2), 0.4, 0.6), in_place("threshold_", hinge, 0, 0),
    loss(
        "margin_ranking", lambda a, b, t, margin: hinge(margin - t * (a - b)), [S(X(2), X(2), SIGNS, 1.0)],
        [(S(X(2, 1), X(2, 1), SIGNS), SHAPE, "equally many axes")],
    ),
    loss("hinge_embedding", lambda x, t, margin: np.where(t == 1, x, hinge(margin - x)), [S(X(2), SIGNS, 3.0)]),
    loss(
        "cosine_embedding", cosine_embedding, [S(X(2, 2), X(2, 2), SIGNS, -1.0)],
        [(S(X(2, 2), X(2, 2), SIGNS[:, None]), SHAPE, r"\(N,\)")],
    ),
    loss("soft_margin", lambda x, t: np.logaddexp(0, -t * x), [S(X(2), SIGNS)]),
    loss("multilabel_soft_margin", lambda x, t: np.logaddexp(0, x) - t * x, [S(X(1, 2), X(1, 2, low=0, high=1))]),
    loss(
        "multi_margin", multi_margin, [S(X(2, 3), np.array([2, 0]), 2)],
        [(S(X(2, 3), np.array([3, 0])), RuntimeError, "from 0 to 2|earlier op")],
    ),
    loss(
        "multilabel_margin", multilabel_margin, [S(X(2, 3), np.array([[2, 0, -1], [1, -1, 2]]))],
        [(S(X(2), np.array([2, 0])), RuntimeError, "from -1 to 1|earlier op")],
    ),
    loss("triplet_margin", triplet, TRIPLET, [(S(X(2), X(2), X(2), 0), ValueError, "positive")]),
    loss("triplet_margin_with_distance", triplet, TRIPLET),
    loss("poisson_nll", lambda x, t: np.exp(x) - t * x, [S(X(2), X(2, low=0))]),
    loss(
        "gaussian_nll", lambda x, t, var: (np.log(var) + (x - t) ** 2 / var) / 2, [S(X(2), X(2), X(2, low=0.5))],
        [(S(X(2), X(2), -1.0), ValueError, "negative|earlier op"), (S(X(2), X(2), X(3)), ValueError, r"\(3,\)")],
    ),
    loss(
        "ctc", ctc, [spelling((3, 2), (2, 1))],
        [
            (spelling((4, 2), (2, 1)), RuntimeError, "from 0 to 3|earlier op"),
            (spelling((3, 3), (2, 2)), RuntimeError, "labels from 0 to 2|earlier op"),
            (spelling((3, 2), (2, 1), (1, 1)), mg.ShapeError, "add up"),
        ],
        call=ctc_of_scores,
    ),
]  # fmt: skip

DRAWS = [
    Draw(f"nn.functional.{name}", call, mean, variance, takes_generator=False)
    for name, call, mean, variance in [
        ("dropout3d", lambda n: F.dropout3d(mg.ones(n, 2, 1, 1), 0.25)[:, 1, 0, 0], 1, 1 / 3),
        ("alpha_dropout", lambda n: F.alpha_dropout(mg.randn(n), 0.3, True), 0, 1),
        ("feature_alpha_dropout", lambda n: F.feature_alpha_dropout(mg.randn(1, n, 2), 0.3, True)[0, :, 1], 0, 1),
        ("rrelu", lambda n: F.rrelu(-mg.ones(n), 0.2, 0.8, True), -0.5, 0.03),
        (
            "gumbel_softmax",
            lambda n: F.gumbel_softmax(mg.tensor([0, math.log(3)]).expand(n, 2), 2, True)[:, 0],
            0.25,
            3 / 16,
        ),
    ]
]
