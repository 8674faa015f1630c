"""Times training steps under autocast beside float32. Run it on an idle machine."""

import argparse
import importlib
import statistics
import time

from models import MODELS, Problem


class Mixed(Problem):
    """A problem whose loss is computed under autocast."""

    def __init__(self, framework, device, dtype):
        super().__init__(framework, device)
        self.dtype = dtype

    def minimise(self, model, loss):
        autocast = self.T.autocast(self.device.partition(":")[0], self.dtype)
        return super().minimise(model, autocast(loss))


def milliseconds(steps, rounds, seconds):
    """Each step's median time. They take turns, so that a drifting machine slows them alike."""
    times = [[] for _ in steps]
    for _ in range(rounds):
        for step, taken in zip(steps, times):
            float(step())
            end, count = time.perf_counter() + seconds, len(taken)
            while len(taken) == count or time.perf_counter() < end:
                start = time.perf_counter()
                float(step())  # reading the loss waits for a GPU
                taken.append(time.perf_counter() - start)
    return [1e3 * statistics.median(taken) for taken in times]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--framework", choices=["minigrad", "torch"], default="minigrad")
    parser.add_argument("--dtype", choices=["bfloat16", "float16"], default="bfloat16")
    parser.add_argument("--device", default="cpu", help="cpu, cuda or cuda:N")
    parser.add_argument("--only", nargs="+", choices=MODELS, default=["mlp", "cnn", "gpt", "lstm", "resnet"])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.2, help="for each step in each round")
    args = parser.parse_args()
    if args.rounds < 1:
        parser.error("--rounds must be at least 1")

    framework = importlib.import_module(args.framework)
    print(f"| {args.framework} on {args.device} | float32, ms | {args.dtype}, ms | ratio |\n|---|--:|--:|--:|")
    for name in args.only:
        problems = Problem(framework, args.device), Mixed(framework, args.device, getattr(framework, args.dtype))
        steps = [MODELS[name](problem) for problem in problems]
        milliseconds(steps, 3, 0)  # to warm up
        plain, mixed = milliseconds(steps, args.rounds, args.seconds)
        print(f"| {name} | {plain:.2f} | {mixed:.2f} | {mixed / plain:.2f} |")


if __name__ == "__main__":
    main()
