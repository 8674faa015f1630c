"""A loaded ONNX model as a Module, and what `load` refuses."""

import copy
import io
import pickle

import numpy as np
import pytest

onnx = pytest.importorskip("onnx")

from onnx import numpy_helper  # noqa: E402

import minigrad as mg  # noqa: E402
from minigrad import nn, optim  # noqa: E402
from minigrad._core.dispatch_modes import DispatchMode  # noqa: E402
from minigrad.compiler._cache_entry import CacheEntry  # noqa: E402
from minigrad.onnx import backend, load  # noqa: E402

from ..support.helpers import assert_close, assert_equal, host, noise  # noqa: E402


def parse(text, opset=18, **initializers):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}, "my": 1]> model {text}')
    for name, values in initializers.items():
        values = np.asarray(values)
        values = values.astype(np.float32) if values.dtype == float else values
        model.graph.initializer.append(numpy_helper.from_array(values, name))
    return model


def data(*shape):
    return mg.tensor(noise(*shape), dtype=mg.float32)


def network():
    """Weights, statistics, a constant, a cast and shape arithmetic, as exporters write them."""
    text = """(float[N, 2, 3] x) => (float[N, 2] y) {
        shape = Shape(x)
        batch = Gather(shape, zero)
        flat_shape = Concat<axis = 0>(batch, rest)
        flat = Reshape(x, flat_shape)
        hidden = Gemm<transB = 1>(flat, w, b)
        normal = BatchNormalization(hidden, scale, b, mean, variance)
        offsets = Constant<value_floats = [0.5, -0.5, 1.0, 0.0]>()
        shifted = Add(normal, offsets)
        positive = Greater(shifted, eps)
        gate = Cast<to = 1>(positive)
        gated = Mul(shifted, gate)
        y = MatMul(gated, out)
    }"""
    weights = {"w": noise(4, 6), "b": noise(4), "scale": noise(4, seed=1), "out": noise(4, 2)}
    return parse(text, **weights, mean=noise(4, seed=2), variance=[1.0, 2, 3, 4], eps=1e-6, zero=[0], rest=[-1])


def expected(x):
    hidden = host(x).reshape(-1, 6) @ noise(4, 6).T + noise(4)
    normal = (hidden - noise(4, seed=2)) / np.sqrt(np.arange(1, 5) + 1e-5) * noise(4, seed=1) + noise(4)
    return np.maximum(normal + np.array([0.5, -0.5, 1, 0]), 0) @ noise(4, 2)


def test_it_runs_at_any_batch_size_from_a_path_a_file_or_a_proto(tmp_path):
    proto, path = network(), tmp_path / "mödel 1.txt"  # the suffix does not choose the format
    path.write_bytes(raw := proto.SerializeToString())
    for source in path, str(path), io.BytesIO(raw), proto:
        model = load(source)
        for size in 3, 1, 3, 7:
            assert_close(model(x := data(size, 2, 3)), expected(x), 1e-5)
    assert proto.SerializeToString() == raw
    assert (model.input_names, model.output_names) == (("x",), ("y",))


def test_it_trains_only_its_weights_and_saves_the_rest_too(tmp_path):
    model, x = load(network()), data(16, 2, 3)
    target = model(x).detach().flip(1)
    assert {name for name, _ in model.named_parameters()} == {"w", "b", "scale", "out"}
    assert {name for name, _ in model.named_buffers()} == {"mean", "variance", "eps"}
    optimizer, losses = optim.AdamW(model.parameters(), lr=0.05), []
    for _ in range(40):
        optimizer.zero_grad()
        losses.append(nn.functional.mse_loss(model(x), target))
        losses[-1].backward()
        optimizer.step()
    assert losses[-1] < losses[0] / 5
    assert_equal(model.variance, [1, 2, 3, 4])
    mg.save(model.state_dict(), tmp_path / "tuned")
    fresh = load(network())
    fresh.load_state_dict(mg.load(tmp_path / "tuned"))
    assert_equal(fresh(x), model(x))


