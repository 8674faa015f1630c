"""How an ONNX op is written down: as a function whose signature says what we support.

Inputs are passed by position and attributes by name, with ONNX's defaults filled in. So one parameter serves an operand
that was an attribute in an older opset. An attribute that has no parameter must be at its default, and one that is
annotated with a `Literal` must be among its values: anything else is refused at load. Parameters named `opset`,
`outputs` (their number) and `run` (the call in progress) get those too.
"""

import inspect
from collections.abc import Callable
from typing import Annotated, Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])

# An input arrives as a tensor, unless it is annotated with one of these.
Host = Annotated[Any, "a Python number or list; if it depends on the data, reading it waits for a GPU"]
HostTensor = Annotated[Any, "likewise, but as a CPU tensor"]
Scalar = Annotated[Any, "a Python number if it is a known scalar, and else a tensor"]
ShapeOf = Annotated[Any, "only its shape"]
TypeOf = Annotated[Any, "only its dtype"]
Raw = Annotated[Any, "as it is held, known or not"]
DTypeAttribute = Annotated[Any, "an attribute that names a dtype, as ours"]


class Rule:
    """A function, and what its signature says."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function, self.parameters = function, inspect.signature(function).parameters
        self.roles = [p.annotation for p in self.parameters.values() if p.kind is not p.KEYWORD_ONLY]


RULES: dict[str, Rule] = {}


def rule(*op_types: str) -> Callable[[F], F]:
    """Enter a function in the table."""

    def enter(function: F) -> F:
        RULES.update(dict.fromkeys(op_types, Rule(function)))
        return function

    return enter
