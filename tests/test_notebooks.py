"""The notebooks run from the top, and are committed with small, clean outputs."""

import json
import os
import re

import pytest

from .test_checkpoints import ROOT

NOTEBOOKS = sorted((ROOT / "examples/notebooks").glob("*.ipynb"))
each = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def pictures(notebook):
    outputs = [out for cell in notebook["cells"] for out in cell.get("outputs", ())]
    return sum(any(kind.startswith("image/") for kind in out.get("data", ())) for out in outputs)


@each
def test_it_is_committed_as_one_clean_run(path):
    text = path.read_text("utf-8")
    notebook = json.loads(text)
    counts = [cell["execution_count"] for cell in notebook["cells"] if cell["cell_type"] == "code"]
    assert counts == list(range(1, len(counts) + 1))
    assert pictures(notebook) >= 3 and len(text) < 200_000
    assert not re.search(r'"output_type": "error"|Warning|site-packages|[\s"\'(]/(home|root|tmp|usr|work|Users)/', text)


@each
def test_it_runs(path, tmp_path, monkeypatch):
    nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
    for name in "ipykernel", "matplotlib", "pygraphviz", "sklearn":
        pytest.importorskip(name)
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
    monkeypatch.delenv("MPLBACKEND", raising=False)
    notebook = nbformat.read(path, as_version=4)
    committed = pictures(notebook)
    nbclient.NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()
    assert pictures(notebook) == committed and not os.listdir(tmp_path)