def test_scales_bounds_and_masks_are_not_parameters():
    text = """(float[1, 1, 2, 2] x) => (y) {
        scales = Concat<axis = 0>(same, twice)
        large = Resize(x, , scales)
        low = Cast<to = 1>(bound)
        squeezed = Squeeze(low)
        clipped = Clip(large, squeezed)
        powered = Pow(clipped, exponent)
        masked = Add(powered, mask)
        scaled = Mul(masked, gain)
        product = MatMul(scaled, column)
        y = Add(product, bias)
    }"""
    mask = np.triu(np.full((4, 4), -1e4), 1)
    values = {"same": [1.0, 1], "twice": [2.0, 2], "bound": [0.0], "exponent": [2.0], "gain": [0.5], "bias": [1.0]}
    model = load(parse(text, **values, mask=mask, column=np.ones((4, 1)), idle=noise(2)))
    assert [name for name, _ in model.named_parameters()] == ["bias", "column"]
    assert list(model.state_dict()) == ["bias", "column", "bound", "exponent", "gain", "mask"]
    x = data(1, 1, 2, 2)
    masked = np.maximum(host(x), 0).repeat(2, 2).repeat(2, 3) ** 2 + mask
    assert_close(model(x), masked.sum(-1, keepdims=True) / 2 + 1)


def test_a_shape_that_depends_on_the_data_leaves_the_weights_trainable():
    text = "(float[N] x) => (y) { h = Mul(x, w) k = ArgMax(h) y, places = TopK(h, k) }"
    model = load(parse(text, w=[1.0, 2, 3]))
    model(mg.ones(3)).sum().backward()
    assert_equal(model.w.grad, [0, 1, 1])


NAMES = [
    "a.b", "a", "a_", "a.b.c", ".", "..x.", "training", "forward", "float.weight", "_plan", "_kinds",
    "/x/Y:0", "onnx::MatMul_7", "né e", "__metadata__", "__deepcopy__", "__class__", "get_extra_state", "_extra_state",
]  # fmt: skip


def test_any_name_survives_saving_and_copying(tmp_path):
    proto = parse("(float[1] x) => (y) { y = Sum(x) }", **{name: [2.0**i] for i, name in enumerate(NAMES)})
    proto.graph.node[0].input.extend(NAMES)
    state = (model := load(proto)).state_dict()
    assert len(state) == len(NAMES)
    assert {"a.b", "/x/Y:0", "onnx::MatMul_7", "né e"} < state.keys()
    mg.save({name: 2 * x for name, x in state.items()}, tmp_path / "state")
    duplicated = copy.deepcopy(model)
    duplicated.load_state_dict(mg.load(tmp_path / "state"))
    assert [each(mg.zeros(1)).item() for each in (model, duplicated)] == [n * (2 ** len(NAMES) - 1) for n in (1, 2)]


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_copy_is_independent(duplicate):
    model, x = load(network()), data(3, 2, 3)
    model(x)
    duplicated = duplicate(model)
    nn.init.zeros_(model.out)
    assert_equal(model(x), np.zeros((3, 2)))
    assert_close(duplicated(x), expected(x), 1e-5)


@pytest.mark.parametrize(("dtype", "tolerance"), [(mg.float64, 1e-6), (mg.float16, 2e-2)])
def test_constants_and_casts_follow_to(dtype, tolerance, device):
    model, x = nn.Sequential(load(network(), device="cpu")), data(3, 2, 3)
    model(x.cpu())
    out = model.to(device, dtype)(x.to(dtype))
    assert (out.dtype, out.device) == (dtype, x.device)
    assert_close(out, expected(x), tolerance)


def test_a_mask_of_the_lowest_float_stays_finite_in_half_precision():
    text = "(float[2] x) => (y) { lowest = Constant<value_float = -3.4e38>() y = Mul(x, lowest) }"
    assert_equal(load(parse(text)).half()(mg.tensor([0.0, 1]).half()), [0, -65504])


