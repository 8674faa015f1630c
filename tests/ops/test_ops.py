"""The checks that every op's OpInfo drives."""

import importlib
import itertools

import numpy as np
import pytest

import minigrad as mg
from minigrad import func

from ..support.helpers import assert_close, assert_equal, host
from ..support.op_checks import backwards, each, gradients, like, reversed_axes, run, with_gaps
from ..support.op_table import DRAWS, OPS
from ..support.op_table.opinfo import arguments, results, tolerance

WIDE = {"f": float, "c": complex}
TRACKED = ("float32", "complex128")


def expected(info, sample, dtype):
    args, kwargs = sample.build(dtype, lambda array, spec: array.astype(WIDE.get(array.dtype.kind, array.dtype)))
    with np.errstate(all="ignore"):
        return results(info.reference(*args, **kwargs))


def widest(info):
    """Its dtypes that are precise enough for finite differences."""
    return [dtype for dtype in ("float64", "complex128") if dtype in info.dtypes]


def has_gradient(info):
    return any(
        getattr(out, "requires_grad", False)
        for dtype in widest(info)
        for sample in info.samples
        for out in run(info, sample, dtype, grad=True)[0]
    )


DIFFERENTIABLE = [info for info in OPS if has_gradient(info)]


def in_float64(x):
    return x.cdouble() if x.is_complex() else x.double() if x.is_floating_point() else x


@each(OPS)
def test_values_in_each_dtype_and_operands_unchanged(info):
    for dtype in info.dtypes:
        for sample in info.samples:
            outs, tensors = run(info, sample, dtype)
            for out, want in zip(outs, expected(info, sample, dtype), strict=True):
                assert_close(out, want, tolerance(info, getattr(out, "dtype", None)))
                assert info.view or all(getattr(out, "_version", None) is not x._version for x in tensors)
            for x, before in zip(tensors, arguments(mg, sample, dtype)[2]):
                assert_equal(x, before)


@each(OPS)
@pytest.mark.parametrize("arrange", [reversed_axes, with_gaps, backwards])
def test_strides_change_nothing(info, arrange):
    dtype = "float32" if "float32" in info.dtypes else info.dtypes[0]
    for sample in info.samples:
        plain, strided = (run(info, sample, dtype, grad=dtype in TRACKED, arrange=a) for a in (mg.detach, arrange))
        for got, want in zip([*strided[0], *gradients(*strided)], [*plain[0], *gradients(*plain)], strict=True):
            assert_close(got, want, tolerance(info, getattr(got, "dtype", None)))


@each(DIFFERENTIABLE)
@pytest.mark.parametrize("check", [mg.autograd.gradcheck, mg.autograd.gradgradcheck])
def test_derivatives_match_finite_differences(info, check):
    for dtype, sample in itertools.product(widest(info), info.samples):
        args, kwargs, tensors = arguments(mg, sample, dtype, grad=True)
        if any(x.requires_grad for x in tensors):
            assert check(lambda *_: info.function(mg)(*args, **kwargs), tensors)  # noqa: B023


@each(DIFFERENTIABLE)
def test_narrow_gradients_match_float64(info):
    """float32 is where kernels run, so this holds each against its decomposition."""
    for dtype in {"float32", "float16", "bfloat16", "complex64"}.intersection(info.dtypes):
        for sample in info.samples:
            outs, tensors = run(info, sample, dtype, grad=True)
            wide = run(info, sample, dtype, grad=True, arrange=in_float64)
            for got, want in zip(gradients(outs, tensors), gradients(*wide), strict=True):
                assert got.dtype is getattr(mg, dtype)
                assert all(got._version is not x._version for x in tensors + outs)
                scale = max(1, np.abs(host(want)).max(initial=0))  # a sum's error follows its largest terms
                assert_close(in_float64(got) / scale, want / scale, tolerance(info, dtype))


def of_its_tensors(info, sample, dtype):
    """A sample's call as a function of its tensors, those, and the X (or None) that each came from."""
    specs = []
    sample.build(dtype, lambda array, spec: specs.append(spec))

    def call(*tensors):
        given = iter(tensors)
        args, kwargs = sample.build(dtype, lambda array, spec: next(given))
        return results(info.function(mg)(*args, **kwargs))

    return call, arguments(mg, sample, dtype)[2], specs


def alone_and_together(places):
    return [[place] for place in places] + [places] * (len(places) > 1)


