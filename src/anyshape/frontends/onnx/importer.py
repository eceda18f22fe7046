"""Walks ONNX graphs, subgraphs and function bodies, building each node through its operator."""

from __future__ import annotations

import dataclasses
from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto

from anyshape import builder as b
from anyshape.composites import strings
from anyshape.composites.strings import Strings
from anyshape.errors import AnyshapeError, InternalError, InvalidModel, Unsupported
from anyshape.frontends.limits import MAX_NODES, MAX_RANK
from anyshape.frontends.onnx import functions, registry, string_operands
from anyshape.frontends.onnx.forking import Fork
from anyshape.frontends.onnx.functions import domain_of
from anyshape.frontends.onnx.ordering import describe, needed_nodes, subgraphs
from anyshape.frontends.onnx.regions import branch
from anyshape.frontends.onnx.sequences import Maybe
from anyshape.frontends.onnx.tensors import TensorReader
from anyshape.ir import Value

MAX_FORKS = 256
_TAKE_OPTIONALS = ("Identity", "Loop", "Optional", "OptionalGetElement", "OptionalHasElement")
_Tensor = Value | Strings


@dataclass(frozen=True)
class _Frame:
    """What the nodes of one graph or function body can see.

    A name holds a Value, a container, None for an absent input, a stored tensor that no node has yet used, or the
    error that using it would be.
    """

    names: ChainMap[str, Any]
    opsets: Mapping[str, int]
    ranks: Mapping[str, int] = field(default_factory=dict)
    attributes: Mapping[str, AttributeProto] = field(default_factory=dict)
    named_nodes: bool = True
    holds_ranks: bool = False


class _Stored:
    """An initializer, decoded on first use. Each scope that uses it gets its own constant, of one shared array."""

    def __init__(self, decode: Callable[[Any], np.ndarray[Any, Any]], tensor: Any) -> None:
        self._decode, self._tensor = decode, tensor
        self._array: np.ndarray[Any, Any] | None = None

    def value(self, name: str) -> Value | Strings:
        if self._array is None:
            self._array = self._decode(self._tensor)
        return strings.constant(self._array) if self._array.dtype == object else b.constant(self._array, name=name)


@dataclass(frozen=True)
class Body:
    """A graph attribute. Calling it builds its nodes in the current scope, and gives its outputs."""

    graph: GraphProto
    _importer: Importer
    _frame: _Frame

    def __call__(self, *inputs: Any) -> list[Any]:
        if len(inputs) != len(self.graph.input):
            raise b.reject(f"gives {len(inputs)} values to a graph of {len(self.graph.input)} inputs")
        given = {info.name: x for info, x in zip(self.graph.input, inputs, strict=True)}
        return self._importer.graph(self.graph, given, [info.name for info in self.graph.output], self._frame)


