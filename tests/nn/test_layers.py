"""What the records cannot show: layers' state and randomness, extreme values, initialisers and `nn.utils`."""

import math

import numpy as np
import pytest

import minigrad as mg
import minigrad.nn.functional as F
from minigrad import nn
from minigrad.nn import init
from minigrad.nn.utils import rnn

from ..support.helpers import assert_close, assert_equal, host, leaf, noise


def test_batch_norm_tracks_the_unbiased_variance_and_only_in_training():
    layer, x = nn.BatchNorm1d(2, momentum=0.25, dtype=mg.float64), noise(3, 2, 2) * 3 + 5
    layer(leaf(x))
    mean, variance = x.mean((0, 2)) / 4, 0.75 + x.var((0, 2), ddof=1) / 4
    assert_close(layer.eval()(leaf(x)), (x - mean[:, None]) / np.sqrt(variance[:, None] + 1e-5))
    assert_close(layer.running_mean, mean)
    assert_close(layer.running_var, variance)
    assert layer.num_batches_tracked.item() == 1 and not layer.running_var.requires_grad


def test_batch_norm_without_momentum_averages_the_batches_that_it_accepted():
    layer, batches = nn.BatchNorm1d(2, momentum=None), noise(3, 4, 2)
    for batch in batches:
        with pytest.raises(ValueError, match="drop_last"):
            layer(mg.ones(1, 2))
        layer(mg.tensor(batch).float())
    assert_close(layer.running_mean, batches.mean((0, 1)))


@pytest.mark.parametrize("layer", [lambda: nn.BatchNorm1d(1), lambda: nn.LayerNorm([1, 3]), lambda: nn.GroupNorm(1, 1)])
def test_norms_survive_a_mean_that_dwarfs_the_spread_and_take_half_precision(layer):
    want = np.array([[[-1, 0, 1]]]) * 1.5**0.5
    assert_close(layer()(mg.tensor([[[49999.0, 50000, 50001]]])), want, 1e-2)
    out = layer()(mg.tensor([[[-1000, 0, 1000]]], dtype=mg.float16))
    assert out.dtype is mg.float16
    assert_close(out, want, 1e-3)


def test_cross_entropy_of_huge_and_infinite_logits():
    logits = leaf([[1e9, 1e9], [-900, 900], [-math.inf, 0]], mg.float32)
    losses = F.cross_entropy(logits, mg.tensor([1, 0, 1]), reduction="none")
    losses.sum().backward()
    assert_close(losses, [math.log(2), 1800, 0])
    assert_close(logits.grad, [[0.5, -0.5], [-1, 1], [0, 0]])


def test_a_batch_of_only_ignored_labels_has_no_mean_and_no_gradient():
    logits = leaf(noise(2, 3), mg.float32)
    loss = F.cross_entropy(logits, mg.tensor([-100, -100]))
    loss.backward()
    assert loss.isnan().item()
    assert_equal(logits.grad, np.zeros((2, 3)))


def test_a_half_precision_mean_counts_more_labels_than_it_could_hold():
    assert_close(F.cross_entropy(mg.zeros(70000, 2).half(), mg.zeros(70000).long()), math.log(2), 1e-3)


def test_binary_losses_are_finite_where_the_sigmoid_saturates():
    logits, target = leaf([-900, -900, 0, 900, 900], mg.float32), mg.tensor([0.0, 1, 1, 0, 1])
    losses = F.binary_cross_entropy_with_logits(logits, target, reduction="none")
    assert_close(losses, [0, 900, math.log(2), 900, 0])
    assert_close(mg.autograd.grad(losses.sum(), logits)[0], [0, -1, -0.5, 1, 0])
    losses = F.binary_cross_entropy(logits.sigmoid(), target, reduction="none")
    assert_close(losses, [0, 100, math.log(2), 100, 0])
    assert_close(mg.autograd.grad(losses.sum(), logits)[0], [0, 0, -0.5, 0, 0])


@pytest.mark.parametrize(
    ("function", "values", "slopes"),
    [
        (F.softplus, [0, math.log(2), 900], [0, 0.5, 1]), (F.logsigmoid, [-900, -math.log(2), 0], [1, 0.5, 0]),
        (F.elu, [-1, 0, 900], [0, 1, 1]), (F.silu, [0, 0, 900], [0, 0.5, 1]), (F.relu6, [0, 0, 6], [0, 0, 0]),
        (F.leaky_relu, [-9, 0, 900], [0.01, 0.01, 1]), (lambda x: F.gelu(x, "tanh"), [0, 0, 900], [0, 0.5, 1]),
    ],
)  # fmt: skip
def test_activations_at_zero_and_far_from_it(function, values, slopes):
    x = leaf([-900, 0, 900], mg.float32)
    assert_close(function(x), values)
    assert_close(mg.autograd.grad(function(x).sum(), x)[0], slopes)


