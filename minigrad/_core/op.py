"""What a primitive is."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from .._base.devices import device
from .._base.errors import DeviceError
from ..backends._interface import Backend, Formula

if TYPE_CHECKING:
    from .._tensor import Tensor

Inputs: TypeAlias = Sequence[Any]  # tensors, Python numbers and Nones
Needs: TypeAlias = Sequence[bool]  # for each input, whether its gradient is wanted
Batched: TypeAlias = Sequence[bool]  # for each input, whether it has a leading axis of samples
Grads: TypeAlias = Sequence["Tensor | None"]

OUT = -1  # in `Op.reads`, the first output; OUT - 1 is the second, and so on


class Op:
    """A primitive: its static parameters, its value on arrays and its derivative. Anything array-valued is an input."""

    name: str
    # `forward(backend, *arrays)` gives an array or a tuple of them: new ones, unless the op is a view or writes.
    forward: Callable[..., Any]
    # What `forward` evaluates, if it is elementwise. The backend may have a kernel for it.
    formula: Formula | None = None
    # For each input, the inputs (by position) and outputs that its gradient reads. Nothing else is kept alive.
    reads: Sequence[Sequence[int]] = ()
    # How many leading outputs have a gradient. The rest are by-products.
    differentiable = 1
    # The results share the first input's memory.
    is_view = False
    # The results may be laid out as the inputs are. Any other op's are made contiguous.
    keeps_layout = False
    # How many leading inputs `forward` overwrites. Such an op returns its first input.
    writes = 0
    # It does more than compute its results, as a check or a message to another process does: it is never left out.
    has_effects = False
    # Where the op runs, if its inputs do not say.
    backend: Backend | None = None
    # Its caller has checked the devices, the dtypes and what it writes, which for hundreds of inputs is quicker.
    prechecked = False
    # It runs a kernel where `has_kernel(backend, inputs)`, and else `decompose(*inputs)`: the same, from other ops.
    is_fused = False
    has_kernel: Callable[..., bool]
    decompose: Callable[..., Any]
    # `vjp` cannot itself be differentiated, so under `create_graph` the engine differentiates the decomposition.
    first_order_only = False
    # A 0-d CPU tensor among its inputs joins the others on their device, as in PyTorch.
    takes_cpu_scalars = False
    # `vjp` runs a user's code, which may keep the gradients that it sees or return tensors that live elsewhere.
    runs_user_code = False
    # The type of the Python numbers that `vjp` only hands on to ops, so that one plan serves all their values.
    runtime_scalar: type | None = None
    # `jvp(tangents, inputs, out)` is the tangent of each differentiable output, computed with ops. Of `tangents`, None
    # is zero. A result may be broadcast or of another dtype. An op that writes, writes to the target's tangent.
    jvp: Callable[..., Any]
    # `batch(inputs, batched)` is the op for many samples at once. The inputs that are `batched` have one more axis, in
    # front, and so must every result. A target that is written is always batched.
    batch: Callable[..., Any]

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __hash__(self) -> int:
        return hash(self.name)

    def vjp(self, grad: Any, inputs: Inputs, out: Any, needs: Needs) -> Grads:
        """The gradient of each input, given the output's, computed with ops so that it has a derivative too.

        Of a tensor that is not in `reads`, only the `shape` may be used, and only if its gradient is needed. With
        several outputs `out` is a list, and with several differentiable ones so is `grad`, with None for zero.
        A result may be broadcast or of another dtype, and may be a view of `grad`, but never of a saved value.
        """
        raise NotImplementedError(f"{self.name} has no derivative")

    def promote(self, inputs: Inputs) -> Inputs:
        """Convert or refuse inputs. It is skipped for tensors of one floating dtype among plain Python numbers."""
        return inputs

    def colocate(self, inputs: Inputs) -> Inputs:
        """Move or refuse inputs that are on different devices."""
        tensors = [x for x in inputs if hasattr(x, "_backend")]
        for x in tensors:
            if x._is_sparse:  # which has a backend of its own, so that it gets here
                return x._as_operand(self, inputs)
        if self.takes_cpu_scalars and len(devices := leading_devices(tensors)) == 1:
            return [x.to(devices[0]) if hasattr(x, "_backend") else x for x in inputs]
        names = dict.fromkeys(str(x.device) for x in tensors)
        operands = ", ".join(f"{x.shape} on {x.device}" for x in tensors)
        raise DeviceError(
            f"{self.name}: the operands are on different devices, {' and '.join(names)}: {operands}; "
            "move them to one with .to(device)"
        )

    def view_step(self, index: int) -> Op:
        """For a view, the one-output op that gives output `index` again."""
        return self


def leading_devices(tensors: Sequence[Tensor]) -> list[device]:
    """The devices of some tensors, leaving out 0-d CPU tensors unless there are no others."""
    return [*dict.fromkeys(x.device for x in tensors if x.ndim or not x.is_cpu)] or [tensors[0].device]
