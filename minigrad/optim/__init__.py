"""Optimizers, and in `lr_scheduler` the schedules of their learning rates."""

from ._adam import Adam, AdamW
from ._adaptive import Adadelta, Adagrad, RMSprop
from ._sgd import SGD
from .optimizer import Optimizer

__all__ = ["SGD", "Adadelta", "Adagrad", "Adam", "AdamW", "Optimizer", "RMSprop"]
