"""Systems and factorisations. Where a factor is unique only up to signs or phases, what is compared is free of them.

Finite differences of complex matrices are slow, so `parity/test_complex_matrices.py` checks most of those instead.
"""

import numpy as np

import minigrad as mg

from .opinfo import OpInfo, S, X

REAL = ("float64", "float32")
EMPTY, FAILS = S(X(0, 0)), mg.linalg.LinAlgError
NOT_SQUARE = (S(X(2, 3)), mg.ShapeError, r"square.*\(2, 3\)")
NOT_FINITE = [(S(np.array([[1, 0], [bad, 1]])), FAILS, "non-finite|converge") for bad in (np.nan, np.inf)]
SINGULAR = np.array([[1.0, 2], [2, 4]])
MISFIT = (S(X(2, 2), X(3, 1)), mg.ShapeError, "do not fit")


def adjoint(x):
    return x.conj().swapaxes(-1, -2)


def eye(x):
    """The identity, in the library of `x`."""
    return np.eye(x.shape[-1]) if isinstance(x, np.ndarray) else x.new_ones(x.shape[-1]).diag_embed()


def positive(x):
    """A positive-definite matrix that depends smoothly on any square one."""
    return x @ adjoint(x) + eye(x)


def dominant(x):
    """A well-conditioned matrix that is not symmetric, and whose triangles are so too."""
    return x + 4 * eye(x)


def same(x):
    return x


def matrix_op(name, reference, samples, dtypes=REAL, bad=(), before=same, after=same, **more):
    """`after(op(before(x), ...))`, where both take tensors and arrays alike."""

    def call(framework, x, *args, **kwargs):
        return after(OpInfo(name, None, ()).function(framework)(before(x), *args, **kwargs))

    return OpInfo(
        name, lambda x, *args, **kwargs: after(reference(before(x), *args, **kwargs)), samples, dtypes, bad, call=call,
        **more,
    )  # fmt: skip


def solve(a, b, left=True):
    if b.shape == a.shape[:-1]:
        return np.linalg.solve(a, b[..., None])[..., 0]
    return np.linalg.solve(a, b) if left else b @ np.linalg.inv(a)


def solve_triangular(a, b, upper, left=True, unitriangular=False):
    triangle = np.triu(a, unitriangular) if upper else np.tril(a, -unitriangular)
    return solve(triangle + unitriangular * eye(a), b, left)


def no_errors(x):
    return np.zeros(x.shape[:-2], int)


def lu_factor(a):
    packed, pivots = a.copy(), np.zeros((*a.shape[:-2], min(a.shape[-2:])), int)
    for sample in np.ndindex(a.shape[:-2]):
        m = packed[sample]
        for j in range(min(m.shape)):
            best = j + np.argmax(abs(m[j:, j].real) + abs(m[j:, j].imag))
            m[[j, best]], pivots[sample][j] = m[[best, j]], best + 1
            m[j + 1 :, j] /= m[j, j]
            m[j + 1 :, j + 1 :] -= np.outer(m[j + 1 :, j], m[j, j + 1 :])
    return packed, pivots


def lu_unpack(packed, pivots):
    (m, n), side = packed.shape[-2:], pivots.shape[-1]
    order = np.broadcast_to(np.eye(m), (*packed.shape[:-2], m, m)).copy()
    for *sample, j in np.ndindex(pivots.shape):
        pair = [j, pivots[*sample, j] - 1]
        order[*sample][pair] = order[*sample][pair[::-1]]
    return order.mT, np.tril(packed[..., :side], -1) + np.eye(m, side), np.triu(packed[..., :side, :n])


def lu_solve(packed, pivots, b, left=True, **options):
    p, lower, upper = lu_unpack(packed, pivots)
    return solve((adjoint if options.get("adjoint") else same)(p @ lower @ upper), b, left)


def of_vectors(values, vectors):
    return values, abs(vectors) ** 2


def of_svd(factors):
    u, s, vh = factors
    u, vh = u[..., : s.shape[-1]], vh[..., : s.shape[-1], :]
    return s, u @ vh, abs(u) ** 2


def of_eig(pairs):
    """The sum of functions of the pairs, in whatever order they come."""
    values, vectors = pairs
    return (abs(vectors) ** 2 * values[..., None, :] ** 2).sum(-1)


def matrix_exp(a):
    values, vectors = np.linalg.eig(a)
    out = vectors * np.exp(values)[..., None, :] @ np.linalg.inv(vectors)
    return out if np.iscomplexobj(a) else out.real