def of_some(call, tensors, places):
    """`call` as a function of the tensors at some places only."""
    return lambda *some: call(*[dict(zip(places, some)).get(i, x) for i, x in enumerate(tensors)])


def dot(xs, ys):
    return sum(np.vdot(host(x).astype(complex), host(y)).real for x, y in zip(xs, ys, strict=True))


def kernel_dtype(info):
    return "float32" if "float32" in info.dtypes else info.dtypes[0]


@each(DIFFERENTIABLE)
def test_jvp_is_the_transpose_of_the_gradient(info):
    """The gradient is held against finite differences above."""
    for dtype in {*widest(info), kernel_dtype(info)}:
        for sample in info.samples:
            call, tensors, specs = of_its_tensors(info, sample, dtype)
            floats = [i for i, spec in enumerate(specs) if spec and spec.grad]
            for places in alone_and_together(floats if call(*tensors) else []):
                function, primals = of_some(call, tensors, places), [tensors[i] for i in places]
                tangents = [like(x, seed=7 + i) for i, x in enumerate(primals)]
                outs, found = func.jvp(function, tuple(primals), tuple(tangents))
                wanted = function(*(leaves := [x.detach().requires_grad_() for x in primals]))
                for out, tangent, want in zip(outs, found, wanted, strict=True):
                    assert_close(out, want, tolerance(info, out.dtype))
                    assert (tangent.shape, tangent.dtype) == (want.shape, want.dtype)
                    assert want.requires_grad or not tangent.any()
                found = [tangent for tangent, want in zip(found, wanted) if want.requires_grad]
                seeds, grads = [like(x, seed=i) for i, x in enumerate(found)], gradients(wanted, leaves)
                slack = tolerance(info, "float32" if any(x.dtype.to_real() is not mg.float64 for x in found) else dtype)
                assert_close(dot(found, seeds), dot(grads, tangents) if found else 0, 10 * slack)


# The shape of the result depends on the values of these operands, so vmap refuses to map over them.
SHAPE_FROM_ANY = {"argwhere", "bincount", "nonzero", "unique", "unique_consecutive"}
SHAPE_FROM_MASK = {"masked_select", "where", "index_put", "Tensor.__getitem__", "Tensor.__setitem__"}
SHAPE_FROM_INTEGERS = {"repeat_interleave", "nn.functional.one_hot"}


def decides_the_shape(info, x):
    kinds = SHAPE_FROM_MASK if x.dtype is mg.bool else () if x.is_floating_point() else SHAPE_FROM_INTEGERS
    return info.name in SHAPE_FROM_ANY or info.name in kinds


def check_mapped_seeds(info, call, tensors, tracked):
    leaves = [tensors[i].detach().requires_grad_() for i in tracked]
    if outs := [out for out in of_some(call, tensors, tracked)(*leaves) if out.requires_grad]:

        def pull(*seeds):
            return mg.autograd.grad(outs, leaves, seeds, retain_graph=True, materialize_grads=True)

        seeds = [like(out, 2) for out in outs]
        for got, *wanted in zip(func.vmap(pull)(*seeds), *map(pull, *seeds), strict=True):
            assert_close(got, mg.stack(wanted), 2 * tolerance(info, got.dtype))


@each(OPS)
def test_vmap_is_a_loop(info):
    """In values and in each sample's gradients, with every operand mapped alone and with all at once."""
    dtype = kernel_dtype(info)
    for sample in info.samples:
        call, tensors, specs = of_its_tensors(info, sample, dtype)
        if not all(map(mg.is_tensor, call(*tensors))):
            continue
        rng = np.random.default_rng(1)
        others = [mg.tensor(spec.values(rng, dtype), dtype=x.dtype) if spec else x for x, spec in zip(tensors, specs)]
        tracked = [i for i, spec in enumerate(specs) if spec and spec.grad and dtype in TRACKED]

        def with_gradients(*operands, call=call, tracked=tracked):
            operands = [x.detach().requires_grad_() if i in tracked else x for i, x in enumerate(operands)]
            outs = call(*operands)
            return [*outs, *gradients(outs, operands)]

        for places in alone_and_together(list(range(len(tensors)))):
            function = of_some(with_gradients, tensors, places)
            stacks = [mg.stack([tensors[i], others[i]], -1) for i in places]
            try:
                outs = func.vmap(function, in_dims=-1)(*stacks)
            except RuntimeError as error:
                assert "vmap: " in str(error) and any(decides_the_shape(info, tensors[i]) for i in places)
                continue
            if tracked and len(places) == len(tensors):  # the graph is made outside, and only its seeds are mapped
                check_mapped_seeds(info, call, tensors, tracked)
            looped = [function(*[source[i] for i in places]) for source in (tensors, others)]
            for out, *wanted in zip(outs, *looped, strict=True):
                assert out.dtype is wanted[0].dtype
                assert_close(out, mg.stack(wanted), 2 * tolerance(info, out.dtype))


