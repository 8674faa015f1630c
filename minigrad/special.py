"""Special functions: gamma, error and Bessel functions, and the normal distribution's."""

# ruff: noqa: I001
from .ops import erf, exp2, expm1, log1p, log_softmax, logit, logsumexp, round, softmax
from .ops import sigmoid as expit
from .ops._pointwise.special import (
    digamma, entr, erfc, erfcx, erfinv, i0, i0e, i1, i1e, log_ndtr, ndtr, ndtri, polygamma, sinc, xlog1py, xlogy,
)  # fmt: skip
from .ops._pointwise.special import lgamma as gammaln
from .ops._pointwise.special import mvlgamma as multigammaln

psi = digamma

__all__ = [
    "digamma", "entr", "erf", "erfc", "erfcx", "erfinv", "exp2", "expit", "expm1", "gammaln", "i0", "i0e", "i1", "i1e",
    "log1p", "log_ndtr", "log_softmax", "logit", "logsumexp", "multigammaln", "ndtr", "ndtri", "polygamma", "psi",
    "round", "sinc", "softmax", "xlog1py", "xlogy",
]  # fmt: skip
