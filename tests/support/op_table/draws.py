import minigrad as mg

from .opinfo import Draw

DRAWS = [
    Draw("rand", mg.rand, 0.5, 1 / 12, 0, 1),
    Draw("rand", lambda n, **how: mg.rand(n, dtype=mg.float64, **how), 0.5, 1 / 12, 0, 1),
    Draw("rand", lambda n, **how: mg.rand(n, dtype=mg.float16, **how), 0.5, 1 / 12, 0, 1 - 2**-11),
    Draw("rand_like", lambda n, **how: mg.rand_like(mg.empty(n), **how), 0.5, 1 / 12, 0, 1),
    Draw("randn", mg.randn, 0, 1),
    Draw("randn_like", lambda n, **how: mg.randn_like(mg.empty(n), **how), 0, 1),
    Draw("randint", lambda n, **how: mg.randint(-2, 5, (n,), **how), 1, 4, -2, 4),
    Draw("randperm", lambda n, **how: mg.randperm(n, **how) / n, 0.5, 1 / 12, 0, 1),
    Draw("Tensor.uniform_", lambda n, **how: mg.empty(n, 2)[:, 0].uniform_(-1, 5, **how), 2, 3, -1, 5),
    Draw("Tensor.normal_", lambda n, **how: mg.empty(n).normal_(3, 2, **how), 3, 4),
]
