"""Random programs of views, broadcasts and writes, which run on NumPy, minigrad and PyTorch alike.

A program is a list of steps over a growing pool of values. Each is drawn against NumPy's run so far, so it is valid.
"""

import random

import numpy as np
from hypothesis import strategies as st

from .helpers import noise

SHAPES = [(2, 3), (3,), (2, 1, 2), (), (3, 3), (4, 1), (2, 2, 3)]
BINARY = {"add": np.add, "sub": np.subtract, "mul": np.multiply}


def is_array(x):
    return isinstance(x, np.ndarray)


def indexed(x, key):
    return x[(*key, ...)] if is_array(x) else x[key]


def do(framework, pool, kind, i, *args):
    """Run one step on `pool[i]`, and return the new values."""
    x, on_numpy = pool[i], framework is np
    match kind, *args:
        case "index", key:
            return [indexed(x, key)]
        case "permute", order:
            return [x.transpose(order) if on_numpy else x.permute(order)]
        case "view", shape:
            return [x.reshape(shape, copy=False) if on_numpy else x.view(shape)]
        case "expand", shape:
            if not on_numpy:
                return [x.expand(shape)]
            return [np.lib.stride_tricks.as_strided(x, shape, np.broadcast_to(x, shape).strides)]
        case "split" | "unbind", axis:
            count = x.shape[axis]
            if framework.__name__ == "minigrad":
                return list(x.split(2, axis) if kind == "split" else x.unbind(axis))
            # PyTorch refuses writes to the results of its own split, so it takes the same views one by one.
            places = [slice(n, n + 2) for n in range(0, count or 1, 2)] if kind == "split" else range(count)
            return [indexed(x, (*[slice(None)] * axis, place)) for place in places]
        case "take", key:
            return [packed(x[key])]
        case "binary", name, j:
            return [packed(BINARY[name](x, pool[j]) if on_numpy else getattr(x * 1, name)(pool[j] * 1))]
        case ("sin",):
            return [packed(framework.sin(x * 1))]
        case "write", key, j:
            x[key] = packed(pool[j])
        case "fill", key:
            x[key] = 0.5
        case "update", name, j:
            if on_numpy:
                BINARY[name](x, pool[j], out=x)
            else:
                getattr(x, name + "_")(packed(pool[j]))
        case ("sin_",):
            np.sin(x, out=x) if on_numpy else x.sin_()
    return []


def packed(x):
    """A contiguous copy: layouts then agree everywhere, and no later write touches what an op saved."""
    return np.array(x, order="C") if isinstance(x, np.ndarray | np.generic) else x.clone().contiguous()


def run(framework, steps, inputs):
    pool = [packed(x) for x in inputs]
    for step in steps:
        pool += do(framework, pool, *step)
    return pool


def loss(framework, steps, inputs):
    """A sum that depends on every element of every value, each with a weight of its own."""
    weigh = np.asarray if framework is np else framework.tensor
    pool = [*run(framework, steps, inputs), *inputs]  # the inputs too, in case the steps overwrite all their copies
    return sum((framework.sin(x) * weigh(noise(*x.shape, seed=i))).sum() for i, x in enumerate(pool))


def _basic_key(rng, shape):
    key = []
    for n in shape[: rng.randint(0, len(shape))]:
        start = rng.randrange(n) if n else 0
        key += [None] * (rng.random() < 0.1)
        key.append(start - n if n and rng.random() < 0.3 else slice(start, rng.choice([None, n, 2]), rng.randint(1, 2)))
    return tuple(key)


def _array_key(rng, shape, repeats):
    axis = rng.randrange(len(shape))
    n, count = shape[axis], rng.randint(1, shape[axis])
    if rng.random() < 0.4:
        item = np.array([rng.random() < 0.5 for _ in range(n)])
    else:
        item = np.array(rng.choices(range(-n, n), k=count + 1) if repeats else rng.sample(range(n), count))
    return (*[slice(None)] * axis, item)


def _fits(source, target):
    return len(source) <= len(target) and all(n in (1, m) for n, m in zip(source[::-1], target[::-1]))


def _propose(rng, pool):
    """A step that may or may not be valid."""
    i = rng.choice([len(pool) - 1, rng.randrange(len(pool))])
    x, name = pool[i], rng.choice(list(BINARY))
    kind = rng.choice(
        ["index", "index", "permute", "view", "expand", "split", "unbind", "take", "binary", "sin"]
        + ["write", "write", "fill", "update", "update", "sin_"] * all(s or n < 2 for s, n in zip(x.strides, x.shape))
    )
    match kind:
        case "index":
            return kind, i, _basic_key(rng, x.shape)
        case "permute":
            return kind, i, rng.sample(range(x.ndim), x.ndim)
        case "view":
            rows = rng.choice([n for n in range(1, x.size + 1) if x.size % n == 0])
            return kind, i, rng.choice([(x.size,), (rows, x.size // rows), (x.size // rows, 1, rows)])
        case "expand":
            return kind, i, (*rng.choice([(), (2,)]), *[rng.randint(1, 2) if n == 1 else n for n in x.shape])
        case "split" | "unbind":
            return kind, i, rng.randrange(x.ndim)
        case "take":
            return kind, i, _array_key(rng, x.shape, repeats=True)
        case "binary":
            return kind, i, name, rng.randrange(len(pool))
        case "update":
            return kind, i, name, rng.choice([j for j, y in enumerate(pool) if _fits(y.shape, x.shape)])
        case "write" | "fill":
            key = _basic_key(rng, x.shape) if rng.random() < 0.5 else _array_key(rng, x.shape, repeats=False)
            if kind == "fill":
                return kind, i, key
            return kind, i, key, rng.choice([j for j, y in enumerate(pool) if _fits(y.shape, x[key].shape)])
    return kind, i


@st.composite
def programs(draw):
    """(steps, input arrays, which inputs require grad). Hypothesis shrinks the list of the steps' seeds."""
    shapes = draw(st.lists(st.sampled_from(SHAPES), min_size=2, max_size=3))
    inputs = [np.asarray(noise(*shape, seed=i) / 2) for i, shape in enumerate(shapes)]
    pool, steps = run(np, [], inputs), []
    for seed in draw(st.lists(st.integers(0, 2**32), min_size=6, max_size=16)):
        try:
            step = _propose(random.Random(f"{seed} {len(steps)}"), pool)
            new = do(np, pool, *step)
        except (ValueError, IndexError):  # nothing to choose from, shapes that do not broadcast, or no such view
            continue
        if all(x.size <= 48 for x in new):
            pool += new
            steps.append(step)
    return steps, inputs, [True, *[draw(st.booleans()) for _ in shapes[1:]]]
