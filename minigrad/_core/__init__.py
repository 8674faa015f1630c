"""The graph that ops record as they run. Read `op`, `node`, `dispatch`, `aliasing` and `interpreters`, in that order."""

from .views import check_writable, node_of
from .dispatch import dispatch, apply_checked, record
from .modes import grad_mode, modes
from .node import Node, Output, TensorBase, Version, is_tensor, set_tensor_class, wrap
from .op import OUT, Batched, Grads, Inputs, Needs, Op
from .dispatch_modes import DispatchMode, runtime_scalars, assume, graph_break

__all__ = [
    "OUT",
    "Batched",
    "DispatchMode",
    "Grads",
    "Inputs",
    "Needs",
    "Node",
    "Op",
    "Output",
    "TensorBase",
    "Version",
    "apply_checked",
    "assume",
    "check_writable",
    "dispatch",
    "grad_mode",
    "graph_break",
    "is_tensor",
    "modes",
    "node_of",
    "record",
    "runtime_scalars",
    "set_tensor_class",
    "wrap",
]  # fmt: skip