def test_binary_cross_entropy_of_enough_elements_to_be_compiled():
    losses = F.binary_cross_entropy(mg.tensor([0, 0.25, 1]).repeat(100000), mg.full([300000], 0.25), reduction="none")
    assert_close(losses, np.tile([25, math.log(4) / 4 + math.log(4 / 3) * 0.75, 75], 100000))


def test_softplus_curves_at_zero():
    assert mg.autograd.gradgradcheck(F.softplus, [leaf([0.0])])


def test_zero_vectors_and_zero_probabilities_give_no_nan():
    x = leaf([[0, 0], [3, 4]])
    assert_close(F.normalize(x), [[0, 0], [0.6, 0.8]])
    assert_close(F.cosine_similarity(x, x), [0, 1])
    assert mg.autograd.grad(F.normalize(x).sum(), x)[0].isfinite().all()
    assert_close(F.kl_div(leaf([-1, -2]), leaf([0, 1]), reduction="none"), [0, 2])


@pytest.mark.parametrize("loss", [nn.MSELoss, nn.L1Loss, nn.SmoothL1Loss, nn.HuberLoss])
def test_a_loss_that_broadcasts_warns_at_the_callers_line(loss):
    with pytest.warns(UserWarning, match=r"\(3, 1\).*\(3,\).*\(3, 3\)") as caught:
        loss()(mg.ones(3, 1), mg.ones(3))
    assert caught[0].filename == __file__


def test_the_old_spelling_of_reduction():
    with pytest.warns(UserWarning, match="reduction='sum'"):
        assert F.mse_loss(mg.ones(3), mg.zeros(3), size_average=False).item() == 3
    with pytest.warns(UserWarning, match="reduction='none'"):
        assert nn.L1Loss(reduce=False)(mg.ones(3), mg.zeros(3)).shape == (3,)


@pytest.mark.parametrize(
    "layer", [nn.ReLU, nn.ReLU6, nn.LeakyReLU, nn.ELU, nn.SiLU, nn.Mish, nn.Hardtanh, nn.Dropout, nn.Dropout2d]
)
def test_inplace_overwrites_its_input_with_the_same_values_and_gradients(layer):
    found = []
    for inplace in False, True:
        mg.manual_seed(0)
        x = leaf(noise(3, 3, 2, 1))
        hidden = x * 2
        out = layer(inplace=inplace)(hidden)
        assert (out is hidden) == inplace
        found.append(mg.stack([out, *mg.autograd.grad(out.square().sum(), x)]))
    assert_close(*found)


def test_dropout_drops_whole_channels_and_nothing_in_evaluation():
    x = mg.ones(8, 8, 2, 3)
    assert set(nn.Dropout2d()(x).sum((2, 3)).flatten().tolist()) == {0, 12}
    assert set(nn.Dropout1d()(x[0]).sum(2).flatten().tolist()) == {0, 6}
    assert nn.Dropout().eval()(x) is x and nn.Dropout2d().eval()(x) is x


def test_embedding_adds_repeats_and_leaves_the_padding_row():
    layer, ids = nn.Embedding(3, 1, padding_idx=-1), mg.tensor([0, 2, 0, 1, 0])
    layer(ids).sum().backward()
    assert layer.weight.grad.tolist() == [[3], [1], [0]] and layer.weight[2].item() == 0
    table = leaf(np.ones((3, 1)))
    F.embedding(ids, table, scale_grad_by_freq=True).backward(mg.arange(5.0).double()[:, None])
    assert_close(table.grad, [[2], [3], [1]])


def test_embedding_shrinks_only_the_long_rows_that_it_reads():
    layer = nn.Embedding.from_pretrained(mg.tensor([[3, 4], [0.3, 0.4], [6, 8]]), max_norm=1)
    assert_close(layer(mg.tensor([0, 1, 0])), [[0.6, 0.8], [0.3, 0.4], [0.6, 0.8]])
    assert_close(layer.weight, [[0.6, 0.8], [0.3, 0.4], [6, 8]])
    assert not layer.weight.requires_grad


