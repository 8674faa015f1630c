"""Times training steps beside PyTorch, prints the table and draws the chart. Run it on an idle machine.

Each side has a process of its own, and the sides take turns, so that a drifting machine slows them alike.
"""

import argparse
import importlib
import json
import math
import os
import statistics
import subprocess
import sys
import time

from models import MODELS, Problem

SIDES = {  # the module, and its environment
    "minigrad": ("minigrad", {}),
    "PyTorch": ("torch", {}),
    "no compiler": ("minigrad", {"MINIGRAD_KERNELS": "0"}),
}


def measure(step, seconds):
    losses = [float(step()) for _ in range(4)]
    times, end = [], time.perf_counter() + seconds
    while len(times) < 3 or time.perf_counter() < end:
        start = time.perf_counter()
        step(), step(), float(step())  # reading the loss waits for a GPU
        times.append((time.perf_counter() - start) / 3)
    return {"ms": 1e3 * statistics.median(times), "losses": losses}


def run_side(side):
    module, environment = SIDES[side]
    command = [sys.executable, *sys.argv, "--measure", module]
    return json.loads(subprocess.check_output(command, env=os.environ | environment).splitlines()[-1])


def draw(speedups, path):
    from matplotlib import pyplot

    figure, axes = pyplot.subplots(figsize=(7, 0.9 + 0.26 * len(speedups)), layout="constrained")
    colours = ["#2b7bba" if ratio >= 1 else "#c8553d" for ratio in speedups.values()]
    bars = axes.barh(list(speedups), list(speedups.values()), color=colours)
    axes.bar_label(bars, fmt="%.2f", padding=3, bbox={"facecolor": "white", "edgecolor": "none", "pad": 0.5})
    axes.axvline(1, color="black", linewidth=1)
    axes.set_xlabel("training steps a second, as a multiple of PyTorch's")
    axes.margins(x=0.08, y=0.01)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=100)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--seconds", type=float, default=0.6, help="for each model, side and round")
    parser.add_argument("--no-compiler", action="store_true", help="also time minigrad without its C kernels")
    parser.add_argument("--chart", default="benchmark.png", help="where to draw the chart, which needs matplotlib")
    parser.add_argument("--measure", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.measure:
        framework = importlib.import_module(args.measure)
        steps = ((name, MODELS[name](Problem(framework, args.device))) for name in args.only)
        print(json.dumps({name: measure(step, args.seconds) for name, step in steps}))
        return

    sides = list(SIDES)[: 2 + args.no_compiler]
    rounds = [{side: run_side(side) for side in sides} for _ in range(args.rounds)]
    print("| model | step |", *(f"{side}, ms |" for side in sides), "speed-up |")
    print("|---|---|" + "--:|" * (len(sides) + 1))
    speedups, differing = {}, []
    for name in args.only:
        speedups[name] = statistics.median(r["PyTorch"][name]["ms"] / r["minigrad"][name]["ms"] for r in rounds)
        times = (statistics.median(r[side][name]["ms"] for r in rounds) for side in sides)
        print(f"| {name} | {MODELS[name].__doc__} |", *(f"{ms:.3g} |" for ms in times), f"{speedups[name]:.2f} |")
        for losses in zip(*(rounds[0][side][name]["losses"] for side in sides)):
            if not all(math.isclose(loss, losses[0], rel_tol=5e-3) for loss in losses):
                differing.append(f"{name}: {losses}")
    print(f"\nGeometric mean of the speed-ups: {statistics.geometric_mean(speedups.values()):.2f}")
    if differing:
        sys.exit("The sides' losses differ, so the times mean nothing:\n" + "\n".join(differing))
    draw(speedups, args.chart)


if __name__ == "__main__":
    main()
