"""Names that scripts use to choose a backend or a group. There is one of each."""

import importlib.util


class Backend:
    """The names that `init_process_group` takes. All mean MPI."""

    GLOO, NCCL, MPI = "gloo", "nccl", "mpi"


class ProcessGroup:
    """A name for annotations. The only group is that of every rank, which is `None`."""


class group:
    """`group.WORLD` is the group of every rank."""

    WORLD = None


def is_mpi_available() -> bool:
    """Whether mpi4py is installed."""
    return importlib.util.find_spec("mpi4py") is not None


def is_nccl_available() -> bool:
    """False, though the name "nccl" is taken to mean MPI."""
    return False


def is_gloo_available() -> bool:
    """False, though the name "gloo" is taken to mean MPI."""
    return False
