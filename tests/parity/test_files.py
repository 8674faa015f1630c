"""Files that PyTorch wrote open in minigrad, and the other way round."""

import io
from collections import Counter, OrderedDict

import pytest
import safetensors.torch
import torch

import minigrad as mg

from ..support.files import DTYPES, assert_same
from ..support.helpers import assert_close, assert_equal, host, noise


def through_pytorch(obj, **options):
    torch.save(obj, file := io.BytesIO(), **options)
    return mg.load(io.BytesIO(file.getvalue()))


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
    mg.save(loaded, tmp_path / "ours")
    back = safetensors.torch.load_file(tmp_path / "ours")
    plain = mg.load(io.BytesIO(safetensors.torch.save(back)))
    for name, view in views.items():
        assert loaded[name].dtype is plain[name].dtype is dtype and back[name].dtype is view.dtype
        for got in loaded, back, plain:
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


@pytest.mark.parametrize(("obj", "options", "message"), [
    (torch.nn.Linear(1, 1), {}, r"pickled model.*Linear.*state_dict"),
    (torch.ones(1), {"_use_new_zipfile_serialization": False}, r"before 1\.6"),
    (torch.ones(1, dtype=torch.complex64), {}, "kind of tensor.*Complex"),
    (torch.eye(2).to_sparse(), {}, "kind of tensor.*sparse"),
    (torch.ones(1)._neg_view(), {}, "negated"),
])  # fmt: skip
def test_what_cannot_be_loaded_is_explained(obj, options, message):
    with pytest.raises(RuntimeError, match=message):
        through_pytorch(obj, **options)
