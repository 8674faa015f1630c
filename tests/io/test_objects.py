"""Models and other objects in checkpoints, and that loading them runs nothing."""

import copy
import dataclasses
import functools
import io
import itertools
import pickle
import sys
import threading
import types
import warnings
import zipfile

import numpy as np
import pytest

import minigrad as mg
from minigrad import nn, optim, serialization
from minigrad.serialization import ModulePlaceholder, Placeholder, safe_globals

from ..support.files import assert_same, call, instructions, legacy_file, saved, torch_file
from ..support.helpers import ROOT, assert_close, assert_equal, noise
from ..support.objects import Config, Net, settings

pytestmark = pytest.mark.filterwarnings("error")
placeholders = functools.partial(pytest.warns, UserWarning, match="placeholders")


def load(data):
    return mg.load(io.BytesIO(data), weights_only=False)


def again(obj):
    return load(saved(obj))


def batch():
    return mg.tensor(noise(4, 2, 3)).float()


def test_settings_come_back():
    assert_same(again(settings()), settings())


def test_the_sample_file_is_still_read(device):
    loaded = mg.load(ROOT / "tests/data/objects.pt", device)
    assert loaded["settings"].pop("args").out.parts == ("runs", "é")  # its class depends on the system
    assert_same(loaded["settings"], {key: value for key, value in settings().items() if key != "args"})
    assert_close(loaded["model"](batch()), loaded["output"], 1e-5)
    assert loaded["optimizer"].param_groups[0]["params"][0] is loaded["model"].conv.weight


def test_a_whole_run_goes_on_exactly():
    def step(model, optimizer, scheduler, scaler, generator):
        optimizer.zero_grad()
        scaler.scale(model(batch() + mg.rand(3, generator=generator)).square().sum()).backward()
        scaler.step(optimizer)
        scaler.update()
        scheduler.step()

    optimizer = optim.AdamW((model := Net()).parameters(), lr=0.1)
    run = model, optimizer, optim.lr_scheduler.StepLR(optimizer, 1), mg.amp.GradScaler("cpu"), mg.Generator()
    step(*run)
    resumed = again(run)
    assert resumed[0].conv.parents[0] is resumed[0] and repr(resumed[0]) == repr(model)
    for each in run, resumed, run, resumed:
        step(*each)
    assert_same(resumed[0].state_dict(), model.state_dict())


def test_a_file_names_nothing_private():
    quantized = mg.quant.quantize_dynamic(nn.Sequential(nn.Linear(3, 2)))
    compiled = mg.compile(Net().eval())
    objects = [compiled, quantized, optim.SGD(compiled.parameters()), mg.Generator(), mg.ones(2).max(0), mg.tanh]
    program = zipfile.ZipFile(io.BytesIO(data := saved(objects))).read("archive/data.pkl")
    assert b"minigrad.quant\nDynamicLinear" in program and b"torch.nn\nLSTM" in program
    assert not [
        line for line in program.split(b"\n") if b"minigrad." in line and b"._" in line.rpartition(b"minigrad")[2]
    ]
    model, small, *_ = load(data)
    assert type(model) is Net
    assert_equal(small(batch()), quantized(batch()))


def test_a_compiled_model_is_saved_as_the_plain_one():
    model = Net().eval()
    plain = saved(model)
    assert saved(mg.compile(model)) == saved(mg.compile(mg.compile(model))) == plain
    model.forward = mg.compile(model.forward)
    expected, loaded = model(batch()), again(model)
    assert loaded.forward.__self__ is loaded
    assert_close(loaded(batch()), expected, 1e-5)


class Größe(nn.Linear):
    pass


def test_a_model_keeps_its_class_and_its_attributes_whatever_their_names():
    model = Größe(1, 1)
    model._backend, model.__name__, model.__array_interface__ = "fast", "small", {}
    loaded = again(model)
    assert (type(loaded), loaded._backend, loaded.__name__) == (Größe, "fast", "small")
    assert not hasattr(loaded, "__array_interface__")


def test_functions_of_ours_come_back_also_in_a_partial():
    gelu, partial, layer = again([nn.functional.gelu, functools.partial(mg.softmax, dim=0), nn.LayerNorm])
    assert (gelu, layer, partial(mg.zeros(2)).tolist()) == (nn.functional.gelu, nn.LayerNorm, [0.5, 0.5])