@each([info for info in OPS if info.bad])
def test_bad_input_is_refused(info):
    for sample, error, pattern in info.bad:
        args, kwargs, tensors = arguments(mg, sample, "float32")
        with pytest.raises(error, match=pattern):
            [host(out) for out in results(info.function(mg)(*args, **kwargs))]  # a GPU may only tell on reading
        for x, before in zip(tensors, arguments(mg, sample, "float32")[2]):
            assert_equal(x, before)


def test_a_list_or_an_array_in_place_of_a_tensor_is_named():
    x, index = mg.ones(2, 2), mg.zeros(2, 2).long()
    for call, pattern in [
        (lambda: mg.var(host(x)), "var: expected a Tensor, got ndarray for `input`"),
        (lambda: x.take_along_dim(index.tolist(), axis=0), "got list for `indices`"),
    ]:
        with pytest.raises(TypeError, match=pattern):
            call()


def with_method(suffix):
    """The OpInfos of functions that are also methods. `where` is left out: its method takes another order."""
    return [r for r in OPS if callable(getattr(mg.Tensor, r.name + suffix, None)) and not r.call and r.name != "where"]


def method_calls(info):
    """(sample, dtype, whether to take gradients) for each call whose first argument is a tensor."""
    return [
        (sample, dtype, dtype == "float64")
        for dtype in [dtype for dtype in info.dtypes if dtype in ("float64", "float16", "int16", "bool", "complex64")]
        for sample in info.samples
        if sample.args and mg.is_tensor(arguments(mg, sample, dtype)[0][0])
    ]


@each(with_method(""))
def test_method_is_its_function(info):
    for sample, dtype, grad in method_calls(info):
        (first, *rest), kwargs, tensors = arguments(mg, sample, dtype, grad)
        outs, plain = results(getattr(first, info.name)(*rest, **kwargs)), run(info, sample, dtype, grad=grad)
        for got, want in zip([*outs, *gradients(outs, tensors)], [*plain[0], *gradients(*plain)], strict=True):
            assert_equal(got, want)


@each([info for info in with_method("_") if not info.view])
@pytest.mark.parametrize("target_of", [mg.clone, lambda x: mg.stack([x, x], -1)[..., 1]], ids=["whole", "view"])
def test_in_place_form_is_its_function_or_changes_nothing(info, target_of):
    written = 0
    for sample, dtype, grad in method_calls(info):
        (want,), plain = run(info, sample, dtype, grad=grad)
        (first, *rest), kwargs, tensors = arguments(mg, sample, dtype, grad)
        target = target_of(first)
        method = getattr(target, info.name + "_")
        if want.shape != first.shape or want.dtype._kind > first.dtype._kind:
            with pytest.raises((mg.ShapeError, mg.DTypeError)):
                method(*rest, **kwargs)
            assert_equal(target, first)
            continue
        assert method(*rest, **kwargs) is target
        assert target.dtype is first.dtype
        assert_equal(target, want.to(first.dtype))
        if want.requires_grad:
            for got, right in zip(gradients([target], tensors), gradients([want], plain), strict=True):
                assert_close(got, right, tolerance(info, dtype))
        written += 1
    assert written


@pytest.mark.parametrize("module", ["ops", "nn.functional", "fft", "linalg"])
def test_every_public_op_has_an_opinfo(module):
    """A second name for a function shares its OpInfo."""
    public = importlib.import_module(f"minigrad.{module}")
    prefix = "" if module == "ops" else f"{module}."
    named = {info.name for info in OPS} | {draw.name for draw in DRAWS}
    covered = [getattr(public, name) for name in public.__all__ if prefix + name in named]
    covered += [getattr(mg.ops, name) for name in mg.ops.__all__ if name in named]
    functions = [name for name in public.__all__ if not isinstance(getattr(public, name), type)]
    assert [name for name in functions if getattr(public, name) not in covered] == []
