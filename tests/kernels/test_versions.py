"""An edit to one kernel makes only the rows stale that depend on it."""

import shutil

import numpy as np
import pytest

import pyhipdnn
from pyhipdnn import Problem
from pyhipdnn._costs.rows import FORMAT, Measurement, Row, arch_of
from pyhipdnn._costs.tables import user_table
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


def test_an_edited_winner_still_beats_a_slow_sibling_whose_measurement_holds(today, cache):
    x, w = np.ones((2, 8, 8, 8), np.float32), np.ones((8, 1, 3, 3), np.float32)
    problem = pyhipdnn.explain(pyhipdnn.conv, x, w, groups=8).problem
    offered = survey(problem, cpu(), "numba").candidates
    times = {str(c): Measurement(us=60 if c.name == "direct" else 5, estimate_us=c.estimate * 1e6) for c in offered}
    winner, traits = str(min(offered, key=lambda c: c.estimate)), cpu().traits
    fields = {"device": traits.name, "arch": arch_of(traits), "versions": versions(offered, cpu()), "date": "2026"}
    fields |= {"default": winner, "chosen": winner, "measurements": times, **problem.features()._asdict()}
    user_table().keep([Row(table_format=FORMAT, problem=str(problem), **fields)])

    for edited in ("strips.py", "depthwise.py"):
        with (digests.KERNELS / edited).open("a") as file:
            file.write("# edited\n")
    today()
    ranked = pyhipdnn.explain(pyhipdnn.conv, x, w, groups=8, engine="numba").candidates
    assert [(str(c), c.source) for c in (ranked[0], ranked[-1])] == [
        (winner, "estimated"),
        ("numba:direct", "measured"),
    ]
