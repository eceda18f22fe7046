"""The examples of the manual's pages that download models."""

import subprocess

import pytest

from benchmarks import speech
from tests import manual


@pytest.mark.parametrize("page", [page for page in manual.MANUAL if manual.needs_downloads(page)])
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    subprocess.run(["sox", speech.spoken(speech.SENTENCE), "talk.mp3"], check=True)
    manual.run(page)
