"""The methods of `_kernels.Kernels` on a GPU."""

from .attention import Attention
from .conv import Convolution
from .layers import Layers
from .linear import Linear
from .losses import Losses
from .recurrent import Recurrent
from .updates import Updates


class CudaKernels(Attention, Convolution, Layers, Linear, Losses, Recurrent, Updates):
    """All of them, for one floating-point dtype."""
