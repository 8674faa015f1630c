"""What the op table does not reach on a GPU: complex matrices, long runs of sparse entries, and sparse gradients."""

import pytest

import minigrad as mg

from ...support.helpers import assert_close, noise
from ...support.op_checks import each, gradients
from ...support.op_table import matrices
from ...support.op_table.opinfo import arguments, results

COMPLEX_RULES = {"linalg.cholesky", "linalg.eigh", "linalg.lu_factor", "linalg.qr", "linalg.svd", "slogdet"}


@each([info for info in matrices.OPS if info.name in COMPLEX_RULES])
def test_complex_matrices(cuda, info):
    found = []
    for device in cuda, "cpu":
        args, kwargs, tensors = arguments(mg, info.samples[0], "complex128", True, lambda x, to=device: x.to(to))
        outs = [out.abs() for out in results(info.function(mg)(*args, **kwargs))]
        found.append([*outs, *gradients(outs, tensors)])
    for got, want in zip(*found, strict=True):
        assert_close(got, want, 1e-9)


def test_a_failure_is_reported_for_each_matrix(cuda):
    stack = mg.stack([mg.eye(2), mg.ones(2, 2)]).to(cuda)
    assert mg.linalg.cholesky_ex(stack).info.tolist() == mg.linalg.inv_ex(stack).info.tolist() == [0, 2]


@pytest.mark.parametrize("width", [1, 150])
def test_sparse_products_and_gradients(cuda, width):
    pattern, found = mg.tensor(noise(6, 20)).float().relu().to_sparse(), []
    for device in cuda, "cpu":
        table = mg.nn.Embedding.from_pretrained(mg.tensor(noise(25, width)).float(), False, sparse=True).to(device)
        a = pattern.to(device, copy=True).requires_grad_()
        (out := a @ table(mg.arange(20, device=device) // 2)).sin().sum().backward()
        mg.optim.SparseAdam(table.parameters(), 0.1).step()
        found.append([out, a.grad.to_dense(), table.weight.grad.to_dense(), table.weight])
    for got, want in zip(*found):
        assert_close(got, want, 1e-4)
