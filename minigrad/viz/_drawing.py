"""The recorded graph as a picture. We write DOT, and Graphviz lays it out."""

from __future__ import annotations

import gc
import html
import itertools
import os
import pathlib
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from .._base.caller import user_frame
from .._base.dtypes import BY_NUMPY, get_default_dtype
from .._base.errors import GradientError
from .._base.pytree import flatten
from .._core import Node, node_of
from .._debug.table import few, printable
from .._tensor import Tensor
from ..nn import Module
from ._folding import Part, Path, fold, in_order, source

_STYLES = {
    "op": 'fillcolor="#dbe9f6" color="#4a7fb0"',
    "view": 'fillcolor="#ffffff" color="#4a7fb0" style="rounded,filled,dashed"',
    "copy": 'fillcolor="#fbd9c4" color="#c8642a"',
    "in place": 'fillcolor="#f6d5dd" color="#b5475f"',
    "leaf": 'fillcolor="#fdf3cf" color="#b8962e" style=filled',
    "folded": 'fillcolor="#e4e1f2" color="#6d62a8" style=filled shape=box3d margin="0.16,0.08"',
}
_FONT = 'fontname="Helvetica,Arial,Liberation Sans,sans-serif"'  # equal widths, so an SVG fits on another machine
_FORMATS = ("svg", "png", "pdf", "dot")


