"""Makes a module's tensor a function of other parameters, which is worked out whenever it is read."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

from ..._base.errors import ShapeError
from ..._core import assume, graph_break, is_tensor
from ..._tensor import Tensor
from ...autograd import no_grad
from .._layers.containers import ModuleDict, ModuleList
from .._module import Module
from ..parameter import Parameter

__all__ = [
    "ParametrizationList", "cached", "is_parametrized", "register_parametrization", "remove_parametrizations",
    "type_before_parametrizations",
]  # fmt: skip

M = TypeVar("M", bound=Module)


class _Kept(threading.local):
    values: dict[Module, Tensor] | None = None


_kept = _Kept()


@contextlib.contextmanager
def cached() -> Iterator[None]:
    """Within this, each parametrized tensor is worked out once, however often it is read."""
    before = _kept.values
    _kept.values = {} if before is None else before
    try:
        yield
    finally:
        _kept.values = before


def _inverse(parametrization: Module, value: Any) -> Any:
    """What the parametrization makes `value` from. One that does not say is given the value itself."""
    with no_grad(), contextlib.suppress(NotImplementedError):
        return parametrization.right_inverse(value) if hasattr(parametrization, "right_inverse") else value
    return value


def _check_like(name: str, got: Any, want: Tensor) -> None:
    if not is_tensor(got) or (got.shape, got.dtype) != (want.shape, want.dtype):
        found = f"{got.dtype} of shape {got.shape}" if is_tensor(got) else type(got).__name__
        raise ShapeError(f"{name} must keep {want.dtype} and shape {want.shape}, unless it is unsafe=True; got {found}")


class ParametrizationList(ModuleList):
    """The parametrizations of one tensor, with what they start from: `original`, or `original0`, `original1`, ..."""

    def __init__(self, modules: Sequence[Module], original: Tensor, unsafe: bool = False) -> None:
        super().__init__(modules)
        start = functools.reduce(lambda value, module: _inverse(module, value), reversed(modules), original)
        self.unsafe, self.is_tensor = unsafe, is_tensor(start)
        parts = [start] if self.is_tensor else start
        if not isinstance(parts, Sequence) or not all(map(is_tensor, parts)):
            raise ValueError(f"right_inverse must return a Tensor or a sequence of them, got {type(start).__name__}")
        self.ntensors = len(parts)
        if not unsafe:
            _check_like("A parametrization", self._from(parts), original)
        if self.is_tensor:
            _point(original, start)  # it stays the same object, which an optimizer may hold
        for name, part in zip(self._names(), [original] if self.is_tensor else parts):
            if not isinstance(original, Parameter):
                self.register_buffer(name, part)
            else:
                setattr(self, name, part if self.is_tensor else Parameter(part, original.requires_grad))

    def _names(self) -> list[str]:
        return ["original"] if self.is_tensor else [f"original{index}" for index in range(self.ntensors)]

    def _from(self, parts: Sequence[Tensor]) -> Tensor:
        for parametrization in self:
            parts = [parametrization(*parts)]
        return parts[0]

    def forward(self) -> Tensor:
        return self._from([getattr(self, name) for name in self._names()])

    def right_inverse(self, value: Tensor) -> None:
        """Change the originals so that they give this value."""
        for module in list(self)[::-1]:
            if not hasattr(module, "right_inverse"):
                raise RuntimeError(f"cannot assign through {type(module).__name__}, which has no right_inverse")
            with no_grad():
                value = module.right_inverse(value)
        parts, originals = [value] if is_tensor(value) else value, [getattr(self, name) for name in self._names()]
        if [x.dtype for x in parts] != [x.dtype for x in originals]:
            raise ValueError(f"right_inverse must give {len(originals)} tensors of {originals[0].dtype}")
        for original, part in zip(originals, parts):
            _point(original, part)


def _point(tensor: Tensor, value: Tensor) -> None:
    if value is not tensor:
        graph_break("changing a parametrized tensor", "do it outside the compiled function")
        tensor.data = value.detach().contiguous()


def _is_caching() -> bool:
    return _kept.values is not None


def _read(name: str, module: Module) -> Tensor:
    chain = module.parametrizations[name]
    assume("parametrize.cached", _is_caching)
    if _kept.values is None:
        return chain()
    graph_break("parametrize.cached", "leave it out, since a compiled function repeats no work")
    if chain not in _kept.values:
        _kept.values[chain] = chain()
    return _kept.values[chain]


@functools.lru_cache(256)
def _class_with(base: Any, names: tuple[str, ...]) -> Any:
    """A subclass in which these attributes are computed."""

    def assign(self: Module, name: str, value: Any) -> None:
        if name not in names:
            base.__setattr__(self, name, value)
        elif isinstance(value, Parameter):
            raise KeyError(f"{name!r} is parametrized and cannot become a Parameter; use remove_parametrizations first")
        else:
            self.parametrizations[name].right_inverse(value)

    members = {
        "__module__": __name__, "__setattr__": assign, "_unparametrized": base,
        "__reduce_ex__": lambda self, protocol: (_blank, (base, names), self.__getstate__()),
        **{name: property(functools.partial(_read, name)) for name in names},
    }  # fmt: skip
    return type(f"Parametrized{base.__name__}", (base,), members) if names else base


def _blank(base: type, names: tuple[str, ...]) -> Module:
    return object.__new__(_class_with(base, names))


def type_before_parametrizations(module: Module) -> type:
    """The class that a module was made with."""
    return getattr(module, "_unparametrized", type(module))


def is_parametrized(module: Module, tensor_name: str | None = None) -> bool:
    """Whether this tensor of the module has a parametrization, or with no name whether any has."""
    chains = getattr(module, "parametrizations", None)
    return isinstance(chains, ModuleDict) and (len(chains) > 0 if tensor_name is None else tensor_name in chains)


def register_parametrization(module: M, tensor_name: str, parametrization: Module, *, unsafe: bool = False) -> M:
    """Have a parameter or buffer read as `parametrization(original)`, after any earlier parametrizations.

    Its method `right_inverse`, if it has one, turns the present value and any that is assigned into the originals.
    """
    parametrization.train(module.training)
    if is_parametrized(module, tensor_name):
        if not unsafe:
            value = getattr(module, tensor_name)
            _check_like("A parametrization", parametrization(value), value)
            _check_like("A right_inverse", _inverse(parametrization, value), value)
        module.parametrizations[tensor_name].append(parametrization)
        return module
    original = module._parameters.get(tensor_name, module._buffers.get(tensor_name))
    if original is None:
        raise ValueError(f"{type(module).__name__} has no parameter or buffer {tensor_name!r} to parametrize")
    chain = ParametrizationList([parametrization], original, unsafe)
    delattr(module, tensor_name)
    if not is_parametrized(module):
        module.parametrizations = ModuleDict()
    module.parametrizations[tensor_name] = chain
    module.__class__ = _class_with(type_before_parametrizations(module), tuple(module.parametrizations))
    return module


def remove_parametrizations(module: M, tensor_name: str, leave_parametrized: bool = True) -> M:
    """Make a tensor plain again: with its present value, or without `leave_parametrized` with the original's."""
    if not is_parametrized(module, tensor_name):
        raise ValueError(f"remove_parametrizations: {type(module).__name__} has no parametrization of {tensor_name!r}")
    chain = module.parametrizations[tensor_name]
    if not (chain.is_tensor or leave_parametrized):
        raise ValueError(f"remove_parametrizations: {tensor_name!r} has several originals; leave it parametrized")
    tensor = getattr(chain, chain._names()[0])
    if not chain.is_tensor:
        value = chain().detach()
        tensor = Parameter(value, tensor.requires_grad) if isinstance(tensor, Parameter) else value
    elif leave_parametrized:
        _point(tensor, chain())
    del module.parametrizations[tensor_name]
    module.__class__ = _class_with(type_before_parametrizations(module), tuple(module.parametrizations))
    if not is_parametrized(module):
        del module.parametrizations
    register: Any = module.register_parameter if isinstance(tensor, Parameter) else module.register_buffer
    register(tensor_name, tensor)
    return module
