"""The report of benchmarks/gpu.py, at a size that needs no GPU."""

import importlib
from pathlib import Path

import pytest

import minigrad as mg


@pytest.fixture
def report(monkeypatch, cuda):
    monkeypatch.syspath_prepend(Path(__file__).parents[3] / "benchmarks")
    return importlib.import_module("gpu")


def test_a_step_is_timed_only_if_its_losses_are_the_cpus(report, monkeypatch):
    name, eager, compiled, *beside = report.step_row("tiny", [mg], 1)
    assert (name, beside) == ("tiny", ["-"] * 3) and float(eager) > 0 and float(compiled) > 0
    monkeypatch.setattr(mg, "compile", lambda step: lambda: step() * 1.1)
    with pytest.raises(AssertionError, match="compiled=True: losses"):
        report.step_row("tiny", [mg], 1)


def test_a_failure_or_the_deadline_is_reported_and_the_rest_goes_on(report, capsys):
    rows = {"bad": lambda: 1 / 0, "good": lambda: ["good", "1"]}
    assert not report.table(["case", "time"], rows, deadline=float("inf"))
    assert capsys.readouterr().out.endswith("| bad | FAILED: ZeroDivisionError('division by zero') |\n| good | 1 |\n")
    assert not report.table(["case", "time"], {"good": rows["good"]}, deadline=0)
    assert "time is up" in capsys.readouterr().out
