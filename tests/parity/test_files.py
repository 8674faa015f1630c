"""Files that PyTorch wrote open in minigrad, and the other way round."""

import io
import warnings
from collections import Counter, OrderedDict

import numpy as np
import pytest
import safetensors.torch
import torch

import minigrad as mg

from ..support.files import DTYPES, assert_same, saved
from ..support.helpers import assert_close, assert_equal, host, noise
from ..support.objects import settings

LEGACY = {"_use_new_zipfile_serialization": False}
FORMATS = pytest.mark.parametrize("options", [{}, LEGACY, {"pickle_protocol": 5}], ids=["zip", "legacy", "protocol 5"])


def through_pytorch(obj, **options):
    torch.save(obj, file := io.BytesIO(), **options)
    return mg.load(io.BytesIO(file.getvalue()))


def in_pytorch(obj, **options):
    return torch.load(io.BytesIO(saved(obj)), map_location="cpu", **options)


def tied_model(library):
    nn = library.nn
    model = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Tanh(), nn.Linear(4, 4))
    model[3].weight = model[0].weight
    model(library.tensor(noise(8, 4)).float())
    return model.eval()


def assert_same_function(ours, theirs):
    assert_close(ours(mg.tensor(noise(3, 4)).float()), theirs(torch.tensor(noise(3, 4)).float()), 1e-5)


def test_our_tied_state_dict_loads_strictly_in_pytorch(tmp_path):
    ours, theirs = tied_model(mg), tied_model(torch)
    mg.save(ours.state_dict(), tmp_path / "model.safetensors")
    theirs.load_state_dict(safetensors.torch.load_file(tmp_path / "model.safetensors"))
    assert_same_function(ours, theirs)


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_their_tied_state_dict_loads_strictly_here(protocol):
    ours, theirs = tied_model(mg), tied_model(torch)
    state = through_pytorch(theirs.state_dict(), pickle_protocol=protocol)
    assert type(state) is OrderedDict and list(state) == list(theirs.state_dict())
    ours.load_state_dict(state)
    assert_same_function(ours, theirs)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_dtype_and_layout_in_both_directions(dtype, tmp_path):
    x = torch.arange(24).reshape(4, 6).to(getattr(torch, str(dtype).split(".")[1]))
    views = dict(zip("abcdef", [x, x.T, x[1::2, 2:], x[3, 5], x[4:], x[1].expand(3, 6)]))
    loaded = through_pytorch(views)
    mg.save(loaded, tmp_path / "ours.safetensors")
    back = safetensors.torch.load_file(tmp_path / "ours.safetensors")
    plain = mg.load(io.BytesIO(safetensors.torch.save(back)))
    for name, view in views.items():
        assert loaded[name].dtype is plain[name].dtype is dtype and back[name].dtype is view.dtype
        for got in loaded, back, plain, in_pytorch(loaded), through_pytorch(views, **LEGACY):
            assert_same(host(got[name]), host(view))


def test_views_of_one_storage_share_memory_and_a_version():
    weight = torch.nn.Parameter(torch.ones(2, 3))
    parameter, row = through_pytorch([weight, weight.detach()[1]])
    assert isinstance(parameter, mg.nn.Parameter) and parameter.requires_grad and not row.requires_grad
    loss = (parameter * parameter).sum()
    row.zero_()
    assert_equal(parameter, [[1, 1, 1], [0, 0, 0]])
    with pytest.raises(mg.GradientError, match="modified"):
        loss.backward()


@pytest.mark.parametrize("protocol", [2, 4])
def test_plain_data(protocol):
    def data(library):
        kinds = [library.float16, library.Size([2]), library.device("cuda:1"), library.device("cpu")]
        return {0: [None, True, -1, 2**70, 0.5, "é", b"\xff", b""], (1, 2): {3}, "c": Counter([4, 4]), "k": kinds}

    assert_same(through_pytorch(data(torch), pickle_protocol=protocol), data(mg))
    assert_same(in_pytorch(data(mg)), data(torch))


def test_training_goes_on_from_a_pytorch_checkpoint():
    def step(library, model, optimizer):
        optimizer.zero_grad()
        model(library.tensor(noise(8, 4)).float()).square().mean().backward()
        optimizer.step()

    ours, theirs = tied_model(mg), tied_model(torch)
    our_adam, their_adam = mg.optim.Adam(ours.parameters()), torch.optim.Adam(theirs.parameters(), lr=0.1)
    step(torch, theirs, their_adam)
    state = through_pytorch({"model": theirs.state_dict(), "optimizer": their_adam.state_dict()})
    ours.load_state_dict(state["model"])
    our_adam.load_state_dict(state["optimizer"])
    step(mg, ours, our_adam)
    step(torch, theirs, their_adam)
    assert_same_function(ours, theirs)


