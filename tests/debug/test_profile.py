import json
import threading

import pytest

import minigrad as mg
from minigrad import nn
from minigrad._core.dispatch_modes import active_modes
from minigrad._debug import profiler

from ..support.helpers import assert_equal
from ..support.models import AWKWARD, Apply, Stack


def rows(prof, by, **options):
    return {row.name: row for row in prof.table(by, **options).rows}


@pytest.fixture
def clock(monkeypatch):
    """The profiler's time, which passes only when a test adds to it."""
    ticks = []
    monkeypatch.setattr(profiler, "perf_counter", lambda: float(sum(ticks)))
    return ticks


def test_calls_and_memory_by_op():
    x = mg.ones(100, 10, requires_grad=True)
    with mg.profile() as prof:
        x.exp().exp().t().sum().backward()
    ops = rows(prof, "op")
    assert (ops["exp"].forward_calls, ops["exp"].forward_memory) == (2, 8000)
    assert (ops["exp"].backward_calls, ops["exp"].backward_memory) == (2, 8000)
    assert ops["transpose"].forward_memory == 0 and "mul" not in ops  # a view, and a part of exp's rule
    assert ops["exp"].forward_time > 0 and ops["exp"].backward_time > 0
    top = prof.table(sort_by="memory", row_limit=1)
    assert [row.name for row in top.rows] == ["exp"] and f"{len(ops) - 1} more rows" in str(top)


def test_peak_memory_follows_views_and_the_graph():
    def peak(x):
        with mg.profile() as prof:
            for _ in range(10):
                x = x.exp()[:]
        return prof.peak_memory

    assert peak(mg.zeros(250)) == 2000
    assert peak(mg.zeros(250, requires_grad=True)) == 10000


def test_layers_include_those_inside_them_in_both_passes():
    model, x = Stack(nn.Tanh()), mg.ones(2, 4)
    with mg.profile() as prof:
        model(x).sum().backward()
    layers = rows(prof, "layer")
    assert [name.split()[0] for name in layers] == [
        "Stack", "blocks.0", "blocks.0.mlp", "blocks.0.mlp.0", "blocks.2", "blocks.2.mlp", "blocks.2.mlp.0", "(no",
    ]  # fmt: skip
    tanh = layers["blocks.2.mlp.0 (Tanh)"]
    assert (tanh.forward_calls, tanh.backward_calls, tanh.forward_memory) == (1, 1, 32)
    for column in range(1, 7):
        assert layers["Stack"][column] == pytest.approx(layers["blocks.0 (Apply)"][column] + tanh[column])
        total = sum(row[column] for row in prof.table().rows)
        assert layers["Stack"][column] + layers["(no layer)"][column] == pytest.approx(total)


def test_two_models_of_one_class_are_kept_apart():
    first, second = nn.Sequential(nn.Tanh()), nn.Sequential(nn.Tanh())
    with mg.profile() as prof:
        first(second(first(mg.ones(2))))
    assert [(row.name, row.forward_calls) for row in prof.table("layer").rows][:4] == [
        ("Sequential", 2), ("0 (Tanh)", 2), ("Sequential #2", 1), ("0 (Tanh)", 1),
    ]  # fmt: skip


def test_time_goes_to_the_rule_that_spent_it_and_bookkeeping_to_none(clock, monkeypatch):
    class Slow(mg.autograd.Function):
        forward = staticmethod(lambda ctx, x: x * 2)
        backward = staticmethod(lambda ctx, grad: clock.append(5) or grad * 2)

    is_tensor = profiler.is_tensor
    monkeypatch.setattr(profiler, "is_tensor", lambda x: clock.append(100) or is_tensor(x))
    model = Stack(Apply(lambda m, x: Slow.apply(x)))
    with mg.profile() as prof:
        model(mg.ones(2, 4)).sum().backward()
    assert {row.name: row.backward_time for row in prof.table().rows if row.forward_time + row.backward_time} == {
        "Slow": 5
    }
    assert rows(prof, "layer")["blocks.2.mlp.0 (Apply)"].backward_time == 5


def test_the_trace_nests_and_keeps_names_as_text(tmp_path):
    model = nn.Sequential()
    model.add_module(AWKWARD, Stack(nn.Tanh()))
    with mg.profile() as prof:
        model(mg.ones(2, 4)).sum().backward()
    prof.export_chrome_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text("utf-8"))["traceEvents"]
    spans = [(e["ts"], e["ts"] + e["dur"], e["name"]) for e in events if e["ph"] == "X"]
    assert not [(a, b) for a in spans for b in spans if a[0] < b[0] < a[1] < b[1]]
    layer = [span for span in spans if span[2] == f"{AWKWARD}.blocks.2 (Apply)"]
    ops = [span for span in spans if span[2] in ("tanh", "tanh backward")]
    assert [span[:2] for span in layer] == [span[:2] for span in ops] and len(ops) == 2
    assert max(e["args"]["bytes"] for e in events if e["ph"] == "C") == prof.peak_memory
    assert "<b>" not in prof._repr_html_() and "&lt;b&gt;" in prof._repr_html_()
    assert len(str(prof.table("layer")).splitlines()) == len(prof.table("layer").rows) + 4


def test_it_changes_no_result_sees_one_thread_and_ends_with_an_error():
    x = mg.randn(3)
    with pytest.raises(mg.ShapeError), mg.profile() as prof, mg.autograd.detect_anomaly():
        thread = threading.Thread(target=x.cos)
        thread.start()
        thread.join()
        y = x.sin()
        x + x[:2]
    assert_equal(y, x.sin())
    assert set(rows(prof, "op")) == {"sin", "slice", "add"} and not active_modes


def test_bad_use():
    with mg.profile() as prof, pytest.raises(RuntimeError, match="running already"), prof:
        pass
    assert prof.table("layer").rows == [] and "0.000 ms" in str(prof)
    for options in {"by": "line"}, {"sort_by": "size"}, {"row_limit": -1}:
        with pytest.raises(ValueError, match=next(iter(options))):
            prof.table(**options)


def test_the_tools_see_inside_a_compiled_model():
    model, x = Stack(Apply(lambda m, x: x.square().log())), mg.ones(2, 4)
    compiled = mg.compile(model)
    for _ in range(4):
        compiled(x).sum().backward()
    with mg.profile() as prof:
        compiled(x).sum().backward()
    (inner,) = [row for row in prof.table("layer").rows if "blocks.2.mlp.0" in row.name]
    assert (inner.forward_calls, inner.backward_calls) == (2, 2)
    assert mg.viz.summary(compiled, x).rows[-1].shapes == [(2, 4)]
    with mg.autograd.detect_anomaly(), pytest.raises(mg.AnomalyError, match=r"(?s)square.*blocks\.2\.mlp\.0"):
        compiled(x * 1e30)
