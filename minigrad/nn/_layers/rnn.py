"""Recurrent layers and their cells. A state is a list: [h], or for the LSTM [h, c]."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

from ..._base.caller import warn
from ..._base.errors import DTypeError, ShapeError, mismatch
from ..._core import is_tensor, modes
from ..._tensor import Tensor
from ...ops import cat, stack
from ...ops._declare import cast_float
from ...ops._matmul.products import linear
from ...ops._rnn import gru, lstm, rnn
from .. import functional as F
from .. import init
from .._arguments import check_choice
from .._module import Module
from ..functional import _activation
from ..utils.rnn import PackedSequence
from . import Device, DType, new_parameter, settings

HiddenState = list[Tensor]
_GATES = {"RNN_TANH": 1, "RNN_RELU": 1, "GRU": 3, "LSTM": 4}


class _Weights(NamedTuple):
    """The parameters of a cell, or of one direction of one layer."""

    weight_ih: Tensor
    weight_hh: Tensor
    bias_ih: Any
    bias_hh: Any
    weight_hr: Any  # an LSTM's projection of h


def _project(mode: str, x: Tensor, weights: _Weights) -> Tensor:
    """The input's share of the gates, for every step at once. A GRU's reset gate scales `bias_hh`, so that waits."""
    apart = mode == "GRU" or weights.bias_ih is None
    return linear(x, weights.weight_ih, weights.bias_ih if apart else weights.bias_ih + weights.bias_hh)


def _unroll(mode: str, gates: Tensor, state: HiddenState, weights: _Weights) -> tuple[Tensor, HiddenState]:
    """Every h of (T, B, gates), and the last state."""
    h, *rest = state
    if mode == "GRU":
        hs = gru(gates, weights.weight_hh, weights.bias_hh, h)
        return hs.clone(), [hs[-1]]  # backward reads `hs`, and PyTorch lets this result be changed in place
    if mode != "LSTM":
        hs = rnn(gates, weights.weight_hh, h.clone(), mode == "RNN_RELU")
        return hs.clone(), [hs[-1].clone()]
    if weights.weight_hr is None:
        hs, c = lstm(gates, weights.weight_hh, h, *rest)
        return hs, [hs[-1], c]
    steps = []
    for step in gates.unbind():
        keep_new, keep_old, new, show = (step + linear(h, weights.weight_hh)).chunk(4, 1)
        rest = [keep_old.sigmoid() * rest[0] + keep_new.sigmoid() * new.tanh()]
        steps.append(h := linear(show.sigmoid() * rest[0].tanh(), weights.weight_hr))
    return stack(steps), [h, *rest]


def _sweep(
    mode: str, gates: Tensor, state: HiddenState, weights: _Weights, reverse: bool
) -> tuple[Tensor, HiddenState]:
    hs, state = _unroll(mode, gates.flip(0) if reverse else gates, state, weights)
    return hs.flip(0) if reverse else hs, state


def _sweep_packed(
    mode: str, gates: Tensor, state: HiddenState, weights: _Weights, reverse: bool, batch_sizes: list[int]
) -> tuple[Tensor, HiddenState]:
    """Each run of steps with one batch size is a plain sweep, in which the shorter sequences keep their state."""
    runs = [(len(list(steps)), size) for size, steps in itertools.groupby(batch_sizes)]
    order, outs = -1 if reverse else 1, []
    for run, part in list(zip(runs, gates.split([steps * size for steps, size in runs])))[::order]:
        hs, active = _sweep(mode, part.unflatten(0, run), [x[: run[1]] for x in state], weights, reverse)
        state = [cat([new, old[run[1] :]]) for new, old in zip(active, state)]
        outs.append(hs.flatten(0, 1))
    return cat(outs[::order]), state


class _Recurrent(Module):
    """What layers and cells share."""

    mode: str

    def __init__(self, mode: str, input_size: int, hidden_size: int, bias: bool) -> None:
        super().__init__()
        self.mode, self.input_size, self.hidden_size, self.bias = mode, input_size, hidden_size, bias

    def _add_weights(self, suffix: str, gates: int, inputs: int, proj_size: int, device: Device, dtype: DType) -> None:
        rows = gates * self.hidden_size
        bias = (rows,) if self.bias else None
        projection = (proj_size, self.hidden_size) if proj_size else None
        shapes = (rows, inputs), (rows, proj_size or self.hidden_size), bias, bias, projection
        for name, shape in zip(_Weights._fields, shapes):
            self.register_parameter(name + suffix, new_parameter(shape, device, dtype))

    def _weights(self, suffix: str) -> _Weights:
        return _Weights(*[getattr(self, name + suffix) for name in _Weights._fields])

    def reset_parameters(self) -> None:
        """Draw every parameter uniformly from within `hidden_size ** -0.5`."""
        bound = max(self.hidden_size, 1) ** -0.5
        for parameter in self.parameters():
            init.uniform_(parameter, -bound, bound)

    def _check_input(self, x: Tensor, ranks: Sequence[int], layout: str) -> None:
        if x._array.ndim not in ranks or x._array.shape[-1] != self.input_size:
            found = f", where {mismatch(x.shape, (..., self.input_size))}" * (x.ndim in ranks)
            raise ShapeError(
                f"{type(self).__name__}: expected ({layout}, {self.input_size}), perhaps without N, "
                f"got shape {x.shape}{found}"
            )

    def _first_state(self, hx: Any, x: Tensor, leading: Sequence[int], h_size: int) -> HiddenState:
        name, sizes = type(self).__name__, [h_size, self.hidden_size] if self.mode == "LSTM" else [h_size]
        shapes = [(*leading, size) for size in sizes]
        if hx is None:
            return [cast_float(x.new_zeros(shape), modes.autocast) for shape in shapes]
        state = list(hx) if isinstance(hx, tuple | list) else [hx]
        if len(state) != len(shapes) or not all(map(is_tensor, state)):
            raise TypeError(f"{name}: the state must be {'a pair of tensors, (h, c)' if shapes[1:] else 'one tensor'}")
        if modes.autocast:
            x, *state = [cast_float(part, modes.autocast) for part in (x, *state)]
        for part, shape in zip(state, shapes):
            if part._array.shape != shape:
                raise ShapeError(
                    f"{name}: for this input the state must have shape {shape}, got {part.shape}, "
                    f"where {mismatch(part.shape, shape)}"
                )
            if part._array.dtype != x._array.dtype:
                raise DTypeError(f"{name}: the input is {x.dtype} but the state is {part.dtype}; use .to(dtype)")
        return state


def _plain_mode(name: str, nonlinearity: str) -> str:
    check_choice(name, "nonlinearity", nonlinearity, ("tanh", "relu"))
    return f"RNN_{nonlinearity.upper()}"


class RNNCellBase(_Recurrent):
    """The parameters of a cell with `num_chunks` gates."""

    _mode = ""

    def __init__(
        self, input_size: int, hidden_size: int, bias: bool, num_chunks: int, device: Device = None, dtype: DType = None
    ) -> None:
        super().__init__(self._mode, input_size, hidden_size, bias)
        self._add_weights("", num_chunks, input_size, 0, device, dtype)
        self.reset_parameters()

    def extra_repr(self) -> str:
        return f"{self.input_size}, {self.hidden_size}, {settings(self, bias=True)}".removesuffix(", ")


class _Cell(RNNCellBase):
    def __init__(
        self, input_size: int, hidden_size: int, bias: bool = True, device: Device = None, dtype: DType = None
    ) -> None:
        super().__init__(input_size, hidden_size, bias, _GATES[self._mode], device, dtype)

    def forward(self, input: Tensor, hx: Any = None) -> Any:
        """The next state, from (N, input_size) and the last one, which defaults to zeros."""
        self._check_input(input, (1, 2), "N")
        leading = input._array.shape[:-1]
        state, weights = self._first_state(hx, input, leading, self.hidden_size), self._weights("")
        if self.mode.startswith("RNN"):
            gates = linear(input, weights.weight_ih, weights.bias_ih) + linear(
                state[0], weights.weight_hh, weights.bias_hh
            )
            return (gates.relu() if self.mode == "RNN_RELU" else gates.tanh()).clone()
        state = state if leading else [x.unsqueeze(0) for x in state]
        gates = _project(self.mode, input, weights).reshape(1, leading[0] if leading else 1, len(weights.weight_hh))
        if self.mode == "GRU":
            hs = gru(gates, weights.weight_hh, weights.bias_hh, state[0])
        else:
            hs, c = lstm(gates, weights.weight_hh, *state)
        h = hs.reshape(*leading, self.hidden_size).clone()  # backward reads h, which the caller may change in place
        return h if self.mode == "GRU" else (h, c if leading else c.squeeze(0))


class RNNCell(_Cell):
    """One step of `RNN`."""

    _mode = "RNN_TANH"

    def __init__(
        self, input_size: int, hidden_size: int, bias: bool = True, nonlinearity: str = "tanh", device: Device = None,
        dtype: DType = None,
    ) -> None:  # fmt: skip
        super().__init__(input_size, hidden_size, bias, device, dtype)
        self.mode, self.nonlinearity = _plain_mode("RNNCell", nonlinearity), nonlinearity

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, {settings(self, nonlinearity='tanh')}".removesuffix(", ")


class GRUCell(_Cell):
    """One step of `GRU`."""

    _mode = "GRU"


class LSTMCell(_Cell):
    """One step of `LSTM`. The state is a pair, (h, c)."""

    _mode = "LSTM"


class RNNBase(_Recurrent):
    """Layers of recurrent units. `mode` is "RNN_TANH", "RNN_RELU", "GRU" or "LSTM"."""

    _unread: ClassVar[Mapping[str, str]] = {
        **Module._unread,
        **dict.fromkeys(["check_input", "check_hidden_size", "check_forward_args"], "check in forward"),
        **dict.fromkeys(["get_expected_hidden_size", "get_expected_cell_size", "permute_hidden"], "override forward"),
    }

    def __init__(
        self, mode: str, input_size: int, hidden_size: int, num_layers: int = 1, bias: bool = True,
        batch_first: bool = False, dropout: float = 0.0, bidirectional: bool = False, proj_size: int = 0,
        device: Device = None, dtype: DType = None,
    ) -> None:  # fmt: skip
        super().__init__(mode, input_size, hidden_size, bias)
        name = type(self).__name__
        check_choice(name, "mode", mode, _GATES)
        if min(input_size, hidden_size, num_layers) < 1:
            raise ValueError(f"{name}: sizes and layers must be positive, got {input_size, hidden_size, num_layers}")
        if proj_size and (self.mode != "LSTM" or not 0 < proj_size < hidden_size):
            raise ValueError(f"{name}: proj_size is only for an LSTM, and must be below hidden_size; got {proj_size}")
        _activation.check_probability(name, dropout)
        if dropout and num_layers == 1:
            warn(f"{name}: dropout acts between layers, so with num_layers=1 it does nothing")
        self.num_layers, self.batch_first, self.dropout = num_layers, batch_first, float(dropout)
        self.bidirectional, self.proj_size = bidirectional, proj_size
        directions = ["", "_reverse"] if bidirectional else [""]
        self._suffixes = [[f"_l{layer}{direction}" for direction in directions] for layer in range(num_layers)]
        for layer, suffixes in enumerate(self._suffixes):
            inputs = (proj_size or hidden_size) * len(directions) if layer else input_size
            for suffix in suffixes:
                self._add_weights(suffix, _GATES[mode], inputs, proj_size, device, dtype)
        self.reset_parameters()

    @property
    def all_weights(self) -> list[list[Tensor]]:
        """The parameters of each direction of each layer."""
        return [[x for x in self._weights(suffix) if x is not None] for suffix in itertools.chain(*self._suffixes)]

    @property
    def _all_weights(self) -> list[list[str]]:
        """Their names. Code that rewrites the weights, as weight dropout does, looks for this and the next."""
        groups = [[part + suffix for part in _Weights._fields] for suffix in itertools.chain(*self._suffixes)]
        return [[name for name in group if getattr(self, name, name) is not None] for group in groups]

    @property
    def _flat_weights_names(self) -> list[str]:
        return [*itertools.chain(*self._all_weights)]

    def flatten_parameters(self) -> None:
        """A hint about memory layout, which minigrad does not need."""

    def forward(self, input: Any, hx: Any = None) -> tuple[Any, Any]:
        """The last layer's h at every step, and the last state, whose parts are (layers * directions, N, size)."""
        sweeps, h_size = self.num_layers * (1 + self.bidirectional), self.proj_size or self.hidden_size
        if isinstance(input, PackedSequence):
            self._check_input(input.data, [2], "steps")
            batch_sizes = input.batch_sizes.tolist()
            state = self._first_state(hx, input.data, (sweeps, batch_sizes[0]), h_size)
            out, state = self._through_layers(input.data, _reordered(state, input.sorted_indices), batch_sizes)
            out, state = input._replace(data=out), _reordered(state, input.unsorted_indices)  # type: ignore[assignment]
        else:
            self._check_input(input, (2, 3), "N, T" if self.batch_first else "T, N")
            x = input.unsqueeze(1) if input.ndim == 2 else input.transpose(0, 1) if self.batch_first else input
            if not len(x):
                raise ShapeError(f"{type(self).__name__}: the input of shape {input.shape} has no steps")
            if input.ndim == 2:
                state = [part.unsqueeze(1) for part in self._first_state(hx, x, [sweeps], h_size)]
                out, state = self._through_layers(x, state)
                out, state = out.squeeze(1), [part.squeeze(1) for part in state]
            else:
                out, state = self._through_layers(x, self._first_state(hx, x, (sweeps, x.shape[1]), h_size))
                out = out.transpose(0, 1) if self.batch_first else out
        return out, tuple(state) if self.mode == "LSTM" else state[0]

    def _through_layers(
        self, x: Tensor, first: HiddenState, batch_sizes: list[int] | None = None
    ) -> tuple[Tensor, HiddenState]:
        last: list[HiddenState] = []
        for layer, suffixes in enumerate(self._suffixes):
            x, outs = F.dropout(x, self.dropout if layer else 0, self.training), []
            for reverse, suffix in enumerate(suffixes):
                weights = self._weights(suffix)
                work = self.mode, _project(self.mode, x, weights), [s[len(last)] for s in first], weights, bool(reverse)
                out, state = _sweep(*work) if batch_sizes is None else _sweep_packed(*work, batch_sizes)
                outs.append(out)
                last.append(state)
            x = cat(outs, -1) if self.bidirectional else outs[0]
        return x, [stack(parts) for parts in zip(*last)]

    def extra_repr(self) -> str:
        shown = settings(self, proj_size=0, num_layers=1, bias=True, batch_first=False, dropout=0, bidirectional=False)
        return f"{self.input_size}, {self.hidden_size}, {shown}".removesuffix(", ")


