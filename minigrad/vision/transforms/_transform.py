"""What a transform is, where its random numbers come from, and the transforms that run others."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from PIL import Image

from ..._base.pytree import flatten, unflatten
from ..._core import graph_break
from ..._tensor import Tensor
from ...backends._devices import CPU
from ...nn import Module
from ...ops._random.draw import default_generator
from ._convert import Picture

Params: TypeAlias = dict[str, Any]
_IMAGES = Image.Image, Tensor, np.ndarray
_FLOAT64 = np.dtype(np.float64)


def uniform(low: float = 0, high: float = 1) -> float:
    """A number from minigrad's stream, so that `manual_seed` and a loader's seeds govern it."""
    graph_break("a random image transform", "apply it outside the compiled function")
    return low + (high - low) * CPU.random(default_generator._reserve(1), 1, _FLOAT64).item()


def below(count: int) -> int:
    """A random index."""
    return int(uniform(0, count))


def shuffled(items: Sequence[Any]) -> list[Any]:
    """The items in a random order."""
    return sorted(items, key=lambda _: uniform())


def probability(name: str, p: float) -> float:
    """`p`, if it is one."""
    if not 0 <= p <= 1:
        raise ValueError(f"{name}: p must be in [0, 1], got {p}")
    return p


class Transform(Module):
    """Changes an image, or those in a sample such as (image, label). Define `transform`, and perhaps `make_params`."""

    def make_params(self, flat_inputs: list[Any]) -> Params:
        """The random choices for one call, which all its images share."""
        return {}

    def transform(self, inpt: Picture, params: Params) -> Any:
        """One image, changed."""
        raise NotImplementedError(f"{type(self).__name__} must define transform(self, inpt, params)")

    def forward(self, *inputs: Any) -> Any:
        sample = inputs[0] if len(inputs) == 1 else inputs
        if isinstance(sample, _IMAGES):
            return self.transform(sample, self.make_params([sample]))
        leaves, structure = flatten(sample)
        images = {i: x for i, x in enumerate(leaves) if isinstance(x, _IMAGES) and getattr(x, "ndim", 2) > 1}
        if not images:
            raise TypeError(f"{type(self).__name__}: expected a PIL image or a Tensor, got {type(sample).__name__}")
        if len(images) > 1 and not all(isinstance(x, Image.Image) for x in images.values()):
            raise NotImplementedError(
                f"{type(self).__name__}: cannot tell images from masks and boxes among several tensors, as minigrad "
                "has no tv_tensors; stack the images, or use get_params and transforms.functional"
            )
        params = self.make_params([*images.values()])
        return unflatten([self.transform(x, params) if i in images else x for i, x in enumerate(leaves)], structure)

    def extra_repr(self) -> str:
        return ", ".join(f"{k}={v}" for k, v in vars(self).items() if k[0] != "_" and k != "training")


class Sometimes(Transform):
    """A transform that acts with probability `p`."""

    def __init__(self, p: float = 0.5) -> None:
        super().__init__()
        self.p = probability(type(self).__name__, p)

    def forward(self, *inputs: Any) -> Any:
        return super().forward(*inputs) if uniform() < self.p else inputs[0] if len(inputs) == 1 else inputs


class Compose(Transform):
    """Transforms, or any functions, one after another."""

    def __init__(self, transforms: Sequence[Callable[..., Any]]) -> None:
        super().__init__()
        self.transforms = transforms

    def _chosen(self) -> Sequence[Callable[..., Any]]:
        return self.transforms

    def forward(self, *inputs: Any) -> Any:
        several = len(inputs) > 1
        sample = inputs if several else inputs[0]
        for step in self._chosen():
            sample = step(*sample) if several else step(sample)
        return sample


class RandomApply(Compose):
    """All the transforms with probability `p`, and else none."""

    def __init__(self, transforms: Sequence[Callable[..., Any]], p: float = 0.5) -> None:
        super().__init__(transforms)
        self.p = probability("RandomApply", p)

    def _chosen(self) -> Sequence[Callable[..., Any]]:
        return self.transforms if uniform() < self.p else []


class RandomChoice(Compose):
    """One of the transforms, each as likely as its weight in `p`."""

    def __init__(self, transforms: Sequence[Callable[..., Any]], p: Sequence[float] | None = None) -> None:
        super().__init__(transforms)
        self.p = [1] * len(transforms) if p is None else p
        if len(self.p) != len(transforms) or not sum(self.p) > 0 or min(self.p) < 0:
            raise ValueError(f"RandomChoice: expected a weight for each of {len(transforms)} transforms, got {p}")

    def _chosen(self) -> Sequence[Callable[..., Any]]:
        ends = list(itertools.accumulate(self.p))
        return [self.transforms[bisect.bisect(ends, uniform(0, ends[-1]))]]


class RandomOrder(Compose):
    """All the transforms, in a random order."""

    def _chosen(self) -> Sequence[Callable[..., Any]]:
        return shuffled(self.transforms)


class Lambda(Transform):
    """A function as a transform. With `types`, it is applied to each part of the sample that has one of them."""

    def __init__(self, lambd: Callable[[Any], Any], *types: type) -> None:
        super().__init__()
        self.lambd, self.types = lambd, types

    def forward(self, *inputs: Any) -> Any:
        if len(inputs) == 1 and not self.types:
            return self.lambd(inputs[0])
        leaves, structure = flatten(inputs[0] if len(inputs) == 1 else inputs)
        return unflatten([self.lambd(x) if isinstance(x, self.types or object) else x for x in leaves], structure)
