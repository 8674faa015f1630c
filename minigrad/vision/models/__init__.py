"""ResNets and VGGs with torchvision's layers and keys, and pretrained weights from timm's repositories."""

import typing as _typing

from ..._base.unknown import refuse_unknown as _refuse_unknown
from .resnet import ResNet, ResNet18_Weights, ResNet34_Weights, ResNet50_Weights, resnet18, resnet34, resnet50
from .vgg import (
    VGG, VGG11_BN_Weights, VGG11_Weights, VGG16_BN_Weights, VGG16_Weights, VGG19_BN_Weights, VGG19_Weights, vgg11,
    vgg11_bn, vgg16, vgg16_bn, vgg19, vgg19_bn,
)  # fmt: skip

__all__ = [
    "VGG", "ResNet", "ResNet18_Weights", "ResNet34_Weights", "ResNet50_Weights", "VGG11_BN_Weights", "VGG11_Weights",
    "VGG16_BN_Weights", "VGG16_Weights", "VGG19_BN_Weights", "VGG19_Weights", "resnet18", "resnet34", "resnet50",
    "vgg11", "vgg11_bn", "vgg16", "vgg16_bn", "vgg19", "vgg19_bn",
]  # fmt: skip

if not _typing.TYPE_CHECKING:
    __getattr__ = _refuse_unknown(__name__)
