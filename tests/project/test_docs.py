"""The Python blocks of the README and of each page run and print what the page shows, and the site builds."""

import importlib.util
import inspect
import os
import re
import subprocess
import sys
import textwrap

import pytest

import minigrad as mg

from ..support.helpers import ROOT

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^(?P<excuse> *<!-- not run: \S.*-->\n)? *```py(thon)?\b.*\n(?P<code>(.*\n)*?) *```$", re.MULTILINE)
OUTPUT = re.compile(r"\n\n```text\n(.*?)\n```", re.DOTALL)

# What the extras install. Any other missing module is a mistake in the page.
OPTIONAL = {
    "cupy", "huggingface_hub", "matplotlib", "mpi4py", "onnx", "onnxruntime", "pygraphviz", "sklearn", "threadpoolctl",
    "tokenizers", "torch", "PIL", "tensorboard", "tensorboardX",
}  # fmt: skip


def program(text):
    """A page's blocks as one script, each on the lines that it has in the page, so that a traceback gives those."""
    script = ""
    for block in BLOCK.finditer(text):
        if not block["excuse"]:
            blank_lines = text.count("\n", 0, block.start("code")) - script.count("\n")
            script += "\n" * blank_lines + textwrap.dedent(block["code"])
    return script


def run(text, folder):
    """Runs a page in a process of its own, since it may change settings, start workers or begin MPI."""
    (folder / "page.py").write_text(program(text), "utf-8")
    environment = os.environ | {"PYTHONPATH": str(ROOT), "PYTHONUTF8": "1", "MPLBACKEND": "agg"}
    done = subprocess.run(
        [sys.executable, "page.py"], cwd=folder, env=environment, capture_output=True, encoding="utf-8", timeout=300
    )
    if done.returncode:
        # minigrad's own advice on what to install has the original error above it, or else names the package.
        named = re.findall(r"^(?:ModuleNotFound|Import)Error: (.*)", done.stderr, re.MULTILINE)
        words = set(re.findall(r"\w+", " ".join(named).replace("scikit-learn", "sklearn")))
        if absent := sorted(name for name in OPTIONAL & words if not importlib.util.find_spec(name)):
            pytest.skip(f"the page needs {' and '.join(absent)}, which is not installed")
        pytest.fail(f"the line numbers are the page's:\n{done.stderr}", pytrace=False)
    return done.stdout


@pytest.mark.parametrize("path", [p for p in PAGES if program(p.read_text("utf-8"))], ids=lambda path: path.name)
def test_the_page_runs(path, tmp_path):
    text = path.read_text("utf-8")
    printed = without_places(run(text, tmp_path))
    for block in BLOCK.finditer(text):
        if not block["excuse"] and (shown := OUTPUT.match(text, block.end())):
            assert without_places(shown[1]) in printed


def without_places(text):
    return re.sub(r"\S+\.py:\d+", "", text)


def test_the_readme_links_every_page():
    linked = set(re.findall(r"\]\(docs/(\w+\.md)", (ROOT / "README.md").read_text("utf-8")))
    assert linked == {path.name for path in (ROOT / "docs").glob("*.md")}


def test_blocks_share_a_namespace_and_only_excused_ones_are_left_out(tmp_path):
    page = """
```python
x = 1
```
<!-- not run: it fails -->
```python
x = 1 / 0
```
```sh
exit 1
```
1. In a list:

   ```python
   print(x + 1)
   ```
"""
    assert run(page, tmp_path) == "2\n"


@pytest.mark.parametrize("line", ["1 / 0", "import minigrad.onnx_misspelt"])
def test_a_mistake_fails_at_its_line(line, tmp_path):
    with pytest.raises(pytest.fail.Exception, match="line 4"):
        run(f"# Title\n\n```python\n{line}\n```\n", tmp_path)


def test_an_absent_extra_skips_the_page_and_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr(sys.modules[__name__], "OPTIONAL", {"absent_extra"})
    with pytest.raises(pytest.skip.Exception, match="needs absent_extra"):
        run("```python\nimport absent_extra\n```\n", tmp_path)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """The text of each page and style sheet. The build is strict, so a broken link or anchor fails it."""
    for name in "mkdocs", "mkdocstrings_handlers.python", "latex2mathml", "onnx", "PIL", "tensorboardX":
        pytest.importorskip(name, reason="the site needs the docs, vision and tensorboard extras")
    folder = tmp_path_factory.mktemp("site")
    subprocess.run([sys.executable, "-m", "mkdocs", "build", "--site-dir", folder], cwd=ROOT, check=True)
    files = [*folder.rglob("*.html"), *folder.rglob("*.css")]
    return {path.relative_to(folder).as_posix(): path.read_text("utf-8") for path in files}


def public_names(module):
    for name in set(dir(mg)) - {"__version__"} if module is mg else getattr(module, "__all__", ()):
        if inspect.ismodule(value := getattr(module, name)):
            yield from public_names(value)
        elif not name.startswith("_"):
            yield module.__name__, name


def test_the_site_has_every_public_name_and_loads_nothing_from_other_hosts(site):
    assert "python run.py train" in re.sub("<.*?>", "", site["index.html"])
    names = [*public_names(mg), *(("minigrad.Tensor", name) for name in dir(mg.Tensor) if name[0] != "_")]
    for namespace, name in names:
        text = site.get(f"reference/{namespace}.html") or site[f"reference/{namespace.rpartition('.')[0]}.html"]
        assert f'id="{namespace}.{name}"' in text or f"<code>{name}</code>" in text, f"{namespace}.{name}"
    for path, text in site.items():
        assert not re.findall(r'id="minigrad[\w.]*\._\w*"', text), f"{path} shows private names"
        assert not re.findall(r"""(?:\bsrc=|<link[^>]*href=|url\(|@import )["']?(?:https?:)?//\S+""", text), path
