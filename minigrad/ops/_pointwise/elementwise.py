"""The elementwise family: broadcasting, PyTorch's dtype promotion, and every rule from partial derivatives."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import numpy as np

from ..._base import dtypes
from ..._base import dtypes as _dtypes
from ..._base.errors import DTypeError, type_name
from ..._core import OUT, Batched, Grads, Inputs, Needs, Op, TensorBase, dispatch, is_tensor
from ...backends._interface import Array, Backend, Formula
from .._arguments import broadcast
from .._conversion import cast, check_real
from .._creation import filled, number_for, tensor
from .._rules import all_aligned, total

if TYPE_CHECKING:
    from ..._tensor import Tensor

Operand: TypeAlias = "Tensor | complex"
# "float" turns integers into the default float; "number" refuses bool; "bits" floats, and "integer" both.
Domain: TypeAlias = Literal["any", "float", "number", "bits", "integer"]

_SLOTS = {"a": 0, "b": 1, "c": 2, "d": 3, "out": OUT}
_KIND = operator.attrgetter("_kind")
_INT64, _BOOL = np.dtype(np.int64), np.dtype(bool)


class Elementwise(Op):
    """A function of broadcast operands, which are called `a`, `b`, `c` and `d`.

    Each of `partials` gives one operand's gradient, as `lambda grad, ...`. Its other parameters name the operands,
    or `out`, that it reads, and only those are saved. An operand may be a Python number.

    Complex operands are refused unless `takes_complex`. For them, the NumPy function gives the values, and a partial
    that reads anything is the complex derivative: `jvp` uses it as it is, and `vjp` its conjugate.
    """

    formula: Formula
    keeps_layout = takes_cpu_scalars = True

    def __init__(
        self,
        name: str,
        numpy: Callable[..., Any],
        c: str | Callable[[], str],
        *partials: Callable[..., Tensor] | None,
        domain: Domain = "any",
        c_integer: str | None = None,
        predicate: bool = False,
        masks: int = 0,  # how many leading operands are bool conditions, which take no part in promotion
        scales: bool = False,  # beside halves, a 0-d `b` stays in float32, as a Python number does
        takes_complex: bool = False,
    ) -> None:
        self.takes_complex = takes_complex
        self.name, self.domain, self.masks, self.scales = name, domain, masks, scales
        self.formula = Formula(name, numpy, c, c_integer, predicate)
        self.differentiable = int(bool(partials))
        codes = [partial and partial.__code__ for partial in partials]
        reads = [[_SLOTS[n] for n in code.co_varnames[1 : code.co_argcount]] if code else [] for code in codes]
        self.rules = list(zip(partials, reads))
        self.reads = reads if any(reads) else ()  # so that `dispatch` does not look for something to save

    def forward(self, backend: Backend, *operands: Array | float) -> Array:
        x: Any = operands[self.masks]
        if type(x) is not backend.array_type:
            for x in operands[self.masks :]:
                if isinstance(x, backend.array_type):
                    break
        try:
            return backend.elementwise(self.formula, operands, x.dtype)
        except (ValueError, TypeError):
            broadcast(self.name, *[getattr(x, "shape", ()) for x in operands])
            for x in operands:
                if x is None:
                    as_operand(self.name, x, backend)
            if self.domain in ("bits", "integer"):
                raise self._refusal("floats", "convert them with .long() or .bool()") from None
            raise

    def vjp(self, grad: Tensor, inputs: Inputs, out: Any, needs: Needs) -> Grads:
        known = [*inputs, out]  # so that OUT, which is -1, finds `out`
        grads: list[Tensor | None] = []
        if conjugated := self.takes_complex and self.reads and grad._array.dtype.kind == "c":
            grad = grad.conj()
        for (partial, slots), needed in zip(self.rules, needs):
            if not (needed and partial):
                grads.append(None)
            elif len(slots) > 1:
                grads.append(partial(grad, *map(known.__getitem__, slots)))
            else:  # most partials, and a call without * is several times quicker
                grads.append(partial(grad, known[slots[0]]) if slots else partial(grad))
        return [x if x is None else x.conj() for x in grads] if conjugated else grads

    def jvp(self, tangents: Inputs, inputs: Inputs, out: Any) -> Any:
        pick, rules = [*inputs, out].__getitem__, zip(self.rules, tangents)
        return total(*[partial(t, *map(pick, slots)) for (partial, slots), t in rules if partial and t is not None])

    def batch(self, inputs: Inputs, batched: Batched) -> Any:
        out = dispatch(self, *all_aligned(inputs, batched))
        # A batch of 0-d float32 factors is no longer 0-d, and so would widen halves.
        return cast(out, inputs[0].dtype) if self.scales and is_tensor(inputs[0]) else out

    def promote(self, inputs: Inputs) -> Inputs:
        if self._takes_as_they_are(inputs):
            return inputs
        backend = next((x._backend for x in inputs if is_tensor(x)), None)
        if backend is None:
            return inputs
        operands = [as_operand(self.name, x, backend) for x in inputs]
        masks, operands = operands[: self.masks], operands[self.masks :]
        dtype = common_dtype(*operands)
        if dtype.is_complex:
            if not self.takes_complex:
                check_real(self.name, dtype)
        elif self.domain == "float" and not dtype.is_floating_point:
            dtype = _dtypes.get_default_dtype()
        elif self.domain in ("number", "integer") and dtype is _dtypes.bool:
            raise self._refusal("bool", "convert with .long() or .float(), or use ~, ^, & and |")
        elif self.formula.predicate and not dtype.is_floating_point and not all(map(is_tensor, operands)):
            dtype = dtype if all(is_tensor(x) or 0 <= x < 128 for x in operands) else _dtypes.int64  # so that it fits
        dtypes = [dtype] * len(operands)
        if self.scales and dtype.is_floating_point and dtype.itemsize == 2 and all(map(is_tensor, operands)):
            dtypes[1] = dtype if operands[1].ndim or operands[1].dtype is dtype else _dtypes.float32
        operands = [cast(x, to) if is_tensor(x) else number_for(self.name, x, to) for x, to in zip(operands, dtypes)]
        if not any(map(is_tensor, operands)):
            operands[0] = filled((), operands[0], dtype, backend)
        return masks + operands

    def _takes_as_they_are(self, inputs: Inputs) -> bool:
        """A quick look for the usual cases, over which the general rules would take longer than the op."""
        dtype, numbers = None, []
        for x in inputs[self.masks :]:
            if not isinstance(x, TensorBase):
                numbers.append(x)
            elif dtype is None:
                dtype = x._array.dtype
            elif x._array.dtype is not dtype:
                return False
        if dtype is _INT64 and self.domain != "float":
            return not numbers or all(map(_fits_int64, numbers))
        if dtype is _BOOL:
            return not numbers and self.domain in ("any", "bits")
        if dtype in _dtypes.NUMPY_FLOATS:  # beside a mask
            return not numbers or {int, float}.issuperset(map(type, numbers))
        return self.takes_complex and not numbers and dtype is not None and dtype.kind == "c"

    def _refusal(self, kind: str, way_out: str) -> DTypeError:
        return DTypeError(f"{self.name}: not defined for {kind} tensors; {way_out}")


def _fits_int64(x: Any) -> bool:
    return type(x) is int and -(1 << 63) <= x < 1 << 63


OPERAND_TYPES = (int, float, complex, np.generic, np.ndarray)  # besides Tensor


def as_operand(name: str, x: Any, backend: Backend) -> Any:
    """A tensor or a plain Python number, from one of those or from their NumPy counterparts."""
    if is_tensor(x) or type(x) in (int, float, bool, complex):
        return x
    if isinstance(x, np.ndarray):
        return tensor(x, device=backend.device)
    if isinstance(x, np.generic):
        return as_operand(name, x.item(), backend)
    if isinstance(x, int | float):
        return int(x) if isinstance(x, int) else float(x)
    raise TypeError(f"{name}: expected a Tensor or a number, got {type_name(x)}; wrap it with minigrad.tensor")


def common_dtype(*operands: Any) -> _dtypes.dtype:
    """PyTorch's promotion: tensors with axes decide; 0-d tensors, then numbers, count only if of a higher kind."""
    ranks: tuple[list[_dtypes.dtype], ...] = [], [], []
    for x in operands:
        if is_tensor(x):
            ranks[0 if x._array.ndim else 1].append(x.dtype)
        else:
            ranks[2].append(_dtypes.of_number(x))
    found = [functools.reduce(_dtypes.promote_types, rank) for rank in ranks if rank]
    dtype = max(found, key=_KIND)
    # The kind may come from a lower rank than the precision does.
    return next(d for d in found if d._differentiable).to_complex() if dtype.is_complex else dtype


def result_type(tensor1: Operand, tensor2: Operand) -> dtypes.dtype:
    """The dtype of `tensor1 + tensor2`."""
    return common_dtype(tensor1, tensor2)