def test_our_checkpoint_opens_with_pytorchs_defaults_and_mapped_into_memory(tmp_path):
    ours, theirs = tied_model(mg).cpu(), tied_model(torch)
    optimizer = mg.optim.Adam(ours.parameters())
    ours(mg.ones(2, 4, device="cpu")).sum().backward()
    optimizer.step()
    state = {"model": ours.state_dict(), "optimizer": optimizer.state_dict(), "row": ours[0].weight.detach()[1]}
    mg.save(state, tmp_path / "model.pt")
    for mmap in False, True:
        loaded = torch.load(tmp_path / "model.pt", mmap=mmap)
        theirs.load_state_dict(loaded["model"])
        torch.optim.Adam(theirs.parameters()).load_state_dict(loaded["optimizer"])
        assert_same_function(ours.to(mg.get_default_device()), theirs)
        assert loaded["model"]["0.bias"].data_ptr() % 64 == 0
        assert loaded["row"].data_ptr() == loaded["model"]["3.weight"][1].data_ptr()


@FORMATS
@pytest.mark.filterwarnings("error")
def test_settings_of_every_kind_in_both_directions(options):
    assert_same(through_pytorch(settings(), **options), settings())
    assert_same(in_pytorch(settings(), weights_only=False), settings())


def test_a_large_array_opens_in_pytorch():
    assert_same(in_pytorch(array := noise(400, 400).T, weights_only=False), array)


def test_a_file_without_checksums(request):
    torch.serialization.set_crc32_options(False)
    request.addfinalizer(lambda: torch.serialization.set_crc32_options(True))
    assert through_pytorch(torch.arange(3)).tolist() == [0, 1, 2]


def test_tensors_with_attributes_in_both_directions():
    def tensors(library):
        made = (
            library.nn.Parameter(library.ones(2)),
            library.ones(2),
            library.nn.Buffer(library.ones(2), persistent=False),
        )
        for x in made:
            x.note = [1]
        return made

    for library, loaded in (mg, through_pytorch(tensors(torch))), (torch, in_pytorch(tensors(mg))):
        assert [(x.note, x.tolist(), x.requires_grad) for x in loaded] == [([1], [1, 1], i == 0) for i in range(3)]
        holder = library.nn.Module()
        holder.a, holder.b, holder.c = loaded
        assert list(holder.state_dict()) == ["a"] and list(dict(holder.named_buffers())) == ["c"]


def test_values_that_are_pytorchs_alone():
    values = [torch.device("mps"), torch.device("xpu:1"), torch.__version__, torch.relu, torch.nn.functional.gelu]
    assert through_pytorch(values) == [
        mg.device("mps"), mg.device("xpu:1"), str(torch.__version__), mg.relu, mg.nn.functional.gelu,
    ]  # fmt: skip
    x = torch.arange(6).view(2, 3).to(torch.uint16).T
    assert_same(through_pytorch(x), x.numpy())


@pytest.mark.parametrize(("make", "name"), [
    (lambda: torch.eye(2).to_sparse_csc(), "_rebuild_sparse_tensor"),
    (lambda: torch.ones(1, device="meta"), "_rebuild_meta_tensor_no_storage"),
    (lambda: torch.ones(1).to(torch.float8_e5m2), "_rebuild_tensor_v3"),
    (lambda: torch.quantize_per_tensor(torch.ones(1), 0.1, 0, torch.qint8), "_rebuild_qtensor"),
    (lambda: torch.optim.SGD(torch.nn.Linear(1, 1).parameters()), "SGD"),
    (lambda: torch.Generator(), "Generator"),
])  # fmt: skip
def test_the_weights_beside_what_we_lack_can_be_reached(make, name):
    with warnings.catch_warnings(action="ignore"):
        other = make()
    with pytest.warns(UserWarning, match=name):
        loaded = through_pytorch({"w": torch.ones(2), "other": other})
    assert loaded["w"].tolist() == [1, 1] and loaded["other"].pickled.name == name


