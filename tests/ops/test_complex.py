"""Complex numbers in the ops whose OpInfos are real, and what no OpInfo shows. `parity/` sweeps the whole table."""

import copy
import pickle

import numpy as np
import pytest

import minigrad as mg
from minigrad import func

from ..support.complex_cases import each, values, with_gradient
from ..support.helpers import assert_close, assert_equal, host
from ..support.op_checks import gradients, like


@each
def test_derivatives_of_two_orders_and_both_modes(function):
    z, tangent = values(2, 2).requires_grad_(), values(2, 2, seed=5)
    assert mg.autograd.gradcheck(function, z) and mg.autograd.gradgradcheck(function, z)
    difference = (function(z + 1e-6 * tangent) - function(z - 1e-6 * tangent)) / 2e-6
    assert_close(func.jvp(function, (z,), (tangent,))[1], difference)


@each
def test_vmap_and_compile(function):
    batch, compiled = values(3, 2, 2, dtype=mg.cfloat), mg.compile(with_gradient, fullgraph=True)
    for z, *mapped in zip(batch, *func.vmap(lambda z: with_gradient(function, z))(batch)):
        for want, *found in zip(with_gradient(function, z), mapped, compiled(function, z.clone())):
            for got in found:
                assert got.dtype is want.dtype
                assert_close(got, want, 1e-4)


def test_gradcheck_sees_a_missing_conjugate():
    class Turn(mg.autograd.Function):
        forward = backward = staticmethod(lambda ctx, z: z * 1j)

    assert not mg.autograd.gradcheck(Turn.apply, values(2).requires_grad_(), raise_exception=False)


def test_a_write_through_a_part_is_seen_by_the_graph():
    z = values(2).requires_grad_().exp()
    z.detach().imag.zero_()
    assert z.isreal().all()
    with pytest.raises(mg.GradientError, match="modified by an inplace"):
        z.abs().sum().backward()


@pytest.mark.parametrize(("call", "error", "pattern"), [
    (lambda z: z.requires_grad_().sum().backward(), mg.GradientError, "only for real outputs"),
    (lambda z: func.grad(mg.sum)(z), mg.DTypeError, "grad: not supported"),
    (lambda z: func.jacfwd(mg.abs)(z), mg.DTypeError, "jacfwd: not supported"),
    (lambda z: z.real.mul_(1j), mg.DTypeError, "cannot be stored"),
    (lambda z: z.real.fill_(1j), mg.DTypeError, "does not fit"),
    (lambda z: z.relu(), mg.DTypeError, "relu: not supported for minigrad.complex128"),
    (lambda z: mg.fft.rfft(z), mg.DTypeError, "rfft: not supported"),
    (lambda z: mg.view_as_complex(z.real), mg.ShapeError, "contiguous"),
])  # fmt: skip
def test_what_has_no_meaning_is_refused(call, error, pattern):
    with pytest.raises(error, match=pattern):
        call(values(2))


def test_python_and_numpy_numbers():
    z = mg.tensor([1 + 2j, 3], device="cpu")
    assert (repr(z), complex(z[0]), z.tolist()) == ("tensor([1.+2.j, 3.+0.j])", 1 + 2j, [1 + 2j, 3])
    assert z.type() == "minigrad.ComplexFloatTensor"
    for same in pickle.loads(pickle.dumps(z.cdouble())), copy.deepcopy(z.cdouble()), mg.from_numpy(host(z.cdouble())):
        assert same.dtype is mg.cdouble
        assert_equal(same, z)
    with pytest.warns(np.exceptions.ComplexWarning):
        assert z.float().tolist() == [1, 3]


@pytest.mark.parametrize("call", [lambda z: z / 0, lambda z: z * complex(0, mg.inf) * 0])
def test_the_nan_finder_sees_either_part(call):
    with pytest.raises(mg.AnomalyError), mg.autograd.detect_anomaly():
        call(values(2))


def test_accuracy():
    assert_close(mg.tensor([1e-8 + 1e-8j]).log1p() * 1e8, [1 + 1j])
    assert_close(mg.full((1 << 18, 2), 0.1 + 0.1j).mean(0), [0.1 + 0.1j] * 2)
    assert mg.tensor([3e38 + 3e38j]).isfinite().all()


def test_draws_share_the_variance_between_the_parts():
    assert_close(mg.view_as_real(mg.randn(20000, dtype=mg.cfloat)).var(0), [0.5, 0.5], 0.02)
    assert_close(mg.rand(20000, dtype=mg.cfloat).mean(), 0.5 + 0.5j, 0.02)
    assert_close(mg.empty(20000, dtype=mg.cfloat).uniform_(1, 2).mean(), 1.5 + 1.5j, 0.02)


def test_empty_batches():
    out = mg.view_as_real(mg.fft.rfft2(x := mg.ones(0, 3, 4, requires_grad=True)))
    assert (out.shape, gradients([out], [x])[0].shape) == ((0, 3, 3, 2), x.shape)


@pytest.mark.parametrize("name", ["fftn", "ifftn", "rfftn", "irfftn"])
@pytest.mark.parametrize(("shape", "dims"), [((7, 20, 32), (1, 2)), ((15, 3, 131), (2, 0))])
def test_single_precision_transforms_over_two_axes_and_their_adjoints(name, shape, dims):
    z = values(*shape, dtype=mg.cfloat)
    x = (z.real if name == "rfftn" else z).requires_grad_()
    out = getattr(mg.fft, name)(x, dim=dims, norm="ortho")
    assert out.dtype.to_real() is mg.float32
    assert_close(out, getattr(np.fft, name)(host(x) * np.float64(1), axes=dims, norm="ortho"), 1e-5)
    (grad,) = mg.autograd.grad(out, x, seed := like(out))
    assert_close((grad.conj() * x).real.sum(), (seed.conj() * out).real.sum(), 1e-3)


def test_a_write_to_a_conjugate_is_refused_since_it_would_be_lost():
    z = mg.tensor([[1 + 2j, 3j]])
    for conjugate in z.conj(), z.mH[0], z.H.real:
        with pytest.raises(mg.ShapeError, match="conj"):
            conjugate.zero_()
    assert z.conj().resolve_conj().mul_(2).tolist() == z.conj_physical().mul_(2).tolist() == [[2 - 4j, -6j]]
    z.requires_grad_().conj().backward(z.detach())
    assert z.grad.mul_(2).tolist() == [[2 - 4j, -6j]]
