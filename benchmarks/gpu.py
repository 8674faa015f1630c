"""Times large products, the cost per call and a compiled step on a GPU, beside PyTorch: `python benchmarks/gpu.py`."""

import argparse
import functools
import statistics
import sys
import time

import minigrad as mg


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


def training(framework, mode):
    """A small step, which is bound by launches. Each framework compiles it in its own `mode`."""
    framework.set_float32_matmul_precision("highest")
    nn = framework.nn
    model = nn.Sequential(nn.Linear(16, 32), nn.GELU(), nn.Dropout(0.1), nn.Linear(32, 4)).cuda()
    optimizer = framework.optim.SGD(model.parameters(), 0.01, momentum=0.9)

    def step(x, y):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x), y).backward()
        optimizer.step()

    batch = framework.randn(32, 16, device="cuda"), framework.randint(4, (32,), device="cuda")
    return functools.partial(framework.compile(step, mode=mode) if mode else step, *batch)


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
    for mode in None, "default", "reduce-overhead":
        yield f"small training step, {mode or 'eager'}", 50, functools.partial(training, mode=mode)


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


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=4096, help="of the large matrices; a multiple of 8 above 16")
    parser.add_argument("--rounds", type=int, default=9)
    options = parser.parse_args()
    try:
        print(f"{mg.cuda.get_device_name()}, microseconds a call\n")
    except mg.DeviceError as error:
        sys.exit(str(error))
    try:
        import torch
    except ImportError:
        torch = None
    frameworks = [mg, torch] if torch and torch.cuda.is_available() else [mg]
    print("| case | minigrad | PyTorch | ratio |\n|---|---|---|---|")
    for name, calls, make in cases(options.size):
        ours, *theirs = (microseconds(framework, make(framework), calls, options.rounds) for framework in frameworks)
        beside = f"{theirs[0]:.1f} | {ours / theirs[0]:.2f}" if theirs else "no CUDA build | -"
        print(f"| {name} | {ours:.1f} | {beside} |", flush=True)


if __name__ == "__main__":
    main()
