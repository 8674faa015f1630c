"""minigrad.vision against the real torchvision."""

import importlib.util
import inspect
import io

import numpy as np
import pytest
import torch

import minigrad as mg

if not (importlib.util.find_spec("torchvision") and importlib.util.find_spec("PIL")):
    pytest.skip("needs Pillow, and `pip install --no-deps torchvision`", allow_module_level=True)

from PIL import Image

from minigrad import vision

from ..support.images import picture, write_cifar, write_folder, write_mnist
from ..support.torchvision import real_torchvision

torchvision = real_torchvision()
importlib.import_module("torchvision.transforms.v2")
SIDES = (mg, vision), (torch, torchvision)
CORNERS = [[0, 0], [17, 0], [17, 12], [0, 12]], [[2, 1], [15, 2], [16, 11], [1, 9]]
SMOOTH = {"interpolation": "BILINEAR"}
BLENDING = "resize", "rotate", "affine", "perspective", "adjust", "autocontrast"
CALLS = [
    ("resize", 7), ("resize", [20]), ("resize", (9, 25)), ("resize", 10, {"max_size": 12}),
    ("resize", (5, 30), {"interpolation": "BICUBIC"}), ("resize", (7, 7), {"interpolation": "NEAREST"}),
    ("resize", (7, 7), {"antialias": False}), ("resized_crop", 1, 2, 8, 9, (6, 6)),
    ("pad", 2), ("pad", (1, 3), 1), ("pad", (1, -2, 3, 4)), ("pad", (1, 2, -3, 4), 0, "edge"),
    ("pad", (3, 2), 0, "reflect"), ("pad", 4, 0, "symmetric"),
    ("crop", 2, 3, 5, 6), ("crop", -2, 15, 6, 7), ("center_crop", 6), ("center_crop", (16, 7)), ("center_crop", 21),
    ("hflip",), ("vflip",), ("ten_crop", (4, 5)),
    ("rotate", 31.0), ("rotate", 90, {"expand": True}), ("rotate", -50.0, {"expand": True, "fill": 1} | SMOOTH),
    ("rotate", 21.0, {"center": [3, 4]}), ("rotate", 21.0, {"center": [3, 4], "expand": True}),
    ("affine", 17.0, [2, -1], 1.3, [11.0, -7.0]), ("affine", -40.0, [0, 3], 0.7, 9.0, {"fill": 1} | SMOOTH),
    ("affine", 5.0, [0, 0], 1.0, 0.0, {"center": [1, 2]} | SMOOTH), ("perspective", *CORNERS),
    ("adjust_brightness", 1.4), ("adjust_contrast", 0.6), ("adjust_saturation", 1.7), ("adjust_sharpness", 2.0),
    ("adjust_hue", 0.3), ("adjust_hue", -0.12), ("adjust_gamma", 0.7, 0.9), ("rgb_to_grayscale",),
    ("rgb_to_grayscale", 3), ("gaussian_blur", [3, 5]), ("gaussian_blur", 5, [0.5, 2.0]), ("invert",),
    ("solarize", 1), ("autocontrast",), ("posterize", 3), ("equalize",),
]  # fmt: skip


def pixels(result):
    if isinstance(result, tuple | list):
        return np.stack([*map(pixels, result)])
    return np.asarray(result.convert("RGB") if getattr(result, "mode", None) == "P" else result)


def assert_alike(ours, theirs, levels=0):
    """Floats agree up to rounding, and bytes exactly or within some levels."""
    if isinstance(theirs, Image.Image):
        assert ours.mode == theirs.mode
    ours, theirs = pixels(ours), pixels(theirs)
    assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
    np.testing.assert_allclose(ours * 1.0, theirs * 1.0, rtol=0, atol=1e-5 if ours.dtype.kind == "f" else levels)


def image_for(library, kind):
    if kind not in ("bytes", "floats"):
        return picture(mode=kind)
    array = np.stack([np.asarray(picture(seed=seed)).transpose(2, 0, 1) for seed in (0, 1)])
    return library.tensor(array[0]) if kind == "bytes" else library.tensor(array) / 255


