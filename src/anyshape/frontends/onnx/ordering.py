"""Which of a graph's nodes are needed, and an order to take them in."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from onnx import AttributeProto, GraphProto, NodeProto

from anyshape.errors import InvalidModel

_NAMES_SHOWN = 6


def describe(node: NodeProto) -> str:
    """How messages name a node. One without a name goes by its first output."""
    return f"{node.op_type} '{node.name or next(filter(None, node.output), '')}'"


def subgraphs(node: NodeProto) -> Iterator[GraphProto]:
    for attribute in node.attribute:
        if attribute.type == AttributeProto.GRAPH and not attribute.ref_attr_name:
            yield attribute.g


def given_names(graph: GraphProto) -> list[str]:
    """The names that have values before any node runs."""
    sparse = [tensor.values for tensor in graph.sparse_initializer]
    return [item.name for item in (*graph.input, *graph.initializer, *sparse)]


def _reads(node: NodeProto) -> list[str]:
    """A node's inputs, and the outer names that its subgraphs use."""
    names = [name for name in node.input if name]
    for graph in subgraphs(node):
        own = {*given_names(graph), *(name for inner in graph.node for name in inner.output)}
        used = [*(name for inner in graph.node for name in _reads(inner)), *(output.name for output in graph.output)]
        names += [name for name in dict.fromkeys(used) if name not in own]
    return names


def needed_nodes(nodes: Sequence[NodeProto], outputs: Iterable[str]) -> list[NodeProto]:
    """The nodes that `outputs` depend on, each after those that it reads, and otherwise in the order given."""
    nodes = list(nodes)
    producers: dict[str, int] = {}
    for index, node in enumerate(nodes):
        for name in filter(None, node.output):
            if name in producers:
                raise InvalidModel(
                    f"'{name}' is defined by both {describe(nodes[producers[name]])} and {describe(node)}"
                )
            producers[name] = index
    sources: dict[int, list[int]] = {}
    pending = [producers[name] for name in outputs if name in producers]
    while pending:
        if (index := pending.pop()) not in sources:
            sources[index] = [producers[name] for name in _reads(nodes[index]) if name in producers]
            pending += sources[index]
    placed: dict[int, None] = {}
    for root in sorted(sources):
        path = {root: iter(sources[root])}
        while path:
            last = next(reversed(path))
            source = next((index for index in path[last] if index not in placed), None)
            if source is None:
                placed[path.popitem()[0]] = None
            elif source in path:
                cycle = [describe(nodes[index]) for index in list(path)[list(path).index(source) :]]
                shown = cycle if len(cycle) <= _NAMES_SHOWN else [*cycle[:_NAMES_SHOWN], "..."]
                raise InvalidModel(f"the graph has a cycle: {', which reads '.join([*shown, cycle[0]])}")
            else:
                path[source] = iter(sources[source])
    return [nodes[index] for index in placed]
