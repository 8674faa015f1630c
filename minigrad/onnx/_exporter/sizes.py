"""Writes one ONNX graph from those of several sizes, with a formula for each number that differs among them."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
from onnx import GraphProto, helper, numpy_helper

from .graph import FLOAT64, INT64, GraphBuilder, Line, OnnxNode, element_type, refuse

Series = tuple[Any, ...]  # one number's value in each graph
SizeTerm = tuple[str, tuple[Series, ...]]  # the product, sum or difference of some lengths
_COMBINE = {"Mul": math.prod, "Add": sum, "Sub": lambda pair: pair[0] - pair[1]}
_MOST_NUMBERS = 16  # a larger constant that differs is data, and no list of sizes


class SizeFormula(NamedTuple):
    """The ONNX op `kind` over some lengths, and then more ops, each with a constant."""

    kind: str
    lengths: tuple[Series, ...]
    steps: list[tuple[str, Any]]


def first_difference(ours: GraphBuilder, theirs: GraphBuilder) -> Line | None:
    """The user's line at which two graphs part, if they differ in more than their small constants."""

    def outline(graph: GraphBuilder) -> Iterator[tuple[Any, OnnxNode]]:
        place: dict[OnnxNode | None, int] = {node: i for i, node in enumerate(graph.needed())}
        for node in filter(None, place):
            size = node.values.shape if node.kind == "constant" else node.shape and len(node.shape)
            yield (node.kind, node.name, node.dtype, size, node.attributes, [place.get(x) for x in node.inputs]), node
        for node in graph.outputs + graph.checks:
            yield place[node], node

    for a, b in itertools.zip_longest(outline(ours), outline(theirs)):
        if not (a and b and a[0] == b[0]):
            lines = [side[1].line for side in (a, b) if side]
            return min(lines, key=lambda line: line == ours.inputs[0].line)  # the call of `export` says the least
    return None