@pytest.mark.filterwarnings("ignore:Anti-alias")
@pytest.mark.parametrize("call", CALLS, ids=str)
def test_functions(call):
    name, *arguments = call
    options = arguments.pop() if arguments and isinstance(arguments[-1], dict) else {}
    for kind in "RGB", "L", "bytes", *["floats"] * (name not in ("posterize", "equalize")), *["P"] * (name == "pad"):
        results = []
        for library, package in SIDES:
            modes = package.transforms.InterpolationMode
            named = {key: modes[value] if key == "interpolation" else value for key, value in options.items()}
            results.append(getattr(package.transforms.functional, name)(image_for(library, kind), *arguments, **named))
        # Where floats become bytes, a last bit can decide the level.
        rounds = name == "gaussian_blur" or (kind == "bytes" and name.startswith(BLENDING))
        assert_alike(*results, levels=int(rounds))


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L", "LA", "P", "1", "I", "F", "CMYK"])
def test_conversions(mode):
    ours, theirs = vision.transforms.functional, torchvision.transforms.functional
    image = picture(mode=mode)
    assert_alike(ours.to_tensor(image), theirs.to_tensor(image))
    assert_alike(ours.pil_to_tensor(image), theirs.pil_to_tensor(image))
    if mode != "1":
        assert_alike(ours.to_tensor(np.array(image)), theirs.to_tensor(np.array(image)))
        assert_alike(ours.to_pil_image(ours.pil_to_tensor(image) // (255 if mode == "F" else 1)),
                     theirs.to_pil_image(theirs.pil_to_tensor(image) // (255 if mode == "F" else 1)))  # fmt: skip


def test_dtypes():
    names = "uint8", "int16", "int32", "float64"
    for first in names:
        for second in *names, "float32":
            results = []
            for library, package in SIDES:
                convert = package.transforms.functional.convert_image_dtype
                image = convert(image_for(library, "bytes"), getattr(library, first))
                results.append(convert(image, getattr(library, second)))
            assert_alike(*results)


@pytest.mark.parametrize("version", ["first", "v2"])
def test_pipelines(version):
    results = []
    for library, package in SIDES:
        t = package.transforms.v2 if version == "v2" else package.transforms
        floats = [t.ToImage(), t.ToDtype(library.float32, scale=True)] if version == "v2" else [t.ToTensor()]
        steps = [
            t.Resize(20, Image.BICUBIC), t.CenterCrop(18), t.Pad(1, (9, 8, 7)),
            t.RandomCrop(22, 1, padding_mode="edge"), t.RandomRotation((10, 10)),
            t.RandomAffine((5, 5), scale=(2, 2), shear=(3, 3, 4, 4)),
            t.ColorJitter(contrast=(2, 2)), t.RandomHorizontalFlip(1), t.RandomVerticalFlip(0), t.RandomSolarize(99, 1),
            t.RandomResizedCrop(9, (2, 2), (2, 3)), *floats, t.GaussianBlur(3, 0.7),
            t.Normalize((0.1, 0.2, 0.3), [0.5]),
        ]  # fmt: skip
        results.append(t.Compose(steps)(picture()))
    assert_alike(*results)


@pytest.mark.parametrize("name, arguments", [
    ("RandomCrop", (14, 2, True)), ("RandomResizedCrop", (4,)), ("RandomAffine", (30, (0.3, 0.1), (0.5, 1.2), 20)),
    ("ColorJitter", (0.5, 0.5, 0.5, 0.2)), ("RandomPerspective", ()), ("RandomErasing", (0.8,)),
    ("RandAugment", (2, 20)), ("TrivialAugmentWide", ()),
])  # fmt: skip
def test_random_transforms_have_the_same_distribution(name, arguments):
    ramps = np.dstack([*np.meshgrid(np.arange(40, 220, 10), np.arange(20, 215, 15)), np.full((13, 18), 150)])
    image, draws = Image.fromarray(ramps.astype(np.uint8)), []
    for library, package in SIDES:
        library.manual_seed(0)
        given = package.transforms.ToTensor()(image) * 255 if name == "RandomErasing" else image
        transform = getattr(package.transforms, name)(*arguments)
        values = np.stack([pixels(transform(given)) for _ in range(400)]) / 255
        draws.append(np.stack([values, values**2], 1))
    (ours, theirs), error = draws, np.sqrt((draws[0].var(0) + draws[1].var(0)) / 400)
    assert (np.abs(ours.mean(0) - theirs.mean(0)) <= 4.5 * error + 1e-6).all()


def test_signatures():
    def parameters(thing):
        found = inspect.signature(thing).parameters.values()
        return [(p.name, str(p.default).replace("minigrad", "torch").partition("<function")[0]) for p in found]

    differing = set()
    for path in "transforms", "transforms.functional", "datasets", "utils", "models.resnet", "models.vgg":
        ours, theirs = (importlib.import_module(f"{package.__name__}.{path}") for _, package in SIDES)
        for name in ours.__all__:
            mine, other = getattr(ours, name), getattr(theirs, name)
            if callable(mine) and not name.endswith(("Weights", "ToTensor")) and parameters(mine) != parameters(other):
                differing.add(name)
    assert differing == {"Lambda", "ConvertImageDtype"}  # which have v2's


@pytest.mark.parametrize("shape, options", [
    ((5, 3, 4, 6), {"nrow": 2}), ((3, 1, 4, 4), {"padding": 0, "normalize": True}), ((4, 6), {}), ((1, 4, 6), {}),
    ((4, 3, 2, 2), {"normalize": True, "scale_each": True, "pad_value": 0.5, "nrow": 3}),
    ((2, 3, 2, 2), {"normalize": True, "value_range": (-1, 1)}),
], ids=str)  # fmt: skip
def test_grids(shape, options):
    values, grids, files = np.random.default_rng(0).normal(size=shape).astype(np.float32), [], []
    for library, package in SIDES:
        grids.append(package.utils.make_grid(library.tensor(values, requires_grad=True), **options))
        package.utils.save_image(library.tensor(values), file := io.BytesIO(), "png", **options)
        files.append(Image.open(file))
    assert_alike(grids[0], grids[1].detach())
    assert_alike(*files)


@pytest.mark.filterwarnings("ignore:.*does not hold the published", "ignore:dtype.*align")
@pytest.mark.parametrize("name", ["MNIST", "FashionMNIST", "CIFAR10", "CIFAR100", "ImageFolder"])
def test_datasets(name, tmp_path, monkeypatch):
    monkeypatch.setattr(torchvision.datasets.cifar, "check_integrity", lambda *_: True)  # our files are made up
    if name == "ImageFolder":
        write_folder(tmp_path, {"b": "red", "B": "blue", "a/z": "gray", "a/y/x": "green", "a/y-": "white"}, 11)
    elif "MNIST" in name:
        write_mnist(tmp_path, name)
    else:
        write_cifar(tmp_path, getattr(torchvision.datasets, name))
    for options in [{}] if name == "ImageFolder" else [{"train": True}, {"train": False}]:
        ours, theirs = (getattr(package.datasets, name)(str(tmp_path), **options) for _, package in SIDES)
        for field in "classes", "class_to_idx", "samples", "targets", "data", "raw_folder", "train_list", "tgz_md5":
            mine, other = getattr(ours, field, None), getattr(theirs, field, None)
            np.testing.assert_equal(np.asarray(mine).tolist(), np.asarray(other).tolist())
            assert type(mine).__name__ == type(other).__name__ or field == "train_list"
        assert len(ours) == len(theirs) and ours[1][1] == theirs[1][1] and type(ours[1][1]) is int
        assert_alike(ours[1][0], theirs[1][0])


@pytest.mark.parametrize("block, options", [
    ("BasicBlock", {}),
    ("Bottleneck", {"groups": 2, "width_per_group": 4, "replace_stride_with_dilation": [False, True, True]}),
])  # fmt: skip
def test_resnets(block, options):
    ours, theirs = (
        package.models.ResNet(getattr(package.models.resnet, block), [1, 1, 2, 1], 5, **options) for _, package in SIDES
    )
    assert [name for name, _ in ours.named_modules()] == [name for name, _ in theirs.named_modules()]
    for (name, mine), other in zip(ours.named_parameters(), theirs.parameters(), strict=True):
        assert mine.numel() < 2000 or mine.std().item() == pytest.approx(other.std().item(), rel=0.1), name
    ours.load_state_dict({name: mg.tensor(value.numpy()) for name, value in theirs.state_dict().items()})
    x = np.random.default_rng(0).normal(size=(2, 3, 40, 40)).astype(np.float32)
    assert_alike(ours.eval()(mg.tensor(x)).detach(), theirs.eval()(torch.tensor(x)).detach())


@pytest.mark.parametrize("name", ["vgg11", "vgg11_bn", "vgg16", "vgg16_bn", "vgg19", "vgg19_bn"])
def test_vggs_have_the_same_layers(name, monkeypatch):
    for layer in mg.nn.Linear, mg.nn.Conv2d:  # or 140 million numbers would be drawn
        monkeypatch.setattr(layer, "reset_parameters", lambda self: None)
    with torch.device("meta"):
        theirs = getattr(torchvision.models, name)(init_weights=False, num_classes=3, dropout=0.2)
    assert repr(getattr(vision.models, name)(init_weights=False, num_classes=3, dropout=0.2)) == repr(theirs)


def test_a_resized_mask_keeps_every_trace_of_true():
    mask = np.eye(9, dtype=bool)[None]
    assert_alike(*[package.transforms.Resize(4)(lib.tensor(mask)).int() for lib, package in SIDES])


def test_our_loader_collates_the_tensors_of_torchvisions_transforms():
    sets = [vision.datasets.FakeData(2, (3, 4, 4), transform=package.transforms.ToTensor()) for _, package in SIDES]
    (ours,), (theirs,) = (mg.utils.data.DataLoader(each, 2) for each in sets)
    assert type(theirs[0]) is mg.Tensor and mg.equal(ours[0], theirs[0])
