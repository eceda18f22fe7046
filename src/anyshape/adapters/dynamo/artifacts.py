"""Compiled graphs, kept in the cache for other processes under the hash of the graph and its weights."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import torch

from anyshape import compiler, prims
from anyshape.ir import Array, Graph, format_graph
from anyshape.runtime import cached
from anyshape.runtime.model import Model
from anyshape.targets.cpu import discovery


def compiled(graph: Graph, options: dict[str, Any], hashed: Mapping[int, Hashable]) -> Model:
    """`hashed` identifies the memory at some addresses, which then need not be read again."""
    threads = torch.get_num_threads()
    make = functools.partial(compiler.compile, graph, threads=threads, **options)
    if torch.compiler.config.force_disable_caches:
        return make()
    return cached.found_or_made([_key(graph, options, hashed)], make, threads)


def _key(graph: Graph, options: dict[str, Any], hashed: Mapping[int, Hashable]) -> str:
    """A graph's text leaves out the elements of its arrays."""
    attributes = (item for node in graph.block.walk() for item in node.prim.attributes().values())
    arrays = [_digest(item.array, hashed) for item in attributes if isinstance(item, prims.Data)]
    machines = [machine.name for machine in discovery.machines("host")]
    return cached.key_of(repr(sorted(options.items())), *machines, format_graph(graph), *arrays)


def _digest(array: Array, hashed: Mapping[int, Hashable]) -> str:
    """It is read in the order of its memory, so that a transposed weight is not copied."""
    if known := hashed.get(array.ctypes.data):
        return f"{array.strides}{known}"
    order = sorted(range(array.ndim), key=lambda axis: -array.strides[axis])
    elements = np.ascontiguousarray(array.transpose(order)).reshape(-1)
    return f"{order}{hashlib.sha256(elements.view(np.uint8).data).hexdigest()}"
