"""Residual networks (He et al., 2015). A bottleneck strides in its 3 x 3 convolution."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

from ... import nn
from ..._base.caller import warn
from ..._tensor import Tensor
from .. import transforms
from ._weights import Weights, preparation

__all__ = [
    "BasicBlock", "Bottleneck", "ResNet", "ResNet18_Weights", "ResNet34_Weights", "ResNet50_Weights", "conv1x1",
    "conv3x3", "resnet18", "resnet34", "resnet50",
]  # fmt: skip

_Norm: TypeAlias = Callable[[int], nn.Module] | None


def conv3x3(in_planes: int, out_planes: int, stride: int = 1, groups: int = 1, dilation: int = 1) -> nn.Conv2d:
    """A padded 3 x 3 convolution without a bias."""
    return nn.Conv2d(in_planes, out_planes, 3, stride, dilation, dilation, groups, bias=False)


def conv1x1(in_planes: int, out_planes: int, stride: int = 1) -> nn.Conv2d:
    """A 1 x 1 convolution without a bias."""
    return nn.Conv2d(in_planes, out_planes, 1, stride, bias=False)


class BasicBlock(nn.Module):
    """Two 3 x 3 convolutions beside a shortcut."""

    expansion = 1

    def __init__(
        self, inplanes: int, planes: int, stride: int = 1, downsample: nn.Module | None = None, groups: int = 1,
        base_width: int = 64, dilation: int = 1, norm_layer: _Norm = None,
    ) -> None:  # fmt: skip
        super().__init__()
        if (groups, base_width, dilation) != (1, 64, 1):
            raise ValueError("BasicBlock: groups, base_width and dilation are only for Bottleneck")
        norm = norm_layer or nn.BatchNorm2d
        self.conv1, self.bn1, self.relu = conv3x3(inplanes, planes, stride), norm(planes), nn.ReLU()
        self.conv2, self.bn2 = conv3x3(planes, planes), norm(planes)
        self.downsample, self.stride = downsample, stride

    def forward(self, x: Tensor) -> Tensor:
        branch = self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x)))))
        return self.relu(branch + (x if self.downsample is None else self.downsample(x)))


class Bottleneck(nn.Module):
    """A narrow 3 x 3 convolution between two 1 x 1, beside a shortcut."""

    expansion = 4

    def __init__(
        self, inplanes: int, planes: int, stride: int = 1, downsample: nn.Module | None = None, groups: int = 1,
        base_width: int = 64, dilation: int = 1, norm_layer: _Norm = None,
    ) -> None:  # fmt: skip
        super().__init__()
        norm, width = norm_layer or nn.BatchNorm2d, planes * base_width // 64 * groups
        self.conv1, self.bn1 = conv1x1(inplanes, width), norm(width)
        self.conv2, self.bn2 = conv3x3(width, width, stride, groups, dilation), norm(width)
        self.conv3, self.bn3 = conv1x1(width, planes * self.expansion), norm(planes * self.expansion)
        self.relu, self.downsample, self.stride = nn.ReLU(), downsample, stride

    def forward(self, x: Tensor) -> Tensor:
        narrow = self.relu(self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x))))))
        return self.relu(self.bn3(self.conv3(narrow)) + (x if self.downsample is None else self.downsample(x)))


class ResNet(nn.Module):
    """A stem, four stages with `layers` blocks each, and a linear classifier, `fc`."""

    def __init__(
        self, block: Any, layers: Sequence[int], num_classes: int = 1000, zero_init_residual: bool = False,
        groups: int = 1, width_per_group: int = 64, replace_stride_with_dilation: Sequence[bool] | None = None,
        norm_layer: _Norm = None,
    ) -> None:  # fmt: skip
        super().__init__()
        if len(dilated := replace_stride_with_dilation or [False] * 3) != 3:
            raise ValueError(f"ResNet: replace_stride_with_dilation needs a flag for each of 3 stages, got {dilated}")
        self._norm_layer = norm_layer or nn.BatchNorm2d
        self.inplanes, self.dilation, self.groups, self.base_width = 64, 1, groups, width_per_group
        self.conv1, self.bn1 = nn.Conv2d(3, 64, 7, stride=2, padding=3, bias=False), self._norm_layer(64)
        self.relu, self.maxpool = nn.ReLU(), nn.MaxPool2d(3, stride=2, padding=1)
        self.layer1 = self._make_layer(block, 64, layers[0])
        self.layer2, self.layer3, self.layer4 = (
            self._make_layer(block, 128 << stage, layers[stage + 1], 2, dilated[stage]) for stage in range(3)
        )
        self.avgpool, self.fc = nn.AdaptiveAvgPool2d((1, 1)), nn.Linear(self.inplanes, num_classes)
        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                nn.init.kaiming_normal_(module.weight, mode="fan_out", nonlinearity="relu")
            elif zero_init_residual and isinstance(module, BasicBlock | Bottleneck):
                last: Any = module.bn3 if isinstance(module, Bottleneck) else module.bn2
                if last.weight is not None:
                    nn.init.zeros_(last.weight)

    def _make_layer(self, block: Any, planes: int, blocks: int, stride: int = 1, dilate: bool = False) -> nn.Sequential:
        """One stage. Subclasses call it by this name."""
        stage, width, dilation = nn.Sequential(), planes * block.expansion, self.dilation
        if dilate:
            self.dilation, stride = dilation * stride, 1
        for _ in range(blocks):
            shortcut = None
            if (stride, self.inplanes) != (1, width):
                shortcut = nn.Sequential(conv1x1(self.inplanes, width, stride), self._norm_layer(width))
            stage.append(
                block(self.inplanes, planes, stride, shortcut, self.groups, self.base_width, dilation, self._norm_layer)
            )
            self.inplanes, stride, dilation = width, 1, self.dilation
        return stage

    def forward(self, x: Tensor) -> Tensor:
        x = self.maxpool(self.relu(self.bn1(self.conv1(x))))
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        return self.fc(self.avgpool(x).flatten(1))


class _Weights(Weights):
    """timm's "A1" weights for ImageNet. torchvision's names for its own weights give these too, with a warning."""

    def get_state_dict(self, progress: bool = True) -> dict[str, Tensor]:
        if self.name != "DEFAULT":
            warn(f"{self} stands for {self.repository}: timm's weights, whose outputs differ from torchvision's")
        return super().get_state_dict(progress)

    def transforms(self) -> transforms.Compose:
        return preparation(transforms.Resize(235, "bicubic"))


class ResNet18_Weights(_Weights):
    """All are timm/resnet18.a1_in1k."""

    DEFAULT, IMAGENET1K_V1 = "timm/resnet18.a1_in1k", 1


class ResNet34_Weights(_Weights):
    """All are timm/resnet34.a1_in1k."""

    DEFAULT, IMAGENET1K_V1 = "timm/resnet34.a1_in1k", 1


class ResNet50_Weights(_Weights):
    """All are timm/resnet50.a1_in1k."""

    DEFAULT, IMAGENET1K_V1, IMAGENET1K_V2 = "timm/resnet50.a1_in1k", 1, 2


def resnet18(weights: ResNet18_Weights | str | None = None, progress: bool = True, **kwargs: Any) -> ResNet:
    """ResNet-18. `weights="DEFAULT"` loads timm/resnet18.a1_in1k from huggingface.co. `kwargs` go to `ResNet`."""
    return ResNet18_Weights.build(partial(ResNet, BasicBlock, [2, 2, 2, 2]), weights, kwargs)


def resnet34(weights: ResNet34_Weights | str | None = None, progress: bool = True, **kwargs: Any) -> ResNet:
    """ResNet-34. `weights="DEFAULT"` loads timm/resnet34.a1_in1k."""
    return ResNet34_Weights.build(partial(ResNet, BasicBlock, [3, 4, 6, 3]), weights, kwargs)


def resnet50(weights: ResNet50_Weights | str | None = None, progress: bool = True, **kwargs: Any) -> ResNet:
    """ResNet-50. `weights="DEFAULT"` loads timm/resnet50.a1_in1k."""
    return ResNet50_Weights.build(partial(ResNet, Bottleneck, [3, 4, 6, 3]), weights, kwargs)
