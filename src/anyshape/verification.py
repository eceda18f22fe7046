"""Checks a compiled model against a reference, and finds the node at which the two part."""

from __future__ import annotations

import bisect
import contextlib
import dataclasses
import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from anyshape import builder as b
from anyshape import prims
from anyshape.analysis.contract import signature_of
from anyshape.compilation import Compilation, Options
from anyshape.compiler import compile
from anyshape.dims import MAX_EXTENT, format_shape
from anyshape.dtypes import I64, DType
from anyshape.errors import InvalidInput, ShapeError
from anyshape.frontends.sources import companions
from anyshape.interpreter import interpret
from anyshape.ir import Array, Block, Graph, Node, TensorType, Value
from anyshape.passes.decompose import decompose
from anyshape.passes.quantization.quantizer import Quantizer
from anyshape.passes.rebuild import Rebuilder, rebuild
from anyshape.runtime.arguments import PLAIN, Slot
from anyshape.runtime.encoding import as_arrays, decode, encode
from anyshape.runtime.model import Model
from anyshape.runtime.sampling import choose_extents, input_shapes, near_sizes, random_inputs, spelt
from anyshape.runtime.signature import Signature
from anyshape.support import hub

Feeds = dict[str, Any]

# Sizes for the leading axes, and for the others: ordinary ones, vector tails, and then the edges.
_SIZES = [(1, 16), (2, 33), (3, 7), (1, 250), (1, 1), (0, 5), (2, 0)]
_LARGEST_EDGE = 1024
_MOST_FLOPS = 10**11
# Made-up inputs stray further from the float model than real ones. A model beyond these is not worth trying on those.
_QUANTIZED_TOLERANCES = {"bf16": 0.05, "int8": 0.2, "int4": 0.6}
_LAYERS_SHOWN = 5


def trials(signature: Signature, at: Mapping[str, int], given: Feeds) -> Iterator[tuple[str, Feeds]]:
    """Inputs at distinct valid shapes, each with a label."""
    named = signature.dimensions
    # Dimensions that are free to differ do, or swapping two would go unnoticed.
    wishes = [
        {name: size + 2 * i * (size > 3) for i, (name, size) in enumerate(near_sizes(signature, *sizes).items())}
        for sizes in _SIZES
    ]
    for name, symbol in named.items():
        most = choose_extents(signature, at, given, {name: MAX_EXTENT})[symbol]
        wishes += [{name: most}] if most <= _LARGEST_EDGE else []
    seen: set[str] = set()
    for wish in wishes:
        values = choose_extents(signature, at, given, wish)
        label = spelt(signature, values)
        try:
            flops = signature.output_shapes(input_shapes(signature, values)).flops
        except ShapeError:
            if seen or wish is not wishes[-1]:
                continue
            raise
        if label not in seen and (not seen or (flops or 0) <= _MOST_FLOPS):
            seen.add(label)
            yield label, random_inputs(signature, at, given, wish)


def distance(ours: Any, theirs: Any, exact: bool = True) -> float:
    """The relative L2 error. Shapes and the places of NaN and infinity must be just the same.

    So must integers and strings if they are to be `exact`. Otherwise their error is the share of them that differ.
    """
    got, wanted = as_arrays({"": ours}), as_arrays({"": theirs})
    if got.keys() != wanted.keys():
        return math.inf
    return max((_array_distance(x, wanted[name], exact) for name, x in got.items()), default=0.0)


def _array_distance(ours: Array, theirs: Array, exact: bool) -> float:
    if ours.shape != theirs.shape:
        return math.inf
    if ours.dtype.kind == "O" or (ours.dtype.kind in "biu" and ours.itemsize > 1):
        return 0.0 if np.array_equal(ours, theirs) else math.inf if exact else float(np.mean(ours != theirs))
    got, wanted = ours.astype(np.float64), theirs.astype(np.float64)
    finite = np.isfinite(wanted)
    if not np.array_equal(got[~finite], wanted[~finite], equal_nan=True) or not np.isfinite(got[finite]).all():
        return math.inf
    # A result that should be 0 is all rounding, so tiny ones are compared on an absolute scale.
    scale = max(float(np.linalg.norm(wanted[finite])), 1e-3 * math.sqrt(max(wanted.size, 1)))
    return float(np.linalg.norm(got[finite] - wanted[finite])) / scale


def interpreter(graph: Graph) -> Callable[..., list[Any]]:
    """A graph as a function that is called like its compiled model, with the buffers that it starts with."""
    plain, signature = decompose(graph), signature_of(graph)
    hidden = {graph.state[name] for name in graph.initial}

    def run(*values: Any) -> list[Any]:
        feeds = graph.initial | _parts(signature, values)
        results = interpret(plain, [feeds[name] for name in graph.input_names])
        parts = (x for name, x in zip(graph.output_names, results, strict=True) if name not in hidden)
        return [decode(parts, port.dtype) for port in signature.outputs]

    return run


