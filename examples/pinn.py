"""Solve the heat equation with a physics-informed network, and compare it with the analytic solution.

The network u(x, t) sees no solution values inside the unit square. It is only asked to satisfy

    du/dt = ALPHA * d2u/dx2,    u(0, t) = u(1, t) = 0,    u(x, 0) = sin(pi x) + sin(2 pi x) / 2.

The loss holds second derivatives of the network, so its gradient needs third ones.
"""

import argparse
import math

from tqdm import trange

import minigrad as mg
from minigrad import nn, optim

ALPHA = 0.1


def exact(x: mg.Tensor, t: mg.Tensor | float) -> mg.Tensor:
    """Each sine wave fades at a rate that grows with the square of its frequency."""
    return sum(mg.sin(n * math.pi * x) / n * math.e ** (-ALPHA * (n * math.pi) ** 2 * t) for n in (1, 2))


class Temperature(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(2, 32), nn.Tanh(), nn.Linear(32, 32), nn.Tanh(), nn.Linear(32, 1))

    def forward(self, x: mg.Tensor, t: mg.Tensor) -> mg.Tensor:
        return self.layers(mg.stack([x, t], -1) * 4 - 2).squeeze(-1)


def physics_loss(model: Temperature, x: mg.Tensor, t: mg.Tensor) -> mg.Tensor:
    """How far the equation is broken at the points (x, t), and the conditions at their shadows on the edges."""
    zero = mg.zeros_like(x)
    edges = mg.cat([model(x, zero) - exact(x, 0), model(zero, t), model(zero + 1, t)])
    x, t = x.detach().requires_grad_(), t.detach().requires_grad_()
    # Each output depends on its own point only, so the gradient of the sum holds every point's derivative.
    u_x, u_t = mg.autograd.grad(model(x, t).sum(), (x, t), create_graph=True)
    (u_xx,) = mg.autograd.grad(u_x.sum(), x, create_graph=True)
    return (u_t - ALPHA * u_xx).square().mean() + 10 * edges.square().mean()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--steps", type=int, default=500, help="of Adam, and then as many of L-BFGS")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    mg.manual_seed(args.seed)
    model = Temperature().to(args.device)
    points = mg.rand(2, 512, device=args.device)

    @mg.compile
    def closure() -> mg.Tensor:
        model.zero_grad()
        loss = physics_loss(model, *points)
        loss.backward()
        return loss

    # Adam finds the valley; L-BFGS, 20 steps a call, gets much closer to its floor.
    adam = optim.Adam(model.parameters(), lr=1e-2)
    lbfgs = optim.LBFGS(model.parameters(), max_iter=20, history_size=30, line_search_fn="strong_wolfe")
    for name, optimizer, calls in ("Adam", adam, args.steps), ("L-BFGS", lbfgs, args.steps // 20):
        for _ in trange(calls, desc=name):
            optimizer.step(closure)
        print(f"loss after {name}: {closure().item():.2e}")

    axis = mg.linspace(0, 1, 101, device=args.device)
    x, t = mg.meshgrid(axis, axis, indexing="ij")
    with mg.no_grad():
        error = (model(x, t) - exact(x, t)).norm() / exact(x, t).norm()
    print(f"relative L2 error: {error.item():.2e}")


if __name__ == "__main__":
    main()
