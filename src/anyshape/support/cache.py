"""Files that are kept between runs under the hash of what they were made from, up to a total size."""

from __future__ import annotations

import atexit
import contextlib
import errno
import functools
import hashlib
import os
import re
import shutil
import tempfile
import time
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from anyshape.errors import AnyshapeError, InternalError
from anyshape.support import jobs

_MEGABYTE = 1 << 20
_NO_ROOM = _MEGABYTE
_POLL_SECONDS, _LOCK_POLLS = 0.02, 1000
# ANYSHAPE_CACHE may name a folder with a `models` or a `code` of the user's own, so no other name is ever removed.
_OUR_NAMES = re.compile(r"(partial-)?[0-9a-f]{40}(\.\w+)*|partial-anyshape-\w+|zig")


def digest(*parts: str | bytes) -> str:
    hashed = hashlib.sha256()
    for part in parts:
        data = part.encode(errors="surrogatepass") if isinstance(part, str) else part
        hashed.update(b"%d:" % len(data))
        hashed.update(data)
    return hashed.hexdigest()[:40]


@functools.cache
def release() -> str:
    """A hash of this package, which tells apart working copies as well as versions."""
    package = Path(__file__).parents[1]
    files = (
        Path(folder, name)
        for folder, _, names in os.walk(package)
        for name in names
        if name.endswith((".py", ".c", ".h"))
    )
    return digest(*(path.read_bytes() for path in sorted(files)))


def _seal(data: bytes) -> bytes:
    return zlib.crc32(data, 1).to_bytes(4, "little")


def root() -> Path:
    """ANYSHAPE_CACHE, or the user's cache folder."""
    return Path(os.environ.get("ANYSHAPE_CACHE") or platformdirs.user_cache_dir("anyshape")).absolute()


@functools.cache
def _writable(preferred: Path) -> Path:
    """This folder, or a private temporary one in its place if it cannot be written."""
    with contextlib.suppress(OSError):
        os.makedirs(preferred, exist_ok=True)
        tempfile.TemporaryFile(dir=preferred).close()
        return preferred
    with contextlib.suppress(OSError, AttributeError):
        spare = Path(tempfile.gettempdir(), f"anyshape-cache-{os.getuid()}")
        spare.mkdir(mode=0o700, exist_ok=True)
        # It will hold code that we run, so nobody else may have made it.
        if (status := spare.lstat()).st_uid == os.getuid() and not status.st_mode & 0o077:
            return spare / preferred.name
    try:
        private = tempfile.mkdtemp(prefix="anyshape-cache-")
    except OSError:
        return preferred  # What it holds can still be read.
    atexit.register(shutil.rmtree, private, ignore_errors=True)
    return Path(private)


class CannotStore(AnyshapeError):
    """The cache's disk is full, or there is nowhere to write."""


@contextlib.contextmanager
def _explaining_failures(folder: Path) -> Iterator[None]:
    """A program that runs out of room can fail in any way, so a fault counts as a full disk if the disk is full."""
    advice = "set ANYSHAPE_CACHE to another folder"
    try:
        yield
    except (OSError, InternalError) as error:
        code = error.errno if isinstance(error, OSError) else None
        if code in (errno.EROFS, errno.EACCES):
            raise CannotStore(f"cannot write to the cache in {folder}: {os.strerror(code)}; {advice}") from None
        if code in (errno.ENOSPC, errno.EDQUOT) or (folder.is_dir() and shutil.disk_usage(folder).free < _NO_ROOM):
            raise CannotStore(f"the disk that holds {folder} is full; {advice}") from None
        raise


@contextlib.contextmanager
def _alone(lock: Path) -> Iterator[None]:
    """The lock only saves work, so this goes on without it where it cannot be had, or is held for too long."""
    with contextlib.ExitStack() as held:
        with contextlib.suppress(OSError, ImportError):
            import fcntl

            file = held.enter_context(lock.open("ab"))
            for _ in range(_LOCK_POLLS):
                with contextlib.suppress(BlockingIOError):
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    held.callback(fcntl.flock, file, fcntl.LOCK_UN)
                    held.callback(lock.unlink, missing_ok=True)
                    break
                jobs.stop_if_abandoned()
                time.sleep(_POLL_SECONDS)
        yield


