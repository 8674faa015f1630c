"""Training steps whose ops are spelled out, as in research code. `models.py` has those made of ready layers."""

import math

from models import timed


@timed
def rotary(p):
    """RMS norm, rotary positions, einsum attention and a gated MLP, 2 layers of width 160, 8 x 96 tokens"""
    T, nn, width, heads, length = p.T, p.nn, 160, 5, 96
    turns = T.outer(T.arange(length), 500.0 ** -T.linspace(0, 1, 16)).repeat(1, 2).to(p.device)[:, None]
    cos, sin = turns.cos(), turns.sin()

    def unit(x):
        return x / (x.square().mean(-1, keepdim=True) + 1e-6).sqrt()

    def turned(x):
        low, high = x.chunk(2, -1)
        return x * cos + T.cat([-high, low], -1) * sin

    def block(m, x):
        q, k, v = m.qkv(unit(x)).unflatten(-1, (3, heads, -1)).unbind(2)
        weights = (T.einsum("bqhd,bkhd->bhqk", turned(q), turned(k)) * 32**-0.5).softmax(-1)
        x = x + m.mix(T.einsum("bhqk,bkhd->bqhd", weights, v).flatten(2))
        gate, value = m.up(unit(x)).chunk(2, -1)
        return x + m.down(p.F.silu(gate) * value)

    sizes = {"qkv": (width, 3 * width), "mix": (width, width), "up": (width, 832), "down": (416, width)}
    blocks = [p.module(block, **{name: nn.Linear(*size) for name, size in sizes.items()}) for _ in range(2)]
    model = nn.Sequential(nn.Embedding(300, width), *blocks, nn.Linear(width, 300))
    return p.classify(model, p.integers(300, 8, length), 300)


@timed
def wavenet(p):
    """five gated, dilated causal convolutions of 48 channels, 8 signals of 600 samples"""
    nn, x = p.nn, p.normal(8, 1, 600)

    def block(m, h):
        filtered, gate = m.conv(p.F.pad(h, (m.conv.dilation[0], 0))).chunk(2, 1)
        return h + m.mix(filtered.tanh() * gate.sigmoid())

    blocks = [p.module(block, conv=nn.Conv1d(48, 96, 2, dilation=2**i), mix=nn.Conv1d(48, 48, 1)) for i in range(5)]
    model = nn.Sequential(nn.Conv1d(1, 48, 1), *blocks, nn.Conv1d(48, 1, 1))
    return p.minimise(model, lambda: p.F.smooth_l1_loss(model(x)[..., :-1], x[..., 1:]))


@timed
def denoiser(p):
    """a two-level U-Net with group norm and a noise level, 12 images of 3 x 32 x 32"""
    nn, F, x, level = p.nn, p.F, p.normal(12, 3, 32, 32), p.normal(12, 8)

    def stage(n, m):
        return p.module(
            lambda s, h: F.silu(s.norm(s.conv(h)) * (1 + s.gain(level)[..., None, None])),
            conv=nn.Conv2d(n, m, 3, padding=1), norm=nn.GroupNorm(4, m), gain=nn.Linear(8, m),
        )  # fmt: skip

    def forward(m, h):
        fine = m.fine(h)
        coarse = F.interpolate(m.coarse(F.avg_pool2d(fine, 2)), scale_factor=2)
        return m.last(p.T.cat([fine, coarse], 1))

    model = p.module(
        forward, fine=nn.Sequential(stage(3, 24), stage(24, 24)), coarse=nn.Sequential(stage(24, 48), stage(48, 48)),
        last=nn.Sequential(stage(72, 24), nn.Conv2d(24, 3, 1)),
    )  # fmt: skip
    return p.minimise(model, lambda: F.mse_loss(model(x), x))


@timed
def policy(p):
    """an actor and a critic of 2 x 48 units with a clipped objective, 100 transitions"""
    states, actions, returns = p.normal(100, 6), p.integers(3, 100), p.normal(100)
    model = p.nn.ModuleList([p.dense(p.nn.Tanh, 6, 48, 48, outputs) for outputs in (3, 1)])

    def objective():
        choice, values = p.T.distributions.Categorical(logits=model[0](states)), model[1](states).squeeze(1)
        advantage = returns - values.detach()
        advantage = (advantage - advantage.mean()) / advantage.std()
        ratio = (choice.log_prob(actions) + math.log(3)).exp()
        gain = p.T.minimum(ratio * advantage, ratio.clip(0.9, 1.1) * advantage).mean()
        return p.F.mse_loss(values, returns) - gain - 0.02 * choice.entropy().mean()

    return p.minimise(model, objective)


@timed
def messages(p):
    """two rounds of gated message passing, 2,000 nodes and 12,000 edges"""
    nn, (senders, receivers) = p.nn, p.integers(2000, 12000, 2).T.contiguous()

    def exchange(m, x):
        h = m.own(x)
        weights = (h[senders] * h[receivers]).mean(1, keepdim=True).sigmoid()
        return p.F.elu(h.index_add(0, receivers, h[senders] * weights / 6))

    model = nn.Sequential(*[p.module(exchange, own=nn.Linear(n, 48)) for n in (80, 48)], nn.Linear(48, 5))
    return p.classify(model, p.normal(2000, 80), 5)


@timed
def unrolled(p):
    """an LSTM cell that attends to 12 vectors, 16 steps in a Python loop, batch 24"""
    nn, T, memory, words = p.nn, p.T, p.normal(24, 12, 64), p.integers(200, 24, 16)

    def forward(m, words):
        state, outputs = (memory.mean(1),) * 2, []
        for word in m.embed(words).unbind(1):
            weights = (memory @ m.query(state[0])[..., None]).softmax(1)
            state = m.cell(T.cat([word, (weights * memory).sum(1)], 1), state)
            outputs.append(state[0])
        return m.head(T.stack(outputs, 1))

    layers = {"query": nn.Linear(64, 64), "cell": nn.LSTMCell(128, 64), "head": nn.Linear(64, 200)}
    return p.classify(p.module(forward, embed=nn.Embedding(200, 64), **layers), words, 200)


@timed
def solver(p):
    """8 Runge-Kutta steps of a float64 MLP 4-64-64-4, 200 trajectories"""
    field, start = p.dense(p.nn.Tanh, 4, 64, 64, 4).double(), p.normal(200, 4).double()

    def miss():
        y = start
        for _ in range(8):
            slopes = [field(y)]
            for fraction in (0.05, 0.05, 0.1):
                slopes.append(field(y + fraction * slopes[-1]))
            y = y + (slopes[0] + 2 * (slopes[1] + slopes[2]) + slopes[3]) / 60
        return (y - start.roll(1, 1)).norm(dim=1).mean()

    return p.minimise(field, miss)


@timed
def ranking(p):
    """two tables of 5,000 vectors of 32 with a cosine margin, 1,024 triples"""
    model = p.nn.ModuleList([p.nn.Embedding(5000, 32) for _ in range(2)])
    users, liked, other = p.integers(5000, 1024, 3).T.contiguous()

    def margin():
        near, far = (p.F.cosine_similarity(model[0](users), model[1](items)) for items in (liked, other))
        return (0.5 - near + far).relu().mean()

    return p.minimise(model, margin)
