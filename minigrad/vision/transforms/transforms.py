"""The transform classes, under the path by which some scripts import them."""

# ruff: noqa: I001
from ._fixed import (
    CenterCrop, ConvertImageDtype, FiveCrop, Grayscale, Normalize, Pad, PILToTensor, Resize, TenCrop, ToPILImage,
    ToTensor,
)  # fmt: skip
from ._geometry import InterpolationMode
from ._policies import RandAugment, TrivialAugmentWide
from ._random import (
    ColorJitter, GaussianBlur, RandomAdjustSharpness, RandomAffine, RandomAutocontrast, RandomCrop, RandomEqualize,
    RandomErasing, RandomGrayscale, RandomHorizontalFlip, RandomInvert, RandomPerspective, RandomPosterize,
    RandomResizedCrop, RandomRotation, RandomSolarize, RandomVerticalFlip,
)  # fmt: skip
from ._transform import Compose, Lambda, RandomApply, RandomChoice, RandomOrder

__all__ = [
    "CenterCrop", "ColorJitter", "Compose", "ConvertImageDtype", "FiveCrop", "GaussianBlur", "Grayscale",
    "InterpolationMode", "Lambda", "Normalize", "PILToTensor", "Pad", "RandAugment", "RandomAdjustSharpness",
    "RandomAffine", "RandomApply", "RandomAutocontrast", "RandomChoice", "RandomCrop", "RandomEqualize",
    "RandomErasing", "RandomGrayscale", "RandomHorizontalFlip", "RandomInvert", "RandomOrder", "RandomPerspective",
    "RandomPosterize", "RandomResizedCrop", "RandomRotation", "RandomSolarize", "RandomVerticalFlip", "Resize",
    "TenCrop", "ToPILImage", "ToTensor", "TrivialAugmentWide",
]  # fmt: skip
