"""`pyhipdnn verify` and `pyhipdnn.verify`, as their users see them."""

import json
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import pyhipdnn
from pyhipdnn import reference
from pyhipdnn._accuracy.guarded_arrays import GuardedArray
from pyhipdnn._cli import app
from pyhipdnn._core import children as children
from pyhipdnn._core.activations import ACTIVATIONS
from pyhipdnn._core.problem import OPERATORS
from pyhipdnn._devices import cpu
from pyhipdnn._planning.choice import survey
from pyhipdnn._verification import self_test
from pyhipdnn._verification.coverage import built_in_problems

RELU = "v1 activation x=f32:3x7x11 activation=relu"
LRN = "v1 lrn x=f32:2x7x5x9 size=4 alpha=2.0"

# Workers are fresh interpreters, so faults get into them the way a broken installation would.
FAULTY_ENGINE = """
import dataclasses, time
from pyhipdnn._engines.handwritten import Handwritten
from pyhipdnn._core.errors import Unavailable

FAULTS = {
    "wild": lambda run, x, out, *rest: run([x, 256], *rest),
    "idle": lambda *arguments: None,
    "stuck": lambda *arguments: time.sleep(100),
    "sound": lambda run, x, out, *rest: (print("chatter", flush=True), run([x, out], *rest)),
}

def refuse():
    raise Unavailable("no such intrinsic")

def with_fault(name, honest):
    run = honest.prepare()
    faulty = lambda pointers, *rest: FAULTS[name](run, *pointers, *rest)
    return dataclasses.replace(honest, name=name, prepare=refuse if name == "uncompilable" else lambda: faulty)

real = Handwritten.candidates
Handwritten.candidates = lambda *arguments: [with_fault(name, real(*arguments)[0]) for name in NAMES]
"""


def verify(*arguments):
    return CliRunner().invoke(app, ["verify", *map(str, arguments)], catch_exceptions=False)


@pytest.fixture
def plant(tmp_path, monkeypatch):
    def plant(*names):
        (tmp_path / "sitecustomize.py").write_text(f"NAMES = {names}\n{FAULTY_ENGINE}")
        monkeypatch.syspath_prepend(tmp_path)

    return plant


def test_every_candidate_is_run_and_named(device, tmp_path):
    outcome = verify(RELU, "--device", device.kind, "--seed", 7, "--json", tmp_path / "report.json")
    report = json.loads((tmp_path / "report.json").read_text())
    assert (outcome.exit_code, report["ok"], report["seed"]) == (0, True, 7), outcome.output
    found = survey(pyhipdnn.Problem.parse(RELU), device)
    ran = [(f"{r['engine']}:{r['candidate']}", r["data"]) for r in report["results"] if r["compared"] == 3 * 7 * 11]
    assert sorted(ran) == sorted((str(c), data) for c in found.candidates for data in ("ordinary", "extreme"))
    assert all(name in outcome.stdout for name, _ in ran)
    for engine, reason in found.declined.items():
        assert f"skipped 1 by {engine}: {reason}" in outcome.stdout
    assert outcome.stdout.endswith("PASSED\n")
    assert "1/1" in outcome.stderr


def test_json_keeps_the_fields_of_version_1():
    sample = json.loads((Path(__file__).parents[1] / "samples" / "verify-report-v1.json").read_text())
    report = json.loads(pyhipdnn.verify(RELU, device="cpu", function=lambda x: np.fmax(x, 0)).to_json())
    assert report.keys() >= sample.keys()
    assert (report["version"], report["ok"], report["unverified"]) == (sample["version"], False, [])
    for result, stored in zip(report["results"], sample["results"], strict=True):
        assert {name: type(result[name]) for name in stored} == {name: type(value) for name, value in stored.items()}
        assert all(result[name] == stored[name] for name in ("problem", "data", "status", "compared", "error"))


