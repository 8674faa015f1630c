"""Wherever Ctrl-C lands, the modes are afterwards as they were."""

import contextlib
import random
import signal
import sys

import pytest

import minigrad as mg
from minigrad import nn
from minigrad._core import modes
from minigrad._core.dispatch_modes import active_modes
from minigrad._core.tracers import active_interpreters
from minigrad.utils.checkpoint import checkpoint
from minigrad.utils.data import DataLoader


def block(make):
    def run(model, x):
        with make():
            pass

    return run


def set_grad_enabled(model, x):
    with mg.set_grad_enabled(False):
        pass


def set_detect_anomaly(model, x):
    with mg.autograd.set_detect_anomaly(True):
        pass


WORK = {
    "no_grad": block(mg.no_grad),
    "decorator": mg.no_grad()(lambda model, x: None),
    "set_grad_enabled": set_grad_enabled,
    "autocast": block(lambda: mg.autocast("cpu")),
    "detect_anomaly": block(mg.autograd.detect_anomaly),
    "set_detect_anomaly": set_detect_anomaly,
    "profile": block(mg.profile),
    "backward": lambda model, x: model[0].bias.sum().backward(),
    "transforms": lambda model, x: mg.func.vmap(mg.func.grad(mg.sum))(x),
    "functional_call": lambda model, x: mg.func.functional_call(model[1], {"weight": x[0]}, x),
    "checkpoint": lambda model, x: checkpoint(model[0], x).sum().backward(),
    "loader": lambda model, x: list(DataLoader([1, 2], None)),
    "summary": lambda model, x: mg.viz.summary(model, x),
}


def snapshot(model):
    switches = [modes.grad_enabled, modes.autocast, modes.dispatch_modes, modes.transforms, modes.streams]
    layers = [[(key, id(value)) for key, value in vars(layer).items()] for layer in model.modules()]
    return switches, list(active_modes), list(active_interpreters), layers


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a timer that sends signals")
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")  # Python drops one within a finalizer
@pytest.mark.parametrize("name", WORK)
def test_an_interrupt_at_any_moment_changes_no_mode(name):
    import minigrad.viz  # noqa: F401

    model, x, work = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2)), mg.ones(2, 2), WORK[name]
    work(model, x)
    before, delays, armed = snapshot(model), random.Random(0), False

    def interrupt(*details):
        if armed:
            raise KeyboardInterrupt

    usual = signal.signal(signal.SIGALRM, interrupt)
    try:
        for _ in range(200):
            try:
                armed = True
                signal.setitimer(signal.ITIMER_REAL, delays.uniform(2e-5, 1e-3), 1)
                while True:
                    work(model, x)
            except KeyboardInterrupt:
                armed = False
                assert snapshot(model) == before, sys.exception().__traceback__  # which is alive, as in a notebook
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, usual)


def test_modes_can_also_be_entered_by_hand_and_by_an_exit_stack():
    switch = mg.no_grad()
    switch.__enter__()
    with contextlib.ExitStack() as stack:
        stack.enter_context(mg.set_grad_enabled(True))
        stack.enter_context(mg.autocast("cpu"))
        assert mg.is_grad_enabled() and mg.is_autocast_enabled("cpu")
    assert not mg.is_grad_enabled() and not mg.is_autocast_enabled("cpu")
    switch.__exit__(None, None, None)
    assert mg.is_grad_enabled()
