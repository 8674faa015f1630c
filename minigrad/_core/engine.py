"""The backward pass: a walk over the nodes, from the newest to the oldest. It reaches ops by Tensor's methods."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Iterable, Sequence
from heapq import heappop, heappush
from operator import attrgetter, truth
from typing import TYPE_CHECKING, Any, TypeAlias

from .._base.dtypes import BY_NUMPY
from .._base.errors import GradientError, ShapeError
from .._base.locks import process_lock
from .dispatch_modes import active_modes, intercept
from .modes import grad_mode, modes
from .node import Node, Output, TensorBase, Version, is_tensor, wrap
from .op import Grads, Inputs, Needs, Op
from .tracers import active_interpreters, has_rules
from .views import node_of

if TYPE_CHECKING:
    from .._tensor import Tensor

Tensors: TypeAlias = "Tensor | Iterable[Tensor]"
Seeds: TypeAlias = "Tensor | Iterable[Tensor | None] | None"
Found: TypeAlias = "dict[Node, Tensor]"

# Each `hook(proceed, backward_pass, roots)` wraps the walk of every `backward`. It returns the gradients that `proceed`
# found, less any that it has put in `.grad` itself. Add one with a `RemovableHandle`.
backward_hooks: dict[object, Callable[..., Found]] = {}
# Held while a `.grad` is added to, since kernels let other threads run.
accumulating = process_lock()


def backward(
    tensors: Tensors,
    grad_tensors: Seeds = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    *,
    inputs: Tensors | None = None,
) -> None:
    """Add the gradients of `tensors`, weighted by `grad_tensors`, to the `.grad` of the leaves, or only of `inputs`.

    The graph's saved values are freed unless `retain_graph`. With `create_graph` the gradients are recorded too.
    """
    if modes.transforms:
        raise GradientError(
            f"backward: .grad cannot be filled inside {modes.transforms[-1].name}; "
            "use minigrad.func.grad or minigrad.autograd.grad, which return the gradients"
        )
    roots, seeds = _start("backward", tensors, grad_tensors)
    targets = None
    if inputs is not None:
        inputs = _listed(inputs)
        targets = set(_nodes("backward", "input", inputs))
        for x in inputs:
            x.retain_grad()
    backward_pass = BackwardPass(targets, create_graph, retain_graph)
    proceed = functools.partial(seeds[0]._run_backward, backward_pass, roots, seeds)
    for hook in tuple(backward_hooks.values()) if backward_hooks else ():
        proceed = functools.partial(hook, proceed, backward_pass, roots)
    backward_pass.accumulate(proceed())


def grad(
    outputs: Tensors,
    inputs: Tensors,
    grad_outputs: Seeds = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool | None = None,
    *,
    materialize_grads: bool = False,
) -> tuple[Any, ...]:
    """The gradients of `outputs`, weighted by `grad_outputs`, with respect to each of `inputs`. No `.grad` changes.

    An input that the outputs do not depend on is an error, None with `allow_unused`, or zeros with `materialize_grads`.
    """
    if not only_inputs:
        raise ValueError("grad: only_inputs=False is not supported; use backward() to fill .grad")
    roots, seeds = _start("grad", outputs, grad_outputs)
    inputs = _listed(inputs)
    targets = _nodes("grad", "input", inputs)
    backward_pass = BackwardPass(set(targets), create_graph, retain_graph)
    found = seeds[0]._run_backward(backward_pass, roots, seeds)
    if not (allow_unused or materialize_grads) and (unused := [i for i, t in enumerate(targets) if t not in found]):
        raise GradientError(
            f"grad: input {unused[0]} was not used in the graph of the outputs; pass allow_unused=True to get None"
        )
    with grad_mode(create_graph):
        return tuple(
            backward_pass.own(found[target]) if target in found
            else x.new_zeros(x.shape, requires_grad=create_graph) if materialize_grads else None
            for x, target in zip(inputs, targets)
        )  # fmt: skip


def _listed(tensors: Any) -> list[Any]:
    return [tensors] if isinstance(tensors, TensorBase) else list(tensors)


def _nodes(name: str, role: str, tensors: Sequence[Tensor]) -> list[Node]:
    if not tensors or not all(map(is_tensor, tensors)):
        raise TypeError(f"{name}: expected one or more Tensors as {role}s, got {[type(x).__name__ for x in tensors]}")
    nodes: list[Any] = [*map(node_of, tensors)]
    if not all(nodes):
        raise GradientError(
            f"{name}: {role} {nodes.index(None)} does not require grad and has no grad_fn; call requires_grad_() on "
            "the leaves before the forward pass, and run it outside no_grad"
        )
    return nodes


def _start(name: str, outputs: Tensors, weights: Seeds) -> tuple[list[Node], list[Tensor]]:
    """The nodes where a walk starts, and their gradients."""
    outputs = _listed(outputs)
    roots = _nodes(name, "output", outputs)
    seeds: list[Any] = [None] * len(roots) if weights is None else _listed(weights)
    if len(seeds) != len(roots):
        raise GradientError(f"{name}: got {len(seeds)} gradients for {len(roots)} outputs; pass one for each")
    for i, (out, seed) in enumerate(zip(outputs, seeds)):
        if seed is None:
            if out._array.size != 1:
                raise GradientError(
                    f"{name}: a gradient is implied only for scalar outputs, not for shape {out.shape}; "
                    "reduce with sum() or mean(), or pass a gradient of that shape"
                )
            if out._array.dtype.kind == "c":
                raise GradientError(
                    f"{name}: a gradient is implied only for real outputs, not for {out.dtype}; "
                    "take .abs() or .real, or pass a gradient"
                )
            seeds[i] = out._filled(out._array.shape, 1, out.dtype, out._backend)
        elif not is_tensor(seed):
            raise TypeError(f"{name}: a gradient must be a Tensor or None, got {type(seed).__name__}")
        elif seed._array.shape != out._array.shape:
            raise ShapeError(f"{name}: an output of shape {out.shape} needs a gradient of the same, not {seed.shape}")
        elif seed._backend is not out._backend:
            seeds[i] = seed.to(out.device)
    return roots, seeds


class BackwardPass:
    """One backward pass. With `targets`, it visits only what leads to them."""

    before_step: Callable[[Node], None] | None = None  # for a hook, which may read `pending` there
    is_replayed = False  # then each gradient that it found is contiguous, and in memory of its own

    def __init__(self, targets: Collection[Node] | None, create_graph: bool, retain_graph: bool | None) -> None:
        self.targets, self.create_graph = targets, create_graph
        self.retain_graph = create_graph if retain_graph is None else retain_graph
        self.heap: list[tuple[int, Node]] = []
        # The gradient so far of each node in the heap; a list of them for an op with several outputs.
        self.pending: dict[Node, Any] = {}
        # Memory that someone else can see, which a `.grad` must therefore not adopt.
        self.shared: set[Version] = set()

    def run(self, roots: Sequence[Node], seeds: Sequence[Tensor]) -> Found:
        """The gradients of the targets, or without targets of every node that has an owner."""
        targets, pending, heap = self.targets, self.pending, self.heap
        useful = None if targets is None else _leading_to(targets, roots)
        is_needed: Callable[[Any], bool] = truth if useful is None else useful.__contains__
        found = {}
        before = modes.grad_enabled, modes.autocast
        try:  # two `with` blocks would take as long as an op
            modes.grad_enabled, modes.autocast = self.create_graph, {}  # the forward pass has settled every dtype
            for root, seed in zip(roots, seeds):
                self.shared.add(seed._version)
                if useful is None or root in useful:
                    self.send(root, seed)
            while heap:
                node = heappop(heap)[1]
                grad = pending.pop(node)
                if node.hooks:
                    grad = self.call_hooks(node, grad)
                if (node.owner is not None) if targets is None else (node in targets):
                    found[node] = grad
                if (op := node.op) is not None:
                    needs = [*map(is_needed, node.parents)]
                    if True not in needs:
                        continue
                    if self.before_step:
                        self.before_step(node)
                    if active_modes:
                        intercept("backward", functools.partial(self.step, node, op, grad, needs), node)
                    else:
                        self.step(node, op, grad, needs)
        finally:
            modes.grad_enabled, modes.autocast = before
        return found

    def step(self, node: Node, op: Op, grad: Any, needs: Needs) -> None:
        """Pass a node's gradient on to its parents."""
        if type(op) is Output:
            source: Any = node.parents[0]
            if source not in self.pending:
                self.pending[source] = [None] * source.op.differentiable
                heappush(self.heap, (source.order, source))
            self.pending[source][op.index] = grad
            return
        if op.first_order_only and (self.create_graph or (active_interpreters and not has_rules(op, "_backward"))):
            grads = _through_decomposition(op, grad, node.unpack(connected=True)[0], needs, self.create_graph)
        elif op.runs_user_code:
            grads = op.vjp(grad, *node.unpack(connected=True), needs)
            seen = [*grads, *(grad if isinstance(grad, list) else [grad])]
            self.shared.update(g._version for g in seen if g is not None)
        else:
            inputs, out = (node.parents, None) if node.saved == [] else self.unpack(node)
            grads = op.vjp(grad, inputs, out, needs)
        if node.saved and not self.retain_graph:
            node.saved = None
        for parent, needed, parent_grad in zip(node.parents, needs, grads):
            if needed and parent_grad is not None:
                self.send(parent, parent_grad)  # type: ignore[arg-type]

    def unpack(self, node: Node) -> tuple[Inputs, Any]:
        """What a node saved."""
        return node.unpack(self.create_graph)

    def send(self, node: Node, grad: Tensor) -> None:
        """Add to a node's gradient. Broadcasting and promotion are undone here, once for all ops."""
        array = grad._array
        if array.shape != node.shape:
            grad = grad._sum_to_shape(node.shape)
        if array.dtype is not node.dtype:
            grad = (grad.real if array.dtype.kind == "c" != node.dtype.kind else grad).to(BY_NUMPY[node.dtype])
        if node in self.pending:
            self.pending[node] = self.pending[node] + grad
        else:
            self.pending[node] = grad
            heappush(self.heap, (node.order, node))

    def call_hooks(self, node: Node, grad: Tensor) -> Tensor:
        """Let each hook see or replace the gradient."""
        grad = grad.clone()  # other nodes may hold the same memory, and a hook may write to it
        for hook in list((node.hooks or {}).values()):
            self.shared.add(grad._version)
            if (new := hook(grad)) is None:
                continue
            if not is_tensor(new) or (new.shape, new.dtype, new.device) != (grad.shape, grad.dtype, grad.device):
                got = f"{new.shape} {new.dtype} on {new.device}" if is_tensor(new) else type(new).__name__
                raise GradientError(
                    f"register_hook: a hook returned {got} for a gradient of {grad.shape} {grad.dtype} on "
                    f"{grad.device}; return None or a tensor like the gradient"
                )
            grad = new
        self.shared.add(grad._version)
        return grad

    def own(self, grad: Tensor) -> Tensor:
        """The gradient as a contiguous tensor whose memory nobody else holds, copied only if need be."""
        if not grad._array.flags.c_contiguous:
            return grad.contiguous()
        # A new graph may have saved it.
        if grad._version in self.shared or self.create_graph or grad._version.stands_for_view:
            return grad.clone()
        self.shared.add(grad._version)
        if grad._view is None and grad._node is None:
            return grad
        return wrap(grad._array, grad._backend, grad._version)  # not `detach`, which would drop a tangent too

    def accumulate(self, found: Found) -> None:
        """Add gradients to their owners' `.grad`. This comes last, so that a walk that fails changes none."""
        before = modes.grad_enabled
        with accumulating:
            try:
                modes.grad_enabled = self.create_graph
                for node, grad in found.items():
                    owner = node.owner() if node.owner else None
                    if owner is None or owner._node is not node:
                        continue
                    if (total := owner._grad) is None:  # read once, since another thread may clear it
                        owner._grad = grad if self.is_replayed else self.own(grad)
                    elif self.create_graph or total._version in self.shared or total._is_sparse is not grad._is_sparse:
                        owner._grad = total + grad  # a shared one may be a seed still to be added
                    else:
                        total.add_(grad)
            finally:
                modes.grad_enabled = before


