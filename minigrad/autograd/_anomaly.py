"""Finds the op that first makes a NaN or an infinity, and the line that overwrites a saved tensor."""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Sequence
from contextlib import ContextDecorator
from typing import Any, NamedTuple, Self

import numpy as np

from .._base.dtypes import BY_NUMPY
from .._base.errors import AnomalyError
from .._base.interrupts import always_runs, made_for_with
from .._core import Inputs, Node, Op, is_tensor, modes, wrap
from .._core.places import Locator, add_line, here
from .._core.tracers import untraced
from ..backends._complex import as_pairs
from ..backends._interface import Array, Backend
from ..ops._pointwise.elementwise import Elementwise

_WRITES_KEPT = 16  # for each tensor. Parameters are written at every step, for as long as the mode is on.


class _Values(NamedTuple):
    """The extremes of an operand or a result, both NaN if it holds one."""

    low: float
    high: float
    text: str

    @property
    def fault(self) -> str:
        return "NaN" if math.isnan(self.high) else "inf" if self.high == math.inf else "-inf" * (self.low == -math.inf)


def _extremes(backend: Backend, array: Array) -> list[float]:
    axes = tuple(range(array.ndim))
    ends = [backend.reduce(name, array, axes, True) if axes else array for name in ("min", "max")]
    return [float(backend.to_host(end).item()) for end in ends]


def _of_tensor(x: Any) -> _Values:
    array, backend = untraced(x)._array, x._backend
    dtype = BY_NUMPY[array.dtype]
    text = f"{dtype._name} {array.shape}"
    if not (dtype._differentiable and array.size):
        return _Values(0, 0, text)
    low, high = backend.run(_extremes, as_pairs(array) if dtype.is_complex else array)
    values = "with NaN" if math.isnan(high) else f"all {low:.4g}" if low == high else f"from {low:.4g} to {high:.4g}"
    return _Values(low, high, f"{text} {values}")


def _values(items: Sequence[Any]) -> list[_Values]:
    return [
        _of_tensor(x) if is_tensor(x) else _Values(float(x), float(x), f"{x:.4g}")
        for x in items if is_tensor(x) or isinstance(x, int | float)
    ]  # fmt: skip


def _listing(title: str, values: Sequence[_Values]) -> str:
    texts = [value.text for value in values[:6]] + ["..."] * (len(values) > 6)
    return f"\n  {title}: {'; '.join(texts)}" if values else ""


def _tensors(result: Any) -> list[Any]:
    return [x for x in (result if isinstance(result, tuple) else [result]) if x is not None]


def _new_in_elements(inputs: Inputs, out: Any) -> str:
    """What an elementwise op made anew, element by element: a mask in one place excuses no overflow in another."""
    arrays = [np.asarray(x._backend.to_host(x._array) if is_tensor(x) else x) for x in (out, *inputs)]
    arrays = [np.maximum(abs(x.real), abs(x.imag)) if x.dtype.kind == "c" else x for x in arrays]
    result, *operands = [np.asarray(x, np.float64) for x in arrays]
    new = np.isnan(result)
    for operand in operands:
        new = new & ~np.isnan(operand)
    if new.any():
        return "NaN"
    new = np.isinf(result)
    for operand in operands:
        new = new & np.isfinite(operand)
    return str(result[new].max()) if new.any() else ""


