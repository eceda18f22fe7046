"""The shape dialect, the glue dialects, and reading files."""

import ml_dtypes
import numpy as np
import pytest
from iree.compiler import ir

import anyshape
from anyshape import builder as b
from anyshape import prims
from anyshape.frontends.mlir import load
from anyshape.passes.pipeline import optimize
from tests.cases.replay import CASES, interpreted, replay


def imported(path, **options):
    return interpreted(optimize(load(path, b.ImportOptions(**options))))


TWO_ERRORS = """
func.func @main(%a: tensor<?x?xf32>, %b: tensor<?x?xf32>, %use: i1) -> !shape.shape {
  %sa = shape.shape_of %a : tensor<?x?xf32> -> !shape.shape
  %sb = shape.shape_of %b : tensor<?x?xf32> -> !shape.shape
  %k = shape.const_shape [2, 3] : !shape.shape
  %x = shape.meet %sa, %k, error="a is wrong" : !shape.shape, !shape.shape -> !shape.shape
  %y = shape.broadcast %sb, %k {error = "b is wrong"} : !shape.shape, !shape.shape -> !shape.shape
  %both = shape.max %x, %y : !shape.shape, !shape.shape -> !shape.shape
  %r = scf.if %use -> !shape.shape { scf.yield %both : !shape.shape } else { scf.yield %sa : !shape.shape }
  return %r : !shape.shape
}"""


def test_errors_are_values_until_they_are_returned(written):
    model = anyshape.compile(written(TWO_ERRORS))
    good, row, bad = (np.zeros(shape, np.float32) for shape in ((2, 3), (1, 3), (5, 4)))
    assert model(good, row, True)[0].tolist() == [2, 3]
    assert model(bad, bad, False)[0].tolist() == [5, 4]
    for a, c, wrong in [(bad, good, "a"), (good, bad, "b"), (bad, bad, "ab")]:
        with pytest.raises(anyshape.ShapeError, match=r"model\.mlir:\d+:\d+") as raised:
            model(a, c, True)
        assert [name for name in "ab" if f"{name} is wrong" in str(raised.value)] == list(wrong)


LIBRARY = """
shape.function_library @library {
  func @flattened(%x: tensor<?x?x?xf32>) -> !shape.shape {
    %s = shape.shape_of %x : tensor<?x?x?xf32> -> !shape.shape
    %one = shape.const_size 1
    %two = shape.const_size 2
    %head, %tail = "shape.split_at"(%s, %one) : (!shape.shape, !shape.size) -> (!shape.shape, !shape.shape)
    %n = shape.reduce(%tail, %one) : !shape.shape -> !shape.size {
    ^bb0(%i: index, %extent: !shape.size, %total: !shape.size):
      %next = shape.mul %total, %extent : !shape.size, !shape.size -> !shape.size
      shape.yield %next : !shape.size
    }
    %half = shape.div %n, %two : !shape.size, !shape.size -> !shape.size
    %rank = shape.rank %s : !shape.shape -> !shape.size
    %last = shape.from_extents %half, %rank : !shape.size, !shape.size
    %r = shape.concat %head, %last : !shape.shape, !shape.shape -> !shape.shape
    shape.return %r : !shape.shape
  }
} mapping { test.flatten = @flattened }"""


def test_a_shape_function_is_the_same_folded_symbolic_and_compiled(written):
    path = written(LIBRARY)
    (folded,) = optimize(load(path, b.ImportOptions(shapes={"arg0": (4, 3, 5)}))).block.results
    assert isinstance(folded.prim, prims.Constant) and folded.prim.data.array.tolist() == [4, 7, 3]
    (symbolic,) = optimize(load(path, b.ImportOptions(shapes={"arg0": "nhw"}))).block.results
    assert str(symbolic.prim.dims) == "(n, h * w // 2, 3)"
    assert anyshape.compile(path)(np.zeros((4, 3, 5), np.float32))[0].tolist() == [4, 7, 3]


