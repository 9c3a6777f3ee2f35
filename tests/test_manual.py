"""Runs every Python example in the README and the manual, and follows their links."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import tutorials

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
TUTORIALS = sorted((ROOT / "docs" / "tutorials").glob("*.md"))


def examples(page):
    return re.findall(r"^```python\n(.*?)^```$", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_examples_run(page, device, tmp_path):
    """A page's examples build on each other. Those that import CuPy need a GPU."""
    blocks = examples(page)
    on_host = [block for block in blocks if "import cupy" not in block]
    if device.kind == "gpu" and on_host == blocks:
        pytest.skip("no example needs a GPU")
    (tmp_path / "examples.py").write_text("\n".join(blocks if device.kind == "gpu" else on_host), encoding="utf-8")
    run = subprocess.run([sys.executable, "examples.py"], cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr


@pytest.mark.parametrize("page", TUTORIALS, ids=lambda page: page.name)
def test_tutorials_work_word_for_word(page, tmp_path):
    tutorials.follow(page, tmp_path)


def test_the_api_reference_is_what_the_docstrings_say():
    written = runpy.run_path(ROOT / "docs" / "write_api.py")["page"]()
    assert (ROOT / "docs" / "api.md").read_text(encoding="utf-8") == written, "run docs/write_api.py"


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES + TUTORIALS, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)
