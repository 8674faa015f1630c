"""Each example runs briefly, as a user would run it, and gives the right result."""

import codecs
import os
import subprocess
import sys

import numpy as np
import pytest
import safetensors.numpy

import minigrad as mg

from ..support.examples import TEXT, example, last_number
from ..support.files import assert_same
from ..support.helpers import ROOT, assert_close

TINY_GPT = ["--context", 8, "--width", 32, "--layers", 1, "--heads", 2, "--batch", 16, "--lr", 0.02, "--dropout", 0.1]


def as_script(name, *arguments, folder):
    """Runs an example in a process of its own, whose console has only ASCII."""
    command = [sys.executable, ROOT / "examples" / f"{name}.py", *map(str, arguments)]
    environment = os.environ | {"PYTHONPATH": str(ROOT), "PYTHONIOENCODING": "ascii"}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


def test_train_images_as_a_script(device, tmp_path):
    pytest.importorskip("sklearn")
    done = as_script("train_images", "--device", device, folder=tmp_path)
    last = done.stdout.splitlines()[-1]
    assert last.startswith("test accuracy") and last_number(last) >= 97 and "epoch 1/" in done.stderr
    assert "compile:" not in done.stderr  # the warning that the step runs eagerly


def test_train_images_cnn_learns_and_follows_its_seed(run_example, device):
    pytest.importorskip("sklearn")
    first, second = (run_example("train_images", "--model", "cnn", "--epochs", 2, "--seed", 1) for _ in range(2))
    assert last_number(first[-1]) > 90
    if device == "cpu":  # a GPU promises no order of additions
        assert first == second


def test_pinn_matches_the_analytic_solution(run_example):
    assert last_number(run_example("pinn", "--steps", 200)[-1]) < 0.02


def test_char_gpt_learns_and_resumes_exactly(run_example, device, tmp_path):
    (tmp_path / "text").write_text(TEXT, "utf-8")
    sampling = "--prompt", "It j", "--length", 15, "--temperature", 0.05
    whole = run_example("char_gpt", "text", "--steps", 100, "--checkpoint", "whole", *TINY_GPT, *sampling)
    run_example("char_gpt", "text", "--steps", 37, *TINY_GPT, *sampling)
    resumed = run_example("char_gpt", "text", "--steps", 100, "--resume", *sampling)
    assert resumed[-1] == whole[-1] == "It jumped over the "
    if device == "cpu":
        assert_same(mg.load("char_gpt.safetensors"), mg.load("whole"))


def test_char_gpt_protects_its_checkpoint(run_example, tmp_path):
    (tmp_path / "text").write_text(TEXT, "utf-8")
    (tmp_path / "other").write_text(TEXT[::-1], "utf-8")
    run_example("char_gpt", "text", "--steps", 1, "--length", 1, *TINY_GPT)
    for arguments in "text", "other --resume", "text --resume --lr 1", "text --resume --prompt #":
        with pytest.raises(SystemExit):
            run_example("char_gpt", "--steps", 2, *arguments.split())
    assert mg.load("char_gpt.safetensors")["step"] == 1


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le"])
def test_char_gpt_reads_the_same_text_however_it_was_saved(encoding, mark, newline, tmp_path):
    (tmp_path / "text").write_bytes((mark + TEXT.replace("\n", newline)).encode(encoding))
    read_text = example("char_gpt").read_text
    assert read_text(tmp_path / "text", encoding) == TEXT


def test_char_gpt_composes_accents_and_prints_them_on_any_console(tmp_path):
    (tmp_path / "text").write_text(TEXT.replace("ë", "e\u0308"), "utf-8")
    done = as_script("char_gpt", "text", "--steps", 0, "--length", 0, "--prompt", "Zoë", *TINY_GPT, folder=tmp_path)
    assert done.stdout.splitlines() == [f"{len(TEXT)} characters, {len(set(TEXT))} different", r"Zo\xeb"]


@pytest.mark.parametrize("data", [TEXT.encode("cp1252"), "ab".encode("utf-16-le"), codecs.BOM_UTF16_LE + b"a"])
def test_char_gpt_asks_for_the_encoding_of_what_is_not_utf_8(data, tmp_path):
    (tmp_path / "text").write_bytes(data)
    with pytest.raises(SystemExit, match=r"is not utf-8 text.*--encoding"):
        example("char_gpt").read_text(tmp_path / "text", "utf-8")


def gpt2_in_numpy(weights, tokens):
    def layer(name, x):
        weight, bias = weights[f"transformer.{name}.weight"], weights[f"transformer.{name}.bias"]
        if weight.ndim == 2:
            return x @ weight + bias
        return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * weight + bias

    embedding = weights["transformer.wte.weight"].astype(np.float64)
    x = embedding[tokens] + weights["transformer.wpe.weight"][: len(tokens)]
    for block in "h.0", "h.1":
        parts = np.split(layer(f"{block}.attn.c_attn", layer(f"{block}.ln_1", x)), 6, axis=1)
        scores = [np.tril(np.exp(q @ k.T / np.sqrt(8))) for q, k in zip(parts[:2], parts[2:4])]
        heads = [score / score.sum(1, keepdims=True) @ v for score, v in zip(scores, parts[4:])]
        x = x + layer(f"{block}.attn.c_proj", np.hstack(heads))
        h = layer(f"{block}.mlp.c_fc", layer(f"{block}.ln_2", x))
        x = x + layer(f"{block}.mlp.c_proj", h / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (h + 0.044715 * h**3))))
    return layer("ln_f", x) @ embedding.T


def test_distilgpt2_logits_and_fine_tuning(gpt2_folder):
    gpt2, tokens = example("distilgpt2"), [3, 1, 4, 1, 5, 9, 26, 5]
    model = gpt2.load_model(gpt2_folder)
    want = gpt2_in_numpy(safetensors.numpy.load_file(gpt2_folder / "model.safetensors"), tokens)
    assert_close(model(mg.tensor([tokens]))[0], want, 1e-5)
    gpt2.fine_tune(model, mg.tensor(tokens), steps=40, lr=0.02)
    assert gpt2.continued(model, mg.tensor(tokens[:1]), 7) == tokens


def test_distilgpt2_from_a_folder(run_example, gpt2_folder):
    tokenizers = pytest.importorskip("tokenizers")
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({str(n): n for n in range(30)}, unk_token="0"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.save(str(gpt2_folder / "tokenizer.json"))
    (gpt2_folder / "text").write_text("3 1 4 1 5 9")
    options = "--model", gpt2_folder, "--text", gpt2_folder / "text", "--prompt", "3", "--length", 5
    tuned = run_example(
        "distilgpt2", *options, "--steps", 40, "--lr", 0.02, "--save", gpt2_folder / "model.safetensors"
    )
    assert tuned[0] != "before: '3 1 4 1 5 9'" and tuned[-1] == "after: '3 1 4 1 5 9'"
    assert run_example("distilgpt2", *options, "--steps", 0)[0] == "before: '3 1 4 1 5 9'"