def _remove(path: Path) -> None:
    with contextlib.suppress(OSError):
        if path.is_dir():
            shutil.rmtree(path, ignore_errors=True)
        else:
            path.unlink()


@dataclass(frozen=True)
class Cache:
    """One folder of the cache. The environment variable ANYSHAPE_<NAME>_CACHE_MB overrides its limit.

    A key is a `digest`, with any suffix.
    Another process may be about to open a file that it has just looked up, so one used within `grace_seconds` stays.
    Each file of a `sealed` cache ends with a checksum, so that one which is damaged counts as missing.
    """

    name: str
    default_megabytes: int
    grace_seconds: float
    sealed: bool = False

    @property
    def folder(self) -> Path:
        """Where new files go."""
        return _writable(root() / self.name)

    @property
    def limit(self) -> int:
        setting = os.environ.get(f"ANYSHAPE_{self.name.upper()}_CACHE_MB", "")
        return (int(setting) if setting.isdecimal() else self.default_megabytes) * _MEGABYTE

    def find(self, key: str) -> Path | None:
        """A cache that was filled ahead of time is read even where it cannot be written."""
        for folder in dict.fromkeys([self.folder, root() / self.name]):
            path = folder / key
            with contextlib.suppress(OSError), path.open("rb") as file:
                if not self.sealed or _seal((data := file.read())[:-4]) == data[-4:]:
                    with contextlib.suppress(OSError):
                        os.utime(path)
                    return path
        return None

    def get(self, key: str, produce: Callable[[Path], object]) -> Path:
        """The file for this key, which is made if there is none."""
        return self.find(key) or self.put(key, produce)

    def get_once(self, key: str, produce: Callable[[Path], object]) -> Path:
        """As `get`, but while another process is making the same file, it waits for that one."""
        if found := self.find(key):
            return found
        with _alone(self.folder / f"partial-{key}.lock"):
            return self.get(key, produce)

    def put(self, key: str, produce: Callable[[Path], object]) -> Path:
        """Makes the file for this key. `produce` writes and closes it, in a folder where it may leave other files."""
        folder = self.folder
        with _explaining_failures(folder):
            folder.mkdir(parents=True, exist_ok=True)
            scratch = tempfile.TemporaryDirectory(prefix="partial-anyshape-", dir=folder, ignore_cleanup_errors=True)
        with scratch, _explaining_failures(folder):
            made = Path(scratch.name, key)
            produce(made)
            if self.sealed:
                made.write_bytes((data := made.read_bytes()) + _seal(data))
            size = made.stat().st_size
            try:
                made.replace(folder / key)
            except PermissionError:
                # Windows cannot replace a file that is open. Whoever made that one made it from the same key.
                if not self.find(key):
                    raise
        # Listing the folder costs more than making a small file, so it is done about once for each 1% of the limit.
        if int(digest(key), 16) % (self.limit // 100 + 1) < size:
            self._evict(key)
        return folder / key

    def read(self, path: Path) -> bytes:
        """A file's content, as it was produced."""
        return path.read_bytes()[: -4 if self.sealed else None]

    def entries(self) -> Iterator[tuple[Path, os.stat_result]]:
        for path in self.folder.glob("*"):
            if _OUR_NAMES.fullmatch(path.name):
                with contextlib.suppress(OSError):
                    yield path, path.stat()

    def _evict(self, spared: str) -> None:
        """Removes the files least recently used beyond the limit, and what killed processes left."""
        total, limit, now = 0, self.limit, time.time()
        for path, status in sorted(self.entries(), key=lambda entry: -entry[1].st_mtime):
            total += status.st_size
            if path.name.startswith("partial-"):
                if now - status.st_mtime > 24 * 3600:
                    _remove(path)
            elif total > limit and path.name != spared and now - status.st_mtime > self.grace_seconds:
                with contextlib.suppress(OSError):
                    path.unlink()

    def clear(self) -> None:
        for path, _ in self.entries():
            _remove(path)


CODE = Cache("code", 512, grace_seconds=600, sealed=True)
MODELS = Cache("models", 8192, grace_seconds=0)
