"""Each TOSA operator, compiled with unknown extents, against IREE at fixed ones, or else against NumPy."""

import re

import iree.compiler
import iree.runtime
import numpy as np
import pytest

import anyshape
from anyshape.frontends.mlir.parsing import _modernised
from anyshape.frontends.mlir.program import Type


def const(values, dtype):
    return f"const dense<{values}> : tensor<{np.size(values) if np.ndim(values) < 2 else 'x'.join(map(str, np.shape(values)))}x{dtype}>"


def shape(*extents):
    return f"shape dense<{list(extents)}> : tensor<{len(extents)}xindex>"


def weights(dtype, *extents):
    return const(
        np.random.default_rng(1).integers(-9, 9, extents).astype(float if dtype == "f32" else int).tolist(), dtype
    )


F, I, B, Z = "3x19xf32", "3x19xi32", "3x19xi1", const([0.0], "f32")  # noqa: E741
SHIFT, Z8, ZP = "3x19xi32 0:31", const([0], "i8"), const([-3], "i8")
SLIDE = "pad = array<i64: 1, 0, 1, 1>, stride = array<i64: 2, 1>"
CONV, POOL = f"{SLIDE}, dilation = array<i64: 1, 2>", f"{SLIDE}, kernel = array<i64: 3, 3>"
RESCALE = "scale32 = true, rounding_mode = {}, per_channel = {}, input_unsigned = {}, output_unsigned = false"