def test_crash_costs_only_its_own_check(device, plant):
    plant("wild", "sound")
    report = pyhipdnn.verify(RELU, device=device.kind, engine="numba")
    assert [(r.candidate, r.status) for r in report.results] == [("wild", "crashed"), ("sound", "passed")] * 2
    assert not report.ok
    assert ("Segmentation fault" if device.kind == "cpu" else "process ended") in report.results[0].message
    assert "--engine numba:wild" in report.results[0].replay


def test_hang_is_ended(plant, monkeypatch):
    plant("stuck")
    monkeypatch.setattr(children, "SILENT_SECONDS", 1.5)
    report = pyhipdnn.verify(RELU, device="cpu", engine="numba:stuck")
    assert {(r.status, r.message) for r in report.results} == {("crashed", "it gave no answer for 1.5 s")}


def test_failure_prints_a_command_that_replays_it(plant):
    plant("sound", "idle")
    outcome = verify(RELU, "--device", "cpu", "--seed", 5)
    assert outcome.exit_code == 1
    lines = outcome.stdout.splitlines()
    at = next(n for n, line in enumerate(lines) if line.startswith("failed: numba:idle"))
    assert all(part in lines[at + 1] for part in ("out[0, 0, 0] is nan", "never written", "expected"))
    replayed = verify(*shlex.split(lines[at + 2].partition("replay: pyhipdnn verify ")[2]))
    assert replayed.exit_code == 1
    assert "\n".join(lines[at : at + 3]) in replayed.stdout
    assert "numba:sound" not in replayed.stdout


def test_nothing_ran_is_no_pass():
    outcome = verify(RELU, "--device", "cpu", "--engine", "blas")
    assert outcome.exit_code == 3
    assert "skipped 1 by blas" in outcome.stdout
    assert "NOT VERIFIED" in outcome.stdout
    assert not pyhipdnn.verify([], device="cpu").ok


def test_kernel_that_does_not_compile_is_no_pass(plant):
    plant("sound", "uncompilable")
    outcome = verify(RELU, "--device", "cpu")
    assert outcome.exit_code == 3
    assert "skipped 2 by numba: no such intrinsic" in outcome.stdout
    assert f"not verified: {RELU}" in outcome.stdout


def test_missing_gpu(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    assert verify("--device", "gpu").exit_code == 3
    with pytest.raises(pyhipdnn.NotSupportedError, match="no GPU"):
        pyhipdnn.verify(device="gpu")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["lrn x=f32:2x3 size=0"], "size"),
        (["--engine", "nope"], "nope"),
        (["--seed", "-1"], "--seed"),
        (["--self-test", RELU], "--self-test"),
        (["--json", "no/such/folder.json"], "cannot write"),
        (["activation x=f32:1000000x1000000 activation=relu"], "GB"),
    ],
)
def test_bad_input_is_refused_at_once(arguments, cause):
    outcome = verify("--device", "cpu", *arguments)
    assert (outcome.exit_code, outcome.stdout) == (2, "")
    assert cause in outcome.stderr


@pytest.mark.parametrize(
    ("keywords", "error"),
    [
        ({"function": pyhipdnn.relu}, ValueError),
        ({"problems": RELU, "function": "relu"}, TypeError),
        ({"problems": RELU, "function": pyhipdnn.relu, "engine": "numba"}, ValueError),
        ({"problems": RELU, "seed": 1.5}, TypeError),
        ({"device": "tpu"}, ValueError),
    ],
)
def test_bad_arguments(keywords, error):
    with pytest.raises(error, match=list(keywords)[-1]):
        pyhipdnn.verify(**keywords)


def test_self_test_catches_every_fault(device):
    outcome = verify("--self-test", "--device", device.kind)
    assert outcome.exit_code == 0, outcome.output
    assert outcome.stdout.count("  caught  ") == len(self_test.faults())


def test_self_test_fails_on_a_blind_harness(monkeypatch):
    monkeypatch.setattr(GuardedArray, "find_stray_write", lambda self: None)
    outcome = verify("--self-test", "--device", "cpu")
    assert outcome.exit_code == 1
    assert [line.split("  ")[0] for line in outcome.stdout.splitlines() if "MISSED" in line] == ["write past the end"]


