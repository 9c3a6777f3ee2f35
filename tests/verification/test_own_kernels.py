"""Checking a kernel of one's own: in one line, on any arrays, with a failure that can be worked on."""

import functools
import json
import re
import shlex
import sys

import numpy as np
import pytest
from scripted_engines import cli

import pyhipdnn
from pyhipdnn import reference
from pyhipdnn._devices.architectures import AbsentGPU
from pyhipdnn._devices.host import CPU
from pyhipdnn._verification.own_function import OwnFunction
from pyhipdnn._verification.selection import Selection
from pyhipdnn._verification.settings import Settings
from pyhipdnn.testing import assert_verified

RELU = "activation x=f32:4x6x9x9 activation=relu"


def spoilt(index):
    def relu(x):
        y = np.maximum(x, 0)
        y[index] += 1
        return y

    return relu


def verify(function, problem=RELU, **options):
    return pyhipdnn.verify(problem, function=function, device="cpu", **options)


def test_one_line_passes_a_right_kernel_and_fails_a_wrong_one(device):
    library = sys.modules[type(device.upload(np.zeros(1))).__module__.partition(".")[0]]
    options = {"device": device.kind, "dtype": "float32", "save_failures": None}
    assert_verified(lambda x: library.maximum(x, 0), "relu", **options)
    with pytest.raises(AssertionError, match="expected nan"):
        assert_verified(lambda x: library.where(x > 0, x, 0).astype(x.dtype), "relu", **options)


def test_pytorchs_functions_get_tensors(device):
    torch = pytest.importorskip("torch")
    for function in (torch.relu, torch.nn.ReLU(), functools.partial(torch.clamp, min=0)):
        assert_verified(function, "relu", device=device.kind, dtype=("float32", "bfloat16"))
    assert not pyhipdnn.verify(RELU, function=lambda x: x.abs(), arrays="torch", device=device.kind).ok


@pytest.mark.parametrize(("where", "has_split_elements"), [(CPU(), True), (AbsentGPU("gfx942"), False)])
def test_only_the_cpu_hands_a_function_split_elements(where, has_split_elements):
    jobs = Selection(None, "relu", "float32").jobs(Settings(), OwnFunction(abs), where)
    assert any(not job.problem.x.is_whole for job in jobs) == has_split_elements


def test_a_mistyped_operator_gets_a_hint():
    with pytest.raises(ValueError, match="did you mean local_response_norm"):
        assert_verified(np.abs, "lrn")


@pytest.mark.parametrize(
    ("index", "place"),
    [
        (np.s_[:, 4], "in channel 4"),
        (np.s_[3, 5, 8, 5:], "the last 4 elements"),
        (np.s_[:, :, ::8], "on the border, within 1 of an edge"),
        (np.s_[:, :, ::2, ::2], "scattered"),
    ],
)
def test_it_says_where_the_wrong_elements_lie(index, place):
    [result] = verify(spoilt(index), data="ordinary").results
    assert place in result.message


def test_a_failure_is_saved_with_its_inputs_and_what_was_expected(tmp_path):
    [result] = verify(spoilt((1, 2, 3, 4)), data="ordinary", save_failures=tmp_path / "failures").results
    with np.load(result.saved) as saved:
        np.testing.assert_array_equal(saved["out_expected"], reference.relu(saved["x"]))
        assert np.argwhere(abs(saved["out"] - saved["out_expected"]) > saved["out_bound"]).tolist() == [[1, 2, 3, 4]]


def test_a_wider_bound_is_stated():
    def rough(x):
        return np.maximum(x, 0) * np.float32(1 + 3e-5)

    assert not verify(rough, data="ordinary").ok
    report = verify(rough, data="ordinary", bound_factor=4)
    assert report.ok
    assert re.search(r"PASSED.* 4", str(report))
    assert json.loads(report.to_json())["bound_factor"] == 4


def test_a_check_that_raised_shows_no_small_error():
    report = verify(lambda x: 1 / 0)
    assert {result.error for result in report.results} == {np.inf}
    assert "ZeroDivisionError" in str(report)


def test_from_the_command_line_with_a_replay(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "authors_kernels.py").write_text("good = lambda x: x.clip(0)\nbad = abs\n")
    common = ("verify", "--operator", "relu", "--dtype", "float32", "--device", "cpu", "--function")
    assert cli(*common, "authors_kernels:good").exit_code == 0
    outcome = cli(*common, "authors_kernels.py:bad", "--json", "-")
    assert outcome.exit_code == 1
    assert cli(*shlex.split(json.loads(outcome.stdout)["results"][0]["replay"])[1:]).exit_code == 1
    missing = cli(*common, "authors_kernels:absent")
    assert (missing.exit_code, "absent" in missing.stderr) == (2, True)


@pytest.mark.parametrize("content", ["MIOpenDriver rnn -k 4\n", "no problem here\n"])
def test_input_that_was_left_out_is_in_the_verdict(tmp_path, content):
    (tmp_path / "other.log").write_text(content)
    words = ("--function", "pyhipdnn:relu", "--device", "cpu", "--json", tmp_path / "report.json")
    outcome = cli("verify", RELU, tmp_path / "other.log", *words)
    report = json.loads((tmp_path / "report.json").read_text())
    assert (outcome.exit_code, report["ok"]) == (0, False)
    assert "other.log" in report["left_out"][0]
    assert outcome.stdout.splitlines()[-1].startswith("INCOMPLETE")
