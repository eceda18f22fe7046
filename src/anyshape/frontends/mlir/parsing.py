"""Reads MLIR text or bytecode with IREE's parser, which is used for nothing else."""

from __future__ import annotations

import math
import re
from typing import Any

import numpy as np

from anyshape.errors import InvalidModel, Unsupported
from anyshape.frontends.limits import MAX_RANK, check_brackets
from anyshape.frontends.mlir.program import MAX_NESTING, Block, Name, Operation, Type
from anyshape.ir import Array

BYTECODE = b"ML\xefR"
_MOST_ELEMENTS = 2**59

_OLDER_FORM = re.compile(
    r"(?<![\"\w.!#])(tosa\.(?!cond_if|while_loop|yield)\w+)((?:\s*+%[\w#.$-]++\s*+,?)*+)(\s*\{[^{}]*\}\s*:\s*\()"
)
_OLDER_ENUM = re.compile(
    r'\b(nan_mode|rounding_mode|mode)(\s*=\s*)"?(PROPAGATE|IGNORE|[A-Z]+_ROUND|BILINEAR|NEAREST_NEIGHBOR)\b"?'
)
_OLDER_IF = re.compile(r"(tosa\.cond_if\s+%[\w#.$-]+)(\s*->)")
_OLDER_ERROR = re.compile(r'(shape\.broadcast[^{:\n".]*+)\{\s*(error\s*=\s*"(?:[^"\\]|\\.)*")\s*\}')
_WEIGHTS = re.compile(r'("0x[0-9A-Fa-f]{256,}+")')
_NOT_CODE = re.compile(r'"(?:[^"\\\n]++|\\.)*+"|//.*|->|>=')
_PLACE = re.compile(r'"((?:[^"\\]|\\.)*)":(\d+):(\d+)')
_BLOB = re.compile(r'^\s+"?([^\s"]+?)"?: "0x[0-9A-F]{8}([0-9A-F]*)"', re.MULTILINE)


def _modernised(text: str) -> str:
    """Older custom syntax in a form that the parser reads, on the same lines. Weights are slow to search."""
    return "".join(part if i % 2 else _modernised_code(part) for i, part in enumerate(_WEIGHTS.split(text)))


def _modernised_code(text: str) -> str:
    text = _OLDER_ERROR.sub(r"\1\2", _OLDER_IF.sub(r"\1 : tensor<i1>\2", text))
    text = _OLDER_FORM.sub(r'"\1"(\2)\3', text)
    return _OLDER_ENUM.sub(lambda m: f"{m[1]}{m[2]}#tosa.{'resize_mode' if m[1] == 'mode' else m[1]}<{m[3]}>", text)


def _source_text(data: bytes, path: str) -> str:
    text = data.decode("utf-8-sig", "replace")
    if "\0" in text:
        raise InvalidModel(f"{path} has NUL bytes, so it is damaged, or is not UTF-8 text; save it as UTF-8")
    check_brackets(_NOT_CODE.sub("", text), "{([<", ">])}")
    return _modernised(text)


def parse(data: bytes, path: str) -> Operation:
    """`path` is what errors call the source."""
    try:
        from iree.compiler import ir
    except ImportError:
        raise Unsupported("reading MLIR needs its parser: pip install 'anyshape[mlir]'") from None
    with ir.Context() as context:
        context.allow_unregistered_dialects = True
        try:
            module = ir.Module.parse(data if data.startswith(BYTECODE) else _source_text(data, path))
            return _Converter(ir, module, path).program()
        except ir.MLIRError as error:
            problems = "\n".join(f"{_place(d.location, path)}: {d.message}" for d in error.error_diagnostics)
            if data.startswith(BYTECODE):
                problems = f"{path} is truncated or damaged: {problems.removeprefix(f'{path}: ')}"
            raise InvalidModel(problems or f"{path} is not MLIR") from None
        except RuntimeError as error:  # The parser's interface has no class for a string that it cannot convert.
            if "conversion error" not in str(error):
                raise
            raise InvalidModel(f"{path} is damaged: it has a name or a string that is not UTF-8") from None


def _place(location: Any, path: str) -> str:
    found = _PLACE.search(str(location))
    return (
        path if found is None or found[2] == "0" else f"{path if found[1] == '-' else found[1]}:{found[2]}:{found[3]}"
    )


def _from_bytes(raw: bytes, of: Type) -> Array:
    if of.element == "i48":
        padded = np.pad(np.frombuffer(raw, np.uint8).reshape(-1, 6), ((0, 0), (2, 0)))
        return padded.view(np.int64).ravel() >> 16
    return np.frombuffer(raw, of.dtype.numpy)


def _from_text(text: str, of: Type) -> Array:
    """A float that decimals cannot express is printed as its bits."""
    if text.startswith('"'):
        return _from_bytes(bytes.fromhex(text[3:-1]), of)
    words, dtype = re.findall(r"[\w.+-]+", text), of.dtype
    if not dtype.is_float:
        numbers = [int(word == "true" if word.isalpha() else word) % 2**64 for word in words]
        return np.array(numbers, np.uint64).view(np.int64).astype(dtype.numpy)
    return np.array(
        [np.array(int(w, 16), f"u{dtype.itemsize}").view(dtype.numpy) if "x" in w else float(w) for w in words],
        dtype.numpy,
    )


