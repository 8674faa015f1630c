"""Every elementwise primitive, and a check that another path computes it as NumPy does."""

import functools
import gc
import importlib
import re

import numpy as np

import minigrad as mg
from minigrad._core import dispatch
from minigrad.ops._pointwise.elementwise import Elementwise

from .helpers import host
from .numpy_alone import numpy_alone


@functools.cache
def elementwise_ops():
    importlib.import_module("minigrad.nn.functional")
    return sorted(
        (x for x in gc.get_objects() if issubclass(type(x), Elementwise)), key=lambda x: (x.name, x.formula.c)
    )


def operand_count(op):
    return max("abcd".index(name) for name in re.findall(r"\b[abcd]\b", op.formula.c)) + 1


def on_floats():
    return [op for op in elementwise_ops() if op.domain not in ("bits", "integer")]


def extreme_operands(op, dtype):
    """Combinations of the values where formulas overflow, underflow or meet a pole. Their squares do so too."""
    limits = mg.finfo(dtype)
    sizes = [0, limits.tiny, limits.tiny**0.5 / 8, 0.5, 1, 3, 100, limits.max**0.5 * 8, limits.max, np.inf]
    values = np.array([*sizes, *np.negative(sizes), np.nan])
    picks = np.random.default_rng(0).integers(len(values), size=(operand_count(op), 5000))
    return [mg.tensor(values[row], dtype=dtype) > 0 if place < op.masks else mg.tensor(values[row], dtype=dtype)
            for place, row in enumerate(picks)]  # fmt: skip


def assert_like_small_pieces(op, operands, got):
    """NaN and inf in the same places, and the rest equal but for rounding."""
    pieces = zip(*[x.split(50) for x in operands])
    with numpy_alone():
        want = mg.cat([dispatch(op, *piece) for piece in pieces])
    assert got.dtype is want.dtype
    limits = mg.finfo(operands[-1].dtype)
    got, want = host(got).astype(float), host(want).astype(float)
    rounding = limits.eps * (32 if limits.bits > 16 else 1)
    cancels = op.name.startswith("gelu")  # 1 + erf, in the tail
    floor = limits.tiny + cancels * limits.eps * np.minimum(np.abs(np.nan_to_num(host(operands[0]).astype(float))), 8)
    wrong = ~np.isclose(got, want, rtol=rounding, atol=floor, equal_nan=True)
    assert [([float(x[i]) for x in operands], got[i], want[i]) for i in np.flatnonzero(wrong)[:8].tolist()] == []
