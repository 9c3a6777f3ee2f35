"""An edit to one kernel makes only the rows stale that depend on it."""

import shutil

import pytest

from pyhipdnn import Problem
from pyhipdnn._costs.versions import versions
from pyhipdnn._devices import cpu
from pyhipdnn._planning.choice import survey
from pyhipdnn.kernels.lang import versions as digests

PROBLEMS = {
    "relu": "activation x=f32:64 activation=relu",
    "lrn": "lrn x=f32:2x8x4x4 size=5",
    "batchnorm": "batchnorm x=f32:2x8x4x4 mean=f32:8 var=f32:8",
}


@pytest.fixture
def today(tmp_path, monkeypatch):
    """Over a copy of the kernels, each problem's versions as a new process would see them."""

    def forget():
        digests.language_version.cache_clear()
        digests.module_version.cache_clear()

    def read():
        forget()
        return {name: versions(survey(Problem.parse(text), cpu()).candidates, cpu()) for name, text in PROBLEMS.items()}

    monkeypatch.setattr(digests, "KERNELS", shutil.copytree(digests.KERNELS, tmp_path / "kernels"))
    yield read
    forget()


@pytest.mark.parametrize(
    ("edited", "stale"),
    [
        ("lrn.py", {"lrn"}),
        ("damping.py", {"lrn"}),
        ("batchnorm.py", {"batchnorm"}),
        ("formulas.py", {"relu", "batchnorm"}),
        ("depthwise.py", set()),
        ("lang/packs.py", set(PROBLEMS)),
    ],
)
def test_an_edit_changes_the_versions_that_depend_on_it(today, edited, stale):
    before = today()
    with (digests.KERNELS / edited).open("a") as file:
        file.write("# edited\n")
    assert {name for name, found in today().items() if found != before[name]} == stale
