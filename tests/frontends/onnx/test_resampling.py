"""Resize and the operators that sample images, each at several shapes on one loaded model."""

import numpy as np
import pytest

import anyshape
from anyshape.frontends.onnx import load
from tests.cases.replay import check_run, interpreted
from tests.frontends.onnx.models import agrees, floats, ints, model, refused, several

IMAGES = [floats(1, 2, 5, 7), floats(2, 3, 1, 1), floats(1, 17, 12, 19)]


def scales(*items):
    return np.float32(items)


def resizes(operands, *variants):
    return [
        f'Resize<mode="{mode}", coordinate_transformation_mode="{coordinates}"{more}>({operands})'
        for mode, coordinates, more in variants
    ]


@pytest.mark.parametrize("scale", ["2, 2", "0.6, 1.3"])
def test_constant_scales(scale):
    nodes = resizes(
        'x, "", s',
        ("nearest", "asymmetric", ', nearest_mode="floor"'),
        ("nearest", "half_pixel", ""),
        ("linear", "half_pixel", ""),
        ("linear", "half_pixel_symmetric", ""),
        ("cubic", "asymmetric", ", exclude_outside=1"),
    )
    text = several("float[n,c,h,w] x", f"<float[4] s = {{1, 1, {scale}}}>", nodes, 4)
    agrees(text, [floats(1, 2, 5, 7), floats(1, 17, 10, 10), floats(0, 1, 4, 4), floats(1, 1, 2, 90)], atol=1e-4)


def test_run_time_sizes():
    nodes = resizes(
        'x, "", "", s',
        ("nearest", "align_corners", ', axes=[2,3], nearest_mode="ceil"'),
        ("linear", "pytorch_half_pixel", ", axes=[2,3]"),
        ("linear", "half_pixel", ", axes=[2,3], antialias=1, exclude_outside=1"),
        ("cubic", "half_pixel", ", axes=[2,3], antialias=1"),
        ("linear", "half_pixel", ', axes=[2,3], keep_aspect_ratio_policy="not_smaller"'),
    )
    calls = [(x, ints(*size)) for x in IMAGES for size in ((3, 4), (13, 9))]
    agrees(several("float[n,c,h,w] x, int64[2] s", "", nodes, 4), [*calls, refused(IMAGES[0], ints(-1, 2))], atol=1e-4)


def test_an_axis_that_keeps_its_size_at_run_time_does_not_move():
    nodes = resizes(
        "x, e, e, s",
        ("nearest", "tf_half_pixel_for_nn", ', nearest_mode="round_prefer_ceil"'),
        ("nearest", "align_corners", ', nearest_mode="floor"'),
    )
    text = several("float[n,c,h,w] x, int64[4] s", "<float[0] e = {}>", nodes, 4)
    agrees(text, [(floats(2, 3, 3, 3), ints(2, 3, 6, 6)), (floats(1, 6000, 1, 2), ints(1, 6000, 2, 4))], opset=11)


def test_either_scales_or_sizes_may_be_the_empty_one():
    text = several("float[n] x, float[i] s, int64[j] z", "", ['Resize(x, "", s, z)'], 1)
    run, x = interpreted(load(model(text))), np.float32([1, 2])
    assert run(x, scales(2), ints())[0].tolist() == [1, 1, 2, 2]
    assert run(x, scales(), ints(1))[0].tolist() == [1]
    check_run(run, (x, scales(2), ints(4)), None)


def test_opset_10_rounds_up_when_it_shrinks():
    text = several("float[n,c,h,w] x, float[4] s", "", ['Resize<mode="nearest">(x, s)'], 4)
    calls = [(IMAGES[2], scales(1, 1, 0.6, 1.7)), (IMAGES[0], scales(2, 1, 3, 0.4))]
    agrees(text, [*calls, refused(IMAGES[0], scales(1, 1, 0, 1)), refused(IMAGES[0], scales(1, 1, 1e30, 1))], opset=10)


