"""Steps as people write them are replayed without their Python."""

import abc
import argparse
import collections
import contextlib
import dataclasses
import enum
import functools
import logging
import math
import pathlib
import typing

import numpy as np
import pytest

import minigrad as mg
from minigrad import nn, optim
from minigrad.nn import functional as F

from ..support.compile_cases import batch, everything

pytestmark = pytest.mark.filterwarnings("error:compile")

logger = logging.getLogger(__name__)


class Reduction(enum.Enum):
    MEAN = "mean"


@dataclasses.dataclass
class Config:
    activation: str = "gelu"
    reduction: Reduction = Reduction.MEAN
    out: pathlib.Path = pathlib.Path("runs")
    verbose: bool = False
    steps: int = 0


@dataclasses.dataclass(frozen=True)
class Output:
    logits: mg.Tensor
    penalty: mg.Tensor


class Metrics(typing.NamedTuple):
    loss: mg.Tensor
    hits: mg.Tensor


class AttributeDict(dict):
    __getattr__ = dict.__getitem__


class Scaled(nn.Linear):
    def forward(self, x):
        return super().forward(x) / math.sqrt(self.in_features)


class Base(nn.Module, abc.ABC):
    @abc.abstractmethod
    def features(self, x): ...

    @property
    def device(self):
        return next(self.parameters()).device

    def forward(self, x: mg.Tensor) -> Output:
        assert x.dim() == 2, f"{x.shape} is no batch"
        h = self.features(x.to(self.device))
        return Output(self.head(h), sum(p.square().sum() for name, p in self.named_parameters() if "bias" not in name))


class Model(Base):
    config: Config

    def __init__(self, config):
        super().__init__()
        self.config, self.head = config, Scaled(4, 3)
        self.first0, self.first1 = nn.Linear(4, 4), nn.Linear(4, 4)
        self.blocks = nn.ModuleList([nn.ModuleDict({"norm": nn.LayerNorm(4), "mix": nn.Linear(4, 4)})])

    @functools.cached_property
    def places(self):
        return mg.tensor(np.sin(np.arange(4.0)), dtype=mg.float32)

    def features(self, x):
        for i in range(2):
            x = getattr(F, self.config.activation)(getattr(self, f"first{i}")(x))
        for block in self.blocks:
            for _, layer in block.items():
                x = x + layer(x) if isinstance(layer, nn.Linear) else layer(x)
        return x.view(-1, int(np.prod(x.shape[1:]))) + self.places


@contextlib.contextmanager
def evaluating(model):
    model.eval()
    try:
        yield
    finally:
        model.train()


@dataclasses.dataclass
class Trainer:
    config: Config
    steps: int = 0

    def __post_init__(self):
        self.model, self.history = Model(self.config), collections.defaultdict(list)
        self.optimizer = optim.AdamW(self.model.parameters(), 0.01)
        self.average = [p.detach().clone() for p in self.model.parameters()]
        self.args, self.options = argparse.Namespace(clip=1.0, epoch=0), AttributeDict(decay=0.9)
        self.weights = {"penalty": 0.01, "seen": 0}

    def loss(self, x, y):
        out = self.model(x)
        loss = F.cross_entropy(out.logits, y, reduction=self.config.reduction.value)
        return loss + out.penalty * self.weights.get("penalty", 0), out.logits

    def step(self, x: mg.Tensor, y: mg.Tensor) -> float:
        from minigrad.nn.utils import clip_grad_norm_

        self.model.train()
        self.optimizer.zero_grad(set_to_none=True)
        with mg.autocast(x.device.type, enabled=False), contextlib.nullcontext():
            loss, _ = self.loss(x, y)
        loss.backward()
        clip_grad_norm_(self.model.parameters(), self.args.clip)
        self.optimizer.step()
        with mg.no_grad():
            for mean, p in zip(self.average, self.model.parameters()):
                mean.lerp_(p, 1 - self.options.decay)
        if self.config.verbose:
            print(loss.item())
        logger.debug("one step")
        return loss.item()

    @mg.no_grad()
    def evaluate(self, x, y):
        with evaluating(self.model):
            loss, logits = self.loss(x, y)
        return Metrics(loss, (logits.argmax(-1) == y).sum())


@pytest.mark.parametrize("bound", [False, True])
def test_the_methods_of_a_trainer(alike, bound):
    def program(compiler):
        trainer = Trainer(Config())
        step, evaluate = (
            compiler(getattr(trainer, name)) if bound else functools.partial(compiler(getattr(Trainer, name)), trainer)
            for name in ("step", "evaluate")
        )
        trainer.step(*batch(0))
        for i in range(8):
            yield (loss := step(*batch(i)))
            yield from evaluate(*batch(i + 1))
            trainer.history["loss"].append(loss)
            trainer.steps = trainer.config.steps = trainer.args.epoch = trainer.weights["seen"] = i
        yield from (*everything(trainer.model), *trainer.average)

    alike(program, at_least=14)


def test_an_op_with_a_context_manager_of_its_own_beside_the_users(alike):
    def program(compiler):
        model = nn.Linear(3, 3)

        @compiler
        def pick(x, index):
            with evaluating(model):
                return model(x).gather(1, index)

        return (pick(mg.rand(2, 3), mg.randint(3, (2, 1))) for _ in range(5))

    alike(program)


def test_settings_as_an_argument(replays):
    function, config = mg.compile(lambda x, config: getattr(F, config.activation)(x)), Config()
    for config.steps in range(5):
        function(mg.ones(2), config)
    assert len(replays) == 4
