"""Changes that are drawn from one list: RandAugment (Cubuk et al.) and TrivialAugment (Müller et al.)."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from . import functional as F
from ._convert import Picture, is_pillow, white
from ._geometry import NEAREST, Fill, Interpolation, InterpolationMode
from ._transform import Params, Transform, below


class _Strongest(NamedTuple):
    slope: float  # of a shear
    right: float
    down: float
    degrees: float
    factor: float  # how far from 1
    bits: int  # how many are dropped


_CHANGES = 14


def _change(img: Picture, which: int, strength: float, most: _Strongest, **options: Any) -> Picture:
    """One of the changes, with a strength from -1 to 1. `options` are for those that move pixels."""
    shear, factor = math.degrees(math.atan(most.slope * strength)), 1 + most.factor * strength
    top = 255 if is_pillow("RandAugment", img) else white(img.dtype)
    changes = [
        lambda: img,
        lambda: F.affine(img, 0, (0, 0), 1, (shear, 0), center=(0, 0), **options),
        lambda: F.affine(img, 0, (0, 0), 1, (0, shear), center=(0, 0), **options),
        lambda: F.affine(img, 0, (int(most.right * strength), 0), 1, 0, **options),
        lambda: F.affine(img, 0, (0, int(most.down * strength)), 1, 0, **options),
        lambda: F.rotate(img, most.degrees * strength, **options),
        lambda: F.adjust_brightness(img, factor),
        lambda: F.adjust_saturation(img, factor),
        lambda: F.adjust_contrast(img, factor),
        lambda: F.adjust_sharpness(img, factor),
        lambda: F.posterize(img, 8 - round(most.bits * abs(strength))),
        lambda: F.solarize(img, top * (1 - abs(strength))),
        lambda: F.autocontrast(img),
        lambda: F.equalize(img),
    ]
    return changes[which]()


class TrivialAugmentWide(Transform):
    """One random change of a random strength, to a PIL image or a uint8 tensor."""

    def __init__(
        self, num_magnitude_bins: int = 31, interpolation: Interpolation = NEAREST, fill: Fill = None
    ) -> None:  # fmt: skip
        super().__init__()
        self.num_magnitude_bins, self.fill = num_magnitude_bins, fill
        self.interpolation = InterpolationMode(interpolation)

    def make_params(self, flat_inputs: list[Any]) -> Params:
        return {
            "changes": [self._drawn(below(self.num_magnitude_bins))],
            "most": _Strongest(0.99, 32, 32, 135, 0.99, 6),
        }

    def _drawn(self, magnitude: int) -> tuple[int, float]:
        return below(_CHANGES), (-1) ** below(2) * magnitude / max(self.num_magnitude_bins - 1, 1)

    def transform(self, inpt: Picture, params: Params) -> Any:
        for which, strength in params["changes"]:
            inpt = _change(inpt, which, strength, params["most"], interpolation=self.interpolation, fill=self.fill)
        return inpt


class RandAugment(TrivialAugmentWide):
    """`num_ops` random changes of one strength, to a PIL image or a uint8 tensor."""

    def __init__(
        self, num_ops: int = 2, magnitude: int = 9, num_magnitude_bins: int = 31,
        interpolation: Interpolation = NEAREST, fill: Fill = None,
    ) -> None:  # fmt: skip
        super().__init__(num_magnitude_bins, interpolation, fill)
        if not 0 <= magnitude < num_magnitude_bins:
            raise ValueError(f"RandAugment: magnitude must be from 0 to {num_magnitude_bins - 1}, got {magnitude}")
        self.num_ops, self.magnitude = num_ops, magnitude

    def make_params(self, flat_inputs: list[Any]) -> Params:
        right, down = (side * 150 / 331 for side in F.get_image_size(flat_inputs[0]))
        changes = [self._drawn(self.magnitude) for _ in range(self.num_ops)]
        return {"changes": changes, "most": _Strongest(0.3, right, down, 30, 0.9, 4)}
