"""Learn the solution operator of Burgers' equation with a Fourier neural operator (Li et al., 2020).

    du/dt + u du/dx = VISCOSITY * d2u/dx2,    on a ring of length 2 pi.

A spectral solver makes the data: random waves, and the steep fronts that they have become at t = 1. The network's
weights belong to frequencies rather than to points, so it is trained on a coarse grid and tested on a fine one too.
"""

import argparse

from tqdm import trange

import minigrad as mg
from minigrad import nn, optim

VISCOSITY = 0.1
FINE, COARSE = 256, 64  # points on the ring


def random_waves(count: int, device: str) -> mg.Tensor:
    """Smooth functions with mean zero."""
    k = mg.arange(FINE // 2 + 1, device=device)
    amplitudes = mg.randn(count, len(k), dtype=mg.cfloat, device=device) * (k > 0) * 2 / (4 + k**2)
    return mg.fft.irfft(amplitudes, norm="forward")


def solve(u: mg.Tensor, steps: int = 100) -> mg.Tensor:
    """The state at t = 1. Diffusion is exact for each frequency, and transport follows the midpoint rule."""
    k, dt = mg.arange(u.shape[-1] // 2 + 1, device=u.device), 1 / steps
    half_decay = mg.exp(-VISCOSITY * k**2 * dt / 2)

    def transport(spectrum: mg.Tensor) -> mg.Tensor:
        return -0.5j * k * mg.fft.rfft(mg.fft.irfft(spectrum) ** 2)

    spectrum = mg.fft.rfft(u)
    for _ in range(steps):
        middle = half_decay * (spectrum + dt / 2 * transport(spectrum))
        spectrum = half_decay * (half_decay * spectrum + dt * transport(middle))
    return mg.fft.irfft(spectrum)


class FourierLayer(nn.Module):
    """Mixes the channels at each point, and with complex weights at each of the lowest frequencies."""

    def __init__(self, width: int, modes: int) -> None:
        super().__init__()
        self.pointwise = nn.Conv1d(width, width, 1)
        self.weight = nn.Parameter(mg.randn(width, width, modes, dtype=mg.cfloat) / width)

    def forward(self, x: mg.Tensor) -> mg.Tensor:
        low = mg.fft.rfft(x)[..., : self.weight.shape[-1]]
        mixed = mg.fft.irfft(mg.einsum("bik,iok->bok", low, self.weight), x.shape[-1])
        return nn.functional.gelu(mixed + self.pointwise(x))


def relative_error(got: mg.Tensor, want: mg.Tensor) -> mg.Tensor:
    return ((got - want).norm(dim=-1) / want.norm(dim=-1)).mean()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--samples", type=int, default=640, help="a fifth of them are kept for the test")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    mg.manual_seed(args.seed)
    before = random_waves(args.samples, args.device)[:, None]
    after, held_out, stride = solve(before), args.samples // 5, FINE // COARSE
    model = nn.Sequential(nn.Conv1d(1, 16, 1), *[FourierLayer(16, 16) for _ in range(3)], nn.Conv1d(16, 1, 1))
    optimizer = optim.Adam(model.to(args.device).parameters(), lr=1e-2)
    schedule = optim.lr_scheduler.CosineAnnealingLR(optimizer, args.steps)

    @mg.compile
    def step(x: mg.Tensor, y: mg.Tensor) -> None:
        optimizer.zero_grad()
        relative_error(model(x), y).backward()
        optimizer.step()

    for _ in trange(args.steps):
        batch = mg.randint(held_out, args.samples, (16,), device=args.device)
        step(before[batch, :, ::stride], after[batch, :, ::stride])
        schedule.step()

    with mg.no_grad():
        for every in stride, 1:
            error = relative_error(model(before[:held_out, :, ::every]), after[:held_out, :, ::every])
            print(f"relative L2 error on {FINE // every} points: {error.item():.4f}")


if __name__ == "__main__":
    main()
