"""A result that is a view stays one in a replay, so that a later write through it enters its base's history."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from .._core import Op, grad_mode
from .._core.views import in_order
from .._tensor import Tensor


class ViewRecipe(NamedTuple):
    """A tensor, and the steps from it to a result."""

    source: Tensor
    steps: list[Op]


def view_recipes(new: Sequence[Tensor], others: Sequence[Tensor]) -> dict[Tensor, ViewRecipe]:
    """For each new tensor whose base can be seen afterwards: among the `others`, the new ones, or by a second view.

    One that requires grad is left out, since `CompiledBackward` refuses it if it shares memory.
    """
    views = {x: x._view for x in new if x._view and not x.requires_grad}
    bases = Counter(view.base for view in views.values())
    visible = {*new, *others, *[base for base, count in bases.items() if count > 1 and not base.requires_grad]}
    # A view among the others may have another base in the next call, so start from it where the steps pass by it.
    by_steps = {id(x._view.steps): x for x in others if x._view}
    recipes = {}
    for x, view in views.items():
        steps, link = in_order(view.steps), view.steps
        while link and id(link) not in by_steps:
            link = link[0]
        if link:
            recipes[x] = ViewRecipe(by_steps[id(link)], steps[len(in_order(link)) :])
        elif view.base in visible:
            recipes[x] = ViewRecipe(view.base, steps)
    return recipes


def take_steps(source: Tensor, steps: Sequence[Op]) -> Tensor:
    """Make the view again."""
    with grad_mode(False):
        return source._take_steps(steps)
