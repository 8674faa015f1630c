"""Pretrained weights for ImageNet, from huggingface.co, and the ways in which scripts ask for them."""

from __future__ import annotations

import enum
from collections.abc import Callable
from typing import Any, TypeVar

from ..._serialization import load
from ..._tensor import Tensor
from ...nn import Module
from .. import transforms

M = TypeVar("M", bound=Module)


def preparation(resize: transforms.Resize) -> transforms.Compose:
    """The usual steps from a PIL image or a tensor to a model's input."""
    return transforms.Compose([
        resize, transforms.CenterCrop(224), transforms.v2.ToImage(), transforms.ConvertImageDtype(),
        transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
    ])  # fmt: skip


class Weights(enum.Enum):
    """The names for one model's weights. The value of DEFAULT is their repository."""

    @property
    def repository(self) -> str:
        """Where they are on huggingface.co."""
        return type(self)["DEFAULT"].value

    def get_state_dict(self, progress: bool = True) -> dict[str, Tensor]:
        """The weights, from Hugging Face's cache or else downloaded to it."""
        try:
            from huggingface_hub import hf_hub_download
        except ModuleNotFoundError as error:
            raise ModuleNotFoundError("pretrained weights need `pip install huggingface_hub`") from error
        return load(hf_hub_download(self.repository, "model.safetensors"))

    def transforms(self) -> transforms.Compose:
        """What prepares an image for these weights, as in their published evaluation."""
        return preparation(transforms.Resize(256))

    @classmethod
    def build(cls, make: Callable[..., M], weights: Any, options: dict[str, Any]) -> M:
        """`make(**options)`, with the weights if any are named."""
        if options.pop("pretrained", False) or weights is True:  # as older scripts ask
            weights = weights if isinstance(weights, str | Weights) else "IMAGENET1K_V1"
        if isinstance(weights, str):
            weights = cls.__members__.get(weights.removeprefix(f"{cls.__name__}."), weights)
        if weights and not isinstance(weights, cls):
            raise ValueError(f"expected None or one of {cls.__name__}'s {', '.join(cls.__members__)}, got {weights!r}")
        if weights and options.get("num_classes", 1000) != 1000:
            raise ValueError("the pretrained weights have 1000 classes; omit num_classes, and replace the last layer")
        model = make(**options)
        if weights:
            model.load_state_dict(weights.get_state_dict())
        return model
