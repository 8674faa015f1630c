"""Which initializers are weights. ONNX does not say, so their use decides: docs/formats.md has the rules."""

from collections.abc import Iterable, Iterator

from ..._base import dtypes
from ..._tensor import Tensor
from ...nn import Parameter
from .rules import Host, HostTensor, Scalar, ShapeOf, TypeOf
from .running import Graph, Instruction, Known

_MASKED = -9_000  # attention masks hold -10,000 or less, which no weight matrix does
_PRODUCTS = {"Conv", "ConvTranspose", "Gemm", "MatMul"}
LAYERS = {*_PRODUCTS, "PRelu", "BatchNormalization", "InstanceNormalization", "GroupNormalization", "RNN"}
# From this position on, an op's inputs are statistics, scales, bounds or tables.
_FIRST_UNTRAINED = {
    "BatchNormalization": 3, "Clip": 1, "Pow": 1, "OneHot": 2, "RotaryEmbedding": 1, "NegativeLogLikelihoodLoss": 2,
    "SoftmaxCrossEntropyLoss": 2, "QuantizeLinear": 1, "DequantizeLinear": 1, "QLinearConv": 1, "QLinearMatMul": 1,
}  # fmt: skip

Sources = dict[str, set[str]]


class Uses:
    """What the nodes say of their inputs, gathered before function bodies take their places."""

    def __init__(self) -> None:
        self.untrained: set[str] = set()
        self.trained: set[str] = set()  # as the file says
        self.in_layers: set[str] = set()
        self._products: set[str] = set()
        self._input_scales: set[str] = set()

    def note(self, op: str, inputs: list[str], outputs: list[str]) -> None:
        """Take in the next node."""
        self.untrained.update(inputs[_FIRST_UNTRAINED.get(op, len(inputs)) :])
        if op in LAYERS or (op == "Add" and self._products.intersection(inputs)):
            self.in_layers.update(inputs)
        if op in _PRODUCTS:
            self._products.update(outputs)
        elif op == "DynamicQuantizeLinear":
            self._input_scales.update(outputs[1:2])
        elif op == "Mul" and self._input_scales.intersection(inputs):  # the other is a quantized weight's scale
            self.untrained.update(inputs)


def all_steps(graph: Graph) -> Iterator[Instruction]:
    """Those of its branches and bodies too."""
    for step in graph.steps:
        for inner in step.graphs():
            yield from all_steps(inner)
        yield step


def sources_of(graph: Graph, initializers: Iterable[str]) -> Sources:
    """For each value that does not depend on the inputs' elements, the initializers that it is worked out from."""
    sources: Sources = {name: {name} for name in initializers} | {"": set()}
    for step in all_steps(graph):
        read = [name for name, role in step.operands() if role is not ShapeOf and role is not TypeOf]
        if all(name in sources for name in read) and not step.graphs():
            sources.update(dict.fromkeys(filter(None, step.outputs), _behind(read, sources)))
    return sources


def _behind(names: Iterable[str], sources: Sources) -> set[str]:
    return {source for name in names for source in sources.get(name, ())}


def sort(graph: Graph, tensors: dict[str, Tensor], sources: Sources, uses: Uses) -> dict[str, Tensor | Known]:
    """Each initializer: known if it is a shape, an axis or the like, and else a parameter or a plain tensor."""
    operands = [operand for step in all_steps(graph) for operand in step.operands()]
    settings = _behind([name for name, role in operands if role is Host or role is HostTensor], sources)
    numbers = {name for name, role in operands if role is Scalar}
    untrained, in_layers = _behind(uses.untrained, sources), _behind(uses.in_layers, sources)

    def sorted_out(name: str, x: Tensor) -> Tensor | Known:
        is_index = x.ndim < 2 and x.dtype in (dtypes.int64, dtypes.bool)
        if name in settings or is_index or (name in numbers and not x.ndim):
            return Known(x)
        if name in uses.trained:
            return Parameter(x)
        if not x.dtype.is_floating_point or not x.ndim or name in untrained:
            return x
        is_constant = (x.numel() == 1 and name not in in_layers) or (x.ndim > 1 and (x < _MASKED).any())
        return x if is_constant else Parameter(x)

    return {name: sorted_out(name, x) for name, x in tensors.items()}
