import numpy as np

from anyshape.compilation import Compilation, Options
from anyshape.verification import interpreter
from tests.fast_paths.table import normal, onnx_model

PARTS = "t = Transpose<perm=[0,2,1,3]>(s) re = Gather<axis=3>(t, zero) im = Gather<axis=3>(t, one)"


def phases(spectrum, x, **options):
    nodes = f"s = {spectrum} {PARTS} ratio = Div(im, re) y = Atan(ratio)"
    constants = {"zero": 0, "one": 1, "step": 5, "window": np.hanning(20).astype(np.float32), "pairs": [1, 2, -1, 2]}
    with Compilation(onnx_model("float[1,n] x", nodes, opset=17, **constants), Options(**options)) as compilation:
        return interpreter(compilation.optimize())(x)[0]


def test_an_empty_bin_has_a_phase_of_zero():
    x = np.concatenate([np.zeros((1, 20), np.float32), normal(1, 20)], 1)
    got, literal = (phases("STFT(x, step, window)", x, strict=strict) for strict in (False, True))
    assert np.isnan(literal[..., 0]).all()
    np.testing.assert_array_equal(got, np.nan_to_num(literal))


def test_a_ratio_of_other_zeros_stays_nan():
    assert np.isnan(phases("Reshape(x, pairs)", np.zeros((1, 8), np.float32))).all()
