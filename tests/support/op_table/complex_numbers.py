import numpy as np

import minigrad as mg

from .opinfo import COMPLEX, OpInfo, S, X

REAL = ("float64", "float32")
BOTH = REAL + COMPLEX
ANY = [S(X(3)), S(X()), S(X(0, 2))]
PAIRS = [S(X(2, 1), X(2)), S(X(), X()), S(X(0), X(0))]
MIXED = [(S(X(2), np.ones(2)), mg.DTypeError, "float32 and minigrad.float64")]
NOT_COMPLEX = [(S(X(2)), mg.DTypeError, "expected a complex tensor")]

OPS = [
    OpInfo("complex", lambda a, b: a + 1j * b, PAIRS, REAL, bad=[*MIXED, (S(X(2), X(3)), mg.ShapeError, "complex")]),
    OpInfo("polar", lambda a, b: a * np.exp(1j * b), [S(X(2, 1, low=0.5), X(2)), S(X(0), X(0))], REAL, bad=MIXED),
    OpInfo("real", np.real, ANY, BOTH, view=True),
    OpInfo("imag", np.imag, ANY, COMPLEX, bad=NOT_COMPLEX, view=True),
    OpInfo("conj", np.conj, ANY, BOTH, view=True),
    OpInfo("conj_physical", np.conj, ANY[:1], BOTH, view=True),
    OpInfo("resolve_conj", lambda x: x, ANY[:1], BOTH, view=True),
    OpInfo("is_conj", lambda x: False, ANY[:1], BOTH),
    OpInfo(
        "adjoint", lambda x: np.conj(x.mT), [S(X(2, 1, 2)), S(X(0, 2))], BOTH,
        bad=[(S(X(2)), mg.ShapeError, "use conj")], view=True,
    ),
    OpInfo("angle", np.angle, ANY, (*BOTH, "int64")),
    OpInfo("sgn", np.sign, ANY, (*BOTH, "int64")),
    OpInfo("isreal", np.isreal, [*ANY, S(np.array([1, 1j]))], BOTH),
    OpInfo("vdot", np.vdot, [S(X(3), X(3)), S(X(0), X(0))], BOTH),
    OpInfo("view_as_real", lambda x: np.stack([x.real, x.imag], -1), ANY[:2], COMPLEX, bad=NOT_COMPLEX, view=True),
    OpInfo(
        "view_as_complex", lambda x: x[..., 0] + 1j * x[..., 1], [S(X(2, 2)), S(X(2))], REAL,
        bad=[(S(X(2, 3)), mg.ShapeError, "size 2"), (S(np.ones(2, int)), mg.DTypeError, "float32 or float64")],
        view=True, call=lambda framework, x: framework.view_as_complex(x.contiguous()),
    ),
]  # fmt: skip
