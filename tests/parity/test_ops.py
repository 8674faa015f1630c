"""Every OpInfo gives PyTorch's values, dtypes and gradients."""

import pytest
import torch

import minigrad as mg

from ..support.helpers import assert_close
from ..support.op_checks import like
from ..support.op_table import OPS
from ..support.op_table.opinfo import arguments, results, tolerance


def outcome(framework, info, sample, dtype):
    args, kwargs, tensors = arguments(framework, sample, dtype, grad=dtype in ("float64", "complex128"))
    found = results(info.function(framework)(*args, **kwargs))
    if outs := [out for out in found if getattr(out, "requires_grad", False)]:
        seeds = [like(out, framework=framework) for out in outs]
        found += framework.autograd.grad(outs, [x for x in tensors if x.requires_grad], seeds, materialize_grads=True)
    return [x.clone() if framework.is_tensor(x) else x for x in found]  # PyTorch's may be lazy conjugates or zeros


@pytest.mark.parametrize("info", [r for r in OPS if not r.unlike_torch], ids=lambda info: info.name)
def test_op_matches_pytorch(info):
    compared = 0
    for dtype in info.dtypes:
        for sample in info.samples:
            try:
                theirs = outcome(torch, info, sample, dtype)
            except RuntimeError:
                if dtype in ("float64", "float32", "complex128"):
                    raise
                continue  # PyTorch lacks some ops in the other dtypes
            for got, want in zip(outcome(mg, info, sample, dtype), theirs, strict=True):
                name = str(getattr(want, "dtype", type(want))).removeprefix("torch.")
                assert str(getattr(got, "dtype", type(got))).removeprefix("minigrad.") == name
                assert_close(got, want, 2 * tolerance(info, name))  # both sides round
                compared += 1
    assert compared