def test_a_transposed_convolution_reaches_the_size_asked_for():
    layer, x = nn.ConvTranspose2d(1, 1, 3, stride=2), mg.ones(1, 1, 2, 2)
    assert layer(x, output_size=(1, 1, 5, 6)).shape == (1, 1, 5, 6)
    with pytest.raises(mg.ShapeError, match=r"must be \(5, 5\)"):
        layer(x, output_size=[7, 5])


def test_convolution_results_can_be_viewed_flat():
    layers = nn.Conv2d(1, 2, 2), nn.MaxPool2d(2), nn.AvgPool2d(2), nn.ConvTranspose2d(1, 2, 2), nn.AdaptiveAvgPool2d(3)
    for layer in *layers, nn.Upsample(8), nn.Upsample(5), nn.Upsample(5, mode="bilinear"):
        assert layer(mg.randn(2, 1, 4, 4)).is_contiguous()


def parts(state):
    return state if isinstance(state, tuple) else (state,)


@pytest.mark.parametrize("name", ["RNN", "GRU", "LSTM"])
def test_a_recurrent_layer_is_its_cell_in_a_loop(name):
    layer, cell, x = getattr(nn, name)(2, 3), getattr(nn, name + "Cell")(2, 3), mg.randn(4, 2, 2)
    cell.load_state_dict({key.removesuffix("_l0"): value for key, value in layer.state_dict().items()})
    (out, last), state = layer(x), None
    for step, want in zip(x, out):
        assert_close(parts(state := cell(step, state))[0], want, 1e-5)
    assert_close(mg.stack(parts(state)), mg.cat(parts(last)), 1e-5)


@pytest.mark.parametrize("kind", [nn.RNN, nn.GRU, nn.LSTM])
def test_a_packed_batch_gives_what_each_sequence_gives_alone(kind):
    layer, sequences = kind(2, 3, 2, bidirectional=True), [mg.randn(length, 2) for length in (2, 4, 1, 4)]
    packed, last = layer(rnn.pack_sequence(sequences, enforce_sorted=False))
    out, lengths = rnn.pad_packed_sequence(packed, batch_first=True, padding_value=9, total_length=5)
    assert lengths.tolist() == [2, 4, 1, 4]
    for i, sequence in enumerate(sequences):
        alone, alone_last = layer(sequence)
        assert_close(out[i], F.pad(alone, (0, 0, 0, 5 - len(alone)), value=9), 1e-5)
        assert_close(mg.stack(parts(last))[:, :, i], mg.stack(parts(alone_last)), 1e-5)


@pytest.mark.parametrize("kind", [nn.RNN, nn.GRU, nn.RNNCell, nn.GRUCell, nn.LSTMCell])
def test_a_recurrent_result_can_be_changed_in_place(kind):
    layer, x = kind(2, 3), mg.randn(4, 2, requires_grad=True)
    (want,) = mg.autograd.grad(parts(layer(x))[0].relu().sum(), x)
    assert_close(mg.autograd.grad(parts(layer(x))[0].relu_().sum(), x)[0], want)


def test_recurrent_dropout_acts_between_layers_and_only_in_training():
    layer, x = nn.GRU(2, 3, 2, dropout=1), mg.randn(2, 3, 1, 2)
    assert_equal(layer(x[0])[0], layer(x[1])[0])
    assert layer(x[0])[0].all() and not mg.allclose(layer.eval()(x[0])[0], layer(x[1])[0])


def test_pad_sequence_on_either_side():
    sequences = [mg.tensor([1, 2]), mg.tensor([3])]
    assert rnn.pad_sequence(sequences).tolist() == [[1, 3], [2, 0]]
    assert rnn.pad_sequence(sequences, True, -1, "left").tolist() == [[1, 2], [-1, 3]]


@pytest.mark.parametrize("how", ["mask", "flag", "both"])
def test_a_causal_decoder_does_not_see_the_future(how):
    model, source, target = nn.Transformer(4, 2, 1, 2, 8).eval(), mg.randn(2, 1, 4), mg.randn(3, 1, 4)

    def run(x):
        mask = None if how == "flag" else model.generate_square_subsequent_mask(len(x))
        return model(source, x, tgt_mask=mask, tgt_is_causal=how != "mask")

    assert_close(run(target)[:2], run(target[:2]), 1e-5)
    assert not mg.allclose(model(source, target)[:2], run(target[:2]), atol=1e-3)


