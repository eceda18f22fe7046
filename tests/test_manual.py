"""The manual's examples run, and its links lead somewhere. `suites/test_manual.py` runs the pages that download."""

import re

import pytest

from tests import manual


@pytest.mark.parametrize("page", [p for p in manual.MANUAL if manual.examples(p) and not manual.needs_downloads(p)])
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    manual.run(page)


@pytest.mark.parametrize("page", ["README.md", *manual.PAGES])
def test_the_links_lead_somewhere(page):
    page = manual.ROOT / page
    prose = re.sub(r"(?s)```.*?```", "", page.read_text(encoding="utf-8"))
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