# Operator, operands, attributes, result. An operand is a type with an optional range, or a constant.
CASES = [
    *((op, [F], "", F) for op in ("abs", "ceil", "floor", "cos", "sin", "erf", "exp", "sigmoid", "tanh", "identity")),
    *((op, [f"{F} 1:9"], "", F) for op in ("log", "reciprocal", "rsqrt")),
    *((op, [t, "1x19x" + t[5:]], "", t) for op in ("add", "sub", "maximum", "minimum") for t in (F, I)),
    *((op, [I, I], "", B) for op in ("equal", "greater", "greater_equal")),
    *((f"bitwise_{op}", [I, I], "", I) for op in ("and", "or", "xor")),
    *((f"logical_{op}", [B, B], "", B) for op in ("and", "or", "xor")),
    *((f"logical_{op}_shift", [I, SHIFT], "", I) for op in ("left", "right")),
    *((f"reduce_{op}", [F], "axis = 1 : i32", "3x1xf32") for op in ("max", "min", "product", "sum")),
    *((f"reduce_{op}", [B], "axis = 0 : i32", "1x19xi1") for op in ("all", "any")),
    *(
        ("cast", [f"3x19x{a} -300:300"], "", f"3x19x{c}")
        for a, c in [("f32", "i8"), ("f32", "i32"), ("i32", "i8"), ("i16", "f32"), ("i32", "i1")]
    ),
    ("bitwise_not", [I], "", I),
    ("logical_not", [B], "", B),
    ("clz", [I], "", I),
    ("pow", [f"{F} 1:3", F], "", F),
    ("intdiv", [I, f"{I} 1:9"], "", I),
    ("select", [B, F, F], "", F),
    ("mul", [F, F, Z8], "", F),
    ("mul", [I, I, const([3], "i8")], "", I),
    ("mul", ["3x19xi8", "3x19xi8", Z8], "", I),
    ("negate", ["3x19xi8", ZP, const([100], "i8")], "", "3x19xi8"),
    ("arithmetic_right_shift", [I, f"{I} 0:6"], "round = true", I),
    ("clamp", ["3x19xi8"], "min_val = -5 : i8, max_val = 70 : i8", "3x19xi8"),
    ("argmax", [F], "axis = 1 : i32", "3xi32"),
    ("table", ["3x19xi8", weights("i8", 256)], "", "3x19xi8"),
    ("table", ["3x19xi16 -32768:32767", weights("i16", 513)], "", I),
    (
        "rescale",
        [f"{I} -9999:9999", const([1234567890], "i32"), const([37], "i8"), const([0], "i32"), ZP],
        RESCALE.format("DOUBLE_ROUND", "false", "false"),
        "3x19xi8",
    ),
    (
        "rescale",
        ["3x2xi8", const([1 << 30, 1518500250], "i32"), const([31, 30], "i8"), ZP, ZP],
        RESCALE.format("SINGLE_ROUND", "true", "true"),
        "3x2xi8",
    ),
    ("concat", [F, F], "axis = 1 : i32", "3x38xf32"),
    ("pad", [F, shape(1, 0, 2, 3), const([1.5], "f32")], "", "4x24xf32"),
    ("reshape", [F, shape(19, -1)], "", "19x3xf32"),
    ("reverse", [F], "axis = 1 : i32", F),
    ("slice", [F, shape(1, 2), shape(2, 5)], "", "2x5xf32"),
    ("tile", [F, shape(2, 2)], "", "6x38xf32"),
    ("transpose", [F], "perms = array<i32: 1, 0>", "19x3xf32"),
    ("gather", ["2x5x3xf32", "2x4xi32 0:4"], "", "2x4x3xf32"),
    ("scatter", ["2x5x3xf32", const([[4, 1], [0, 3]], "i32"), "2x2x3xf32"], "", "2x5x3xf32"),
    ("matmul", ["2x5x3xf32", "2x3x4xf32", Z, Z], "", "2x5x4xf32"),
    ("matmul", ["2x5x3xi8", "2x3x4xi8", ZP, ZP], "", "2x5x4xi32"),
    (
        "conv2d",
        ["2x8x7x3xf32", weights("f32", 5, 3, 2, 3), weights("f32", 5), Z, Z],
        f"{CONV}, acc_type = f32",
        "2x4x7x5xf32",
    ),
    (
        "conv2d",
        ["2x8x7x3xi8", weights("i8", 5, 3, 2, 3), weights("i32", 5), ZP, ZP],
        f"{CONV}, acc_type = i32",
        "2x4x7x5xi32",
    ),
    (
        "depthwise_conv2d",
        ["2x8x7x3xi8", weights("i8", 3, 2, 3, 2), weights("i32", 6), ZP, Z8],
        f"{CONV}, acc_type = i32",
        "2x4x7x6xi32",
    ),
    (
        "conv3d",
        ["1x3x4x5x2xf32", weights("f32", 3, 2, 2, 2, 2), weights("f32", 3), Z, Z],
        "pad = array<i64: 0, 0, 1, 0, 0, 1>, stride = array<i64: 1, 1, 1>, dilation = array<i64: 1, 1, 1>, acc_type = f32",
        "1x2x4x5x3xf32",
    ),
    (
        "transpose_conv2d",
        ["1x4x5x2xf32", weights("f32", 3, 3, 2, 2), weights("f32", 3), Z, Z],
        "out_pad = array<i64: -1, 0, 0, 1>, stride = array<i64: 2, 2>, acc_type = f32",
        "1x8x11x3xf32",
    ),
    ("max_pool2d", ["2x8x7x3xi8"], POOL, "2x4x7x3xi8"),
    ("avg_pool2d", ["2x8x7x3xf32", Z, Z], f"{POOL}, acc_type = f32", "2x4x7x3xf32"),
    ("avg_pool2d", ["2x8x7x3xi8", ZP, const([5], "i8")], f"{POOL}, acc_type = i32", "2x4x7x3xi8"),
    *(
        ("resize", [f"1x4x5x2x{a}", shape(4, 2, 6, 2), shape(-1, -2), shape(1, 2)], f"mode = {mode}", f"1x8x15x2x{c}")
        for mode, a, c in [("BILINEAR", "f32", "f32"), ("BILINEAR", "i8", "i32"), ("NEAREST_NEIGHBOR", "i8", "i8")]
    ),
]


def program(op, operands, attributes, results, erase=False):
    """In the older syntax. `erase` makes every extent of an argument or a result unknown."""

    def tensor(text):
        return f"tensor<{re.sub(r'[0-9]+x', '?x', text.split()[0]) if erase else text.split()[0]}>"

    arguments, lines, types = [], [], []
    for i, operand in enumerate(operands):
        kind, _, value = operand.partition(" ")
        if kind in ("const", "shape"):
            types.append(value.rpartition(": ")[2] if kind == "const" else f"!tosa.shape<{value.count(',') + 1}>")
            lines.append(
                f'%v{i} = "tosa.{"const" if kind == "const" else "const_shape"}"() {{values = {value}}} : () -> {types[-1]}'
            )
        else:
            types.append(tensor(operand))
            arguments.append(f"%v{i}: {types[-1]}")
    names, returned = ", ".join(f"%r{i}" for i in range(len(results))), ", ".join(map(tensor, results))
    used = ", ".join(f"%v{i}" for i in range(len(operands)))
    lines.append(f"{names} = tosa.{op} {used} {{{attributes}}} : ({', '.join(types)}) -> ({returned})")
    return "\n".join(
        [f"func.func @main({', '.join(arguments)}) -> ({returned}) {{", *lines, f"return {names} : {returned}", "}"]
    )


