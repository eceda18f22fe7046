"""Gathers the commands."""

from __future__ import annotations

import importlib
import pkgutil
from pathlib import Path
from typing import Annotated

import typer

from anyshape.version import __version__

_FIRST = ("compile", "run", "inspect", "shapes", "verify", "bench")


def _show_version(asked: bool) -> None:
    if asked:
        print(f"anyshape {__version__}")
        raise typer.Exit


def _top(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version.", callback=_show_version, is_eager=True)
    ] = False,
) -> None:
    """Compile a neural network once, and run it at any valid shape."""


def application() -> typer.Typer:
    app = typer.Typer(
        callback=_top,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    names = [module.name for module in pkgutil.iter_modules([str(Path(__file__).parent)])]
    for name in dict.fromkeys([*filter(names.__contains__, _FIRST), *names]):
        if command := getattr(importlib.import_module(f"anyshape.cli.{name}"), "command", None):
            app.command(name)(command)
    return app
