"""Train an MLP, quantize it to int8, and compare accuracy, file size and speed before and after.

    python examples/quantize.py                     # Fashion-MNIST
    python examples/quantize.py --data digits       # 8 x 8 digits, with no download
"""

import argparse
import statistics
import sys
import tempfile
import time
from pathlib import Path

from tqdm import trange

import minigrad as mg
from minigrad import datasets, nn, optim
from minigrad.utils.data import DataLoader


def mlp(pixels: int) -> nn.Module:
    return nn.Sequential(
        nn.Flatten(),
        nn.Linear(pixels, 256), nn.ReLU(),
        nn.Linear(256, 128), nn.ReLU(),
        nn.Linear(128, 10),
    )  # fmt: skip


def train(model: nn.Module, loader: DataLoader, epochs: int) -> None:
    optimizer = optim.AdamW(model.parameters())
    scheduler = optim.lr_scheduler.OneCycleLR(optimizer, max_lr=4e-3, total_steps=epochs * len(loader))
    for _ in trange(epochs, desc="training", unit="epoch"):
        for images, labels in loader:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images), labels).backward()
            optimizer.step()
            scheduler.step()


@mg.no_grad()
def report(name: str, model: nn.Module, path: Path, images: mg.Tensor, labels: mg.Tensor) -> tuple[float, int]:
    """Print a row of the table, and return its accuracy and file size."""
    times = []
    for _ in range(7):
        start = time.perf_counter()
        correct = (model(images).argmax(1) == labels).sum().item()  # reading the number waits for a GPU
        times.append(time.perf_counter() - start)
    accuracy, size = correct / len(labels), path.stat().st_size
    print(f"{name:8}{accuracy:9.2%}{size:12,}{1e3 * statistics.median(times):10.1f}")
    return accuracy, size


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", choices=["digits", "mnist", "fashion-mnist"], default="fashion-mnist")
    parser.add_argument("--epochs", type=int, default=8)
    parser.add_argument("--device", default="cpu", help="cpu, cuda or cuda:N")
    parser.add_argument("--seed", type=int, default=0, help="for the weights, the batches and the digits' split")
    parser.add_argument("--data-dir", help="a folder with the four IDX files; without it they are found or downloaded")
    args = parser.parse_args()
    if args.epochs < 1:
        parser.error("--epochs must be at least 1")
    if args.data == "digits" and args.data_dir:
        parser.error("--data-dir needs --data mnist or --data fashion-mnist")

    try:
        if args.data == "digits":
            (training, test), batch_size = datasets.digits(args.seed, device=args.device), 32
        else:
            read = datasets.mnist if args.data == "mnist" else datasets.fashion_mnist
            (training, test), batch_size = read(args.data_dir, device=args.device), 128
    except (OSError, ValueError, ImportError, mg.DeviceError) as error:
        sys.exit(f"error: {error}")
    images, labels = test.tensors

    mg.manual_seed(args.seed)
    model = mlp(images[0].numel()).to(args.device)
    train(model, DataLoader(training, batch_size, shuffle=True), args.epochs)

    with tempfile.TemporaryDirectory() as folder:
        float_file, int8_file = Path(folder, "float32.safetensors"), Path(folder, "int8.safetensors")
        mg.save(model.state_dict(), float_file)
        mg.save(mg.quant.quantize_dynamic(model).state_dict(), int8_file)

        # To load, quantize a fresh model first, so that it has the same layers as the file.
        small = mg.quant.quantize_dynamic(mlp(images[0].numel())).to(args.device)
        small.load_state_dict(mg.load(int8_file))

        print(f"{'':8}{'accuracy':>9}{'bytes':>12}{'ms':>10}   for all {len(labels):,} test images")
        accuracy, size = report("float32", model.eval(), float_file, images, labels)
        int8_accuracy, int8_size = report("int8", small, int8_file, images, labels)
    print(f"accuracy changes by {100 * (int8_accuracy - accuracy):+.2f} points")
    print(f"the file is {size / int8_size:.2f} times smaller")


if __name__ == "__main__":
    main()