def test_autocast_leaves_nothing_behind():
    model, x = load(network()), data(3, 2, 3)
    with mg.autocast(x.device.type, mg.bfloat16):
        assert model(x).dtype is mg.bfloat16
    assert_close(model(x), expected(x), 1e-5)


def test_shape_arithmetic_never_reaches_the_device():
    seen = []

    class Seen(DispatchMode):
        def op(self, proceed, op, inputs):
            seen.append(proceed())
            return seen[-1]

        def graph_break(self, proceed, what, way_out):
            pytest.fail(what)

    model, x = load(network()), data(3, 2, 3)
    with Seen():
        model(x)
    assert {out.dtype for out in seen} == {mg.float32, mg.bool}


@pytest.mark.filterwarnings("error:compile")
def test_it_compiles_once_for_each_shape(monkeypatch):
    replays, replay = [], CacheEntry.replay
    monkeypatch.setattr(CacheEntry, "replay", lambda *args: replays.append(1) or replay(*args))

    def losses(compiler):
        model = load(network())
        optimizer = optim.SGD(model.parameters(), lr=0.01)

        @compiler
        def step(x):
            optimizer.zero_grad()
            (loss := model(x).square().mean()).backward()
            optimizer.step()
            return loss.detach()

        return [step(data(size, 2, 3)).item() for size in (3, 5) * 4]

    assert_close(losses(mg.compile), losses(lambda step: step), 1e-5)
    assert len(replays) == 5  # the very first trace found no .grad, so it is made again
    compiled = mg.compile(load(network()), fullgraph=True)
    for size in (3, 5) * 2:
        assert_close(compiled(x := data(size, 2, 3)), expected(x), 1e-5)
    assert len(replays) == 7


def test_what_it_remembers_under_a_transform_or_inference_mode_serves_later_calls():
    model, x = load(network()), data(3, 2, 3)

    def loss(weights, sample):
        return mg.func.functional_call(model, weights, sample[None]).sum()

    each = mg.func.vmap(mg.func.grad(loss), (None, 0))({"w": model.w.detach()}, x)
    with mg.inference_mode():
        model(x)
    model(x).sum().backward()
    assert_close(each["w"].sum(0), model.w.grad, 1e-5)
    assert_close(model(x[:1]), expected(x[:1]), 1e-5)


def test_a_shape_that_depends_on_the_data_does_not_compile():
    model = load(parse("(float[N] x, int64[2] shape) => (y) { y = Reshape(x, shape) }"))
    with pytest.raises(mg.compiler.CompileError, match="ONNX shape or condition that depends on the data"):
        mg.compile(model, fullgraph=True)(mg.ones(6), mg.tensor([2, 3]))


def test_changing_an_output_does_not_change_the_next():
    model = load(parse("(float[N] x) => (y, z) { y = Shape(x) z = ConstantOfShape(y) }"))
    for out in model(mg.ones(2)):
        out += 1
    assert [out.tolist() for out in model(mg.ones(2))] == [[2], [0, 0]]


def test_branches_loops_and_local_functions_pass_gradients():
    text = """(float[N] x) => (y) {
        size = Size(x)
        y = Loop(size, , x) <body = body(int64 turn, bool more, float[N] before) => (bool again, float[N] after) {
            again = Identity(more)
            first = Equal(turn, zero)
            after = If(first) <
                then_branch = yes() => (float[N] a) { a = my.Scaled<by = 3.0>(before) },
                else_branch = no() => (float[N] b) { c = my.Scaled(before) b = Mul(c, w) }
            >
        }>
    }
    <domain: "my", opset_import: ["": 18]>
    Scaled <by: float = 2.0> (x) => (y) { c = Constant<value_float: float = @by>() y = Mul(x, c) }"""
    model = load(parse(text, w=[5.0] * 3, zero=0))
    out = model(mg.ones(3))
    out.sum().backward()
    assert_equal(out, [300] * 3)  # 3 * (2 * w) ** 2
    assert_equal(model.w.grad, [120] * 3)


