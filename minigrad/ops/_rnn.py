"""The recurrent layers' time loops. `nn` checks the shapes and projects the inputs, all steps at once."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from .._core import OUT, Grads, Inputs, Needs, dispatch
from ..backends import _kernels as kernels
from ._creation import zeros_like
from ._declare import tensor_op, to_half
from ._fused import Fused
from ._matmul.products import MatMul, linear
from ._shape.join import cat, stack

if TYPE_CHECKING:
    from .._tensor import Tensor


def _weight_grad(grad_gates: Tensor, h0: Tensor, hs: Tensor) -> Tensor:
    earlier = cat([h0[None], hs[:-1]]) if len(hs) > 1 else h0[None]
    return dispatch(MatMul(True, False), grad_gates.flatten(0, 1), earlier.flatten(0, 1))


class Lstm(Fused):
    """(gates, weight, h0, c0): every h and the last c. The kernel adds every c and the activated gates."""

    kernel, backward_kernel = kernels.lstm, kernels.lstm_backward
    reads = ((0, 1, 2, 3, OUT, OUT - 2, OUT - 3),) * 4
    differentiable = 2
    floats = 4

    def decompose(self, gates: Tensor, weight: Tensor, h: Tensor, c: Tensor) -> tuple[Tensor, Tensor]:
        hs = []
        for step in gates.unbind():
            keep_new, keep_old, new, show = (step + linear(h, weight)).chunk(4, 1)
            c = keep_old.sigmoid() * c + keep_new.sigmoid() * new.tanh()
            hs.append(h := show.sigmoid() * c.tanh())
        return stack(hs), c

    def vjp(self, grad: Any, inputs: Inputs, out: Any, needs: Needs) -> Grads:
        (_, weight, h0, c0), (hs, _, cs, activated) = inputs, out
        grad_hs, grad_c = (zeros_like(x) if g is None else g for g, x in zip(grad, (hs, c0)))
        grad_gates, grad_h0, grad_c0 = self.backward(grad_hs, grad_c, weight, c0, cs, activated)
        return grad_gates, _weight_grad(grad_gates, h0, hs) if needs[1] else None, grad_h0, grad_c0


class Gru(Fused):
    """(gates, weight, bias, h0): every h. The kernel adds the activated gates."""

    kernel, backward_kernel = kernels.gru, kernels.gru_backward
    reads = ((0, 1, 2, 3, OUT, OUT - 1),) * 4
    floats = 4

    def decompose(self, gates: Tensor, weight: Tensor, bias: Tensor | None, h: Tensor) -> tuple[Tensor]:
        hs = []
        for step in gates.unbind():
            (x_reset, x_keep, x_new), (h_reset, h_keep, h_new) = step.chunk(3, 1), linear(h, weight, bias).chunk(3, 1)
            new = (x_new + (x_reset + h_reset).sigmoid() * h_new).tanh()
            hs.append(h := new + (x_keep + h_keep).sigmoid() * (h - new))
        return (stack(hs),)

    def vjp(self, grad: Tensor, inputs: Inputs, out: Any, needs: Needs) -> Grads:
        (_, weight, _, h0), (hs, activated) = inputs, out
        grad_gates, grad_hidden, grad_h0 = self.backward(grad, weight, h0, hs, activated)
        return grad_gates, _weight_grad(grad_hidden, h0, hs) if needs[1] else None, grad_hidden, grad_h0


class Rnn(Fused):
    """(gates, weight, h0): every h, through ReLU or else tanh."""

    relu: bool
    kernel, backward_kernel = kernels.rnn, kernels.rnn_backward
    reads = ((0, 1, 2, OUT),) * 3

    def decompose(self, gates: Tensor, weight: Tensor, h: Tensor) -> Tensor:
        hs = []
        for step in gates.unbind():
            step = step + linear(h, weight)
            hs.append(h := step.relu() if self.relu else step.tanh())
        return stack(hs)

    def vjp(self, grad: Tensor, inputs: Inputs, out: Any, needs: Needs) -> Grads:
        grad_gates, grad_h0 = self.backward(grad, inputs[1], out)
        return grad_gates, _weight_grad(grad_gates, inputs[2], out) if needs[1] else None, grad_h0


@tensor_op(autocast=to_half)
def rnn(gates: Tensor, weight_hh: Tensor, h0: Tensor, relu: bool) -> Tensor:
    """(T, B, H) projected inputs with both biases, (H, H) and (B, H) to every h."""
    return dispatch(Rnn(relu), gates, weight_hh, h0)


@tensor_op(autocast=to_half)
def lstm(gates: Tensor, weight_hh: Tensor, h0: Tensor, c0: Tensor) -> tuple[Tensor, Tensor]:
    """(T, B, 4H) projected inputs with both biases, (4H, H), (B, H) and (B, H) to every h and the last c."""
    return dispatch(Lstm(), gates, weight_hh, h0, c0)[:2]


@tensor_op(autocast=to_half)
def gru(gates: Tensor, weight_hh: Tensor, bias_hh: Tensor | None, h0: Tensor) -> Tensor:
    """(T, B, 3H) projected inputs with their bias, (3H, H), (3H,) and (B, H) to every h."""
    return dispatch(Gru(), gates, weight_hh, bias_hh, h0)[0]
