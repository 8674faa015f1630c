"""A small define-by-run autograd framework with PyTorch's names, on NumPy and CuPy."""

import importlib as _importlib
import typing as _typing
from math import e, inf, nan, pi

from . import autograd, backends, ops, _neighbours, _old_pickles
from ._base.devices import device, get_default_device, set_default_device
from ._base.dtypes import (
    bfloat16, bool, complex64, complex128, dtype, finfo, float16, float32, float64, get_default_dtype, iinfo, int8,
    int16, int32, int64, promote_types, set_default_dtype, uint8,
)  # fmt: skip
from ._base.errors import AnomalyError, DeviceError, DTypeError, GradientError, OutOfMemoryError, ShapeError
from ._base.unknown import unknown_name as _unknown_name
from ._core import is_tensor
from ._tensor import Size, Tensor
from ._tensor.legacy import (
    BFloat16Tensor, BoolTensor, ByteTensor, CharTensor, DoubleTensor, FloatTensor, HalfTensor, IntTensor, LongTensor,
    ShortTensor,
)  # fmt: skip
from ._tensor.printing import set_printoptions
from .autograd import enable_grad, inference_mode, is_anomaly_enabled, is_grad_enabled, no_grad, set_grad_enabled
from .backends._precision import get_float32_matmul_precision, set_float32_matmul_precision
from .ops import *  # noqa: F403
from .ops._conversion import channels_last, contiguous_format, preserve_format
from .ops._old_forms import numbers_first as _numbers_first
from .ops._out import with_out as _with_out
from .ops._random.draw import Generator, default_generator, manual_seed
from .ops._random.sampling import get_rng_state, initial_seed, seed, set_rng_state

__version__ = "0.1.0"

short, int, long, half, float, double = int16, int32, int64, float16, float32, float64
cfloat, cdouble = complex64, complex128

# Imported on first use, so that `import minigrad` stays quick. Each is listed twice: for tools, and for `__getattr__`.
if _typing.TYPE_CHECKING:
    from . import (
        accelerator, amp, compiler, cuda, datasets, distributed, distributions, fft, func, linalg, nn, onnx, optim,
        quant, serialization, sparse, special, utils, vision, viz,
    )  # fmt: skip
    from . import cpu, hub, jit, mps, multiprocessing, profiler, quasirandom, random, testing, types, version, xpu
    from ._alias import as_torch
    from ._compat import *  # noqa: F403
    from ._debug import profile
    from ._serialization import load, save
    from .amp import GradScaler
    from .amp._autocast import autocast, get_autocast_dtype, is_autocast_enabled
    from .backends._cpu.threads import get_num_threads, set_num_threads
    from .compiler import compile
    from .func import vmap
    from .ops._linalg.classic import (
        cholesky, cholesky_inverse, cholesky_solve, lu, lu_solve, lu_unpack, matrix_exp, matrix_power, pca_lowrank,
        pinverse, qr, svd, svd_lowrank, triangular_solve,
    )  # fmt: skip
    from .sparse import sparse_coo, sparse_coo_tensor, sparse_csr, sparse_csr_tensor, spmm
_LAZY = (
    "accelerator", "amp", "compiler", "cuda", "datasets", "distributed", "distributions", "fft", "func", "linalg",
    "nn", "onnx", "optim", "quant", "serialization", "sparse", "special", "utils", "vision", "viz",
)  # fmt: skip
_SURROUNDINGS = (
    "cpu", "hub", "jit", "mps", "multiprocessing", "profiler", "quasirandom", "random", "testing", "types", "version",
    "xpu",
)  # fmt: skip
_LAZY_FUNCTIONS = {
    "GradScaler": "amp",
    "as_torch": "_alias",
    "autocast": "amp",
    "compile": "compiler",
    "get_autocast_dtype": "amp._autocast",
    "get_num_threads": "backends._cpu.threads",
    "is_autocast_enabled": "amp._autocast",
    "load": "_serialization",
    "profile": "_debug",
    "save": "_serialization",
    "set_num_threads": "backends._cpu.threads",
    "vmap": "func",
    **dict.fromkeys(["sparse_coo", "sparse_coo_tensor", "sparse_csr", "sparse_csr_tensor", "spmm"], "sparse"),
    **dict.fromkeys([
        "cholesky", "cholesky_inverse", "cholesky_solve", "lu", "lu_solve", "lu_unpack", "matrix_exp", "matrix_power",
        "pca_lowrank", "pinverse", "qr", "svd", "svd_lowrank", "triangular_solve",
    ], "ops._linalg.classic"),
}  # fmt: skip

if not _typing.TYPE_CHECKING:  # so that type checkers still report a misspelt name
    # A `tensor_op` takes `out=` already. The other ops gain it here, and keep their types.
    _TAKING_OUT = """
        abs acosh add arange asinh atan atan2 bitwise_and bitwise_left_shift bitwise_or bitwise_right_shift bitwise_xor
        copysign cos digamma div empty eq erf erfc eye floor_divide fmod ge gt hypot i0 le lgamma linspace logical_not
        logspace lt maximum minimum mul ne neg normal ones rand randint randn randperm remainder sigmoid sin sinc sqrt
        sub tanh xlogy zeros
    """.split()  # noqa: SIM905
    _wrapped = {name: _with_out(getattr(ops, name)) for name in _TAKING_OUT}
    _wrapped |= {name: _numbers_first(_wrapped[name], 1, "alpha") for name in ("add", "sub")}
    globals().update({n: _wrapped[_own] for n in ops.__all__ if (_own := getattr(ops, n).__name__) in _wrapped})
    _names = {*(name for name in globals() if not name.startswith("_")), *_LAZY, *_LAZY_FUNCTIONS}
    # `import *` leaves out what needs an extra, and what would hide a builtin or another package.
    __all__ = sorted(_names - {"compile", "complex", "distributed", "onnx", "profile", "vision", "viz"})

    def __dir__() -> list[str]:
        return [*_names, *_SURROUNDINGS, *_importlib.import_module("._compat", __name__).__all__, "__version__"]

    def __getattr__(name: str) -> _typing.Any:
        if name in _LAZY or name in _SURROUNDINGS:
            return _importlib.import_module(f".{name}", __name__)
        if name in _LAZY_FUNCTIONS:
            return getattr(_importlib.import_module(f".{_LAZY_FUNCTIONS[name]}", __name__), name)
        if not name.startswith("_") and name in (compat := _importlib.import_module("._compat", __name__)).__all__:
            return getattr(compat, name)
        if name.startswith("_foreach_"):
            loops, op = _importlib.import_module(".ops._foreach", __name__), name.removeprefix("_foreach_")
            if op in loops.OPS:
                return globals().setdefault(name, loops.foreach(op))
        raise _unknown_name(__name__, name)