@pytest.mark.parametrize(("obj", "message"), [
    ({"run": [1, lambda: 0]}, r"obj\['run'\]\[1\] is a function.*no code"),
    (types.SimpleNamespace(lock=threading.Lock()), r"obj\['lock'\] is a lock.*leave it out"),
    ([(n for n in ())], r"obj\[0\] is a generator"),
])  # fmt: skip
def test_what_cannot_be_saved_is_named_before_anything_is_written(obj, message):
    with pytest.raises(TypeError, match=message):
        mg.save(obj, file := io.BytesIO())
    assert not file.getvalue()


class Vocabulary:
    def __init__(self):
        self.words, self.table = ["a"], mg.ones(2)


class Options(dict):
    pass


def double(x):
    return 2 * x


def test_other_objects_are_placeholders_that_hold_their_data_and_are_saved_as_they_were():
    objects = [Vocabulary(), Options(w=mg.ones(1)), double, np.random.default_rng(1)]
    with placeholders(match=r"Vocabulary.*Options.*double.*safe_globals"):
        vocabulary, options, function, rng = loaded = again(objects)
    assert {type(each) for each in loaded} == {Placeholder} and f"{__name__}.Vocabulary" in repr(vocabulary)
    assert (vocabulary.table.tolist(), list(options), options["w"].item()) == ([1, 1], ["w"], 1)
    assert dict(options) == {"w": options["w"]}
    with pytest.raises(TypeError, match="cannot be used as a dict"):
        dict(vocabulary)
    assert rng.pickled.module.startswith("numpy.random")
    with pytest.raises(TypeError, match=r"double'> cannot be called.*safe_globals"):
        function(1)
    vocabulary.words = ["b"]
    with safe_globals([Vocabulary, Options, double]):
        vocabulary, options, function = again(copy.deepcopy(loaded[:3]))
    assert (type(vocabulary), vocabulary.words, type(options), function) == (Vocabulary, ["b"], Options, double)
    assert serialization.get_safe_globals() == []


def test_a_model_whose_class_is_not_imported_has_its_weights_and_takes_a_class_by_name():
    model = Net().eval()
    program = zipfile.ZipFile(io.BytesIO(data := saved(model))).read("archive/data.pkl")
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        entries = {name.removeprefix("archive/"): archive.read(name) for name in archive.namelist()}
    data = torch_file(b"", **entries | {"data.pkl": program.replace(b"tests.support.objects\nNet", b"this\nOld")})
    with placeholders(match="this.Old"):
        loaded = load(data)
    assert type(loaded) is ModulePlaceholder and type(loaded.lstm) is nn.LSTM and "this" not in sys.modules
    assert_same(loaded.state_dict(), model.state_dict())
    serialization.add_safe_globals([(Net, "this.Old")])
    try:
        assert_equal(load(data)(batch()), model(batch()))
    finally:
        serialization.clear_safe_globals()


def test_a_class_that_is_defined_in_a_function_needs_safe_globals():
    class Local(nn.Linear):
        pass

    with placeholders():
        assert type(again(Local(1, 1))) is ModulePlaceholder
    with safe_globals([Local]):
        assert type(again(Local(1, 1))) is Local
    with pytest.raises(TypeError, match="expected classes"):
        serialization.add_safe_globals(["Local"])


RAN = []


def spy(name, base=object):
    def method(*args, **kwargs):
        RAN.append(name)
        return getattr(base, name)(*args, **kwargs)

    return method


SPIED = "__init__ __getattribute__ __setattr__ __hash__ __eq__ __repr__ __sizeof__ __iter__ __len__ __bool__ __call__"
SPIES = {name: spy(name) for name in [*SPIED.split(), "__new__", "__setstate__", "__array__", "__index__", "train"]}
SpyModule = type("SpyModule", (nn.Module,), SPIES | {"rate": property(spy("get"), spy("set"))})
SpyData = type("SpyData", (Config,), SPIES)
SpyDict = type("SpyDict", (dict,), SPIES | {"__setitem__": spy("__setitem__", dict)})


@dataclasses.dataclass
class Finalized:
    def __del__(self):
        RAN.append("__del__")


def instance(name, state=b"}"):
    return b"c%b\n%b\n)\x81%bb" % (__name__.encode(), name, state)


MODULE = instructions({"_parameters": {}, "_buffers": {}, "_modules": {}, "rate": 1, "__class__": 0})
SPY = instance(b"SpyModule", MODULE)
OBJECTS = instructions(np.array([1.5], object))