def test_a_query_with_every_key_hidden_takes_nothing():
    layer, x = nn.MultiheadAttention(4, 2, batch_first=True), mg.randn(2, 2, 4, requires_grad=True)
    out, weights = layer(x, x, x, key_padding_mask=mg.tensor([[False, True], [True, True]]))
    out.sum().backward()
    assert_close(weights, [[[1, 0], [1, 0]], [[0, 0], [0, 0]]])
    assert x.grad.isfinite().all() and not out[1].any()


def test_attention_drops_weights_only_in_training():
    layer, x = nn.MultiheadAttention(2, 1, dropout=0.5), mg.zeros(8, 2)
    assert set(layer(x, x, x)[1].flatten().tolist()) == {0, 0.25}
    assert set(layer.eval()(x, x, x)[1].flatten().tolist()) == {0.125}


@pytest.mark.parametrize(
    ("call", "error", "pattern"),
    [
        (lambda: nn.Conv2d(3, 4, 1, groups=2), mg.ShapeError, "must divide"),
        (lambda: nn.Conv2d(1, 1, 3, 2, "same"), mg.ShapeError, "stride of 1"),
        (lambda: nn.ConvTranspose1d(1, 1, 3, padding_mode="reflect"), ValueError, "zeros"),
        (lambda: nn.BatchNorm2d(2)(mg.ones(2, 2, 2)), mg.ShapeError, "4-D"),
        (lambda: nn.MSELoss(mg.ones(2), mg.ones(2)), TypeError, "make the loss first"),
        (lambda: nn.Dropout(2), ValueError, "between 0 and 1"),
        (lambda: nn.GRU(2, 3, proj_size=1), ValueError, "LSTM"),
        (lambda: nn.GRU(2, 3)(mg.ones(4, 1, 3)), mg.ShapeError, r"\(T, N, 2\)"),
        (lambda: nn.GRU(2, 3)(mg.ones(4, 2, 2), mg.ones(1, 1, 3)), mg.ShapeError, r"\(1, 2, 3\)"),
        (lambda: nn.LSTM(2, 3)(mg.ones(4, 2), mg.ones(1, 3)), TypeError, "pair"),
        (lambda: nn.Sequential(nn.GRU(2, 3), nn.Linear(3, 1))(mg.ones(4, 2)), TypeError, "got tuple"),
        (lambda: nn.MultiheadAttention(4, 3), mg.ShapeError, "must divide"),
        (lambda: nn.Transformer(2, 1, 1, 1, 2)(mg.ones(3, 1, 2), mg.ones(3, 2, 2)), mg.ShapeError, "one N"),
        (lambda: nn.TransformerEncoderLayer(2, 1)(mg.ones(3, 1, 2), None, mg.ones(3, 1)), mg.ShapeError, r"\(1, 3\)"),
        (lambda: rnn.pack_padded_sequence(mg.ones(2, 2), [1, 2]), mg.ShapeError, "enforce_sorted"),
        (lambda: rnn.pack_padded_sequence(mg.ones(2, 2), [3, 0]), mg.ShapeError, "from 1 to"),
        (lambda: rnn.pad_sequence([mg.ones(2, 2), mg.ones(2, 1)]), mg.ShapeError, "first size"),
        (lambda: init.xavier_uniform_(mg.ones(3)), mg.ShapeError, "2 axes"),
        (lambda: init.kaiming_normal_(mg.ones(3, 3), nonlinearity="gelu"), ValueError, "'relu'"),
    ],
)
def test_bad_settings_and_shapes_are_explained(call, error, pattern):
    with pytest.raises(error, match=pattern):
        call()


@pytest.mark.parametrize(
    ("fill", "mean", "std", "bound"),
    [
        (init.xavier_uniform_, 0, (2 / 600) ** 0.5, (6 / 600) ** 0.5),
        (lambda x: init.xavier_normal_(x, 3), 0, 3 * (2 / 600) ** 0.5, math.inf),
        (init.kaiming_uniform_, 0, (2 / 200) ** 0.5, (6 / 200) ** 0.5),
        (lambda x: init.kaiming_normal_(x, 1, "fan_out"), 0, 400**-0.5, math.inf),
        (init.trunc_normal_, 0, 0.8796, 2),
        (lambda x: init.trunc_normal_(x, std=0.02), 0, 0.02, 2),
        (lambda x: init.trunc_normal_(x, a=1, b=math.inf), 1.5251, 0.4462, math.inf),
    ],
)
def test_initialisers_draw_the_stated_distribution(fill, mean, std, bound):
    weight = nn.Parameter(mg.empty(100, 50, 2, 2))
    assert fill(weight) is weight and weight.is_leaf
    values = host(weight)
    assert abs(values.mean() - mean) < 0.03 * std and abs(values.std() - std) < 0.03 * std
    assert abs(values).max() <= np.float32(bound)


