"""Calls a model that is exported for C, through a process that runs `driver.c`."""

import contextlib
import subprocess
import tempfile
from pathlib import Path

import numpy as np

import anyshape
from anyshape.dtypes import DType

SOURCE = Path(__file__).with_name("driver.c")
_ERRORS = {1: anyshape.ShapeError, 2: anyshape.InvalidInput, 3: anyshape.OutOfMemory}


def _number(n):
    return np.int64(n).tobytes()


def _tensor(x):
    parts = DType.of(x.dtype).label.encode(), np.int64(x.shape).tobytes(), x.tobytes()
    return b"".join(_number(len(part)) + part for part in parts)


class Driver:
    """`command` runs the program, and `folder` holds its weights. Leaving `with` checks that it ends well."""

    def __init__(self, command, folder, *mode):
        self._complaints = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as the process)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": self._complaints}
        self._process = subprocess.Popen([*command, Path(folder, "model.weights"), *mode], **pipes)

    def __call__(self, *inputs, method=0):
        # A process that has died is reported when its answer is read.
        with contextlib.suppress(BrokenPipeError):
            self._process.stdin.write(_number(method) + b"".join(_tensor(np.asarray(x)) for x in inputs))
            self._process.stdin.flush()
        if status := self._read_number():
            raise _ERRORS[status](self._read_string().decode())
        return tuple(self._read_tensor() for _ in range(self._read_number()))

    def _read(self, count):
        data = self._process.stdout.read(count)
        assert len(data) == count, self._ending()
        return data

    def _read_number(self):
        return np.frombuffer(self._read(8), np.int64).item()

    def _read_string(self):
        return self._read(self._read_number())

    def _read_tensor(self):
        dtype, shape, data = (self._read_string() for _ in range(3))
        return np.frombuffer(data, DType.of(dtype.decode()).numpy).reshape(np.frombuffer(shape, np.int64))

    def _ending(self):
        status = self._process.wait()
        self._complaints.seek(0)
        return f"the driver ended with status {status}: {self._complaints.read().decode(errors='replace')}"

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        with self._complaints:
            self._process.communicate()
            assert failure or self._process.returncode == 0, self._ending()
