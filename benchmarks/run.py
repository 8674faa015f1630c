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

SIDES = {  # the module, whether the step is compiled, and the environment
    "minigrad": ("minigrad", False, {}),
    "mg.compile": ("minigrad", True, {}),
    "PyTorch": ("torch", False, {}),
    "torch.compile": ("torch", True, {}),
    "no C compiler": ("minigrad", False, {"MINIGRAD_KERNELS": "0"}),
    "mg.compile, no C compiler": ("minigrad", True, {"MINIGRAD_KERNELS": "0"}),
}
CHARTED = {"minigrad": "#8fb8d8", "mg.compile": "#1f5f96"}


def measure(step, seconds):
    losses = [float(step()) for _ in range(4)]
    times, end = [], time.perf_counter() + seconds
    while len(times) < 3 or time.perf_counter() < end:
        start = time.perf_counter()
        step(), step(), float(step())  # reading the loss waits for a GPU
        times.append((time.perf_counter() - start) / 3)
    return {"ms": 1e3 * statistics.median(times), "losses": losses}


def measure_side(side, args):
    module, compiled, _ = SIDES[side]
    framework, found = importlib.import_module(module), {}
    for name in args.only:
        step = MODELS[name](Problem(framework, args.device))
        if side == "torch.compile":
            framework.compiler.reset()
        if compiled and (side, name) != ("torch.compile", "pinn"):  # which has no second derivatives
            step = framework.compile(step)
        found[name] = measure(step, args.seconds)
    return found


def run_side(side):
    command = [sys.executable, *sys.argv, "--measure", side]
    return json.loads(subprocess.check_output(command, env=os.environ | SIDES[side][2]).splitlines()[-1])


def draw(speedups, path):
    from matplotlib import pyplot

    names = list(speedups["minigrad"])
    figure, axes = pyplot.subplots(figsize=(7, 0.9 + 0.4 * len(names)), layout="constrained")
    for shift, (side, colour) in zip((-0.2, 0.2), CHARTED.items()):
        places = [place + shift for place in range(len(names))]
        bars = axes.barh(places, [ratio - 1 for ratio in speedups[side].values()], 0.4, 1, color=colour, label=side)
        axes.bar_label(bars, [f"{ratio:.2f}" for ratio in speedups[side].values()], padding=3, fontsize=8)
    axes.set_xscale("log")
    axes.set_xticks(ticks := [1, 2, 5, 10, 20], labels=ticks)
    axes.minorticks_off()
    axes.set_xlim(0.6, 1.4 * max(speedups["mg.compile"].values()))
    axes.set_yticks(range(len(names)), names)
    axes.legend(loc="lower right", frameon=False)
    axes.axvline(1, color="black", linewidth=1)
    axes.set_xlabel("training steps a second, as a multiple of eager PyTorch's")
    axes.margins(y=0.01)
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
    parser.add_argument("--torch-compile", action="store_true", help="also time torch.compile, which takes minutes")
    parser.add_argument("--chart", default="benchmark.png", help="where to draw the chart, which needs matplotlib")
    parser.add_argument("--measure", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.measure:
        print(json.dumps(measure_side(args.measure, args)))
        return

    sides = [*list(SIDES)[: 3 + args.torch_compile], *(list(SIDES)[4:] if args.no_compiler else [])]
    rounds = [{side: run_side(side) for side in sides} for _ in range(args.rounds)]
    print("| model | step |", *(f"{side}, ms |" for side in sides), "speed-up | compiled |")
    print("|---|---|" + "--:|" * (len(sides) + 2))
    speedups, differing = {side: {} for side in CHARTED}, []
    for name in args.only:
        for side, ratios in speedups.items():
            ratios[name] = statistics.median(r["PyTorch"][name]["ms"] / r[side][name]["ms"] for r in rounds)
        times = [f"{statistics.median(r[side][name]['ms'] for r in rounds):.3g} |" for side in sides]
        print(f"| {name} | {MODELS[name].__doc__} |", *times, *(f"{x[name]:.2f} |" for x in speedups.values()))
        for losses in zip(*(rounds[0][side][name]["losses"] for side in sides)):
            if not all(math.isclose(loss, losses[0], rel_tol=5e-3) for loss in losses):
                differing.append(f"{name}: {losses}")
    means = [f"{side} {statistics.geometric_mean(ratios.values()):.2f}" for side, ratios in speedups.items()]
    print("\nGeometric mean of the speed-ups:", ", ".join(means))
    if differing:
        sys.exit("The sides' losses differ, so the times mean nothing:\n" + "\n".join(differing))
    draw(speedups, args.chart)


if __name__ == "__main__":
    main()
