"""The backward pass of data-parallel training.

All communication happens here, none in a forward pass. Each rank makes the same calls in the same order, whatever
its own graph looks like: a model's buckets from its last parameter to its first, which ranks used which parameter,
and the buffers. Only when a bucket starts depends on the graph.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
import threading
import weakref
import zlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ..._base.errors import GradientError
from ..._base.hooks import RemovableHandle
from ..._base.locks import process_lock
from ..._core import Node, Op, assume, dispatch, grad_mode
from ..._core.engine import BackwardPass, Found, backward_hooks
from ..._core.modes import autocast_mode
from ..._tensor import Tensor
from ...backends._cpu import CPU
from ...backends._interface import Backend
from ...distributed import DistError, get_rank, get_world_size, is_initialized
from ...distributed._collectives import Work, start
from ...distributed._job import ranks
from ...distributed._ranks import Ranks
from ...ops import cat

if TYPE_CHECKING:
    from .distributed import DistributedDataParallel

_NAME = "DistributedDataParallel"
_FIRST_BUCKET_BYTES = 2**20  # small, so that something is on its way early

_wrappers: weakref.WeakValueDictionary[int, DistributedDataParallel] = weakref.WeakValueDictionary()
_next_number = itertools.count().__next__
_running = threading.local()  # `reached`: the nodes that this thread's outermost backward leads to
_one_at_a_time = process_lock()  # an average replaces `.grad`, and so what another thread has added meanwhile
_hook: list[RemovableHandle] = []  # the engine's, while any wrapper lives


def follow(wrapper: DistributedDataParallel) -> None:
    """Average this model's gradients for as long as the wrapper lives."""
    _wrappers[_next_number()] = wrapper
    if not _hook:
        _hook.append(RemovableHandle(backward_hooks, _average))
    weakref.finalize(wrapper, _unhook_if_last)


def _unhook_if_last() -> None:
    if _hook and not list(_wrappers.values()):
        _hook.pop().remove()


def _buckets(tensors: Iterable[Tensor], cap: int, first_cap: int) -> Iterator[list[Tensor]]:
    """Groups of one dtype and device. Each ends with the tensor that fills it."""
    filling: dict[Any, tuple[list[Tensor], int]] = {}
    limit = min(cap, first_cap)
    for x in tensors:
        group, size = filling.pop(kind := (x.dtype, x.device), ([], 0))
        group.append(x)
        if size + x.nbytes < limit:
            filling[kind] = group, size + x.nbytes
        else:
            yield group
            limit = cap
    yield from (group for group, _ in filling.values())


def _flatten(tensors: Sequence[Tensor]) -> Tensor:
    return cat([x.reshape(-1) for x in tensors])


def _unflatten(flat: Tensor, like: Sequence[Tensor]) -> list[Tensor]:
    return [part.view(x.shape).detach() for part, x in zip(flat.split([x.numel() for x in like]), like)]


def copy_from_first_rank(tensors: Iterable[Tensor], cap: int) -> None:
    """Give every rank the values that rank 0 has."""
    with grad_mode(False), autocast_mode():
        for group in _buckets(tensors, cap, cap):
            start("broadcast", "a model's state", "broadcast", 0, flat := _flatten(group)).wait()
            if get_rank():
                for x, values in zip(group, _unflatten(flat, group)):
                    if not x.is_contiguous():  # a buffer made by `expand` cannot be written as a whole
                        once = tuple([slice(None) if step else slice(1) for step in x.stride()])
                        x, values = x[once], values[once]
                    x.copy_(values)


class FindUsed(Op):
    """Asks the ranks which parameters have a gradient on any of them.

    Python acts on the first answer, since the others must keep a `.grad` of None. A replay can only check it.
    """

    name, backend = "find_used_parameters", CPU
    differentiable, has_effects = 0, True

    def __init__(self, label: str, names: Sequence[str], here: Sequence[bool]) -> None:
        self.label, self.names, self.here = label, names, np.array(here, bool)
        self.anywhere: list[bool] | None = None

    def forward(self, backend: Backend) -> np.ndarray:
        job, used = ranks(_NAME), self.here.copy()
        job.start(self.label, "reduce", "MAX", backend, used)
        job.finish()
        if self.anywhere is None:
            self.anywhere = used.tolist()
        elif self.anywhere != used.tolist():
            name = self.names[np.flatnonzero(used != self.anywhere)[0]]
            raise DistError(
                f"{_NAME}: whether any rank uses {name} has changed since this step was compiled, and a replay cannot "
                "follow that; compile only the model, or use the parameter on every step, if only times zero"
            )
        return used


