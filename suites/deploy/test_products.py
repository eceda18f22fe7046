"""The matrix, attention and window routines where `make test` cannot reach: other instruction sets, and sanitizers."""

import pytest

import anyshape
from suites.deploy.test_c import HERE, ZIG, check_driver, run
from tests.targets.cpu import products, windows
from tests.targets.cpu.attending import attending

CASES = [*products.CASES, attending]
CASES += [pytest.param(lambda case=case: case, id=name) for name, case in windows.CASES.items()]


def check(case, command, folder):
    calls, outputs = zip(*case.runs(), strict=True)
    expected = iter(outputs)
    check_driver(command, folder, lambda *inputs: next(expected), calls)


@pytest.mark.parametrize(("target", "cpu"), [("aarch64-linux", "cortex-a53"), ("aarch64-linux+dotprod", "neoverse-n1")])
@pytest.mark.parametrize("make", CASES)
def test_aarch64_under_qemu(make, target, cpu, tmp_path):
    case, driver = make(), tmp_path / "driver"
    anyshape.export_c(case.graph(), tmp_path, name="model", target=target)
    sources = HERE / "driver.c", tmp_path / "libmodel.so"
    run(*ZIG, "cc", "-target", "aarch64-linux-gnu", "-O1", "-I", tmp_path, *sources, "-o", driver)
    qemu = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", "-E", f"LD_LIBRARY_PATH={tmp_path}", "-cpu", cpu]
    check(case, [*qemu, driver], tmp_path)


@pytest.mark.parametrize("target", ["x86-64", "x86-64-v2"])
@pytest.mark.parametrize("make", CASES)
def test_older_x86_under_the_address_sanitizer(make, target, tmp_path):
    case, driver = make(), tmp_path / "driver"
    anyshape.export_c(case.graph(), tmp_path, name="model", target=target, library=False)
    sources = HERE / "driver.c", *tmp_path.glob("*.c")
    run("gcc", "-O1", "-fsanitize=address", "-I", tmp_path, *sources, "-lm", "-o", driver)
    check(case, [driver], tmp_path)