class Drawing:
    """A picture of a graph, which a notebook shows inline. `dot` is its source."""

    def __init__(self, dot: str) -> None:
        self.dot = dot

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a .svg, .png or .pdf file, or a .dot file, which needs no extra."""
        file = pathlib.Path(path)
        kind = file.suffix[1:].lower()
        if kind not in _FORMATS:
            raise ValueError(f"save: the name must end in .{', .'.join(_FORMATS)}, got {file.name!r}")
        file.write_bytes(self.dot.encode() if kind == "dot" else self._render(kind))

    def _render(self, kind: str) -> bytes:
        try:
            import pygraphviz
        except ImportError as error:
            raise ImportError(
                'viz.graph: drawing needs pygraphviz: pip install pygraphviz; save("graph.dot") works without it'
            ) from error
        return pygraphviz.AGraph(string=self.dot).draw(format=kind, prog="dot")

    def _repr_svg_(self) -> str:
        svg = self._render("svg").decode()
        return svg[svg.index("<svg") :]

    def __repr__(self) -> str:
        return "<Drawing: show it in a notebook, or call save('graph.svg')>"


def graph(
    outputs: Any, names: Module | Mapping[str, Tensor] | None = None, *, max_nodes: int = 50, direction: str = "down"
) -> Drawing:
    """Draw the ops that gradients would flow through from a tensor, or from several, before or after `backward`.

    Parameters go by their paths in their model, and other tensors by the caller's variables, unless `names` gives a
    model or a dict. A graph of more than `max_nodes` boxes has its layers folded. `direction` is "down" or "right".
    """
    if direction not in ("down", "right"):
        raise ValueError(f"graph: direction must be 'down' or 'right', got {direction!r}")
    if max_nodes < 1:
        raise ValueError(f"graph: max_nodes must be at least 1, got {max_nodes}")
    tensors = [x for x in flatten(outputs)[0] if isinstance(x, Tensor)]
    if not tensors:
        raise TypeError(f"graph: expected a Tensor or a container of some, got {type(outputs).__name__}")
    roots = [node for node in map(node_of, tensors) if node is not None]
    if not roots:
        raise GradientError(
            "graph: the tensor does not require grad, so no graph was recorded; call requires_grad_() on a leaf, "
            "and run the forward pass outside no_grad"
        )
    nodes = in_order(roots)
    titles, owners = _find_names(set(nodes), names)
    whole = fold(nodes, owners, max_nodes)
    box_of = {node: f"n{index}" for index, box in enumerate(whole.boxes()) for node in box.nodes}
    ends = {box.nodes[-1] for box in whole.boxes()}
    edges: dict[str, dict[str, None]] = {}
    for node in nodes:
        for parent in filter(None, node.parents):
            if (tail := box_of[source(parent)]) != box_of[node]:
                carried = edges.setdefault(f"{tail} -> {box_of[node]}", {})
                if parent not in ends:  # an arrow says what it carries where the box that it leaves does not
                    carried[titles.get(parent) or _shape(parent)] = None
    lines = [
        f"graph [rankdir={'TB' if direction == 'down' else 'LR'} ranksep=0.25 nodesep=0.2 pad=0.1 fontsize=10"
        f' {_FONT} fontcolor="#6d62a8" labeljust=l]',
        f'node [shape=box style="rounded,filled" {_FONT} fontsize=11 margin="0.08,0.03" height=0.3]',
        f'edge [color="#777777" arrowsize=0.6 {_FONT} fontsize=9 fontcolor="#555555"]',
        *_statements(whole, box_of, titles, set(map(source, roots)), itertools.count()),
        *(f"{edge} [label=< {_text(few(list(carried)))}>]" if carried else edge for edge, carried in edges.items()),
    ]
    return Drawing("digraph minigrad {\n" + "".join(f"  {line}\n" for line in lines) + "}\n")


def _find_names(nodes: set[Node], given: Any) -> tuple[dict[Node, str], dict[Node, Path]]:
    """The names of nodes, and for those of parameters the paths of their layers."""
    variables: dict[str, Any] = {}
    if isinstance(given, Module):
        models = [given]
    elif given is None:
        frame = user_frame()[0]
        variables = {name: x for name, x in {**frame.f_globals, **frame.f_locals}.items() if name[:1] != "_"}
        # A parameter does not know its model, and to make it would cost every program something. So look for it.
        models = [x for x in gc.get_objects() if issubclass(type(x), Module) and "_kinds" in vars(x)]
    elif isinstance(given, Mapping) and all(isinstance(x, Tensor) for x in given.values()):
        titles = {node: str(name) for name, x in given.items() if (node := node_of(x))}
        return titles, {node: tuple(name.split(".")[:-1]) for node, name in titles.items() if node.op is None}
    else:
        raise TypeError(f"graph: names must be a Module or a dict of Tensors by name, got {type(given).__name__}")

    inner = {id(child) for model in models for child in model.children()}
    tops = [(model, {p._node: name for name, p in model.named_parameters() if p._node in nodes})
            for model in models if id(model) not in inner]  # fmt: skip
    found: dict[Any, tuple[int, str]] = {}
    prefixes = {id(model): type(model).__name__ for model in models}
    prefixes |= {id(x): name for name, x in variables.items()}
    for model, members in sorted(tops, key=lambda top: len(top[1])):  # the fullest has the last word
        found |= {node: (id(model), name) for node, name in members.items()}
    several = len({model for model, _ in found.values()}) > 1
    parameters = {node: f"{prefixes[model]}.{name}" if several else name for node, (model, name) in found.items()}
    titles = {node: name for name, x in variables.items() if issubclass(type(x), Tensor) and (node := node_of(x))}
    return titles | parameters, {node: tuple(name.split(".")[:-1]) for node, name in parameters.items()}


def _statements(
    part: Part, box_of: Mapping[Node, str], titles: Mapping[Node, str], roots: set[Node], numbers: Iterator[int]
) -> Iterator[str]:
    """A box, or the boxes inside an open layer with a frame around them."""
    ops = [node.op for node in part.nodes if node.op is not None]
    if not part.parts:
        if len(part.nodes) == 1:
            style, title, details = _describe(part.nodes[0], titles)
        else:
            style, title = "folded", part.title or ".".join(part.path)
            common = Counter(op.name for op in ops if not op.is_view).most_common()
            details = [few([f"{n:,} {name}" if n > 1 else name for name, n in common]), _shape(part.nodes[-1])]
        lines = [f"<b>{_text(title)}</b>", *(f'<font point-size="9">{_text(line)}</font>' for line in details if line)]
        rows = "".join(f"<tr><td>{line}</td></tr>" for line in lines)  # with <br/> the lines would touch
        label = f'<table border="0" cellspacing="0" cellpadding="1">{rows}</table>'
        bold = "" if roots.isdisjoint(part.nodes) else " penwidth=2.2"
        yield f"{box_of[part.nodes[0]]} [label=<{label}> {_STYLES[style]}{bold}]"
        return
    if framed := bool(part.path) and len(ops) > 1 and len(part.parts) > 1:
        yield f'subgraph cluster{next(numbers)} {{ label=<{_text(".".join(part.path))}> color="#b9b3d9" style=rounded'
    for inner in part.parts:
        yield from _statements(inner, box_of, titles, roots, numbers)
    if framed:
        yield "}"


def _describe(node: Node, titles: Mapping[Node, str]) -> tuple[str, str, list[str]]:
    """The style of one node's box, its title and the lines below that."""
    op, name = node.op, titles.get(node)
    if op is None:
        return "leaf", name or "leaf", [_shape(node)]
    style = "view" if op.is_view else "copy" if op.name in ("copy", "to_device") else "in place" if op.writes else "op"
    shape = _shape(node) if op.differentiable == 1 else f"{op.differentiable} outputs"
    title = f"{name} = {op.name}" if name else op.name
    return style, title, [f"{shape}, {style}" if style in ("view", "in place") else shape]


def _shape(node: Node) -> str:
    shape, dtype = str(node.shape or "scalar"), BY_NUMPY[node.dtype]
    return shape if dtype is get_default_dtype() else f"{shape} {dtype._name}"


def _text(text: str) -> str:
    """For one of Graphviz's HTML labels, where a backslash is an escape too."""
    return html.escape(printable(text) or " ").replace("\\", "\\\\")
