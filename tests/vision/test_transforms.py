import pickle
import warnings

import numpy as np
import pytest

import minigrad as mg
from minigrad import nn
from minigrad.utils.data import DataLoader
from minigrad.vision import datasets, utils
from minigrad.vision import transforms as T
from minigrad.vision.transforms import functional as F
from minigrad.vision.transforms import v2

from ..support.helpers import assert_close, assert_equal
from ..support.images import picture

FLOATS = F.to_tensor(picture())


def test_values():
    x = mg.arange(6, dtype=mg.uint8).view(1, 2, 3)
    assert F.rotate(x[:, :1], 90, expand=True).tolist() == [[[2], [1], [0]]]
    assert F.affine(x, 0, (1, 0), 1, 0, fill=9).tolist() == [[[9, 0, 1], [9, 3, 4]]]
    assert F.pad(x[0], (2, 0, -1, 0), padding_mode="symmetric").tolist() == [[1, 0, 0, 1], [4, 3, 3, 4]]
    assert F.crop(x, -1, 2, 2, 2).tolist() == [[[0, 0], [2, 0]]]
    assert F.crop(x, -5, 9, 1, 2).tolist() == [[[0, 0]]]
    assert F.to_tensor(np.array([[65535]], np.uint16)).item() == 65535
    assert np.asarray(F.to_pil_image(mg.tensor([[-0.1, 0.5, 1.1]]))).tolist() == [[0, 127, 255]]
    assert utils.make_grid([x, x + 6, x], 2, 0, pad_value=1)[2, 1:3].tolist() == [
        [3, 4, 5, 9, 10, 11],
        [0, 1, 2, 1, 1, 1],
    ]


@pytest.mark.parametrize("transform", [
    T.Resize(7), T.Resize((20, 9), "bicubic"), T.Pad(2), T.RandomCrop(14, 3), T.Normalize((0.1, 0.2, 0.3), (1, 2, 3)),
    T.RandomRotation(30, "bilinear", fill=(1, 0, 0)), T.ColorJitter(0.2, 0.2, 0.2, 0.2), T.GaussianBlur(3),
    T.RandomErasing(1, value="random"),
], ids=lambda transform: type(transform).__name__)  # fmt: skip
def test_a_tensor_with_a_gradient_gets_the_same_on_any_device(transform, device):
    tracked = FLOATS.to(device, copy=True).requires_grad_()
    results = [(mg.manual_seed(1), transform(x))[1] for x in (FLOATS, tracked)]
    assert_close(results[1], results[0].numpy(), 1e-5)
    results[1].sum().backward()
    assert tracked.grad.isfinite().all() and tracked.grad.any()
    assert_equal(FLOATS, F.to_tensor(picture()).numpy())


def test_a_random_crop_pads_as_pad_does():
    for image in picture(), picture(mode="P"), FLOATS:
        for padding in 2, (3, -1, 0, 2):
            size = F.get_dimensions(padded := F.pad(image, padding))[1:]
            assert np.array_equal(T.RandomCrop(size, padding)(image), padded)


def test_under_vmap():
    steps, batch = T.Compose([T.Pad(1), T.Resize(8), T.Normalize([0.5] * 3, [0.2] * 3)]), mg.stack([FLOATS, -FLOATS])
    assert_close(mg.vmap(steps)(batch), steps(batch).numpy(), 1e-5)


def test_in_a_compiled_model():
    model = nn.Sequential(T.Resize(8), T.CenterCrop(6), T.Normalize([0.5] * 3, [0.2] * 3))
    compiled, flip = mg.compile(model, fullgraph=True), mg.compile(lambda x: T.RandomHorizontalFlip()(x) + 0)
    for x in FLOATS, FLOATS * 2, FLOATS * 3:
        assert_close(compiled(x), model(x).numpy(), 1e-5)
    mg.manual_seed(0)
    with warnings.catch_warnings(action="ignore"):
        assert {flip(mg.tensor([[0.0, 1.0]]))[0, 0].item() for _ in range(12)} == {0, 1}


def test_augmentation_follows_the_seed_with_or_without_workers():
    steps = T.Compose([T.RandomResizedCrop(6), T.RandAugment(), T.ToTensor()])
    data = pickle.loads(pickle.dumps(datasets.FakeData(4, (3, 9, 9), transform=steps)))

    def epoch(seed, workers=0):
        mg.manual_seed(seed)
        return [x.tolist() for x, _ in DataLoader(data, 2, num_workers=workers)]

    assert epoch(0) == epoch(0, workers=2) != epoch(1)


def test_choosers():
    mg.manual_seed(0)
    a, b = (lambda text: text + "a"), T.Lambda(lambda text: text + "b")
    for chooser, common, share in [
        (T.RandomApply([a, b], 0.8), "ab", 0.8), (T.RandomChoice([a, b, b], [3, 1, 0]), "a", 0.75),
        (T.RandomOrder([a, b]), "ba", 0.5),
    ]:  # fmt: skip
        results = [chooser("") for _ in range(500)]
        assert len(set(results)) == 2 and results.count(common) / 500 == pytest.approx(share, abs=0.06)


def test_the_images_of_a_sample_share_their_draws_and_labels_pass():
    steps = v2.Compose([v2.RandomCrop(5), v2.RandomHorizontalFlip()])
    for _ in range(5):
        image, target = steps(picture(), {"mask": picture(mode="L"), "label": mg.tensor(3)})
        assert image.convert("L") == target["mask"] and image.size == (5, 5) and target["label"] == 3
    image, label = v2.Compose([v2.ToImage(), v2.ToDtype(mg.float32, scale=True)])(picture(), 7)
    assert mg.equal(image, FLOATS) and label == 7


@pytest.mark.parametrize("call, error, message", [
    (lambda: T.Normalize([0.5], [0.5])(picture()), TypeError, "got Image; put ToTensor"),
    (lambda: T.Normalize([0.5] * 3, [0.5] * 3)(FLOATS[:1]), mg.ShapeError, "3 values for the 1 channels"),
    (lambda: T.Normalize([0.5], [0])(FLOATS), ValueError, "std cannot be zero"),
    (lambda: T.ToTensor()(FLOATS), TypeError, "got Tensor"),
    (lambda: T.Resize(4)(np.zeros((5, 5, 3))), TypeError, "got ndarray; convert"),
    (lambda: T.Resize(4)("cat.jpg"), TypeError, "got str"),
    (lambda: T.RandomCrop(14)(picture()), mg.ShapeError, r"larger than the image, \(13, 18\)"),
    (lambda: T.ToPILImage()(FLOATS.permute(1, 2, 0)), mg.ShapeError, "up to 4 channels"),
    (lambda: T.ColorJitter(hue=0.6), ValueError, "hue must be"),
    (lambda: T.RandomRotation(-5), ValueError, "degrees must be"),
    (lambda: T.RandomHorizontalFlip(50), ValueError, "p must be"),
    (lambda: T.GaussianBlur(4)(FLOATS), ValueError, "odd sizes"),
    (lambda: v2.Resize(4)(FLOATS, FLOATS[0]), NotImplementedError, "no tv_tensors"),
    (lambda: T.AutoAugment, AttributeError, "lacks it; the nearest is .RandAugment"),
])  # fmt: skip
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call()
