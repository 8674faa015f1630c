"""What SummaryWriter writes is read back by TensorBoard itself."""

import io

import numpy as np
import pytest
from PIL import Image

import minigrad as mg
from minigrad import nn

pytest.importorskip("tensorboardX")
pytest.importorskip("tensorboard")

from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams.metadata import parse_session_start_info_plugin_data
from tensorboard.util.tensor_util import make_ndarray

from minigrad.utils.tensorboard import SummaryWriter


def read(folder):
    return EventAccumulator(str(folder)).Reload()


def curve(folder, tag):
    return [(event.step, event.value) for event in read(folder).Scalars(tag)]


def test_scalars_can_be_read_at_once(device, tmp_path):
    writer = SummaryWriter(tmp_path)
    values = mg.tensor([0.5], requires_grad=True) * 1, mg.tensor(2, dtype=mg.bfloat16), np.float32(3), 4, True
    for step, value in enumerate(values):
        writer.add_scalar("loss (é)/train", value, mg.tensor(step))
    writer.add_scalars("a/b", {"x": values[0], "y": 7}, 3)
    with pytest.raises(ValueError, match=r"one number for 'loss', got shape \(2,\)"):
        writer.add_scalar("loss", mg.ones(2))
    assert curve(tmp_path, "loss (é)/train") == [*enumerate([0.5, 2, 3, 4, 1])]
    assert curve(tmp_path / "a_b_x", "a/b") + curve(tmp_path / "a_b_y", "a/b") == [(3, 0.5), (3, 7)]


def test_a_second_writer_adds_to_the_first_and_may_purge(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with SummaryWriter(comment="-x") as writer:
        for step in range(3):
            writer.add_scalar("a", 1, step)
    SummaryWriter(writer.log_dir, purge_step=2).add_scalar("a", 5, 2)
    assert curve(*tmp_path.glob("runs/*-x"), "a") == [(0, 1), (1, 1), (2, 5)]


def test_histograms_images_text_and_curves(device, tmp_path):
    writer = SummaryWriter(tmp_path)
    writer.add_histogram("w", nn.Parameter(mg.tensor([[-1.0, 0.0], [2.0, 2.0]])), 1)
    writer.add_image("one", mg.tensor([[-1, 0.5, 2]]), dataformats="HW")
    writer.add_images("many", mg.arange(6, dtype=mg.uint8).view(2, 3, 1, 1))
    writer.add_text("note", "Zoë <b>", 4)
    writer.add_pr_curve("pr", mg.tensor([0, 1, 1]), mg.tensor([0.1, 0.3, 0.9]), num_thresholds=3)
    events = read(tmp_path)
    histogram = events.Histograms("w")[0].histogram_value
    assert (histogram.min, histogram.max, histogram.sum, [*filter(None, histogram.bucket)]) == (-1, 2, 3, [1, 1, 2])
    one, many = (
        np.asarray(Image.open(io.BytesIO(events.Images(tag)[0].encoded_image_string))) for tag in ("one", "many")
    )
    assert one[0, :, 0].tolist() == [0, 127, 255] and many.tolist() == [[[0, 1, 2], [3, 4, 5]]]
    assert events.Tensors("note/text_summary")[0].tensor_proto.string_val[0].decode() == "Zoë <b>"
    assert make_ndarray(events.Tensors("pr")[0].tensor_proto)[0].tolist() == [2, 1, 0]  # the true positives


def test_a_figure(tmp_path):
    figure = pytest.importorskip("matplotlib.figure").Figure((0.4, 0.2), 100, facecolor="red")
    SummaryWriter(tmp_path).add_figure("f", figure, close=False)
    image = Image.open(io.BytesIO(read(tmp_path).Images("f")[0].encoded_image_string))
    assert image.size == (40, 20) and image.getcolors() == [(800, (255, 0, 0))]


def test_hyperparameters(tmp_path):
    writer = SummaryWriter(tmp_path)
    writer.add_hparams({"lr": mg.tensor(0.5), "n": np.int64(3), "by": "sgd"}, {"score": mg.tensor(2)}, run_name="r")
    content = read(tmp_path / "r").PluginTagToContent("hparams")["_hparams_/session_start_info"]
    found = parse_session_start_info_plugin_data(content).hparams
    assert (found["lr"].number_value, found["n"].number_value, found["by"].string_value) == (0.5, 3, "sgd")
    assert curve(tmp_path / "r", "score") == [(0, 2)]
    with pytest.raises(ValueError, match="'sizes'"):
        writer.add_hparams({"sizes": [1, 2]}, {})


def test_a_graph_has_the_ops_that_ran_and_leaves_the_model_as_it_was(tmp_path):
    model, x = nn.Sequential(nn.Linear(2, 3), nn.BatchNorm1d(3), nn.Sequential(nn.Tanh())), mg.ones(4, 2)
    SummaryWriter(tmp_path).add_graph(model, x)
    nodes = {node.name: node for node in read(tmp_path).Graph().node}
    reached, names = [], ["output"]
    while names:
        reached.append(name := names.pop().partition(":")[0])
        names += nodes[name].input
    assert {"input", "Sequential/0/weight", "Sequential/1/running_var", "Sequential/2/0/tanh"} <= set(reached)
    assert [dim.size for dim in nodes["Sequential/2/0/tanh"].attr["_output_shapes"].list.shape[0].dim] == [4, 3]
    assert model[1].training and not model[1].num_batches_tracked and not model[1]._forward_hooks


def test_an_embedding(tmp_path):
    SummaryWriter(tmp_path).add_embedding(
        mg.eye(2, requires_grad=True), mg.tensor([7, 8]), mg.ones(2, 1, 3, 3), 5, 'a"'
    )
    folder = tmp_path / "00005" / "a%22"
    assert np.loadtxt(folder / "tensors.tsv").tolist() == [[1, 0], [0, 1]]
    assert (folder / "metadata.tsv").read_text().split() == ["7", "8"]
    assert Image.open(folder / "sprite.png").getpixel((5, 0)) == (255, 255, 255)
    assert 'tensor_path: "00005/a%22' in (tmp_path / "projector_config.pbtxt").read_text()


def test_what_is_missing_is_named(tmp_path):
    with pytest.raises(AttributeError, match="no add_video; save it"):
        SummaryWriter(tmp_path).add_video("v", None)