JUMPS = """
func.func private @odd(%n: i64) -> i1 {
  %r = arith.trunci %n : i64 to i1
  return %r : i1
}
func.func @steps(%start: i64, %x: tensor<?xi64>) -> (i64, tensor<?xi64>) {
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  %c2 = arith.constant 2 : i64
  %c3 = arith.constant 3 : i64
  %c9 = arith.constant 9 : i64
  cf.br ^head(%start, %c0, %x : i64, i64, tensor<?xi64>)
^head(%n: i64, %k: i64, %seen: tensor<?xi64>):
  %item = tensor.from_elements %n : tensor<1xi64>
  %more = tensor.concat dim(0) %seen, %item : (tensor<?xi64>, tensor<1xi64>) -> tensor<?xi64>
  %go = arith.cmpi sgt, %n, %c1 : i64
  cf.cond_br %go, ^test, ^done(%k : i64)
^test:
  %is_odd = func.call @odd(%n) : (i64) -> i1
  cf.cond_br %is_odd, ^up, ^down
^up:
  %t = arith.muli %n, %c3 : i64
  %u = arith.addi %t, %c1 : i64
  cf.br ^next(%u : i64)
^down:
  %h = arith.divsi %n, %c2 : i64
  cf.br ^next(%h : i64)
^next(%m: i64):
  %k1 = arith.addi %k, %c1 : i64
  %tired = arith.cmpi eq, %k1, %c9 : i64
  cf.cond_br %tired, ^done(%k1 : i64), ^head(%m, %k1, %more : i64, i64, tensor<?xi64>)
^done(%count: i64):
  return %count, %more : i64, tensor<?xi64>
}"""


@pytest.mark.parametrize(
    ("start", "count", "seen"), [(1, 0, [1]), (5, 5, [5, 16, 8, 4, 2, 1]), (7, 9, [7, 22, 11, 34, 17, 52, 26, 13, 40])]
)
def test_jumps_with_two_exits(written, start, count, seen):
    results = anyshape.compile(written(JUMPS))(start, [-1])
    assert [x.tolist() for x in results] == [count, [-1, *seen]]


TENSORS = """
func.func @main(%x: tensor<?x4xi32>, %i: index) -> (tensor<?xi32>, tensor<?x4xi32>, tensor<?x6xi32>, tensor<?xi32>, index) {
  %c0 = arith.constant 0 : index
  %c2 = arith.constant 2 : index
  %n = tensor.dim %x, %c0 : tensor<?x4xi32>
  %column = tensor.extract_slice %x[0, %i][%n, 1][1, 1] : tensor<?x4xi32> to tensor<?xi32>
  %moved = tensor.insert_slice %column into %x[0, 0][%n, 1][1, 1] : tensor<?xi32> into tensor<?x4xi32>
  %padded = tensor.pad %x low[0, 1] high[0, 1] {
  ^bb0(%r: index, %c: index):
    %v = arith.index_cast %r : index to i32
    tensor.yield %v : i32
  } : tensor<?x4xi32> to tensor<?x6xi32>
  %made = tensor.generate %n {
  ^bb0(%r: index):
    %v = tensor.extract %x[%r, %c2] : tensor<?x4xi32>
    %w = math.ctpop %v : i32
    tensor.yield %w : i32
  } : tensor<?xi32>
  %power = scf.while (%p = %c2) : (index) -> index {
    %small = arith.cmpi ult, %p, %n : index
    scf.condition(%small) %p : index
  } do {
  ^bb0(%q: index):
    %twice = arith.addi %q, %q : index
    scf.yield %twice : index
  }
  return %column, %moved, %padded, %made, %power : tensor<?xi32>, tensor<?x4xi32>, tensor<?x6xi32>, tensor<?xi32>, index
}"""


@pytest.mark.parametrize(("rows", "power"), [(0, 2), (1, 2), (5, 8)])
def test_the_tensor_dialect(written, rows, power):
    x, ramp = np.arange(rows * 4, dtype=np.int32).reshape(rows, 4), np.arange(rows)[:, None]
    expected = [x[:, 3], x[:, [3, 1, 2, 3]], np.hstack([ramp, x, ramp]), np.bitwise_count(x[:, 2]), power]
    np.testing.assert_equal(imported(written(TENSORS))(x, np.array(3)), expected)


def test_every_float_comparison(written):
    names = "false oeq ogt oge olt ole one ord ueq ugt uge ult ule une uno true".split()  # noqa: SIM905
    lines = "".join(f"%{name} = arith.cmpf {name}, %a, %b : tensor<4xf32>\n" for name in names)
    types = ", ".join(["tensor<4xi1>"] * 16)
    text = f"func.func @f(%a: tensor<4xf32>, %b: tensor<4xf32>) -> ({types}) {{ {lines} return %{', %'.join(names)} : {types} }}"
    results = imported(written(text))(np.array([0, 1, 2, np.nan], np.float32), np.ones(4, np.float32))
    truths = [
        "000",
        "010",
        "001",
        "011",
        "100",
        "110",
        "101",
        "111",
        "010",
        "001",
        "011",
        "100",
        "110",
        "101",
        "000",
        "111",
    ]
    assert ["".join(str(int(v)) for v in x) for x in results] == [t + str(int(i > 7)) for i, t in enumerate(truths)]


