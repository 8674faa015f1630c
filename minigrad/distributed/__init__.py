"""Several processes that train one model, over MPI. Start them with `mpiexec`; a plain `python` is a job of one rank.

Under a launcher, importing this sets RANK, WORLD_SIZE and LOCAL_RANK, which scripts written for `torchrun` read.
"""

from ._collectives import (
    ReduceOp, Work, all_gather, all_gather_into_tensor, all_gather_object, all_reduce, barrier, broadcast,
    broadcast_object_list, reduce,
)  # fmt: skip
from ._job import (
    destroy_process_group, get_backend, get_rank, get_world_size, init_process_group, is_available, is_initialized,
)  # fmt: skip
from ._names import Backend, ProcessGroup, group, is_gloo_available, is_mpi_available, is_nccl_available
from ._ranks import DistError

__all__ = [
    "Backend", "DistError", "ProcessGroup", "ReduceOp", "Work", "all_gather", "all_gather_into_tensor",
    "all_gather_object", "all_reduce", "barrier", "broadcast", "broadcast_object_list", "destroy_process_group",
    "get_backend", "get_rank", "get_world_size", "group", "init_process_group", "is_available", "is_gloo_available",
    "is_initialized", "is_mpi_available", "is_nccl_available", "reduce",
]  # fmt: skip
