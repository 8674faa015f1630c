"""MkDocs hooks that bring the README, and the files that pages link to, from outside docs/ into the site.

Links are written as they work in a checkout, and are turned here to where their targets lie in the site.
"""

import json
import posixpath
import re
import tomllib
from pathlib import Path

from latex2mathml.converter import convert
from mkdocs.structure.files import File, InclusionLevel
from pygments.formatters import HtmlFormatter

ROOT = Path(__file__).resolve().parents[2]
# Code comes first, so that what looks like a link inside it is passed over.
_CODE_OR_LINK = re.compile(r"(`+).+?\1|\]\((?P<target>(?!\w+:)[^)#\s]+)(?P<anchor>#[^)\s]*)?\)", re.DOTALL)
_FORMULA = re.compile(r"(\$\$?)([^$]+)\1")
_SHOWN_AS_CODE = {".py": "python", "": "text"}


def on_files(files, config):
    """Add the style sheet, the README and every file that can be reached by links."""
    style = HtmlFormatter().get_style_defs(".highlight") + (ROOT / "docs/_site/style.css").read_text("utf-8")
    files.append(File.generated(config, "style.css", content=style))
    pending = ["README.md", "CHANGELOG.md", "CONTRIBUTING.md"]
    pending += (f"docs/{page.src_uri}" for page in files.documentation_pages())
    seen = set(pending)
    while pending:
        path = pending.pop()
        place = _place(path)
        if place.endswith(".md"):
            content, targets = _relinked(_markdown(ROOT / path), path)
            pending += (new := {target for target in targets - seen if not target.startswith("docs/")})
            seen |= new
        else:
            content = (ROOT / path).read_bytes()
        if page := files.get_file_from_path(place):
            page.content_string = content
        else:
            files.append(File.generated(config, place, content=content, inclusion=InclusionLevel.NOT_IN_NAV))


def _place(path):
    """Where in the site a file of the checkout lies."""
    if path == "README.md":
        return "index.md"
    is_wrapped = Path(path).suffix in (*_SHOWN_AS_CODE, ".ipynb")
    return path.removeprefix("docs/") + (".md" if is_wrapped else "")


def _relinked(text, path):
    """The text with its links turned, and the files that they name. MkDocs reports any link to a missing one."""
    targets = set()

    def turn(match):
        target = match["target"] and posixpath.normpath(posixpath.join(posixpath.dirname(path), match["target"]))
        if not target or not (ROOT / target).is_file():
            return match[0]
        targets.add(target)
        return f"]({posixpath.relpath(_place(target), posixpath.dirname(_place(path)))}{match['anchor'] or ''})"

    return _CODE_OR_LINK.sub(turn, text), targets


def _markdown(file):
    text = file.read_text("utf-8")
    if file.suffix == ".ipynb":
        return "\n\n".join(part for cell in json.loads(text)["cells"] for part in _cell(cell))
    if file.suffix in _SHOWN_AS_CODE:
        return f"# {file.name}\n\n{_fenced(text, _SHOWN_AS_CODE[file.suffix])}"
    if file.name == "absent.md":
        return text + "".join(_absent_names(file.with_suffix(".toml")))
    return text


def _absent_names(file):
    for family, namespaces in tomllib.loads(file.read_text("utf-8")).items():
        yield f"\n## {family}\n\n"
        for namespace, names in namespaces.items():
            yield f"- **{namespace}:** {', '.join(f'`{name}`' for name in names.split())}\n"


def _cell(cell):
    """The parts of a notebook's cell, with the outputs that were saved in it."""
    source = "".join(cell["source"])
    yield _fenced(source, "python") if cell["cell_type"] == "code" else _FORMULA.sub(_mathml, source)
    for output in cell.get("outputs", ()):
        data = {kind: "".join(lines) for kind, lines in output.get("data", {}).items()}
        if "image/png" in data:
            yield f"![The cell's picture](data:image/png;base64,{''.join(data['image/png'].split())})"
        elif "image/svg+xml" in data:
            yield f"<div>{data['image/svg+xml']}</div>"
        else:
            yield _fenced(data.get("text/plain") or "".join(output.get("text", ())), "text")


def _mathml(formula):
    """Browsers draw MathML by themselves, with no script to fetch."""
    return convert(formula[2], display="block" if formula[1] == "$$" else "inline")


def _fenced(code, language):
    return f"`````{language}\n{code.rstrip()}\n`````"
