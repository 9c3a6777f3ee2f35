"""The tuner's decisions, on scripted times, and whole runs on real engines."""

import json
import os
import subprocess
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from scripted_engines import Script, cli, relu_of, runs, world  # noqa: F401

import pyhipdnn
from pyhipdnn._core.errors import FallbackWarning
from pyhipdnn._costs.tables import table_at
from pyhipdnn._devices import cpu
from pyhipdnn._planning.dispatch import forget_choices
from pyhipdnn._tuning import contest, tuner
from pyhipdnn._tuning.timing import Buffers, Stopwatch

# ruff: noqa: F811
THREE = [relu_of(count) for count in (100, 200, 300)]


def tune(*problems, **keywords):
    return pyhipdnn.tune(problems or relu_of(100), device="cpu", **keywords)


def tuned_problems(table=None):
    return [row.problem for row in table_at(table).rows()]


def test_tuning_replaces_the_estimates_choice_and_keeps_every_measurement(world):
    assert runs(world, 100) == "numba:narrow"
    assert not world.timings
    report = tune()
    assert report.ok
    assert runs(world, 100) == "numba:wide"
    assert runs(world, 100, engine="vendor") == "vendor:gemm"
    (row,) = table_at(None).rows()
    assert {name: (m.estimate_us, m.us) for name, m in row.measurements.items()} == {
        "numba:narrow": (10, 30),
        "numba:wide": (12, 20),
        "vendor:gemm": (14, 25),
    }
    assert row.versions == {"numba": "1", "vendor": "1"}
    assert "total: default 30.0 us, tuned 20.0 us, 1.50x" in str(report)


def test_the_report_has_the_stored_format(world):
    found = json.loads(tune().to_json())
    sample = json.loads((Path(__file__).parents[1] / "samples" / "tune-report-v1.json").read_text())
    assert found["results"][0].items() >= sample.pop("results")[0].items()
    assert (found | {"device": sample["device"], "table": sample["table"]}).items() >= sample.items()


@pytest.mark.parametrize(
    ("rival", "winner"),
    [
        (Script(12, 29.7), "numba:narrow"),
        (Script(12, 27, jitter=(0.8, 1, 1.2)), "numba:narrow"),
        (Script(12, 27), "numba:wide"),
    ],
    ids=["tiny gain", "noisy gain", "clear gain"],
)
def test_a_win_inside_the_noise_changes_nothing(world, rival, winner):
    world.ours.scripts["wide"], world.vendor.scripts = rival, {}
    (result,) = tune().results
    assert table_at(None).rows()[0].us("numba:wide") < 30
    assert result.tuned == runs(world, 100) == winner


@pytest.mark.parametrize("estimate_us", [1, 100], ids=["the default", "a rival"])
def test_a_wrong_candidate_is_never_chosen(world, estimate_us):
    world.vendor.scripts["gemm"] = Script(estimate_us, 1, is_wrong=True)
    outcome = cli("tune", relu_of(100), "--device", "cpu")
    assert outcome.exit_code == 1
    assert "vendor:gemm FAILED" in outcome.stdout
    assert runs(world, 100) == "numba:wide"
    with pytest.raises(pyhipdnn.NotSupportedError, match="vendor:gemm failed its check"):
        runs(world, 100, engine="vendor")
    explanation = pyhipdnn.explain(pyhipdnn.relu, np.ones(100, np.float32))
    assert [c.engine for c in explanation.candidates] == ["numba", "numba"]
    assert "failed its check" in explanation.declined["vendor"]
    assert not tune().ok


def test_little_is_spent_on_hopeless_candidates(world):
    world.ours.scripts |= {
        "direct": Script(5000, 5000),
        "slow": Script(400, 400),
        "broken": Script(1, 1, declines=True),
    }
    (result,) = tune().results
    assert (result.default, result.tuned) == ("numba:narrow", "numba:wide")
    assert world.runs["numba:direct"] == 0
    assert 0 < world.runs["numba:slow"] < world.runs["numba:wide"] / 10
    measurements = table_at(None).rows()[0].measurements
    assert [measurements[f"numba:{name}"].status for name in ("direct", "slow", "broken")] == [
        "skipped",
        "slow",
        "declined",
    ]
    assert runs(world, 100) == "numba:wide"


