"""Times square matrix products in each dtype, beside NumPy and PyTorch. Run it on an idle machine."""

import argparse
import importlib
import importlib.util
import operator
import statistics
import time

import numpy as np

import minigrad as mg


def operands(library, name, size, device):
    """Two matrices. Integers span their dtype's range, which is the slowest case. `b` is laid out as a weight is."""
    rng = np.random.default_rng(0)
    if "int" in name:
        values = rng.integers(np.iinfo(name).min, np.iinfo(name).max, (2, size, size), name, endpoint=True)
    else:
        values = rng.standard_normal((2, size, size), np.float32)
    if library is np:
        a, b = values.astype(name)
    else:
        a, b = library.tensor(values, device=device).to(getattr(library, name))
    return a, b.T


def cases(args):
    """(label, product, a, b, a function that waits for the device), the baseline first."""
    on_cpu = args.device == "cpu"

    def case(label, library, name, product=operator.matmul):
        wait = (lambda: None) if on_cpu else lambda: library.cuda.synchronize(args.device)
        return label, product, *operands(library, name, args.size, args.device), wait

    for name in "float32", "int8", "uint8", "int16", "int32", "int64", "float16", "bfloat16":
        yield case(f"minigrad {name}", mg, name)
    yield case("minigrad int8, zero points", mg, "int8", lambda a, b: mg.quant.matmul(a, b, 3, -5))
    if on_cpu:
        yield case("NumPy float32", np, "float32")
        yield case("NumPy int8, summed in int32", np, "int8", lambda a, b: np.matmul(a, b, dtype=np.int32))
        yield case("NumPy float16", np, "float16")
    if importlib.util.find_spec("torch"):
        torch = importlib.import_module("torch")
        if on_cpu or torch.cuda.is_available():
            yield case("PyTorch _int_mm", torch, "int8", torch._int_mm)
            for name in "float32", "float16", "bfloat16":
                yield case(f"PyTorch {name}", torch, name)


def sample(product, a, b, wait, seconds):
    """The times of at least one call, after another library's idle threads have had time to stop spinning."""
    time.sleep(seconds)
    times, end = [], time.perf_counter() + seconds
    while not times or time.perf_counter() < end:
        start = time.perf_counter()
        product(a, b)
        wait()
        times.append(time.perf_counter() - start)
    return times


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=1024)
    parser.add_argument("--device", default="cpu", help="cpu, cuda or cuda:N")
    parser.add_argument("--rounds", type=int, default=5, help="cases take turns, so that drift slows them alike")
    parser.add_argument("--seconds", type=float, default=0.2, help="for each case in each round")
    args = parser.parse_args()
    if args.size < 1 or args.rounds < 1 or args.seconds < 0:
        parser.error("--size and --rounds must be at least 1, and --seconds at least 0")

    listed = list(cases(args))
    times = {label: [] for label, *_ in listed}
    for _ in range(args.rounds):
        for label, *case in listed:
            if len(times[label]) < 2 or min(times[label]) < 1:  # two tries are enough of what takes seconds
                times[label] += sample(*case, args.seconds)
    medians = {label: statistics.median(each[1:] or each) for label, each in times.items()}  # the first warms up
    print(f"| {args.size} x {args.size} on {args.device} | ms | times minigrad float32 |\n|---|--:|--:|")
    for label, seconds in medians.items():
        print(f"| {label} | {1e3 * seconds:.2f} | {seconds / medians['minigrad float32']:.2f} |")


if __name__ == "__main__":
    main()
