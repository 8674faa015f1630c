"""Every layer has PyTorch's arguments, keys, repr, initial spread, values, gradients and buffers."""

import inspect
import operator

import numpy as np
import pytest
import torch

import minigrad as mg

from ..support.helpers import assert_close, host, noise
from ..support.op_table.opinfo import S, X, arguments

IMAGES, LINES, ROWS, STEPS = S(X(2, 4, 5, 6)), S(X(2, 4, 7)), S(X(3, 4)), S(X(5, 2, 4))
PAIR, CHANCES = S(X(3, 4), X(3, 4)), S(X(3, 4, low=0.1, high=0.9), X(3, 4, low=0.1, high=0.9))
LABELLED, WEIGHTS = S(X(3, 4), np.array([1, 3, 0])), X(4, low=0.5, grad=False)
FUTURE, PADDING = np.triu(np.ones((3, 3), bool), 1), np.array([[False, False, True], [False, False, False]])
SEQUENCE, VOLUMES = X(3, 2, 4), S(X(2, 2, 3, 4, 5))
BY_AXES, SIGNS, TRIPLET = [(1, LINES), (2, IMAGES), (3, VOLUMES)], np.array([1, -1, -1]), S(*PAIR.args, X(3, 4))

# The name, the constructor's arguments, and those of a call.
LAYERS = [
    *[(name, S(), ROWS) for name in ("Identity", "ReLU", "ReLU6", "SiLU", "Mish", "Sigmoid", "LogSigmoid", "Tanh")],
    ("GELU", S("tanh"), ROWS), ("LeakyReLU", S(0.2), ROWS), ("ELU", S(0.5), ROWS), ("Hardtanh", S(-0.5, 1.0), ROWS),
    ("PReLU", S(4, 0.1), IMAGES), ("Softplus", S(2, 1), ROWS), ("Softmax", S(1), IMAGES), ("LogSoftmax", S(-1), ROWS),
    ("Dropout", S(1.0), ROWS), ("Dropout1d", S(1.0), LINES), ("Dropout2d", S(1.0), IMAGES),
    ("Flatten", S(), IMAGES), ("Unflatten", S(1, (2, -1)), IMAGES),
    ("Bilinear", S(4, 4, 2), PAIR), ("EmbeddingBag", S(5, 3), S(np.array([[4, 1], [1, 0]]))),
    ("Linear", S(4, 3), STEPS), ("Linear", S(4, 3, False), ROWS),
    ("Embedding", S(5, 3, -1), S(np.array([[4, 1], [1, 0]]))),
    ("Embedding", S(5, 3, max_norm=1.0, norm_type=1.0), S(np.array([2, 1, 2]))),
    ("Conv1d", S(4, 2, 4, padding="same", padding_mode="circular"), LINES), ("Conv1d", S(3, 2, 2, 2, 1), ROWS),
    ("Conv2d", S(4, 6, (2, 3), (2, 1), (1, 2), (1, 2), 2, False), IMAGES),
    ("Conv2d", S(4, 2, (2, 3), padding="same", padding_mode="reflect"), IMAGES),
    ("Conv2d", S(2, 2, 3, padding=(2, 1), padding_mode="replicate"), LINES),
    ("ConvTranspose1d", S(4, 2, 3, 2, 1, 1), LINES), ("ConvTranspose2d", S(4, 6, 3, 2, 1, (1, 0), 2, False, 2), IMAGES),
    ("ConvTranspose2d", S(4, 1, 2, 3), S(X(4, 2, 2), output_size=(6, 7))),
    ("MaxPool1d", S(3, 2, 1, 1, True, True), LINES), ("MaxPool2d", S((2, 3), ceil_mode=True), IMAGES),
    ("AvgPool1d", S(2, None, 1, False, False), LINES), ("AvgPool2d", S(3, 2, 1, True), IMAGES),
    ("AdaptiveAvgPool1d", S(3), LINES), ("AdaptiveAvgPool2d", S((None, 4)), IMAGES),
    ("AdaptiveMaxPool1d", S(3), LINES), ("AdaptiveMaxPool2d", S((2, 4), True), IMAGES),
    ("Upsample", S(scale_factor=1.1, mode="linear"), LINES),
    ("Upsample", S(scale_factor=2), IMAGES), ("Upsample", S((7, 4), mode="bicubic", align_corners=True), IMAGES),
    ("BatchNorm1d", S(4), ROWS), ("BatchNorm1d", S(4, momentum=None, affine=False), LINES),
    ("BatchNorm2d", S(4, 0.1, 0.3), IMAGES), ("BatchNorm2d", S(4, track_running_stats=False, bias=False), IMAGES),
    ("LayerNorm", S(4), ROWS), ("LayerNorm", S([5, 6], bias=False), IMAGES), ("LayerNorm", S(7, 0.1, False), LINES),
    ("GroupNorm", S(2, 4), IMAGES), ("RMSNorm", S(4), ROWS), ("RMSNorm", S((4, 7), 0.1, False), LINES),
    ("InstanceNorm2d", S(4, affine=True), IMAGES), ("InstanceNorm2d", S(2, 0.1), LINES), ("PixelShuffle", S(2), IMAGES),
    ("ZeroPad2d", S((1, 0, 2, -1)), IMAGES), ("ReflectionPad2d", S(2), LINES), ("PixelShuffle", S(1), LINES),
    ("RNNCell", S(4, 3, False, "relu"), ROWS), ("GRUCell", S(4, 3), S(X(4), X(3))),
    ("LSTMCell", S(4, 3), S(X(2, 4), (X(2, 3), X(2, 3)))),
    ("RNN", S(4, 3, 2, "relu", bidirectional=True), STEPS), ("RNN", S(4, 3), S(X(5, 4), X(1, 3))),
    ("GRU", S(4, 3, 2, True, True, 0, True), S(X(2, 5, 4), X(4, 2, 3))), ("GRU", S(4, 3, bias=False), ROWS),
    ("LSTM", S(4, 3, 2, batch_first=True, bidirectional=True), STEPS),
    ("LSTM", S(4, 3, 2, proj_size=2), S(X(5, 4), (X(2, 2), X(2, 3)))),
    ("MultiheadAttention", S(4, 2), S(SEQUENCE, SEQUENCE, SEQUENCE, PADDING, attn_mask=FUTURE)),
    ("MultiheadAttention", S(4, 2), S(X(2, 4), X(3, 4), X(3, 4), X(3), True, X(2, 2, 3), False)),
    ("MultiheadAttention", S(4, 2, 0, False, True, True, 3, 5, True), S(X(2, 1, 4), X(2, 3, 3), X(2, 3, 5), PADDING)),
    ("TransformerEncoderLayer", S(4, 2, 6, 0.0, "gelu", norm_first=True), S(SEQUENCE, FUTURE, is_causal=True)),
    ("TransformerDecoderLayer", S(4, 2, 6, 0.0, bias=False), S(SEQUENCE, X(3, 2, 4), FUTURE, None, PADDING, PADDING)),
    ("Transformer", S(4, 2, 2, 2, 6, 0.0), S(X(3, 2, 4), SEQUENCE, None, FUTURE, None, PADDING, None, PADDING)),
    ("CrossEntropyLoss", S(WEIGHTS, ignore_index=3, label_smoothing=0.1), LABELLED), ("CrossEntropyLoss", S(), CHANCES),
    ("NLLLoss", S(WEIGHTS, ignore_index=0, reduction="sum"), LABELLED), ("MSELoss", S(reduction="none"), PAIR),
    ("L1Loss", S(), PAIR), ("SmoothL1Loss", S(beta=0.5), PAIR), ("HuberLoss", S("sum", 2.0), PAIR),
    ("BCELoss", S(WEIGHTS), CHANCES), ("BCEWithLogitsLoss", S(WEIGHTS, pos_weight=WEIGHTS), CHANCES),
    *[(name, S(), ROWS) for name in ("SELU", "Hardswish", "Softsign", "Tanhshrink", "GLU")],
    ("Hardsigmoid", S(), S(X(3, low=3.1, high=5))),  # on its slope, PyTorch has 1 / 6 in float32
    ("CELU", S(0.5), ROWS), ("RReLU", S(0.2, 0.2), ROWS), ("Threshold", S(0.1, 3), ROWS), ("Hardshrink", S(1), ROWS),
    ("Softshrink", S(), ROWS), ("Softmin", S(0), ROWS), ("Softmax2d", S(), IMAGES), ("Dropout3d", S(1.0), VOLUMES),
    ("AlphaDropout", S(1.0), ROWS), ("FeatureAlphaDropout", S(1.0), IMAGES), ("LocalResponseNorm", S(2, 0.5), IMAGES),
    ("Conv3d", S(2, 4, (2, 3, 1), (2, 1, 1), 1, groups=2, padding_mode="circular"), VOLUMES),
    ("ConvTranspose3d", S(2, 4, 2, 2, (1, 0, 1), 1, 2), VOLUMES), ("Unfold", S(2, 2, 1, (1, 2)), IMAGES),
    ("Fold", S((2, 8), 2), LINES), ("MaxPool3d", S(3, 2, 1, 1, True, True), VOLUMES), ("AvgPool3d", S(2, 1), VOLUMES),
    ("AdaptiveAvgPool3d", S((2, None, 3)), VOLUMES), ("AdaptiveMaxPool3d", S(2, True), VOLUMES),
    *[(f"MaxUnpool{n}d", S(2), S(X(*[1] * n, 2), np.array([1, 2]).reshape(*[1] * n, 2))) for n in (1, 2, 3)],
    *[(f"LPPool{n}d", S(2, 2, ceil_mode=True), x) for n, x in BY_AXES],
    *[(f"{kind}Pad{n}d", S(2), x) for kind in ("Zero", "Reflection", "Replication", "Circular") for n, x in BY_AXES],
    *[(f"ConstantPad{n}d", S(1, 2.5), x) for n, x in BY_AXES],
    *[(f"InstanceNorm{n}d", S(x.args[0].shape[1], 0.1, 0.3, True, True), x) for n, x in BY_AXES],
    ("BatchNorm3d", S(2), VOLUMES), ("SyncBatchNorm", S(4), LINES),
    ("PixelUnshuffle", S(2), S(X(1, 2, 4))), ("ChannelShuffle", S(2), IMAGES),
    ("UpsamplingNearest2d", S(7), IMAGES), ("UpsamplingBilinear2d", S(scale_factor=1.5), IMAGES),
    ("CosineSimilarity", S(0), PAIR), ("PairwiseDistance", S(3, 0.1, True), PAIR),
    ("PoissonNLLLoss", S(full=True), S(X(4), np.arange(4))), ("SoftMarginLoss", S(reduction="sum"), S(X(3), SIGNS)),
    ("GaussianNLLLoss", S(full=True, eps=0.7), S(*PAIR.args, X(3, low=0.1))),
    ("MarginRankingLoss", S(0.5), S(X(3), X(3), SIGNS)), ("HingeEmbeddingLoss", S(0.5), S(X(3), SIGNS)),
    ("CosineEmbeddingLoss", S(-0.9), S(*PAIR.args, SIGNS)), ("MultiLabelSoftMarginLoss", S(WEIGHTS), CHANCES),
    ("MultiMarginLoss", S(2, 0.5, WEIGHTS), LABELLED), ("MultiLabelMarginLoss", S(), S(X(3), np.array([2, -1, 0]))),
    ("TripletMarginLoss", S(2, 1, swap=True), TRIPLET), ("TripletMarginWithDistanceLoss", S(margin=2), TRIPLET),
    ("CTCLoss", S(3, zero_infinity=True), S(X(5, 2, 4), np.array([1, 1, 0, 2, 2]), (5, 2), (3, 2))),
    ("KLDivLoss", S(reduction="batchmean"), CHANCES), ("KLDivLoss", S(reduction="sum", log_target=True), PAIR),
]  # fmt: skip


