"""What an OpInfo is, and how its samples become arguments."""

import dataclasses
import functools
from collections.abc import Callable, Sequence

import numpy as np

FLOATS = ("float64", "float32", "float16", "bfloat16")
INTEGERS = ("int64", "int32", "int16", "int8", "uint8")
NUMBERS = FLOATS + INTEGERS
EVERY = (*NUMBERS, "bool")
COMPLEX = ("complex128", "complex64")


class X:
    """A random operand in the dtype under test. Its values are spread out, so that none sits on a tie or a kink."""

    def __init__(self, *shape, low=-2.0, high=2.0, grad=True):
        self.shape, self.low, self.high, self.grad = shape, low, high, grad

    def values(self, rng, dtype):
        size = int(np.prod(self.shape))
        spread = (rng.permutation(size) + rng.uniform(0.2, 0.8, size)) / max(size, 1)
        values = (self.low + spread * (self.high - self.low)).reshape(self.shape)
        if dtype in COMPLEX:
            return np.asarray(values + 1j * self.values(rng, "float64")).astype(dtype)
        if dtype == "bool":
            return np.asarray(values > (self.low + self.high) / 2)
        if dtype in INTEGERS:
            return np.asarray(np.ceil((np.abs(values) if dtype == "uint8" else values) * 2)).astype(dtype)
        if dtype == "bfloat16":  # held as the float32 of the same value
            return np.asarray(values.astype("float32").view("uint32") & np.uint32(0xFFFF0000)).view("float32")
        return np.asarray(values).astype(dtype)


class S:
    """One call's arguments. An `X` or a NumPy array, in a list too, becomes a tensor; arrays keep their dtype."""

    def __init__(self, *args, **kwargs):
        self.args, self.kwargs = args, kwargs

    def build(self, dtype, convert):
        """The arguments, with `convert(array, spec)` for each tensor. `spec` is its X, or None for a given array."""
        rng = np.random.default_rng(0)

        def built(item):
            if isinstance(item, X):
                return convert(item.values(rng, dtype), item)
            if isinstance(item, np.ndarray):
                return convert(item.copy(), None)
            return type(item)(map(built, item)) if type(item) in (list, tuple) else item

        return built(self.args), {key: built(value) for key, value in self.kwargs.items()}


@dataclasses.dataclass
class OpInfo:
    name: str  # the path from the top module, such as "sum", "Tensor.expand" or "nn.functional.conv2d"
    reference: Callable  # the same call on NumPy arrays, whose floats arrive as float64
    samples: Sequence[S]  # include 0-d and empty operands wherever the op takes them
    dtypes: Sequence[str] = EVERY
    bad: Sequence[tuple[S, type, str]] = ()  # float32 arguments, the error, and a pattern in its message
    view: bool = False  # the result may share memory with an operand
    slack: float = 1  # a factor on the rounding tolerance, for an op that chains many roundings
    call: Callable | None = None  # `call(framework, *args)`, if looking up the name is not enough
    unlike_torch: str = ""  # why PyTorch is no oracle: see docs/differences.md

    def function(self, framework):
        if self.call:
            return functools.partial(self.call, framework)
        found = framework
        for name in self.name.split("."):
            found = getattr(found, name)
        return found


@dataclasses.dataclass
class Draw:
    """The OpInfo of a random op, which `test_random.py` checks by its statistics and its use of the generator."""

    name: str
    call: Callable  # `call(n, **keywords)` gives n numbers; the only keyword is `generator`
    mean: float
    variance: float
    low: float = -np.inf
    high: float = np.inf
    takes_generator: bool = True


TOLERANCE = {"float64": 1e-10, "float32": 1e-5, "float16": 4e-3, "bfloat16": 3e-2}
TOLERANCE |= {"complex128": TOLERANCE["float64"], "complex64": TOLERANCE["float32"]}


def tolerance(info, dtype):
    """For a result of this dtype. Integers and bool are exact."""
    return TOLERANCE.get(str(dtype).split(".")[-1], 0) * info.slack


def results(value):
    return list(value) if isinstance(value, tuple | list) else [value]


def arguments(framework, sample, dtype, grad=False, arrange=lambda x: x):
    """A sample as a framework's tensors: (args, kwargs, all the tensors among them)."""
    tensors = []

    def convert(array, spec):
        x = arrange(framework.tensor(array, dtype=getattr(framework, dtype) if spec else None))
        tensors.append(x.requires_grad_() if grad and spec and spec.grad else x)
        return x

    return *sample.build(dtype, convert), tensors
