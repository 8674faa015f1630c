"""Exported models against onnxruntime, at the example's sizes and at others, and what `export` refuses."""

import io
import math
import os
import re

import numpy as np
import pytest
from hypothesis import given, settings

onnx = pytest.importorskip("onnx")
ort = pytest.importorskip("onnxruntime")

import minigrad as mg  # noqa: E402
from benchmarks import models  # noqa: E402
from examples import char_gpt  # noqa: E402
from minigrad import nn  # noqa: E402
from minigrad._base import pytree  # noqa: E402
from minigrad._base.pytree import flatten  # noqa: E402
from minigrad.nn import functional as F  # noqa: E402
from minigrad.onnx import ExportError, export, load  # noqa: E402

from ..support import programs  # noqa: E402
from ..support.helpers import assert_close, assert_equal, host, noise  # noqa: E402
from ..support.op_table import OPS  # noqa: E402
from ..support.op_table.opinfo import arguments, tolerance  # noqa: E402

BATCH = {"input": {0: "batch"}}
BOTH = {"input": {0: "batch", 1: "length"}}


class Calls(nn.Module):
    """A function as a model. Any layers given by name are its first arguments."""

    def __init__(self, function, **layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleDict(layers)

    def forward(self, *args, **kwargs):
        return self.function(*self.layers.values(), *args, **kwargs)


def floats(*shape, seed=0):
    return mg.tensor(noise(*shape, seed=seed), dtype=mg.float32)


def ids(*shape):
    return mg.tensor(np.random.default_rng(shape).integers(20, size=shape))


def runtime(proto):
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = ort.InferenceSession(proto.SerializeToString(), options, providers=["CPUExecutionProvider"])
    return lambda *xs: session.run(None, {end.name: host(x) for end, x in zip(proto.graph.input, xs, strict=True)})


def assert_same(got, want, within=1e-4):
    for ours, theirs in zip(got, [host(x) for x in flatten(want)[0] if x is not None], strict=True):
        assert ours.dtype == theirs.dtype
        assert_close(ours, theirs, within * (ours.dtype.kind == "f"))


def check(model, *calls, **options):
    """Export with the first call's arguments, and compare on all of them, also after loading the file."""
    proto = export(model, calls[0], **options)
    onnx.checker.check_model(proto, full_check=True)
    run, loaded = runtime(proto), load(proto).to(mg.get_default_device())
    for call in calls:
        inputs = flatten(call)[0]
        want = model.eval()(*pytree.map_leaves(mg.clone, call if type(call) is tuple else (call,)))
        assert_same(run(*inputs), want)
        assert_same([host(x) for x in flatten(loaded(*inputs))[0]], want)
    return proto


def kinds(proto):
    return [node.op_type for node in proto.graph.node if node.op_type not in ("Constant", "Identity")]


def shapes(ends):
    return {end.name: [d.dim_param or d.dim_value for d in end.type.tensor_type.shape.dim] for end in ends}


class Untrained(models.Problem):
    def classify(self, model, x, classes):
        model(x[:4])  # which moves batch norm's statistics
        return model, x


NATIVE = {
    "mlp": {"Gemm", "Relu"}, "cnn": {"Conv", "MaxPool"}, "gpt": {"LayerNormalization", "Softmax"}, "lstm": {"LSTM"},
    "gru": {"GRU"}, "resnet": {"Conv"}, "encoder": {"LayerNormalization"}, "by_hand": {"Where"},
    "depthwise": {"Conv"}, "strided_cnn": {"LeakyRelu"},
}  # fmt: skip


@pytest.mark.parametrize("name", NATIVE)
def test_the_benchmarks_models_run_at_any_batch_size(name, monkeypatch):
    monkeypatch.setattr("minigrad.onnx._exporter.export._FAR_WORK", 0)  # to be quick
    model, x = models.MODELS[name](Untrained(mg, mg.get_default_device()))
    proto = check(model, x[:1], x[:5], dynamic_axes=BATCH)
    assert NATIVE[name] <= set(kinds(proto))
    state = {key: x for key, x in model.state_dict().items() if "num_batches" not in key}
    assert {x.name for x in proto.graph.initializer} == set(state)
    for weight in proto.graph.initializer:
        assert_equal(onnx.numpy_helper.to_array(weight), state[weight.name])


@pytest.mark.parametrize("example", [(1, 1), (2, 2), (3, 24)])
def test_a_gpt_takes_any_batch_and_any_length_within_its_context(example):
    model = char_gpt.GPT(20, {"context": 24, "width": 16, "layers": 2, "heads": 2, "dropout": 0.5})
    proto = check(model, ids(*example), ids(5, 17), ids(1, 24), ids(6, 1), dynamic_axes=BOTH)
    assert shapes(proto.graph.output) == {"output": ["batch", "length", 20]}


@pytest.mark.parametrize("layer", [nn.LSTM, nn.GRU])
@pytest.mark.parametrize("options", [{"num_layers": 2, "bidirectional": True}, {"bias": False, "batch_first": True}])
def test_recurrent_layers_take_any_length(layer, options):
    proto = check(layer(3, 4, **options), floats(1, 1, 3), floats(9, 5, 3), dynamic_axes={"input": [0, 1]})
    assert layer.__name__ in kinds(proto)
    assert "MatMul" not in kinds(proto)


def test_cells_and_plain_rnns_take_their_state():
    def call(n):
        return floats(n, 3), (floats(n, 4), floats(n, 4, seed=1))

    names = ["x", "h", "c"]
    check(nn.LSTMCell(3, 4), call(1), call(5), input_names=names, dynamic_axes={name: {0: "n"} for name in names})
    for layer in nn.GRUCell(3, 4), nn.RNNCell(3, 4):
        check(layer, floats(2, 3), floats(5, 3), dynamic_axes=BATCH)
    for layer in nn.RNN(3, 4, batch_first=True), nn.LSTM(3, 4, proj_size=2, batch_first=True):
        check(layer, floats(2, 3, 3), floats(5, 3, 3), dynamic_axes=BATCH)


def test_a_transformer_with_masks_and_three_dynamic_axes():
    def forward(net, source, target, padding):
        future = nn.Transformer.generate_square_subsequent_mask(target.shape[1])
        return net(source, target, tgt_mask=future, src_key_padding_mask=padding, memory_key_padding_mask=padding)

    def call(n, s, t):
        return floats(n, s, 8), floats(n, t, 8, seed=1), ids(n, s) > 14

    model = Calls(forward, net=nn.Transformer(8, 2, 1, 1, 16, batch_first=True))
    axes = {"source": {0: "n", 1: "s"}, "target": {0: "n", 1: "t"}, "padding": {0: "n", 1: "s"}}
    check(model, call(2, 2, 2), call(5, 6, 4), call(1, 4, 9), input_names=list(axes), dynamic_axes=axes)


def test_a_cache_of_keys_that_goes_in_and_comes_out():
    def step(x, past):
        keys = mg.cat([past, x], 1)
        mask = mg.ones(x.shape[1], keys.shape[1], dtype=mg.bool).tril(past.shape[1])
        return F.scaled_dot_product_attention(x, keys, keys, mask), keys

    calls = [(floats(2, new, 4), floats(2, old, 4, seed=1)) for new, old in [(1, 1), (4, 6), (5, 0)]]
    check(Calls(step), *calls, input_names=["x", "past"], dynamic_axes={"x": {1: "new"}, "past": {1: "old"}})


def test_images_of_any_size():
    model = nn.Sequential(
        nn.Conv2d(2, 4, 3, 2, 1), nn.GroupNorm(2, 4), nn.MaxPool2d(3, 2, 1), nn.Upsample(scale_factor=2),
        nn.ConvTranspose2d(4, 4, 4, 2, 1), nn.AvgPool2d(2), nn.Conv2d(4, 3, 2, padding="same"), nn.AdaptiveAvgPool2d(1),
    )  # fmt: skip
    check(model, floats(1, 2, 8, 8), floats(4, 2, 23, 38), floats(1, 2, 5, 4), dynamic_axes={"input": [0, 2, 3]})


@pytest.mark.parametrize("options", [
    {"mode": "nearest"}, {"mode": "nearest-exact"}, {"mode": "bilinear"}, {"mode": "bilinear", "align_corners": True},
    {"mode": "bicubic"},
], ids=str)  # fmt: skip
def test_resizing_to_the_size_of_a_skip_connection(options):
    model = Calls(
        lambda down, x: F.interpolate(down(x), size=x.shape[-2:], **options) + x, down=nn.Conv2d(2, 2, 3, 2, 1)
    )
    images = floats(1, 2, 8, 8), floats(2, 2, 23, 38), floats(1, 2, 1, 5), floats(1, 2, 41, 2)
    check(model, *images, dynamic_axes={"input": [0, 2, 3]})


def test_resizing_to_a_fixed_size_or_to_that_of_another_input():
    fixed = Calls(lambda x: F.interpolate(x, (4, 6), mode="bilinear"))
    check(fixed, floats(1, 1, 8, 8), floats(1, 1, 3, 29), dynamic_axes={"input": [2, 3]})
    free = Calls(lambda x, like: F.interpolate(x, like.shape[2:]))
    calls = [(floats(1, 1, m), floats(1, 1, n)) for m, n in ((4, 8), (9, 5), (6, 6))]
    check(free, *calls, input_names=["x", "like"], dynamic_axes={"x": [2], "like": [2]})


def test_verbose_prints_the_graph_and_dynamo_changes_nothing(capsys):
    model, x = nn.Linear(2, 3), floats(1, 2)
    quiet = export(model, x, verbose=False, dynamo=False)
    assert not capsys.readouterr().out
    assert export(model, x, verbose=True, dynamo=True) == quiet
    assert "Gemm" in capsys.readouterr().out


def through_views(x):
    y = x * 2
    early, column = y + 0, y.T[1]
    y[:, 1:3] += 1
    y[-1].mul_(3)
    y[0, ::2] = 7
    y.view(-1).relu_()
    y.T.add_(x.T)
    y[None].expand(2, -1, -1)[1, :, 0].zero_()
    return early, column, y


def into_the_input(x):
    x[:, 0] = x[:, 3]
    return x, x


def with_indices(x):
    out = x.new_zeros(len(x), 3)
    out[mg.arange(len(x)), x[:, :3].argmax(1)] = x[:, 3]
    out[out < 0] = -5
    return out.index_add_(1, mg.tensor([0, 0, 2, 0]), x)


SIZED = {
    "mean": lambda x: (x.mean(), x.mean(0), x.var(0, correction=0), x.var()),
    "numbers": lambda x: (x / len(x), x * (1 / len(x)), x * len(x) ** -0.5, x / math.sqrt(x.numel()), x + 0.3 * len(x)),
    "fills": lambda x: (mg.full((len(x), 2), len(x)), mg.arange(3, 2 * len(x) + 3), mg.eye(len(x)), mg.tensor(x.shape)),
    "slices": lambda x: (x[0], x[-1], x[len(x) - 1], x[1:].sum(0), x[::2].mean(0), x[: len(x) // 2], x[-3:].mean(0)),
    "squares": lambda x: ((x @ x.T).flatten().mean(), (x @ x.T).diagonal(), x.repeat(len(x), 1), x.flip(0)),
    "sorted": lambda x: (*x.sort(0, descending=True), x.cumsum(0), x.softmax(0)),
    "half of the largest": lambda x: x.topk(len(x) // 2, 0),
    "cropped": lambda x: nn.functional.pad(x.T[None], (-1, 0), "circular"),
    "softmax's gradient": mg.func.grad(lambda x: (x.softmax(0) * x.log_softmax(1)).sum()),
    "products": lambda x: (mg.einsum("bi,bj->bij", x, x), mg.einsum("bi,bj->ij", x, x), x[:, None] - x[1:]),
    "shifted": lambda x: (mg.cat([x, x[:1]]) @ x.T).mean(),
    "constant": lambda x: (x, mg.ones(2)),
    **{function.__name__: function for function in (through_views, into_the_input, with_indices)},
}


@pytest.mark.parametrize("example", [1, 4])
@pytest.mark.parametrize("name", SIZED)
def test_numbers_and_writes_follow_the_batch(name, example):
    check(Calls(SIZED[name]), *[floats(n, 4) for n in (example, 1, 6, 19)], dynamic_axes=BATCH)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(programs.programs())
def test_random_programs_of_views_and_writes(program):
    steps, inputs, _ = program
    steps = [tuple(map(without_masks, step)) for step in steps]
    proto = export(Calls(lambda *xs: programs.run(mg, steps, xs)), tensors := tuple(map(mg.tensor, inputs)))
    assert_same(runtime(proto)(*tensors), [mg.tensor(x) for x in programs.run(np, steps, inputs)], 1e-10)


def without_masks(key):
    if type(key) is tuple and key and programs.is_array(key[-1]) and key[-1].dtype == bool:
        return *key[:-1], key[-1].nonzero()[0]
    return key


@pytest.mark.parametrize("name", ["log1p", "expm1", "rsqrt", "trunc", "atan2", "remainder", "floor_divide"])
def test_composites_keep_small_and_special_values(name):
    values = mg.tensor([0.0, -0.0, 1e-12, -1e-6, 0.5, -1, 2, -2.5, 30, 200, math.inf, -math.inf, math.nan])
    operands = (values[:, None], values) if name in ("atan2", "remainder", "floor_divide") else (values,)
    (got,) = runtime(export(Calls(getattr(mg, name)), operands))(*operands)
    np.testing.assert_allclose(got, host(getattr(mg, name)(*operands)), rtol=1e-5)


UNSOUND = {
    "a loop": (lambda x: mg.stack([row * 2 for row in x]), "not the same for batch=2"),
    "squeeze": (lambda x: x.squeeze(), "not the same for batch=1"),
    "a branch": (lambda x: x.relu() if len(x) > 500 else x, "not the same for batch=1031"),
    "chunks": (lambda x: mg.cat([part.softmax(0) for part in x.split(256)]), "not the same for batch=1031"),
    "a logarithm": (lambda x: x * math.log(len(x)), "no simple formula"),
    "parity": (lambda x: x + len(x) % 2, "no simple formula"),
    "a limit": (lambda x: x / min(len(x), 100), "no simple formula"),
    "a list": (lambda x: x + mg.tensor([[i] for i in range(len(x))]), "not the same"),
}


@pytest.mark.parametrize("name", UNSOUND)
def test_what_does_not_follow_the_batch_is_refused_at_its_line(name):
    function, message = UNSOUND[name]
    with pytest.raises(ExportError, match=message) as caught:
        export(Calls(function), floats(4, 3), dynamic_axes=BATCH)
    assert f"{__file__}:{function.__code__.co_firstlineno}:" in str(caught.value)
    check(Calls(function), floats(4, 3))


def test_a_size_written_into_the_model_is_refused_with_its_own_error():
    with pytest.raises(ExportError, match=r"does not run with other sizes of .*'batch': reshape"):
        export(Calls(lambda x: x.reshape(4, 3, 1)), floats(4, 3), dynamic_axes=BATCH)
    with pytest.raises(ExportError, match="one name to axes that must be equal"):
        export(Calls(mg.add), (floats(1, 3), floats(1, 3)), dynamic_axes={"input_0": [0], "input_1": [0]})


def test_the_file_fails_where_no_trace_vouches_for_it():
    run = runtime(check(Calls(lambda x: x[:5000].mean(0)), floats(2, 1), floats(5000, 1), dynamic_axes=BATCH))
    with pytest.raises(Exception, match="a_size_is_beyond_those_that_were_exported"):
        run(floats(5001, 1))
    run = runtime(check(Calls(lambda x: F.one_hot(x, 20)), ids(2), ids(7), dynamic_axes=BATCH))
    with pytest.raises(Exception, match="a_check_on_values_failed"):
        run(mg.tensor([3, 20]))


def test_every_problem_is_listed_at_once():
    def forward(x):
        x.cumprod(1)  # which nothing reads
        a = x.cumprod(0)
        b = mg.linalg.inv(a) + mg.rand(2)
        return b[b > 0] if x.sum() > 0 else b[b < 0]

    with pytest.raises(ExportError) as caught:
        export(Calls(forward), floats(2, 2))
    for part in "cumprod, which", "`a = x.cumprod(0)`", "inv, which", "random", "a branch", "depends on data":
        assert part in str(caught.value)
    assert "cumprod(1)" not in str(caught.value)


class Stateful(nn.Module):
    def __init__(self, reads):
        super().__init__()
        self.reads, self.seen, self.norm = reads, [], nn.BatchNorm1d(3)
        self.register_buffer("total", mg.zeros(3))
        self.alias = self.total[:]

    def train(self, mode=True):
        super().train(mode).norm.train()
        return self

    def forward(self, x):
        self.seen.append(mg.rand(1))
        self.total += x.sum(0)
        return self.norm(x) + (getattr(self, self.reads) if self.reads else 0)


@pytest.mark.parametrize("reads", ["", "total", "alias"])
def test_exporting_changes_nothing_and_state_is_refused(reads):
    model, x = Stateful(reads), floats(4, 3)
    before = {key: host(value) for key, value in model.state_dict().items()}
    stream = host(mg.get_rng_state())
    if reads:
        with pytest.raises(ExportError, match=r"(?s)both reads and changes.*self.total \+="):
            export(model, x, dynamic_axes=BATCH)
    else:
        run = runtime(export(model, x, dynamic_axes=BATCH))
    assert model.training
    assert model.seen == []
    assert_equal(mg.get_rng_state(), stream)
    for key, value in model.state_dict().items():
        assert_equal(value, before[key])
    if not reads:
        assert_same(run(floats(6, 3)), model(floats(6, 3)))


def test_names_keywords_and_containers(tmp_path):
    model = Calls(lambda xs, *, scale, shift: {"sum": xs[0] + xs[1] * scale + shift, "none": None, "x": xs[0].T})
    x, y, shift = floats(2, 3), floats(2, 3, seed=1), floats(3)
    options = {
        "input_names": ["x", "y"], "output_names": ["sum"], "dynamic_axes": {"x": {0: "n"}, "y": {-2: "n"}, "sum": [0]},
    }  # fmt: skip
    keywords, file = {"scale": 2, "shift": shift}, io.BytesIO()
    proto = export(model, ([x, y],), tmp_path / "m.onnx", kwargs=keywords, **options)
    export(model, ([x, y], keywords), file, **options)
    assert (tmp_path / "m.onnx").read_bytes() == file.getvalue() == proto.SerializeToString()
    assert shapes(proto.graph.input) == {"x": ["n", 3], "y": ["n", 3], "input_2": [3]}
    assert shapes(proto.graph.output) == {"sum": ["n", 3], "output_1": [3, "n"]}
    assert_same(runtime(proto)(x, y, shift), model([x, y], **keywords))


def test_one_tensor_given_twice_is_two_inputs_and_tied_weights_are_one():
    x, layer = floats(2, 3), nn.Linear(3, 3, bias=False)
    proto = check(Calls(lambda a, b, x, y: a(x) - b(y), a=layer, b=layer), (x, x), (x, x + 1))
    assert [weight.name for weight in proto.graph.initializer] == ["layers.a.weight"]


@pytest.mark.parametrize("opset", [13, 17, 23])
def test_opsets(opset):
    model = Calls(lambda norm, x: F.gelu(norm(x)).amax(1).view(len(x), 1, 4).sum(0), norm=nn.LayerNorm(4))
    proto = check(model, floats(2, 3, 4), floats(5, 6, 4), dynamic_axes=BOTH, opset_version=opset)
    assert proto.opset_import[0].version == opset
    assert ("LayerNormalization" in kinds(proto)) == (opset >= 17)
    if opset < 18:
        with pytest.raises(ExportError, match=r"BitwiseAnd .* later opset_version"):
            export(Calls(lambda x: x & 3), ids(2), opset_version=opset)


def test_compiled_loaded_and_differentiating_models():
    model = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 2))
    compiled = mg.compile(model)
    for _ in range(3):
        compiled(floats(2, 3))
    again = load(check(compiled, floats(2, 3), floats(5, 3), dynamic_axes=BATCH)).to(mg.get_default_device())
    check(again, floats(1, 3), floats(5, 3), dynamic_axes=BATCH)
    slope = Calls(lambda net, x: mg.autograd.grad(net(x).sum(), x, create_graph=True), net=model)
    proto, x = export(slope, floats(2, 3).requires_grad_(), dynamic_axes=BATCH), floats(5, 3).requires_grad_()
    assert_same(runtime(proto)(x), slope(x))
    assert [p.grad for p in model.parameters()] == [None] * 4


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"input_names": "x"}, TypeError, "list of names"),
        ({"output_names": ["a", "b"]}, ValueError, "2 output_names for 1"),
        ({"input_names": ["x"], "output_names": ["x"]}, ValueError, "different names"),
        ({"input_names": ["weight"]}, ValueError, "different names"),
        ({"dynamic_axes": {"x": [0]}}, ValueError, r"\['x'\], but the inputs and outputs are"),
        ({"dynamic_axes": {"input": [2]}}, ValueError, r"axes of the shape \(2, 3\)"),
        ({"dynamic_axes": {"input": 0}}, ValueError, "axes of the shape"),
        ({"dynamic_axes": {"input": {0: "n", 1: "n"}}}, ValueError, "both 2 and 3"),
        ({"dynamic_axes": {"output": [0]}}, ValueError, "only outputs"),
        ({"dynamic_axes": {"input": [1]}}, ExportError, "does not run with other sizes"),
        ({"opset_version": 11}, ValueError, "from 13"),
        ({"export_params": False}, ValueError, "not supported"),
        ({"args": np.ones((2, 3))}, TypeError, "no tensor"),
        ({"model": mg.relu}, TypeError, "expected a Module"),
        ({"model": Calls(len)}, TypeError, "must return tensors"),
        ({"f": io.StringIO()}, TypeError, "binary|'wb'"),
    ],
)
def test_bad_arguments_leave_the_old_file(options, error, message, tmp_path):
    (path := tmp_path / "m.onnx").write_bytes(b"old")
    with pytest.raises(error, match=message):
        export(**{"model": nn.Linear(3, 2), "args": floats(2, 3), "f": path, **options})
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]


