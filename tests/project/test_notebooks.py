"""The notebooks run from the top, and are committed with small, clean outputs.

`python -m tests.project.test_notebooks [NOTEBOOK ...]` runs them, by default all, and stores their new outputs.
"""

import json
import os
import re
import sys

import pytest

from ..support.helpers import ROOT

NOTEBOOKS = sorted((ROOT / "examples/notebooks").glob("*.ipynb"))
each = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def pictures(notebook):
    outputs = [out for cell in notebook["cells"] for out in cell.get("outputs", ())]
    return sum(any(kind.startswith("image/") for kind in out.get("data", ())) for out in outputs)


def run(path, folder):
    """The notebook after one run in `folder`, with no trace of when or where that was."""
    nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
    notebook = nbformat.read(path, as_version=4)
    environment = {name: value for name, value in os.environ.items() if name != "MPLBACKEND"}
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    client = nbclient.NotebookClient(notebook, timeout=600, record_timing=False, coalesce_streams=True)
    client.execute(cwd=folder, env=environment)
    for cell in notebook.cells:
        if cell.cell_type == "code":  # Graphviz's own Fontconfig complains of some systems' settings
            cell.outputs = [out for out in cell.outputs if not re.fullmatch("(Fontconfig .*\n)+", out.get("text", ""))]
    notebook.metadata.language_info = {"name": "python"}
    return notebook


@each
def test_it_is_committed_as_one_clean_run(path):
    text = path.read_text("utf-8")
    notebook = json.loads(text)
    counts = [cell["execution_count"] for cell in notebook["cells"] if cell["cell_type"] == "code"]
    assert counts == list(range(1, len(counts) + 1))
    assert pictures(notebook) >= 3 and len(text) < 200_000
    assert not re.search(r'"output_type": "error"|Warning|site-packages|[\s"\'(]/(home|root|tmp|usr|work|Users)/', text)


@each
def test_it_runs(path, tmp_path):
    for name in "ipykernel", "matplotlib", "pygraphviz", "sklearn":
        pytest.importorskip(name)
    assert pictures(run(path, tmp_path)) == pictures(json.loads(path.read_bytes())) and not os.listdir(tmp_path)


if __name__ == "__main__":
    import nbformat

    for path in sys.argv[1:] or NOTEBOOKS:
        nbformat.write(run(path, ROOT / "examples/notebooks"), path)
