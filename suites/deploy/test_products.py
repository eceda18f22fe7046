"""Routines and generated kernels where `make test` cannot reach: other instruction sets, and sanitizers."""

import pytest

import anyshape
from suites.deploy.driver import Driver
from suites.deploy.other_cpus import ModelOn
from suites.deploy.test_c import HERE, check_calls, run
from tests.compiled import agree
from tests.targets.cpu import products, test_kernels, windows
from tests.targets.cpu.attending import attending

CASES = [*products.CASES, attending]
CASES += [pytest.param(lambda case=case: case, id=name) for name, case in windows.CASES.items()]


def check(case, model):
    calls, outputs = zip(*case.runs(), strict=True)
    expected = iter(outputs)
    with model:
        check_calls(model, lambda *inputs: next(expected), calls)


@pytest.mark.parametrize("target", ["aarch64", "aarch64+dotprod"])
@pytest.mark.parametrize("make", CASES)
def test_aarch64_under_qemu(make, target):
    case = make()
    check(case, ModelOn(target, case.graph()))


@pytest.mark.parametrize(("make", "name"), test_kernels.CASES)
def test_generated_kernels_under_qemu(make, name):
    graph, calls = make(name)
    with ModelOn("aarch64", graph) as model:
        for inputs in calls:
            agree(model, graph, inputs, exactly=make is test_kernels.every_cast)


@pytest.mark.parametrize("target", ["x86-64", "x86-64-v2"])
@pytest.mark.parametrize("make", CASES)
def test_older_x86_under_the_address_sanitizer(make, target, tmp_path):
    case, driver = make(), tmp_path / "driver"
    anyshape.export_c(case.graph(), tmp_path, name="model", target=target, library=False)
    sources = HERE / "driver.c", *tmp_path.glob("*.c")
    run("gcc", "-O1", "-fsanitize=address", "-I", tmp_path, *sources, "-lm", "-o", driver)
    check(case, Driver([driver], tmp_path))
