"""Optimizers, and in `lr_scheduler` the schedules of their learning rates."""

from . import lr_scheduler
from ._adam import Adam, AdamW
from ._adaptive import Adadelta, Adagrad, RMSprop
from ._lbfgs import LBFGS
from ._sgd import SGD
from .optimizer import Optimizer

__all__ = ["LBFGS", "SGD", "Adadelta", "Adagrad", "Adam", "AdamW", "Optimizer", "RMSprop", "lr_scheduler"]