def _reordered(state: HiddenState, order: Tensor | None) -> HiddenState:
    return state if order is None else [part.index_select(1, order) for part in state]


class _Stacked(RNNBase):
    _mode: ClassVar[str]

    def __init__(
        self, input_size: int, hidden_size: int, num_layers: int = 1, bias: bool = True, batch_first: bool = False,
        dropout: float = 0.0, bidirectional: bool = False, proj_size: int = 0, device: Device = None,
        dtype: DType = None,
    ) -> None:  # fmt: skip
        layout = num_layers, bias, batch_first, dropout, bidirectional, proj_size
        super().__init__(self._mode, input_size, hidden_size, *layout, device, dtype)


class RNN(_Stacked):
    """Elman's network over (T, N, input_size): `h = nonlinearity(linear(x) + linear(h))`."""

    _mode = "RNN_TANH"

    def __init__(
        self, input_size: int, hidden_size: int, num_layers: int = 1, nonlinearity: str = "tanh", bias: bool = True,
        batch_first: bool = False, dropout: float = 0.0, bidirectional: bool = False, device: Device = None,
        dtype: DType = None,
    ) -> None:  # fmt: skip
        super().__init__(
            input_size, hidden_size, num_layers, bias, batch_first, dropout, bidirectional, device=device, dtype=dtype
        )
        self.mode, self.nonlinearity = _plain_mode("RNN", nonlinearity), nonlinearity


class GRU(_Stacked):
    """Gated recurrent units over (T, N, input_size). The gates' order is reset, update, new."""

    _mode = "GRU"


class LSTM(_Stacked):
    """Long short-term memory over (T, N, input_size). Its state is (h, c), its gates input, forget, cell, output."""

    _mode = "LSTM"
