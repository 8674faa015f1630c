"""Checks and times minigrad on a GPU within ten minutes, and prints a report to paste into a bug report.

It needs `pip install '.[test]'`. PyTorch is timed too if a CUDA build of it is installed.
"""

import argparse
import functools
import importlib.util
import math
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

from models import MODELS, Problem

import minigrad as mg

ROOT = Path(__file__).resolve().parent.parent
TESTS = ["tests/backends/cuda", "--ignore=tests/backends/cuda/test_real_cupy.py"]
TESTS_SECONDS, ALL_SECONDS = 330, 540


def product(framework, size, dtype, precision="highest", transposed=False):
    framework.set_float32_matmul_precision(precision)
    if dtype == "int8":
        a, b = framework.randint(-128, 128, (2, size, size), dtype=framework.int8, device="cuda")
        multiply = mg.matmul if framework is mg else framework._int_mm
    else:
        a, b = framework.randn(2, size, size, dtype=getattr(framework, dtype), device="cuda")
        multiply = framework.matmul
    return functools.partial(multiply, a, b.T if transposed else b)


def small(framework, call, requires_grad=False):
    framework.set_float32_matmul_precision("highest")
    return functools.partial(call, framework.randn(16, 16, device="cuda", requires_grad=requires_grad))


def cases(size):
    """(name, calls in a round, a function from a framework to the call)."""
    for name, options in {
        "float32": {"dtype": "float32"},
        "TF32": {"dtype": "float32", "precision": "high"},
        "float64": {"dtype": "float64"},
        "float16": {"dtype": "float16"},
        "bfloat16": {"dtype": "bfloat16"},
        "int8, a @ b.T": {"dtype": "int8", "transposed": True},
        "int8, a @ b": {"dtype": "int8"},
    }.items():
        yield f"{size} matmul, {name}", 10, functools.partial(product, size=size, **options)
    for name, call in {
        "x + x": lambda x: x + x,
        "x * 2": lambda x: x * 2,
        "x @ x": lambda x: x @ x,
        "x.sum()": lambda x: x.sum(),
        "x.softmax(1)": lambda x: x.softmax(1),
    }.items():
        yield f"16 x 16, {name}", 200, functools.partial(small, call=call)
    step = functools.partial(small, call=lambda x: (x @ x).relu().sum().backward(), requires_grad=True)
    yield "16 x 16, three ops and backward", 50, step


def microseconds(framework, call, calls, rounds):
    """The median over rounds, each of which ends with a wait for the GPU. A first round warms up."""
    times = []
    for _ in range(1 + rounds):
        framework.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(calls):
            call()
        framework.cuda.synchronize()
        times.append((time.perf_counter() - start) / calls * 1e6)
    return statistics.median(times[1:])


def describe(torch):
    import cupy

    runtime = cupy.cuda.runtime
    print("```", flush=True)
    subprocess.run([sys.executable, "-m", "minigrad"], cwd=ROOT, check=True)
    print("CuPy      ", cupy.__version__, "runtime", runtime.runtimeGetVersion(), "driver", runtime.driverGetVersion())
    print("capability", "{}.{}".format(*mg.cuda.get_device_capability()))
    print("PyTorch   ", torch.__version__ if torch else "no CUDA build")
    print("```", flush=True)


def run_tests(tests):
    """Whether the tests pass in their time. Most of it goes to compiling kernels, so they run side by side."""
    workers = max(min((os.cpu_count() or 1) - 1, 12), 1)
    command = [sys.executable, "-m", "pytest", "-q", "--tb=line", "-rfE", "--maxfail=20", "--device=cuda"]
    command += [f"-n{workers}", f"--session-timeout={TESTS_SECONDS}", "--timeout=90", *tests]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    print("\n```", *(done.stdout + done.stderr).splitlines()[-45:], "```", sep="\n", flush=True)
    return done.returncode == 0


def call_row(name, calls, make, frameworks, rounds):
    ours, *theirs = (microseconds(framework, make(framework), calls, rounds) for framework in frameworks)
    return [name, f"{ours:.1f}", *([f"{theirs[0]:.1f}", f"{theirs[0] / ours:.2f}"] if theirs else ["-", "-"])]


def step_row(name, frameworks, rounds):
    """A model's step: eager, compiled, and PyTorch's. Each must give the losses that the CPU gives."""
    on_cpu = MODELS[name](Problem(mg, "cpu"))
    expected, times = [float(on_cpu()) for _ in range(4)], []
    for framework, compiled in [(mg, False), (mg, True), *[(other, False) for other in frameworks[1:]]]:
        step = MODELS[name](Problem(framework, "cuda"))
        step = mg.compile(step) if compiled else step
        losses = [float(step()) for _ in expected]
        if not all(math.isclose(got, want, rel_tol=5e-3) for got, want in zip(losses, expected)):
            raise AssertionError(f"{framework.__name__}, {compiled=}: losses {losses}, but {expected} on the CPU")
        times.append(microseconds(framework, step, 5, rounds))
    ratios = [f"{times[2] / ours:.2f}" for ours in times[:2]] if frameworks[1:] else ["-"] * 3
    return [name, *[f"{value:.0f}" for value in times], *ratios]


def table(header, rows, deadline):
    """Print a row from each function. Says whether all ran: an error or the deadline does not end the report."""
    print("\n|", " | ".join(header), "|\n|" + "---|" * len(header))
    whole = True
    for name, row in rows.items():
        try:
            if time.monotonic() > deadline:
                raise TimeoutError("the report's time is up")
            cells = row()
        except Exception as error:
            cells, whole = [name, f"FAILED: {error!r}"], False
        print("|", " | ".join(cells), "|", flush=True)
    return whole


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=4096, help="of the large matrices; a multiple of 8 above 16")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--tests", nargs="*", default=TESTS, help="what pytest is given; nothing skips the tests")
    parser.add_argument("--models", nargs="*", choices=MODELS, default=list(MODELS))
    options, deadline = parser.parse_args(), time.monotonic() + ALL_SECONDS
    try:
        mg.cuda.get_device_name()
    except mg.DeviceError as error:
        sys.exit(str(error))
    torch = importlib.import_module("torch") if importlib.util.find_spec("torch") else None
    torch = torch if torch and torch.cuda.is_available() else None
    frameworks, rounds = [mg, torch] if torch else [mg], options.rounds
    describe(torch)
    passed = [run_tests(options.tests)] if options.tests else []
    calls = {case[0]: functools.partial(call_row, *case, frameworks, rounds) for case in cases(options.size)}
    passed.append(table(["call", "minigrad, µs", "PyTorch, µs", "speed-up"], calls, deadline))
    steps = {name: functools.partial(step_row, name, frameworks, rounds) for name in options.models}
    header = ["training step", "eager, µs", "compiled, µs", "PyTorch eager, µs", "speed-up", "compiled"]
    passed.append(table(header, steps, deadline))
    print("\nEverything passed." if all(passed) else "\nSomething failed: see above.")
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