def _from_literal(text: str, of: Type) -> Array:
    """The tensor of the first `dense<...>` in some text."""
    elements = _from_text(text.partition("dense<")[2].partition(">")[0], of)
    elements = elements.view(np.result_type(elements, np.complex64)) if of.is_complex else elements
    shape = [n or 0 for n in of.shape or ()]
    return np.broadcast_to(elements[0], shape) if elements.size == 1 else elements.reshape(shape)


def _checked(of: Type) -> Type:
    shape = of.shape or ()
    if len(shape) > MAX_RANK:
        raise Unsupported(f"a tensor has rank {len(shape)}, and the limit is {MAX_RANK}")
    if math.prod(n or 1 for n in shape) > _MOST_ELEMENTS:
        raise InvalidModel(f"the type {of.text} has more elements than any memory holds")
    return of


class _Converter:
    def __init__(self, ir: Any, module: Any, path: str) -> None:
        self.ir, self.module, self.path = ir, module, path
        self.names: dict[Any, Name] = {}
        self.blocks: dict[Any, Block] = {}
        self.converted: list[tuple[Any, Operation]] = []
        self.blobs: dict[str, str] | None = None

    def program(self) -> Operation:
        top = self.operation(self.module.operation, 0)
        for source, operation in self.converted:
            operation.operands = [self.names[value] for value in source.operands]
            operation.successors = [self.blocks[block] for block in source.successors]
        return top

    def declare(self, values: Any) -> list[Name]:
        return [self.names.setdefault(self.ir.Value(value), Name(_checked(Type(str(value.type))))) for value in values]

    def operation(self, source: Any, depth: int) -> Operation:
        if depth > MAX_NESTING:
            raise Unsupported(f"{_place(source.location, self.path)}: regions are nested more than {MAX_NESTING} deep")
        attributes = self.attributes(source)
        regions = [[self.block(block, depth + 1) for block in region.blocks] for region in source.regions]
        target = attributes.get("call_target_name")
        name = source.name if target is None else f"{source.name} @{target}"
        operation = Operation(
            name, _place(source.location, self.path), attributes, self.declare(source.results), regions
        )
        self.converted.append((source, operation))
        return operation

    def block(self, source: Any, depth: int) -> Block:
        self.blocks[source] = Block(
            self.declare(source.arguments), [self.operation(op.operation, depth) for op in source.operations]
        )
        return self.blocks[source]

    def attributes(self, source: Any) -> dict[str, Any]:
        if source.name == "stablehlo.constant" and (of := Type(str(source.result.type))).is_complex:
            # The parser's interface has no class for a complex tensor.
            return {"value": _from_literal(source.get_asm(use_local_scope=True, assume_verified=True), of)}
        return {name: self.attribute(source.attributes[name]) for name in source.attributes}

    def attribute(self, a: Any) -> Any:
        ir = self.ir
        if isinstance(a, ir.BoolAttr | ir.IntegerAttr | ir.FloatAttr | ir.StringAttr | ir.FlatSymbolRefAttr):
            return a.value
        if isinstance(a, ir.ArrayAttr):
            return [self.attribute(item) for item in a]
        if isinstance(a, ir.DenseI32ArrayAttr | ir.DenseI64ArrayAttr | ir.DenseBoolArrayAttr):
            return list(a)
        if isinstance(a, ir.DictAttr):
            return {item.name: self.attribute(item.attr) for item in a}
        if isinstance(a, ir.TypeAttr):
            return Type(str(a.value))
        if isinstance(a, ir.DenseElementsAttr):
            return self.dense(a, _checked(Type(str(a.type))))
        text = str(a)
        if text.startswith("sparse<"):
            raise Unsupported(f"{self.path} has a sparse constant; only dense ones are read")
        if resource := re.match(r'dense_resource<"?(.*?)"?> : (.*)', text):
            return self.resource(resource[1], Type(resource[2]))
        enumerated = re.fullmatch(r"#[\w.]+<(?:\w+ )?(\w+)>", text)
        return enumerated[1] if enumerated else text

    def dense(self, a: Any, of: Type) -> Array:
        if hasattr(np, of.dtype.label) and of.element != "i48" and not a.is_splat:
            return np.array(a, of.dtype.numpy).reshape([n or 0 for n in of.shape or ()])
        return _from_literal(str(a), of)

    def resource(self, name: str, of: Type) -> Array:
        """The parser's interface gives no access to a resource, except by printing the module."""
        if self.blobs is None:
            self.blobs = dict(_BLOB.findall(self.module.operation.get_asm(assume_verified=True).partition("{-#")[2]))
        shape = [n or 0 for n in of.shape or ()]
        elements = _from_bytes(bytes.fromhex(self.blobs.get(name, "")), of)
        if elements.size != math.prod(shape):
            raise InvalidModel(f"{self.path} lacks the data of the resource '{name}', a {of.text}")
        return elements.reshape(shape)