def test_a_fixed_batch_size_is_freed_only_where_the_batch_stays_first():
    def fixed(body, **constants):
        return load(parse(f"(float[2, 3, 2] x) => (y) {{ {body} }}", **constants))

    x = data(4, 3, 2)
    assert_equal(fixed("y = Reshape(x, shape)", shape=[2, -1])(x), host(x).reshape(4, 6))
    assert_equal(fixed("y = Gather<axis = 1>(x, at)", at=2)(x), host(x)[:, 2])
    for model in (
        fixed("y = Reshape(x, shape)", shape=[-1, 2, 3, 1, 2]),
        fixed("y = Slice(x, start, end)", start=[0], end=[2]),
        fixed("y = Add(x, rows)", rows=noise(2, 1, 1)),
        fixed("y = ScatterElements<axis = 1>(x, at, new)", at=[[[0]], [[0]]], new=noise(2, 1, 1)),
        fixed("y = ScatterND(x, at, new)", at=[[0, 1], [1, 1]], new=noise(2, 2)),
        fixed("y = Gather<axis = -3>(x, at)", at=[0, 0, 1, 1]),
    ):
        model(x[:2])
        with pytest.raises(mg.ShapeError, match="only at its batch size of 2; export it again"):
            model(x)


def test_bad_inputs_are_named():
    model, x = load(network()), data(3, 2, 3)
    for args, kwargs in ((), {}), ((x, x), {}), ((x,), {"x": x}), ((), {"z": x}):
        with pytest.raises(TypeError, match=r"takes the inputs \('x',\)"):
            model(*args, **kwargs)
    with pytest.raises(TypeError, match="'x' must be a Tensor, got ndarray"):
        model(host(x))
    with pytest.raises(mg.DTypeError, match=r"must be minigrad\.float32, got minigrad\.int64"):
        model(x.long())
    with pytest.raises(mg.ShapeError, match=r"must have shape \(any, 2, 3\), got \(3, 3, 2\)"):
        model(x.mT)
    with pytest.raises(mg.ShapeError) as caught:
        load(parse("(float[N] x) => (y) { y = Add(x, w) }", w=[1.0, 2]))(mg.ones(3))
    assert "in the ONNX node 'y' (Add)" in caught.value.__notes__


def test_all_that_we_lack_is_listed_at_once():
    text = """(float[1, 1, 2, 2, 2] x, uint32[2] u, seq(float[1]) s, bool c) => (y) {
        a = my.Magic(x)
        b = NoSuchOp(a)
        c1 = Add(a, x)
        c2 = RMSNormalization(a, a)
        old = Upsample(x, x)
        pooled = MaxPool<kernel_shape = [2, 2, 2], storage_order = 1>(x)
        e = Cast<to = 17>(x)
        f = ScatterND<reduction = "max">(x, places, x)
        y = If(c) <
            then_branch = yes() => (g) { g = GridSample(x, x) }, else_branch = no() => (h) { h = Identity(x) }
        >
    }"""
    model = parse(text, opset=23, places=[[0]], wide=np.uint64([1]))
    with pytest.raises(NotImplementedError) as caught:
        load(model)
    assert str(caught.value).splitlines()[1:] == [
        "  attributes: MaxPool's storage_order, ScatterND's reduction='max'",
        "  dtypes: float8e4m3fn, uint32, uint64",
        "  ops: GridSample, NoSuchOp, Upsample, my.Magic",
        "  values that are not dense tensors: sequence",
    ]
    assert not backend.is_compatible(model)


def test_an_opset_that_is_too_new_or_cannot_be_converted_is_refused():
    text = "(float[1, 2] x) => (y) { h = Relu(x) y = BatchNormalization<spatial = 0>(h, w, w, w, w) }"
    with pytest.raises(NotImplementedError, match=r"as in opset 7 \(.* converted: .*spatial.*\): BatchNormalization$"):
        load(parse(text, opset=7, w=[1.0, 1.0]))
    with pytest.raises(NotImplementedError, match="opsets: 999"):
        load(parse(text, opset=999))