@pytest.mark.parametrize(
    ("constant", "expected"),
    [
        ("dense<[1.5, 0xFF80]> : tensor<2xbf16>", np.array([1.5, -np.inf], ml_dtypes.bfloat16)),
        ("dense<2.0> : tensor<2xf8E4M3FN>", np.array([2, 2], ml_dtypes.float8_e4m3fn)),
        (f"dense<{list(range(-100, 100))}> : tensor<200xi48>", np.arange(-100, 100)),
        (f"dense<{[-8, 7, -1] * 50}> : tensor<150xi4>", np.array([-8, 7, -1] * 50, ml_dtypes.int4)),
        ("dense<[true, false]> : tensor<2xi1>", np.array([True, False])),
        ("dense_resource<blob> : tensor<2xf32>", np.array([1, 2], np.float32)),
    ],
    ids=lambda x: x[-12:] if isinstance(x, str) else "",
)
def test_constants(written, constant, expected):
    of = constant.rpartition(": ")[2]
    text = f"func.func @f() -> {of} {{ %c = arith.constant {constant}\n return %c : {of} }}"
    (got,) = imported(
        written(text + '\n{-# dialect_resources: { builtin: { blob: "0x040000000000803F00000040" } } #-}')
    )()
    assert got.dtype == expected.dtype and got.tolist() == expected.tolist()


def test_bytecode_and_generic_syntax(tmp_path):
    folder = CASES / "mlir" / "tosa_while_loop"
    with ir.Context(), open(tmp_path / "a.mlirbc", "wb") as file:
        module = ir.Module.parse((folder / "model.mlir").read_text())
        module.operation.write_bytecode(file)
        (tmp_path / "b.mlir").write_text(module.operation.get_asm(print_generic_op_form=True))
    for path in tmp_path.iterdir():
        replay(anyshape.compile(path), folder)


@pytest.mark.parametrize(
    ("text", "error", "message"),
    [
        ("func.func @f() {\n  %x = tosa.add %y\n}", anyshape.InvalidModel, r"model\.mlir:\d+:\d+: "),
        (
            'func.func @f() {\n"a.b"() : () -> ()\n"c.d"() : () -> ()\nreturn }',
            anyshape.Unsupported,
            r"a\.b, at .*:2:1\n  c\.d",
        ),
        ("func.func @f(%x: tensor<*xf32>) { return }", anyshape.InvalidModel, "'arg0' has no declared rank.*shapes="),
        ("func.func private @f() { return }", anyshape.InvalidModel, "method=.*has: f"),
        ("func.func @f() { func.call @f() : () -> ()\n return }", anyshape.Unsupported, "recursive"),
        (
            "func.func @f(%c: i1) { cf.cond_br %c, ^a, ^b\n^a: cf.br ^b\n^b: cf.br ^a\n^c: return }",
            anyshape.Unsupported,
            "irreducible",
        ),
    ],
)
def test_refusals(written, text, error, message):
    with pytest.raises(error, match=message):
        anyshape.compile(written(text))


@pytest.mark.parametrize(
    ("operation", "result"), [("truncf %x {} : f32 to f16", "f16"), ("addf %x, %x {} : f32", "f32")]
)
def test_only_the_usual_rounding_is_taken(written, operation, result):
    def rounding(mode):
        body = f"%y = arith.{operation.format(mode)}\n return %y : {result}"
        return anyshape.compile(written(f"func.func @main(%x: f32) -> {result} {{ {body} }}"))

    assert rounding("to_nearest_even")(1.0009)[0] == rounding("")(1.0009)[0]
    for mode in ("downward", "upward", "toward_zero", "to_nearest_away"):
        with pytest.raises(anyshape.Unsupported, match="rounding other than to_nearest_even, at "):
            rounding(mode)


def test_the_public_functions_are_methods_and_share_variables(written):
    text = """
        tosa.variable @total = dense<1.0> : tensor<2xf32>
        func.func private @unused() { return }
        func.func @put(%x: tensor<2xf32>) {
          tosa.variable_write @total, %x : tensor<2xf32>
          return
        }
        func.func @get() -> tensor<2xf32> {
          %total = tosa.variable_read @total : tensor<2xf32>
          return %total : tensor<2xf32>
        }"""
    methods = anyshape.compile(written(text)).session().methods
    assert list(methods) == ["put", "get"]
    assert methods["get"]()[0].tolist() == [1, 1]
    methods["put"]([3, 4])
    assert methods["get"]()[0].tolist() == [3, 4]
