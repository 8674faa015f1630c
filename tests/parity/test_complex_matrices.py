"""Linear algebra on complex matrices: PyTorch's values and first two derivatives, and a `jvp` that agrees."""

import torch

import minigrad as mg

from ..support.helpers import assert_close
from ..support.op_checks import each, like
from ..support.op_table import matrices
from ..support.op_table.opinfo import X, arguments, results


def derivatives(framework, info, sample):
    args, kwargs, tensors = arguments(framework, sample, "complex128")
    leaves = [x.requires_grad_() for x in tensors if x.is_complex()]
    found = outs = results(info.function(framework)(*args, **kwargs))
    for _ in range(2):
        if roots := [x for x in outs if x.requires_grad]:
            seeds = [like(x, framework=framework) for x in roots]
            outs = framework.autograd.grad(roots, leaves, seeds, create_graph=True, materialize_grads=True)
            found = [*found, *outs]
    return found


@each(matrices.OPS)
def test_values_and_gradients(info):
    sample = info.samples[2 if info.name == "linalg.matrix_power" else 0]  # a power of 0 has no graph here
    for got, want in zip(*[derivatives(lib, info, sample) for lib in (mg, torch)], strict=True):
        assert_close(got, want.resolve_conj(), 1e-8)


@each([info for info in matrices.OPS if isinstance(info.samples[0].args[0], X)])
def test_jvp_is_the_transpose_of_the_gradient(info):
    (x, *rest), kwargs, _ = arguments(mg, info.samples[0], "complex128")

    def loss(x):
        outs = [out * like(out) for out in results(info.function(mg)(x, *rest, **kwargs)) if out.dtype._differentiable]
        return sum([out.real.sum() for out in outs], x.real.sum())

    tangent = like(x, seed=3)
    assert_close(mg.func.jvp(loss, (x,), (tangent,))[1], (mg.func.grad(loss)(x).conj() * tangent).sum().real, 1e-9)
