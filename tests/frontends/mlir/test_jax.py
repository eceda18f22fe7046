"""Functions that JAX exports, and a fixed sample of its own test harnesses."""

import jax
import numpy as np
import pytest
from jax import export, lax
from jax import numpy as jnp

import anyshape
from anyshape import builder as b
from anyshape.frontends.mlir import load
from tests.cases.replay import interpreted
from tests.frontends.mlir import jax_harnesses

RNG = np.random.default_rng(0)


def normal(*shape):
    return RNG.standard_normal(shape, np.float32)


def exported(function, *shapes, **options):
    """A shape is text, with `:dtype` after it unless that is float32."""
    scope = export.SymbolicScope()
    specs = [
        jax.ShapeDtypeStruct(
            export.symbolic_shape(text.partition(":")[0], scope=scope), text.partition(":")[2] or "float32"
        )
        for text in shapes
    ]
    return export.export(jax.jit(function), **options)(*specs)


def everything(x, rows):
    def step(total, row):
        return total * 0.5 + row, total.sum()

    image = x[..., None] * jnp.arange(4.0)
    return [
        x[:, rows],
        x.at[:, rows].add(1.0),
        x.at[:, rows].set(7.0),
        x.at[rows, 0].apply(jnp.sin),
        jnp.argmax(x, 1),
        jnp.argmin(x.astype(jnp.int32), 0),
        jnp.cumsum(x, 1),
        lax.cummax(x, 0, reverse=True),
        *lax.sort([jnp.round(x), x], dimension=1, num_keys=2),
        *lax.top_k(x, 1),
        lax.pad(x, 1.0, [(1, 0, 0), (0, 2, 1)]),
        lax.dynamic_update_slice(x, x[:1, :1], (rows[0], rows[1])),
        lax.reduce_window(image, -jnp.inf, lax.max, (1, 3, 1), (1, 2, 1), "SAME"),
        lax.conv_transpose(image, jnp.ones((3, 4, 2)), (2,), "SAME"),
        lax.reduce(x, 1.0, lambda a, c: a * c / 2 * 2, (1,)),
        *lax.scan(step, jnp.zeros(x.shape[1]), x),
        lax.switch(rows[0], [jnp.sin, jnp.cos, jnp.tanh], x),
        jax.random.bits(jax.random.key(rows[1]), x.shape),
        jnp.exp(1j * x) / (x + 2j),
        jnp.fft.rfft(image),
    ]


def test_one_build_serves_every_shape():
    model = anyshape.compile(exported(everything, "b, s", "3:int32"))
    assert list(model.signature.dimensions) == ["b", "s"]
    for shape, rows in [((1, 1), [0, 0, -1]), ((3, 8), [7, 1, 99])]:
        inputs = normal(*shape), np.array(rows, np.int32)
        jax_harnesses.assert_close(model(*inputs), [np.asarray(y) for y in jax.jit(everything)(*inputs)])


def test_an_assertion_is_part_of_the_contract():
    model = anyshape.compile(exported(lambda x, y: x.reshape(-1, 2) + y[1:, None], "2 * n", "n + 1"))
    assert model(normal(6), normal(4))[0].shape == (3, 2)
    for sizes, reason in [((6, 2), "inconsistency"), ((0, 1), "Expected value >= 1 for dimension variable 'n'")]:
        with pytest.raises(anyshape.ShapeError, match=reason):
            model(*map(normal, sizes))


def test_a_formula_of_named_extents_is_kept():
    function = exported(lambda *xs: [x.sum() for x in xs], "m, n", "2 * n + 1, m * n * n - m, floordiv(m + n, 2)")
    model = anyshape.compile(function)
    assert list(model.signature.dimensions) == ["m", "n", "arg1.2"]
    assert model(normal(2, 3), np.ones((7, 16, 2), np.float32))[1] == 224
    for shape in [(6, 16, 2), (7, 18, 2), (7, 16, 3)]:
        with pytest.raises(anyshape.ShapeError, match="arg1"):
            model(normal(2, 3), normal(*shape))
    renamed = anyshape.compile(function, shapes={"arg0": ("rows", "columns")})
    assert renamed(normal(2, 3), np.ones((7, 16, 2), np.float32))[1] == 224


def test_a_variable_inside_a_formula_can_be_bounded():
    function = exported(lambda x: x.sum(0), "4 * n, 2 * m - 1")
    model = anyshape.compile(function, dims={"n": (2, 3), "m": 3})
    assert model(normal(12, 5))[0].shape == (5,)
    for shape in [(4, 5), (16, 5), (10, 5), (8, 7)]:
        with pytest.raises(anyshape.ShapeError):
            model(normal(*shape))


