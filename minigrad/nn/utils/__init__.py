"""Gradient clipping, weights that are computed from other parameters, and batches of sequences."""

from typing import TYPE_CHECKING

from ..._base.aliases import add_submodules as _add_submodules
from ..._base.unknown import refuse_unknown
from . import parametrizations, parametrize, rnn
from ._parameters import (
    clip_grad_norm_, clip_grad_value_, clip_grads_with_norm_, get_total_norm, parameters_to_vector, skip_init,
    vector_to_parameters,
)  # fmt: skip
from .spectral_norm import remove_spectral_norm, spectral_norm
from .weight_norm import remove_weight_norm, weight_norm

clip_grad_norm = clip_grad_norm_  # the name that older programs use

__all__ = [
    "clip_grad_norm_", "clip_grad_value_", "clip_grads_with_norm_", "get_total_norm", "parameters_to_vector",
    "parametrizations", "parametrize", "remove_spectral_norm", "remove_weight_norm", "rnn", "skip_init",
    "spectral_norm", "vector_to_parameters", "weight_norm",
]  # fmt: skip

_add_submodules(__name__, "clip_grad convert_parameters", globals())
if not TYPE_CHECKING:
    __getattr__ = refuse_unknown(__name__)