IMAGES, ROWS = [(2, 4, 6, 6)], [(3, 4, 4)]
# For each layer, the shapes of its inputs and its arguments. Any other takes none, and is given rows.
VOLUMES = [(1, 4, 2, 2, 3)]
BY_AXES = [(1, ROWS), (2, IMAGES), (3, VOLUMES)]
LAYERS = {
    **dict.fromkeys(["AdaptiveAvgPool1d", "AdaptiveMaxPool1d", "AvgPool1d", "MaxPool1d"], (ROWS, [2])),
    **dict.fromkeys(["AdaptiveAvgPool2d", "AdaptiveMaxPool2d", "AvgPool2d", "MaxPool2d"], (IMAGES, [2])),
    **dict.fromkeys(["PixelShuffle", "ReflectionPad2d", "ZeroPad2d", "Upsample"], (IMAGES, [2])),
    **dict.fromkeys(["BatchNorm1d", "LayerNorm", "RMSNorm", "PReLU"], (ROWS, [4])),
    **dict.fromkeys(["BatchNorm2d", "SyncBatchNorm"], (IMAGES, [4])),
    **dict.fromkeys(["Softmax", "LogSoftmax"], (ROWS, [1])),
    **dict.fromkeys(["GRUCell", "LSTMCell", "Linear"], ([(3, 4)], [4, 2])),
    **{name: (ROWS * 2, []) for name in mg.nn.__all__ if name.endswith("Loss")},
    "NLLLoss": ([(3, 4), [0, 1, 3]], []), "Embedding": ([[0, 1, 3]], [4, 2, 1]), "Dropout2d": (IMAGES, []),
    "Conv1d": (ROWS, [4, 2, 2, 1, "same", 1, 1, False, "reflect"]),
    "Conv2d": (IMAGES, [4, 2, 3, 2, (1, 2), 1, 2, True, "circular"]),
    "ConvTranspose1d": (ROWS, [4, 2, 3, 2]), "ConvTranspose2d": (IMAGES, [4, 2, 3, 2, 1, 1]),
    "GroupNorm": (ROWS, [2, 4]), "Unflatten": (ROWS, [1, (2, 2)]), "RNNCell": ([(3, 4)], [4, 2, False, "relu"]),
    "RNN": (ROWS, [4, 2, 2, "relu", False]), "GRU": (ROWS, [4, 2, 1, True, True]),
    "LSTM": (ROWS, [4, 3, 2, True, False, 0.0, True, 2]), "MultiheadAttention": (ROWS * 3, [4, 2]),
    "TransformerEncoderLayer": (ROWS, [4, 2, 8, 0.1, "gelu", 1e-5, True]),
    "TransformerDecoderLayer": (ROWS * 2, [4, 2, 8]), "Transformer": (ROWS * 2, [4, 2, 1, 1, 8]),
    **{f"{kind}3d": (VOLUMES, [2]) for kind in ("AdaptiveAvgPool", "AdaptiveMaxPool", "AvgPool", "MaxPool")},
    **{f"{kind}Pad{n}d": (x, [1]) for kind in ("Zero", "Reflection", "Replication", "Circular") for n, x in BY_AXES},
    **{f"ConstantPad{n}d": (x, [1, 0.5]) for n, x in BY_AXES}, **{f"LPPool{n}d": (x, [2, 2]) for n, x in BY_AXES},
    **{f"InstanceNorm{n}d": (x, [4, 0.1, 0.1, True, True]) for n, x in BY_AXES},
    **{f"MaxUnpool{n}d": ([(1,) * n + (2,), np.reshape([1, 2], (1,) * n + (2,)).tolist()], [2]) for n, _ in BY_AXES},
    **dict.fromkeys(["UpsamplingNearest2d", "UpsamplingBilinear2d", "ChannelShuffle", "Unfold"], (IMAGES, [2])),
    **dict.fromkeys(["Conv3d", "ConvTranspose3d"], (VOLUMES, [4, 2, 2])), "BatchNorm3d": (VOLUMES, [4]),
    **dict.fromkeys(["CosineSimilarity", "PairwiseDistance"], (ROWS * 2, [])), "Bilinear": ([(3, 4)] * 2, [4, 4, 2]),
    **dict.fromkeys(["GaussianNLLLoss", "MarginRankingLoss", "TripletMarginLoss"], (ROWS * 3, [])),
    "TripletMarginWithDistanceLoss": (ROWS * 3, []), "CosineEmbeddingLoss": ([(2, 4), (2, 4), [1, -1]], []),
    "MultiMarginLoss": ([(3, 4), [0, 1, 3]], []), "MultiLabelMarginLoss": ([(3,), [2, -1, 0]], []),
    "CTCLoss": ([(3, 1, 4), [[1]], [3], [1]], []), "EmbeddingBag": ([[[0, 1, 3]]], [4, 2]), "GLU": ([(3, 4)], []),
    "Dropout3d": (VOLUMES, []), "Fold": ([(4, 2)], [(2, 3), 2]), "PixelUnshuffle": ([(1, 2, 2)], [2]),
    "LocalResponseNorm": (IMAGES, [2]), "Softmin": (ROWS, [1]), "Threshold": (ROWS, [0.5, 2]),
}  # fmt: skip
HOLDERS = {
    "Module", "ModuleDict", "ModuleList", "ParameterDict", "ParameterList", "DataParallel", "Sequential",
    "TransformerEncoder", "TransformerDecoder", "Buffer", "Parameter", "RNNBase", "RNNCellBase",
    *[name for name in mg.nn.__all__ if name.startswith(("Lazy", "Uninitialized"))],
}  # fmt: skip


