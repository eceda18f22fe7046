"""A little of Arm and of VNNI, on any machine. `make test` runs it, and it never skips."""

import pytest

from anyshape.frontends.onnx import load
from anyshape.targets.cpu.machine import named
from suites.deploy.other_cpus import ModelOn, this_cpu_runs
from suites.deploy.test_c import network  # noqa: F401 (a fixture)
from tests.cases.replay import assert_same
from tests.compiled import agree
from tests.targets.cpu import products

BYTE_PRODUCTS = [products.byte_weights, products.rounded_activations]
TARGETS = ["aarch64+i8mm+bf16", "x86-64-v3+avxvnni"]
if this_cpu_runs(named("x86-64-v4+avx512vnni")):
    TARGETS.append("x86-64-v4+avx512vnni")


def check_exactly(case, target, **options):
    with ModelOn(target, case.graph(), **options) as model:
        for inputs, expected in case.runs():
            assert_same(model(*inputs), expected, rtol=0, atol=0)


def test_each_family_of_routines_on_arm(network):  # noqa: F811
    proto, calls = network
    with ModelOn("aarch64+i8mm+bf16", proto) as model:
        for inputs in calls:
            agree(model, load(proto), inputs)


@pytest.mark.parametrize("make", BYTE_PRODUCTS)
@pytest.mark.parametrize("target", TARGETS)
def test_products_of_bytes_are_exact(target, make):
    check_exactly(make(), target)


def test_a_missing_emulator_is_named(network, monkeypatch):  # noqa: F811
    monkeypatch.setenv("PATH", "")
    with pytest.raises(RuntimeError, match="apt-get install qemu-user"):
        ModelOn("aarch64", network[0])
