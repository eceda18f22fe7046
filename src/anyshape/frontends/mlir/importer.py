"""Builds the Graph of one function, operation by operation."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from anyshape import builder as b
from anyshape import dims
from anyshape.errors import InvalidModel, Unsupported
from anyshape.frontends.flattening import Layout
from anyshape.frontends.jumps import ControlFlow, Jump
from anyshape.frontends.mlir import ops as ops
from anyshape.frontends.mlir import shapes
from anyshape.frontends.mlir.expansion import check_expansion
from anyshape.frontends.mlir.interface import Interface
from anyshape.frontends.mlir.program import Block, Name, Operation
from anyshape.frontends.mlir.registry import COMPLEX_RULES, RULES, OperationInfo
from anyshape.frontends.mlir.shapes import Item
from anyshape.frontends.mlir.switches import expand_switches
from anyshape.ir import Graph

_FUNCTIONS = ("func.func", "shape.func")
_USUAL = ("main", "forward")
# These dialects compute on the numbers that a quantised type stands for, and TOSA on the integers that it stores.
_READING_SCALES = ("stablehlo.", "chlo.")
_TO_NEAREST_EVEN = 0
_TERMINATORS = {
    *("func.return", "shape.return", "shape.yield", "shape.assuming_yield", "tosa.yield", "tensor.yield"),
    *("scf.yield", "scf.condition", "cf.br", "cf.cond_br", "stablehlo.return", "linalg.yield"),
}


class _Region(ControlFlow[Block]):
    """`straight` builds a block's operations, and gives the operands of its terminator."""

    def __init__(self, blocks: list[Block], straight: Callable[[Block, Sequence[Item]], list[Any]]) -> None:
        self._straight = straight
        super().__init__(blocks[0], {block: block.successors for block in blocks})

    def layout_of(self, argument: Item) -> Layout:
        return shapes.layout_of(argument)

    def place(self, block: Block) -> str:
        return f"{block.operations[-1].name} at {block.operations[-1].place}"

    def build(self, block: Block, arguments: Sequence[Item]) -> Jump:
        operands = self._straight(block, arguments)
        if len(block.successors) < 2:
            return Jump([operands])
        split = 1 + len(block.successors[0].arguments)
        return Jump([operands[1:split], operands[split:]], dims.truth(b.read_scalar(operands[0])))


class Importer:
    def __init__(self, module: Operation) -> None:
        expand_switches(module)
        self.functions = {
            op.attributes["sym_name"]: op for op in module.walk() if op.name in _FUNCTIONS and op.regions[0]
        }
        self.declared = {op.attributes["sym_name"]: op for op in module.walk() if op.name == "tosa.variable"}
        self.items: dict[Name, Item] = {}
        self.variables: dict[str, Item] = {}

    def graph(self, options: b.ImportOptions) -> Graph:
        name = self._chosen(options.method)
        self._check_supported(name)
        check_expansion(self.functions, name)
        function = self.functions[name]
        returned = next((x.operations[-1] for x in function.regions[0] if not x.successors), None)
        if returned is None:
            raise InvalidModel(f"{function.place}: the function '{name}' never returns")
        with b.Builder():
            with b.origin(f"the function at {function.place}"):
                interface = Interface(function, self.declared, options)
            self.variables.update(interface.variables)
            results = self.call(name, interface.arguments)
            with b.origin(f"{returned.name} at {returned.place}"):
                return interface.finish(results, returned.operands, self.variables)

    def entry_points(self) -> list[str]:
        """The usual functions, and then the public ones. A shape library's count only if there are no others."""
        public = {name: op for name, op in self.functions.items() if op.attributes.get("sym_visibility") != "private"}
        usual = [name for name in _USUAL if name in self.functions]
        return list(dict.fromkeys(usual + [name for name, op in public.items() if op.name == "func.func"] or public))

    def _chosen(self, method: str | None) -> str:
        if not self.functions:
            raise InvalidModel("it has no function with a body; it may be truncated")
        if method is not None and method not in self.functions:
            raise b.unknown_name("function", method, self.functions)
        names = self.entry_points() if method is None else [method]
        if not (len(names) == 1 or (names and names[0] in _USUAL)):
            raise InvalidModel(f"choose a function with method=; the file has: {', '.join(self.functions)}")
        return names[0]

    def _check_supported(self, name: str) -> None:
        reached, missing = [name], dict[str, str]()
        for function in reached:
            operations = list(self.functions[function].walk())
            has_jumps = any(op.successors for op in operations)
            for op in operations[1:]:
                for callee in op.callees:
                    if callee not in self.functions:
                        missing.setdefault(f"the function '{callee}', which has no body", op.place)
                    elif callee not in reached:
                        reached.append(callee)
                if op.name not in RULES and op.name not in _TERMINATORS:
                    missing.setdefault(op.name, op.place)
                elif op.is_complex and op.name not in COMPLEX_RULES and op.name not in _TERMINATORS:
                    missing.setdefault(f"{op.name} on complex numbers", op.place)
                elif op.is_quantized and op.name.startswith(_READING_SCALES):
                    missing.setdefault(f"{op.name} on quantised tensors", op.place)
                elif op.attributes.get("roundingmode", _TO_NEAREST_EVEN) != _TO_NEAREST_EVEN:
                    missing.setdefault(f"{op.name} with a rounding other than to_nearest_even", op.place)
                elif has_jumps and self.declared and (op.callees or op.name == "tosa.variable_write"):
                    missing.setdefault(f"{op.name} among cf's jumps, in a program with variables", op.place)
        if missing:
            raise Unsupported(
                "unsupported operations:" + "".join(f"\n  {what}, at {place}" for what, place in missing.items())
            )

    def call(self, name: str, arguments: Sequence[Item]) -> list[Item]:
        return self.region(self.functions[name].regions[0], arguments)

    def region(self, blocks: list[Block], arguments: Sequence[Item]) -> list[Item]:
        return _Region(blocks, self._straight).walk(blocks[0], arguments, {})

    def _straight(self, block: Block, arguments: Sequence[Item]) -> list[Item]:
        self._bind(block.arguments, arguments)
        for op in block.operations[:-1]:
            with b.origin(f"{op.name} at {op.place}"):
                rule = partial((COMPLEX_RULES if op.is_complex else RULES)[op.name], OperationInfo(op, self))
                operands = [self.items[name] for name in op.operands]
                is_pure = op.name.startswith("shape.") and len(op.results) == 1 and not op.regions
                made = shapes.by_cases(rule, operands) if is_pure else rule(*operands)
                self._bind(op.results, made if isinstance(made, list) else [made] * len(op.results))
        return [self.items[name] for name in block.operations[-1].operands]

    def _bind(self, names: Sequence[Name], items: Sequence[Item]) -> None:
        self.items.update((name, shapes.conformed(item, name.type)) for name, item in zip(names, items, strict=True))