class _Replica:
    """One wrapper's part in one backward."""

    def __init__(self, wrapper: DistributedDataParallel, parameters: dict[str, Tensor]) -> None:
        self.wrapper, self.parameters = wrapper, parameters
        self.nodes = {x._node for x in parameters.values()}
        # It tells apart two models of one size, and one whose parameters are frozen differently.
        self.tag = f"gradients of {type(wrapper.module).__name__} #{zlib.crc32(' '.join(parameters).encode()):08x}"
        self.waiting = deque(_buckets(reversed(parameters.values()), wrapper.bucket_bytes_cap, _FIRST_BUCKET_BYTES))
        self.started: list[tuple[list[Tensor], Tensor, Work]] = []

    def start_bucket(self, grads: Mapping[Any, Tensor]) -> None:
        bucket, totals = self.waiting.popleft(), []
        for x in bucket:
            parts = [grad for grad in (x._grad, grads.get(x._node)) if grad is not None]
            totals.append(functools.reduce(Tensor.add, parts) if parts else x.new_zeros(x.shape))
        flat = _flatten(totals)
        work = start("all_reduce", f"{self.tag}, bucket {len(self.started)}", "reduce", "AVG", flat)
        self.started.append((bucket, flat, work))

    def finish(self, grads: Mapping[Any, Tensor]) -> None:
        here = [x._grad is not None or x._node in grads for x in self.parameters.values()]
        dispatch(survey := FindUsed(f"the end of the {self.tag}", list(self.parameters), here))
        used = set(itertools.compress(self.parameters.values(), survey.anywhere or ()))
        for bucket, flat, work in self.started:
            work.wait()
            for x, average in zip(bucket, _unflatten(flat, bucket)):
                if x._grad is not None:
                    x._grad.copy_(average)
                elif x in used:
                    x._grad = average


def _replicas() -> list[_Replica]:
    """The wrapped models that are not under `no_sync`, newest first. Of two around a parameter, the newer has it."""
    replicas = []
    taken: set[Tensor] = set()
    for wrapper in reversed(list(_wrappers.values())):
        named = wrapper.module.named_parameters()
        parameters: dict[str, Tensor] = {name: x for name, x in named if x.requires_grad and x not in taken}
        taken.update(parameters.values())
        assume("require_backward_grad_sync", functools.partial(_is_syncing, weakref.ref(wrapper)))
        if wrapper.require_backward_grad_sync:
            replicas.append(_Replica(wrapper, parameters))
    return replicas


def _is_syncing(wrapper: weakref.ref[DistributedDataParallel]) -> bool:
    return bool(getattr(wrapper(), "require_backward_grad_sync", False))


def _survey(roots: Sequence[Node]) -> tuple[dict[Node, float], bool]:
    """For each node under `roots`, the `order` after which its gradient is complete; and whether user code will run."""
    complete: dict[Node, float] = dict.fromkeys(roots, -math.inf)
    stack, user_code = list(complete), False
    while stack:
        node = stack.pop()
        user_code = user_code or bool(node.hooks) or (node.op is not None and node.op.runs_user_code)
        for parent in filter(None, node.parents):
            if parent not in complete:
                stack.append(parent)
            complete[parent] = max(complete.get(parent, -math.inf), node.order)
    return complete, user_code


def _average(proceed: Callable[[], Found], backward_pass: BackwardPass, roots: Sequence[Node]) -> Found:
    """The engine's hook: send each bucket off once its gradients are complete, and put the averages in `.grad`."""
    replicas = _replicas() if is_initialized() and get_world_size() > 1 else []
    if not replicas:
        return proceed()
    complete, user_code = _survey(roots)
    reached = set(complete) if backward_pass.targets is None else complete.keys() & backward_pass.targets
    if (outer := getattr(_running, "reached", None)) is not None:  # a backward inside a backward leaves it to that
        outer |= reached
        return proceed()
    early = [replica for replica in replicas if not replica.nodes.isdisjoint(reached)]
    if early and backward_pass.create_graph:
        raise GradientError(
            f"{_NAME}: an average over ranks has no graph; for create_graph=True use autograd.grad, or no_sync()"
        )
    due = deque(
        (max([complete.get(x._node, -math.inf) for x in bucket]), replica)  # type: ignore[arg-type]
        for replica in early for bucket in replica.waiting
        if not user_code  # which may change a gradient, or run a backward of its own
    )  # fmt: skip
    backward_pass.before_step = functools.partial(_start_due_buckets, ranks(_NAME), due, backward_pass.pending)
    with _one_at_a_time if early or user_code else contextlib.nullcontext():
        _running.reached = reached
        try:
            found = proceed()
        finally:
            _running.reached = None
        _finish([replica for replica in replicas if not replica.nodes.isdisjoint(reached)], backward_pass, found)
    return {}


def _start_due_buckets(job: Ranks, due: deque[tuple[float, _Replica]], pending: Found, node: Node) -> None:
    while due and due[0][0] < node.order:
        replica = due.popleft()[1]
        if all(x._node and x._node.order > node.order for x in replica.waiting[0]):
            replica.start_bucket(pending)
        else:  # a leaf that is newer than this node has had its turn, and its gradient is no longer pending
            due.clear()
    job.poll()


def _finish(replicas: Sequence[_Replica], backward_pass: BackwardPass, found: Found) -> None:
    with grad_mode(False), autocast_mode():
        for replica in replicas:
            while replica.waiting:
                replica.start_bucket(found)
    averaged = set().union(*[replica.nodes for replica in replicas])
    backward_pass.accumulate({node: grad for node, grad in found.items() if node not in averaged})
    with grad_mode(False):
        for replica in replicas:
            replica.finish(found)
            # A graph that is kept may have saved a buffer, and would refuse to run again after a write to it.
            if replica.wrapper.broadcast_buffers and not backward_pass.retain_graph:
                copy_from_first_rank(replica.wrapper.module.buffers(), replica.wrapper.bucket_bytes_cap)