@pytest.mark.parametrize("scale", [2, 0.5, 1.5, 1 / 3, 0.6, 0.7, 0.9, 1.1])
def test_a_simple_scale_gives_a_formula_that_rounds_as_float32_does(scale):
    text = f'(float[n] x) => (float[?] y) <float[1] s = {{{scale:.9f}}}> {{ y = Resize(x, "", s) }}'
    signature = anyshape.compile(model(text)).signature
    for n in (*range(1, 100), 1000, 4095, 90_000):
        assert signature.output_shapes({"x": (n,)}) == {"y": (int(np.float32(n) * np.float32(scale)),)}


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
def test_grid_sample(padding):
    nodes = [
        f'GridSample<mode="{mode}", padding_mode="{padding}", align_corners={corners}>(x, g)'
        for mode, corners in (("nearest", 0), ("linear", 1), ("linear", 0))
    ]
    calls = [(floats(2, 3, 4, 5), floats(2, 3, 18, 2) * 2), (floats(1, 17, 2, 2), floats(1, 1, 1, 2))]
    text = several("float[n,c,h,w] x, float[m,p,q,k] g", "", nodes, 4)
    agrees(text, [*calls, refused(IMAGES[0], floats(1, 2, 2, 3)), refused(IMAGES[0], floats(2, 2, 2, 2))], opset=20)


def test_regions():
    nodes = [
        "RoiAlign<output_height=2, output_width=3, spatial_scale=0.5>(x, r, i)",
        'RoiAlign<output_height=2, output_width=2, sampling_ratio=2, mode="max">(x, r, i)',
    ]
    boxes = np.float32([[0, 0, 9, 9], [2.5, 1, 30, 4], [-3, -3, 1.25, 2]])
    calls = [(floats(2, 3, 8, 9), boxes, ints(1, 0, 1)), (floats(1, 18, 3, 2), boxes[:1], ints(0))]
    calls += [(IMAGES[0], boxes[:0], ints()), refused(IMAGES[0], boxes[:1], ints(1))]
    agrees(several("float[n,c,h,w] x, float[k,4] r, int64[k] i", "", nodes, 4), calls)


def test_max_roi_pool():
    text = several("float[n,c,h,w] x, float[k,5] r", "", ["MaxRoiPool<pooled_shape=[2,3], spatial_scale=0.5>(x, r)"], 4)
    boxes = np.float32([[1, 0, 0, 9, 9], [0, 3, 1, 30, 4], [0, 40, 40, 50, 50]])
    agrees(text, [(floats(2, 3, 8, 9), boxes), (IMAGES[0], boxes[1:2]), refused(IMAGES[0], boxes)])


@pytest.mark.parametrize(("columns", "node"), [(4, "RoiAlign(x, r, i)"), (5, "MaxRoiPool<pooled_shape=[1,1]>(x, r)")])
def test_regions_that_are_fixed_at_none(columns, node):
    agrees(
        several(f"float[n,c,h,w] x, float[0,{columns}] r, int64[0] i", "", [node], 4),
        [(IMAGES[0], floats(0, columns), ints())],
    )


def test_deformable_convolution():
    node = "DeformConv<group=2, offset_group=2, pads=[1,0,0,1], strides=[1,2]>(x, w, o, b, m)"
    header = "float[n,4,h,v] x, float[6,2,2,3] w, float[n,24,p,q] o, float[6] b, float[n,12,p,q] m"

    def call(n, h, w):
        places = h, (w - 2) // 2 + 1
        return floats(n, 4, h, w), floats(6, 2, 2, 3), floats(n, 24, *places), floats(6), floats(n, 12, *places)

    agrees(
        several(header, "", [node], 4), [call(2, 4, 7), call(1, 1, 2), refused(floats(2, 4, 5, 7), *call(2, 4, 7)[1:])]
    )
