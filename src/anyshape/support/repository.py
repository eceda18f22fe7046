"""The files of a pretrained model, in a folder or in a repository on the Hugging Face Hub."""

from __future__ import annotations

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from anyshape.errors import InvalidModel
from anyshape.support import hub
from anyshape.support.external_data import leads_down
from anyshape.support.files import impostor

_CONFIG = "config.json"


def names_repository(source: Any) -> bool:
    """Whether a source is a folder, or an address on the hub that names no file."""
    if isinstance(source, str) and source.startswith("hf://"):
        return not hub.parse(source).path_in_repo
    return isinstance(source, str | os.PathLike) and os.path.isdir(source)


@dataclass(frozen=True)
class Repository:
    """`location` is a folder, or else an id on the hub, whose files all come from one `commit`."""

    name: str
    location: str
    commit: str | None = None

    @classmethod
    def open(cls, source: str | os.PathLike[str]) -> Repository:
        name = os.fspath(source)
        if os.path.isdir(name):
            found = cls(name, os.path.abspath(name))
            if found.file(_CONFIG) is None:
                raise InvalidModel(f"the folder {name} has no {_CONFIG}, so it is not a model that transformers saved")
            return found
        uri = hub.parse(name)
        if (config := _download(name, uri.id, _CONFIG, uri.revision)) is None:
            raise InvalidModel(
                f"{name} was not found on the hub, or has no {_CONFIG} and so is not a transformers model. "
                "One file of a repository is named as hf://owner/repo/file"
            )
        return cls(name, uri.id, config.parent.name)

    def file(self, name: str) -> Path | None:
        if not leads_down(name):
            raise InvalidModel(f"{self.name} refers to '{name}', which is outside its folder")
        if self.commit is not None:
            return _download(self.name, self.location, name, self.commit)
        return path if (path := Path(self.location, name)).is_file() else None

    def json(self, name: str, kind: type = dict) -> Any:
        """None if there is no such file."""
        if (path := self.file(name)) is None:
            return None
        if cause := impostor((content := path.read_bytes())[:512]):
            raise InvalidModel(f"{name} of {self.name} {cause}")
        try:
            found = json.loads(content)
        except (ValueError, RecursionError) as error:
            raise InvalidModel(f"{name} of {self.name} is not valid JSON: {error}") from None
        if not isinstance(found, kind):
            raise InvalidModel(f"{name} of {self.name} does not hold a JSON {'object' if kind is dict else 'list'}")
        return found

    def folder(self) -> Path:
        """Where its files are: for one on the hub, those that have been fetched."""
        return Path(self.location) if (config := self.file(_CONFIG)) is None else config.parent

    def versions(self) -> list[str]:
        """Texts that change whenever the model's files do. The last stands for the files that can be read now.

        Offline, a file that has not been fetched looks absent. So what is made then holds for the fetched ones only,
        while what was made from the whole commit still holds.
        """
        if self.commit is None:
            files = {path: path.stat() for path in self._paths()}
            return [str([(path, x.st_size, x.st_mtime_ns, x.st_ctime_ns) for path, x in files.items()])]
        import huggingface_hub

        whole = f"{self.location}@{self.commit}"
        return [whole, f"{whole}{self._paths()}"] if huggingface_hub.is_offline_mode() else [whole]

    def _paths(self) -> list[Path]:
        folder = self.folder()
        paths = (path for pattern in ("*", "*/*") for path in folder.glob(pattern))
        return sorted(path for path in paths if path.is_file() and path.suffix != ".anyshape")


def _download(address: str, repository: str, name: str, revision: str | None) -> Path | None:
    """None if the file does not exist. A hub that cannot be reached is an error, since an absent file has a meaning."""
    import huggingface_hub
    from huggingface_hub import errors

    try:
        return Path(huggingface_hub.hf_hub_download(repository, name, revision=revision))
    except errors.GatedRepoError:
        raise InvalidModel(
            f"{address} is gated: accept its terms on its page on the hub, and log in with `hf auth login`"
        ) from None
    except errors.RepositoryNotFoundError:
        raise InvalidModel(
            f"{address} was not found on the hub: it does not exist, or it is private and needs `hf auth login`"
        ) from None
    except errors.RevisionNotFoundError:
        raise InvalidModel(f"{address} was not found on the hub: it has no revision '{revision}'") from None
    except Exception as error:  # Its other errors come from whichever HTTP library it uses, and share no base.
        cause = error.__cause__ or error
        status = getattr(getattr(cause, "response", None), "status_code", None)
        if status == 404 or isinstance(error, errors.RemoteEntryNotFoundError):
            return None
        if status in (401, 403) and name == _CONFIG:
            raise InvalidModel(
                f"{address} was not found on the hub, or your login may not read it (HTTP {status})"
            ) from None
        known = huggingface_hub.try_to_load_from_cache(repository, name, revision=revision) is not None
        if name != _CONFIG and (known or huggingface_hub.is_offline_mode()):
            return None
        raise InvalidModel(f"cannot fetch '{name}' for {address}: {' '.join(str(cause).split())}") from None
