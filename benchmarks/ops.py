"""Times single ops, forward and backward, beside PyTorch. Run it on an idle machine."""

import argparse
import importlib
import json
import math
import statistics
import subprocess
import sys
import time

import numpy as np

# Each expression has its operands by name. `a` and `b` are matrices of one shape, and `pixels` a batch of images.
EVERYDAY = [
    "a * b + a", "a / b.exp()", "a.tanh()", "F.gelu(a)", "T.where(a > 0, a, b)", "a.clamp(min=0.1).log()",
    "a.sum(0)", "a.mean(1)", "a.std(1)", "a.norm(dim=1)", "a.max(1).values", "a.logsumexp(1)", "a.softmax(1)",
    "a.cumsum(0)", "a.topk(3).values", "T.cat([a, b])", "a.t().contiguous()", "a.triu()", "a[labels % len(a)]",
    "a.gather(1, labels[:, None])", "a @ b.t()", "T.einsum('ij,ij->j', a, b)", "F.normalize(a)", "F.mse_loss(a, b)",
    "F.cross_entropy(a, labels)", "F.layer_norm(a, a.shape[1:])", "F.group_norm(pixels, 2)", "F.avg_pool2d(pixels, 2)",
    "F.pad(pixels, [1] * 4, 'reflect')", "F.interpolate(pixels, scale_factor=2, mode='bilinear')",
]  # fmt: skip
SIZES = {"small": ((24, 64), (2, 8, 10, 10)), "large": ((640, 600), (24, 16, 32, 32))}
# The rest, each at a size that small models use. `positive` is positive definite, and `graph` is sparse.
SPECIAL = [
    "T.fft.rfft2(fields).abs()", "T.fft.fft(signals).abs()",
    "T.stft(signals, 256, window=T.hann_window(256, dtype=signals.dtype), return_complex=True).abs()",
    "T.linalg.cholesky(positive)", "T.linalg.solve(positive, square)", "T.linalg.eigvalsh(positive)",
    "T.linalg.svdvals(square)", "T.linalg.qr(square).R.abs()", "T.linalg.lu_factor(square)[0]", "graph @ features",
    "F.conv3d(volumes, filters, padding=1)", "F.grid_sample(fields, grid, align_corners=False)",
    "F.ctc_loss(frames.log_softmax(2), words, [60] * 16, [12] * 16)",
]  # fmt: skip
SHAPES = {
    "fields": (16, 24, 64, 64), "signals": (32, 2048), "square": (64, 64), "features": (3000, 32),
    "volumes": (4, 16, 16, 16, 16), "filters": (24, 16, 3, 3, 3), "grid": (16, 32, 32, 2), "frames": (60, 16, 28),
}  # fmt: skip


def operands(T, group, dtype):
    rng = np.random.default_rng(0)
    if group in SIZES:
        matrix, pixels = SIZES[group]
        arrays = {name: rng.normal(size=shape) for name, shape in {"a": matrix, "b": matrix, "pixels": pixels}.items()}
        fixed = {"labels": T.tensor(rng.integers(matrix[1], size=matrix[0]))}
    else:
        arrays = {name: rng.uniform(-1, 1, shape) for name, shape in SHAPES.items()}
        arrays["positive"] = arrays["square"] @ arrays["square"].T + np.eye(64)
        edges, weights = T.tensor(rng.integers(3000, size=(2, 20000))), T.tensor(rng.random(20000).astype(dtype))
        graph = T.sparse_coo_tensor(edges, weights, (3000, 3000), check_invariants=True).coalesce()
        fixed = {"graph": graph, "words": T.tensor(rng.integers(1, 28, (16, 12)))}
    return {name: T.tensor(x.astype(dtype), requires_grad=True) for name, x in arrays.items()}, fixed


def measure(T, expression, leaves, fixed, seconds):
    """The median time, and the size of the result."""
    op = eval(f"lambda: {expression}", {"T": T, "F": T.nn.functional, **leaves, **fixed})
    used = [x for name, x in leaves.items() if name in op.__code__.co_names]
    result, times, end = op().detach(), [], time.perf_counter() + seconds
    seed = T.ones(result.shape, dtype=result.dtype)
    while len(times) < 9 or time.perf_counter() < end:
        start = time.perf_counter()
        for x in used:
            x.grad = None
        op().backward(seed)
        times.append(time.perf_counter() - start)
    return statistics.median(times), result.abs().sum().item()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.06, help="for each op, side and round")
    parser.add_argument("--side", help=argparse.SUPPRESS)
    args = parser.parse_args()
    groups = {"small": EVERYDAY, "large": EVERYDAY, "special": SPECIAL}
    if args.side:
        T, found = importlib.import_module(args.side), []
        for group, expressions in groups.items():
            given = operands(T, group, args.dtype)
            found += [measure(T, expression, *given, args.seconds) for expression in expressions]
        print(json.dumps(found))
        return

    def run(side):
        return json.loads(subprocess.check_output([sys.executable, *sys.argv, "--side", side]))

    rounds = [[*zip(run("minigrad"), run("torch"))] for _ in range(args.rounds)]
    cases = [(group, expression) for group, expressions in groups.items() for expression in expressions]
    speedups = {group: [] for group in groups}
    print("| inputs | op | minigrad, µs | speed-up |\n|---|---|--:|--:|")
    for (group, expression), turns in zip(cases, zip(*rounds)):
        if not math.isclose(turns[0][0][1], turns[0][1][1], rel_tol=1e-3):
            sys.exit(f"The sides' results differ for {expression}, so the times mean nothing")
        speedups[group].append(statistics.median(theirs[0] / ours[0] for ours, theirs in turns))
        micro = 1e6 * statistics.median(ours[0] for ours, _ in turns)
        print(f"| {group} | `{expression}` | {micro:.0f} | {speedups[group][-1]:.2f} |")
    for group, ratios in speedups.items():
        print(f"\n{group}: geometric mean {statistics.geometric_mean(ratios):.2f}, worst {min(ratios):.2f}")


if __name__ == "__main__":
    main()
