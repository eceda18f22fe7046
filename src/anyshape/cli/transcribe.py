"""`anyshape transcribe`."""

from __future__ import annotations

import os
import sys
from typing import Annotated

import typer

from anyshape.cli import pipeline_options as p
from anyshape.cli.options import Quantize, Threads, TrustRemoteCode
from anyshape.errors import InvalidInput


def command(
    model: p.ModelArgument,
    files: Annotated[
        list[str] | None, typer.Argument(metavar="AUDIO...", help="WAV, FLAC, MP3 or Ogg; - is standard input.")
    ] = None,
    language: Annotated[
        str | None, typer.Option(metavar="CODE", help="By default the model's own, or detected.")
    ] = None,
    save: p.Save = None,
    quantize: Quantize = None,
    trust_remote_code: TrustRemoteCode = False,
    threads: Threads = None,
) -> None:
    """Print the words of each recording on a line."""
    p.check_inputs(files, None, save, "AUDIO")
    for name in files or ():
        if name != "-" and not os.path.exists(name):
            raise InvalidInput(f"there is no file {name}")
    pipe = p.open_pipeline(model, "transcribe", save, quantize, trust_remote_code, threads)
    for name in files or ():
        print(pipe.transcribe(sys.stdin.buffer if name == "-" else name, language), flush=True)