class _Detector(Locator):
    def __init__(self, check_nan: bool) -> None:
        self.check_nan = check_nan
        self.made: list[weakref.ref[Any]] | None = None  # the results so far of the backward rule that is running

    def op(self, proceed: Callable[[], Any], op: Op, inputs: Inputs) -> Any:
        # An op with no tensor operand was asked for its values, as by `full(shape, -inf)` or `empty`.
        checked = self.check_nan and self.made is None and not op.is_view and any(map(is_tensor, inputs))
        before = _values(inputs) if checked and op.writes else None
        result = proceed()
        if op.writes:
            write = op.name, here()
            for x in inputs[: op.writes]:
                x._version.writes = (*x._version.writes[1 - _WRITES_KEPT :], (x._version.count, *write))
        if self.made is not None:
            self.made += map(weakref.ref, _tensors(result))
        elif checked:
            self.check(op, inputs, inputs[: op.writes] or _tensors(result), before)
        return result

    def check(self, op: Op, inputs: Inputs, outs: Sequence[Any], operands: list[_Values] | None) -> None:
        """Raise if the results hold a NaN or an infinity that the op was not given."""
        faults = [value.fault for value in _values(outs) if value.fault]
        if not faults:
            return
        operands = operands or _values(inputs)
        if isinstance(op, Elementwise):
            new = _new_in_elements(inputs, outs[0])
        else:
            settings = _values(list(vars(op).values()))  # such as the -inf that pads a window
            given = {value.fault for value in operands + settings} - {""}
            new = "" if "NaN" in given else "NaN" if "NaN" in faults else "" if given else faults[0]
        if new:
            raise AnomalyError(f"detect_anomaly: {op.name} created {new}{_listing('inputs', operands)}\n  {here()}")

    def backward(self, proceed: Callable[[], Any], node: Node) -> Any:
        saved, outer = node.saved, self.made
        made: list[weakref.ref[Any]] = []
        self.made = made
        try:
            result = proceed()
        except Exception as error:
            if outer is None and (place := getattr(node, "place", None)):
                add_line(error, f"{node.name()} was recorded {place}")
            raise
        finally:
            self.made = outer
        if outer is not None:  # a rule that walks a graph of its own is judged as a whole
            outer += made
        elif self.check_nan:
            # What the rule made and is still alive are the gradients that it passed on. A NaN that it masked is gone.
            faults = [value.fault for value in _values([reference() for reference in made]) if value.fault]
            if faults:
                raise self.refusal(node, faults[0], saved if isinstance(saved, list) else [])
        return result

    def refusal(self, node: Node, fault: str, saved: Sequence[Any]) -> AnomalyError:
        """The error for a gradient that is not finite."""
        assert node.op is not None
        values = [_of_tensor(wrap(array, backend)) for _, array, backend, version, _ in saved if version is not None]
        message = f"detect_anomaly: the gradient of {node.op.name} has {fault} in the backward pass"
        message += _listing("it saved", values)
        if any(value.fault == "NaN" for value in values):
            message += "\n  the NaN was there in the forward pass already: look at the data and the parameters"
        place = getattr(node, "place", None) or "before the mode was on; run the forward pass in it to see the line"
        return AnomalyError(f"{message}\n  {node.name()} was recorded {place}")


def _switch(detector: _Detector | None) -> _Detector | None:
    """Make this the thread's one detector, and return the one before."""
    before = next((mode for mode in modes.dispatch_modes if isinstance(mode, _Detector)), None)
    try:
        if before:
            before.__exit__()
        if detector:
            detector.__enter__()
    except KeyboardInterrupt:
        _switch(before)
        raise
    return before


class detect_anomaly(ContextDecorator):
    """Within this block, raise an `AnomalyError` at the first NaN or infinity that an op creates, forward or backward.

    One that is asked for, as by `masked_fill(mask, -inf)`, is not an anomaly. Errors in backward also tell the line
    that ran the op, and the line that overwrote a saved tensor; `check_nan=False` keeps only that. It is slow.
    """

    def __init__(self, check_nan: bool = True) -> None:
        self._check_nan = check_nan
        self._before: list[_Detector | None] = []

    def _recreate_cm(self) -> Self:
        return type(self)(self._check_nan)  # a decorated function may run in several threads

    def __enter__(self) -> None:
        self._before += [_switch(_Detector(self._check_nan))]

    @always_runs
    def __exit__(self, *exception: object) -> None:
        _switch(self._before[-1])
        del self._before[-1]


class set_detect_anomaly:
    """Turn `detect_anomaly` on or off for this thread: from now on, or for one `with` block."""

    def __init__(self, mode: bool, check_nan: bool = True) -> None:
        if not isinstance(mode, bool):
            raise TypeError(f"set_detect_anomaly: the mode must be True or False, got {type(mode).__name__}")
        self._detector, self._waits = _Detector(check_nan) if mode else None, made_for_with()
        if not self._waits:
            self._before = _switch(self._detector)

    def __enter__(self) -> None:
        if self._waits:
            self._before = _switch(self._detector)

    @always_runs
    def __exit__(self, *exception: object) -> None:
        _switch(self._before)


def is_anomaly_enabled() -> bool:
    """Whether this thread is in `detect_anomaly`."""
    return any(isinstance(mode, _Detector) for mode in modes.dispatch_modes)
