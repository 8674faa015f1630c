"""The mathematics: every function here is also `minigrad.<name>`, and most are Tensor methods."""

from . import _complex, _linalg, _sparse
from ._complex import *  # noqa: F403
from ._conversion import clone, detach, is_complex, is_floating_point, numel
from ._creation import (
    arange, as_tensor, empty, empty_like, eye, from_dlpack, from_numpy, full, full_like, linspace, ones, ones_like,
    tensor, zeros, zeros_like,
)  # fmt: skip
from ._indexing.scatter import (
    argwhere, gather, index_add, index_copy, index_fill, index_put, index_select, masked_select, scatter, scatter_add,
    take, take_along_dim,
)  # fmt: skip
from ._indexing.subscript import nonzero
from ._linalg import *  # noqa: F403
from ._matmul.contractions import addmm, baddbmm, cross, einsum, inner, outer, tensordot
from ._matmul.products import bmm, dot, matmul, mm, mv
from ._norm import log_softmax, softmax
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
from ._pointwise.floats import acosh, asinh, copysign, hypot
from ._pointwise.special import digamma, erfc, erfinv, i0, lgamma, mvlgamma, polygamma, sinc, xlogy
from ._pointwise.transcendental import (
    acos, asin, atan, atan2, atanh, cos, cosh, erf, exp, exp2, expm1, log, log10, log1p, log2, logaddexp, logit, rsqrt,
    sigmoid, sin, sinh, sqrt, tan, tanh,
)  # fmt: skip
from ._random.draw import rand, rand_like, randint, randn, randn_like, randperm
from ._random.sampling import bernoulli, multinomial, normal, randint_like
from ._reduction.reduce import (
    all, amax, amin, any, argmax, argmin, count_nonzero, logsumexp, max, mean, min, nanmean, nansum, std, std_mean, sum,
    var, var_mean,
)  # fmt: skip
from ._reduction.scan import cumprod, cumsum, diff, prod
from ._shape.arrange import (
    atleast_1d, atleast_2d, broadcast_shapes, broadcast_tensors, column_stack, flip, hstack, meshgrid, ravel,
    repeat_interleave, roll, rot90, select, swapaxes, t, tensor_split, tile, unflatten, vstack,
)  # fmt: skip
from ._shape.diagonals import diag, diag_embed, diagonal, trace, tril, triu
from ._shape.join import cat, chunk, split, stack, unbind
from ._shape.views import broadcast_to, flatten, movedim, narrow, permute, reshape, squeeze, transpose, unsqueeze
from ._sort import argsort, bincount, bucketize, kthvalue, median, quantile, searchsorted, sort, topk, unique
from ._sparse import *  # noqa: F403

# Other names for the same functions
absolute = abs
arccos = acos
arcsin = asin
arctan = atan
arctan2 = atan2
concat = concatenate = cat
clip = clamp
divide = true_divide = div
greater_equal = ge
greater = gt
less_equal = le
less = lt
moveaxis = movedim
multiply = mul
not_equal = ne
negative = neg
subtract = sub
swapdims = transpose

__all__ = [
    "abs", "absolute", "acos", "acosh", "add", "addcdiv", "addcmul", "addmm", "all", "allclose", "amax", "amin", "any",
    "arange", "arccos", "arcsin", "arctan", "arctan2", "argmax", "argmin", "argsort", "argwhere", "as_tensor", "asin",
    "asinh", "atan", "atan2", "atanh", "atleast_1d", "atleast_2d", "baddbmm", "bernoulli", "bincount", "bitwise_and",
    "bitwise_not", "bitwise_or", "bitwise_xor", "bmm", "broadcast_shapes", "broadcast_tensors", "broadcast_to",
    "bucketize", "cat", "ceil", "chunk", "clamp", "clamp_max", "clamp_min", "clip", "clone", "column_stack", "concat",
    "concatenate", "copysign", "cos", "cosh", "count_nonzero", "cross", "cumprod", "cumsum", "detach", "diag",
    "diag_embed", "diagonal", "diff", "digamma", "div", "divide", "dot", "einsum", "empty", "empty_like", "eq", "equal",
    "erf", "erfc", "erfinv", "exp", "exp2", "expm1", "eye", "flatten", "flip", "floor", "floor_divide", "fmod", "frac",
    "from_dlpack", "from_numpy", "full", "full_like", "gather", "ge", "greater", "greater_equal", "gt", "hstack",
    "hypot", "i0", "index_add", "index_copy", "index_fill", "index_put", "index_select", "inner", "is_complex",
    "is_floating_point", "isclose", "isfinite", "isinf", "isnan", "kthvalue", "le", "lerp", "less", "less_equal",
    "lgamma", "linspace", "log", "log1p", "log2", "log10", "log_softmax", "logaddexp", "logical_and", "logical_not",
    "logical_or", "logical_xor", "logit", "logsumexp", "lt", "masked_fill", "masked_select", "matmul", "max", "maximum",
    "mean", "median", "meshgrid", "min", "minimum", "mm", "moveaxis", "movedim", "mul", "multinomial", "multiply", "mv",
    "mvlgamma", "nan_to_num", "nanmean", "nansum", "narrow", "ne", "neg", "negative", "nonzero", "normal", "not_equal",
    "numel", "ones", "ones_like", "outer", "permute", "polygamma", "pow", "prod", "quantile", "rand", "rand_like",
    "randint", "randint_like", "randn", "randn_like", "randperm", "ravel", "reciprocal", "relu", "remainder",
    "repeat_interleave", "reshape", "result_type", "roll", "rot90", "round", "rsqrt", "scatter", "scatter_add",
    "searchsorted", "select", "sigmoid", "sign", "sin", "sinc", "sinh", "softmax", "sort", "split", "sqrt", "square",
    "squeeze", "stack", "std", "std_mean", "sub", "subtract", "sum", "swapaxes", "swapdims", "t", "take",
    "take_along_dim", "tan", "tanh", "tensor", "tensor_split", "tensordot", "tile", "topk", "trace", "transpose",
    "tril", "triu", "true_divide", "trunc", "unbind", "unflatten", "unique", "unsqueeze", "var", "var_mean", "vstack",
    "where", "xlogy", "zeros", "zeros_like",
]  # fmt: skip
__all__ += _complex.__all__
__all__ += _linalg.__all__
__all__ += _sparse.__all__
