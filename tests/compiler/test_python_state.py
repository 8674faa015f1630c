"""Programs made from many kinds of state, reads and changes: compiled, each does what it does eagerly."""

import os
import warnings

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import minigrad as mg

PRELUDE = """
import abc, argparse, array, collections, configparser, dataclasses, enum, functools, io, itertools, operator, os
import random, threading, types, weakref
import numpy as np
import minigrad as mg
from minigrad import nn

class Plain:
    v = 1.0
    def get(self): return self.v
    def __call__(self): return self.v
    def __float__(self): return self.v
    @property
    def doubled(self): return self.v * 2
    @classmethod
    def of_class(cls): return cls.v
class Child(Plain):
    def get(self): return super().get() + 1
class Slotted:
    __slots__ = ("v",)
    def __init__(self): self.v = 1.0
@dataclasses.dataclass
class Record:
    v: float = 1.0
class Forwarding:
    def __init__(self): self.inner = Plain()
    def __getattr__(self, name): return getattr(self.inner, name)
class Layer(nn.Module):
    v = 1.0
    def forward(self, x): return x * self.v
class Table(dict):
    __getattr__, __setattr__ = dict.__getitem__, dict.__setitem__
def cell():
    v = 1.0
    def put(new):
        nonlocal v
        v = new
    return types.SimpleNamespace(get=lambda: v, put=put)
def defaulted():
    def f(v=1.0, *, w=[1.0]): return v * w[0]
    return f
def same(x): return x
one = mg.ones(())
log = []
"""

