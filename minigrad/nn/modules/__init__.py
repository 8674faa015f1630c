"""The layers and their base classes under PyTorch's paths, such as `nn.modules.batchnorm._BatchNorm`."""

import sys as _sys

from ..._base.aliases import add_submodules as _add_submodules
from .._loading import IncompatibleKeys as _IncompatibleKeys
from .._module import Module
from . import utils

_layers = {
    name: value
    for path, module in list(_sys.modules.items()) if path.startswith("minigrad.nn._layers.")
    for name, value in vars(module).items() if isinstance(value, type) and value.__module__.startswith("minigrad.nn")
}  # fmt: skip
globals().update(_layers)
_add_submodules(
    __name__,
    "activation batchnorm channelshuffle container conv distance dropout flatten fold instancenorm lazy linear loss "
    "module normalization padding pixelshuffle pooling rnn sparse transformer upsampling",
    {**_layers, **{name: getattr(utils, name) for name in utils.__all__}, "_IncompatibleKeys": _IncompatibleKeys},
)
__all__ = ["Module", "utils"]
__all__ += [name for name in _layers if name in vars(_sys.modules["minigrad.nn"]) and name != "Module"]
