"""Targets, methods and tied layers read one copy of a weight."""

import ml_dtypes
import numpy as np
import pytest

import anyshape
from anyshape import builder as b
from anyshape.compilation import Compilation, Options
from anyshape.formats.artifact import Artifact, WeightPool
from anyshape.runtime.model import Model
from anyshape.targets.cpu import discovery
from tests.fast_paths.table import TARGET, normal, onnx_model
from tests.graphs import trace

RNG = np.random.default_rng(0)


def whole_numbers(*shape, dtype=np.float32, most=8):
    """Sums of their products are exact. Above 2048, only float32 holds them."""
    return RNG.integers(-most, most, shape).astype(dtype)


def stored_bytes(model):
    return model._artifact.method(None)["variants"][0]["weights"]["size"]


@pytest.mark.skipif("avx2" not in discovery.host().features, reason="needs AVX2")
def test_narrower_targets_read_the_panels_of_the_widest():
    weights = [whole_numbers(530, columns, most=most) for columns in (64, 83, 208) for most in (8, 3000)]
    weights.append(whole_numbers(2, 530, 100, most=3000))
    graph = trace(lambda x: [b.matmul(x, b.constant(each)) for each in weights], "float32[m,530]")
    model = anyshape.compile(graph, target="x86-64-v2,x86-64-v3,host")
    variants = model._artifact.method(None)["variants"]
    assert stored_bytes(model) < variants[0]["weights_bytes"] + 4096
    for lowest in range(1, len(variants)):
        artifact = Artifact(model._artifact.memory, "the model")
        del artifact.method(None)["variants"][:lowest]
        narrower = Model(artifact, threads=3)
        assert narrower.target == variants[lowest]["target"]
        for rows in (0, 1, 2, 7, 19, 130):
            x = whole_numbers(rows, 530)
            for got, each in zip(narrower(x), weights, strict=True):
                np.testing.assert_array_equal(got, x @ each)


@pytest.mark.parametrize(("dtype", "most"), [(np.float32, 3000), (np.float32, 1000), (ml_dtypes.bfloat16, 8)])
def test_a_tied_table_is_stored_once(dtype, most):
    table = whole_numbers(5003, 107, dtype=dtype, most=most)

    def tied(ids, x):
        logits = b.matmul(x, b.constant(table.T.astype(np.float32, order="C")))
        return b.take(b.constant(table), ids, 0), logits

    model = anyshape.compile(trace(tied, "int64[n,2]", "float32[m,107]"))
    assert stored_bytes(model) < 1.05 * table.size * (4 if most > 2048 else 2)
    x = whole_numbers(3, 107)
    for ids in (np.int64([[0, -1]]), RNG.integers(0, 5003, (0, 2)), RNG.integers(4900, 5003, (70, 2))):
        rows, logits = model(ids, x)
        np.testing.assert_array_equal(rows, table[ids], strict=True)
        np.testing.assert_array_equal(logits, x @ table.T.astype(np.float32))
    with pytest.raises(anyshape.InvalidInput):
        model([[0, 5003]], x)


def test_a_prefill_and_a_step_pack_their_weights_alike():
    weights = {f"w{name}": normal(64, 64) for name in "qkv"}

    def layer(past, join):
        products = " ".join(f"{name} = MatMul(x, w{name})" for name in "qkv")
        attend = "t = Transpose<perm=[0,1,3,2]>(nk) a = MatMul(q, t) p = Softmax(a) y = MatMul(p, nv)"
        joins = " ".join(join.replace("#", name) for name in "kv")
        return onnx_model(f"float[1,2,s,64] x{past}", f"{products} {joins} {attend}", "y nk nv", **weights)

    methods = {
        "prefill": layer("", "n# = Identity(#)"),
        "step": layer(", float[1,2,p,64] pk, float[1,2,p,64] pv", "n# = Concat<axis=2>(p#, #)"),
    }
    pool = WeightPool()
    with Compilation(methods, Options(state={"p*": "n*"})) as compilation:
        for graph in compilation.optimize_methods().graphs.values():
            pool.add(compilation.emit(graph, TARGET).weights())
    assert compilation.slow_path_counts == {TARGET.name: 0}
    assert sum(map(len, pool.take())) < 3 * 64 * 64 * 4 + 1024
