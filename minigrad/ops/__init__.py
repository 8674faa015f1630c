"""The mathematics: every function here is also `minigrad.<name>`, and most are Tensor methods."""

from ._complex import (
    adjoint, angle, complex, conj, conj_physical, imag, is_conj, isreal, polar, real, resolve_conj, sgn, vdot,
)  # fmt: skip
from ._conversion import clone, detach, is_complex, is_floating_point, numel
from ._counting import histc, histogram, isin, mode
from ._creation import (
    arange, as_tensor, empty, empty_like, eye, from_dlpack, from_numpy, full, full_like, linspace, ones, ones_like,
    tensor, zeros, zeros_like,
)  # fmt: skip
from ._indexing.merge import (
    diagonal_scatter, index_reduce, masked_scatter, put, scatter_reduce, select_scatter, slice_scatter,
)  # fmt: skip
from ._indexing.scatter import (
    argwhere, gather, index_add, index_copy, index_fill, index_put, index_select, masked_select, scatter, scatter_add,
    take, take_along_dim,
)  # fmt: skip
from ._indexing.subscript import nonzero
from ._linalg import cdist, det, dist, inverse, logdet, norm, slogdet
from ._matmul.contractions import addmm, baddbmm, cross, einsum, inner, outer, tensordot
from ._matmul.products import bmm, dot, matmul, mm, mv
from ._matmul.updates import addbmm, addmv, addr
from ._norm import log_softmax, softmax
from ._pairs import view_as_complex, view_as_real
from ._pointwise.activation import relu
from ._pointwise.arithmetic import (
    abs, add, addcdiv, addcmul, ceil, clamp, clamp_max, clamp_min, div, floor, floor_divide, fmod, frac, lerp, maximum,
    minimum, mul, neg, pow, reciprocal, remainder, round, sign, square, sub, trunc,
)  # fmt: skip
from ._pointwise.comparison import (
    allclose, bitwise_and, bitwise_not, bitwise_or, bitwise_xor, eq, equal, ge, gt, isclose, isfinite, isinf, isnan, le,
    logical_and, logical_not, logical_or, logical_xor, lt, masked_fill, nan_to_num, ne, where,
)  # fmt: skip
from ._pointwise.elementwise import result_type
from ._pointwise.floats import (
    acosh, asinh, bitwise_left_shift, bitwise_right_shift, copysign, deg2rad, float_power, fmax, fmin, frexp, heaviside,
    hypot, isneginf, isposinf, ldexp, logaddexp2, nextafter, positive, rad2deg, rsub, signbit,
)  # fmt: skip
from ._pointwise.special import digamma, erfc, erfinv, i0, lgamma, mvlgamma, polygamma, sinc, xlogy
from ._pointwise.transcendental import (
    acos, asin, atan, atan2, atanh, cos, cosh, erf, exp, exp2, expm1, log, log10, log1p, log2, logaddexp, logit, rsqrt,
    sigmoid, sin, sinh, sqrt, tan, tanh,
)  # fmt: skip
from ._random.draw import rand, rand_like, randint, randn, randn_like, randperm
from ._random.rejection import binomial, poisson
from ._random.sampling import bernoulli, multinomial, normal, randint_like
from ._reduction.reduce import (
    all, amax, amin, any, argmax, argmin, count_nonzero, logsumexp, max, mean, min, nanmean, nansum, std, std_mean, sum,
    var, var_mean,
)  # fmt: skip
from ._reduction.scan import cummax, cummin, cumprod, cumsum, diff, logcumsumexp, prod
from ._reduction.statistics import aminmax, corrcoef, cov, cumulative_trapezoid, gradient, renorm, trapezoid
from ._shape.arrange import (
    atleast_1d, atleast_2d, atleast_3d, broadcast_shapes, broadcast_tensors, column_stack, dsplit, dstack, flip, fliplr,
    flipud, hsplit, hstack, meshgrid, ravel, repeat_interleave, roll, rot90, select, swapaxes, t, tensor_split, tile,
    unflatten, vsplit, vstack,
)  # fmt: skip
from ._shape.diagonals import diag, diag_embed, diagflat, diagonal, trace, tril, triu
from ._shape.grids import (
    block_diag, cartesian_prod, combinations, kron, logspace, tril_indices, triu_indices, unravel_index,
)  # fmt: skip
from ._shape.join import cat, chunk, split, stack, unbind
from ._shape.strided import as_strided
from ._shape.views import broadcast_to, flatten, movedim, narrow, permute, reshape, squeeze, transpose, unsqueeze
from ._sort import (
    argsort, bincount, bucketize, kthvalue, median, msort, nanmedian, nanquantile, quantile, searchsorted, sort, topk,
    unique, unique_consecutive,
)  # fmt: skip
from ._spectral import bartlett_window, blackman_window, hamming_window, hann_window, istft, kaiser_window, stft

