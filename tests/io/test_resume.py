"""A run that is saved, ended and taken up by another process gives the same bits as one that never stopped."""

import subprocess
import sys
from pathlib import Path

import pytest

import minigrad as mg
from minigrad import nn, optim
from minigrad.utils.data import DataLoader, Dataset

from ..support.files import assert_same
from ..support.helpers import ROOT, noise

EPOCHS, BATCHES = 3, 4


class Jittered(Dataset):
    def __len__(self):
        return 8 * BATCHES - 3

    def __getitem__(self, index):
        return mg.tensor(noise(1, 6, 6, seed=index)).float() + 0.1 * mg.randn(1, 6, 6), index % 3


def train(folder, workers, resume_from=None, forget=None):
    """The loop of docs/checkpoints.md, with a file for every step. Returns the last state."""
    mg.set_default_device("cpu")
    mg.manual_seed(0 if resume_from is None else 1)
    layers = nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Dropout()
    model = nn.Sequential(*layers, nn.Linear(16, 3))
    optimizer = optim.AdamW(model.parameters())
    scheduler = optim.lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=EPOCHS * BATCHES + 20)
    loader = DataLoader(Jittered(), batch_size=8, shuffle=True, num_workers=workers)
    parts = {"model": model, "optimizer": optimizer, "scheduler": scheduler, "loader": loader}
    first_epoch = step = 0
    if resume_from is not None:
        saved = mg.load(resume_from)
        for name, part in parts.items():
            if name != forget:
                part.load_state_dict(saved[name])
        if forget != "random":
            mg.set_rng_state(saved["random"])
        first_epoch, step = saved["epoch"], saved["step"]
    Path(folder).mkdir(exist_ok=True)
    for epoch in range(first_epoch, EPOCHS):
        for x, y in loader:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(x), y).backward()
            optimizer.step()
            scheduler.step()
            step += 1
            state = {name: part.state_dict() for name, part in parts.items()}
            mg.save(state | {"epoch": epoch, "step": step, "random": mg.get_rng_state()}, f"{folder}/{step}")
    return mg.load(f"{folder}/{step}")


@pytest.mark.parametrize("workers", [0, 2])
def test_a_new_process_resumes_in_the_middle_of_an_epoch(workers, tmp_path):
    whole = train(tmp_path, 0)
    script = f"import sys; from tests.io.test_resume import train; train(sys.argv[1], {workers}, sys.argv[2])"
    subprocess.run([sys.executable, "-c", script, tmp_path / "resumed", tmp_path / "6"], cwd=ROOT, check=True)
    assert sorted(int(path.name) for path in (tmp_path / "resumed").iterdir()) == [7, 8, 9, 10, 11, 12]
    assert_same(mg.load(tmp_path / "resumed/12"), whole)


def test_resuming_is_exact_after_any_step(tmp_path):
    whole = train(tmp_path, 0)
    for step in range(1, EPOCHS * BATCHES):
        assert_same(train(tmp_path / f"from{step}", 0, tmp_path / str(step)), whole)


@pytest.mark.parametrize("forget", ["model", "optimizer", "scheduler", "loader", "random"])
def test_each_part_of_the_state_matters(forget, tmp_path):
    whole = train(tmp_path, 0)
    partial = train(tmp_path / "resumed", 0, tmp_path / "6", forget)
    assert not mg.equal(partial["model"]["6.weight"], whole["model"]["6.weight"])
