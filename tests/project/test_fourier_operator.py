"""The Fourier neural operator of examples/."""

import math

import minigrad as mg

from ..support.examples import example, last_number
from ..support.helpers import assert_close


def test_the_solver_matches_an_exact_solution():
    """Cole and Hopf's, from a solution of the heat equation."""
    module, x = example("fourier_operator"), mg.arange(64).double() * math.tau / 64

    def exact(t):
        fade = math.exp(-module.VISCOSITY * t)
        return 2 * module.VISCOSITY * fade * x.sin() / (1.2 + fade * x.cos())

    assert_close(module.solve(exact(0)), exact(1), 1e-4)


def test_it_learns_on_one_grid_and_works_on_another(run_example):
    coarse, fine = map(last_number, run_example("fourier_operator", "--steps", 120, "--samples", 80))
    assert coarse < 0.15 and abs(fine - coarse) < 0.01