def lstsq(a, b, driver="gelsy"):
    columns = b[:, None] if b.ndim == 1 else b
    x, none = np.linalg.pinv(a) @ columns, np.zeros(0)
    residuals = (abs(a @ x - columns) ** 2).sum(-2) if driver == "gels" else none
    return x[:, 0] if b.ndim == 1 else x, residuals, none if driver == "gels" else np.linalg.matrix_rank(a), none


def matrix_rank(a, atol=None, hermitian=False):
    return np.linalg.matrix_rank(a, atol, hermitian)


def flat(x):
    """A matrix of rank 1."""
    return x[..., :1] * x[..., :1, :]


PIVOTS = np.array([3, 3, 3], np.int32)
RECTANGLES = [S(X(3, 2)), S(X(2, 1, 2)), S(X(0, 2))]

OPS = [
    matrix_op(
        "linalg.solve", solve,
        [S(X(2, 2), X(2)), S(X(3, 1, 1), X(3, 1)), S(X(2, 2, grad=False), X(2, 1, 2), left=False)],
        bad=[MISFIT], before=dominant,
    ),
    matrix_op(
        "linalg.solve_ex", lambda a, b, **k: (solve(a, b, **k), no_errors(a)),
        [S(X(2, 2), X(1, 2), left=False)], REAL, [MISFIT], dominant,
    ),
    OpInfo(
        "inverse", np.linalg.inv, [S(X(2, 2)), S(X(2, 3, 3, grad=False)), EMPTY], REAL,
        [NOT_SQUARE, (S(SINGULAR), FAILS, "singular")],
    ),
    OpInfo("linalg.inv_ex", lambda a: (np.linalg.inv(a), no_errors(a)), [S(X(2, 2))], REAL, [NOT_SQUARE]),
    OpInfo("det", np.linalg.det, [S(X(2, 2)), S(X(2, 1, 1)), EMPTY], REAL, [NOT_SQUARE]),
    OpInfo("slogdet", np.linalg.slogdet, [S(X(2, 2, 2)), EMPTY, S(np.ones((2, 2)))], REAL, [NOT_SQUARE]),
    matrix_op("logdet", lambda x: np.log(np.linalg.det(x)), [S(X(2, 2))], before=dominant),
    matrix_op(
        "linalg.solve_triangular", solve_triangular,
        [
            S(X(2, 2), X(2, 1), upper=False), S(X(2, 2, grad=False), X(2, 0), upper=True),
            S(X(2, 2, 2, grad=False), X(1, 2), upper=False, left=False, unitriangular=True),
        ],
        bad=[(S(X(2, 2), X(2), upper=True), mg.ShapeError, "do not fit")], before=dominant,
    ),
    matrix_op(
        "linalg.cholesky", np.linalg.cholesky, [S(X(2, 2), upper=True), S(X(2, 3, 3, grad=False)), EMPTY],
        before=positive,
    ),
    matrix_op(
        "linalg.cholesky_ex", lambda a: (np.linalg.cholesky(a), no_errors(a)), [S(X(1, 1)), EMPTY], REAL,
        before=positive,
    ),
    OpInfo(
        "Tensor.cholesky_solve", lambda b, x: solve(positive(x), b), [S(X(2, 1), X(2, 2, grad=False))], REAL,
        call=lambda framework, b, x: b.cholesky_solve(framework.linalg.cholesky(positive(x))),
    ),
    OpInfo(
        "Tensor.cholesky_inverse", lambda x: np.linalg.inv(positive(x)), [S(X(2, 2))], REAL,
        call=lambda framework, x: framework.linalg.cholesky(positive(x), upper=True).cholesky_inverse(True),
    ),
    OpInfo(
        "linalg.lu_factor", lu_factor, [S(X(3, 2)), S(X(1, 2)), S(X(0, 2))], REAL,
        [(S(SINGULAR), FAILS, "singular"), (S(X(2, 2), pivot=False), NotImplementedError, "pivot=True")],
    ),
    OpInfo("linalg.lu_factor_ex", lambda a: (*lu_factor(a), no_errors(a)), [S(X(2, 2, 1))], REAL),
    OpInfo("linalg.lu", lambda a: lu_unpack(*lu_factor(a)), [S(X(3, 3, grad=False)), S(X(2, 0))], REAL),
    matrix_op(
        "linalg.lu_solve", lu_solve,
        [S(X(2, 2), PIVOTS[:2] - 1, X(2, 1), adjoint=True), S(X(3, 3, grad=False), PIVOTS, X(1, 3), left=False)],
        before=dominant,
        bad=[
            (S(X(2, 2), PIVOTS[:2], X(2, 1)), RuntimeError, "from 1 to 2"),
            (S(X(2, 2), PIVOTS, X(2, 1)), mg.ShapeError, "pivots of shape"),
        ],
    ),
    OpInfo(
        "linalg.qr", np.linalg.qr, [S(X(3, 2)), S(X(1, 2)), S(X(0, 2)), S(X(2, 2, 1, grad=False), "complete")], REAL,
        [(S(X(2, 2), "full"), ValueError, "mode")],
    ),
    matrix_op(
        "linalg.svd", np.linalg.svd, [S(X(3, 2), False), S(X(1, 2)), S(X(0, 2))], bad=NOT_FINITE, after=of_svd, slack=2
    ),
    OpInfo("linalg.svdvals", np.linalg.svdvals, RECTANGLES, REAL, NOT_FINITE),
    matrix_op(
        "linalg.eigh", np.linalg.eigh, [S(X(2, 2), "U"), S(X(3, 3, grad=False)), EMPTY],
        before=lambda x: x + adjoint(x), after=lambda pairs: of_vectors(*pairs),
    ),
    matrix_op("linalg.eigvalsh", np.linalg.eigvalsh, [S(X(2, 2))], REAL, before=lambda x: x + adjoint(x)),
    matrix_op(
        "linalg.eig", np.linalg.eig, [S(X(2, 2)), S(X(3, 3, grad=False)), EMPTY], bad=[NOT_SQUARE, *NOT_FINITE],
        after=of_eig, slack=2,
    ),
    matrix_op("linalg.eigvals", np.linalg.eigvals, [S(X(2, 2))], REAL, after=lambda w: (w**3).sum(-1), slack=2),
    OpInfo("linalg.pinv", np.linalg.pinv, RECTANGLES, REAL, NOT_FINITE),
    matrix_op("Tensor.pinverse", np.linalg.pinv, [S(X(2, 3), 1e-5)], REAL, before=flat),
    matrix_op(
        "linalg.lstsq", lstsq, [S(X(2, 1), X(2), driver="gels"), S(X(2, 1, 2, grad=False), X(2, 1, 1))], REAL,
        [MISFIT], after=lambda found: (found[0], found[1].sum() if len(found[1]) else found[0], found[2]),
    ),
    matrix_op("linalg.matrix_rank", matrix_rank, [S(X(2, 3, 2)), S(X(2, 2), atol=9.0)], before=flat),
    OpInfo("linalg.cond", np.linalg.cond, [S(X(2, 2), -2), S(X(2, 2, grad=False), "fro")], REAL, slack=2),
    OpInfo(
        "linalg.matrix_exp", matrix_exp, [S(X(2, 2)), S(X(2, 1, 1, low=-9, high=0, grad=False)), EMPTY], REAL,
        [NOT_SQUARE], slack=2,
    ),
    OpInfo(
        "linalg.matrix_power", np.linalg.matrix_power, [S(X(2, 2, grad=n != 0), n) for n in (0, 1, 5, -2)], REAL,
        [(S(X(2, 3), 2), mg.ShapeError, "square")], slack=2,
    ),
    OpInfo(
        "linalg.multi_dot", np.linalg.multi_dot, [S([X(2), X(2, 1), X(1, 2), X(2)]), S([X(2, 1), X(1, 2), X(2, 1)])],
        REAL, [(S([X(2, 2)]), mg.ShapeError, "two or more")],
    ),
    OpInfo(
        "linalg.vander", lambda x, N=None: x[..., None] ** np.arange(N or len(x)), [S(X(3)), S(X(2, 1), N=2)],
        (*REAL, "int64"), [(S(X(1)), mg.ShapeError, "greater than 1")],
    ),
    OpInfo("linalg.vecdot", np.vecdot, [S(X(2, 2), X(2))], REAL),
    OpInfo("linalg.cross", np.cross, [S(X(3, 3, grad=False), X(1, 3))], REAL),
    OpInfo("linalg.diagonal", np.linalg.diagonal, [S(X(2, 1, 2), offset=1)], REAL, view=True),
]  # fmt: skip
