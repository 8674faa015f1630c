"""Complex numbers against PyTorch: the whole op table, promotion, spectrograms and files."""

import contextlib
import itertools
import operator

import pytest
import safetensors.torch
import torch

import minigrad as mg

from ..support.helpers import assert_close, assert_equal, noise
from ..support.op_checks import like
from ..support.op_table import OPS
from ..support.op_table.opinfo import X, arguments, results

TAKEN = {
    "abs", "acos", "add", "addmm", "asin", "atan", "atanh", "cat", "cos", "cumprod", "cumsum", "div", "einsum", "eq",
    "exp", "expm1", "gather", "index_add", "lerp", "log", "log1p", "logsumexp", "matmul", "mean", "mul", "pow", "prod",
    "reciprocal", "rsqrt", "sigmoid", "sqrt", "std", "sub", "sum", "tanh", "var", "where", "nn.functional.linear",
    "Tensor.__getitem__", "Tensor.__setitem__",
}  # fmt: skip
# These only move numbers, or treat each part alone. PyTorch lacks them for complex numbers.
ONLY_OURS = {
    "nan_to_num", "nansum", "select_scatter", "slice_scatter", "transpose", "nn.functional.embedding",
    "nn.functional.bilinear", "nn.functional.embedding_bag", "nn.functional.interpolate",
    *[f"nn.functional.max_unpool{n}d" for n in (1, 2, 3)],
}  # fmt: skip


def dtype_name(x):
    return str(getattr(x, "dtype", "")).split(".")[-1]


def outcome(framework, info, sample):
    args, kwargs, tensors = arguments(framework, sample, "complex128", grad=True)
    found = results(info.function(framework)(*args, **kwargs))
    if outs := [out for out in found if getattr(out, "requires_grad", False)]:
        seeds = [like(out, framework=framework) for out in outs]
        leaves = [x for x in tensors if x.requires_grad]
        with contextlib.suppress(RuntimeError if framework is torch else ()):  # it lacks a few derivatives
            found += framework.autograd.grad(outs, leaves, seeds, materialize_grads=True)
    return [x.clone() if framework.is_tensor(x) else x for x in found]


@pytest.mark.filterwarnings("ignore")
def test_every_op_gives_pytorchs_numbers_or_refuses():
    faults = {}
    for info in [info for info in OPS if "complex128" not in info.dtypes and not info.unlike_torch]:
        for sample in [sample for sample in info.samples if X in map(type, sample.args) or info.name in TAKEN][:3]:
            try:
                ours = outcome(mg, info, sample)
            except mg.DTypeError as error:
                if info.name in TAKEN:
                    faults[info.name] = error
                continue
            try:
                for got, want in zip(ours, outcome(torch, info, sample)):
                    assert dtype_name(got) == dtype_name(want)
                    assert_close(got, want, 1e-8)
            except (AssertionError, RuntimeError) as error:
                if isinstance(error, AssertionError) or info.name not in ONLY_OURS:
                    faults[info.name] = error
    assert not faults, "\n".join(f"{name}: {str(error)[:200]}" for name, error in faults.items())
    assert TAKEN - {info.name for info in OPS} == set()


def test_promotion():
    def operands(framework):
        names = "bool", "int64", "float32", "float64", "complex64", "complex128"
        return [framework.ones(shape, dtype=getattr(framework, name)) for name in names for shape in ((), (1,))]

    ours, theirs = (itertools.product(operands(x), [*operands(x), 2, 2.0, 2j]) for x in (mg, torch))
    for mine, other in zip(ours, theirs):
        assert f"torch.{operator.mul(*mine).dtype._name}" == str(operator.mul(*other).dtype)


def written_through_parts(framework, x):
    z = framework.complex(x[0], x[1]).T
    z.real[0] *= x[1, :, 0]
    z.imag = z.imag * 3 + 1
    pairs = framework.view_as_real(z).contiguous() * 2
    framework.view_as_complex(pairs)[1].mul_(z[0])
    return pairs


def round_trip(options, inverse):
    def function(framework, x):
        spectrum = framework.stft(x.flatten(1), 6, 2, 4, x.new_ones(4).cumsum(0), return_complex=True, **options)
        return framework.istft(spectrum * spectrum, 6, 2, 4, x.new_ones(4).cumsum(0), **inverse)

    return function


@pytest.mark.filterwarnings("ignore:The length of signal")
@pytest.mark.parametrize("function", [
    written_through_parts,
    lambda framework, x: 2j**x * (x - 1j).mH.mT / (3 + 1j),
    lambda framework, x: framework.fft.irfft2(framework.fft.fft(x) * 1j, (4, 6)),
    round_trip({"pad_mode": "circular"}, {"length": 7}),
    round_trip({"pad_mode": "replicate", "onesided": False}, {}),
    round_trip({"pad_mode": "constant", "onesided": False}, {"return_complex": True, "normalized": True}),
])  # fmt: skip
def test_programs_of_real_inputs(function):
    found = []
    for framework in mg, torch:
        out = function(framework, x := framework.tensor(noise(2, 3, 3), requires_grad=True))
        found.append([out.clone(), *framework.autograd.grad(out, x, like(out, framework=framework))])
    for got, want in zip(*found):
        assert_close(got, want, 1e-9)


def test_files_go_both_ways(tmp_path):
    z = torch.tensor([[1 + 2j, 3], [4j, 5]])
    theirs = {"single": z, "turned": z.T[1], "lazy": z.mH, "double": torch.nn.Parameter(z.cdouble())}
    torch.save(theirs, tmp_path / "theirs.pt")
    mg.save(ours := mg.load(tmp_path / "theirs.pt"), tmp_path / "ours.pt")
    mg.save(ours, tmp_path / "ours.safetensors")
    for loaded in ours, torch.load(tmp_path / "ours.pt"), mg.load(tmp_path / "ours.safetensors"):
        assert loaded["double"].requires_grad and [x.itemsize for x in loaded.values()] == [8, 8, 8, 16]
        for name, x in theirs.items():
            assert_equal(loaded[name], x.clone())
    assert_equal(safetensors.torch.load_file(tmp_path / "ours.safetensors")["single"], z)
    safetensors.torch.save_file({"z": z}, tmp_path / "theirs.safetensors")
    assert_equal(mg.load(tmp_path / "theirs.safetensors")["z"], z)


def test_as_strided_on_a_part_counts_real_numbers():
    found = []
    for lib in mg, torch:
        z = lib.tensor(noise(3, 4) + 1j * noise(3, 4, seed=1), requires_grad=True)
        out = z.imag.as_strided((2, 2), (2, 6))
        found.append((out, *lib.autograd.grad(out.square().sum(), z)))
    assert found[0][0].dtype is mg.float64
    for got, want in zip(*found):
        assert_close(got, want, 1e-12)
    with pytest.raises(mg.ShapeError, match="complex64 tensor without them"):
        mg.view_as_complex(mg.zeros(6, 2))[::2].as_strided((2,), (1,))


def test_a_file_with_a_lazily_negated_view(tmp_path):
    z = torch.tensor([1 + 2j, 3 - 4j])
    torch.save([z.conj().imag, z.imag], tmp_path / "parts.pt")
    assert [x.tolist() for x in mg.load(tmp_path / "parts.pt")] == [[-2, 4], [2, -4]]
