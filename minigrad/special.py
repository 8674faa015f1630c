"""Special functions: gamma, error and Bessel functions, and the normal distribution's."""

# ruff: noqa: I001
from typing import TYPE_CHECKING

from . import (
    digamma, erf, erfc, erfinv, exp2, expm1, i0, log1p, log_softmax, logit, logsumexp, polygamma, round, sinc, softmax,
    xlogy,
)  # fmt: skip
from . import lgamma as gammaln
from . import mvlgamma as multigammaln
from . import sigmoid as expit
from ._base.unknown import refuse_unknown
from .ops._pointwise.special import entr, erfcx, i0e, i1, i1e, log_ndtr, ndtr, ndtri, xlog1py

psi = digamma

__all__ = [
    "digamma", "entr", "erf", "erfc", "erfcx", "erfinv", "exp2", "expit", "expm1", "gammaln", "i0", "i0e", "i1", "i1e",
    "log1p", "log_ndtr", "log_softmax", "logit", "logsumexp", "multigammaln", "ndtr", "ndtri", "polygamma", "psi",
    "round", "sinc", "softmax", "xlog1py", "xlogy",
]  # fmt: skip

if not TYPE_CHECKING:
    __getattr__ = refuse_unknown(__name__)