def built(framework, name, settings):
    args, kwargs, _ = arguments(framework, settings, "float64")
    return getattr(framework.nn, name)(*args, **kwargs).double()


def flat(value):
    return [x for part in value for x in flat(part)] if isinstance(value, tuple) else [value]


def outcome(framework, layer, call):
    args, kwargs, tensors = arguments(framework, call, "float64", grad=True)
    outs = flat(layer(*args, **kwargs))
    loss = sum((out * framework.tensor(noise(*out.shape))).sum() for out in outs)
    leaves = [x for x in (*tensors, *layer.parameters()) if x.requires_grad]
    return [*outs, *framework.autograd.grad(loss, leaves), *layer.state_dict().values()]


@pytest.mark.parametrize(("name", "settings", "call"), LAYERS, ids=[name for name, _, _ in LAYERS])
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_layer_matches_pytorch(name, settings, call):
    ours, theirs = built(mg, name, settings), built(torch, name, settings)
    assert repr(ours) == repr(theirs).replace("NonDynamicallyQuantizable", "")
    assert list(ours.state_dict()) == list(theirs.state_dict())
    assert list(dict(ours.named_parameters())) == list(dict(theirs.named_parameters()))
    for i, parameter in enumerate(theirs.parameters()):
        parameter.data = torch.tensor(noise(*parameter.shape, seed=i) / 2)
    ours.load_state_dict({key: mg.tensor(host(value)) for key, value in theirs.state_dict().items()})
    for training in True, True, False:
        found = outcome(mg, ours.train(training), call), outcome(torch, theirs.train(training), call)
        for got, want in zip(*found, strict=True):
            assert host(got).dtype == host(want).dtype
            assert_close(got, want, 1e-9)


