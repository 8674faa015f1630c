"""Times training steps beside PyTorch, prints the table and draws the chart. Run it on an idle machine.

Each side has a process of its own. They take short turns at one model, so that a drifting machine slows them alike.
"""

import argparse
import contextlib
import importlib
import itertools
import json
import math
import os
import statistics
import subprocess
import sys
import time

import written_out
from models import MODELS, Problem

SIDES = {  # the module, whether the step is compiled, and the environment
    "minigrad": ("minigrad", False, {}),
    "mg.compile": ("minigrad", True, {}),
    "PyTorch": ("torch", False, {}),
    "torch.compile": ("torch", True, {}),
    "NumPy alone": ("minigrad", False, {"MINIGRAD_KERNELS": "0"}),
    "mg.compile, NumPy alone": ("minigrad", True, {"MINIGRAD_KERNELS": "0"}),
}
CHARTED = {"minigrad": "#8fb8d8", "mg.compile": "#1f5f96"}


def measure(step, seconds):
    float(step())  # the other sides have had the caches
    times, end = [], time.perf_counter() + seconds
    while not times or time.perf_counter() < end:
        start = time.perf_counter()
        step(), step(), float(step())  # reading the loss waits for a GPU
        times.append((time.perf_counter() - start) / 3)
    return 1e3 * statistics.median(times)


def serve(side, args):
    """Takes a turn at each model named on standard input."""
    module, compiled, _ = SIDES[side]
    framework, current = importlib.import_module(module), None
    for name in map(str.strip, sys.stdin):
        if name != current:
            step, current = MODELS[name](Problem(framework, args.device)), name
            if side == "torch.compile":
                framework.compiler.reset()
            if compiled and (side, name) != ("torch.compile", "pinn"):  # which has no second derivatives
                step = framework.compile(step)
            losses = [float(step()) for _ in range(4)]
        print(json.dumps({"ms": measure(step, args.seconds), "losses": losses}), flush=True)


def start_side(side):
    command, environment = [sys.executable, *sys.argv, "--serve", side], os.environ | SIDES[side][2]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=environment)


def take_turn(side, process, name):
    time.sleep(0.15)  # until the threads of the last side have stopped spinning
    print(name, file=process.stdin, flush=True)
    return json.loads(process.stdout.readline() or sys.exit(f"{side} failed on {name}"))


def time_models(sides, args):
    """For each model, the result of each side in each round."""
    with contextlib.ExitStack() as stack:
        processes = {side: stack.enter_context(start_side(side)) for side in sides}
        return {
            name: [{side: take_turn(side, processes[side], name) for side in sides} for _ in range(args.rounds)]
            for name in args.only
        }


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
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--seconds", type=float, default=0.25, help="for each model, side and round")
    parser.add_argument("--no-kernels", action="store_true", help="also time minigrad without its C kernels")
    parser.add_argument("--torch-compile", action="store_true", help="also time torch.compile, which takes minutes")
    parser.add_argument("--chart", help="where to draw the chart, which needs matplotlib")
    parser.add_argument("--serve", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.serve:
        serve(args.serve, args)
        return

    sides = [*list(SIDES)[: 3 + args.torch_compile], *(list(SIDES)[4:] if args.no_kernels else [])]
    results = time_models(sides, args)
    print("| model | step |", *(f"{side}, ms |" for side in sides), "speed-up | compiled |")
    print("|---|---|" + "--:|" * (len(sides) + 2))
    speedups, differing = {side: {} for side in CHARTED}, []
    for name, rounds in results.items():
        for side, ratios in speedups.items():
            ratios[name] = statistics.median(r["PyTorch"]["ms"] / r[side]["ms"] for r in rounds)
        times = [f"{statistics.median(r[side]['ms'] for r in rounds):.3g} |" for side in sides]
        print(f"| {name} | {MODELS[name].__doc__} |", *times, *(f"{x[name]:.2f} |" for x in speedups.values()))
        for losses in zip(*(rounds[0][side]["losses"] for side in sides)):
            if not all(math.isclose(loss, losses[0], rel_tol=5e-3) for loss in losses):
                differing.append(f"{name}: {losses}")
    for kind, names in itertools.groupby(results, lambda name: hasattr(written_out, name)):
        means = map(statistics.geometric_mean, zip(*[[x[name] for x in speedups.values()] for name in names]))
        print("\nGeometric mean,", "written out:" if kind else "of layers:", "{:.2f}, compiled {:.2f}".format(*means))
    if differing:
        sys.exit("The sides' losses differ, so the times mean nothing:\n" + "\n".join(differing))
    if args.chart:
        draw(speedups, args.chart)


if __name__ == "__main__":
    main()
