import numpy as np
import pytest

import anyshape
from anyshape.frontends.onnx import load
from tests.cases.replay import assert_same, interpreted
from tests.frontends.onnx.models import agrees, floats, model, refused, several


def pairs(z):
    return np.stack([z.real, z.imag], -1).astype(np.float32)


def transforms(extent):
    return model(several(f"float[b,{extent},2] x", "", ["DFT(x)", "DFT<inverse=1>(x)"], 3))


def check(run, length):
    x = floats(2, length, 2)
    z = x.astype(np.float64) @ [1, 1j]
    assert_same(run(x), [pairs(np.fft.fft(z)), pairs(np.fft.ifft(z))], atol=1e-5 * length**0.5)


def test_any_length_on_one_model():
    compiled = anyshape.compile(transforms("n"))
    for length in (1, 2, 3, 8, 12, 97, 4096, 10_007):
        check(compiled, length)


@pytest.mark.parametrize("length", [1, 12, 521, 1024, 1200])
def test_known_lengths(length):
    check(interpreted(load(transforms(length))), length)


def test_the_inverse_of_a_real_transform():
    text = """(float[b,n,1] x, int64 l) => (float[?,?,?] y) {
        s = DFT<onesided=1>(x, l)  y = DFT<onesided=1, inverse=1>(s, l) }"""
    run = interpreted(load(model(text)))
    for length in (1, 6, 7):
        assert_same(run(floats(2, 9, 1), np.int64(length)), [floats(2, 9, 1)[:, :length]])


def test_short_time_transform():
    text = several(
        "float[b,n,1] x, float[16] w", "<int64 step = {5}, int64 length = {16}>", ["STFT(x, step, w, length)"], 4
    )
    agrees(
        text, [(floats(2, 63, 1), floats(16)), (floats(1, 16, 1), floats(16)), refused(floats(1, 15, 1), floats(16))]
    )
