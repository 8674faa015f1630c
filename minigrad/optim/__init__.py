"""Optimizers, with schedules of their learning rates in `lr_scheduler`, and averages of weights in `swa_utils`."""

from typing import TYPE_CHECKING

from .._base.aliases import add_submodules as _add_submodules
from .._base.unknown import refuse_unknown
from . import lr_scheduler, swa_utils
from ._adam import Adam, AdamW
from ._adam_variants import Adamax, NAdam, RAdam
from ._adaptive import Adadelta, Adagrad, RMSprop, Rprop
from ._lbfgs import LBFGS
from ._matrices import Adafactor, Muon
from ._sgd import ASGD, SGD
from ._sparse_adam import SparseAdam
from .optimizer import Optimizer

__all__ = [
    "ASGD", "LBFGS", "SGD", "Adadelta", "Adafactor", "Adagrad", "Adam", "AdamW", "Adamax", "Muon", "NAdam", "Optimizer",
    "RAdam", "RMSprop", "Rprop", "SparseAdam", "lr_scheduler", "swa_utils",
]  # fmt: skip

_add_submodules(
    __name__, "adadelta adagrad adam adamax adamw asgd lbfgs nadam radam rmsprop rprop sgd sparse_adam", globals()
)
if not TYPE_CHECKING:
    __getattr__ = refuse_unknown(__name__)
