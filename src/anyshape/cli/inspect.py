"""`anyshape inspect`."""

from __future__ import annotations

import json
from typing import Annotated

import typer

from anyshape import pte
from anyshape.artifact import Artifact
from anyshape.runtime.model import signature_of


def command(
    file: Annotated[str, typer.Argument(metavar="FILE", help="An artifact, or an ExecuTorch program.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Show what a compiled file holds, without running any of it."""
    if pte.is_program(file):
        description = pte.describe(pte.read_program(file))
        print(json.dumps(description, indent=2) if as_json else pte.explain(description).rstrip("\n"))
        return
    artifact = Artifact.open(file)
    artifact.verify()
    if as_json:
        print(json.dumps(artifact.manifest, indent=2))
        return
    print(signature_of(artifact))
    for variant in artifact.manifest["variants"]:
        sizes = f"{variant['library']['size']} bytes of code, {variant['weights']['size']} of weights"
        print(f"target {variant['target']}: {sizes}")
