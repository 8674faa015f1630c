"""The training steps that are timed. Each is built from a framework's top module, minigrad or torch."""

import itertools
import math

import numpy as np

MODELS = {}


def timed(build):
    MODELS[build.__name__] = build
    return build


class Problem:
    """Makes the same data and starting weights in either framework. `scale` multiplies the batch."""

    def __init__(self, framework, device, scale=1):
        self.T, self.nn, self.F = framework, framework.nn, framework.nn.functional
        self.device, self.scale, self.rng = device, scale, np.random.default_rng(7)

    def normal(self, batch, *shape):
        return self.T.tensor(self.rng.standard_normal((batch * self.scale, *shape), np.float32), device=self.device)

    def integers(self, high, batch, *shape):
        return self.T.tensor(self.rng.integers(high, size=(batch * self.scale, *shape)), device=self.device)

    def module(self, forward, **layers):
        """A Module from its layers and a function of (module, input)."""
        module = type("Custom", (self.nn.Module,), {"forward": forward})()
        for name, layer in layers.items():
            module.add_module(name, layer)
        return module

    def minimise(self, model, loss):
        """An AdamW step on `loss()`. PyTorch gets its quickest settings: the fused update and channels-last."""
        with self.T.no_grad():
            for name, p in sorted(model.named_parameters()):
                values = self.rng.uniform(-1, 1, tuple(p.shape)) / math.sqrt(p[0].numel())
                p.copy_(self.T.tensor(values if p.ndim > 1 else values * 0.1 + name.endswith("weight")))
        model.to(self.device, memory_format=self.T.channels_last)
        optimizer = self.T.optim.AdamW(model.parameters(), fused=True)

        def step():
            optimizer.zero_grad()
            (value := loss()).backward()
            optimizer.step()
            return value.detach()

        return step

    def classify(self, model, x, classes):
        y = self.integers(classes, len(x) // self.scale, *(x.shape[1:] if x.dtype == self.T.int64 else ())).flatten()
        return self.minimise(model, lambda: self.F.cross_entropy(model(x).flatten(0, -2), y))

    def dense(self, activation, *widths):
        layers = [part for pair in itertools.pairwise(widths) for part in (self.nn.Linear(*pair), activation())]
        return self.nn.Sequential(*layers[:-1])

    def conv(self, inputs, outputs, size=3, stride=1, groups=1):
        conv = self.nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False)
        return self.nn.Sequential(conv, self.nn.BatchNorm2d(outputs))

    def transformer(self, attend, depth, width, heads, batch, length, vocabulary=65):
        nn = self.nn

        def block(m, x):
            q, k, v = (t.view(len(x), length, heads, -1).transpose(1, 2) for t in m.qkv(m.first(x)).chunk(3, -1))
            x = x + m.mix(attend(q, k, v).transpose(1, 2).flatten(2))
            return x + m.mlp(m.second(x))

        blocks = [
            self.module(
                block, first=nn.LayerNorm(width), qkv=nn.Linear(width, 3 * width), mix=nn.Linear(width, width),
                second=nn.LayerNorm(width), mlp=self.dense(nn.GELU, width, 4 * width, width),
            )
            for _ in range(depth)
        ]  # fmt: skip
        model = self.module(
            lambda m, ids: m.rest(m.tokens(ids) + m.places.weight),
            tokens=nn.Embedding(vocabulary, width), places=nn.Embedding(length, width),
            rest=nn.Sequential(*blocks, nn.LayerNorm(width), nn.Linear(width, vocabulary)),
        )  # fmt: skip
        return self.classify(model, self.integers(vocabulary, batch, length), vocabulary)

    def last_state(self, rnn, batch, steps):
        model = self.module(lambda m, x: m.head(m.rnn(x)[0][:, -1]), rnn=rnn, head=self.nn.Linear(rnn.hidden_size, 10))
        return self.classify(model, self.normal(batch, steps, rnn.input_size), 10)


@timed
def tiny(p):
    """MLP 2-32-32-2, batch 32"""
    return p.classify(p.dense(p.nn.Tanh, 2, 32, 32, 2), p.normal(32, 2), 2)


@timed
def mlp(p):
    """MLP 784-256-128-10, batch 128"""
    return p.classify(p.dense(p.nn.ReLU, 784, 256, 128, 10), p.normal(128, 784), 10)


@timed
def cnn(p):
    """two blocks of convolution, batch norm and pooling, 64 images of 28 x 28"""
    blocks = [part for n, m in [(1, 32), (32, 64)] for part in (p.conv(n, m), p.nn.ReLU(), p.nn.MaxPool2d(2))]
    model = p.nn.Sequential(*blocks, p.nn.Flatten(), p.dense(p.nn.ReLU, 64 * 49, 128, 10))
    return p.classify(model, p.normal(64, 1, 28, 28), 10)


@timed
def gpt(p):
    """causal transformer, 4 layers of width 128, 12 x 64 tokens"""
    return p.transformer(lambda *qkv: p.F.scaled_dot_product_attention(*qkv, is_causal=True), 4, 128, 4, 12, 64)


@timed
def lstm(p):
    """LSTM of 128 units, 32 x 64 steps"""
    return p.last_state(p.nn.LSTM(32, 128, batch_first=True), 32, 64)


