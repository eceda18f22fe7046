"""Real packages give the same answers on anyshape.ort as on ONNX Runtime. Each runs with no network to reach."""

import pickle
import subprocess
import sys
import wave

import numpy as np
import pytest

from benchmarks import zoo
from suites.deploy.applications import LINES, ROOT


def answer(engine, package, folder):
    command = ["unshare", "-rn", sys.executable, "-m", "suites.deploy.applications", engine, package, folder]
    done = subprocess.run(command, capture_output=True, text=True, cwd=ROOT)
    assert done.returncode == 0, done.stderr
    result, first, steady = pickle.loads((folder / f"{engine}-{package}.pickle").read_bytes())
    print(
        f"\n{package:11} {engine:12} import, load and first run {first:6.2f} s, later runs {steady * 1e3:7.1f} ms",
        end="",
    )
    return result


def both(package, folder):
    answer("anyshape", package, folder)  # The second run finds the models in the cache.
    return answer("anyshape", package, folder), answer("onnxruntime", package, folder)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, (repository, name) = tmp_path_factory.mktemp("applications"), zoo.VOICE
    for suffix in ("", ".json"):
        (folder / f"voice.onnx{suffix}").symlink_to(zoo.download(repository, name + suffix))
    return folder


def test_magika(folder):
    (labels, scores), (their_labels, their_scores) = (zip(*each, strict=True) for each in both("magika", folder))
    assert labels == their_labels
    assert {"python", "c", "markdown"} <= set(labels)
    np.testing.assert_allclose(scores, their_scores, rtol=0, atol=1e-4)


def test_rapidocr(folder):
    (texts, scores, boxes), theirs = both("rapidocr", folder)
    assert texts == theirs[0]
    assert [text.replace(" ", "") for text in texts] == [line.replace(" ", "") for line in LINES]
    np.testing.assert_allclose(scores, theirs[1], atol=1e-3)
    np.testing.assert_array_equal(boxes, theirs[2])


def test_piper(folder):
    ours, theirs = both("piper", folder)
    assert ours.shape == theirs.shape
    assert np.linalg.norm(ours - theirs) < 1e-3 * np.linalg.norm(theirs)


def test_silero_vad(folder):
    spoken = answer("onnxruntime", "piper", folder)
    resampled = np.interp(np.arange(0, len(spoken), 22050 / 16000), np.arange(len(spoken)), spoken)
    silence = np.zeros(16000)
    with wave.open(str(folder / "speech.wav"), "wb") as file:
        file.setparams((1, 2, 16000, 0, "NONE", ""))
        file.writeframes((np.concatenate([silence, resampled] * 2) * 30000).astype(np.int16).tobytes())
    (spans, probabilities), theirs = both("silero_vad", folder)
    assert spans == theirs[0]
    assert len(spans) >= 2
    np.testing.assert_allclose(probabilities, theirs[1], atol=1e-4)
