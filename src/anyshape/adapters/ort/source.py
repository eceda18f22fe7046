"""An ONNX model known by its content, and its compiled forms in the cache."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import time
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any

from anyshape.adapters.ort.declarations import read_declarations
from anyshape.adapters.ort.options import SessionOptions, provided_data
from anyshape.errors import InvalidModel, Unsupported
from anyshape.runtime import cached
from anyshape.runtime.model import Model
from anyshape.support import cache, external_data, hub
from anyshape.support.files import open_to_read, write
from anyshape.targets.cpu import discovery

_SETTLED_SECONDS = 3
"""A file that changed more lately than this could change again within one tick of its time stamp."""


def _identity(status: os.stat_result) -> str:
    return str((status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))


def _cached_json(key: str, compute: Callable[[], Any]) -> Any:
    """Keeping it only saves time, so neither a damaged entry nor a cache that cannot be written is an obstacle."""
    if found := cache.MODELS.find(f"{key}.json"):
        with contextlib.suppress(OSError, ValueError):
            return json.loads(found.read_text())
    computed = compute()
    with contextlib.suppress(cache.CannotStore):
        cache.MODELS.put(f"{key}.json", lambda path: path.write_text(json.dumps(computed)))
    return computed


def _content_hash(path: Path) -> str:
    """Hashing a large file takes longer than loading its artifact, so the hash is kept until the file changes."""
    with open_to_read(path) as file:
        status = os.fstat(file.fileno())

        def compute() -> str:
            return hashlib.file_digest(file, "sha256").hexdigest()

        if time.time() - status.st_ctime < _SETTLED_SECONDS:
            return compute()
        return _cached_json(cache.digest(os.fspath(path), _identity(status)), compute)


def _hash_of(provided: external_data.Provided) -> str:
    arrays = provided.initializers.values()
    layout = [list(provided.files), list(provided.initializers), [f"{x.dtype}{x.shape}" for x in arrays]]
    contents = (str(x.tolist()) if x.dtype.hasobject else x.tobytes() for x in arrays)
    return cache.digest(json.dumps([*layout, sorted(provided.required)]), *provided.files.values(), *contents)


class Source:
    """It can be compiled again later, even if its file has since been removed."""

    def __init__(self, given: str | os.PathLike[str] | bytes, options: SessionOptions) -> None:
        self._source: Path | bytes
        if isinstance(given, bytes):
            self._source, self._hash = given, hashlib.sha256(given).hexdigest()
        else:
            self._source = Path(hub.resolve(given, _companions)).absolute()
            self._file = open_to_read(self._source)
            weakref.finalize(self, self._file.close)
            self._opened = _identity(os.fstat(self._file.fileno()))
            self._hash = _content_hash(self._source)
        self.declared: dict[str, Any] = _cached_json(cache.digest(cache.release(), self._hash), self._declarations)
        self._provided = provided_data(self._source, options)
        self._data_hashes = self._hash_companions()
        self._provided_hash = _hash_of(self._provided)

    def _declarations(self) -> dict[str, Any]:
        from anyshape.compilation import Compilation, Options

        with Compilation(self._source, Options()):
            return read_declarations(self._source)

    def _hash_companions(self) -> list[str]:
        """One that is missing, or lies where a model may not reach, is for the compiler to refuse."""
        if (place := self._provided.place) is None:
            return []
        paths = [external_data.locate(place, name) for name in self.declared["companions"]]
        return [_content_hash(path) if path and os.path.isfile(path) else "" for path in paths]

    def save(self, path: Path) -> None:
        """Writes the model as it was given, for a caller who asked for an optimised one to load later."""
        place, provided = self._provided.place, self._provided
        beside = place is not None and place.parent.resolve() == path.parent.resolve()
        if (
            path.suffix == ".ort"
            or provided.files
            or provided.initializers
            or (self.declared["companions"] and not beside)
        ):
            raise Unsupported(
                f"optimized_model_filepath is set, but anyshape can write {path} only as a copy of the ONNX model, "
                "beside any external data; leave it unset, as compiled models are cached"
            )
        source = self._as_opened()
        write([memoryview(source if isinstance(source, bytes) else source.read_bytes())], path)

    def _to_compile(self) -> Path | bytes | external_data.Provided:
        source, provided = self._as_opened(), self._provided
        return provided._replace(model=source) if provided.folder or provided.files or provided.initializers else source

    def _as_opened(self) -> Path | bytes:
        source = self._source
        if self._hash_companions() == self._data_hashes:
            if isinstance(source, bytes) or (source.exists() and _identity(source.stat()) == self._opened):
                return source
            self._file.seek(0)
            if hashlib.sha256(data := self._file.read()).hexdigest() == self._hash:
                return source if source.exists() and _content_hash(source) == self._hash else data
        raise InvalidModel(f"{source!s} has changed since the session was made, and this call needs it compiled again")

    def compiled(self, options: dict[str, Any], threads: int | None) -> Model:
        target = os.environ.get("ANYSHAPE_TARGET") or "host"

        def make() -> Model:
            from anyshape.compilation import Compilation, Options

            with Compilation(self._to_compile(), Options(**options, target=target)) as compilation:
                return compilation.model(threads)

        sources = self._hash, self._provided_hash, *self._data_hashes
        machines = (machine.name for machine in discovery.machines(target))
        key = cached.key_of(*sources, json.dumps(options, sort_keys=True), *machines)
        return cached.found_or_made([key], make, threads)


def _companions(path: Path, listing: object) -> list[str]:
    return read_declarations(path)["companions"]