def test_a_candidate_that_departs_is_measured_but_does_not_win(world):
    world.vendor.scripts["gemm"] = Script(1, 1, fields={"departures": ("it swallows NaN",)})
    assert tune().results[0].tuned == runs(world, 100) == "numba:wide"
    assert table_at(None).rows()[0].us("vendor:gemm") == 1


def test_buffers_rotate_through_several_caches_and_keep_their_layout():
    problem = pyhipdnn.Problem.parse("activation x=f32:1048576:-4@4 activation=relu")
    seen = set()
    stopwatch = Stopwatch(problem, Buffers(cpu()))
    stopwatch.time(lambda pointers, *_: seen.add(tuple(pointers)), 0, stopwatch.calls_in_pass(1e-4), 1)
    assert len(seen) * problem.nbytes >= 3 * cpu().traits.cache_bytes
    assert {(x % 16, out % 16) for x, out in seen} == {(4, 0)}
    starts = sorted(start for x, out in seen for start in (x + problem.x.span[0], out))
    assert min(np.diff(starts)) >= problem.x.nbytes


def test_the_budget_stops_a_run_and_the_next_resumes(world, monkeypatch):
    for module in (contest, tuner):
        monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: world.now))
    report = tune(*THREE, budget=4.5)  # each of a problem's three compiles takes a second
    assert [result.status for result in report.results] == ["tuned", "unfinished", "unfinished"]
    assert report.ok
    assert world.now == 5
    assert [result.status for result in tune(*THREE[::-1], budget=0).results] == ["unfinished", "unfinished", "known"]
    assert [result.status for result in tune(*THREE).results] == ["known", "tuned", "tuned"]
    assert tuned_problems() == THREE


def test_ctrl_c_keeps_finished_work(world, tmp_path):
    world.interrupt_at = THREE[2]
    outcome = cli("tune", *THREE, "--device", "cpu", "--json", tmp_path / "report.json")
    assert outcome.exit_code == 130
    assert "2 tuned, 1 unfinished" in outcome.stdout
    assert "[2/3]" in outcome.stderr
    assert len(json.loads((tmp_path / "report.json").read_text())["results"]) == 3
    assert tuned_problems() == THREE[:2]
    with pytest.raises(KeyboardInterrupt):
        tune(*THREE)
    world.interrupt_at = None
    assert "1 tuned, 2 known" in cli("tune", *THREE, "--device", "cpu").stdout


def test_a_stale_row_is_measured_again(world):
    tune()
    world.vendor.release, world.vendor.scripts["gemm"].us = "2", 10
    assert tune().results[0].status == "tuned"
    assert runs(world, 100) == "vendor:gemm"


@pytest.mark.parametrize("first", [0, 1])
def test_shards_merge_into_a_table_for_every_rank(world, tmp_path, monkeypatch, first):
    problems = [relu_of(count) for count in range(100, 107)]
    parts, merged = [tmp_path / f"part{index}.jsonl" for index in range(3)], tmp_path / "all.jsonl"
    for index, part in enumerate(parts):
        order = problems[index:] + problems[:index]
        assert cli("tune", *order, "--device", "cpu", "--shard", f"{first + index}/3", "--table", part).exit_code == 0
    assert sorted(len(tuned_problems(part)) for part in parts) == [2, 2, 3]
    assert "7 rows added" in cli("table", "merge", *parts, "--table", merged).stdout
    assert "0 rows added" in cli("table", "merge", *parts, "--table", merged).stdout
    assert sorted(tuned_problems(merged)) == problems
    assert runs(world, 103) == "numba:narrow"

    monkeypatch.setenv("PYHIPDNN_TABLE", str(merged))
    forget_choices()
    content, world.timings = merged.read_bytes(), 0
    with pyhipdnn.benchmarking():
        assert runs(world, 103) == "numba:wide"
        assert not world.timings
        runs(world, 999)
    assert merged.read_bytes() == content
    assert tuned_problems() == [relu_of(999)]


