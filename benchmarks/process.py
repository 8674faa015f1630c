"""Measures whole processes beside PyTorch: memory, sharing the machine, start-up, and one epoch. Linux only."""

import argparse
import compileall
import importlib.util
import json
import statistics
import subprocess
import sys
import time
from pathlib import Path

FASHION = Path("/usr/share/datasets/fashion-mnist")


def megabytes(field):
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024


def train(framework, model, scale, steps, compiled=""):
    from models import MODELS, Problem

    step = MODELS[model](Problem(framework, "cpu", int(scale)))
    step, start = framework.compile(step) if compiled else step, time.perf_counter()
    for _ in range(3):
        step()
    warm_up = time.perf_counter() - start
    print(flush=True)
    sys.stdin.readline()  # so that processes which share the machine start together
    start, early = time.perf_counter(), None
    for index in range(int(steps)):
        step()
        early = megabytes("VmRSS") if index == int(steps) // 10 else early
    ms = 1e3 * (time.perf_counter() - start) / int(steps)
    now = megabytes("VmRSS")
    return {"ms": ms, "warm_up": warm_up, "peak": megabytes("VmHWM"), "end": now, "growth": now - early}


def epoch(T):
    """One script for both frameworks, from reading Fashion-MNIST to its test accuracy."""
    import gzip

    import numpy as np

    def read(name, header):
        return T.tensor(np.frombuffer(gzip.decompress((FASHION / name).read_bytes()), np.uint8, offset=header))

    (x, y), (test_x, test_y) = (
        (read(f"{part}-images-idx3-ubyte.gz", 16).view(-1, 784) / 255, read(f"{part}-labels-idx1-ubyte.gz", 8).long())
        for part in ("train", "t10k")
    )
    nn, data = T.nn, T.utils.data
    T.manual_seed(0)
    model = nn.Sequential(nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 128), nn.ReLU(), nn.Linear(128, 10))
    optimizer = T.optim.AdamW(model.parameters(), fused=True)
    for images, labels in data.DataLoader(data.TensorDataset(x, y), batch_size=128, shuffle=True):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(images), labels).backward()
        optimizer.step()
    with T.no_grad():
        return {"accuracy": (model(test_x).argmax(1) == test_y).float().mean().item()}


def children(count, module, *job):
    """Run a job in `count` processes at once. Gives the first one's result, with its time from start to exit."""
    start, command = time.perf_counter(), [sys.executable, __file__, "--job", module, *map(str, job)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    processes = [subprocess.Popen(command, **pipes) for _ in range(count)]
    if job[0] == "train":
        for process in processes:
            process.stdout.readline()
    for process in processes:
        process.stdin.close()
    results = [json.loads(process.stdout.read()) for process in processes]
    for process in processes:
        process.wait()
    return results[0] | {"seconds": time.perf_counter() - start}


def figures(module):
    alone, large = children(1, module, "train", "gpt", 1, 60), children(1, module, "train", "gpt", 10, 6)
    shared = children(2, module, "train", "gpt", 1, 60)
    found = {
        "gpt: peak memory, MB": alone["peak"],
        "gpt at ten times the batch: peak memory, MB": large["peak"],
        "gpt at ten times the batch: time over one batch's": large["ms"] / alone["ms"],
        "two gpt trainings at once: time over one alone": shared["ms"] / alone["ms"],
        "mlp: growth of memory from step 1,000 to 10,000, MB": children(1, module, "train", "mlp", 1, 10000)["growth"],
    }
    if FASHION.exists():
        found["one Fashion-MNIST epoch, start to exit, s"] = children(1, module, "epoch")["seconds"]
    timing = f"import numpy, time; t = time.perf_counter(); import {module}; print(time.perf_counter() - t)"
    found["import, after NumPy's, ms"] = 1e3 * float(subprocess.check_output([sys.executable, "-c", timing]))
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--job", nargs="+", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.job:
        module, job, *arguments = args.job
        print(json.dumps({"train": train, "epoch": epoch}[job](importlib.import_module(module), *arguments)))
        return

    # As pip does on installing. PYTHONDONTWRITEBYTECODE would otherwise have a checkout compiled at every start.
    compileall.compile_dir(Path(importlib.util.find_spec("minigrad").origin).parent, quiet=1)
    rounds = [[figures(module) for module in ("minigrad", "torch")] for _ in range(args.rounds)]
    print("| | minigrad | PyTorch |\n|---|--:|--:|")
    for name in rounds[0][0]:
        print(f"| {name} |", *(f"{statistics.median(r[side][name] for r in rounds):.4g} |" for side in (0, 1)))
    runs = [children(1, "minigrad", "train", "gpt", 1, 20, *job) for job in (["compiled"], [])]
    print("\n| gpt | first three steps, s | peak memory, MB | memory after 20 more, MB |\n|---|--:|--:|--:|")
    for name, run in zip(["mg.compile", "eager"], runs):
        print(f"| {name} | {run['warm_up']:.2f} | {run['peak']:.0f} | {run['end']:.0f} |")


if __name__ == "__main__":
    main()