def spoiled(change):
    change((model := network()).graph)
    return model.SerializeToString()


RECURSIVE = '(float[1] x) => (y) { y = my.F(x) } <domain: "my", opset_import: ["my": 1]> F (x) => (y) { y = my.F(x) }'
DAMAGED = {
    "empty": b"",
    "a web page": b"<!DOCTYPE html><title>404</title>",
    "a Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 90\n",
    "cut short": network().SerializeToString()[:-90],
    "short weights": spoiled(lambda graph: setattr(graph.initializer[0], "raw_data", b"1234")),
    "a negative size": spoiled(lambda graph: graph.initializer[0].dims.__setitem__(0, -1)),
    "no such dtype": spoiled(lambda graph: setattr(graph.initializer[0], "data_type", 99)),
    "a missing weight": spoiled(lambda graph: graph.initializer.pop(0)),
    "a missing node": spoiled(lambda graph: graph.node.pop()),
    "a missing attribute": spoiled(lambda graph: graph.node[2].attribute.pop()),
    "a weight twice": spoiled(lambda graph: graph.initializer.append(graph.initializer[0])),
    "a cycle": spoiled(lambda graph: graph.node[0].input.__setitem__(0, "y")),
    "mixed dtypes": parse("(float[2] x, int64[2] i) => (y) { y = Div(i, x) }").SerializeToString(),
    "endless recursion": parse(RECURSIVE).SerializeToString(),
}


@pytest.mark.parametrize("damage", DAMAGED)
def test_a_damaged_file_is_named(damage, tmp_path):
    (path := tmp_path / "broken.onnx").write_bytes(DAMAGED[damage])
    with pytest.raises(ValueError, match=r"broken\.onnx' is damaged or is not valid ONNX: \S"):
        load(path)


def test_what_is_no_file_is_refused(tmp_path):
    with pytest.raises(FileNotFoundError):
        load(tmp_path / "absent.onnx")
    with pytest.raises(TypeError, match="got bytes"):
        load(network().SerializeToString())


@pytest.fixture
def external(tmp_path):
    """Writes a model whose weights are said to be at a location. They are in and beside its folder."""
    folder = tmp_path / "model"
    (folder / "parts").mkdir(parents=True)
    onnx.save(network(), folder / "m.onnx", save_as_external_data=True, location="weights", size_threshold=0)
    for place in tmp_path / "weights", folder / "parts" / "weights":
        place.write_bytes((folder / "weights").read_bytes())

    def write(location):
        model = onnx.load(folder / "m.onnx", load_external_data=False)
        for tensor in model.graph.initializer:
            next(entry for entry in tensor.external_data if entry.key == "location").value = location
        (folder / "m.onnx").write_bytes(model.SerializeToString())
        return folder / "m.onnx"

    return write


def test_external_data_is_read_from_the_models_folder(external, monkeypatch):
    x = data(3, 2, 3)
    for location in "weights", "parts/weights":
        assert_close(load(path := external(location))(x), expected(x), 1e-5)
    monkeypatch.chdir(path.parent)
    assert_close(load("m.onnx")(x), expected(x), 1e-5)
    for homeless in io.BytesIO(path.read_bytes()), onnx.load(path, load_external_data=False):
        with pytest.raises(ValueError, match="load the model by its path"):
            load(homeless)


@pytest.mark.parametrize(
    "location", ["{}/weights", "../weights", "parts/../../weights", "link", "out/weights", "absent", "cut"]
)
def test_external_data_that_is_elsewhere_or_incomplete_is_refused(location, external, tmp_path):
    path = external(location.format(tmp_path))
    (path.parent / "link").symlink_to(tmp_path / "weights")
    (path.parent / "out").symlink_to(tmp_path)
    (path.parent / "cut").write_bytes(b"0" * 10)
    with pytest.raises(ValueError, match="external data must be whole, in plain files within its folder"):
        load(path)


