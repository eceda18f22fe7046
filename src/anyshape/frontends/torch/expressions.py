"""Reads PyTorch's formulas and guards on sizes, which it keeps as SymPy or as Python text. Nothing is executed."""

from __future__ import annotations

import ast
import functools
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch.utils._sympy.printers import PythonPrinter

from anyshape.errors import Unsupported
from anyshape.frontends.aten import SCALAR_FUNCTIONS

_OPERATORS = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "truediv",
    ast.FloorDiv: "floordiv",
    ast.Mod: "mod",
    ast.Eq: "eq",
    ast.NotEq: "ne",
    ast.Lt: "lt",
    ast.LtE: "le",
    ast.Gt: "gt",
    ast.GtE: "ge",
    ast.And: "and",
    ast.Or: "or",
    ast.Not: "not",
    ast.BitAnd: "and",
    ast.BitOr: "or",
    ast.BitXor: "xor",
    ast.Pow: "pow",
    ast.USub: "neg",
    ast.UAdd: "pos",
    ast.LShift: "lshift",
    ast.RShift: "rshift",
}


class UnknownSize(Unsupported):
    """A formula names something that is not an input's size."""


def scalar_function(name: str) -> Callable[..., Any] | None:
    """The function behind any of Python's and PyTorch's spellings: `and_`, `sym_max`, `_sym_sqrt`."""
    return SCALAR_FUNCTIONS.get(name.strip("_").removeprefix("sym_"))


def text_of(size: Any) -> str:
    """An int, a SymInt or a SymPy expression as Python text."""
    return PythonPrinter().doprint(size.node.expr if isinstance(size, torch.SymInt) else size)


def evaluate(text: str, names: Mapping[str, Any]) -> Any:
    """`names` gives each variable, such as `s7` or `L['x'].size()[0]`, by its text."""

    def operate(operator: ast.AST, *operands: ast.expr) -> Any:
        function, values = SCALAR_FUNCTIONS[_OPERATORS[type(operator)]], list(map(visit, operands))
        return function(*values) if len(values) == 1 else functools.reduce(function, values)

    def visit(node: ast.expr) -> Any:
        match node:
            case ast.Constant(value=int() | float()):
                return node.value
            case ast.UnaryOp():
                return operate(node.op, node.operand)
            case ast.BinOp():
                return operate(node.op, node.left, node.right)
            case ast.BoolOp():
                return operate(node.op, *node.values)
            case ast.Compare():
                steps = zip(node.ops, [node.left, *node.comparators], node.comparators, strict=False)
                return functools.reduce(SCALAR_FUNCTIONS["and"], (operate(*step) for step in steps))
            case ast.IfExp():
                return SCALAR_FUNCTIONS["ite"](*map(visit, (node.test, node.body, node.orelse)))
            case ast.Call(args=[_, *_]) if function := scalar_function(ast.unparse(node.func).rpartition(".")[2]):
                values = list(map(visit, node.args))
                return function(*values) if len(values) == 1 else functools.reduce(function, values)
        if (name := ast.unparse(node)) not in names:
            raise UnknownSize(f"the size formula {text} cannot be read, because of {name}")
        return names[name]

    try:
        return visit(ast.parse(text, mode="eval").body)
    except (SyntaxError, KeyError):
        raise Unsupported(f"the size formula {text} cannot be read") from None
