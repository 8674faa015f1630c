"""Weight norm as a hook. `parametrizations` has the newer form, whose state has other keys."""

from __future__ import annotations

from ..parameter import Parameter
from ._normalized import WeightNorm, lengths
from .parametrize import M

__all__ = ["WeightNorm", "remove_weight_norm", "weight_norm"]


def weight_norm(module: M, name: str = "weight", dim: int | None = 0) -> M:
    """Train the length of each slice along `dim`, `weight_g`, apart from its direction, `weight_v`."""
    weight, hook = WeightNorm.parameter(module, name).detach(), WeightNorm(name, dim)
    module.register_parameter(name + "_g", Parameter(lengths(weight, hook.dim)))
    module.register_parameter(name + "_v", Parameter(weight))
    delattr(module, name)
    hook(module, ())
    module.register_forward_pre_hook(hook)
    return module


def remove_weight_norm(module: M, name: str = "weight") -> M:
    """Make the weight a plain parameter again, with its present value."""
    hook = WeightNorm.take(module, name)
    hook.restore(module, hook.compute_weight(module), "_g", "_v")
    return module
