import errno
import os
import tempfile
import types
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import pytest

from anyshape.errors import InternalError
from anyshape.support import cache


@pytest.fixture
def small(tmp_path, monkeypatch):
    monkeypatch.setenv("ANYSHAPE_CACHE", str(tmp_path))
    return cache.Cache("small", 1, grace_seconds=0)


def test_the_least_recently_used_go_first(small):
    a, b, c, d = map(cache.digest, "abcd")
    for age, key in enumerate([a, b, c]):
        os.utime(small.get(key, lambda path: path.write_bytes(bytes(300_000))), (age, age))
    assert small.find(a)
    small.get(d, lambda path: path.write_bytes(bytes(300_000)))
    assert set(os.listdir(small.folder)) == {a, c, d}


def test_the_users_own_files_are_neither_evicted_nor_cleared(small):
    theirs = [
        small.folder / name for name in ("resnet.onnx", "mine.anyshape", "partial-training/first", "bert/weights")
    ]
    for path in theirs:
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(bytes(600_000))
        for each in (path, path.parent):
            os.utime(each, (0, 0))
    ours = small.get(cache.digest("ours") + ".anyshape", lambda path: path.write_bytes(bytes(600_000)))
    assert all(path.exists() for path in theirs)
    small.clear()
    assert all(path.exists() for path in theirs)
    assert not ours.exists()


def test_what_a_killed_process_left_is_removed(small):
    folder, lock = (
        Path(tempfile.mkdtemp("", "partial-anyshape-", small.folder)),
        small.folder / f"partial-{cache.digest()}.o.lock",
    )
    lock.touch()
    for path in (folder, lock):
        os.utime(path, (0, 0))
    ours = small.get(cache.digest("ours"), lambda path: path.write_bytes(bytes(600_000)))
    assert list(small.folder.iterdir()) == [ours]


def test_a_failure_leaves_nothing(small):
    def produce(path):
        path.write_text("half")
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        small.get("key", produce)
    assert not os.listdir(small.folder)


def write_and_read(store, i):
    return store.get(str(i // 8), lambda path: path.write_bytes(b"x" * 10_000)).read_bytes()


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("executor", [ThreadPoolExecutor, ProcessPoolExecutor])
def test_racing_writers_never_show_a_partial_file(small, executor):
    with executor(4) as pool:
        assert set(pool.map(write_and_read, [small] * 400, range(400))) == {b"x" * 10_000}


@pytest.mark.parametrize("damaged", [b"", b"goo", b"evil!!!!"])
def test_damaged_code_is_made_again(small, damaged):
    cache.CODE.get("key", lambda path: path.write_text("good")).write_bytes(damaged)
    assert cache.CODE.read(cache.CODE.get("key", lambda path: path.write_text("again"))) == b"again"


def test_a_home_that_cannot_be_written_is_no_obstacle(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("ANYSHAPE_CACHE", str(tmp_path / "file" / "cache"))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    made = cache.CODE.get("key", lambda path: path.write_text("kept"))
    assert cache.CODE.read(made) == b"kept"
    assert made.is_relative_to(tmp_path)


def read_only(*_, **__):
    raise OSError(errno.EROFS, os.strerror(errno.EROFS))


@pytest.mark.parametrize("has_temporary_folder", [True, False])
def test_a_cache_that_was_filled_is_read_when_it_cannot_be_written(small, tmp_path, monkeypatch, has_temporary_folder):
    filled = small.get("old", lambda path: path.write_text("old"))
    cache._writable.cache_clear()
    monkeypatch.setattr("tempfile.TemporaryFile", read_only)
    monkeypatch.setattr("os.utime", read_only)
    monkeypatch.setattr("tempfile.gettempdir", (lambda: str(tmp_path)) if has_temporary_folder else read_only)
    assert small.find("old") == filled
    if has_temporary_folder:
        assert small.get("new", lambda path: path.write_text("new")).parent != filled.parent
        assert small.find("new")
    else:
        with pytest.raises(cache.CannotStore, match="Read-only file system; set ANYSHAPE_CACHE"):
            small.get("new", read_only)


@pytest.mark.parametrize(
    ("error", "free", "raised"),
    [
        (OSError(errno.ENOSPC, ""), 1 << 30, cache.CannotStore),
        (OSError(errno.EDQUOT, ""), 1 << 30, cache.CannotStore),
        (InternalError("the linker crashed"), 0, cache.CannotStore),
        (InternalError("the linker crashed"), 1 << 30, InternalError),
    ],
)
def test_a_full_disk_is_named(small, monkeypatch, error, free, raised):
    def produce(path):
        raise error

    monkeypatch.setattr("shutil.disk_usage", lambda _: types.SimpleNamespace(free=free))
    with pytest.raises(raised, match="is full" if raised is cache.CannotStore else "linker"):
        small.get("key", produce)


def test_a_file_that_another_process_made_and_has_open_is_used(small, monkeypatch):
    def as_on_windows(source, target):
        raise PermissionError(errno.EACCES, "")

    small.put("key", lambda path: path.write_text("theirs"))
    monkeypatch.setattr("pathlib.Path.replace", as_on_windows)
    assert small.put("key", lambda path: path.write_text("ours")).read_text() == "theirs"