def sample(operand, seed):
    text, _, limits = operand.partition(" ")
    of, random = Type(f"tensor<{text}>"), np.random.default_rng(seed)
    lo, hi = (
        map(int, limits.split(":"))
        if limits
        else (-3, 3)
        if of.dtype.is_float
        else (0, 1)
        if of.element == "i1"
        else (-128, 127)
    )
    return (random.uniform(lo, hi, of.shape) if of.dtype.is_float else random.integers(lo, hi + 1, of.shape)).astype(
        of.dtype.numpy
    )


def compiled(tmp_path, *case):
    # The parser's verifier insists on a fixed number of channels to scale.
    (tmp_path / "model.mlir").write_text(program(*case, erase="per_channel = true" not in case[2]))
    return anyshape.compile(tmp_path / "model.mlir")


@pytest.mark.parametrize(
    ("op", "operands", "attributes", "result"), CASES, ids=[f"{c[0]}-{c[3].split('x')[-1]}" for c in CASES]
)
def test_against_iree(op, operands, attributes, result, tmp_path):
    inputs = [sample(x, i) for i, x in enumerate(operands) if x[0].isdigit()]
    flags = ["--iree-llvmcpu-target-cpu=generic"]
    text = _modernised(program(op, operands, attributes, [result]))
    binary = iree.compiler.compile_str(text, target_backends=["llvm-cpu"], input_type="tosa", extra_args=flags)
    expected = np.asarray(iree.runtime.load_vm_flatbuffer(binary, driver="local-sync").main(*inputs))
    (got,) = compiled(tmp_path, op, operands, attributes, [result])(*inputs)
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    np.testing.assert_allclose(got, expected, *((1e-4, 1e-5) if got.dtype.kind == "f" else (0, 0)))


@pytest.mark.parametrize("op", ["fft2d", "rfft2d"])
def test_transforms_against_numpy(op, tmp_path):
    operands, attributes = (["2x4x8xf32"] * 2, "inverse = true") if op == "fft2d" else (["2x4x8xf32"], "")
    inputs = [sample(x, i) for i, x in enumerate(operands)]
    expected = np.fft.ifft2(inputs[0] + 1j * inputs[1], norm="forward") if op == "fft2d" else np.fft.rfft2(inputs[0])
    real, imag = compiled(tmp_path, op, operands, attributes, ["2x4x8xf32"] * 2)(*inputs)
    np.testing.assert_allclose(real + 1j * imag, expected, atol=1e-4)


def test_nan_can_be_ignored(tmp_path):
    x = np.array([[np.nan, 1, 2], [np.nan] * 3], np.float32)
    (got,) = compiled(tmp_path, "reduce_min", ["2x3xf32"], "axis = 1 : i32, nan_mode = IGNORE", ["2x1xf32"])(x)
    np.testing.assert_equal(got, [[1], [np.nan]])


def test_shape_operators_at_run_time(tmp_path):
    (tmp_path / "model.mlir").write_text("""
    func.func @main(%x: tensor<?x?xf32>) -> tensor<?x?xf32> {
      %m = tosa.dim %x {axis = 0 : i32} : (tensor<?x?xf32>) -> !tosa.shape<1>
      %n = tosa.dim %x {axis = 1 : i32} : (tensor<?x?xf32>) -> !tosa.shape<1>
      %q = tosa.div_ceil_shape %n, %m : (!tosa.shape<1>, !tosa.shape<1>) -> !tosa.shape<1>
      %l = tosa.log2_ceil_shape %n : (!tosa.shape<1>) -> !tosa.shape<1>
      %s = tosa.concat_shape %q, %l : (!tosa.shape<1>, !tosa.shape<1>) -> !tosa.shape<2>
      %r = tosa.tile %x, %s : (tensor<?x?xf32>, !tosa.shape<2>) -> tensor<?x?xf32>
      return %r : tensor<?x?xf32>
    }""")
    x = sample("2x5xf32", 0)
    np.testing.assert_equal(anyshape.compile(tmp_path / "model.mlir")(x)[0], np.tile(x, (3, 3)))
