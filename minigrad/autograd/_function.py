"""Ops whose forward and backward the user writes, on tensors."""

from __future__ import annotations

import inspect
import threading
import weakref
from collections.abc import Sequence
from typing import Any

from .._base.errors import GradientError
from .._core import OUT, Grads, Inputs, Needs, Op, grad_mode, is_tensor, modes, node_of, record, wrap
from .._core.interpreters import innermost
from .._core.tracers import active_interpreters
from .._core.views import check_writable, set_history
from .._tensor import Tensor
from ..ops._creation import filled


def _also(name: str) -> Any:
    return property(lambda self: getattr(self, name), lambda self, value: setattr(self, name, value))


class FunctionCtx:
    """What a Function's forward leaves for its backward. It takes any attribute; tensors go in `save_for_backward`."""

    # In PyTorch, assigning these does what the methods do.
    to_save, saved_for_forward, materialize_grads = _also("saved_tensors"), _also("_for_forward"), _also("_materialize")
    dirty_tensors, non_differentiable = _also("_dirty"), _also("_constant")
    saved_variables = _also("saved_tensors")

    def __init__(self, needs_input_grad: tuple[bool, ...]) -> None:
        self.needs_input_grad = needs_input_grad
        self.saved_tensors: tuple[Any, ...] = ()
        self._for_forward: tuple[Any, ...] = ()
        self._dirty: tuple[Tensor, ...] = ()
        self._constant: tuple[Tensor, ...] = ()
        self._materialize = True

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        """Keep tensors for backward, which finds them in `saved_tensors` and fails if they were written since."""
        if not all(x is None or is_tensor(x) for x in tensors):
            raise TypeError("save_for_backward: takes only tensors and None; keep other values as attributes of ctx")
        self.saved_tensors = tensors

    def save_for_forward(self, *tensors: Tensor | None) -> None:
        """Keep tensors for `jvp`, which finds them in `saved_tensors`."""
        if active_interpreters:  # nothing else reads them, and they would outlive backward
            self._for_forward = tensors

    def mark_dirty(self, *tensors: Tensor) -> None:
        """Declare the inputs that forward wrote to. It must return them too."""
        self._dirty = tensors

    def mark_non_differentiable(self, *outputs: Tensor) -> None:
        """Declare outputs that have no gradient."""
        self._constant = outputs

    def set_materialize_grads(self, value: bool) -> None:
        """With False, backward gets None instead of zeros for an output that was not used."""
        self._materialize = value


class Function:
    """Subclass this with static `forward(ctx, *inputs)` and `backward(ctx, *grads)`, and call `apply`.

    `backward` returns a gradient or None for each input. Written with ops, it has derivatives itself.
    If the subclass has `setup_context(ctx, inputs, output)`, `forward` takes no `ctx`.
    `func.jvp` needs a static `jvp(ctx, *tangents)`. `vmap` batches the ops in these methods, unless there is a static
    `vmap(info, in_dims, *inputs)` that gives (output, out_dims).
    """

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "vjp" in vars(cls):  # PyTorch's other name for it
            if "backward" in vars(cls):
                raise TypeError(f"{cls.__name__}: backward and vjp are two names for one method; define only one")
            cls.backward = vars(cls)["vjp"]  # type: ignore[method-assign]
        if vars(cls).get("boxed_grads_call"):
            raise TypeError(f"{cls.__name__}: boxed_grads_call is not supported; define backward(ctx, *grads)")

    @staticmethod
    def forward(*args: Any, **kwargs: Any) -> Any:
        """Compute the outputs. Nothing is recorded in here."""
        raise NotImplementedError("a Function must define a static forward(ctx, *inputs)")

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        """Compute the inputs' gradients from the outputs'."""
        raise NotImplementedError("a Function must define a static backward(ctx, *grads)")

    @classmethod
    def apply(cls, *inputs: Any) -> Any:
        """Run `forward`, and record the call as one node."""
        if hasattr(cls, "setup_context") and getattr(cls.forward, "__defaults__", None):  # it is given those too
            (call := inspect.signature(cls.forward).bind(*inputs)).apply_defaults()
            inputs = call.args
        parents = [node_of(x) if is_tensor(x) and modes.grad_enabled else None for x in inputs]
        versions = [x._version.strict_count if is_tensor(x) else 0 for x in inputs]
        ctx = FunctionCtx(tuple(parent is not None for parent in parents))
        interpreter = innermost(inputs) if active_interpreters else None
        result = interpreter.call(cls, ctx, inputs) if interpreter else run_forward(cls, ctx, inputs)
        for x in ctx._dirty:
            x._version.count += 1  # forward may have written through NumPy, which counts nothing
        if not any(ctx.needs_input_grad):
            return result
        returned = result if isinstance(result, tuple) else (result,)
        for x, parent, version in zip(inputs, parents, versions):
            dirty = _place(x, ctx._dirty) is not None
            if (dirty and _place(x, returned) is None) or (parent and not dirty and x._version.strict_count != version):
                raise GradientError(f"{cls.__name__}: an input written in forward must be marked dirty and returned")
        outputs = _UserOp(cls, ctx).attach(inputs, parents, returned)
        return tuple(outputs) if isinstance(result, tuple) else outputs[0]


def run_forward(function: Any, ctx: FunctionCtx, inputs: Inputs) -> Any:
    """Call a Function's forward, in whichever of its two forms it has."""
    with grad_mode(False):
        if not hasattr(function, "setup_context"):
            return function.forward(ctx, *inputs)
        function.setup_context(ctx, tuple(inputs), result := function.forward(*inputs))
        return result


