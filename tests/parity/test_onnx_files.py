"""Files as users bring them: exported by PyTorch, then run and trained here."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

pytest.importorskip("onnx")

import minigrad as mg
import minigrad.onnx

from ..support.helpers import assert_close, noise

pytestmark = pytest.mark.filterwarnings("ignore")  # the exporter's


class Net(nn.Module):
    def __init__(self, forward, **layers):
        super().__init__()
        self.function, self.layers = forward, nn.ModuleDict(layers)

    def forward(self, x):
        return self.function(x, **self.layers)


def cnn():
    return nn.Sequential(
        nn.Conv2d(3, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(3, 2, 1, ceil_mode=True),
        nn.Conv2d(4, 4, 3, padding="same", groups=4, padding_mode="reflect"), nn.Hardswish(), nn.AvgPool2d(2),
        nn.PReLU(4), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(), nn.Linear(4, 1),
    )  # fmt: skip


def unet():
    def forward(x, down, norm, up, instance, shuffle):
        small = F.silu(norm(down(x)))
        parts = up(small), F.interpolate(small, scale_factor=2), F.interpolate(small, x.shape[2:], mode="bilinear")
        return shuffle(F.leaky_relu(instance(torch.cat(parts, 1))))

    return Net(
        forward, down=nn.Conv2d(3, 4, 3, 2, 1), norm=nn.GroupNorm(2, 4), up=nn.ConvTranspose2d(4, 4, 3, 2, 1, 1),
        instance=nn.InstanceNorm2d(12, affine=True), shuffle=nn.PixelShuffle(2),
    )  # fmt: skip


def recurrent():
    def forward(x, lstm, gru, rnn):
        return rnn(gru(lstm(x)[0])[0])[0][:, -1].log_softmax(-1)

    lstm = nn.LSTM(8, 4, 2, batch_first=True, bidirectional=True)
    return Net(forward, lstm=lstm, gru=nn.GRU(8, 5, batch_first=True), rnn=nn.RNN(5, 3, batch_first=True))


def transformer():
    def forward(x, block, head):
        mask = torch.arange(x.shape[1])[:, None] < torch.arange(x.shape[1])
        return F.normalize(head(block(x, mask)).mean(1))

    block = nn.TransformerEncoderLayer(8, 2, 16, activation="gelu", batch_first=True)
    return Net(forward, block=block, head=nn.Linear(8, 3))


def viewed():
    return Net(lambda x, conv, fc: fc(conv(x).view(x.size(0), -1)), conv=nn.Conv2d(3, 2, 3), fc=nn.Linear(72, 2))


def exported(model, x, path, **options):
    torch.onnx.export(model, (x,), path, input_names=["x"], dynamo=False, do_constant_folding=False, **options)
    return mg.onnx.load(path)


def batch(*shape):
    return torch.tensor(noise(*shape), dtype=torch.float32)


@pytest.mark.parametrize(
    ("make", "shape", "opset", "dynamic"),
    [
        *[(cnn, (3, 8, 8), opset, opset != 17) for opset in (11, 17, 20)],
        *[(unet, (3, 8, 8), opset, True) for opset in (11, 18)],
        *[(recurrent, (5, 8), opset, True) for opset in (11, 17)],
        *[(transformer, (5, 8), opset, True) for opset in (14, 20)],
        (viewed, (3, 8, 8), 17, False),
    ],
)
def test_outputs_and_gradients_match_at_another_batch_size(make, shape, opset, dynamic, tmp_path):
    torch.manual_seed(0)
    theirs = make().eval()
    axes = {"x": {0: "batch"}} if dynamic else None
    ours = exported(theirs, batch(1, *shape), tmp_path / "m.onnx", opset_version=opset, dynamic_axes=axes)
    x = batch(3, *shape)
    want, got = theirs(x), ours(mg.tensor(x.numpy()))
    assert_close(got, want, 1e-5)
    seed = noise(*want.shape).astype(np.float32)
    want.backward(torch.tensor(seed))
    got.backward(mg.tensor(seed))
    assert dict(ours.named_parameters()).keys() == dict(theirs.named_parameters()).keys()
    for name, parameter in theirs.named_parameters():
        assert_close(ours.get_parameter(name).grad, parameter.grad, 1e-4)


@pytest.mark.parametrize("opset", [13, 17])
def test_a_file_exported_for_training_follows_train_and_eval(opset, tmp_path):
    theirs = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Dropout(0.5))
    mode = torch.onnx.TrainingMode.TRAINING
    ours = exported(theirs, batch(50, 3), tmp_path / "m.onnx", opset_version=opset, training=mode)
    theirs.load_state_dict({k: torch.tensor(v.cpu().numpy()) for k, v in ours.state_dict().items()}, strict=False)
    x = batch(50, 3) + 1
    got, want = ours(mg.tensor(x.numpy())), theirs[:2](x)
    assert 0.3 < (got == 0).float().mean() < 0.7
    assert_close(got, 2 * want * torch.tensor((got != 0).tolist()), 1e-5)
    assert_close(ours.get_buffer("1.running_mean"), theirs[1].running_mean)
    theirs[1].running_var.copy_(torch.tensor(ours.get_buffer("1.running_var").tolist()))  # ONNX's is the biased one
    assert_close(ours.eval()(mg.tensor(x.numpy())), theirs.eval()(x), 1e-5)


class Merged(nn.Module):
    """New, so that many of its tensors are equal. tests/data/merged.onnx is its export, without the stack traces."""

    def __init__(self):
        super().__init__()
        self.group1, self.group2, self.plain = nn.GroupNorm(2, 4), nn.GroupNorm(2, 4), nn.GroupNorm(2, 4, affine=False)
        self.norm1, self.norm2, self.bare = nn.LayerNorm(4), nn.LayerNorm(4), nn.LayerNorm(4, elementwise_affine=False)
        self.shared, self.lstm, self.gain = nn.Linear(4, 4), nn.LSTM(4, 4, 2), nn.Parameter(torch.ones(1))
        self.register_buffer("table", torch.randn(4, 4))
        for name, parameter in self.lstm.named_parameters():
            if "bias" in name:
                nn.init.zeros_(parameter)

    def forward(self, x):
        x = self.group2(self.group1(self.plain(x) + self.table).tanh())
        x = self.norm2(self.norm1(self.bare(x).tanh()).tanh())
        x = self.shared(self.shared(x.flatten(0, 1)).tanh()).view(2, 4, 4)
        return self.lstm(x)[0] * self.gain


def test_a_file_of_the_default_exporter_trains_as_its_model_does(tmp_path):
    pytest.importorskip("onnxscript")
    torch.manual_seed(0)
    theirs, x = Merged().eval(), batch(2, 4, 4)
    torch.onnx.export(theirs, (x,), tmp_path / "m.onnx", verbose=False)
    ours = mg.onnx.load(tmp_path / "m.onnx")
    for model, library, inputs in (theirs, torch, x), (ours, mg, mg.tensor(x.numpy())):
        optimizer = library.optim.SGD(model.parameters(), lr=0.1)
        for _ in range(3):
            optimizer.zero_grad()
            (model(inputs) - 1).square().sum().backward()
            optimizer.step()
    assert_close(ours(inputs), theirs(x), 1e-4)