def _parts(signature: Signature, values: Iterable[Any]) -> Feeds:
    """The tensors that these inputs are made of."""
    found: Feeds = {}
    for port, value in zip(signature.inputs, values, strict=True):
        slots = [
            Slot(
                p.name,
                DType.of(p.dtype.label),
                range(len(p.shape)),
                format_shape(p.shape),
                PLAIN,
                [n.value for n in p.shape],
            )
            for p in port.parts or [port]
        ]
        found |= zip([slot.name for slot in slots], encode(value, port.name, port.dtype, slots), strict=True)
    return found


def _with_switch(graph: Graph, quantizer: Quantizer) -> tuple[Graph, str, list[str]]:
    """The graph with one more input, which says which layer is quantised; that input's name; and the layers' names."""
    switch, label = Value(TensorType(I64, ())), max(graph.input_names, key=len, default="") + ".layer"
    names = list(dict.fromkeys(node.origin for node in quantizer.layers))

    def either(node: Node, new: Rebuilder) -> Value | None:
        if (quantized := quantizer(node, new)) is None:
            return None
        exact = b.emit(node.prim.map_dims(new.dim), *new.operands(node))
        return b.where(b.equal(new[switch], names.index(node.origin)), quantized, exact)

    block = dataclasses.replace(graph.block, params=(*graph.block.params, switch))
    widened = dataclasses.replace(graph, block=block, input_names=(*graph.input_names, label))
    return rebuild(widened, either), label, names


class Outcome(NamedTuple):
    """`agrees` is None where both sides refuse the input."""

    agrees: bool | None
    summary: str