@pytest.mark.parametrize(
    ("options", "status", "cause"),
    [
        (["--shard", "4/3"], 2, "--shard must be I/N"),
        (["--shard", "0/0"], 2, "--shard must be I/N"),
        (["--budget", "-1"], 2, "budget must not be negative"),
        (["--budget", "nan"], 2, "budget"),
        (["--budget", "0"], 3, "the budget ran out"),
        (["--table", "notes.txt"], 2, "is not a cost table"),
        (["--table", "."], 2, "is not a regular file"),
        (["--table", "same", "--json", "same"], 2, "would overwrite a cost table"),
        (["--json", "absent/report.json"], 2, "cannot write"),
    ],
)
def test_bad_options_are_refused_before_any_work(world, tmp_path, monkeypatch, options, status, cause):
    monkeypatch.chdir(tmp_path)
    Path("notes.txt").write_text("buy milk\n")
    outcome = cli("tune", relu_of(100), "--device", "cpu", *options)
    assert (outcome.exit_code, cause in outcome.stderr) == (status, True), outcome.stderr
    assert not world.runs
    assert Path("notes.txt").read_text() == "buy milk\n"


@pytest.mark.parametrize(
    ("problem", "status", "exit_code"), [(relu_of(2**45), "too large", 2), ("lrn x=f32:2x3 size=3", "unsupported", 3)]
)
def test_a_refused_problem_does_not_stop_the_others(world, problem, status, exit_code):
    outcome = cli("tune", problem, relu_of(100), "--device", "cpu")
    assert outcome.exit_code == exit_code
    assert f"1 tuned, 1 {status}" in outcome.stdout


def test_benchmarking_tunes_once_and_only_in_its_own_thread(world):
    runs(world, 100)
    with pyhipdnn.benchmarking():
        other = threading.Thread(target=runs, args=(world, 200))
        other.start()
        other.join()
        runs(world, 300, engine="numba:narrow")
        assert not world.timings
        assert runs(world, 100) == "numba:wide"
    timings = world.timings
    with pyhipdnn.benchmarking():
        runs(world, 100)
    assert runs(world, 100) == "numba:wide"
    runs(world, 400)
    assert world.timings == timings
    assert tuned_problems() == [relu_of(100)]


def test_a_read_only_home_keeps_measurements_in_memory(world, tmp_path, monkeypatch):
    (tmp_path / "file").touch()  # unlike a mode, this also stops root
    monkeypatch.setenv("PYHIPDNN_CACHE_DIR", str(tmp_path / "file" / "cache"))
    with pytest.warns(FallbackWarning, match="only until this process ends") as caught:
        assert tune(*THREE).ok
    assert len(caught) == 1
    assert runs(world, 100) == "numba:wide"


@pytest.fixture
def own_user_table(tmp_path, monkeypatch):
    """An empty table, beside the kernels that other tests have compiled."""
    kernels = Path(os.environ["PYHIPDNN_CACHE_DIR"]) / "kernels"
    kernels.mkdir(parents=True, exist_ok=True)
    (tmp_path / "kernels").symlink_to(kernels)
    monkeypatch.setenv("PYHIPDNN_CACHE_DIR", str(tmp_path))
    yield
    forget_choices()


@pytest.mark.usefixtures("own_user_table")
def test_the_tuner_leaves_the_callers_data_alone(device):
    x = device.upload(np.full(1237, -8, np.float32))
    with pyhipdnn.benchmarking():
        pyhipdnn.leaky_relu(x, negative_slope=0.5, out=x)
    assert (device.download(x) == -4).all()
    assert pyhipdnn.explain(pyhipdnn.leaky_relu, x, negative_slope=0.5).source == "measured"


@pytest.mark.usefixtures("own_user_table")
def test_a_second_process_measures_nothing(device):
    problems = [relu_of(1000), "conv x=f32:2x8x9x9 w=f32:16x8x3x3 padding=1"]
    report = pyhipdnn.tune(problems, device=device.kind)
    assert report.ok, report
    program = f"""
import pyhipdnn
from pyhipdnn._devices import find_device
from pyhipdnn._planning.choice import choose
device = find_device({device.kind!r})
type(device).time = None
for result in pyhipdnn.tune({problems!r}, device=device.kind).results:
    cost = choose(result.problem, device).cost
    print(result.status, cost.candidate, cost.source)
"""
    second = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=False)
    assert second.stdout.splitlines() == [f"known {result.tuned} measured" for result in report.results], second.stderr
