"""The classes of the `onnx.backend` interface."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import defs, helper
from onnx.backend import base

from anyshape import compiler
from anyshape.errors import AnyshapeError, InvalidInput, Unsupported
from anyshape.frontends import onnx as frontend
from anyshape.frontends.onnx.registry import NEWEST_OPSET
from anyshape.runtime.model import Model


class Prepared(base.BackendRep):
    """A compiled model. `model` is what `anyshape.compile` gave."""

    def __init__(self, model: Model, outputs: Sequence[str]) -> None:
        self.model = model
        self._outputs: Any = base.namedtupledict("Outputs", outputs)

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """`inputs` is a sequence, a mapping by name, or the only array. Results can be indexed by name too."""
        if isinstance(inputs, Mapping):
            return self._outputs(*self.model(**inputs))
        return self._outputs(*self.model(*(inputs if isinstance(inputs, list | tuple) else [inputs])))


def _is_sequence(x: Any) -> bool:
    return isinstance(x, list) and bool(x) and all(isinstance(item, np.ndarray) for item in x)


def _type_of(x: Any) -> onnx.TypeProto:
    first = x[0] if isinstance(x, list) else x
    code = onnx.TensorProto.STRING if first.dtype.kind in "OSUT" else helper.np_dtype_to_tensor_dtype(first.dtype)
    if not isinstance(x, list):
        return helper.make_tensor_type_proto(code, x.shape)
    shape = [None] * first.ndim if all(item.ndim == first.ndim for item in x) else None
    return helper.make_sequence_type_proto(helper.make_tensor_type_proto(code, shape))


class Backend(base.Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        try:
            frontend.load(model)
        except AnyshapeError:
            return False
        return cls.supports_device(device)

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> Prepared:
        """Takes the options of `anyshape.compile`. ONNX's test runner also passes tolerances, which are ignored."""
        if not cls.supports_device(device):
            raise Unsupported(f"the device {device!r} is not supported; anyshape runs on 'CPU'")
        options = {name: value for name, value in kwargs.items() if name not in ("rtol", "atol")}
        outputs = options.get("outputs") or [info.name for info in model.graph.output]
        return Prepared(compiler.compile(model, **options), outputs)

    @classmethod
    def run_node(
        cls, node: onnx.NodeProto, inputs: Any, device: str = "CPU", outputs_info: Any = None, **kwargs: Any
    ) -> tuple[Any, ...]:
        """Compile one node for these inputs, at the opset `opset_version` or else the newest, and run it."""
        names = list(filter(None, node.input))
        if not isinstance(inputs, Mapping) and len(inputs) != len(names):
            raise InvalidInput(f"{node.op_type} takes {len(names)} inputs, and {len(inputs)} were given")
        given = inputs.items() if isinstance(inputs, Mapping) else zip(names, inputs, strict=True)
        arrays = {name: x if _is_sequence(x) else np.asarray(x) for name, x in given}
        graph = helper.make_graph(
            [node],
            node.op_type,
            [helper.make_value_info(name, _type_of(x)) for name, x in arrays.items()],
            [helper.make_empty_tensor_value_info(name) for name in node.output if name],
        )
        newest = defs.get_schema(node.op_type, node.domain).since_version if defs.has(node.op_type, node.domain) else 1
        opsets = {node.domain: newest, "": kwargs.pop("opset_version", NEWEST_OPSET)}
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid(*item) for item in opsets.items()])
        return cls.prepare(model, device, **kwargs).run(arrays)

    @classmethod
    def run_model(cls, model: onnx.ModelProto, inputs: Any, device: str = "CPU", **kwargs: Any) -> tuple[Any, ...]:
        return cls.prepare(model, device, **kwargs).run(inputs)
