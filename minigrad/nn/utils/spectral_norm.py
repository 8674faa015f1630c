"""Spectral norm as a hook. `parametrizations` has the newer form, whose state has other keys."""

from __future__ import annotations

from ._normalized import SpectralNorm, first_vectors, output_dim
from .parametrize import M

__all__ = ["SpectralNorm", "remove_spectral_norm", "spectral_norm"]


def spectral_norm(
    module: M, name: str = "weight", n_power_iterations: int = 1, eps: float = 1e-12, dim: int | None = None
) -> M:
    """Divide `weight_orig` by its largest singular value, whose estimate each call in training improves."""
    weight, dim = SpectralNorm.parameter(module, name), output_dim(module, dim)
    u, v = first_vectors(weight, dim, n_power_iterations, eps)
    module.register_parameter(name + "_orig", weight)
    module.register_buffer(name + "_u", u)
    module.register_buffer(name + "_v", v)
    delattr(module, name)
    setattr(module, name, weight.detach())  # until the first call, so that initialising it reaches the parameter
    module.register_forward_pre_hook(SpectralNorm(name, n_power_iterations, dim, eps))
    return module


def remove_spectral_norm(module: M, name: str = "weight") -> M:
    """Make the weight a plain parameter again, with its present value."""
    hook = SpectralNorm.take(module, name)
    hook.restore(module, hook.compute_weight(module, False), "_orig", "_u", "_v")
    return module