def _whole_steps(xs: Series, ys: Series) -> list[tuple[str, Any]] | None:
    """How to get whole numbers `ys` from `xs`: as (a * x + b) / d exactly, or as (x + b) // d."""
    low, high = xs.index(min(xs)), xs.index(max(xs))
    slope = Fraction(ys[high] - ys[low], xs[high] - xs[low])
    a, d = slope.numerator, slope.denominator
    b = ys[low] * d - a * xs[low]
    if all(a * x + b == y * d for x, y in zip(xs, ys)):
        return [("Mul", a), ("Add", b), ("Div", d)]
    rounded = [(b, d) for d in range(2, 17) for b in range(d) if all((x + b) // d == y for x, y in zip(xs, ys))]
    return [("Add", rounded[0][0]), ("Div", rounded[0][1])] if len(rounded) == 1 and xs[low] >= 0 else None


def _real_steps(xs: Series, ys: Series) -> list[tuple[str, Any]] | None:
    """How to get `ys` from `xs`, as a * x ** p + b."""
    low, high = xs.index(min(xs)), xs.index(max(xs))
    for p in (1.0, -1.0, 0.5, -0.5) if xs[low] > 0 else (1.0,):
        a = (ys[high] - ys[low]) / (xs[high] ** p - xs[low] ** p)
        for b in 0.0, ys[low] - a * xs[low] ** p:
            if all(math.isclose(a * x**p + b, y, rel_tol=1e-12) for x, y in zip(xs, ys)):
                return [("Pow", p), ("Mul", a), ("Add", b)]
    return None


class Writer:
    """Walks graphs that line up, node by node.

    A formula's variables are lengths that the file reads as it runs: the dynamic axes, and any axis of a later tensor
    that is no plain product of them, such as the height after a strided convolution.
    """

    def __init__(self, graphs: Sequence[GraphBuilder], reserved: Iterable[str]) -> None:
        self.graphs, self.proto = graphs, GraphProto(name="main")
        self.taken, self.serial = set(reserved), itertools.count()
        self.names: dict[OnnxNode | None, Any] = {None: ""}  # for the first graph's nodes
        self.made: dict[Any, Any] = {}  # so that nothing is worked out twice
        self.lengths: dict[Series, tuple[str, int]] = {}  # the tensor and the axis that has each variable
        self.formulas: dict[Series, SizeFormula] = {}
        self.failures: list[str] = []  # a zero from each check, if it holds
        self.problems: list[tuple[str, Line]] = []

    def write(self, output_names: Sequence[str], axes: Mapping[str, Any], sizes: Sequence[Any]) -> GraphProto:
        """`axes` names the dynamic axes of inputs and outputs, and `sizes` says what they were in each graph."""
        self.sizes, first = sizes, self.graphs[0]
        self.series = {nodes[0]: nodes for nodes in zip(*[graph.needed() for graph in self.graphs])}
        self.taken |= {node.name for node in self.series}
        for node in self.series:
            if node.kind != "constant":  # those are written when first used, which some never are
                self.names[node] = self._node(node)
                self._learn(node)
        for node in first.checks:
            self._check(self._name(node), "a_check_on_values_failed")
        results = [self._name(node) for node in first.outputs]
        if self.problems:
            raise refuse(self.problems)
        self._finish(results, output_names)
        labels = {tuple(each[label] for each in sizes): label for label in sizes[0]}
        for name, node in [*((x.name, x) for x in first.inputs), *zip(output_names, first.outputs)]:
            shape: list[Any] = []
            for axis, lengths in enumerate(self._shapes(node)):
                wanted = axes.get(name, {}).get(axis)
                label = wanted if wanted and wanted not in labels.values() else self._fresh(f"{name}_axis")
                shape.append(labels.setdefault(lengths, label) if len(set(lengths)) > 1 else lengths[0])
            ends = self.proto.output if name in output_names else self.proto.input
            ends.append(helper.make_tensor_value_info(name, element_type(node.dtype), shape))
        return self.proto

    def _shapes(self, node: OnnxNode) -> list[Series]:
        return list(zip(*[other.shape for other in self.series[node]]))

    def _node(self, node: OnnxNode) -> Any:
        source: Any = node.inputs[0] if node.inputs else None
        if node.kind == "input":
            return node.name
        if node.kind == "result":
            return self.names[source][node.attributes["index"]]
        shaping = node.kind in ("Reshape", "Expand") and None not in (node.shape, source.shape)
        if shaping and self._shapes(node) == self._shapes(source):
            return self._name(source)
        if node.kind == "Reshape":
            asked = list(zip(*[other.inputs[1].values.tolist() for other in self.series[node]]))
            shape = [lengths[0] if len(set(lengths)) == 1 else -1 for lengths in asked]
            if shape.count(-1) <= 1 and 0 not in shape:
                return self._op("Reshape", self._name(source), self._constant(shape, INT64))
            if not node.attributes and any(0 in lengths for lengths in asked):
                self.problems.append(("an empty reshape before opset 14; pass a later opset_version", node.line))
        return self._op(node.kind, *map(self._name, node.inputs), results=node.results, **node.attributes)

    def _learn(self, node: OnnxNode) -> None:
        """Take a node's axes as variables, and check as the file runs that an uneven one follows its formula."""
        if node.shape is None:
            return
        name = self.names[node] if node.results == 1 else self.names[node][0]
        for axis, lengths in enumerate(self._shapes(node)):
            varies = len(set(lengths)) > 1
            formula = self._formula(lengths) if varies and node.kind != "input" else None
            if (formula or not varies) and len({other.uneven.get(axis) for other in self.series[node]}) > 1:
                # `x[:5000]` was all of x at every size that we tried, and later numbers may rest on that.
                agrees = self._op("Equal", self._length(name, axis), self._number(lengths, INT64))
                self._check(agrees, "a_size_is_beyond_those_that_were_exported")
            # A multiple of a product adds nothing as a variable, and would slow the search.
            multiple = formula and formula.kind == "Mul" and formula.steps[1:] == [("Add", 0), ("Div", 1)]
            if varies and not multiple:
                self.lengths.setdefault(lengths, (name, axis))

    def _name(self, node: Any) -> str:
        if node not in self.names:
            self.names[node] = self._numbers(node)
        return self.names[node]

    def _numbers(self, node: OnnxNode) -> str:
        """A constant, or the nodes that work it out if it differs among the graphs."""
        every = [other.values for other in self.series[node]]
        if node.name:
            self.proto.initializer.append(numpy_helper.from_array(node.values, node.name))
            return node.name
        if all(values is every[0] or values.tobytes() == every[0].tobytes() for values in every):
            return self._constant(node.values, node.dtype)
        columns = list(zip(*[values.ravel().tolist() for values in every])) if every[0].size <= _MOST_NUMBERS else []
        odd = [column for column in columns if len(set(column)) > 1 and not self._formula(column)]
        if odd or not columns:
            seen = sorted(dict(zip(odd[0] if odd else (), self.sizes)).items())
            found = "; ".join(f"{value:g} for {spell(sizes)}" for value, sizes in seen[:3] + seen[3:][-1:])
            what = "numbers that follow no simple formula of the dynamic axes" + (f" ({found})" if odd else "")
            self.problems.append((f"{what}; compute them with tensor ops, or fix the axis", node.line))
            return ""
        parts = [self._number(column, node.dtype) for column in columns]
        name = self._op("Concat", *parts, axis=0) if parts[1:] else parts[0]
        return name if len(node.shape) == 1 else self._op("Reshape", name, self._constant(node.shape, INT64))

    def _formula(self, ys: Series) -> SizeFormula | None:
        if ys in self.lengths:
            return SizeFormula("Mul", (ys,), [])
        if ys not in self.formulas and all(map(math.isfinite, ys)):
            whole = all(y == int(y) for y in ys)
            for kind, parts in self._terms():
                xs = tuple(map(_COMBINE[kind], zip(*parts)))  # type: ignore[call-overload]
                if len(set(xs)) >= 4:  # two points choose a line, and the others test it
                    steps = _whole_steps(xs, tuple(map(int, ys))) if whole else _real_steps(xs, ys)
                    if steps:
                        self.formulas[ys] = SizeFormula(kind, parts, steps)
                        break
        return self.formulas.get(ys)

    def _terms(self) -> Iterator[SizeTerm]:
        for degree in 1, 2, 3:
            yield from (("Mul", parts) for parts in itertools.combinations_with_replacement(self.lengths, degree))
        yield from itertools.product(("Add", "Sub"), itertools.combinations(self.lengths, 2))

    def _number(self, ys: Series, dtype: np.dtype) -> str:
        """A vector of one element."""
        if len(set(ys)) == 1 or not (formula := self._formula(ys)):
            return self._constant(ys[:1], dtype)
        kind, parts, steps = formula
        name = functools.reduce(functools.partial(self._op, kind), [self._length(*self.lengths[x]) for x in parts])
        working = FLOAT64 if steps and steps[0][0] == "Pow" else INT64
        name = name if working == INT64 else self._op("Cast", name, to=element_type(working))
        for kind, number in steps:
            identity = 0 if kind == "Add" else 1
            if number != identity:
                name = self._op(kind, name, self._constant(number, working))
        return name if dtype == working else self._op("Cast", name, to=element_type(dtype))

    def _length(self, name: str, axis: int) -> str:
        return self._op("Gather", self._op("Shape", name), self._constant([axis], INT64))

    def _check(self, holds: str, message: str) -> None:
        """ONNX has no assertion, but an index out of range is an error, which runtimes report with the node's name."""
        failed = self._op("Cast", self._op("Not", holds), to=element_type(INT64))
        zero = self._op("Gather", self._constant([0], INT64), self._op("ReduceSum", failed, keepdims=0), label=message)
        if zero not in self.failures:
            self.failures.append(zero)

    def _finish(self, results: Sequence[str], output_names: Sequence[str]) -> None:
        for result, name in zip(results, output_names):
            if self.failures:  # the outputs must need the checks, or runtimes would prune them
                shape = functools.reduce(functools.partial(self._op, "Add"), self.failures, self._op("Shape", result))
                result = self._op("Reshape", result, shape, **self.graphs[0].literal_zeros)
            self.proto.node.append(helper.make_node("Identity", [result], [name], self._fresh("Identity")))

    def _constant(self, values: Any, dtype: np.dtype) -> str:
        with np.errstate(over="ignore"):
            array = np.asarray(values).astype(dtype)
        if (key := (dtype, array.shape, array.tobytes())) not in self.made:
            name = self.made[key] = self._fresh("constant")
            self.proto.node.append(helper.make_node("Constant", [], [name], name, value=numpy_helper.from_array(array)))
        return self.made[key]

    def _op(self, kind: str, *inputs: str, results: int = 1, label: str = "", **attributes: Any) -> Any:
        if (key := (kind, inputs, results, repr(attributes))) not in self.made:
            names = [self._fresh(label or kind) for _ in range(results)]
            given = list(inputs)
            while given and not given[-1]:
                given.pop()
            self.proto.node.append(helper.make_node(kind, given, names, names[0], **attributes))
            self.made[key] = names if results > 1 else names[0]
        return self.made[key]

    def _fresh(self, stem: str) -> str:
        return next(name for number in self.serial if (name := f"{stem}_{number}") not in self.taken)


def spell(sizes: Mapping[str, int]) -> str:
    """Such as "batch=2, length=7"."""
    return ", ".join(f"{label}={size}" for label, size in sizes.items())
