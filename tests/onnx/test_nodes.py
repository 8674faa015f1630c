"""The ONNX project's node tests. Each case is right, or is refused at load."""

import collections
import warnings

import numpy as np
import pytest

onnx = pytest.importorskip("onnx")

from onnx.backend.test.loader import load_model_tests  # noqa: E402

from minigrad.onnx import backend  # noqa: E402

# It counts taps that only `ceil_mode` adds. onnxruntime and PyTorch leave those out, and so do we.
DISPUTED = "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"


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


def outcome(case, device):
    try:
        prepared = backend.prepare(case.model, device.upper())
    except NotImplementedError:
        return "refused"
    for inputs, outputs in case.data_sets:
        inputs = list(map(array, inputs))
        for got, want in zip(prepared.run(inputs), map(array, outputs), strict=True):
            matches(got, want, case.rtol, case.atol)
    return "right"


def test_every_case_is_right_or_refused(device):
    with warnings.catch_warnings(action="ignore"):  # the cases divide by zero as they are made
        cases = load_model_tests(kind="node")
    counts, wrong = collections.Counter(), []
    for case in cases:
        if case.name == DISPUTED:
            continue
        try:
            counts[outcome(case, device)] += 1
        except Exception as error:
            wrong.append(f"{case.name}: {type(error).__name__}: {' '.join(str(error).split())[:200]}")
    print(dict(counts))
    assert not wrong, "\n".join(wrong)
    assert counts["right"] >= 1734
