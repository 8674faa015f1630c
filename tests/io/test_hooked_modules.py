"""Whole modules keep their hooks in a file."""

import pytest

import minigrad as mg
from minigrad import nn
from tests.support.helpers import assert_close, leaf


def doubled(module, grad_input, grad_output):
    return (grad_input[0] * 2,)


@pytest.mark.parametrize("wrap", [nn.utils.weight_norm, nn.utils.spectral_norm])
def test_a_normalised_layer_with_a_backward_hook(wrap, tmp_path):
    layer, x = wrap(nn.Linear(2, 1)), leaf([1, 2], mg.float32)
    layer.register_full_backward_hook(doubled)
    mg.save(layer, tmp_path / "layer.pt")
    with mg.serialization.safe_globals([doubled]):
        mg.load(tmp_path / "layer.pt")(x).backward()
    assert_close(layer(x), x.grad[None] @ x / 2 + layer.bias)