def test_every_layer_is_compared():
    containers = {"Module", "Sequential", "ModuleList", "ModuleDict", "ParameterList", "ParameterDict", "DataParallel"}
    inside_transformer = {"TransformerEncoder", "TransformerDecoder"}
    layers = {name for name in mg.nn.__all__ if name[0].isupper()} - {"Parameter", "Buffer"}
    layers -= {"UninitializedParameter", "UninitializedBuffer", "RNNBase", "RNNCellBase"}
    assert layers == {name for name, _, _ in LAYERS + LAZY} | containers | inside_transformer


LAZY = [
    ("LazyLinear", S(3), LINES),
    *[(f"Lazy{kind}{n}d", S(4, 2, groups=2), x) for kind in ("Conv", "ConvTranspose") for n, x in BY_AXES],
    *[(f"Lazy{kind}Norm{n}d", S(), x) for kind in ("Batch", "Instance") for n, x in BY_AXES],
]


@pytest.mark.parametrize(("name", "settings", "call"), LAZY, ids=[name for name, _, _ in LAZY])
def test_lazy_layer_becomes_what_pytorchs_does(name, settings, call):
    def story(framework):
        layer = built(framework, name, settings)
        before = repr(layer), [(key, type(x).__name__) for key, x in layer.state_dict().items()]
        out = layer(*arguments(framework, call, "float64")[0])
        return before, repr(layer), out.shape, [(x.shape, x.element_size()) for x in layer.state_dict().values()]

    assert story(mg) == story(torch)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("Linear", S(50, 600)), ("Embedding", S(100, 50, 3)), ("Conv1d", S(4, 600, 3, groups=2)),
        ("Conv2d", S(3, 600, (2, 3))), ("ConvTranspose2d", S(4, 600, 2, groups=2)), ("PReLU", S(3)),
        ("BatchNorm2d", S(3)), ("LayerNorm", S(3)), ("GroupNorm", S(1, 3)), ("RMSNorm", S(3)), ("GRUCell", S(5, 200)),
        ("LSTM", S(5, 150, 2, proj_size=9)), ("MultiheadAttention", S(600, 2, add_bias_kv=True, kdim=5)),
        ("Transformer", S(600, 2, 1, 0, 600)),
    ],
)  # fmt: skip
def test_initial_values_have_pytorchs_distribution(name, settings):
    torch.manual_seed(0)
    for got, want in zip(*[built(framework, name, settings).state_dict().values() for framework in (mg, torch)]):
        got, want = (np.quantile(host(x), np.linspace(0.05, 0.95, 7)) for x in (got, want))
        assert abs(got - want).max() <= 0.1 * np.ptp(want)  # six standard errors for the smallest of them


