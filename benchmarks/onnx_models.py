"""Times all-MiniLM-L6-v2's ONNX files beside onnxruntime. Run it on an idle machine.

Each side has a process of its own, and the sides take turns, so that a drifting machine slows them alike.
It needs onnx, onnxruntime and huggingface_hub, and downloads 113 MB once.
"""

import argparse
import json
import statistics
import subprocess
import sys
import time

import numpy as np

FILES = {"float32": "onnx/model.onnx", "int8": "onnx/model_quantized.onnx"}
SHAPES = (1, 16), (8, 128)  # sentences, and tokens in each
SIDES = "onnxruntime", "eager", "compiled"


def runner(side, path, device):
    """A function from NumPy inputs to the NumPy output."""
    if side == "onnxruntime":
        import onnxruntime

        provider = "CPUExecutionProvider" if device == "cpu" else "CUDAExecutionProvider"
        if provider not in onnxruntime.get_available_providers():
            sys.exit(f"onnxruntime has no {provider}: install onnxruntime-gpu")
        session = onnxruntime.InferenceSession(path, providers=[provider])
        return lambda inputs: session.run(None, inputs)[0]
    import minigrad as mg
    from minigrad import onnx

    mg.set_grad_enabled(False)
    model = onnx.load(path, device=device).eval()
    model = mg.compile(model) if side == "compiled" else model
    return lambda inputs: model(**{name: mg.tensor(x, device=device) for name, x in inputs.items()}).numpy(force=True)


def measure(run, shape, seconds):
    ids = np.random.default_rng(0).integers(1000, 30000, shape)
    inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    embedding = [run(inputs) for _ in range(3)][-1].mean((0, 1))
    times, end = [], time.perf_counter() + seconds
    while len(times) < 3 or time.perf_counter() < end:
        start = time.perf_counter()
        run(inputs)
        times.append(time.perf_counter() - start)
    return {"ms": 1e3 * statistics.median(times), "direction": (embedding / np.linalg.norm(embedding)).tolist()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=1, help="for each file, shape, side and round")
    parser.add_argument("--measure", nargs="+", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.rounds < 1:
        parser.error("--rounds must be at least 1")
    if args.measure:
        side, *paths = args.measure
        runs = (runner(side, path, args.device) for path in paths)
        print(json.dumps([measure(run, shape, args.seconds) for run in runs for shape in SHAPES]))
        return

    from huggingface_hub import hf_hub_download

    paths = [hf_hub_download("Xenova/all-MiniLM-L6-v2", name) for name in FILES.values()]

    def run_side(side):
        command = [sys.executable, *sys.argv, "--measure", side, *paths]
        return json.loads(subprocess.check_output(command).splitlines()[-1])

    rounds = [{side: run_side(side) for side in SIDES} for _ in range(args.rounds)]
    print("| weights | sentences x tokens | onnxruntime, ms | minigrad, ms | compiled, ms |\n|---|---|--:|--:|--:|")
    for row, (name, shape) in enumerate((name, shape) for name in FILES for shape in SHAPES):
        times = (statistics.median(each[side][row]["ms"] for each in rounds) for side in SIDES)
        print(f"| {name} | {shape[0]} x {shape[1]} |", *(f"{ms:.1f} |" for ms in times))
        theirs, *ours = (rounds[0][side][row]["direction"] for side in SIDES)
        if not all(np.dot(theirs, direction) >= 0.99 for direction in ours):
            sys.exit("The sides' embeddings differ, so the times mean nothing.")


if __name__ == "__main__":
    main()
