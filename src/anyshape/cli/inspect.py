"""`anyshape inspect`."""

from __future__ import annotations

import json
from typing import Annotated

import typer

from anyshape.artifact import Artifact
from anyshape.runtime.model import signature_of


def command(
    file: Annotated[str, typer.Argument(metavar="FILE", help="An artifact.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Show what a compiled file holds, without running any of it."""
    artifact = Artifact.open(file)
    artifact.verify()
    if as_json:
        print(json.dumps(artifact.manifest, indent=2))
        return
    print(signature_of(artifact))
    for variant in artifact.manifest["variants"]:
        sizes = f"{variant['library']['size']} bytes of code, {variant['weights']['size']} of weights"
        print(f"target {variant['target']}: {sizes}")