def test_weights_too_large_for_one_file():
    huge = mg.zeros((), device="cpu").expand(2**29)
    with pytest.raises(ExportError, match="under 2 GiB"):
        export(Calls(lambda x: x + huge[0]), floats(2).cpu())


def test_a_full_disk_leaves_the_old_file(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    (path := tmp_path / "m.onnx").write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        export(nn.Linear(3, 2), floats(2, 3), path)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]


REFUSALS = "depends on data|a branch on|must return tensors|which has no ONNX form"


@pytest.mark.parametrize(("dtype", "at_least"), [("float32", 561), ("int64", 394)])
def test_every_op_is_right_or_refused(dtype, at_least):
    """A new primitive need not export, but no sample that does may stop."""
    right, refusals = 0, []
    for info in OPS:
        for sample in info.samples[:3] if dtype in info.dtypes and "empty" not in info.name else ():
            args, kwargs, tensors = arguments(mg, sample, dtype)
            if not tensors or not all(x.numel() and not x.isnan().any() for x in tensors):
                continue
            model = Calls(info.function(mg))
            try:
                proto = export(model, tuple(args), kwargs=kwargs)
            except (ExportError, TypeError) as error:
                refusals.append(str(error))
                continue
            try:
                assert_same(runtime(proto)(*tensors), model(*args, **kwargs), max(tolerance(info, "float32"), 1e-5))
            except Exception as error:
                error.add_note(info.name)
                raise
            right += 1
    assert [text for text in refusals if not re.search(REFUSALS, text)] == []
    assert right >= at_least