def _leading_to(targets: Collection[Node], roots: Sequence[Node]) -> set[Node]:
    """The targets, and the nodes under `roots` from which one can be reached."""
    oldest = max(target.order for target in targets)
    seen, stack = set(roots), list(roots)
    while stack:
        for parent in stack.pop().parents:
            if parent and parent not in seen and parent.order < oldest:
                seen.add(parent)
                stack.append(parent)
    useful = set(targets)
    for node in sorted(seen, key=attrgetter("order"), reverse=True):
        if not useful.isdisjoint(node.parents):
            useful.add(node)
    return useful


def _through_decomposition(op: Op, grad: Any, inputs: Inputs, needs: Needs, create_graph: bool) -> Grads:
    """A fused op's gradients, found by running its decomposition again and walking that."""
    grads, operands = grad if isinstance(grad, list) else [grad], []
    filled = next(x for x in grads if x is not None)._filled
    with grad_mode(True):
        for x in inputs:
            if isinstance(x, Node):  # it was not saved because no gradient depends on its value, so any will do
                x = wrap(filled(x.shape, 0, BY_NUMPY[x.dtype], x.backend)._array, x.backend, node=x)
            # A view has a node of its own, which keeps apart the gradients of an operand that is passed twice.
            operands.append(x.view(x.shape) if is_tensor(x) else x)
        outs = op.decompose(*operands)
    pairs = zip(outs if isinstance(outs, tuple) else [outs], grads)
    roots, seeds = zip(*[(node_of(out), seed) for out, seed in pairs if seed is not None and out.requires_grad])
    nodes: list[Any] = [node_of(x) if needed else None for x, needed in zip(operands, needs)]
    found = BackwardPass(set(nodes) - {None}, create_graph, retain_graph=True).run(roots, seeds)
    return [found.get(node) for node in nodes]
