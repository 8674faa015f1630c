"""What scripts put in checkpoints. tests/data/objects.pt names these classes, so they keep their place."""

import argparse
import dataclasses
import datetime
import decimal
import enum
import pathlib
import types
from collections import deque
from typing import NamedTuple

import numpy as np

import minigrad as mg
from minigrad import nn


class Transition(NamedTuple):
    state: int
    reward: float


@dataclasses.dataclass(frozen=True)
class Config:
    class Mode(enum.Enum):
        FAST, SLOW = "fast", (1, 2)

    rate: float
    mode: Mode


@dataclasses.dataclass(slots=True)
class Slotted:
    sizes: list


@dataclasses.dataclass(slots=True, frozen=True)
class Fixed:
    size: int


def settings():
    records = np.array([(1, [2, 3])], [("n", "i1"), ("at", ">f4", 2)])
    return {
        "args": argparse.Namespace(lr=0.1, out=pathlib.Path("runs/é"), inner=types.SimpleNamespace(a=[1])),
        "paths": [pathlib.PurePosixPath("/a/b"), pathlib.PureWindowsPath("C:/a")],
        "replay": [deque([Transition(1, 0.5)]), deque(range(5), maxlen=3)],
        "classes": [Config(0.1, Config.Mode.FAST), Slotted([1]), Fixed(2), {Config.Mode.SLOW: {Transition(1, 2.0)}}],
        "numpy": [
            np.float32(0.5), np.str_("é"), np.datetime64("2020-01-02"), np.dtype("i2"), np.float16, records,
            np.arange(6).reshape(2, 3).T, np.array([[1], None, "a"], object), np.zeros((0, 2)), np.timedelta64(3),
        ],
        "times": [datetime.datetime(2020, 1, 2, 3, tzinfo=datetime.UTC), datetime.date.min, datetime.timedelta(1)],
        "others": [1j, bytearray(b"\xff"), range(3), slice(1, None), decimal.Decimal("0.1"), frozenset([1]), int, ...],
    }  # fmt: skip


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm, self.lstm = nn.Conv1d(2, 2, 1), nn.BatchNorm1d(2), nn.LSTM(3, 2)
        self.activation, self.config = nn.functional.gelu, Config(0.5, Config.Mode.FAST)
        self.register_buffer("shift", mg.ones(2), persistent=False)
        self.conv.parents = [self]
        self.norm.register_forward_hook(self.halve)

    def halve(self, module, args, out):
        return out * self.config.rate

    def forward(self, x):
        return self.lstm(self.activation(self.norm(self.conv(x))))[0] + self.shift
