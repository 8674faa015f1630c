"""What the op table's small matrices do not reach: large and singular ones, reports of failure, and precision."""

import pickle

import numpy as np
import pytest

import minigrad as mg
from minigrad import linalg

from ..support.helpers import assert_close, assert_equal, host, leaf, noise
from ..support.numpy_alone import numpy_alone

SINGULAR = [[1.0, 2, 3], [2, 4, 6], [1, 0, 1]]


def with_gradients(function, *arrays, dtype=mg.float64):
    inputs = [leaf(x, dtype) for x in arrays]
    out = function(*inputs)
    return [out, *mg.autograd.grad(out, inputs, mg.tensor(noise(*out.shape), dtype=dtype))]


@pytest.mark.parametrize(("batch", "n", "k"), [((2, 1), 9, 1), ((), 75, 67)])
@pytest.mark.parametrize("function", [
    lambda a, b: linalg.solve_triangular(a, b, upper=False),
    lambda a, b: linalg.solve_triangular(a.mT, b, upper=True, unitriangular=True),
    lambda a, b: linalg.solve(a.flip(-2), b),
    lambda a, b: linalg.inv(a.flip(-1)) @ b,
    lambda a, b: linalg.slogdet(a.flip(-1))[0] * linalg.slogdet(a.flip(-1))[1] + b.mean(),
    lambda a, b: linalg.lu_factor(mg.cat([a.flip(-2), b], -1))[0],
    lambda a, b: linalg.lu_factor(mg.cat([b.mT / 99, a], -2))[0],
])  # fmt: skip
def test_kernels_agree_with_numpy(function, batch, n, k):
    arrays = noise(*batch, n, n) / n + 2 * np.eye(n), noise(*batch, n, k)
    with numpy_alone():
        wanted = with_gradients(function, *arrays)
    for dtype, tolerance in (mg.float32, 1e-5), (mg.float64, 1e-13):
        for got, want in zip(with_gradients(function, *arrays, dtype=dtype), wanted, strict=True):
            scale = np.abs(host(want)).max()
            assert_close(got.double() / scale, want / scale, tolerance)


def test_each_matrix_reports_its_own_failure():
    stack = mg.stack([mg.eye(3) * 4, mg.tensor(SINGULAR), mg.full((3, 3), np.nan)])
    factor, info = linalg.cholesky_ex(stack)
    assert (info.tolist(), info.dtype) == ([0, 2, 1], mg.int32)
    assert_equal(factor[0], mg.eye(3) * 2)
    for found in linalg.inv_ex(stack[:2]), linalg.solve_ex(stack[:2], mg.eye(3)), linalg.lu_factor_ex(stack[:2]):
        assert found.info.tolist() == [0, 3]
    assert linalg.cond(stack[:2], 1).tolist() == [1, np.inf]
    assert not linalg.solve_triangular(mg.zeros(2, 2), mg.ones(2, 1), upper=True).isfinite().any()
    for function in linalg.cholesky_ex, linalg.inv_ex, linalg.lu_factor_ex:
        with pytest.raises(linalg.LinAlgError, match=r"singular|batch element \[1\].* order 2"):
            function(stack[:2], check_errors=True)[0].cpu()
    for function in lambda a: linalg.eigh(a)[0], linalg.eigvalsh, linalg.matrix_rank, linalg.cholesky:
        with pytest.raises(linalg.LinAlgError):
            function(mg.tensor([[np.nan, 0], [0, 1]])).tolist()


def test_the_other_triangle_is_not_read():
    x = mg.tensor([[4, np.nan], [0, 9]])
    assert linalg.eigvalsh(x).tolist() == linalg.eigh(x.T, "U")[0].tolist() == [4, 9]
    assert linalg.cholesky(x).tolist() == [[2, 0], [0, 3]]
    assert linalg.solve_triangular(x, x.nan_to_num(), upper=False).tolist() == [[1, 0], [0, 1]]


def test_the_gradient_of_a_zero_determinant_is_its_cofactors():
    assert_close(with_gradients(mg.det, SINGULAR)[1] / noise(), [[4, 4, -4], [-2, -2, 2], [0, 0, 0]], 1e-12)
    assert_close(with_gradients(mg.det, np.zeros((2, 2)))[1], np.zeros((2, 2)), 1e-12)
    assert_close(with_gradients(mg.det, np.diag([1e9, 0, 1e-9]))[1] / noise(), np.diag([0, 1, 0]), 1e-12)


