"""Small models, batches and training steps for the tests of `compile`."""

import numpy as np

import minigrad as mg
from minigrad import nn
from minigrad.nn import functional as F

from .helpers import noise


def floats(*shape, seed=0):
    return mg.tensor(noise(*shape, seed=seed), dtype=mg.float32)


def batch(seed, size=8):
    return floats(size, 4, seed=seed), mg.tensor(np.random.default_rng(seed).integers(0, 3, size))


def network(*middle):
    return nn.Sequential(nn.Linear(4, 6), *middle, nn.Tanh(), nn.Linear(6, 3))


def training_step(model, opt):
    def step(x, y):
        opt.zero_grad()
        loss = F.cross_entropy(model(x), y)
        loss.backward()
        opt.step()
        return loss

    return step


def everything(model):
    return [*model.state_dict().values(), *[p.grad for p in model.parameters()]]
