"""Runs the examples as a user would."""

import json
import re
import sys
import types

import numpy as np
import pytest
import safetensors.numpy

import minigrad as mg

from .helpers import ROOT, noise

TEXT = "Zoë saw the quick brown fox.\nIt jumped over the lazy dog.\n" * 30
GPT2_CONFIG = {"n_embd": 16, "n_head": 2, "n_layer": 2, "n_positions": 12, "vocab_size": 30, "layer_norm_epsilon": 1e-5}


def example(name, library="minigrad"):
    """An example as a module. With "torch", only its imports change."""
    path = ROOT / "examples" / f"{name}.py"
    module = types.ModuleType(name)
    source = re.sub(r"^(from|import) minigrad", rf"\1 {library}", path.read_text("utf-8"), flags=re.MULTILINE)
    exec(compile(source, path, "exec"), vars(module))
    return module


@pytest.fixture
def run_example(device, tmp_path, monkeypatch, capsys):
    """Runs an example's command line in an empty folder, and returns the lines that it printed."""
    monkeypatch.chdir(tmp_path)
    mg.set_default_device("cpu")  # `--device` alone must be enough

    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, "--device", device, *map(str, arguments)])
        capsys.readouterr()
        example(name).main()
        return capsys.readouterr().out.splitlines()

    return run


def last_number(line):
    return float(line.split()[-1].rstrip("%"))


@pytest.fixture
def gpt2_folder(tmp_path):
    """Random weights with distilgpt2's names and layout."""
    shapes = {"wte.weight": (30, 16), "wpe.weight": (12, 16), "ln_f.weight": (16,), "ln_f.bias": (16,)}
    layers = {"ln_1": (16,), "ln_2": (16,), "attn.c_attn": (16, 48), "attn.c_proj": (16, 16)}
    layers |= {"mlp.c_fc": (16, 64), "mlp.c_proj": (64, 16)}
    for block in "h.0", "h.1":
        shapes[f"{block}.attn.bias"] = (1, 1, 12, 12)
        for name, shape in layers.items():
            shapes |= {f"{block}.{name}.weight": shape, f"{block}.{name}.bias": shape[-1:]}
    weights = {
        f"transformer.{name}": 0.4 * noise(*shape, seed=seed).astype(np.float32)
        for seed, (name, shape) in enumerate(shapes.items())
    }
    (folder := tmp_path / "gpt2").mkdir()
    safetensors.numpy.save_file(weights, folder / "model.safetensors", {"format": "pt"})
    (folder / "config.json").write_text(json.dumps(GPT2_CONFIG | {"model_type": "gpt2"}))
    return folder
