"""Times data-parallel training of the CNN on one and two one-thread ranks, beside PyTorch's DDP with gloo.

Each rank has the same batch size, so the ideal is twice the samples a second. Run it on an idle Linux machine.
Nothing listens beyond this machine: MPI uses shared memory, and gloo meets through a file and binds to loopback.
"""

import argparse
import importlib
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time

from models import MODELS, Problem

SIDES = {"minigrad": "minigrad", "PyTorch": "torch"}
ENVIRONMENT = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "UCX_TLS": "self,sm", "GLOO_SOCKET_IFNAME": "lo"}
BATCH = 64


class Shared(Problem):
    """Each rank has its own data. One rank alone trains the bare model."""

    def __init__(self, framework, rank, size):
        super().__init__(framework, "cpu")
        self.rank, self.size = rank, size

    def classify(self, model, x, classes):
        x, y = x.roll(self.rank, 0), self.integers(classes, len(x))
        step = self.minimise(model, lambda: self.F.cross_entropy(wrapped(x), y))
        wrapped = self.nn.parallel.DistributedDataParallel(model) if self.size > 1 else model
        return step


def measure(module, steps, store):
    framework, dist = importlib.import_module(module), importlib.import_module(f"{module}.distributed")
    rank, size = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    dist.init_process_group("gloo", f"file://{store}" if module == "torch" else None, rank=rank, world_size=size)
    step = MODELS["cnn"](Shared(framework, rank, size))
    losses = [float(step()) for _ in range(4)]
    dist.barrier()
    start = time.perf_counter()
    for _ in range(steps):
        step()
    dist.barrier()
    if rank == 0:
        print(json.dumps({"rate": steps * BATCH * size / (time.perf_counter() - start), "losses": losses}))
    dist.destroy_process_group()


def run_job(module, size, steps):
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, __file__, "--steps", str(steps), "--measure", module, os.path.join(folder, "store")]
        if module == "torch":
            launches = [(command, {"RANK": str(rank), "WORLD_SIZE": str(size)}) for rank in range(size)]
        else:
            launcher = shutil.which("mpiexec.gforker") or sys.exit("mpiexec.gforker is missing: pip install mpich")
            launches = [([launcher, "-n", str(size), *command], {})]
        jobs = [
            subprocess.Popen(line, env=os.environ | ENVIRONMENT | place, stdout=subprocess.PIPE)
            for line, place in launches
        ]
        try:
            output = [job.communicate(timeout=120 + steps)[0] for job in jobs]
        finally:
            for job in jobs:
                job.terminate()
    if any(job.returncode for job in jobs):
        sys.exit(f"{module} failed on {size} rank(s)")
    return json.loads(output[0].splitlines()[-1])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--steps", type=int, default=60, help="for each side, number of ranks and round")
    parser.add_argument("--measure", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.measure:
        measure(args.measure[0], args.steps, args.measure[1])
        return

    rounds = [
        {(side, size): run_job(module, size, args.steps) for side, module in SIDES.items() for size in (1, 2)}
        for _ in range(args.rounds)
    ]
    print("| | one rank, samples/s | two ranks, samples/s | two over one |\n|---|--:|--:|--:|")
    for side in SIDES:
        rates = (statistics.median(r[side, size]["rate"] for r in rounds) for size in (1, 2))
        ratio = statistics.median(r[side, 2]["rate"] / r[side, 1]["rate"] for r in rounds)
        print(f"| {side} |", *(f"{rate:,.0f} |" for rate in rates), f"{ratio:.2f} |")
    for size in 1, 2:
        ours, theirs = (rounds[0][side, size]["losses"] for side in SIDES)
        if any(abs(a - b) > 5e-3 * b for a, b in zip(ours, theirs)):
            sys.exit(f"The sides' losses differ on {size} rank(s), so the times mean nothing: {ours} and {theirs}")


if __name__ == "__main__":
    main()
