"""Times an epoch of a DataLoader against PyTorch's and torchvision's, on data sets as people write them.

python benchmarks/loading.py [--rounds 5] [--only WORD]
"""

import argparse
import importlib
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

SAMPLES = 4096
RANDOM = np.random.default_rng(0)
ROWS, LABELS = RANDOM.random((SAMPLES, 32), np.float32), RANDOM.integers(0, 10, SAMPLES)
PIXELS = RANDOM.integers(0, 256, (1024, 32, 32, 3), np.uint8)


class Samples:
    def __init__(self, sample, length=SAMPLES):
        self.sample, self.length = sample, length

    def __getitem__(self, index):
        return self.sample(index)

    def __len__(self):
        return self.length


def datasets(torch, vision, folder):
    x, y, text = torch.tensor(ROWS), torch.tensor(LABELS), torch.arange(SAMPLES + 33)
    yield "tensor[i]", Samples(lambda i: (x[i], y[i]))
    yield "tensor[i : i + n]", Samples(lambda i: (text[i : i + 32], text[i + 1 : i + 33]))
    yield "tensor(array[i])", Samples(lambda i: (torch.tensor(ROWS[i]), torch.tensor(LABELS[i])))
    yield "from_numpy, int", Samples(lambda i: (torch.from_numpy(ROWS[i]), i % 10))
    yield "tensor(list)", Samples(lambda i: {"ids": torch.tensor([i, 1, 2, 3] * 4), "y": torch.tensor(i % 10)})
    yield "arrays", Samples(lambda i: (ROWS[i], LABELS[i]))
    t = vision.transforms
    ending = [t.RandomHorizontalFlip(), t.ToTensor(), t.Normalize((0.5, 0.4, 0.3), (0.2, 0.3, 0.4))]
    small = t.Compose([t.RandomCrop(32, padding=4), *ending])
    yield "32 x 32 images", Samples(lambda i: (small(Image.fromarray(PIXELS[i])), i % 10), len(PIXELS))
    yield "JPEG folder", vision.datasets.ImageFolder(folder, t.Compose([t.RandomResizedCrop(224), *ending]))
    t = importlib.import_module(".v2", t.__name__)
    floats = [t.ToDtype(torch.float32, scale=True), t.Normalize((0.5, 0.4, 0.3), (0.2, 0.3, 0.4))]
    tensors = t.Compose([t.ToImage(), t.RandomCrop(32, padding=4), t.RandomHorizontalFlip(), *floats])
    yield "32 x 32 images, v2", Samples(lambda i: (tensors(Image.fromarray(PIXELS[i])), i % 10), len(PIXELS))
    large = t.Compose([t.ToImage(), t.RandomResizedCrop(224), t.RandomHorizontalFlip(), *floats])
    yield "JPEG folder, v2", vision.datasets.ImageFolder(folder, large)


def epoch(torch, dataset):
    start = time.perf_counter()
    for _ in torch.utils.data.DataLoader(dataset, batch_size=64, shuffle=True):
        pass
    return (time.perf_counter() - start) * 1000


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", default="", help="only the cases with this in their name")
    options = parser.parse_args()
    import torch

    import minigrad as mg

    sys.path.insert(0, str(Path(__file__).parents[1]))
    from tests.support.torchvision import real_torchvision

    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / "noise").mkdir()
        for i in range(64):
            Image.fromarray(PIXELS[i]).resize((500, 375)).save(Path(folder) / "noise" / f"{i}.jpg")
        ours = datasets(mg, mg.vision, folder)
        theirs = datasets(torch, real_torchvision(), folder)
        print(f"{'samples':20} {'minigrad':>11} {'PyTorch':>11}  speed")
        for (name, mine), (_, other) in zip(ours, theirs):
            if options.only in name:
                a, b = np.min([(epoch(mg, mine), epoch(torch, other)) for _ in range(options.rounds)], axis=0)
                print(f"{name:20} {a:8.1f} ms {b:8.1f} ms  {b / a:5.2f}")


if __name__ == "__main__":
    main()
