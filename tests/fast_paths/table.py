"""A row of the table of fast paths: an ordinary spelling, and the routines that its Plan must have. No C is built."""

from dataclasses import dataclass, field

import numpy as np
import onnx
import pytest

from anyshape.compilation import Compilation, Options
from anyshape.plan import format_plan, launches, steps
from anyshape.targets.cpu.machine import named
from anyshape.targets.cpu.target import CpuTarget

TARGET = CpuTarget(named("x86-64-v3"))
RNG = np.random.default_rng(0)


@dataclass
class Row:
    """`routines` are in the order of their calls. `kernels` is the most generated kernels beside them.

    `slow` is part of the reason of the one slow path that must be reported. Without it there must be none.
    """

    source: object
    routines: str
    kernels: int | None = None
    slow: str | None = None
    options: dict = field(default_factory=dict)

    def check(self):
        source = self.source() if callable(self.source) else self.source
        with Compilation(source, Options(**self.options)) as compilation:
            plan = compilation.plan(compilation.optimize(), TARGET)
        reasons = list(compilation.slow_paths[TARGET.name].nodes)
        called = [step.routine.name for step in launches(plan) if isinstance(step, steps.Call)]
        assert " ".join(called) == self.routines, (called, reasons)
        assert self.kernels is None or len(launches(plan)) - len(called) <= self.kernels, format_plan(plan)
        assert len(reasons) == bool(self.slow) and all(self.slow in reason for reason in reasons), reasons


def table(rows):
    """A test of each row, by its name."""

    @pytest.mark.parametrize("name", rows)
    def test(name):
        rows[name].check()

    return test


def normal(*shape, dtype=np.float32):
    return RNG.standard_normal(shape).astype(dtype)


def steps_of(*shape, dtype=np.int8):
    return RNG.integers(0, 256, shape, np.uint8).view(dtype)


def onnx_model(inputs, nodes, outputs="y", opset=23, **constants):
    """`nodes` are in ONNX's text form. A constant that is not an array is float32, or int64 if it is whole."""
    imports = f'"": {opset}, "com.microsoft": 1, "ai.onnx.ml": 3'
    model = onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{imports}]> g ({inputs}) => () {{ {nodes} }}")
    model.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, outputs.split()))
    for name, value in constants.items():
        array = np.asarray(value)
        is_plain_float = array.dtype == np.float64 and not isinstance(value, np.ndarray | np.generic)
        model.graph.initializer.append(
            onnx.numpy_helper.from_array(array.astype(np.float32) if is_plain_float else array, name)
        )
    return model


def torch_program(function, *examples, dynamic=(0,)):
    """Exports a module or a function when the row is checked. The `dynamic` axes of each input may vary."""

    def export():
        import torch

        class Function(torch.nn.Module):
            def forward(self, *inputs):
                return function(*inputs)

        tensors = tuple(torch.from_numpy(x) for x in examples)
        axes = tuple({axis: torch.export.Dim.AUTO for axis in dynamic if axis < x.ndim} for x in examples)
        if isinstance(function, torch.nn.Module):
            return torch.export.export(function.eval(), tensors, dynamic_shapes=axes)
        return torch.export.export(Function(), tensors, dynamic_shapes=(axes,))

    return export
