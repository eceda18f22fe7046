"""Routines and generated kernels where `make test` cannot reach: other instruction sets, and sanitizers."""

import numpy as np
import pytest

import anyshape
from suites.deploy.test_c import ARM_CORES, HERE, check_driver, drive, emulated, read_result, run
from tests.compiled import agree
from tests.targets.cpu import products, test_kernels, windows
from tests.targets.cpu.attending import attending

CASES = [*products.CASES, attending]
CASES += [pytest.param(lambda case=case: case, id=name) for name, case in windows.CASES.items()]


def check(case, command, folder):
    calls, outputs = zip(*case.runs(), strict=True)
    expected = iter(outputs)
    check_driver(command, folder, lambda *inputs: next(expected), calls)


@pytest.mark.parametrize("target", ARM_CORES)
@pytest.mark.parametrize("make", CASES)
def test_aarch64_under_qemu(make, target, tmp_path):
    case = make()
    check(case, emulated(case.graph(), target, tmp_path), tmp_path)


@pytest.mark.parametrize(("make", "name"), test_kernels.CASES)
def test_generated_kernels_under_qemu(make, name, tmp_path):
    graph, calls = make(name)
    command = emulated(graph, "aarch64-linux", tmp_path)

    def model(*inputs):
        printed, read = drive(command, tmp_path, [inputs])
        if read(np.int64):
            raise anyshape.ShapeError(printed)
        return [read_result(read, x.dtype.numpy) for _, x in graph.outputs]

    for inputs in calls:
        agree(model, graph, inputs, exactly=make is test_kernels.every_cast)


@pytest.mark.parametrize("target", ["x86-64", "x86-64-v2"])
@pytest.mark.parametrize("make", CASES)
def test_older_x86_under_the_address_sanitizer(make, target, tmp_path):
    case, driver = make(), tmp_path / "driver"
    anyshape.export_c(case.graph(), tmp_path, name="model", target=target, library=False)
    sources = HERE / "driver.c", *tmp_path.glob("*.c")
    run("gcc", "-O1", "-fsanitize=address", "-I", tmp_path, *sources, "-lm", "-o", driver)
    check(case, [driver], tmp_path)
