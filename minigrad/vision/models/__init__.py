"""ResNets with torchvision's layers and keys, and timm's pretrained weights."""

import typing as _typing

from ..._base.unknown import refuse_unknown as _refuse_unknown
from .resnet import ResNet, ResNet18_Weights, ResNet34_Weights, ResNet50_Weights, resnet18, resnet34, resnet50

__all__ = ["ResNet", "ResNet18_Weights", "ResNet34_Weights", "ResNet50_Weights", "resnet18", "resnet34", "resnet50"]

if not _typing.TYPE_CHECKING:
    __getattr__ = _refuse_unknown(__name__)
