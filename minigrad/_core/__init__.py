"""Running and recording ops. Read `op`, `node`, `dispatch`, `views` and `engine`, in that order."""

from .dispatch import dispatch, record
from .dispatch_modes import DispatchMode, assume, graph_break, runtime_scalars
from .modes import grad_mode, modes
from .node import Node, Output, TensorBase, Version, is_tensor, set_tensor_class, wrap
from .op import OUT, Batched, Grads, Inputs, Needs, Op
from .views import check_writable, node_of

__all__ = [
    "OUT", "Batched", "DispatchMode", "Grads", "Inputs", "Needs", "Node", "Op", "Output", "TensorBase", "Version",
    "assume", "check_writable", "dispatch", "grad_mode", "graph_break", "is_tensor", "modes", "node_of", "record",
    "runtime_scalars", "set_tensor_class", "wrap",
]  # fmt: skip