def _place(item: object, items: Sequence[object]) -> int | None:
    return next((i for i, other in enumerate(items) if other is item), None)


class _Originals:
    """Lets backward see the very tensors that forward saved, with their classes, attributes and graphs."""

    def __init__(self, saved: Sequence[Any], inputs: Inputs, outputs: Sequence[Any]) -> None:
        # An input is held weakly, since its `.grad` or a later write may come to depend on this call.
        self.inputs = {
            i: (weakref.ref(x), vars(x))
            for i, x in enumerate(saved) if x is not None and _place(x, inputs) is not None
        }  # fmt: skip
        self.others = {i: x for i, x in enumerate(saved) if x is not None and _place(x, [*inputs, *outputs]) is None}

    def restore(self, index: int, unpacked: Any) -> Any:
        """The original of a tensor that the graph has unpacked, if it is still what was saved."""
        if index in self.others:
            return self.others[index] if self.others[index]._array is unpacked._array else unpacked
        if index in self.inputs:
            reference, attributes = self.inputs[index]
            if (x := reference()) is not None and x._array is unpacked._array and x._node is unpacked._node:
                return x
            vars(unpacked).update(attributes)
        return unpacked


class _UserOp(Op):
    """One call of a Function."""

    runs_user_code = True

    def __init__(self, function: type[Function], ctx: FunctionCtx) -> None:
        self.name, self.function, self.ctx = function.__name__, function, ctx
        self.lock = threading.RLock()  # threads that walk one graph share the ctx

    def attach(self, inputs: Inputs, parents: Sequence[Any], returned: Sequence[Any]) -> list[Any]:
        """Give the outputs their nodes, and hand the saved tensors over to the graph."""
        ctx = self.ctx
        self.shapes = [x.shape if is_tensor(x) else None for x in inputs]
        self.layouts = [(x.shape, x.dtype, x._backend) if is_tensor(x) else None for x in returned]
        self.places = [
            i for i, x in enumerate(returned)
            if is_tensor(x) and x.dtype._differentiable and _place(x, ctx._constant) is None
        ]  # fmt: skip
        self.differentiable = len(self.places)
        # Memory shared with an input or another output is copied: a later write to it would escape the graph.
        taken = {x._version for x in inputs if is_tensor(x)}
        outputs = list(returned)
        for i, x in enumerate(returned):
            if is_tensor(x):
                shared = x._version in taken and _place(x, ctx._dirty) is None
                alias = wrap(x._array, x._backend, x._version)  # `detach` would cut the interpreters outside off too
                outputs[i] = alias.clone() if shared else alias
                taken.add(x._version)
        # The graph sees the differentiable outputs, then the saved tensors that are neither those nor inputs.
        originals, outs = [returned[i] for i in self.places], [outputs[i] for i in self.places]
        self.slots = []
        for x in ctx.saved_tensors:
            slot = _place(x, inputs) if _place(x, ctx._dirty) is None else None
            if slot is None:
                if _place(x, originals) is None:
                    originals.append(x)
                    outs.append(x)
                slot = OUT - (_place(x, originals) or 0)
            self.slots.append(slot)
        if self.slots:  # kept among the saved values, to be freed with them
            self.slots.append(OUT - len(outs))
            outs.append(_Originals(ctx.saved_tensors, inputs, returned))
        self.reads = [self.slots] * len(inputs)
        if self.places:
            record(self, inputs, parents, outs)
        for i, x in enumerate(returned):
            if _place(x, ctx._dirty) is not None:
                if i in self.places:
                    check_writable(self.name, x, tracked=True)
                    set_history(x, outputs[i]._node)
                elif x.requires_grad:
                    raise GradientError(f"{self.name}: a dirty input that requires grad cannot be non-differentiable")
                outputs[i] = x
        ctx.saved_tensors = ctx._dirty = ctx._constant = ()  # or the node would hold its own outputs
        return outputs

    def vjp(self, grad: Any, inputs: Inputs, out: Any, needs: Needs) -> Grads:
        ctx, given = self.ctx, dict(zip(self.places, grad if isinstance(grad, list) else [grad]))
        grads = []
        for i, layout in enumerate(self.layouts):
            if (known := given.get(i)) is not None:
                grads.append(known.clone())  # other nodes may hold the same memory, and backward may write to it
            else:
                grads.append(filled(layout[0], 0, *layout[1:]) if layout and ctx._materialize else None)
        saved = [inputs[slot] if slot >= 0 else out[OUT - slot] for slot in self.slots]
        with self.lock:
            ctx.saved_tensors = tuple(saved[-1].restore(i, x) for i, x in enumerate(saved[:-1]))
            try:
                result = self.function.backward(ctx, *grads)
            finally:
                ctx.saved_tensors = ()
        result = result if isinstance(result, tuple | list) else (result,)
        if len(result) < len(needs) or any(extra is not None for extra in result[len(needs) :]):
            raise GradientError(
                f"{self.name}.backward returned {len(result)} gradients for {len(needs)} inputs; "
                "return one for each, None where there is none"
            )
        for i, (shape, g) in enumerate(zip(self.shapes, result)):
            if g is not None and not (shape is not None and is_tensor(g) and _broadcasts_to(shape, g.shape)):
                raise GradientError(
                    f"{self.name}.backward returned {g.shape if is_tensor(g) else type(g).__name__} for input {i}; "
                    f"return {'None' if shape is None else f'None or a tensor of shape {shape}'}"
                )
        return result[: len(needs)]


def _broadcasts_to(shape: Sequence[int], target: Sequence[int]) -> bool:
    return len(shape) <= len(target) and all(n in (1, m) for n, m in zip(reversed(shape), reversed(target)))
