"""Weight norm and spectral norm, each in PyTorch's two forms: a hook before `forward`, and a parametrization."""

from __future__ import annotations

from typing import Any, Self

from ..._base.errors import ShapeError
from ..._tensor import Tensor
from ...autograd import no_grad
from ...ops import randn
from .._layers.conv import _ConvTransposeNd
from .._module import Module
from ..functional import normalize
from ..parameter import Parameter


def lengths(v: Tensor, dim: int) -> Tensor:
    """The norm of each slice along `dim`. As in PyTorch, -1 asks for one norm of everything."""
    if dim == -1:
        return v.norm()
    v.size(dim)  # which checks it
    others = [axis for axis in range(v.ndim) if axis != dim % v.ndim]
    return v.norm(2, others, keepdim=True) if others else v.abs()


def output_dim(module: Module, dim: int | None) -> int:
    """`dim`, or else the axis of a layer's weight that its outputs lie along."""
    return int(isinstance(module, _ConvTransposeNd)) if dim is None else dim


def _as_matrix(weight: Tensor, dim: int) -> Tensor:
    return (weight.movedim(dim, 0) if dim else weight).reshape(weight.shape[dim], -1)


def first_vectors(weight: Tensor, dim: int, iterations: int, eps: float) -> list[Tensor]:
    """Random guesses at the leading singular vectors, left and right."""
    if iterations < 1:
        raise ValueError(f"spectral_norm: n_power_iterations must be at least 1, got {iterations}")
    sizes = _as_matrix(weight, dim).shape
    return [normalize(randn(size, dtype=weight.dtype, device=weight.device), dim=0, eps=eps) for size in sizes]


@no_grad()
def _iterate(matrix: Tensor, u: Tensor, v: Tensor, iterations: int, eps: float) -> None:
    """The power method, in place: first `u`, then `v`."""
    for _ in range(iterations):
        u.copy_(normalize(matrix @ v, dim=0, eps=eps))
        v.copy_(normalize(u @ matrix, dim=0, eps=eps))


def _largest_singular_value(matrix: Tensor, u: Tensor, v: Tensor) -> Tensor:
    return u.clone() @ (matrix @ v.clone())  # copies, since another call may come before this one's backward


class _WeightHook:
    """Sets a module's attribute `name` before each call."""

    name: str
    compute_weight: Any

    @property
    def _weight_name(self) -> str:  # `Module.__getstate__` asks
        return self.name

    def __call__(self, module: Module, inputs: Any) -> None:
        setattr(module, self.name, self.compute_weight(module))

    @classmethod
    def parameter(cls, module: Module, name: str) -> Parameter:
        """The parameter that a new hook is to stand in for."""
        if any(isinstance(hook, cls) and hook.name == name for hook, _ in module._forward_pre_hooks.values()):
            raise RuntimeError(f"{cls.__name__} has been applied to {name!r} already")
        return module.get_parameter(name)

    @classmethod
    def take(cls, module: Module, name: str) -> Self:
        """Remove a module's hook of this kind, and give it."""
        for key, (hook, _) in module._forward_pre_hooks.items():
            if isinstance(hook, cls) and hook.name == name:
                del module._forward_pre_hooks[key]
                return hook
        raise ValueError(f"{type(module).__name__} has no {cls.__name__} on {name!r}")

    def restore(self, module: Module, weight: Tensor, *suffixes: str) -> None:
        """Put a parameter in place of the members that the hook reads."""
        for suffix in "", *suffixes:
            delattr(module, self.name + suffix)
        module.register_parameter(self.name, Parameter(weight.detach()))


class WeightNorm(_WeightHook):
    """The hook of `nn.utils.weight_norm`."""

    def __init__(self, name: str, dim: int | None) -> None:
        self.name, self.dim = name, -1 if dim is None else dim

    def compute_weight(self, module: Module) -> Tensor:
        """The weight, from the module's lengths and directions."""
        v = getattr(module, self.name + "_v")
        return v * (getattr(module, self.name + "_g") / lengths(v, self.dim))


class _WeightNorm(Module):
    def __init__(self, dim: int | None = 0) -> None:
        super().__init__()
        self.dim = -1 if dim is None else dim

    def forward(self, weight_g: Tensor, weight_v: Tensor) -> Tensor:
        return weight_v * (weight_g / lengths(weight_v, self.dim))

    def right_inverse(self, weight: Tensor) -> tuple[Tensor, Tensor]:
        return lengths(weight, self.dim), weight


class SpectralNorm(_WeightHook):
    """The hook of `nn.utils.spectral_norm`."""

    def __init__(self, name: str = "weight", n_power_iterations: int = 1, dim: int = 0, eps: float = 1e-12) -> None:
        self.name, self.n_power_iterations, self.dim, self.eps = name, n_power_iterations, dim, eps

    def compute_weight(self, module: Module, do_power_iteration: bool | None = None) -> Tensor:
        """The weight over its largest singular value, whose estimate is first improved while training."""
        weight, u, v = (getattr(module, self.name + suffix) for suffix in ("_orig", "_u", "_v"))
        matrix = _as_matrix(weight, self.dim)
        if module.training if do_power_iteration is None else do_power_iteration:
            _iterate(matrix.T, v, u, self.n_power_iterations, self.eps)
        return weight / _largest_singular_value(matrix, u, v)


class _SpectralNorm(Module):
    def __init__(self, weight: Tensor, n_power_iterations: int = 1, dim: int = 0, eps: float = 1e-12) -> None:
        super().__init__()
        if not -weight.ndim <= dim < weight.ndim:
            raise ShapeError(f"spectral_norm: a weight of shape {weight.shape} has no dim {dim}")
        self.n_power_iterations, self.dim, self.eps = n_power_iterations, dim % weight.ndim, eps
        u, v = first_vectors(weight, dim, n_power_iterations, eps)
        if weight.ndim > 1:
            _iterate(_as_matrix(weight, dim), u, v, 15, eps)
            self.register_buffer("_u", u)
            self.register_buffer("_v", v)

    def forward(self, weight: Tensor) -> Tensor:
        if weight.ndim == 1:
            return normalize(weight, dim=0, eps=self.eps)
        matrix = _as_matrix(weight, self.dim)
        if self.training:
            _iterate(matrix, self._u, self._v, self.n_power_iterations, self.eps)
        return weight / _largest_singular_value(matrix, self._u, self._v)

    def right_inverse(self, value: Tensor) -> Tensor:
        return value
