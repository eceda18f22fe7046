"""The MLIR front end: TOSA, the shape dialect, and the dialects that glue them together."""

from pathlib import Path

from anyshape import builder as b
from anyshape.frontends.mlir.importer import Importer
from anyshape.frontends.mlir.parsing import parse
from anyshape.ir import Graph


def load(source: Path, options: b.ImportOptions) -> Graph:
    return Importer(parse(source)).graph(options)
