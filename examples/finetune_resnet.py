"""Fine-tune a ResNet-18 that timm trained on ImageNet on your own images, laid out as photos/cat/1.jpg.

pip install '.[vision,tensorboard]' tensorboard
python examples/finetune_resnet.py photos
python examples/finetune_resnet.py photos --resume      # goes on after the last whole epoch
tensorboard --logdir runs
"""

import argparse
import sys
from pathlib import Path

from tqdm import tqdm

import minigrad as mg
from minigrad import nn, optim
from minigrad.utils.data import DataLoader, Subset
from minigrad.utils.tensorboard import SummaryWriter
from minigrad.vision import datasets, models, transforms


def split(folder: Path, size: int, seed: int) -> tuple[Subset, Subset]:
    """Four fifths of the images with augmentation, and the rest without."""
    ending = [transforms.ToTensor(), transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])]
    varied = [transforms.RandomResizedCrop(size, scale=(0.5, 1)), transforms.RandomHorizontalFlip()]
    plain = [transforms.Resize(size), transforms.CenterCrop(size)]
    training, held_out = (datasets.ImageFolder(folder, transforms.Compose(steps + ending)) for steps in (varied, plain))
    order = mg.randperm(len(training), generator=mg.Generator().manual_seed(seed)).tolist()
    if len(order) < 5:
        raise ValueError(f"{folder} has only {len(order)} images")
    return Subset(training, order[len(order) // 5 :]), Subset(held_out, order[: len(order) // 5])


@mg.no_grad()
def accuracy(model: nn.Module, loader: DataLoader, device: str) -> float:
    model.eval()
    correct = sum((model(images.to(device)).argmax(1).cpu() == labels).sum().item() for images, labels in loader)
    return correct / len(loader.dataset)


def run(args: argparse.Namespace) -> None:
    path = args.out / "checkpoint.safetensors"
    if path.exists() != args.resume:
        sys.exit(f"{path} does not exist" if args.resume else f"{path} exists; pass --resume, or another --out")
    training, held_out = split(args.folder, args.size, args.seed)
    classes = training.dataset.classes
    settings = {"classes": classes, "images": len(training), "seed": args.seed, "size": args.size}
    settings |= {"epochs": args.epochs, "batch": args.batch, "lr": args.lr}

    mg.manual_seed(args.seed)
    model = models.resnet18(weights=None if args.from_scratch or args.resume else "DEFAULT")
    model.fc = nn.Linear(model.fc.in_features, len(classes))
    model.to(args.device)
    loader = DataLoader(training, min(args.batch, len(training)), True, drop_last=True, num_workers=args.workers)
    optimizer = optim.AdamW(model.parameters())
    scheduler = optim.lr_scheduler.OneCycleLR(optimizer, args.lr, total_steps=args.epochs * len(loader))
    parts, done = {"model": model, "optimizer": optimizer, "scheduler": scheduler}, 0
    if args.resume:
        saved = mg.load(path, map_location="cpu")
        if saved["settings"] != settings:
            sys.exit(f"{path} is of a run with {saved['settings']}, not {settings}")
        for name, part in parts.items():
            part.load_state_dict(saved[name])
        mg.set_rng_state(saved["random"])
        done = saved["epochs"]

    writer = SummaryWriter(args.out, purge_step=done * len(loader) + 1)  # hides what a stopped epoch logged
    for epoch in range(done + 1, args.epochs + 1):
        model.train()
        progress = tqdm(loader, desc=f"epoch {epoch}/{args.epochs}", unit="batch")
        for step, (images, labels) in enumerate(progress, (epoch - 1) * len(loader) + 1):
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(model(images.to(args.device)), labels.to(args.device))
            loss.backward()
            optimizer.step()
            scheduler.step()
            writer.add_scalar("training loss", loss, step)
            progress.set_postfix(loss=f"{loss.item():.3f}", refresh=False)
        score = accuracy(model, DataLoader(held_out, args.batch, num_workers=args.workers), args.device)
        writer.add_scalar("held-out accuracy", score, step)
        state = {name: part.state_dict() for name, part in parts.items()}
        mg.save(state | {"settings": settings, "epochs": epoch, "random": mg.get_rng_state()}, path)
        print(f"epoch {epoch}: held-out accuracy {score:.1%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="with a folder of images for each class")
    parser.add_argument("--out", type=Path, default=Path("runs/resnet18"), help="for the logs and the checkpoint")
    parser.add_argument("--resume", action="store_true")
    parser.add_argument("--from-scratch", action="store_true", help="start from random weights, with no download")
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--batch", type=int, default=32)
    parser.add_argument("--lr", type=float, default=1e-3)
    parser.add_argument("--size", type=int, default=224, help="pixels along each side")
    parser.add_argument("--workers", type=int, default=0, help="processes that read the images")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--seed", type=int, default=0)
    try:
        run(parser.parse_args())
    except (OSError, ValueError, mg.DeviceError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