ATTRIBUTE = [
    "S.v",
    "same(S).v",
    "getattr(S, 'v')",
    "getattr(S, 'V'.lower())",
    "[S][0].v",
    "operator.attrgetter('v')(S)",
]
OWN_ATTRIBUTE = [*ATTRIBUTE, "vars(S).get('v', 1)", "S.__dict__.get('v', 1)", "float('{0.v}'.format(S))"]
SEQUENCE = [
    "S[0]",
    "S[-1]",
    "sum(S)",
    "len(S)",
    "same(S)[0]",
    "(lambda *y: y[0][0])(S)",
    "(lambda y: y[0])(y=S)",
    "[y for y in S][0]",
    "max(*S, 0)",
    "float(2.0 in S)",
]
MAPPING = [
    "S['v']", "S.get('w', 0) + S.get('v')", "sum(S.values())", "len(S)", "float('w' in S)", "dict(**S)['v']",
    "len(next(iter(S)) * 2) + ord(list(S)[0])",
]  # fmt: skip
OF_LIST = ["S[0] = N", "S.append(N)", "S.reverse()", "S[-1] += 1", "S.insert(0, N)"]
OF_DICT = ["S['v'] = N", "S['w'] = N", "S['v'] = S.pop('v')", "S.update(v=N)", "y = S['v']; del S['v']; S['v'] = y"]
# How to make the state S, expressions that read it, and statements that change it, with N a number.
KINDS = [
    ("1.0", ["S", "globals()['S']", "(lambda: S)()"], ["S = N", "S += 1"]),
    (
        "Plain()",
        [*OWN_ATTRIBUTE, "S.get()", "S()", "float(S)", "S.doubled", "S.of_class()", "hasattr(S, 'w')"],
        [
            "S.v = N",
            "Plain.v = N",
            "S.w = N",
            "S.__class__ = Child",
            "S.get = functools.partial(same, N)",
            "Plain.__float__ = Plain.__call__ = Plain.get = lambda self, n=N: n",
            "S.__dict__ = {'v': N}",
            "setattr(S, 'v', N)",
            "same(S).v = N",
            "vars(S)['v'] = N",
        ],
    ),
    (
        "Child()",
        ["S.get()", "Child().get()", "type(S)().v"],
        ["Plain.v = N", "Child.v = N", "Plain.get = lambda s, n=N: n"],
    ),
    ("Plain().get", ["S()"], ["S.__self__.v = N", "Plain.get.__code__ = Plain.doubled.fget.__code__"]),
    ("Slotted()", ATTRIBUTE, ["S.v = N", "same(S).v += 1"]),
    (
        "Record()",
        [*OWN_ATTRIBUTE, "dataclasses.astuple(S)[0]", "float(S == Record())", "len(repr(S))"],
        ["S.v = N * 5"],
    ),
    (
        "types.SimpleNamespace(v=1.0)",
        [*OWN_ATTRIBUTE, "len(f'{S}')", "len(str([same(S)]))", "float(S == type(S)(v=1.0))"],
        ["S.v = N * 5"],
    ),
    ("argparse.Namespace(v=1.0)", OWN_ATTRIBUTE, ["S.v = N"]),
    ("types.ModuleType('settings'); S.v = 1.0", OWN_ATTRIBUTE, ["S.v = N"]),
    ("threading.local(); S.v = 1.0", ATTRIBUTE, ["S.v = N"]),
    ("defaulted(); S.v = 1.0", ["S.v", "S()"], ["S.v = N", "S.__defaults__ = (N,)", "S.__kwdefaults__['w'][0] = N"]),
    ("Forwarding()", ATTRIBUTE, ["S.inner.v = N", "S.v = N"]),
    ("Table(v=1.0)", ["S.v", "same(S).v", *MAPPING], ["S.v = N", *OF_DICT]),
    ("cell()", ["S.get()"], ["S.put(N)", "S.put(S.get() + 1)"]),
    ("[1.0, 3.0]", [*SEQUENCE, "S[:1][0]", "mg.tensor(S).sum()"], OF_LIST),
    ("[1.0] * 20_000", SEQUENCE[:4], OF_LIST),
    ("collections.deque([1.0, 3.0], maxlen=2)", SEQUENCE, ["S.append(N)", "S.rotate()", "S[0] = N"]),
    ("array.array('d', [1, 3])", SEQUENCE, OF_LIST),
    ("bytearray(b'ab')", SEQUENCE[:4], ["S[0] = int(N)"]),
    ("([Plain()],)", ["S[0][0].v", "sum(y.v for y in S[0])", "S[0][-1]()"], ["S[0][0].v = N", "S[0].append(Child())"]),
    ("{'v': 1.0, 'a': 2.0}", MAPPING, OF_DICT),
    ("collections.OrderedDict(v=1.0, a=2.0)", MAPPING, [*OF_DICT, "S.move_to_end(next(iter(S)))"]),
    ("collections.defaultdict(float, v=1.0)", [*MAPPING, "S['w']"], [*OF_DICT, "S.pop('w', 0)"]),
    ("collections.Counter(v=1.0)", MAPPING, OF_DICT[:2]),
    ("collections.ChainMap({'v': 1.0})", MAPPING, OF_DICT),
    ("collections.UserDict(v=1.0)", MAPPING, OF_DICT),
    ("types.MappingProxyType(T := {'v': 1.0})", MAPPING, ["T['v'] = N"]),
    ("(T := {'v': 1.0}).values()", ["sum(S)"], ["T['v'] = N"]),
    ("(T := {'v': 1.0}).get", ["S('v')"], ["T['v'] = N"]),
    ("{1.0}", ["sum(S)", "float(2.0 in S)"], ["S.add(N)", "S.clear()"]),
    ("{Plain(): 1}", ["sum(y.v for y in S)"], ["next(iter(S)).v = N"]),
    ("weakref.WeakValueDictionary(v=(T := Plain()))", ["S['v'].v"], ["T.v = N"]),
    ("configparser.ConfigParser(); S['a'] = {'v': '1'}", ["float(S['a']['v'])"], ["S['a']['v'] = str(N)"]),
    ("os.environ; S['MINIGRAD_TEST'] = '1'", ["float(S['MINIGRAD_TEST'])"], ["S['MINIGRAD_TEST'] = str(N)"]),
    ("enum.Enum('E', 'a').a; S.v = 1.0", ["S.v * S.value"], ["S.v = N"]),
    ("np.ones(3, 'f')", ["float(S[0])", "mg.tensor(S).sum()", "float(S.sum())"], ["S[0] = N", "S *= 2"]),
    ("np.ones(30_000)", ["float(S[0])", "mg.from_numpy(S.astype('f'))[0].to(one.device)"], ["S[0] = N"]),
    ("(T := np.ones(3))[:1]", ["float(S.base[2])", "float(S[0])"], ["T[:] = N"]),
    ("(T := mg.ones(3, device='cpu')).numpy()", ["float(S[0])"], ["T.add_(1)"]),
    ("itertools.count()", ["next(S)"], ["next(S)"]),
    ("random.Random(0)", ["S.random()"], ["S.seed(N)"]),
    ("io.StringIO('a')", ["len(S.getvalue())"], ["S.write('ab')", "print(N, file=S)"]),
    ("functools.cache(lambda: [1.0])", ["S()[0]"], ["S()[0] = N", "S.cache_clear()"]),
    ("mg.ones(())", ["S", "S.item()", "S.data"], ["S = S + N", "S.add_(N)", "S.data = S * N", "S = one"]),
    ("[mg.ones(())]", ["S[0]", "sum(S)", "mg.stack(S).sum()"], ["S[0] = S[0] + N", "S.append(one * N)", "S = [one]"]),
    ("mg.ones(()); S.v = 1.0", ["S.v", "same(S).v"], ["S.v = N"]),
    (
        "mg.optim.SGD([one], 1.0); T = mg.optim.lr_scheduler.ExponentialLR(S, 0.5)",
        ["S.param_groups[0]['lr']", "S.state_dict()['param_groups'][0]['lr']", "len(repr(S))", "T.get_last_lr()[0]"],
        ["S.param_groups[0]['lr'] = N * 5", "T.step()"],
    ),
    (
        "collections.defaultdict(lambda: 1.0)",
        ["S.default_factory()"],
        ["S.default_factory = functools.partial(same, N)"],
    ),
    ("abc.ABCMeta('S', (), {})", ["isinstance(1, S)", "len(S.__name__)"], ["S.register(int)", "S.__name__ += 'x'"]),
    ("mg.Generator()", ["mg.rand((), generator=S)", "S.initial_seed()"], ["S.manual_seed(int(N))"]),
    (
        "nn.Sequential(Layer(), nn.Dropout())",
        ["S(one)", "S[0].v", "S[0].forward(one)", "float(S.training)", "len(S)"],
        [
            "S[0].v = N",
            "Layer.v = N",
            "S.train(N > 2)",
            "S.append(nn.Tanh())",
            "S[1].p = 1 / N",
            "S[0].register_forward_hook(lambda m, a, y: log.append(0) or y + 1)",
            "S[0].forward = mg.tanh",
            "S[0].register_forward_pre_hook(lambda m, a: a[0] * 2)",
            "Layer.forward = lambda self, x, n=N: x + n",
        ],
    ),
]


