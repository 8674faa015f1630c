import collections
import copy
import html
import re
import sys
from xml.etree import ElementTree

import pytest

import minigrad as mg
from minigrad import nn, viz
from minigrad._core.dispatch_modes import active_modes

from ..support.helpers import assert_equal
from ..support.models import AWKWARD, Apply


def boxes(drawing):
    """The lines of text in each box, by its id."""
    found = re.findall(r"^ *(n\d+) \[label=(.*)", drawing.dot, re.MULTILINE)
    return {key: [html.unescape(line) for line in re.findall(r">([^<>]+)</[bf]", label)] for key, label in found}


def titles(drawing):
    return [lines[0] for lines in boxes(drawing).values()]


def arrows(drawing):
    named = boxes(drawing)
    return {(named[tail][0], named[head][0]) for tail, head in re.findall(r"(n\d+) -> (n\d+)", drawing.dot)}


def residual(depth):
    def block():
        return Apply(lambda m, x: x + m.down(m.up(x).tanh()), up=nn.Linear(2, 3), down=nn.Linear(3, 2))

    return Apply(lambda m, x: m.blocks(x), blocks=nn.Sequential(*[block() for _ in range(depth)]))


def test_a_graph_has_ops_shapes_and_names_and_tells_views_from_copies():
    model, x = nn.Sequential(nn.Linear(3, 2)), mg.ones(4, 3, requires_grad=True)
    loss = model(x).t().reshape(8).sum()
    drawing = viz.graph(loss)
    lines = list(boxes(drawing).values())
    assert ["0.weight", "(2, 3)"] in lines and ["x", "(4, 3)"] in lines and ["loss = sum", "scalar"] in lines
    assert ["transpose", "(2, 4), view"] in lines and ["copy", "(2, 4)"] in lines
    assert {("transpose", "copy"), ("copy", "reshape"), ("reshape", "loss = sum")} <= arrows(drawing)
    loss.backward()
    assert viz.graph(loss).dot == drawing.dot


def test_several_outputs_writes_and_lone_leaves():
    x = mg.ones(4, requires_grad=True)
    first, second = (x * 2).relu_().chunk(2)
    drawing = viz.graph({"a": first.sin(), "b": [second.cos(), None]})
    assert {("relu_", "split"), ("split", "sin"), ("split", "cos")} <= arrows(drawing)
    assert "< second>" in drawing.dot and ["relu_", "(4,), in place"] in boxes(drawing).values()
    assert titles(viz.graph(x)) == ["x"]


def test_parameters_are_named_wherever_their_models_are_kept():
    maker, kept = nn.Sequential(nn.Linear(2, 2)), {"judge": nn.Linear(2, 1)}
    loss = kept["judge"](maker(mg.ones(1, 2)))
    assert {"maker.0.weight", "Linear.bias"} <= set(titles(viz.graph(loss)))
    assert {"0.weight", "leaf"} <= set(titles(viz.graph(loss, maker)))
    assert "mine" in titles(viz.graph(loss, {"mine": maker[0].bias}))


def test_a_deep_model_shows_one_block_and_folds_its_repeats():
    model = residual(30)
    drawing = viz.graph(model(mg.ones(1, 2, requires_grad=True)).sum())
    assert [name for name in titles(drawing) if name.endswith("up.weight")] == ["blocks.0.up.weight"]
    assert {("add", "blocks.1 to blocks.29"), ("blocks.1 to blocks.29", "sum")} <= arrows(drawing)
    assert "29 tanh" in drawing.dot


@pytest.mark.parametrize("limit", [1, 2, 3, 7, 50])
def test_no_graph_has_more_boxes_than_allowed_or_a_cycle(limit):
    chain = x = mg.ones(2, requires_grad=True)
    for _ in range(1500):
        chain = chain * x
    wide = mg.stack([mg.ones((), requires_grad=True) for _ in range(200)])
    for out in chain, wide, residual(12)(mg.ones(1, 2)):
        drawing = viz.graph(out, max_nodes=limit)
        assert (3 if limit > 3 else 1) <= len(boxes(drawing)) <= limit
        assert all(int(tail) < int(head) for tail, head in re.findall(r"n(\d+) -> n(\d+)", drawing.dot))
    assert len(boxes(viz.graph(chain, max_nodes=1501))) == 1501


def test_names_stay_text_in_every_format(tmp_path):
    pytest.importorskip("pygraphviz")
    model = nn.Sequential()
    model.add_module(AWKWARD, residual(4))
    drawing = viz.graph(model(mg.ones(1, 2)), max_nodes=20)
    for kind, start in ("svg", b"<?xml"), ("png", b"\x89PNG"), ("pdf", b"%PDF"), ("dot", b"digraph"):
        drawing.save(tmp_path / f"a b;.{kind}")
        assert (tmp_path / f"a b;.{kind}").read_bytes().startswith(start)
    texts = [element.text for element in ElementTree.fromstring(drawing._repr_svg_()).findall(".//{*}text")]
    name = AWKWARD.replace("\n", "\\n")
    assert {f"{name}.blocks", f"{name}.blocks.0.up.weight", f"{name}.blocks.1 to {name}.blocks.3"} <= set(texts)


