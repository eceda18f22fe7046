"""`OrtValue` and `IOBinding`, which on the CPU are NumPy arrays and a record of them."""

from __future__ import annotations

import copy
import ctypes
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from anyshape.adapters.ort import dlpack
from anyshape.dtypes import DType
from anyshape.errors import InvalidInput, Unsupported

_ONNX_NAMES = {"float32": "float", "float64": "double"}
_PYTHON_NAMES = {str: "string", int: "int64", float: "float", type(None): "undefined"}


def _on_cpu(device_type: str) -> None:
    if device_type != "cpu":
        raise Unsupported(f"anyshape has no device '{device_type}'; it runs on the CPU")


def _dtype(element_type: Any) -> np.dtype[Any]:
    if not isinstance(element_type, int):
        return np.dtype(element_type)
    from onnx.helper import tensor_dtype_to_np_dtype

    return tensor_dtype_to_np_dtype(element_type)


def _array_at(address: int, element_type: Any, shape: Sequence[int]) -> NDArray[Any]:
    dtype = _dtype(element_type)
    if dtype.hasobject or DType.of(dtype).bits in range(2, 8):
        raise Unsupported(f"a buffer cannot be bound as {'strings' if dtype.hasobject else dtype}; bind an array")
    memory = (ctypes.c_char * (math.prod(shape) * dtype.itemsize)).from_address(address)
    return np.ndarray(tuple(shape), dtype, memoryview(memory))


def _spelt(value: Any) -> str:
    """The type of an array, a list, a dict or one of a dict's keys or values, as ONNX Runtime spells it."""
    if isinstance(value, list):
        return f"seq({_spelt(value[0]) if value else 'tensor(undefined)'})"
    if isinstance(value, dict):
        key, held = next(iter(value.items()), (None, None))
        return f"map({_PYTHON_NAMES[type(key)]},tensor({_PYTHON_NAMES[type(held)]}))"
    if value is None:
        return "optional(tensor(undefined))"
    name = "string" if value.dtype.kind in "OSUT" else value.dtype.name.replace("_", "")
    return f"tensor({_ONNX_NAMES.get(name, name)})"


class OrtValue:
    """It holds whatever `run` takes or gives, which is nearly always an array."""

    def __init__(self, array: Any) -> None:
        self._array = array

    @property
    def _ortvalue(self) -> OrtValue:
        """ONNX Runtime's native object, which libraries reach for. It is private there too."""
        return self

    @staticmethod
    def from_dlpack(data: Any, /, is_bool_tensor: bool = False) -> OrtValue:
        array = dlpack.to_array(data)
        return OrtValue(array.view(bool) if is_bool_tensor else array)

    def to_dlpack(self) -> object:
        """As in ONNX Runtime, bool is given as uint8 here, though not by `__dlpack__`."""
        return dlpack.to_capsule(self._array.view(np.uint8) if self._array.dtype == bool else self._array)

    def __dlpack__(self, **protocol: Any) -> object:
        return dlpack.to_capsule(self._array, **protocol)

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.CPU

    @staticmethod
    def ortvalue_from_numpy_with_onnx_type(data: NDArray[Any], /, onnx_element_type: int) -> OrtValue:
        dtype = _dtype(onnx_element_type)
        if dtype.itemsize != data.itemsize or DType.of(dtype).bits in range(2, 8):
            raise Unsupported(f"an array of {data.dtype} cannot be taken as one of {dtype}")
        return OrtValue(np.asarray(data, order="C").view(dtype))

    @staticmethod
    def ortvalue_from_numpy(array: NDArray[Any], device_type: str = "cpu", device_id: int = 0) -> OrtValue:
        _on_cpu(device_type)
        return OrtValue(np.asarray(array, order="C"))

    @staticmethod
    def ortvalue_from_shape_and_type(
        shape: Sequence[int], element_type: Any, device_type: str = "cpu", device_id: int = 0
    ) -> OrtValue:
        _on_cpu(device_type)
        return OrtValue(np.zeros(shape, _dtype(element_type)))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self._array, dtype, copy=copy)

    def numpy(self) -> NDArray[Any]:
        return self._array

    def shape(self) -> list[int]:
        return list(self._array.shape)

    def data_ptr(self) -> int:
        return self._array.ctypes.data

    def data_type(self) -> str:
        return _spelt(self._array)

    def element_type(self) -> int:
        from onnx.helper import np_dtype_to_tensor_dtype

        return int(np_dtype_to_tensor_dtype(self._array.dtype))

    def tensor_size_in_bytes(self) -> int:
        return self._array.nbytes

    def device_name(self) -> str:
        return "cpu"

    def is_tensor(self) -> bool:
        return isinstance(self._array, np.ndarray)

    def is_tensor_sequence(self) -> bool:
        return self.data_type().startswith("seq(tensor")

    def is_sparse_tensor(self) -> bool:
        return False

    def has_value(self) -> bool:
        return self._array is not None

    def update_inplace(self, data: NDArray[Any] | OrtValue) -> None:
        """The shapes may differ, so long as the sizes agree."""
        array = np.asarray(data)
        if array.size != self._array.size:
            raise InvalidInput(f"a value of {self._array.size} elements cannot be updated with {array.size}")
        self._array[...] = array.reshape(self._array.shape)


class IOBinding:
    def __init__(self, session: object) -> None:
        self._inputs: dict[str, Any] = {}
        self._destinations: dict[str, NDArray[Any] | None] = {}
        self._results: list[NDArray[Any]] = []

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        self._inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._inputs[name] = ortvalue.numpy()

    def bind_input(
        self, name: str, device_type: str, device_id: int, element_type: Any, shape: Sequence[int], buffer_ptr: int
    ) -> None:
        _on_cpu(device_type)
        self._inputs[name] = _array_at(buffer_ptr, element_type, shape)

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        _on_cpu(device_type)
        if buffer_ptr is None:
            self._destinations[name] = None
        elif element_type is None or shape is None:
            raise ValueError(f"the buffer for output '{name}' needs an element_type and a shape")
        else:
            self._destinations[name] = _array_at(buffer_ptr, element_type, shape)

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._destinations[name] = ortvalue.numpy()

    def run(self, run: Callable[[list[str], dict[str, Any]], list[Any]]) -> None:
        if not self._destinations:
            raise InvalidInput("no output is bound")
        results = run(list(self._destinations), self._inputs)
        for (name, destination), result in zip(self._destinations.items(), results, strict=True):
            if destination is not None and not isinstance(result, np.ndarray):
                raise InvalidInput(f"output '{name}' is not a tensor, so it cannot be bound to a buffer")
            if destination is not None and (destination.dtype, destination.shape) != (result.dtype, result.shape):
                raise InvalidInput(
                    f"output '{name}' is {result.dtype}{list(result.shape)}, "
                    f"but it is bound to {destination.dtype}{list(destination.shape)}"
                )
        for i, destination in enumerate(self._destinations.values()):
            if destination is not None:
                destination[...] = results[i]
                results[i] = destination
        self._results = results

    def get_outputs(self) -> list[OrtValue]:
        return list(map(OrtValue, self._results))

    get_outputs_as_ortvaluevector = get_outputs

    def copy_outputs_to_cpu(self) -> list[NDArray[Any]]:
        return copy.deepcopy(self._results)

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._destinations.clear()
        self._results = []

    def synchronize_inputs(self) -> None:
        """A run on the CPU is over when it returns."""

    synchronize_outputs = synchronize_inputs