def run(compiler, make, read, inside, outside, schedule):
    """What each call returns, and what can be seen of the state after it."""
    scope = {"__name__": "program"}
    exec(
        f"{PRELUDE}\nS = {make}\n"
        f"def step(x, N=2.0):\n    global S\n    {inside[0]}\n    out = x * ({read})\n    {inside[1]}\n    return out\n"
        f"def change(N):\n    global S\n    {outside}\n"
        f"def look():\n    return float({read})",
        scope,
    )
    mg.manual_seed(0)
    step, seen = compiler(scope["step"]), []
    with warnings.catch_warnings(action="ignore"):
        for i, changes in enumerate(schedule):
            seen += [step(mg.full((), i + 1.0)).item(), len(scope["log"])]
            if changes:
                scope["change"](i + 2.0)
        seen.append(scope["look"]())
    os.environ.pop("MINIGRAD_TEST", None)
    return seen


def assert_as_eager(*program):
    # Each replay is run step by step, since it is the guards that are under test, and compiling would take minutes.
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(type(mg.ones(1)._backend), "prepare", lambda *_: None)
        assert run(mg.compile, *program) == pytest.approx(run(lambda f: f, *program), rel=1e-5), program


@pytest.mark.parametrize(("make", "reads", "changes"), KINDS, ids=[kind[0] for kind in KINDS])
def test_every_read_follows_every_change_between_calls(make, reads, changes):
    for read in reads:
        for change in changes:
            assert_as_eager(make, read, ("pass", "pass"), change, [False, True, False, True, False])


@st.composite
def programs(draw):
    make, reads, changes = draw(st.sampled_from(KINDS))
    statements = st.sampled_from(["pass", "log.append(0)", *changes])
    schedule = st.lists(st.booleans(), min_size=6, max_size=6)
    return make, *draw(st.tuples(st.sampled_from(reads), st.tuples(statements, statements), statements, schedule))


@settings(max_examples=400)
@given(programs())
def test_programs_that_change_their_own_state(program):
    assert_as_eager(*program)


def test_these_programs_are_replayed_where_they_can_be(replays):
    for make, read in ("Plain()", "S.doubled"), ("collections.ChainMap({'v': 1.0})", "S['v']"), ("cell()", "S.get()"):
        assert_as_eager(make, read, ("pass", "pass"), "pass", [False] * 4)
    assert len(replays) == 9
