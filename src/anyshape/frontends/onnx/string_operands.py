"""Operators that only move or count elements, applied to strings by applying them to the strings' spans."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from anyshape import builder as b
from anyshape.composites.strings import Strings, compact
from anyshape.composites.strings.tensor import joined_texts
from anyshape.errors import Unsupported
from anyshape.frontends.onnx.registry import NodeInfo, Operator
from anyshape.frontends.onnx.sequences import Listed, Packed, StringSequence
from anyshape.ir import Value

_EVERY = None
_MOVED_INPUTS: dict[str, tuple[int, ...] | None] = {
    **dict.fromkeys(("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Expand", "Tile", "Transpose"), (0,)),
    **dict.fromkeys(("Gather", "GatherElements", "GatherND", "Compress", "ArrayFeatureExtractor"), (0,)),
    **dict.fromkeys(("Slice", "Split", "ReverseSequence", "Trilu", "CenterCropPad"), (0,)),
    **dict.fromkeys(("DepthToSpace", "SpaceToDepth"), (0,)),
    **dict.fromkeys(("SplitToSequence", "SequenceAt", "SequenceErase", "ConcatFromSequence"), (0,)),
    **dict.fromkeys(("Scatter", "ScatterElements", "ScatterND", "Pad"), (0, 2)),
    **dict.fromkeys(("SequenceInsert", "TensorScatter"), (0, 1)),
    **dict.fromkeys(("Concat", "SequenceConstruct"), _EVERY),
    "Where": (1, 2),
    "OneHot": (2,),
}
"""The inputs whose elements each operator's results are made of."""

_COUNTING = ("Shape", "Size", "SequenceLength")


def holds_strings(x: Any) -> bool:
    return isinstance(x, Strings | StringSequence)


def applies(name: str, inputs: Sequence[Any]) -> bool:
    return (name in _MOVED_INPUTS or name in _COUNTING) and any(map(holds_strings, inputs))


def on_spans(
    name: str, operator: Operator, inputs: Sequence[Any], attributes: Mapping[str, Any], site: NodeInfo
) -> Sequence[Any]:
    if name in _COUNTING:
        return operator([x.spans if holds_strings(x) else x for x in inputs], attributes, site)
    if (reduction := attributes.get("reduction", "none")) != "none":
        raise Unsupported(f"{b.current().origin} combines strings by '{reduction}', which is not supported")
    listed = _MOVED_INPUTS[name]
    moved = [i for i, x in enumerate(inputs) if x is not None and (listed is _EVERY or i in listed)]
    if moved != [i for i, x in enumerate(inputs) if holds_strings(x)]:
        raise b.reject("mixes strings and numbers")
    operands = list(inputs)
    if name == "SequenceInsert" and moved == [0, 1] and isinstance(operands[1], Strings):
        operands[1] = compact(operands[1])  # Or a loop would append the whole of a shared text on every trip.
    text, shifts = joined_texts([operands[i].text for i in moved])
    for i, shift in zip(moved, shifts, strict=True):
        spans = operands[i].spans
        # A sequence is always the first operand, whose text stays where it is.
        operands[i] = spans + shift if i != moved[0] and isinstance(spans, Value) else spans
    results = operator(operands, attributes, site)
    return [StringSequence(y, text) if isinstance(y, Listed | Packed) else Strings(y, text) for y in results]
