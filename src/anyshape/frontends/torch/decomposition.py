"""Has PyTorch remove mutation from a program, and rewrite the operators that have no rule of ours."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch._ops import OpOverload
from torch.export import ExportedProgram

from anyshape.errors import Unsupported
from anyshape.frontends import aten


def name_of(operator: OpOverload) -> tuple[str, str]:
    """The name and overload under which `aten` would hold an operator's rule."""
    name = operator.overloadpacket.__name__
    return name if operator.namespace == "aten" else f"{operator.namespace}::{name}", operator._overloadname


def has_rule(operator: OpOverload) -> bool:
    writes = operator._schema.is_mutable and operator is not torch.ops.aten.detach_.default
    return not writes and aten.find(*name_of(operator)) is not None


@functools.cache
def decompositions() -> dict[OpOverload, Callable[..., Any]]:
    """PyTorch's decompositions to core ATen, and its reference implementations of what those leave."""
    table = {**torch._decomp.decomposition_table, **torch.export.default_decompositions().materialize()}
    return {op: function for op, function in table.items() if isinstance(op, OpOverload) and not has_rule(op)}


def _obstacles(program: ExportedProgram) -> Iterator[str]:
    for module in program.graph_module.modules():
        for node in module.graph.nodes if isinstance(module, torch.fx.GraphModule) else ():
            if isinstance(node.target, OpOverload) and not has_rule(node.target):
                yield str(node.target)
            elif node.target is torch.ops.higher_order.wrap_with_autocast and node.args[2]:
                yield "autocast"


def decomposed(program: ExportedProgram) -> ExportedProgram:
    obstacles = sorted(set(_obstacles(program)))
    if not obstacles:
        return program
    try:
        with warnings.catch_warnings(action="ignore"):
            return program.run_decompositions(dict(decompositions()))
    except Exception as error:
        reason = str(error).strip().partition("\n")[0]
        raise Unsupported(f"PyTorch could not decompose one of {', '.join(obstacles)}: {reason}") from error