def test_external_data_in_a_cache_of_links(external, tmp_path):
    blobs, snapshot = external("parts/m.data").parent, tmp_path / "snapshot"
    (snapshot / "parts").mkdir(parents=True)
    (snapshot / "m.onnx").symlink_to(blobs / "m.onnx")
    (link := snapshot / "parts" / "m.data").symlink_to(blobs / "weights")
    assert_close(load(snapshot / "m.onnx")(x := data(3, 2, 3)), expected(x), 1e-5)
    link.unlink()
    link.symlink_to(tmp_path / "weights")  # which is not beside the model's own file
    with pytest.raises(ValueError, match=r"cannot be read, as its external data.*local_dir"):
        load(snapshot / "m.onnx")


def test_bernoulli_gives_one_with_its_probability_but_not_through_the_backend(device):
    model = parse("(float[3, 2000] p) => (y) { y = Bernoulli<dtype = 9>(p) }")
    mg.manual_seed(0)
    drawn = host(load(model)(mg.tensor([[0], [0.9], [1]]).expand(3, 2000)))
    assert drawn.dtype == bool and not drawn[0].any() and drawn[2].all() and abs(drawn[1].mean() - 0.9) < 0.03
    with pytest.raises(NotImplementedError, match=r"draws random numbers \(Bernoulli\)"):
        backend.prepare(model, device.upper())


@pytest.mark.parametrize(
    "node", ["GroupNormalization<num_groups = 1>(x, w, b)", "MeanVarianceNormalization<axes = [1, 2]>(x)"]
)
def test_a_norm_survives_a_large_mean(node):
    x = (noise(2, 4, 30) + 1000).astype(np.float32)
    model = load(parse(f"(float[2, 4, 30] x) => (y) {{ y = {node} }}", 21, w=np.ones(4), b=np.zeros(4)))
    centred = x - x.mean((1, 2), float, keepdims=True)
    assert_close(model(mg.tensor(x)), centred / centred.std((1, 2), keepdims=True), 1e-3)


def test_the_log_of_a_sum_of_exponentials_keeps_tiny_and_huge_results():
    text = "(float[2, 2] x) => (y, e) { e = Exp(x) s = ReduceSum<keepdims = 0>(e, axes) y = Log(s) }"
    x = mg.tensor([[0.0, -20], [100, 100]], requires_grad=True)
    y, e = load(parse(text, axes=[1]))(x)
    y.sum().backward()
    np.testing.assert_allclose(host(y), [np.exp(-20), 100 + np.log(2)], 1e-6)
    np.testing.assert_allclose(host(x.grad), [[1, np.exp(-20)], [0.5, 0.5]], 1e-6)
    assert_equal(e, host(x.exp()))


def test_a_float16_softmax_over_more_elements_than_float16_can_count():
    model = load(parse("(float16[N] x) => (y) { y = Softmax(x) }"))
    assert_equal(model(mg.zeros(2**17).half()), np.full(2**17, 2.0**-17, np.float16))


def test_a_cubic_resize_of_integers_saturates():
    text = '(uint8[4] x) => (y) { y = Resize<mode = "cubic">(x, , scales) }'
    y = host(load(parse(text, scales=[2.0]))(mg.tensor([0, 0, 255, 255], dtype=mg.uint8)))
    assert y.tolist() == [0, 0, 0, 58, 197, 255, 255, 255]


def test_the_backend_takes_arrays_in_each_form(device):
    x, name = host(data(3, 2, 3)), device.upper()
    prepared = backend.prepare(network(), name)
    for outputs in prepared.run(x), prepared.run([x]), prepared.run({"x": x}), backend.run_model(network(), [x], name):
        assert outputs[0] is outputs["y"]
        assert_close(outputs[0], expected(mg.tensor(x)), 1e-5)
    node = onnx.helper.make_node("Clip", ["x", "", "high"], ["y"])
    assert_equal(backend.run_node(node, [x, np.float32(0)], name, opset_version=11)[0], np.minimum(x, 0))
    assert backend.supports_device(name) and not backend.supports_device("CUDA:99")
    assert backend.is_compatible(network(), name)
