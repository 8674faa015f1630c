"""Small functions of a complex matrix, which between them use each kind of op."""

import pytest

import minigrad as mg

from .helpers import noise


def values(*shape, dtype=mg.cdouble, seed=0):
    return mg.tensor(noise(*shape, seed=seed) + 1j * noise(*shape, seed=seed + 1), dtype=dtype)


def written(z):
    out = z * z
    out.imag[0] *= z.real[1]
    mg.view_as_complex(mg.view_as_real(out).transpose(0, 1))[1].mul_(z[0])
    return out


def indexed(z):
    index = mg.arange(3, device=z.device) % 2
    return mg.cat([z[index], z.real]).index_add(0, index, z[index] * 1j).where(z[0] != 0, 2j)


FUNCTIONS = [
    lambda z: (z.exp() / z.sqrt() - z.tanh() * z.log1p()) * (2 - 1j) + z**z + z.rsqrt() * z.sigmoid(),
    lambda z: z.abs() * z.conj() + z.sgn() * z.angle(),
    lambda z: mg.einsum("ij,kj->ik", z, z.mH) @ z.T,
    lambda z: z.std(0) + z.mean() + z.prod(1) + z.cumprod(0).sum(1),
    lambda z: mg.fft.irfft2(mg.fft.rfft2(z.real) * z),
    written,
    indexed,
]
each = pytest.mark.parametrize("function", FUNCTIONS, ids=range(len(FUNCTIONS)))


def with_gradient(function, z):
    out = function(z := z.detach().requires_grad_())
    return out.detach(), *mg.autograd.grad(out, z, out.detach())
