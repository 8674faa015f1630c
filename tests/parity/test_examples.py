"""The examples against PyTorch and transformers. Two variables turn these into the runs of docs/examples.md."""

import importlib.util
import os
from pathlib import Path

import pytest
import torch

import minigrad as mg

from ..support.examples import TEXT, example
from ..support.helpers import assert_close, host
from ..support.torchvision import real_torchvision


def test_char_gpt_follows_pytorch_from_the_same_weights_and_batches():
    ours, theirs = example("char_gpt"), example("char_gpt", "torch")
    if path := os.environ.get("MINIGRAD_TEST_TEXT"):
        text, settings, steps = ours.read_text(Path(path), None), ours.SETTINGS, 300
    else:
        text, settings, steps = TEXT, ours.SETTINGS | {"context": 8, "width": 16, "layers": 2, "batch": 8}, 60
    code = {character: index for index, character in enumerate(sorted(set(text)))}
    cut = len(text) - len(text) // 10
    weights = ours.GPT(len(code), settings).state_dict()
    starts = host(mg.randint(cut - settings["context"], (steps, settings["batch"])))

    def losses(script, library):
        data, model = library.tensor([code[character] for character in text]), script.GPT(len(code), settings)
        model.load_state_dict({name: library.tensor(host(x)) for name, x in weights.items()})
        optimizer, scheduler = script.make_optimizer(model, settings["lr"])
        yield script.validate(model, data[cut:])
        for step, batch in enumerate(starts, 1):
            script.train_step(model, optimizer, script.windows_at(data, library.tensor(batch), model.context))
            scheduler.step()
            if step % (steps // 3) == 0:
                yield script.validate(model, data[cut:])

    got, want = list(losses(ours, mg)), list(losses(theirs, torch))
    print(f"validation losses\nminigrad {got}\nPyTorch  {want}")
    assert_close(got, want, 1e-3)
    assert got[-1] < got[0] - 0.3


def test_distilgpt2_gives_the_logits_and_fine_tuning_losses_of_transformers(gpt2_folder):
    transformers = pytest.importorskip("transformers")
    if importlib.util.find_spec("torchvision"):  # transformers imports it if it is there
        real_torchvision()
    gpt2, folder, ids = example("distilgpt2"), gpt2_folder, [3, 1, 4, 1, 5, 9, 26, 5]
    if name := os.environ.get("MINIGRAD_TEST_GPT2"):
        folder = gpt2.find_folder(name)
        ids = transformers.PreTrainedTokenizerFast(tokenizer_file=str(folder / "tokenizer.json")).encode(gpt2.TEXT)
    ours, theirs = gpt2.load_model(folder), transformers.GPT2LMHeadModel.from_pretrained(folder).eval()
    batch = torch.tensor([ids])
    difference = abs(host(ours(mg.tensor([ids]))) - host(theirs(batch).logits)).max()
    print(f"largest difference in the logits of {len(ids)} tokens: {difference:.2e}")
    assert difference < 1e-3

    got, want = gpt2.fine_tune(ours, mg.tensor(ids), steps=4, lr=1e-4), []
    del ours
    optimizer = torch.optim.AdamW(theirs.parameters(), lr=1e-4)
    for _ in got:
        optimizer.zero_grad()
        (loss := theirs(batch, labels=batch).loss).backward()
        optimizer.step()
        want.append(loss.item())
    print(f"fine-tuning losses\nminigrad     {got}\ntransformers {want}")
    assert_close(got, want, 1e-3)
