"""The ONNX project's node tests. Each case is right, or is refused at load."""

import collections
import re
import warnings

import numpy as np
import pytest

onnx = pytest.importorskip("onnx")

from onnx.backend.test.loader import load_model_tests  # noqa: E402
from onnx.reference import ReferenceEvaluator  # noqa: E402

from minigrad.onnx import backend  # noqa: E402


def array(x):
    return onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else np.asarray(x)


def matches(got, want, rtol, atol):
    """The comparison of ONNX's own runner, which allows bfloat16 two units in the last place."""
    assert (got.shape, got.dtype) == (want.shape, want.dtype)
    if want.dtype.name == "bfloat16":
        got, want, rtol = got.astype(np.float32), want.astype(np.float32), max(rtol, 2**-6)
    if want.dtype.kind == "f":
        np.testing.assert_allclose(got, want, rtol=rtol, atol=atol)
    else:
        np.testing.assert_array_equal(got, want)


def is_a_draw(case, inputs, got, want):
    """The expected values are one random draw."""
    assert (got.shape, got.dtype) == (want.shape, want.dtype)
    assert set(got.flat) <= {0, 1}


def matches_the_reference(case, inputs, got, want):
    """These spell out `log(1 + tiny)` but expect `log1p(tiny)`, so ONNX's reference evaluator misses them too."""
    (reference,) = ReferenceEvaluator(case.model).run(None, {case.model.graph.input[0].name: inputs[0]})
    assert not np.allclose(reference, want, case.rtol, case.atol)
    matches(got, reference, case.rtol, case.atol)


def is_nearer_the_truth(case, inputs, got, want):
    """The expected values were rounded to float16 at each step of a softmax, and ours only at its end."""
    q, k, v = (x.astype(np.float64) for x in inputs)
    weights = np.tril(np.exp(q @ k.mT / np.sqrt(q.shape[-1])))
    truth = weights / weights.sum(-1, keepdims=True) @ v
    assert (got.shape, got.dtype) == (want.shape, want.dtype)
    assert abs(got - truth).max() <= abs(want - truth).max()


# Cases whose expected values are not the one right answer. They get a check of their own, and do not count as right.
DISPUTED = {
    r"test_bernoulli(_double)?(_expanded)?": is_a_draw,
    r"test_logsoftmax_small_log_probability_.*_expanded(_ver18)?": matches_the_reference,
    r"test_attention_4d_causal_fp16(_expanded)?": is_nearer_the_truth,
}


def outcome(case, device):
    try:
        prepared = backend.prepare(case.model, device.upper())
    except NotImplementedError:
        return "refused"
    other = next((check for pattern, check in DISPUTED.items() if re.fullmatch(pattern, case.name)), None)
    for inputs, outputs in case.data_sets:
        inputs = list(map(array, inputs))
        for got, want in zip(prepared.run(inputs), map(array, outputs), strict=True):
            other(case, inputs, got, want) if other else matches(got, want, case.rtol, case.atol)
    return "disputed" if other else "right"


def test_every_case_is_right_or_refused(device):
    with warnings.catch_warnings(action="ignore"):  # the cases divide by zero as they are made
        cases = load_model_tests(kind="node")
    counts, wrong = collections.Counter(), []
    for case in cases:
        try:
            counts[outcome(case, device)] += 1
        except Exception as error:
            wrong.append(f"{case.name}: {type(error).__name__}: {' '.join(str(error).split())[:200]}")
    print(dict(counts))
    assert not wrong, "\n".join(wrong)
    assert counts["right"] >= 1700