def result(library, layer, shapes):
    """A list among the shapes is the input itself. A loss gets probabilities."""
    inputs = [noise(*each, seed=i).astype("f4") if type(each) is tuple else each for i, each in enumerate(shapes)]
    inputs = [x % 1 for x in inputs] if "Loss" in type(layer).__name__ and list not in map(type, shapes) else inputs
    out = layer.eval()(*map(library.tensor, inputs))
    return out[0] if isinstance(out, tuple) else out


@pytest.mark.filterwarnings("error:load", "ignore")
@pytest.mark.parametrize("name", [name for name in mg.nn.__all__ if name[0].isupper() and name not in HOLDERS])
def test_every_layer_whole_in_both_directions(name, device):
    shapes, arguments = LAYERS.get(name, (ROWS, []))
    theirs = getattr(torch.nn, name)(*arguments)
    for ours in through_pytorch(theirs).to(device), through_pytorch(theirs, **LEGACY).to(device):
        assert type(ours) is getattr(mg.nn, name) and list(ours.state_dict()) == list(theirs.state_dict())
        assert_close(result(mg, ours, shapes), result(torch, theirs, shapes), 1e-5)
    loaded, ours = ours, getattr(mg.nn, name)(*arguments)
    assert repr(loaded) == repr(ours)
    theirs = in_pytorch(ours, weights_only=False)
    assert type(theirs) is getattr(torch.nn, name) and list(ours.state_dict()) == list(theirs.state_dict())
    assert repr(theirs) == repr(getattr(torch.nn, name)(*arguments)).replace("NonDynamicallyQuantizable", "")
    with torch.no_grad():  # which lets PyTorch take its fast paths
        assert_close(result(torch, theirs, shapes), result(mg, ours, shapes), 1e-5)


def test_containers_whole_in_both_directions(device):
    def holder(library):
        nn = library.nn
        model = nn.ModuleDict({"list": nn.ModuleList([nn.DataParallel(tied_model(library))])})
        model.ones, model.named = nn.ParameterList([library.ones(1)]), nn.ParameterDict({"a": library.zeros(1)})
        model.register_buffer("scratch", library.ones(1), persistent=False)
        return model

    ours, theirs = holder(mg), holder(torch)
    for copy, original in (through_pytorch(theirs).to(device), theirs), (in_pytorch(ours, weights_only=False), ours):
        assert list(copy.state_dict()) == list(original.state_dict()) and len(list(copy.buffers())) == 4
        assert [x.item() for x in (*copy.ones, *copy.named.values())] == [1, 0]
        inner = copy["list"][0].module
        assert inner[0].weight is inner[3].weight and not inner.training
        pair = copy["list"][0], original["list"][0]
        assert_same_function(*(pair if original is theirs else pair[::-1]))


def test_a_layer_that_we_lack_or_would_run_differently_keeps_its_weights_and_refuses_to_run():
    hooked = torch.nn.Linear(4, 4)
    hooked.register_full_backward_hook(print)
    normed = torch.nn.utils.spectral_norm(torch.nn.Linear(4, 4))
    for layer in torch.nn.AdaptiveLogSoftmaxWithLoss(4, 4, [2], 2), hooked, normed:
        theirs = torch.nn.Sequential(layer)
        with pytest.warns(UserWarning, match="placeholders"):
            ours = through_pytorch(theirs)
        assert_same(
            {k: host(x) for k, x in ours.state_dict().items()}, {k: host(x) for k, x in theirs.state_dict().items()}
        )
        with pytest.raises(TypeError, match=f"{type(layer).__name__}'> cannot be called"):
            ours(mg.ones(4, 4))
        assert type(in_pytorch(ours, weights_only=False)[0]) is type(layer)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_their_compiled_model_is_the_plain_one():
    theirs = tied_model(torch)
    assert_same_function(through_pytorch(torch.compile(theirs, backend="eager")), theirs)


def test_an_attribute_hides_a_child_of_its_name_as_in_pytorch():
    """Copying a decoder layer gives it a ReLU, which it calls instead of the module that it was given."""
    layer = torch.nn.TransformerDecoderLayer(4, 2, 8, activation=torch.nn.Tanh())
    theirs, x = torch.nn.TransformerDecoder(layer, 1).eval(), noise(3, 4).astype("f4")
    assert_close(through_pytorch(theirs)(mg.tensor(x), mg.tensor(x)), theirs(torch.tensor(x), torch.tensor(x)), 1e-5)