def defaults(function):
    parameters = inspect.signature(function).parameters.values()
    one_sided = {"out", "min_value", "max_value", "_batch_first"}
    return [(p.name, getattr(p.default, "__name__", p.default)) for p in parameters if p.name not in one_sided]


@pytest.mark.parametrize("path", ["nn", "nn.functional", "nn.init", "nn.utils", "nn.utils.rnn"])
def test_signatures_match_pytorch(path):
    ours, theirs = (operator.attrgetter(path)(framework) for framework in (mg, torch))
    compared, wrong = 0, []
    for name in set(ours.__all__) - {"PackedSequence", "RNNBase"}:
        pairs = [(getattr(ours, name), getattr(theirs, name))]
        if getattr(pairs[0][0], "forward", mg.nn.Module.forward) is not mg.nn.Module.forward:
            pairs.append(tuple(layer.forward for layer in pairs[0]))
        for got, want in pairs:
            if inspect.isbuiltin(want) or inspect.ismodule(want) or "args" in dict(defaults(want)):
                continue  # PyTorch does not say
            compared += 1
            if defaults(got) != defaults(want):
                wrong.append((name, defaults(got), defaults(want)))
    assert compared and not wrong


def test_packed_sequences_match_pytorch():
    found = []
    for framework in mg, torch:
        rnn, x = framework.nn.utils.rnn, framework.tensor(noise(3, 4, 2))
        packed = rnn.pack_padded_sequence(x, [1, 4, 2], batch_first=True, enforce_sorted=False)
        found.append([*packed, *rnn.pad_packed_sequence(packed, padding_value=3)])
    for got, want in zip(*found, strict=True):
        assert_close(got, want, 0)