def test_every_form_of_an_export(tmp_path):
    function = exported(lambda x: jnp.tanh(x).sum(1), "batch, 3", platforms=["cpu"])
    forms = {
        "a.mlir": function.mlir_module().encode(),
        "a.mlirbc": function.mlir_module_serialized,
        "a.jax": function.serialize(),
    }
    for name, data in forms.items():
        (tmp_path / name).write_bytes(data)
    x = normal(5, 3)
    for source in (function, function.serialize(), bytes(function.serialize()), *(tmp_path / name for name in forms)):
        model = anyshape.compile(source, dims={"batch": (1, 8)})
        np.testing.assert_allclose(model(x)[0], np.tanh(x).sum(1), atol=1e-6)
    for name in ("a.mlirbc", "a.jax"):
        (tmp_path / name).write_bytes(forms[name][:-40] if name == "a.mlirbc" else forms[name][:4] + forms[name][200:])
        with pytest.raises(anyshape.InvalidModel, match=name):
            anyshape.compile(tmp_path / name)


def test_unused_arguments_stay_and_the_cpu_is_chosen():
    def function(unused, z, also):
        return lax.platform_dependent(z, cpu=lambda z: z * 2, default=lambda z: z * 3)

    model = anyshape.compile(exported(function, "2:bfloat16", "3:complex64", ":bool", platforms=["tpu", "cpu"]))
    z = (normal(3) + 1j * normal(3)).astype(np.complex64)
    np.testing.assert_array_equal(model(np.zeros(2, jnp.bfloat16), z, True)[0], z * 2)
    with pytest.raises(anyshape.InvalidInput, match="'arg1' is float32, but this model needs complex64"):
        model(np.zeros(2, jnp.bfloat16), z.real, True)


def test_a_custom_call_is_refused_by_name():
    with pytest.raises(anyshape.Unsupported, match=r"custom_call @lapack_sgesdd"):
        anyshape.compile(exported(jnp.linalg.svd, "3, 3", platforms=["cpu"]))


def test_arithmetic_on_quantised_types_is_refused(written):
    steps = "tensor<2x!quant.uniform<i8:f32, 0.5:-20>>"
    text = f"func.func @main(%x: {steps}) -> {steps} {{ %y = stablehlo.add %x, %x : {steps} return %y : {steps} }}"
    with pytest.raises(anyshape.Unsupported, match=r"stablehlo\.add on quantised tensors"):
        anyshape.compile(written(text))


def test_a_conversion_drops_the_imaginary_part(written):
    text = """func.func @main(%z: tensor<2xcomplex<f32>>) -> tensor<2xi1> {
      %y = stablehlo.convert %z : (tensor<2xcomplex<f32>>) -> tensor<2xi1>
      return %y : tensor<2xi1>
    }"""
    assert jax_harnesses.by_interpreter(written(text))(np.array([2j, 2], np.complex64))[0].tolist() == [False, True]


@pytest.mark.parametrize(("largest", "places"), [("true", [2, 0]), ("false", [1, 3])])
def test_top_k_can_take_the_least(written, largest, places):
    text = f"""func.func @main(%x: tensor<4xf32>) -> tensor<2xi32> {{
      %y:2 = stablehlo.custom_call @mhlo.topk(%x) {{mhlo.attributes = {{k = 2 : i64, largest = {largest}}}}}
        : (tensor<4xf32>) -> (tensor<2xf32>, tensor<2xi32>)
      return %y#1 : tensor<2xi32>
    }}"""
    model = interpreted(load(written(text), b.ImportOptions()))
    assert model(np.float32([3, 1, 4, 1]))[0].tolist() == places


def test_a_composites_attribute_is_not_taken_for_one_of_tosa():
    scaled = lax.composite(lambda x, mode: x * 2, "own.scale")
    model = interpreted(load(exported(lambda x: scaled(x, mode="FAST"), "1"), b.ImportOptions()))
    assert model(np.float32([7]))[0].tolist() == [14]


def test_a_sample_of_the_harnesses():
    names = sorted(jax_harnesses.harnesses())[::140]
    cases = {name: found for name in names if (found := jax_harnesses.case(name))}
    assert len(cases) > 30
    for name, found in cases.items():
        for mode in found.exports:
            assert jax_harnesses.outcome(found, mode, jax_harnesses.by_interpreter) == ("passed", ""), (name, mode)
