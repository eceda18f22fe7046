"""Fetching the file at an `hf://` address from the Hugging Face Hub, into its usual cache."""

from __future__ import annotations

import os
import posixpath
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

from anyshape.errors import InvalidModel, Unsupported
from anyshape.support.external_data import leads_down

_Source = TypeVar("_Source")

Companions: TypeAlias = Callable[[Path, Callable[[], list[str]]], Iterable[str]]
"""Names the files that a model needs, relative to its folder. Its second argument lists that folder on the hub."""


def parse(address: str) -> Any:
    """The `huggingface_hub.HfUri` of an address in a repository."""
    try:
        from huggingface_hub import parse_hf_uri
    except ImportError:
        # A whole repository is a transformers model, whose extra includes the hub's.
        extra = "transformers" if re.fullmatch(r"hf://[^/]+/[^/]+/?", address) else "hub"
        raise Unsupported(
            f"fetching {address} needs huggingface_hub 2 or later: pip install 'anyshape[{extra}]'"
        ) from None
    try:
        uri = parse_hf_uri(address)
    except ValueError as error:
        raise InvalidModel(f"{address} is not an address on the hub: {error}") from None
    if uri.is_bucket:
        raise Unsupported(f"{address} is in a bucket, and only repositories are fetched; download the file first")
    return uri


def resolve(source: _Source, companions: Companions = lambda path, listing: ()) -> _Source | Path:
    """The local file for an address, with its companions beside it. Any other source is returned as it is."""
    if not (isinstance(source, str) and source.startswith("hf://")):
        return source
    uri = parse(source)
    if not uri.path_in_repo or not leads_down(uri.path_in_repo):
        raise InvalidModel(
            f"{source} does not name a file; write hf://owner/repo/file or hf://owner/repo@revision/file"
        )
    import huggingface_hub

    def fetch(name: str, revision: str | None) -> Path:
        try:
            return Path(huggingface_hub.hf_hub_download(uri.id, name, revision=revision, repo_type=uri.type))
        except Exception as error:  # Its errors come from whichever HTTP library it uses, and share no base.
            cause = " ".join(str(error).split())
            raise InvalidModel(f"cannot fetch '{name}' for {source}: {cause}") from None

    name = posixpath.normpath(uri.path_in_repo)
    path, folder = fetch(name, uri.revision), posixpath.dirname(name)
    commit = path.parents[name.count("/")].name  # So that all come from one snapshot.

    def listing() -> list[str]:
        try:
            names = huggingface_hub.list_repo_files(uri.id, revision=commit, repo_type=uri.type)
        except Exception:  # Offline, the client serves what its cache holds.
            return os.listdir(path.parent)
        return [posixpath.basename(each) for each in names if posixpath.dirname(each) == folder]

    for companion in companions(path, listing):
        if leads_down(companion):  # The front end refuses any other.
            fetch(posixpath.normpath(posixpath.join(folder, companion)), commit)
    return path
