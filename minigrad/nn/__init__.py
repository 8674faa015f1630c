"""Layers and losses as modules. Each file holds one family, with its `functional` forms beside it."""

from . import functional, init, parallel, parameter, utils
from ._layers.activation import (
    Dropout, Dropout1d, Dropout2d, ELU, GELU, Hardtanh, LeakyReLU, LogSigmoid, LogSoftmax, Mish, PReLU, ReLU, ReLU6,
    SiLU, Sigmoid, Softmax, Softplus, Tanh,
)  # fmt: skip
from ._layers.attention import MultiheadAttention
from ._layers.containers import ModuleDict, ModuleList, ParameterDict, ParameterList, Sequential
from ._layers.conv import Conv1d, Conv2d, ConvTranspose1d, ConvTranspose2d
from ._layers.linear import Embedding, Flatten, Identity, Linear, Unflatten
from ._layers.loss import (
    BCELoss, BCEWithLogitsLoss, CrossEntropyLoss, HuberLoss, KLDivLoss, L1Loss, MSELoss, NLLLoss, SmoothL1Loss,
)  # fmt: skip
from ._module import Module
from ._layers.norm import BatchNorm1d, BatchNorm2d, GroupNorm, InstanceNorm2d, LayerNorm, RMSNorm
from ._layers.pooling import (
    AdaptiveAvgPool1d, AdaptiveAvgPool2d, AdaptiveMaxPool1d, AdaptiveMaxPool2d, AvgPool1d, AvgPool2d, MaxPool1d,
    MaxPool2d,
)  # fmt: skip
from ._layers.rnn import GRU, GRUCell, LSTM, LSTMCell, RNN, RNNCell
from ._layers.resample import PixelShuffle, ReflectionPad2d, Upsample, ZeroPad2d
from ._layers.transformer import (
    Transformer, TransformerDecoder, TransformerDecoderLayer, TransformerEncoder, TransformerEncoderLayer,
)  # fmt: skip
from .parallel import DataParallel
from .parameter import Buffer, Parameter

__all__ = [
    "ELU", "GELU", "GRU", "LSTM", "RNN", "AdaptiveAvgPool1d", "AdaptiveAvgPool2d", "AdaptiveMaxPool1d",
    "AdaptiveMaxPool2d", "AvgPool1d", "AvgPool2d", "BCELoss", "BCEWithLogitsLoss", "BatchNorm1d", "BatchNorm2d",
    "Buffer", "Conv1d", "Conv2d", "ConvTranspose1d", "ConvTranspose2d", "CrossEntropyLoss", "DataParallel", "Dropout",
    "Dropout1d", "Dropout2d", "Embedding", "Flatten", "GRUCell", "GroupNorm", "Hardtanh", "HuberLoss", "Identity",
    "InstanceNorm2d", "KLDivLoss", "L1Loss", "LSTMCell", "LayerNorm", "LeakyReLU", "Linear", "LogSigmoid", "LogSoftmax",
    "MSELoss", "MaxPool1d", "MaxPool2d", "Mish", "Module", "ModuleDict", "ModuleList", "MultiheadAttention", "NLLLoss",
    "PReLU", "Parameter", "ParameterDict", "ParameterList", "PixelShuffle", "RMSNorm", "RNNCell", "ReLU", "ReLU6",
    "ReflectionPad2d", "Sequential", "SiLU", "Sigmoid", "SmoothL1Loss", "Softmax", "Softplus", "Tanh", "Transformer",
    "TransformerDecoder", "TransformerDecoderLayer", "TransformerEncoder", "TransformerEncoderLayer", "Unflatten",
    "Upsample", "ZeroPad2d", "functional", "init", "parallel", "parameter", "utils",
]  # fmt: skip
