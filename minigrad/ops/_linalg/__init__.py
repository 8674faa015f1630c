"""Linear algebra. The files that are not imported here load on first use, so that `import minigrad` stays quick.

Rules are written with adjoints, so they hold for complex matrices too.
"""

from .norms import cdist, dist, norm
from .norms import vector_norm as vector_norm
from .systems import det, logdet, slogdet
from .systems import inv as inverse

__all__ = ["cdist", "det", "dist", "inverse", "logdet", "norm", "slogdet"]
