"""Holds each op's compiled results against its eager ones."""

import minigrad as mg
from minigrad.compiler import CompileError

from .helpers import assert_close
from .op_table import OPS
from .op_table.opinfo import COMPLEX, FLOATS, arguments, results, tolerance

# Some of their samples give a Python value, or a shape that depends on the data.
GRAPH_BREAKS = {
    "Tensor.__getitem__", "Tensor.__setitem__", "allclose", "bincount", "equal", "index_put", "masked_select",
    "nn.functional.one_hot", "nonzero", "repeat_interleave", "unique", "unique_consecutive", "where",
}  # fmt: skip
BORROWING = {"as_tensor", "from_dlpack", "from_numpy"}  # their result is memory that no op made


def with_gradients(function, args, kwargs, tensors):
    outs = [out for out in results(function(*args, **kwargs)) if mg.is_tensor(out)]
    roots, leaves = [out for out in outs if out.requires_grad], [x for x in tensors if x.requires_grad]
    grads = mg.autograd.grad(roots, leaves, [x.detach() for x in roots], materialize_grads=True) if roots else ()
    return [out.detach() for out in outs] + list(grads)


def call_of(info, sample, dtype):
    return info.function(mg), *arguments(mg, sample, dtype, grad=dtype in FLOATS + COMPLEX)


def is_traceable(info, sample, dtype):
    try:
        mg.compile(with_gradients, fullgraph=True)(*call_of(info, sample, dtype))
    except CompileError:
        return False
    return True


def check_ops(dtype, part=slice(None), infos=OPS):
    """All in one function, since each trace has a cost of its own."""
    cases = [
        (info, sample)
        for info in infos if dtype in info.dtypes and info.name not in BORROWING
        for sample in info.samples[part] if info.name not in GRAPH_BREAKS or is_traceable(info, sample, dtype)
    ]  # fmt: skip

    def run(calls):
        return [with_gradients(*call) for call in calls]

    compiled = mg.compile(run, fullgraph=True)
    calls = [call_of(*case, dtype) for case in cases]
    compiled(calls)
    calls = [(function, *call_of(*case, dtype)[1:]) for (function, *_), case in zip(calls, cases)]
    found = []
    for function, given_calls in (compiled, calls), (run, [call_of(*case, dtype) for case in cases]):
        mg.manual_seed(0)
        found.append(function(given_calls))
    assert compiled.traces == ["the first call"]
    for (info, _), got, want in zip(cases, *found):
        for ours, eager in zip(got, want, strict=True):
            assert (ours.dtype, ours.stride()) == (eager.dtype, eager.stride()) or ours.numel() < 2, info.name
            try:
                assert_close(ours, eager, tolerance(info, eager.dtype))
            except AssertionError as error:
                raise AssertionError(info.name) from error
