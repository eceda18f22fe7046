"""The nodes that run as hand-written C: one module for each family, found by being here."""

from __future__ import annotations

import importlib
import pkgutil

from anyshape.ir import Node
from anyshape.targets.cpu.routines.base import CpuRoutine

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")


def routine_for(node: Node) -> type[CpuRoutine] | None:
    """The routine that takes this node. At most one does."""
    return next((routine for routine in CpuRoutine.__subclasses__() if routine.takes(node)), None)
