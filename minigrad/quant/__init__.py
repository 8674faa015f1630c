"""Integer arithmetic that stands for real numbers: `real = (integer - zero_point) * scale`."""

from ._affine import choose_qparams, dequantize, fake_quantize, matmul, quantize
from ._dynamic import DynamicLinear, quantize_dynamic

__all__ = ["DynamicLinear", "choose_qparams", "dequantize", "fake_quantize", "matmul", "quantize", "quantize_dynamic"]