@pytest.mark.parametrize("wide", [False, True])
def test_gels_takes_no_scale_for_zero(wide):
    a, b, scales = mg.tensor(noise(2, 5, 2)), mg.tensor(noise(2, 5, 1)), mg.tensor([1e9, 1e-9]).double()
    if wide:
        x = linalg.lstsq((a * scales).mT, b[:, :2] * scales[:, None], driver="gels").solution
        assert_close(x, linalg.pinv(a.mT) @ b[:, :2], 1e-9)
    else:
        assert_close(linalg.lstsq(a * scales, b, driver="gels").solution * scales[:, None], linalg.pinv(a) @ b, 1e-9)
    with pytest.raises(linalg.LinAlgError, match="full rank"):
        linalg.lstsq(a * 0, b, driver="gels").solution.cpu()


def test_repeated_values_have_finite_gradients_unless_their_vectors_are_used():
    for function in linalg.pinv, linalg.svdvals, linalg.eigvalsh, lambda x: linalg.lstsq(x, x.detach())[0]:
        assert with_gradients(function, np.eye(3))[1].isfinite().all()


@pytest.mark.parametrize("function", [linalg.svd, linalg.eigh, linalg.eig])
def test_a_loss_that_depends_on_an_arbitrary_phase_is_refused(function):
    x = leaf(noise(2, 2) + 1j * noise(2, 2, seed=1), mg.complex128)
    with pytest.raises(RuntimeError, match="phase"):
        mg.autograd.grad(function(x)[-1].imag.sum(), x)[0].cpu()


def test_least_squares_of_deficient_and_of_ill_conditioned_matrices():
    x, residuals, rank, values = linalg.lstsq(mg.tensor(SINGULAR), mg.ones(3), driver="gelsd")
    assert_close(x, np.linalg.pinv(SINGULAR).sum(1), 1e-5)
    assert (residuals.shape, rank.item(), values.shape) == ((0,), 2, (3,))
    powers = linalg.vander(mg.linspace(0, 1, 50, dtype=mg.float64), N=14)  # its condition number is 4e9
    assert_close(powers @ linalg.lstsq(powers, powers.sum(1)).solution, powers.sum(1), 1e-12)


def test_the_exponential_of_a_large_matrix_leaves_its_neighbour_exact():
    turns = mg.tensor([[0.0, -1], [1, 0]]) * mg.tensor([1e-3, 100]).view(2, 1, 1)
    (small, large), angle = linalg.matrix_exp(turns), 100
    assert_close(small, [[np.cos(1e-3), -np.sin(1e-3)], [np.sin(1e-3), np.cos(1e-3)]], 1e-7)
    assert_close(large, [[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]], 5e-5)
    assert linalg.matrix_exp(mg.tensor([[-30.0]])).item() == pytest.approx(np.exp(-30), rel=1e-4)
    assert linalg.matrix_exp(mg.tensor([[np.inf, 0], [np.nan, 1]])).isnan().any()


@pytest.mark.parametrize("function", [linalg.matrix_exp, linalg.pinv, lambda x: linalg.qr(x[:1]).R, linalg.inv])
def test_autocast_changes_nothing_and_halves_come_back(function, device):
    x = mg.tensor(noise(3, 3), dtype=mg.float32)
    with mg.autocast(mg.device(device).type):
        got = function(x)
    assert_equal(got, function(x))
    assert_equal(function(x.half()), function(x.half().float()).half())


@pytest.mark.parametrize("sparse", [False, True])
def test_a_matrix_of_low_rank_is_recovered(sparse):
    x = mg.tensor(noise(9, 2) @ noise(2, 14))
    u, s, v = mg.svd_lowrank(x.to_sparse() if sparse else x, q=3)
    assert_close(u * s @ v.T, x, 1e-10)
    u, s, v = mg.pca_lowrank(x.T.to_sparse() if sparse else x.T, q=2)
    assert_close(u * s @ v.T, x.T - x.mean(1), 1e-10)


@pytest.mark.parametrize("name", ["cholesky", "solve", "svdvals", "LinAlgError"])
def test_pickles_of_the_single_file_still_open(name):
    assert pickle.loads(f"cminigrad.ops._linalg\n{name}\n.".encode()) is getattr(linalg, name)
