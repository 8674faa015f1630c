"""Train an image classifier and print its test accuracy.

    python examples/train_images.py                                     # 8 x 8 digits, with no download
    python examples/train_images.py --data fashion-mnist --model cnn
    mpiexec -n 2 python -m mpi4py examples/train_images.py              # two processes share each batch
"""

import argparse
import sys

from tqdm import tqdm

import minigrad as mg
from minigrad import datasets, distributed, nn, optim
from minigrad.utils.data import DataLoader, DistributedSampler


def mlp(side: int) -> nn.Module:
    return nn.Sequential(
        nn.Flatten(),
        nn.Linear(side * side, 256), nn.ReLU(),
        nn.Linear(256, 128), nn.ReLU(),
        nn.Linear(128, 10),
    )  # fmt: skip


def cnn(side: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(1, 32, 3, padding=1, bias=False), nn.BatchNorm2d(32), nn.MaxPool2d(2), nn.ReLU(),
        nn.Conv2d(32, 64, 3, padding=1, bias=False), nn.BatchNorm2d(64), nn.MaxPool2d(2), nn.ReLU(),
        nn.Flatten(), nn.Dropout(0.2),
        nn.Linear(64 * (side // 4) ** 2, 128), nn.ReLU(),
        nn.Linear(128, 10),
    )  # fmt: skip


MODELS = {"mlp": (mlp, 8), "cnn": (cnn, 4)}  # with their default epochs on 60,000 images


def train(model: nn.Module, loader: DataLoader, epochs: int) -> None:
    optimizer = optim.AdamW(model.parameters())
    scheduler = optim.lr_scheduler.OneCycleLR(optimizer, max_lr=4e-3, total_steps=epochs * len(loader))
    # Rank 0 alone shows progress, and in ASCII, which is all that mpiexec.gforker can pass on.
    display = {"disable": distributed.get_rank() > 0, "ascii": True} if distributed.get_world_size() > 1 else {}

    @mg.compile
    def step(images: mg.Tensor, labels: mg.Tensor) -> mg.Tensor:
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(images), labels, label_smoothing=0.05)
        loss.backward()
        optimizer.step()
        return loss.detach()

    model.train()
    for epoch in range(1, epochs + 1):
        if isinstance(loader.sampler, DistributedSampler):
            loader.sampler.set_epoch(epoch)
        progress = tqdm(loader, desc=f"epoch {epoch}/{epochs}", unit="batch", **display)
        total = 0.0
        for count, (images, labels) in enumerate(progress, 1):
            total += step(images, labels)
            scheduler.step()
            if count % 50 == 0 or count == len(loader):  # reading a number makes a GPU wait, so do it seldom
                progress.set_postfix(loss=f"{total.item() / count:.4f}", refresh=False)


@mg.no_grad()
def accuracy(model: nn.Module, loader: DataLoader) -> float:
    model.eval()
    correct = sum((model(images).argmax(1) == labels).sum() for images, labels in loader)
    return correct.item() / len(loader.dataset)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", choices=["digits", "mnist", "fashion-mnist"], default="digits")
    parser.add_argument("--model", choices=MODELS, default="mlp")
    parser.add_argument("--epochs", type=int, help="default: 20 on the digits, else 8 for the mlp and 4 for the cnn")
    parser.add_argument("--device", default="cpu", help="cpu, cuda or cuda:N")
    parser.add_argument("--seed", type=int, default=0, help="for the weights, the batches and the digits' split")
    parser.add_argument("--data-dir", help="a folder with the four IDX files; without it they are found or downloaded")
    args = parser.parse_args()
    if args.epochs is not None and args.epochs < 1:
        parser.error("--epochs must be at least 1")
    if args.data == "digits" and args.data_dir:
        parser.error("--data-dir needs --data mnist or --data fashion-mnist")

    distributed.init_process_group()  # without a launcher, this process is the only rank
    try:
        run(args)
    finally:
        distributed.destroy_process_group()


def run(args: argparse.Namespace) -> None:
    rank, ranks = distributed.get_rank(), distributed.get_world_size()
    make_model, epochs = MODELS[args.model]
    try:
        if args.data == "digits":
            (training, test), epochs, batch_size = datasets.digits(args.seed, device=args.device), 20, 32
        else:
            read = datasets.mnist if args.data == "mnist" else datasets.fashion_mnist
            (training, test), batch_size = read(args.data_dir, device=args.device), 128
    except (OSError, ValueError, ImportError, mg.DeviceError) as error:
        sys.exit(f"error: {error}")

    mg.manual_seed(args.seed + rank)  # each rank has its own dropout, but all get rank 0's weights
    model = make_model(training[0][0].shape[-1]).to(args.device)
    size = sum(parameter.numel() for parameter in model.parameters())
    if rank == 0:
        print(f"{args.data}: {len(training):,} training and {len(test):,} test images", end="; ")
        print(f"{args.model}: {size:,} parameters")
    share = DistributedSampler(training, seed=args.seed) if ranks > 1 else None
    loader = DataLoader(training, max(1, batch_size // ranks), shuffle=share is None, sampler=share)
    train(nn.parallel.DistributedDataParallel(model), loader, args.epochs or epochs)
    if rank == 0:
        print(f"test accuracy: {accuracy(model, DataLoader(test, 250)):.2%}")


if __name__ == "__main__":
    main()