# Other names for the same functions
absolute = abs
arccos = acos
arccosh = acosh
arcsin = asin
arcsinh = asinh
arctan = atan
arctan2 = atan2
arctanh = atanh
concat = concatenate = cat
clip = clamp
divide = true_divide = div
fix = trunc
ger = outer
greater_equal = ge
greater = gt
less_equal = le
less = lt
moveaxis = movedim
multiply = mul
not_equal = ne
negative = neg
row_stack = vstack
subtract = sub
swapdims = transpose
trapz = trapezoid

__all__ = [
    "abs", "absolute", "acos", "acosh", "add", "addbmm", "addcdiv", "addcmul", "addmm", "addmv", "addr", "adjoint",
    "all", "allclose", "amax", "amin", "aminmax", "angle", "any", "arange", "arccos", "arccosh", "arcsin", "arcsinh",
    "arctan", "arctan2", "arctanh", "argmax", "argmin", "argsort", "argwhere", "as_strided", "as_tensor", "asin",
    "asinh", "atan", "atan2", "atanh", "atleast_1d", "atleast_2d", "atleast_3d", "baddbmm", "bartlett_window",
    "bernoulli", "bincount", "binomial", "bitwise_and", "bitwise_left_shift", "bitwise_not", "bitwise_or",
    "bitwise_right_shift", "bitwise_xor", "blackman_window", "block_diag", "bmm", "broadcast_shapes",
    "broadcast_tensors", "broadcast_to", "bucketize", "cartesian_prod", "cat", "cdist", "ceil", "chunk", "clamp",
    "clamp_max", "clamp_min", "clip", "clone", "column_stack", "combinations", "complex", "concat", "concatenate",
    "conj", "conj_physical", "copysign", "corrcoef", "cos", "cosh", "count_nonzero", "cov", "cross", "cummax", "cummin",
    "cumprod", "cumsum", "cumulative_trapezoid", "deg2rad", "det", "detach", "diag", "diag_embed", "diagflat",
    "diagonal", "diagonal_scatter", "diff", "digamma", "dist", "div", "divide", "dot", "dsplit", "dstack", "einsum",
    "empty", "empty_like", "eq", "equal", "erf", "erfc", "erfinv", "exp", "exp2", "expm1", "eye", "fix", "flatten",
    "flip", "fliplr", "flipud", "float_power", "floor", "floor_divide", "fmax", "fmin", "fmod", "frac", "frexp",
    "from_dlpack", "from_numpy", "full", "full_like", "gather", "ge", "ger", "gradient", "greater", "greater_equal",
    "gt", "hamming_window", "hann_window", "heaviside", "histc", "histogram", "hsplit", "hstack", "hypot", "i0", "imag",
    "index_add", "index_copy", "index_fill", "index_put", "index_reduce", "index_select", "inner", "inverse",
    "is_complex", "is_conj", "is_floating_point", "isclose", "isfinite", "isin", "isinf", "isnan", "isneginf",
    "isposinf", "isreal", "istft", "kaiser_window", "kron", "kthvalue", "ldexp", "le", "lerp", "less", "less_equal",
    "lgamma", "linspace", "log", "log1p", "log2", "log10", "log_softmax", "logaddexp", "logaddexp2", "logcumsumexp",
    "logdet", "logical_and", "logical_not", "logical_or", "logical_xor", "logit", "logspace", "logsumexp", "lt",
    "masked_fill", "masked_scatter", "masked_select", "matmul", "max", "maximum", "mean", "median", "meshgrid", "min",
    "minimum", "mm", "mode", "moveaxis", "movedim", "msort", "mul", "multinomial", "multiply", "mv", "mvlgamma",
    "nan_to_num", "nanmean", "nanmedian", "nanquantile", "nansum", "narrow", "ne", "neg", "negative", "nextafter",
    "nonzero", "norm", "normal", "not_equal", "numel", "ones", "ones_like", "outer", "permute", "poisson", "polar",
    "polygamma", "positive", "pow", "prod", "put", "quantile", "rad2deg", "rand", "rand_like", "randint",
    "randint_like", "randn", "randn_like", "randperm", "ravel", "real", "reciprocal", "relu", "remainder", "renorm",
    "repeat_interleave", "reshape", "resolve_conj", "result_type", "roll", "rot90", "round", "row_stack", "rsqrt",
    "rsub", "scatter", "scatter_add", "scatter_reduce", "searchsorted", "select", "select_scatter", "sgn", "sigmoid",
    "sign", "signbit", "sin", "sinc", "sinh", "slice_scatter", "slogdet", "softmax", "sort", "split", "sqrt", "square",
    "squeeze", "stack", "std", "std_mean", "stft", "sub", "subtract", "sum", "swapaxes", "swapdims", "t", "take",
    "take_along_dim", "tan", "tanh", "tensor", "tensor_split", "tensordot", "tile", "topk", "trace", "transpose",
    "trapezoid", "trapz", "tril", "tril_indices", "triu", "triu_indices", "true_divide", "trunc", "unbind", "unflatten",
    "unique", "unique_consecutive", "unravel_index", "unsqueeze", "var", "var_mean", "vdot", "view_as_complex",
    "view_as_real", "vsplit", "vstack", "where", "xlogy", "zeros", "zeros_like",
]  # fmt: skip
