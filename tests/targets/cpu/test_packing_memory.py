"""Compiling takes at most 2.5 times the largest matrix, beyond the model itself."""

import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

from anyshape.compilation import Compilation, Options
from anyshape.formats.artifact import WeightPool
from tests.fast_paths.table import TARGET, onnx_model

BLOCK = np.random.default_rng(0).normal(0, 30, (512, 1000)).clip(-127, 127)


@pytest.mark.parametrize(
    ("given", "nodes", "dtype", "quantize"),
    [
        ("float", "y = MatMul(x, w)", np.float32, None),
        ("float", "y = MatMul(x, w)", np.float32, "int8"),
        ("float", "f = DequantizeLinear(w, step) y = MatMul(x, f)", np.int8, None),
        ("uint8", "y = MatMulInteger(x, w)", np.int8, None),
    ],
)
def test_the_peak_of_one_matrix_with_its_packed_form(given, nodes, dtype, quantize):
    weights = np.tile(BLOCK.astype(dtype), 16 // np.dtype(dtype).itemsize)
    source = onnx_model(f"{given}[n,512] x", nodes, w=weights, step=0.01).SerializeToString()

    def pack():
        with Compilation(source, Options(quantize=quantize)) as compilation:
            return WeightPool().add(compilation.emit(compilation.optimize(), TARGET).weights())

    assert pack().listed_bytes >= weights.size  # Whatever it imports is now loaded.
    tracemalloc.start()
    try:
        pack()
        assert tracemalloc.get_traced_memory()[1] <= 2.5 * weights.nbytes
    finally:
        tracemalloc.stop()


GROWTH = """
import re, sys, anyshape

def kilobytes(name):
    return int(re.search(name + r":\\s*(\\d+)", open("/proc/self/status").read())[1])

small, large, quantize = sys.argv[1:]
anyshape.compile(small, quantize=quantize or None)
open("/proc/self/clear_refs", "w").write("5")
before = kilobytes("VmRSS")
anyshape.compile(large, quantize=quantize or None)
print(1024 * (kilobytes("VmHWM") - before))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
@pytest.mark.parametrize(("dtype", "quantize"), [(np.float32, ""), (np.float32, "bf16"), (np.int8, "")])
@pytest.mark.footprint
def test_the_resident_peak_of_a_whole_model(dtype, quantize, tmp_path):
    def saved(name, matrix, count):
        widen = "f{0} = DequantizeLinear(w{0}, step)" if dtype is np.int8 else "f{0} = Identity(w{0})"
        nodes = " ".join(f"{widen.format(n)} y{n} = MatMul(x, f{n})" for n in range(count))
        nodes += f" y = Sum({', '.join(f'y{n}' for n in range(count))})"
        weights = {f"w{n}": np.roll(matrix, n, 0) for n in range(count)}
        (tmp_path / name).write_bytes(onnx_model("float[n,512] x", nodes, step=0.01, **weights).SerializeToString())
        return tmp_path / name

    matrix = np.tile(BLOCK.astype(dtype), 24 // np.dtype(dtype).itemsize)
    small, large = saved("small.onnx", matrix[:, :1000], 1), saved("large.onnx", matrix, 12)
    growth = int(subprocess.check_output([sys.executable, "-c", GROWTH, small, large, quantize]))
    assert matrix.nbytes < growth <= large.stat().st_size + 2.5 * matrix.nbytes
