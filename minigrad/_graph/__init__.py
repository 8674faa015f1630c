"""The graph that ops record as they run. Read `op`, `node`, `doorway`, `aliasing` and `levels`, in that order."""

from .aliasing import check_writable, node_of
from .doorway import apply, apply_checked, record
from .modes import grad_mode, modes
from .node import Node, Output, Value, Version, is_tensor, set_tensor_class, wrap
from .op import OUT, Batched, Grads, Inputs, Needs, Op
from .watchers import Watcher, afresh, assume, untraceable

__all__ = [
    "OUT", "Batched", "Grads", "Inputs", "Needs", "Node", "Op", "Output", "Value", "Version", "Watcher", "afresh",
    "apply", "apply_checked", "assume", "check_writable", "grad_mode", "is_tensor", "modes", "node_of", "record",
    "set_tensor_class", "untraceable", "wrap",
]  # fmt: skip
