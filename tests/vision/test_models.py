import importlib.util
from pathlib import Path

import pytest

import minigrad as mg
from minigrad.vision import datasets, models

from ..support.examples import example, last_number
from ..support.files import assert_same
from ..support.images import write_folder


@pytest.mark.parametrize("name, count", [("resnet34", 21_797_672), ("resnet50", 25_557_032)])
def test_published_sizes(name, count, monkeypatch):
    monkeypatch.setattr(mg.nn.init, "kaiming_normal_", lambda *_, **__: None)  # which takes most of the time
    assert sum(parameter.numel() for parameter in getattr(models, name)().parameters()) == count


def test_wrong_weights():
    for options in {"weights": "V9"}, {"weights": models.ResNet50_Weights.DEFAULT}, {"pretrained": 1, "num_classes": 2}:
        with pytest.raises(ValueError, match=r"ResNet18_Weights's DEFAULT|replace the last layer"):
            models.resnet18(**options)


def test_the_pretrained_resnet_knows_a_uniform():
    hub = pytest.importorskip("huggingface_hub.errors")
    if not (matplotlib := importlib.util.find_spec("matplotlib")):
        pytest.skip("the photograph comes with Matplotlib")
    try:
        with pytest.warns(UserWarning, match="timm's weights"):
            model = models.resnet18(pretrained=True).eval()
    except hub.LocalEntryNotFoundError:
        pytest.skip("huggingface.co cannot be reached")
    photo = datasets.folder.pil_loader(Path(matplotlib.origin).parent / "mpl-data/sample_data/grace_hopper.jpg")
    scores = model(models.ResNet18_Weights.DEFAULT.transforms()(photo)[None])[0]
    assert 652 in scores.topk(3).indices  # ImageNet's "military uniform"


def test_the_example_learns_and_resumes_exactly(tmp_path, monkeypatch, capsys):
    pytest.importorskip("tensorboardX")
    write_folder(tmp_path / "photos", {"red": "red", "blue": "blue"}, 10)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(models, "resnet18", lambda weights: tiny_resnet())
    script, save = example("finetune_resnet"), mg.save

    def run(*more):
        options = ["photos", "--size", "16", "--batch", "4", "--epochs", "4", "--lr", "0.02"]
        monkeypatch.setattr("sys.argv", ["finetune_resnet", *options, *more])
        script.main()

    def fail_in_second_epoch(state, path):
        if state["epochs"] == 2:
            raise KeyboardInterrupt
        save(state, path)

    run("--out", "whole")
    assert last_number(capsys.readouterr().out) == 100
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(mg, "save", fail_in_second_epoch)
        run()
    for more, message in ([], "pass --resume"), (["--resume", "--seed", "1"], "is of a run with"):
        with pytest.raises(SystemExit, match=message):
            run(*more)
    run("--resume")
    assert_same(mg.load("runs/resnet18/checkpoint.safetensors"), mg.load("whole/checkpoint.safetensors"))


def tiny_resnet():
    model = mg.nn.Sequential(models.resnet.BasicBlock(3, 3), mg.nn.AdaptiveAvgPool2d(1), mg.nn.Flatten())
    model.fc = mg.nn.Linear(3, 1000)
    return model


def test_vggs_weights_get_torchvisions_keys(tmp_path, monkeypatch):
    hub = pytest.importorskip("huggingface_hub")
    shapes = {"features.0": (2, 3, 3, 3), "pre_logits.fc1": (4, 2, 7, 7), "pre_logits.fc2": (4, 4, 1, 1)}
    state = {f"{key}.weight": mg.randn(shape) for key, shape in (shapes | {"head.fc": (5, 4)}).items()}
    state |= {key.replace("weight", "bias"): mg.randn(len(x)) for key, x in state.items()}
    mg.save(state, tmp_path / "model.safetensors")
    monkeypatch.setattr(hub, "hf_hub_download", lambda repository, name: tmp_path / name)
    found = models.VGG11_Weights.IMAGENET1K_V1.get_state_dict()
    layers = "features.0", "classifier.0", "classifier.3", "classifier.6"
    assert [found[f"{layer}.weight"].shape for layer in layers] == [(2, 3, 3, 3), (4, 98), (4, 4), (5, 4)]
    assert len(found) == 8 and found["classifier.3.bias"].equal(state["pre_logits.fc2.bias"])