def test_default_run_covers_every_operator_with_few_kernels():
    problems = built_in_problems(full=False)
    assert {problem.operator for problem in problems} == set(OPERATORS)
    for operator in ("activation", "conv"):
        assert len({problem.first.dtype for problem in problems if problem.operator == operator}) > 2
    assert {problem.first.dtype for problem in problems} == {"float16", "bfloat16", "float32", "float64"}
    assert len({k for problem in problems for c in survey(problem, cpu()).candidates for k in c.kernels}) <= 3 * len(
        OPERATORS
    )


def test_full_run_sweeps_every_activation_in_both_directions():
    swept = {
        (p.operator, p.x.dtype, p.activation.name)
        for p in built_in_problems(full=True)
        if p.operator.startswith("activation") and p.x.size >= 2**16
    }
    assert len(swept) == 2 * 4 * len(ACTIVATIONS)


def test_full_says_when_it_has_nothing_to_sweep():
    with pytest.warns(UserWarning, match="65,536 elements"):
        pyhipdnn.verify("activation x=f16:100 activation=abs", device="cpu", function=np.abs, full=True)


def test_full_adds_a_sweep_that_finds_a_single_wrong_value():
    def function(x):
        return np.where(x == 1234, 0, np.maximum(x, 0))

    problem = "activation x=f16:65536 activation=relu"
    with np.errstate(invalid="ignore"):
        reports = [pyhipdnn.verify(problem, device="cpu", function=function, full=full) for full in (False, True)]
    assert [report.ok for report in reports] == [True, False]
    assert "is 0.0, expected 1234.0" in str(reports[1])


@pytest.mark.parametrize(
    ("problem", "function"),
    [
        (LRN, pyhipdnn.local_response_norm),
        (f"{LRN} return_scale=true", pyhipdnn.local_response_norm),
        (RELU, pyhipdnn.activate),
        (RELU, lambda x: pyhipdnn.relu(x)),
    ],
)
def test_own_function_on_the_device(device, problem, function):
    report = pyhipdnn.verify(problem, device=device.kind, function=function)
    assert report.ok, report


@pytest.mark.parametrize(
    ("function", "symptom"),
    [
        (lambda x, **keywords: reference.local_response_norm(x, **keywords).astype(x.dtype), ""),
        (lambda x, size, alpha: reference.local_response_norm(x, size, alpha=alpha).astype(x.dtype), ""),
        (lambda x, size: reference.local_response_norm(x, size).astype(x.dtype), "ulps off"),
        (reference.local_response_norm, "must be float32 of shape (2, 7, 5, 9), not float64"),
        (lambda x: x[0], "not float32 of shape (7, 5, 9)"),
        (lambda x: (x, x), "returned 2 arrays"),
        (lambda x: None, "never written"),
        (lambda x: 1 / 0, "it raised ZeroDivisionError"),
    ],
)
def test_own_function_is_judged_by_what_it_returns(function, symptom):
    report = pyhipdnn.verify(pyhipdnn.Problem.parse(LRN), device="cpu", function=function)
    assert (report.ok, symptom in str(report)) == (not symptom, True), report


def test_own_function_may_take_an_activations_parameters():
    def leaky(x, negative_slope):
        slopes.append(negative_slope)
        return np.where(x > 0, x, negative_slope * x)

    slopes = []
    assert pyhipdnn.verify(
        "activation x=f32:99 activation=leaky_relu,negative_slope:0.25", device="cpu", function=leaky
    )
    assert set(slopes) == {0.25}


def test_script_without_a_main_guard_runs_once(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(f"import pyhipdnn\nprint('start')\nprint(pyhipdnn.verify({RELU!r}, device='cpu').ok)\n")
    finished = subprocess.run([sys.executable, script], capture_output=True, text=True, check=True)
    assert finished.stdout == "start\nTrue\n"
