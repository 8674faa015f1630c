"""Ways to run an op's samples: in each dtype and layout, and with gradients."""

import pytest

import minigrad as mg

from .helpers import noise
from .op_table.opinfo import arguments, results


def each(infos):
    return pytest.mark.parametrize("info", infos, ids=lambda info: info.name)


def run(info, sample, dtype, **how):
    args, kwargs, tensors = arguments(mg, sample, dtype, **how)
    return results(info.function(mg)(*args, **kwargs)), tensors


def like(x, *lead, seed=0, framework=mg):
    """Noise in a tensor's dtype and on its device."""
    values = noise(*lead, *x.shape, seed=seed)
    values = values + 1j * noise(*values.shape, seed=seed + 100) if x.is_complex() else values
    return framework.tensor(values, dtype=x.dtype, device=x.device)


def gradients(outs, tensors):
    outs = [out for out in outs if mg.is_tensor(out) and out.requires_grad]
    seeds = [like(out, seed=i) for i, out in enumerate(outs)]
    leaves = [x for x in tensors if x.requires_grad]
    return mg.autograd.grad(outs, leaves, seeds, materialize_grads=True) if outs else ()


def reversed_axes(x):
    order = list(range(x.ndim))[::-1]
    return x.permute(order).contiguous().permute(order).detach()


def with_gaps(x):
    return mg.stack([x, x, x], -1)[..., 1].detach()


def backwards(x):
    key = (slice(None, None, -1),) * x.ndim
    return x[key].contiguous()[key].detach()