@timed
def pinn(p):
    """a loss on the second derivative of an MLP 1-32-32-32-1, 256 points"""
    model, points = p.dense(p.nn.Tanh, 1, 32, 32, 32, 1), p.normal(256, 1)

    def residual():
        derivative = u = model(x := points.detach().requires_grad_())
        for _ in range(2):
            (derivative,) = p.T.autograd.grad(derivative.sum(), x, create_graph=True)
        return (derivative + x.sin()).square().mean() + u.mean().square()

    return p.minimise(model, residual)


@timed
def scores(p):
    """the product of two transposed (1, 256, 12, 64) tensors, and its gradients"""
    q, k = (p.normal(1, 256, 12, 64).requires_grad_() for _ in range(2))
    upstream = p.normal(1, 12, 256, 256)

    def step():
        q.grad = k.grad = None
        (product := q.transpose(1, 2) @ k.permute(0, 2, 3, 1)).backward(upstream)
        # A compiler would drop the forward product if nothing read it.
        return (q.grad[0, 0] - k.grad[0, 0]).abs().mean() + product.detach()[0, 0, 0].abs().mean()

    return step


@timed
def odd_mlp(p):
    """MLP 301-517-259-77-13 with SiLU, batch 75"""
    return p.classify(p.dense(p.nn.SiLU, 301, 517, 259, 77, 13), p.normal(75, 301), 13)


@timed
def wide_mlp(p):
    """MLP 1024-2048-2048-10, batch 256"""
    return p.classify(p.dense(p.nn.ReLU, 1024, 2048, 2048, 10), p.normal(256, 1024), 10)


@timed
def strided_cnn(p):
    """kernels of 7, 5 and 3 with stride 2, 24 images of 3 x 61 x 45"""
    nn = p.nn
    layers = [
        part for n, m, size in [(3, 20, 7), (20, 44, 5), (44, 70, 3)]
        for part in (nn.Conv2d(n, m, size, 2, size // 2), nn.LeakyReLU(0.2))
    ]  # fmt: skip
    return p.classify(nn.Sequential(*layers, nn.Flatten(), nn.Linear(70 * 8 * 6, 10)), p.normal(24, 3, 61, 45), 10)


@timed
def resnet(p):
    """three residual blocks of 16, 32 and 64 channels, 32 images of 3 x 32 x 32"""
    nn = p.nn
    blocks = [
        p.module(
            lambda m, x: (m.second(m.first(x).relu()) + m.skip(x)).relu(),
            first=p.conv(n, m, 3, m // n), second=p.conv(m, m), skip=nn.Identity() if n == m else p.conv(n, m, 1, 2),
        )
        for n, m in [(16, 16), (16, 32), (32, 64)]
    ]  # fmt: skip
    model = nn.Sequential(p.conv(3, 16), nn.ReLU(), *blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 10))
    return p.classify(model, p.normal(32, 3, 32, 32), 10)


@timed
def depthwise(p):
    """two depthwise-separable blocks, 32 images of 3 x 32 x 32"""
    nn = p.nn
    convs = [p.conv(3, 32), p.conv(32, 32, groups=32), p.conv(32, 64, 1), p.conv(64, 64, 3, 2, 64), p.conv(64, 96, 1)]
    layers = [part for conv in convs for part in (conv, nn.ReLU())]
    model = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(96, 10))
    return p.classify(model, p.normal(32, 3, 32, 32), 10)


@timed
def gru(p):
    """two GRU layers of 100 units, 20 x 50 steps"""
    return p.last_state(p.nn.GRU(30, 100, 2, batch_first=True), 20, 50)


@timed
def rnn(p):
    """a plain RNN of 128 units, 32 x 40 steps"""
    return p.last_state(p.nn.RNN(64, 128, batch_first=True), 32, 40)


@timed
def normed_mlp(p):
    """MLP 100-300-300-10 with batch norm and ELU, batch 256"""
    nn = p.nn
    model = p.dense(lambda: nn.Sequential(nn.BatchNorm1d(300), nn.ELU()), 100, 300, 300, 10)
    return p.classify(model, p.normal(256, 100), 10)


@timed
def decoder(p):
    """three transposed convolutions and a binary cross-entropy, to 32 images of 32 x 32"""
    nn, target = p.nn, p.normal(32, 1, 32, 32).sigmoid()
    layers = [nn.ConvTranspose2d(n, m, 4, 2, 1) for n, m in itertools.pairwise([64, 32, 16, 1])]
    model, x = nn.Sequential(layers[0], nn.ReLU(), layers[1], nn.ReLU(), layers[2]), p.normal(32, 64, 4, 4)
    return p.minimise(model, lambda: p.F.binary_cross_entropy_with_logits(model(x), target))


@timed
def encoder(p):
    """nn.TransformerEncoder, 3 layers of width 96, 16 x 50 tokens"""
    layer = p.nn.TransformerEncoderLayer(96, 4, 256, dropout=0.0, batch_first=True)
    stack = p.nn.TransformerEncoder(layer, 3, enable_nested_tensor=False)
    model = p.module(lambda m, x: m.head(m.stack(x).mean(1)), stack=stack, head=p.nn.Linear(96, 10))
    return p.classify(model, p.normal(16, 50, 96), 10)


@timed
def by_hand(p):
    """a transformer whose attention is written out, 3 layers of width 96, 10 x 80 tokens"""
    future = p.T.ones(80, 80, device=p.device).triu(1).bool()

    def attend(q, k, v):
        weights = (q @ k.transpose(-2, -1) / math.sqrt(q.shape[-1])).masked_fill(future, -math.inf)
        return weights.softmax(-1) @ v

    return p.transformer(attend, 3, 96, 6, 10, 80)