@pytest.mark.parametrize("shape", [(5, 3), (3, 2, 2), (4, 4)])
def test_orthogonal_rows_or_columns(shape):
    matrix = init.orthogonal_(nn.Parameter(mg.empty(shape)), gain=2).flatten(1)
    gram = matrix.T @ matrix if len(matrix) > matrix.shape[1] else matrix @ matrix.T
    assert_close(gram, 4 * np.eye(min(matrix.shape)), 1e-5)


def test_clipping_by_norm_and_by_value():
    a, b, unused = leaf([0, 0]), leaf([0]), leaf([0])
    a.grad, b.grad = mg.tensor([3, -4]).double(), mg.tensor([12]).double()
    assert_close(nn.utils.clip_grad_norm_([a, b, unused], 100, "inf"), 12)
    assert_close(nn.utils.clip_grad_norm_(iter([a, b, a]), 6.5), 13)
    assert_close(mg.cat([a.grad, b.grad]), [1.5, -2, 6])
    nn.utils.clip_grad_value_(a, 1.75)
    b.grad.fill_(math.inf)
    with pytest.raises(RuntimeError, match="non-finite"):
        nn.utils.clip_grad_norm_([a, b], 1, error_if_nonfinite=True)
    assert_close(a.grad, [1.5, -1.75])
    nn.utils.clip_grad_value_(once := (x for x in [a, b]), 1)
    with pytest.raises(ValueError, match="used up"):
        nn.utils.clip_grad_norm_(once, 1)
    with pytest.warns(UserWarning, match="used up"):
        assert nn.utils.clip_grad_norm_(iter([]), 1).item() == 0


def test_a_growing_list_of_modules_is_indexed_without_a_walk(monkeypatch):
    items, layers = nn.ModuleList([nn.ReLU()]), [nn.Tanh() for _ in range(5)]
    with monkeypatch.context() as patch:
        for walk in "__iter__", "__len__":
            patch.setattr(type(items._modules), walk, None)
        for index, layer in enumerate(layers, 1):
            assert items.append(layer)[index] is items[-1] is layer and len(items) == index + 1
    items.register_buffer("extra", mg.ones(1))
    assert len(items) == 6 and items[-1] is layers[-1]
    assert nn.Sequential(dict(zip("0213", layers)))[1] is layers[1]


def test_parameters_as_one_vector():
    layer = nn.Linear(2, 2)
    nn.utils.vector_to_parameters(mg.arange(6.0), layer.parameters())
    assert layer.bias.tolist() == [4, 5]
    assert nn.utils.parameters_to_vector(layer.parameters()).tolist() == [0, 1, 2, 3, 4, 5]


def test_data_parallel_wraps_a_module_on_one_device(monkeypatch):
    layer = nn.Linear(2, 1)
    wrapped = nn.parallel.DataParallel(layer)
    assert list(wrapped.state_dict()) == ["module.weight", "module.bias"]
    assert wrapped(mg.zeros(2, device="cpu")).tolist() == wrapped(input=mg.zeros(2)).tolist() == layer.bias.tolist()
    monkeypatch.setattr(mg.cuda, "is_available", lambda: False)
    assert nn.DataParallel(layer, [0, 1]).module is layer
    monkeypatch.setattr(mg.cuda, "is_available", lambda: True)
    with pytest.raises(ValueError, match="only one GPU"):
        nn.DataParallel(layer, [0, 1])


def test_data_parallel_moves_arguments_to_a_gpu_through_scatter(device):
    class Unpacking(nn.DataParallel):
        def scatter(self, inputs, kwargs, device_ids):
            return super().scatter(inputs[0], kwargs, device_ids)

    batch = [mg.ones(1, device="cpu")]
    out = Unpacking(nn.Identity())(batch)
    assert out.is_cuda if mg.cuda.is_available() else out is batch


def test_image_layers_refuse_what_they_cannot_do():
    for layer in nn.InstanceNorm2d(2), nn.PixelShuffle(2):
        with pytest.raises(mg.ShapeError, match=r"\(3, 2, 1, 1\)"):
            layer(mg.ones(3, 2, 1, 1))
