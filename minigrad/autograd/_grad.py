"""The engine's `grad`, for one seed or for a batch of them."""

from __future__ import annotations

from typing import Any

from .._core import engine


def grad(
    outputs: engine.Tensors, inputs: engine.Tensors, grad_outputs: engine.Seeds = None,
    retain_graph: bool | None = None, create_graph: bool = False, only_inputs: bool = True,
    allow_unused: bool | None = None, is_grads_batched: bool = False, materialize_grads: bool = False,
) -> tuple[Any, ...]:  # fmt: skip
    """The gradients of `outputs`, weighted by `grad_outputs`, with respect to each of `inputs`. No `.grad` changes.

    An input that the outputs do not depend on is an error, None with `allow_unused`, or zeros with `materialize_grads`.
    With `is_grads_batched`, each of `grad_outputs` is a stack of weights, and each result a stack of gradients.
    """

    def pull(seeds: Any) -> tuple[Any, ...]:
        options = retain_graph, create_graph, only_inputs, allow_unused
        return engine.grad(outputs, inputs, seeds, *options, materialize_grads=materialize_grads)

    if not is_grads_batched:
        return pull(grad_outputs)
    from .functional import for_each_seed  # late, since it loads the transforms

    return for_each_seed(pull, grad_outputs)
