"""The kernels for bytes, bfloat16 and split floats with each extension, whether or not this machine has it."""

import shutil

import pytest

import anyshape
from anyshape.targets.cpu.machine import named
from suites.deploy.driver import Driver
from suites.deploy.other_cpus import EXTENSIONS, ModelOn, this_cpu_runs
from suites.deploy.test_c import HERE, STRICT, run
from suites.deploy.test_other_cpus import BYTE_PRODUCTS, check_exactly
from suites.deploy.test_products import check
from tests.targets.cpu import products, windows

CASES = {make.__name__: make for make in products.NARROW_CASES}
CASES |= {name: lambda name=name: windows.CASES[name] for name in ("bytes", "byte groups", "bfloat16", "large layers")}
X86 = ["x86-64-v3+avxvnni", "x86-64-v4", "x86-64-v4+avx512vnni+avx512bf16", "x86-64-v4+amx"]


@pytest.mark.parametrize("name", CASES)
def test_arm_under_qemu(name):
    case = CASES[name]()
    check(case, ModelOn("aarch64+i8mm+bf16", case.graph()))


@pytest.mark.parametrize("make", BYTE_PRODUCTS)
@pytest.mark.parametrize("host", ["aarch64", "x86-64-v2"])
def test_vnni_as_a_machine_without_avx2_runs_it(host, make):
    check_exactly(make(), "x86-64-v3+avxvnni", host=named(host))


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("target", X86)
def test_x86_natively(target, name):
    if not this_cpu_runs(named(target)):
        pytest.skip("this processor lacks it")
    case = CASES[name]()
    model = anyshape.compile(case.graph(), target=target, threads=3)
    for inputs, expected in case.runs():
        windows.assert_close(model(*inputs), expected)


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("target", [target for target in X86 if "+" in target])
def test_x86_emulated_under_the_address_sanitizer(target, name, tmp_path):
    """The sanitizer also sees what a tile reads, which it cannot through the real instructions."""
    if not this_cpu_runs(named(target.partition("+")[0])):
        pytest.skip("only the extensions are emulated, and this processor lacks the level itself")
    case, driver, runtime = CASES[name](), tmp_path / "driver", tmp_path / "anyshape.c"
    anyshape.export_c(case.graph(), tmp_path, name="model", target=target, library=False)
    for header in tmp_path.rglob("extensions.h"):
        shutil.copyfile(EXTENSIONS, header)
    runtime.write_text(runtime.read_text().replace("!as_cpu_has(*feature)", "0"))
    flags = "-O1", "-fsanitize=address", *STRICT, "-I", tmp_path
    run("gcc", *flags, HERE / "driver.c", *tmp_path.glob("*.c"), "-lm", "-o", driver)
    check(case, Driver([driver], tmp_path))