PARTS = [
    SPY, instance(b"SpyData"), instance(b"SpyDict") + b"NNs", instance(b"Finalized"),
    call(__name__.encode() + b" SpyModule"), call(__name__.encode() + b" spy", b"N") + b")R",
]  # fmt: skip


@pytest.mark.parametrize("place", [
    b"%b", b"}%bNs", b"}%b\x85Ns", b"\x8f(%b\x90", b"%b)R", call(b"collections OrderedDict") + b"%bNs",
    call(b"torch Size", b"%b"), call(b"pathlib PosixPath", b"%b"), call(b"builtins set", b"%b"),
    call(b"collections deque", b")%b"), call(b"collections defaultdict", b"%b"), call(b"builtins range", b"%b"),
    call(b"builtins getattr", b"%b", instructions("rate")),
    call(b"builtins getattr", b"%b", instructions("train")) + b")R",
    call(b"torch._utils _rebuild_parameter", b"%b", b"\x88N"), call(b"tests.support.objects Config.Mode", b"%b"),
    OBJECTS.replace(instructions(1.5), b"%b"),
    instance(b"Net", MODULE + instructions("_modules") + b"}" + instructions("a") + b"%bss"),
    instance(b"Net", MODULE + instructions("_forward_hooks") + b"%bs"), instance(b"Net", b"%b"),
], ids=range(20))  # fmt: skip
def test_no_method_of_a_class_is_called_wherever_a_file_puts_it(place):
    is_key = b"Ns" in place or b"\x90" in place
    for wrap, part in itertools.product([torch_file, legacy_file], PARTS):
        with safe_globals([] if is_key else [SpyDict]), warnings.catch_warnings(action="ignore"):
            try:
                load(wrap(place.replace(b"%b", part)))
            except RuntimeError as error:
                assert "damaged" in str(error)
    assert RAN == []


def test_a_module_is_rebuilt_without_its_own_methods_and_says_so():
    with pytest.warns(UserWarning, match="SpyModule.* without running its __setstate__"):
        model = load(torch_file(SPY))
    assert type(model) is SpyModule and object.__getattribute__(model, "__dict__")["rate"] == 1 and RAN == []


def test_a_name_is_looked_up_without_a_modules_getattr(monkeypatch):
    monkeypatch.setitem(sys.modules, "lazy", lazy := types.ModuleType("lazy"))
    lazy.__getattr__ = spy("__getattr__")
    with placeholders():
        assert load(torch_file(b"clazy\nNet\n")).pickled.path == "lazy.Net"
    assert RAN == []


@pytest.mark.parametrize("protocol", [2, 4])
@pytest.mark.parametrize("function", [open, mg.save])
def test_a_call_in_a_file_is_not_made_even_if_its_function_is_named_safe(function, protocol, tmp_path):
    class Creates:
        def __reduce__(self):
            return function, (str(tmp_path / "ran"), "w" if function is open else str(tmp_path / "ran"))

    program = pickle.dumps(Creates(), protocol)
    for data in torch_file(program[2:-1]), legacy_file(program[2:-1]):
        for safe in [], [function]:
            with placeholders(), safe_globals(safe):
                assert load(data).pickled.args[0] == str(tmp_path / "ran")
    with pytest.raises(RuntimeError, match="run code"):
        load(program)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(("prefix", "cure"), [
    ("module.", r"prefix 'module\.', so load \{key\.removeprefix\('module\.'\)"),
    ("module._orig_mod.", r"prefix 'module\._orig_mod\.'"),
    ("", r"model's keys have the prefix 'module\.', so load \{'module\.' \+ key"),
])  # fmt: skip
def test_keys_with_a_wrappers_prefix_are_told_how_to_lose_it(prefix, cure):
    model = nn.Sequential(nn.Linear(1, 1), nn.BatchNorm1d(1))
    state = {prefix + key: x for key, x in model.state_dict().items()} | {"loss.weight": mg.ones(1)}
    with pytest.raises(RuntimeError, match=cure) as caught:
        (model if prefix else nn.DataParallel(model)).load_state_dict(state)
    assert "strict=False" not in str(caught.value)


def test_keys_of_a_compiled_part_are_told_so_too():
    model = nn.Sequential(nn.Linear(1, 1))
    with pytest.raises(RuntimeError, match=r"prefix '_orig_mod\.' inside"):
        model.load_state_dict({key.replace(".", "._orig_mod."): x for key, x in model.state_dict().items()})