class Verifier:
    def __init__(self, source: str, options: Mapping[str, Any], model: Model, tolerance: float | None = None) -> None:
        self._path, self._options, self._model = str(hub.resolve(source, companions)), dict(options), model
        self.quantize: str | None = self._options.pop("quantize", None)
        self._graph = self._read(options.get("outputs"))
        nodes = list(self._graph.block.walk())
        self._random = any(isinstance(node.prim, prims.Random) for node in nodes)
        bits = [
            x.dtype.bits
            for node in nodes
            if isinstance(node.prim, prims.Cast)
            for x in node.results
            if x.dtype.kind != "b"
        ]
        bits += [x.dtype.bits for node in nodes for x in node.results if x.dtype.is_float]
        # Once values are rounded to a narrow type, a difference in the last bit before becomes a whole step after.
        by_dtype = 0.1 if min(bits, default=32) <= 8 else 1e-2 if min(bits, default=32) == 16 else 1e-3
        by_dtype = max(by_dtype, _QUANTIZED_TOLERANCES.get(self.quantize or "", 0))
        self.tolerance = by_dtype if tolerance is None else tolerance
        self._peer = self._session(options.get("outputs"))

    def _read(self, outputs: Sequence[str] | None) -> Graph:
        with Compilation(self._path, Options(**{**self._options, "outputs": outputs})) as compilation:
            return decompose(rebuild(compilation.read()))

    def _source_model(self) -> Any:
        import onnx

        return onnx.load(self._path, "onnxtxt" if self._path.lower().endswith("txt") else "protobuf")

    def _session(self, outputs: Sequence[str] | None) -> Any:
        """ONNX Runtime on the source, if it is installed and can load it."""
        if not self._path.lower().endswith((".onnx", ".onnxtxt")):
            return None
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        with contextlib.suppress(Exception):  # Its errors have no common base.
            import onnxruntime

            settings = onnxruntime.SessionOptions()
            settings.log_severity_level = 4
            if outputs is None and self._path.lower().endswith(".onnx"):
                return onnxruntime.InferenceSession(self._path, settings, ["CPUExecutionProvider"])
            proto = self._source_model()
            if outputs is not None:
                del proto.graph.output[:]
                for name in outputs:
                    proto.graph.output.add(name=name)
            return onnxruntime.InferenceSession(proto.SerializeToString(), settings, ["CPUExecutionProvider"])
        return None

    def _interpret(self, graph: Graph, feeds: Feeds) -> Feeds:
        signature = signature_of(graph)
        results = interpreter(graph)(*(feeds[port.name] for port in signature.inputs))
        return dict(zip([port.name for port in signature.outputs], results, strict=True))

    def _expected(self, feeds: Feeds) -> tuple[str, Feeds | None]:
        """Who answered, and what. ONNX Runtime is not asked about empty tensors, on which it can crash."""
        if self._peer is not None and all(array.size for array in as_arrays(feeds).values()):
            with contextlib.suppress(Exception):
                return "ONNX Runtime", dict(zip(self._model.output_names, self._peer.run(None, feeds), strict=True))
        try:
            return "the interpreter", self._interpret(self._graph, feeds)
        except InvalidInput:
            return "the interpreter", None

    def check(self, feeds: Feeds) -> Outcome:
        who, expected = self._expected(feeds)
        try:
            results = self._model.run(feeds)
        except InvalidInput as refusal:
            reason = " ".join(str(refusal).split())
            if expected is None:
                return Outcome(None, f"skipped, as these values are not valid: {reason}")
            return Outcome(False, f"{who} accepts what the compiled model refuses: {reason}")
        if expected is None:
            return Outcome(False, f"the compiled model accepts what {who} refuses")
        if self._random:
            fixed = [port.name for port in self._model.signature.outputs if not any(e.from_data for e in port.shape)]
            ours, theirs = (as_arrays({name: side[name] for name in fixed}) for side in (results, expected))
            same = [x.shape for x in ours.values()] == [x.shape for x in theirs.values()]
            return Outcome(
                same,
                f"the model draws random numbers, so only shapes are compared: {'same' if same else 'not the same'}",
            )
        errors = ((distance(x, expected[name], exact=not self.quantize), name) for name, x in results.items())
        error, name = max(errors, default=(0.0, ""))
        who = f"the float model in {who}" if self.quantize else who
        if error <= self.tolerance:
            return Outcome(True, f"matches {who} (relative error {error:.1e})")
        shape, wanted = (list(getattr(side[name], "shape", ())) for side in (results, expected))
        how = f"relative error {error:.1e}" if shape == wanted else f"shape {shape}, not {wanted}"
        return Outcome(False, f"output '{name}' differs from {who} ({how})")

    def worst_layers(self, feeds: Feeds) -> str:
        """Lines on the quantised layers that move the outputs most. Each is measured with all the others in floats."""
        assert self.quantize is not None
        if self._random:
            return "no layer can be blamed, as the model draws random numbers"
        with Compilation(self._path, Options(**self._options)) as compilation:
            graph = compilation.optimize()
        switched, switch, names = _with_switch(graph, Quantizer(self.quantize, [graph]))
        model = compile(switched)

        def run(layer: int) -> Feeds:
            return model.run(feeds | {switch: np.array(layer)})

        try:
            exact = run(-1)
        except InvalidInput:
            return "no layer can be blamed, as the float model refuses these inputs"
        errors = {
            name: max((distance(x, exact[output], exact=False) for output, x in run(layer).items()), default=0.0)
            for layer, name in enumerate(names)
        }
        if not (total := sum(error**2 for error in errors.values())):
            return "no quantised layer changes the outputs"
        lines = ["the layers that cause most of the error (each one's share, and the error from it alone):"]
        for name in sorted(errors, key=errors.__getitem__, reverse=True)[:_LAYERS_SHOWN]:
            share = f"{errors[name] ** 2 / total:4.0%}" if math.isfinite(total) else "   ?"
            lines.append(f"  {share}  {errors[name]:.1e}  {name or 'a node with no name'}")
        return "\n".join(lines)

    def first_divergence(self, feeds: Feeds) -> str:
        """A sentence on where a mismatch begins. The interpreter tells a back end's fault from a front end's."""
        with contextlib.suppress(InvalidInput):
            if (origin := self._in_compiled_code(feeds)) is not None:
                return f"The first node that diverges is {origin}, where compiled code differs from the interpreter."
            if (origin := self._in_translation(feeds)) is not None:
                return f"The first node that diverges is {origin}, which ONNX Runtime computes differently."
        return "No one node could be blamed. If this is an artifact, check that it was compiled from this source."

    def _in_compiled_code(self, feeds: Feeds) -> str | None:
        """Bisect on prefixes of the graph, each compiled with its live values as outputs, so that fusion stays."""
        graph = self._graph
        nodes, signature = graph.block.nodes, signature_of(graph)
        inputs = graph.initial | _parts(signature, (feeds[port.name] for port in signature.inputs))

        def diverges(count: int) -> bool:
            later = {x for node in nodes[count:] for x in node.uses()} | set(graph.block.results)
            live = [x for node in nodes[:count] if node.operands or node.regions for x in node.results if x in later]
            block, names = Block(graph.block.params, nodes[:count], tuple(live)), tuple(map(str, range(len(live))))
            prefix = dataclasses.replace(graph, block=block, output_names=names, state={}, initial={}, containers={})
            expected = self._interpret(prefix, inputs)
            return any(distance(x, expected[name]) > self.tolerance for name, x in compile(prefix).run(inputs).items())

        if not diverges(len(nodes)):
            return None
        return nodes[bisect.bisect_left(range(1, len(nodes)), True, key=diverges)].origin

    def _in_translation(self, feeds: Feeds) -> str | None:
        if self._peer is None:
            return None
        from anyshape.frontends.onnx.ordering import describe, needed_nodes

        nodes = needed_nodes(self._source_model().graph.node, self._model.output_names)
        producers = {name: node for node in nodes for name in node.output if name}
        if any("Sequence" in node.op_type or "Optional" in node.op_type for node in nodes):
            return None
        if (peer := self._session(list(producers))) is None:
            return None
        ours = self._interpret(self._read(list(producers)), feeds)
        pairs = zip(producers.items(), peer.run(None, feeds), strict=True)
        return next((describe(node) for (name, node), x in pairs if distance(ours[name], x) > self.tolerance), None)
