"""Plain stacks of 3 x 3 convolutions (Simonyan and Zisserman, 2014), with torchvision's own weights."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ... import nn
from ..._tensor import Tensor
from ._weights import Weights

__all__ = [
    "VGG", "VGG11_BN_Weights", "VGG11_Weights", "VGG16_BN_Weights", "VGG16_Weights", "VGG19_BN_Weights",
    "VGG19_Weights", "make_layers", "vgg11", "vgg11_bn", "vgg16", "vgg16_bn", "vgg19", "vgg19_bn",
]  # fmt: skip

# How timm's copies of the weights name the classifier, whose first two layers are convolutions there.
_KEYS = {"pre_logits.fc1": "classifier.0", "pre_logits.fc2": "classifier.3", "head.fc": "classifier.6"}


def make_layers(cfg: Sequence[int | str], batch_norm: bool = False) -> nn.Sequential:
    """A convolution and a ReLU for each width, and a max-pool for each "M"."""
    layers, channels = nn.Sequential(), 3
    for width in cfg:
        if width == "M":
            layers.append(nn.MaxPool2d(2, 2))
            continue
        layers.append(nn.Conv2d(channels, channels := int(width), 3, padding=1))
        layers.extend([nn.BatchNorm2d(channels), nn.ReLU(True)] if batch_norm else [nn.ReLU(True)])
    return layers


class VGG(nn.Module):
    """`features` of 512 channels, pooled to 7 x 7, and a `classifier` of three linear layers."""

    def __init__(
        self, features: nn.Module, num_classes: int = 1000, init_weights: bool = True, dropout: float = 0.5
    ) -> None:
        super().__init__()
        self.features, self.avgpool, self.classifier = features, nn.AdaptiveAvgPool2d((7, 7)), nn.Sequential()
        for width in 512 * 7 * 7, 4096:
            self.classifier.extend([nn.Linear(width, 4096), nn.ReLU(True), nn.Dropout(dropout)])
        self.classifier.append(nn.Linear(4096, num_classes))
        for module in self.modules() if init_weights else ():
            if isinstance(module, nn.Conv2d):
                nn.init.kaiming_normal_(module.weight, mode="fan_out", nonlinearity="relu")
            elif isinstance(module, nn.Linear):
                nn.init.normal_(module.weight, std=0.01)
            if isinstance(module, nn.Conv2d | nn.Linear) and module.bias is not None:
                nn.init.zeros_(module.bias)

    def forward(self, x: Tensor) -> Tensor:
        return self.classifier(self.avgpool(self.features(x)).flatten(1))


class _Weights(Weights):
    def get_state_dict(self, progress: bool = True) -> dict[str, Tensor]:
        state = super().get_state_dict(progress)
        for theirs, ours in _KEYS.items():
            state[f"{ours}.weight"] = state.pop(f"{theirs}.weight").flatten(1)
            state[f"{ours}.bias"] = state.pop(f"{theirs}.bias")
        return state


class VGG11_Weights(_Weights):
    """From timm/vgg11.tv_in1k."""

    IMAGENET1K_V1 = DEFAULT = "timm/vgg11.tv_in1k"


class VGG11_BN_Weights(_Weights):
    """From timm/vgg11_bn.tv_in1k."""

    IMAGENET1K_V1 = DEFAULT = "timm/vgg11_bn.tv_in1k"


class VGG16_Weights(_Weights):
    """From timm/vgg16.tv_in1k."""

    IMAGENET1K_V1 = DEFAULT = "timm/vgg16.tv_in1k"


class VGG16_BN_Weights(_Weights):
    """From timm/vgg16_bn.tv_in1k."""

    IMAGENET1K_V1 = DEFAULT = "timm/vgg16_bn.tv_in1k"


class VGG19_Weights(_Weights):
    """From timm/vgg19.tv_in1k."""

    IMAGENET1K_V1 = DEFAULT = "timm/vgg19.tv_in1k"


class VGG19_BN_Weights(_Weights):
    """From timm/vgg19_bn.tv_in1k."""

    IMAGENET1K_V1 = DEFAULT = "timm/vgg19_bn.tv_in1k"


def _build(known: type[Weights], counts: Sequence[int], batch_norm: bool, weights: Any, options: dict[str, Any]) -> VGG:
    cfg: list[Any] = [x for width, count in zip((64, 128, 256, 512, 512), counts) for x in (*[width] * count, "M")]
    return known.build(lambda **rest: VGG(make_layers(cfg, batch_norm), **rest), weights, options)


def vgg11(weights: VGG11_Weights | str | None = None, progress: bool = True, **kwargs: Any) -> VGG:
    """VGG-11. `kwargs` go to `VGG`."""
    return _build(VGG11_Weights, [1, 1, 2, 2, 2], False, weights, kwargs)


def vgg11_bn(weights: VGG11_BN_Weights | str | None = None, progress: bool = True, **kwargs: Any) -> VGG:
    """VGG-11 with batch norm. `kwargs` go to `VGG`."""
    return _build(VGG11_BN_Weights, [1, 1, 2, 2, 2], True, weights, kwargs)


def vgg16(weights: VGG16_Weights | str | None = None, progress: bool = True, **kwargs: Any) -> VGG:
    """VGG-16. `kwargs` go to `VGG`."""
    return _build(VGG16_Weights, [2, 2, 3, 3, 3], False, weights, kwargs)


def vgg16_bn(weights: VGG16_BN_Weights | str | None = None, progress: bool = True, **kwargs: Any) -> VGG:
    """VGG-16 with batch norm. `kwargs` go to `VGG`."""
    return _build(VGG16_BN_Weights, [2, 2, 3, 3, 3], True, weights, kwargs)


def vgg19(weights: VGG19_Weights | str | None = None, progress: bool = True, **kwargs: Any) -> VGG:
    """VGG-19. `kwargs` go to `VGG`."""
    return _build(VGG19_Weights, [2, 2, 4, 4, 4], False, weights, kwargs)


def vgg19_bn(weights: VGG19_BN_Weights | str | None = None, progress: bool = True, **kwargs: Any) -> VGG:
    """VGG-19 with batch norm. `kwargs` go to `VGG`."""
    return _build(VGG19_BN_Weights, [2, 2, 4, 4, 4], True, weights, kwargs)
