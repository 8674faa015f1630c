"""Times function transforms beside torch.func and prints the table. Run it on an idle machine.

Each side has a process of its own, and the sides take turns, so that a drifting machine slows them alike.
"""

import argparse
import importlib
import json
import math
import statistics
import subprocess
import sys
import time

import numpy as np
from models import Problem

SIDES = {"minigrad": "minigrad", "PyTorch": "torch"}
CASES = {}


def timed(build):
    CASES[build.__name__] = build
    return build


def weights(p, model):
    """The same parameters on either side, cut off from autograd."""
    model.to(p.device).eval()
    found = {}
    for name, x in sorted(model.named_parameters()):
        values = p.rng.uniform(-1, 1, tuple(x.shape)).astype(np.float32) / math.sqrt(x[0].numel())
        found[name] = p.T.tensor(values if x.ndim > 1 else values * 0.1 + name.endswith("weight"), device=p.device)
    return found


def per_sample(p, func, model, x):
    def loss(params, sample, label):
        return p.F.cross_entropy(func.functional_call(model, params, sample[None]), label[None])

    params, labels, gradients = weights(p, model), p.integers(10, len(x)), func.vmap(func.grad(loss), (None, 0, 0))
    return lambda: list(gradients(params, x, labels).values())


@timed
def cnn(p, func):
    """per-sample gradients of the Fashion-MNIST CNN in eval mode, 64 images"""
    nn = p.nn
    blocks = [part for n, m in [(1, 32), (32, 64)] for part in (p.conv(n, m), nn.MaxPool2d(2), nn.ReLU())]
    model = nn.Sequential(*blocks, nn.Flatten(), nn.Dropout(0.2), p.dense(nn.ReLU, 64 * 49, 128, 10))
    return per_sample(p, func, model, p.normal(64, 1, 28, 28))


@timed
def encoder(p, func):
    """per-sample gradients of a transformer layer of width 64, 32 x 32 tokens"""
    layer = p.nn.TransformerEncoderLayer(64, 4, 128, dropout=0.0, batch_first=True)
    model = p.module(lambda m, x: m.head(m.layer(x).mean(1)), layer=layer, head=p.nn.Linear(64, 10))
    return per_sample(p, func, model, p.normal(32, 32, 64))


@timed
def ensemble(p, func):
    """forward pass of 16 MLPs 784-128-10, batch 64"""
    model, x = p.dense(p.nn.ReLU, 784, 128, 10), p.normal(64, 784)
    members = [weights(p, model) for _ in range(16)]
    stacked = {name: p.T.stack([member[name] for member in members]) for name in members[0]}
    return lambda: [func.vmap(lambda params: func.functional_call(model, params, x))(stacked)]


@timed
def hessians(p, func):
    """Hessian of an MLP 3-64-64-1 by its input, at 256 points"""
    model, x = p.dense(p.nn.Tanh, 3, 64, 64, 1), p.normal(256, 3)
    params = weights(p, model)
    return lambda: [func.vmap(func.hessian(lambda point: func.functional_call(model, params, point).sum()))(x)]


def measure(step, seconds):
    # Each sample's own norm, so that a mix-up of samples would show.
    norms = [norm for x in step() for norm in x.flatten(1).double().norm(dim=1).tolist()]
    times, end = [], time.perf_counter() + seconds
    while len(times) < 3 or time.perf_counter() < end:
        start = time.perf_counter(), time.process_time()
        float(step()[-1].flatten()[0])  # reading a number waits for a GPU
        times.append((time.perf_counter() - start[0], time.process_time() - start[1]))
    wall, cpu = (1e3 * statistics.median(column) for column in zip(*times))
    return {"ms": wall, "cpu": cpu, "norms": norms}


def run_side(side):
    return json.loads(subprocess.check_output([sys.executable, *sys.argv, "--measure", SIDES[side]]).splitlines()[-1])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=1.0, help="for each case, side and round")
    parser.add_argument("--cpu-time", action="store_true", help="count all threads' CPU time, not the clock's")
    parser.add_argument("--measure", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.measure:
        framework, func = (importlib.import_module(args.measure + part) for part in ("", ".func"))
        steps = ((name, CASES[name](Problem(framework, args.device), func)) for name in args.only)
        print(json.dumps({name: measure(step, args.seconds) for name, step in steps}))
        return

    rounds = [{side: run_side(side) for side in SIDES} for _ in range(args.rounds)]
    unit = "cpu" if args.cpu_time else "ms"
    print("| case | work |", *(f"{side}, ms |" for side in SIDES), "speed-up |")
    print("|---|---|--:|--:|--:|")
    for name in args.only:
        if not np.allclose(*(rounds[0][side][name]["norms"] for side in SIDES), rtol=2e-3, atol=1e-5):
            sys.exit(f"The sides' results differ in {name}, so the times mean nothing")
        speedup = statistics.median(r["PyTorch"][name][unit] / r["minigrad"][name][unit] for r in rounds)
        times = (statistics.median(r[side][name][unit] for r in rounds) for side in SIDES)
        print(f"| {name} | {CASES[name].__doc__} |", *(f"{ms:.3g} |" for ms in times), f"{speedup:.2f} |")


if __name__ == "__main__":
    main()
