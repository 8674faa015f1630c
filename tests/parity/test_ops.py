"""Every record gives PyTorch's values, dtypes and gradients."""

import pytest
import torch

import minigrad as mg

from ..support.helpers import assert_close, noise
from ..support.op_table import OPS
from ..support.op_table.opinfo import arguments, results, tolerance


def outcome(framework, record, sample, dtype):
    args, kwargs, tensors = arguments(framework, sample, dtype, grad=dtype == "float64")
    found = results(record.function(framework)(*args, **kwargs))
    if outs := [out for out in found if getattr(out, "requires_grad", False)]:
        seeds = [framework.tensor(noise(*out.shape), dtype=out.dtype, device=out.device) for out in outs]
        found += framework.autograd.grad(outs, [x for x in tensors if x.requires_grad], seeds, materialize_grads=True)
    return found


@pytest.mark.parametrize("record", [r for r in OPS if not r.unlike_torch], ids=lambda record: record.name)
def test_op_matches_pytorch(record):
    compared = 0
    for dtype in record.dtypes:
        for sample in record.samples:
            try:
                theirs = outcome(torch, record, sample, dtype)
            except RuntimeError:
                if dtype in ("float64", "float32"):
                    raise
                continue  # PyTorch lacks some ops in the other dtypes
            for got, want in zip(outcome(mg, record, sample, dtype), theirs, strict=True):
                name = str(getattr(want, "dtype", type(want))).removeprefix("torch.")
                assert str(getattr(got, "dtype", type(got))).removeprefix("minigrad.") == name
                assert_close(got, want, 2 * tolerance(record, name))  # both sides round
                compared += 1
    assert compared
