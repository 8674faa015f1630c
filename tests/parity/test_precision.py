"""Autocast's dtypes, the scaler's sequence and fake quantization, beside PyTorch's on the CPU."""

import math

import pytest
import torch

import minigrad as mg

from ..support.helpers import assert_close, assert_equal, host, noise

# `x` is float32, `h` is in the block's dtype, and `F` is nn.functional. Both tensors are 4 x 4.
EXPRESSIONS = """
x @ x; x @ h; x @ x[0]; lib.mm(x, h); lib.bmm(x[None], h[None]); x[0].dot(x[1]); x.double() @ x.double()
x.long() @ x.long(); lib.addmm(x, x, x); lib.baddbmm(x[None], x[None], x[None]); lib.einsum("ij,jk->ik", x, h)
F.linear(x, x, x[0]); F.linear(h[None], x); F.linear(x, x[0]); F.linear(x, x, x[:1]); F.prelu(h, x[0])
F.conv1d(h[None], x[..., None], x[0]); F.conv2d(x[None, None], x[None, None])
F.conv_transpose1d(h[None], x[..., None], x[0]); F.conv_transpose2d(x[None, None], x[None, None], x[0, :1])
F.scaled_dot_product_attention(x[None], x[None], h[None]); F.scaled_dot_product_attention(x, x, x, x)
F.cross_entropy(h, labels); F.cross_entropy(h, labels, x[0].abs()); F.cross_entropy(h, h.abs()); F.nll_loss(h, labels)
F.mse_loss(h, h.T); F.l1_loss(h, x.T); F.smooth_l1_loss(h, h.T); F.huber_loss(h, h.T)
F.binary_cross_entropy(h.sigmoid(), x.sigmoid()); F.binary_cross_entropy_with_logits(h, h.sigmoid())
F.kl_div(h, h.abs(), reduction="batchmean"); F.mse_loss(x.double(), x.double().T)
F.layer_norm(h, (4,), x[0], x[1]); F.layer_norm(x, (4,)); F.group_norm(h, 2, x[0], x[1])
F.batch_norm(h, None, None, x[0], x[1], True); h.softmax(1); h.log_softmax(0); x.softmax(1)
h + x; h * 2; h.relu(); F.gelu(h); h.exp(); h ** 2; h.sum(); h.mean(); lib.cat([h, x]); lib.stack([h, x])
F.max_pool1d(h, 2); F.embedding(labels, x); x.clone().add_(h); lib.cdist(x, x + 1)
h.prod(0); lib.cdist(h, h + 1); h.trace(); h.cumsum(0); h.norm(); h.abs().log()
"""


@pytest.mark.parametrize("half", ["bfloat16", "float16"])
@pytest.mark.parametrize("expression", [part.strip() for part in EXPRESSIONS.strip().replace("\n", ";").split(";")])
def test_autocast_gives_the_same_dtypes_and_values(expression, half):
    def result(lib):
        x, dtype = lib.tensor(noise(4, 4), device="cpu").float(), getattr(lib, half)
        names = {"lib": lib, "F": lib.nn.functional, "x": x, "h": x.to(dtype), "labels": x.argmax(1)}
        with lib.autocast("cpu", dtype):
            return eval(expression, names)

    ours, theirs = result(mg), result(torch)
    assert str(ours.dtype) == str(theirs.dtype).replace("torch", "minigrad")
    assert_close(ours, theirs, 2 * mg.finfo(getattr(mg, half)).eps)


@pytest.mark.parametrize("settings", [(2.0**16, 2.0, 0.5, 2), (1000.1, 1.7, 0.3, 3), (2.0**126, 2.0, 0.5, 1)])
def test_the_scaler_follows_the_same_sequence(settings):
    def history(lib):
        weight = lib.tensor([0.5, -0.25], device="cpu", requires_grad=True)
        optimizer, scaler = lib.optim.SGD([weight], lr=0.1), lib.amp.GradScaler("cpu", *settings)
        for step, factor in enumerate([1, 1, 1, math.inf, 1, math.nan, math.inf, 1, 1, 1, 1, 1, 1, 1]):
            optimizer.zero_grad()
            scaler.scale((weight * weight * factor).sum()).backward()
            if step % 2:
                scaler.unscale_(optimizer)
            scaler.step(optimizer)
            scaler.update(48.0 if step == 11 else None)
            yield scaler.state_dict(), host(weight)
            if step == 7:
                state, scaler = scaler.state_dict(), lib.amp.GradScaler("cpu")
                scaler.load_state_dict(state)

    for (our_state, ours), (their_state, theirs) in zip(history(mg), history(torch), strict=True):
        assert our_state == their_state
        assert_close(ours, theirs)


def test_quantizing_per_channel():
    values, scales, zeros = 8 * noise(3, 200).astype("float32"), [0.03, 0.11, 0.5], [-100, 0, 9]
    x, t = mg.tensor(values, requires_grad=True), torch.tensor(values, requires_grad=True)
    ours = mg.quant.fake_quantize(x, mg.tensor(scales), mg.tensor(zeros), axis=0)
    theirs = torch.fake_quantize_per_channel_affine(t, torch.tensor(scales), torch.tensor(zeros).int(), 0, -128, 127)
    ours.square().sum().backward()
    theirs.square().sum().backward()
    assert_equal(ours, theirs)
    assert_equal(x.grad, t.grad)
