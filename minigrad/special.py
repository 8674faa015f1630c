"""Special functions: gamma, error and Bessel functions, and the normal distribution's."""

from typing import TYPE_CHECKING

from . import ops
from ._base.unknown import refuse_unknown
from .ops import erfinv, exp2, expm1, log1p, log_softmax, logit, logsumexp, polygamma, round, softmax
from .ops._out import with_out
from .ops._pointwise.special import entr, erfcx, i0e, i1, i1e, log_ndtr, ndtr, ndtri, xlog1py

digamma = psi = with_out(ops.digamma)
erf = with_out(ops.erf)
erfc = with_out(ops.erfc)
expit = with_out(ops.sigmoid)
gammaln = with_out(ops.lgamma)
i0 = with_out(ops.i0)
multigammaln = ops.mvlgamma
sinc = with_out(ops.sinc)
xlogy = with_out(ops.xlogy)

__all__ = [
    "digamma", "entr", "erf", "erfc", "erfcx", "erfinv", "exp2", "expit", "expm1", "gammaln", "i0", "i0e", "i1", "i1e",
    "log1p", "log_ndtr", "log_softmax", "logit", "logsumexp", "multigammaln", "ndtr", "ndtri", "polygamma", "psi",
    "round", "sinc", "softmax", "xlog1py", "xlogy",
]  # fmt: skip

if not TYPE_CHECKING:
    __getattr__ = refuse_unknown(__name__)
