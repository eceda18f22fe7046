"""Work beside the compiler's thread."""

import threading
import time

import pytest

from anyshape.support import cache, jobs


def test_work_with_one_key_is_done_once():
    done = []
    with jobs.Jobs(2):
        started = [jobs.start(lambda key=key: done.append(key), key) for key in "abab"]
        assert [job.result() for job in started] == [None] * 4
    assert sorted(done) == ["a", "b"]


def test_a_job_that_starts_another_does_not_wait_for_itself():
    with jobs.Jobs(1):
        assert jobs.start(lambda: jobs.start(lambda: 7).result()).result(timeout=60) == 7


def test_an_error_reaches_whoever_waits():
    with jobs.Jobs(), pytest.raises(ZeroDivisionError):
        jobs.start(lambda: 1 / 0).result()


def test_leaving_stops_the_running_job_and_drops_the_rest():
    running, done = threading.Event(), []

    def endless():
        running.set()
        while True:
            jobs.stop_if_abandoned()
            time.sleep(0.001)

    with jobs.Jobs(1):
        first = jobs.start(endless)
        jobs.start(lambda: done.append(1))
        running.wait()
    assert isinstance(first.exception(timeout=0), KeyboardInterrupt)
    assert not done


def test_a_file_that_two_want_at_once_is_made_once(tmp_path, monkeypatch):
    monkeypatch.setenv("ANYSHAPE_CACHE", str(tmp_path))
    made, key = [], cache.digest("code")

    def produce(path):
        made.append(path)
        time.sleep(0.1)
        path.write_bytes(b"code")

    with jobs.Jobs(2):
        wanted = [jobs.start(lambda: cache.CODE.get_once(key, produce)) for _ in range(2)]
        assert [cache.CODE.read(job.result()) for job in wanted] == [b"code", b"code"]
    assert len(made) == 1
    assert [path.name for path, _ in cache.CODE.entries()] == [key]
