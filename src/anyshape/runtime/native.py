"""Loading an artifact's native libraries, and the functions of the C runtime."""

from __future__ import annotations

import _ctypes
import contextlib
import ctypes
import functools
import os
from ctypes import c_char_p, c_int, c_int64, c_void_p, py_object
from typing import Any

import numpy as np

from anyshape.errors import AnyshapeError, InvalidInput, OutOfMemory, ShapeError, Unsupported
from anyshape.support.files import remove_abandoned

_WINDOWS = os.name == "nt"
_COPY_PREFIX = "anyshape-code-"
_PYTHON_FUNCTIONS = (
    *("PyTuple_Size", "PyTuple_GetItem", "PyTuple_New", "PyTuple_SetItem", "Py_IncRef", "Py_DecRef"),
    *("PyEval_SaveThread", "PyEval_RestoreThread", "PyErr_CheckSignals", "PyErr_Format"),
    *("PyCapsule_New", "PyCapsule_GetPointer", "PyLong_AsVoidPtr", "PyCFunction_NewEx"),
)
_NUMPY_FUNCTIONS = {"PyArray_NewFromDescr": 94, "PyArray_SetBaseObject": 282}
"""Their places in NumPy's table of functions, which its ABI fixes."""


class Handle(ctypes.Structure):
    """The `handle` of `python.c`."""

    _fields_ = (("program", c_void_p), ("weights", c_void_p), ("threads", c_int), ("dtypes", c_void_p))


def open_library(code: bytes | memoryview) -> ctypes.PyDLL:
    """Loads a shared library from memory."""
    with contextlib.suppress(AttributeError, OSError), open(os.memfd_create("anyshape"), "wb") as file:
        file.write(code)
        file.flush()
        # The loader takes a path that it has seen before for the same library, and descriptors are reused. So each
        # load spells the path differently, with its file's inode number in binary.
        detour = f"{os.fstat(file.fileno()).st_ino:b}".replace("0", "/").replace("1", "./")
        return ctypes.PyDLL(f"/proc/self/fd/{detour}{file.fileno()}")
    try:
        return _open_from_disk(code)
    except OSError as error:
        raise AnyshapeError(f"cannot load compiled code: {error}") from None


def _open_from_disk(code: bytes | memoryview) -> ctypes.PyDLL:
    """Windows cannot delete a library that is loaded. There it goes when it is closed, or with a later process."""
    import glob
    import tempfile

    remove_abandoned(os.path.join(glob.escape(tempfile.gettempdir()), f"{_COPY_PREFIX}*.dll"))
    descriptor, path = tempfile.mkstemp(".dll" if _WINDOWS else ".so", _COPY_PREFIX)
    library = None
    try:
        with open(descriptor, "wb") as file:
            file.write(code)
        library = ctypes.PyDLL(path)
        return library
    finally:
        if library is None or not _WINDOWS:
            os.unlink(path)


def close_library(library: ctypes.PyDLL) -> None:
    getattr(_ctypes, "FreeLibrary" if _WINDOWS else "dlclose")(library._handle)
    if _WINDOWS:
        with contextlib.suppress(OSError):
            os.unlink(library._name)


class Runtime:
    """The thread pool, the block cache and the call path that all models share. It is never unloaded."""

    def __init__(self, code: bytes) -> None:
        self._library = open_library(code)
        self.default_threads = self._function("as_default_threads", c_int)
        self.trim = self._function("as_memory_trim", c_int64)
        self.session_create = self._function("as_session_create", c_void_p, c_void_p)
        self.session_destroy = self._function("as_session_destroy", None, c_void_p)
        self.session_reset = self._function("as_session_reset", None, c_void_p, c_int)
        self.session_write = self._function("as_session_write", c_int, c_void_p, c_int, c_void_p, c_void_p)
        self.session_read = self._function("as_session_read", c_void_p, c_void_p, c_void_p, c_int, c_void_p)
        self._cpu_has = self._function("as_cpu_has", c_int, c_char_p)
        self.call = self._bind_python()

    @functools.cached_property
    def session_join(self) -> Any:
        return self._newer_function("as_session_join", c_void_p, c_void_p, c_void_p)

    @functools.cached_property
    def session_edit(self) -> Any:
        return self._newer_function("as_session_edit", c_void_p, c_void_p, c_void_p, c_int, c_void_p)

    @functools.cached_property
    def session_cut(self) -> Any:
        return self._newer_function("as_session_cut", None, c_void_p, c_int, c_int64, c_int64)

    def _newer_function(self, name: str, result: Any, *arguments: Any) -> Any:
        if not hasattr(self._library, name):
            raise Unsupported("the model is from a release whose sessions cannot do this; compile it again")
        return self._function(name, result, *arguments)

    def _function(self, name: str, result: Any, *arguments: Any) -> Any:
        function = self._library[name]
        function.restype, function.argtypes = result, arguments
        return function

    def _bind_python(self) -> Any:
        """Fills in the `python_api` of `python.c`, and gives its function that calls a model."""
        open_capsule = ctypes.PYFUNCTYPE(ctypes.POINTER(c_void_p), py_object, c_char_p)
        numpy_table = open_capsule(("PyCapsule_GetPointer", ctypes.pythonapi))(
            np._core._multiarray_umath._ARRAY_API,  # type: ignore[attr-defined]
            None,
        )
        words = [
            object.__basicsize__,
            *map(id, (np.ndarray, None, None, ShapeError, InvalidInput, OutOfMemory)),
            *(ctypes.cast(ctypes.pythonapi[name], c_void_p).value for name in _PYTHON_FUNCTIONS),
            *(numpy_table[index] for index in _NUMPY_FUNCTIONS.values()),
            # An older artifact's runtime reads only the words above, so a new one goes last.
            ctypes.cast(ctypes.pythonapi.PyObject_CallNoArgs, c_void_p).value,
        ]
        return self._function("as_python_bind", py_object, c_void_p)((c_void_p * len(words))(*words))

    def cpu_has(self, feature: str) -> bool:
        return bool(self._cpu_has(feature.encode()))


_runtimes: dict[bytes, Runtime] = {}


def runtime(code: bytes) -> Runtime:
    """The loaded form of an artifact's runtime library. Artifacts from one release hold the same one."""
    # Of threads that race, all get the first. A lock could be left held by a fork.
    return _runtimes.get(code) or _runtimes.setdefault(code, Runtime(code))
