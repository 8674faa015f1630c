"""Compiled against eager: every op's OpInfo, and random programs."""

import functools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import minigrad as mg
from minigrad.nn import functional as F

from ..support.compiling import check_ops
from ..support.helpers import assert_close, noise

pytestmark = pytest.mark.filterwarnings("error:compile")


@pytest.mark.parametrize("dtype", ["float32", "int8", "bool"])
def test_the_first_sample_of_every_op(dtype):
    check_ops(dtype, slice(1))


def matched(a, b):
    """`b`'s values in `a`'s shape."""
    return b.flatten().repeat(a.numel() // b.numel() + 1)[: a.numel()].view(a.shape) if a.shape != b.shape else b


def write(change, a, b):
    """Change `a` in place if that is allowed, and else a copy of it."""
    a = a.clone() if a.requires_grad or 0 in a.stride() else a
    change(a, matched(a, b.detach()))
    return a


MOVES = {
    "add": lambda a, b: a + matched(a, b),
    "mul": lambda a, b: (a * matched(a, b)).tanh(),
    "scale": lambda a, b: a * -0.5 + b.mean(),
    "row": lambda a, b: a - matched(a[0], b),
    "where": lambda a, b: mg.where(mg.arange(a.shape[-1]) % 2 == 0, a, matched(a, b).sigmoid()),
    "sum_first": lambda a, b: a.sum(0, keepdim=True) / len(a),
    "sum_last": lambda a, b: a + a.mean(-1, keepdim=True),
    "transpose": lambda a, b: a.transpose(0, -1),
    "reshape": lambda a, b: a.reshape(a.shape[::-1]),
    "slice": lambda a, b: a[::2],
    "backwards": lambda a, b: a[..., ::-1],
    "expand": lambda a, b: a[:1].expand(a.shape),
    "cat": lambda a, b: mg.cat([a.cos(), matched(a, b)], -1)[..., 1:9],
    "product": lambda a, b: (a @ matched(a, b).mT).sin(),
    "softmax": lambda a, b: a.softmax(-1),
    "dropout": lambda a, b: F.dropout(a, 0.3),
    "double": lambda a, b: (a.double() / 3).float(),
    "zeros": lambda a, b: mg.zeros_like(a),
    "detach": lambda a, b: a.detach(),
    "take": lambda a, b: a[[0, -1]],
    "vector": lambda a, b: (a.flatten(0, -2) @ matched(a, b).flatten(0, -2)[:1].T).tanh(),
    "outer": lambda a, b: a.flatten()[:5, None] @ b.flatten()[None, :4],
    "add_": functools.partial(write, lambda a, b: a.add_(b, alpha=0.5)),
    "copy_": functools.partial(write, lambda a, b: a.copy_(b)),
    "shift_": functools.partial(write, lambda a, b: a[1:].copy_(a[:-1])),
    "fill_": functools.partial(write, lambda a, b: a[..., :1].fill_(0.25)),
}
MOVE = st.tuples(st.sampled_from(sorted(MOVES)), st.integers(0, 3), st.integers(0, 9))
PROGRAMS = st.lists(MOVE, min_size=6, max_size=16)
SHAPES = st.sampled_from([(3, 3), (2, 3, 4), (5, 1), (70, 130)])


def run_program(program, x, leaf, state):
    values = [state, leaf * 1, x]
    for name, first, second in program:
        values.append(MOVES[name](values[~(first % len(values))], values[second % len(values)]))
    return values


def check_programs(programs, shape):
    def outcomes(compiler):
        states = [mg.tensor(noise(*shape, seed=i), dtype=mg.float32) for i in range(len(programs))]

        @compiler
        def function(pairs):
            outs = []
            for program, (x, leaf), state in zip(programs, pairs, states):
                values = run_program(program, x, leaf, state)
                outs += [value.detach() for value in values[-3:]]
                if (last := values[-1] + leaf.mean()).requires_grad and not any(n.endswith("_") for n, *_ in program):
                    last.square().mean().backward()
            return outs

        mg.manual_seed(0)
        for turn in range(3):
            pairs = [[mg.tensor(noise(*shape, seed=turn + i), dtype=mg.float32) for i in (7, 11)] for _ in programs]
            pairs = [(x, leaf.requires_grad_()) for x, leaf in pairs]
            outs = function(pairs)
            grads = [leaf.grad for _, leaf in pairs if leaf.grad is not None]
            yield from (x.clone() for x in [*outs, *states, *[x for x, _ in pairs], *grads])
        assert len(getattr(function, "traces", "1")) == 1

    for got, want in zip(list(outcomes(mg.compile)), list(outcomes(lambda function: function)), strict=True):
        assert_close(got, want, 3e-4)


@settings(max_examples=8)
@given(st.lists(PROGRAMS, min_size=3, max_size=3), SHAPES)
def test_random_programs(programs, shape):
    check_programs(programs, shape)