class Importer:
    """Imports one model. It is re-entrant: any graph may be built many times, under different facts."""

    def __init__(self, model: onnx.ModelProto, tensors: TensorReader) -> None:
        self._tensors = tensors
        self._opsets = functions.opsets_of(model.opset_import)
        self._functions = functions.local_functions(model)
        self._prepared: dict[int, tuple[GraphProto, dict[str, _Stored], list[NodeProto]]] = {}
        self._nodes = self._forks = 0

    def main(self, graph: GraphProto, inputs: Mapping[str, Any], outputs: Sequence[str]) -> list[Any]:
        """If the outputs' ranks differ from case to case, the cases that break the declared ranks become guards."""
        frame = _Frame(ChainMap(), self._opsets)
        try:
            with b.current().region() as scope:
                results = self.graph(graph, inputs, outputs, frame)
        except Fork:
            self._forks = 0
            return self.graph(graph, inputs, outputs, frame, holds_ranks=True)
        b.current().adopt(scope)
        return results

    def graph(
        self,
        graph: GraphProto,
        inputs: Mapping[str, Any],
        outputs: Sequence[str],
        outer: _Frame,
        holds_ranks: bool = False,
    ) -> list[Any]:
        if id(graph) not in self._prepared:
            stored = {t.name: _Stored(self._tensors.dense, t) for t in graph.initializer}
            stored |= {t.values.name: _Stored(self._tensors.sparse, t) for t in graph.sparse_initializer}
            self._prepared[id(graph)] = graph, stored, needed_nodes(graph.node, outputs)
        _, stored, nodes = self._prepared[id(graph)]
        ranks = {
            info.name: len(info.type.tensor_type.shape.dim)
            for info in (*graph.value_info, *graph.output)
            if info.type.tensor_type.HasField("shape")
        }
        names = outer.names.new_child({**stored, **inputs})
        frame = dataclasses.replace(outer, names=names, ranks=ranks, holds_ranks=holds_ranks)
        return self._run(nodes, outputs, frame)

    def _run(self, nodes: Sequence[NodeProto], outputs: Sequence[str], frame: _Frame) -> list[Any]:
        for index, node in enumerate(nodes):
            try:
                with b.origin(describe(node) if frame.named_nodes else b.current().origin):
                    self._node(functions.bound(node, frame.attributes), frame)
            except Fork as fork:
                return self._fork(fork, nodes[index:], outputs, frame)
        results = [self._lookup(name, frame, "the graph's output list") for name in outputs]
        for name, result in zip(outputs, results, strict=True):
            if frame.holds_ranks and isinstance(result, _Tensor) and result.rank != frame.ranks.get(name, result.rank):
                with b.origin(f"output '{name}'"):
                    raise b.reject(f"is declared with rank {frame.ranks[name]}, and would have rank {result.rank}")
        return results

    def _fork(self, fork: Fork, nodes: Sequence[NodeProto], outputs: Sequence[str], frame: _Frame) -> list[Any]:
        self._forks += 1
        if self._forks > MAX_FORKS:
            raise Unsupported(f"{fork.why}, and following every such case takes more than {MAX_FORKS} forks")

        def rest() -> list[Any]:
            return self._run(nodes, outputs, dataclasses.replace(frame, names=frame.names.copy()))

        try:
            with b.origin(describe(nodes[0]) if frame.named_nodes else b.current().origin):
                # The case that may fork again goes first, or each level would build it twice to widen its layouts.
                return branch(~fork.condition, rest, rest)
        except Fork:
            raise fork from None

    def _lookup(self, name: str, frame: _Frame, reader: str) -> Any:
        try:
            found = frame.names[name]
        except KeyError:
            raise InvalidModel(f"{reader} uses '{name}', which no input, initializer or node defines") from None
        if isinstance(found, Unsupported):
            raise found
        return found.value(name) if isinstance(found, _Stored) else found

    def _node(self, node: NodeProto, frame: _Frame) -> None:
        self._nodes += 1
        if self._nodes > MAX_NODES:
            raise Unsupported(f"the model has more than {MAX_NODES} nodes, once each case of its branches is followed")
        origin = b.current().origin
        inputs = [self._lookup(name, frame, origin) if name else None for name in node.input]
        try:
            results = self._apply(node, inputs, frame)
        except AnyshapeError:
            raise
        except Exception as error:
            raise InternalError(f"importing {origin} failed: {error!r}") from error
        for position, name in enumerate(node.output):
            if name:
                result = results[position] if position < len(results) else None
                if result is None:
                    result = Unsupported(f"output {position} of {origin} is not supported")
                if isinstance(result, _Tensor) and result.rank > MAX_RANK:
                    raise Unsupported(f"{origin} gives a tensor of rank {result.rank}, and the limit is {MAX_RANK}")
                frame.names[name] = result

    def _apply(self, node: NodeProto, inputs: list[Any], frame: _Frame) -> Sequence[Any]:
        domain = domain_of(node)
        opset = frame.opsets.get(domain, 1)
        if (function := self._functions.get((domain, node.op_type, node.overload))) is not None:
            return self._call(function, node, inputs, frame, frame.named_nodes)
        schema = functions.schema_of(domain, node.op_type, opset)
        if node.op_type not in _TAKE_OPTIONALS:
            inputs = [x.get() if isinstance(x, Maybe) else x for x in inputs]
        if (operator := registry.find(domain, node.op_type, opset)) is not None:
            attributes = {a.name: self._attribute(a, schema, frame) for a in node.attribute}
            attributes.pop("consumed_inputs", None)
            site = registry.NodeInfo(opset, tuple(map(bool, node.output)), tuple(map(frame.ranks.get, node.output)))
            if string_operands.applies(node.op_type, inputs):
                return string_operands.on_spans(node.op_type, operator, inputs, attributes, site)
            return operator(inputs, attributes, site)
        if not functions.has_body(schema):
            raise Unsupported(f"{b.current().origin} is defined by {node.op_type}, which is not supported")
        body = functions.schema_body(schema, node, inputs, opset)
        if not list(subgraphs(node)):
            return self._call(body, node, inputs, frame, False)
        # The body has the node's own graph inside it, which must see the names and the opsets that the node sees.
        names = frame.names.new_child(dict(zip(body.input, inputs, strict=True)))
        inlined = dataclasses.replace(frame, names=names, named_nodes=False, holds_ranks=False)
        return self._run(body.node, body.output, inlined)

    def _call(
        self, function: FunctionProto, node: NodeProto, inputs: list[Any], caller: _Frame, named_nodes: bool
    ) -> list[Any]:
        if len(inputs) > len(function.input) or len(node.output) > len(function.output):
            raise b.reject("has more inputs or outputs than its function")
        wanted = {inner: outer for inner, outer in zip(function.output, node.output, strict=False) if outer}
        frame = _Frame(
            ChainMap(dict.fromkeys(function.input) | dict(zip(function.input, inputs, strict=False))),
            {**caller.opsets, **functions.opsets_of(function.opset_import)},
            {inner: caller.ranks[outer] for inner, outer in wanted.items() if outer in caller.ranks},
            {attribute.name: attribute for attribute in (*function.attribute_proto, *node.attribute)},
            named_nodes,
        )
        results = dict(zip(wanted, self._run(needed_nodes(function.node, wanted), list(wanted), frame), strict=True))
        return [results.get(name) for name in function.output]

    def _attribute(self, attribute: AttributeProto, schema: onnx.defs.OpSchema | None, frame: _Frame) -> Any:
        expected = functions.attribute_types(schema).get(attribute.name, attribute.type)
        if attribute.type != expected:
            kinds = [AttributeProto.AttributeType.Name(kind).lower() for kind in (attribute.type, expected)]
            raise b.reject(f"gives the attribute '{attribute.name}' as {kinds[0]}, not {kinds[1]}")
        match attribute.type:
            case AttributeProto.STRING:
                return attribute.s.decode(errors="replace")
            case AttributeProto.STRINGS:
                return [item.decode(errors="replace") for item in attribute.strings]
            case AttributeProto.TENSOR:
                return self._tensors.dense(attribute.t)
            case AttributeProto.SPARSE_TENSOR:
                return self._tensors.sparse(attribute.sparse_tensor)
            case AttributeProto.GRAPH:
                return Body(attribute.g, self, frame)
            case _:
                return onnx.helper.get_attribute_value(attribute)