def test_without_the_extra_dot_is_saved_and_nothing_is_lost(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    drawing = viz.graph(mg.ones(1, requires_grad=True).exp())
    drawing.save(tmp_path / "graph.dot")
    assert (tmp_path / "graph.dot").read_text() == drawing.dot
    (tmp_path / "graph.svg").write_text("old")
    with pytest.raises(ImportError, match="pip install pygraphviz"):
        drawing.save(tmp_path / "graph.svg")
    assert (tmp_path / "graph.svg").read_text() == "old"


def test_bad_arguments(tmp_path):
    x, model = mg.ones(1, requires_grad=True), nn.ReLU()
    for kind, pattern, call in [
        (mg.GradientError, "no graph", lambda: viz.graph(x.detach())),
        (TypeError, "got ReLU", lambda: viz.graph(model)),
        (TypeError, "names", lambda: viz.graph(x, [x])),
        (ValueError, "direction", lambda: viz.graph(x, direction="LR")),
        (ValueError, "max_nodes", lambda: viz.graph(x, max_nodes=0)),
        (ValueError, r"\.svg", lambda: viz.graph(x).save(tmp_path / "graph")),
        (TypeError, "Module", lambda: viz.summary(mg.relu, x)),
        (ValueError, "depth", lambda: viz.summary(model, x, depth=-1)),
    ]:
        with pytest.raises(kind, match=pattern):
            call()


def test_summary_counts_shared_frozen_and_unused_layers():
    model = Apply(
        lambda m, x: m.head(m.rnn(m.act(m.act(m.tokens(x))))[0]),
        spare=nn.Linear(1, 1), head=nn.Linear(3, 5, bias=False), act=nn.ReLU(), tokens=nn.Embedding(5, 3),
        rnn=nn.GRU(3, 3).requires_grad_(False),
    )  # fmt: skip
    model.head.weight = model.tokens.weight
    table = viz.summary(model, x=mg.zeros(4, 2).long())
    assert table.rows == [
        ("", "Apply", [(4, 2, 5)], 1, 89, 17), ("tokens", "Embedding", [(4, 2, 3)], 1, 15, 15),
        ("act", "ReLU", [(4, 2, 3)], 2, 0, 0), ("rnn", "GRU", [(4, 2, 3), (1, 2, 3)], 1, 72, 0),
        ("head", "Linear", [(4, 2, 5)], 1, 15, 15), ("spare", "Linear", [], 0, 2, 2),
    ]  # fmt: skip
    assert all(part in str(table) for part in ["2 calls", "(frozen) 72", "not called", "89 parameters (356 B)"])
    holder = Apply(lambda m, x: x * m.weights[0], weights=nn.ParameterList([mg.ones(2)]))
    assert "not called" not in str(viz.summary(holder, mg.ones(2)))
    assert [row.path for row in viz.summary(residual(2), mg.ones(1, 2), depth=2).rows][2:] == ["blocks.0", "blocks.1"]


class Restless(nn.Module):
    """It changes all that it can, in eval mode too."""

    def __init__(self):
        super().__init__()
        self.norm, self.table, self.drop = nn.BatchNorm1d(3), nn.Embedding(4, 3, max_norm=0.1), nn.Dropout().eval()
        self.register_buffer("total", mg.zeros(3))
        self.steps, self.history, self.generator = 0, collections.deque([1]), mg.Generator()

    def forward(self, x, fail):
        self.steps += 1
        self.history.append(x)
        self.lazy = nn.Linear(3, 3)
        self.total[:2] += x.mul_(2)[0, :2] * self.norm.weight[0]
        self.total = self.total + 1
        self.norm.bias.data = self.norm.bias.data + 1
        self.norm(x)
        self.norm.train()(mg.randn(2, 3) + mg.rand(3, generator=self.generator) + self.table(mg.arange(2)))
        return x @ x if fail else x


@pytest.mark.parametrize("fail", [False, True])
def test_summary_leaves_no_trace(fail):
    model, x = Restless(), mg.ones(1, 3)
    state, streams = copy.deepcopy(model.state_dict()), (mg.get_rng_state(), model.generator.get_state())
    pending = (model.table.weight.square() * x).sum()
    try:
        viz.summary(model, x, fail)
    except mg.ShapeError:
        fail = False
    assert not fail and not active_modes and list(model.state_dict()) == list(state)
    now = [*model.state_dict().values(), mg.get_rng_state(), model.generator.get_state(), x]
    for got, want in zip(now, [*state.values(), *streams, mg.ones(1, 3)]):
        assert_equal(got, want)
    assert (model.steps, list(model.history), model.total.requires_grad) == (0, [1], False)
    assert [module.training for module in model.modules()] == [True, True, True, False]
    assert not any(module._forward_hooks for module in model.modules())
    pending.backward()  # what it saved counts as unwritten


def test_summary_keeps_names_as_text():
    model = nn.Sequential()
    model.add_module(AWKWARD, nn.ReLU())
    table = viz.summary(model, mg.ones(1))
    cells = [cell.text for cell in ElementTree.fromstring(f"<div>{table._repr_html_()}</div>").iter("td")]
    name = "  " + AWKWARD.replace("\n", "\\n")
    assert name in cells and name in str(table)
