import math

import minigrad as mg

from .opinfo import Draw

DRAWS = [
    Draw("poisson", lambda n, **how: mg.poisson(mg.full((n,), 2.5), **how), 2.5, 2.5, 0),
    Draw("binomial", lambda n, **how: mg.binomial(mg.full((n,), 8.0), mg.tensor(0.25), **how), 2, 1.5, 0, 8),
    Draw("Tensor.geometric_", lambda n, **how: mg.empty(n, dtype=mg.int64).geometric_(0.25, **how), 4, 12, 1),
    Draw("Tensor.log_normal_", lambda n, **how: mg.empty(n).log_normal_(1, 2, **how).log(), 1, 4),
    Draw("Tensor.cauchy_", lambda n, **how: (mg.empty(n).cauchy_(3, 2, **how) - 3).div(2).atan(), 0, math.pi**2 / 12),
]
