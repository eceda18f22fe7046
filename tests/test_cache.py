import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from anyshape import cache


@pytest.fixture
def small(tmp_path, monkeypatch):
    monkeypatch.setenv("ANYSHAPE_CACHE", str(tmp_path))
    return cache.Cache("small", 1, grace_seconds=0)


def test_the_least_recently_used_go_first(small):
    for age, key in enumerate("abc"):
        os.utime(small.get(key, lambda path: path.write_bytes(bytes(300_000))), (age, age))
    assert small.find("a")
    small.get("d", lambda path: path.write_bytes(bytes(300_000)))
    assert sorted(os.listdir(small.folder)) == ["a", "c", "d"]


def test_a_failure_leaves_nothing(small):
    def produce(path):
        path.write_text("half")
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        small.get("key", produce)
    assert not os.listdir(small.folder)


def test_racing_writers_never_show_a_partial_file(small):
    def read(i):
        return small.get(str(i // 8), lambda path: path.write_bytes(b"x" * 10_000)).read_bytes()

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(read, range(400))) == {b"x" * 10_000}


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
