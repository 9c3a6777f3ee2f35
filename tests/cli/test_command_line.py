"""What all commands share: mistyped options, pipes and the option --json."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from scripted_engines import cli, relu_of

from pyhipdnn._core.errors import Unavailable

SAMPLES = Path(__file__).parents[1] / "samples"


@pytest.mark.parametrize(
    "words", ["MIOpenDriver conv -n 8", "./bin/MIOpenDriver pool -n 8", "convfp16 --batchsize 8", "lrn -N 5"]
)
@pytest.mark.parametrize("command", ["verify", "tune", "explain", "compile", "list"])
def test_a_driver_command_without_quotes_gets_a_hint(command, words):
    outcome = cli(command, *words.split())
    assert (outcome.exit_code, outcome.stdout) == (2, "")
    assert "in quotes" in outcome.stderr


def test_a_mistyped_option_gets_its_own_hint():
    outcome = cli("tune", "MIOpenDriver conv -n 8", "--budgt", "3")
    assert outcome.exit_code == 2
    assert "--budget" in outcome.stderr


@pytest.mark.parametrize(("arguments", "status"), [(["list", "alexnet"], 0), (["list", "alexnet", "absent.log"], 2)])
def test_a_reader_that_leaves_early_changes_no_exit_status(arguments, status):
    reading, writing = os.pipe()
    os.close(reading)
    with os.fdopen(writing, "w") as pipe:
        ended = subprocess.run([sys.executable, "-m", "pyhipdnn", *arguments], stdout=pipe, stderr=subprocess.PIPE)
    assert ended.returncode == status
    assert b"Broken" not in ended.stderr


def test_json_to_standard_output(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    outcome = cli("explain", relu_of(8), "--device", "cpu", "--json", "-")
    assert [result["problem"] for result in json.loads(outcome.stdout)["results"]] == [relu_of(8)]
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "words",
    [
        "explain problems-v1.txt --json ./problems-v1.txt",
        "verify --json graph-v1.json",
        "tune --json graph-v1.json problems-v1.txt",
        "explain problems-v1.txt --json costs-v1.jsonl",
    ],
)
def test_json_overwrites_no_input(tmp_path, monkeypatch, words):
    monkeypatch.chdir(shutil.copytree(SAMPLES, tmp_path / "samples"))
    monkeypatch.setenv("PYHIPDNN_TABLE", "costs-v1.jsonl")
    outcome = cli(*words.split())
    assert (outcome.exit_code, "would overwrite" in outcome.stderr) == (2, True)
    assert all(Path(sample.name).read_bytes() == sample.read_bytes() for sample in SAMPLES.iterdir())


def test_json_replaces_an_earlier_report(tmp_path):
    for count in (8, 9):
        assert cli("explain", relu_of(count), "--device", "cpu", "--json", tmp_path / "report.json").exit_code == 0
    assert json.loads((tmp_path / "report.json").read_text())["results"][0]["problem"] == relu_of(9)


def test_table_show_names_a_further_table_that_is_missing(tmp_path, monkeypatch):
    monkeypatch.setenv("PYHIPDNN_TABLE", str(tmp_path / "absent.jsonl"))
    outcome = cli("table", "show")
    assert outcome.exit_code == 2
    assert "absent.jsonl: No such file" in outcome.stderr


@pytest.mark.parametrize("command", ["verify", "tune", "explain"])
def test_falling_back_to_the_cpu_is_said(command, monkeypatch, tmp_path):
    def broken():
        raise Unavailable("the driver is too old")

    monkeypatch.setattr("pyhipdnn._devices.accelerator.current_index", broken)
    outcome = cli(command, relu_of(8), *["--table", tmp_path / "costs.jsonl"] * (command == "tune"))
    assert outcome.exit_code == 0
    assert "using the CPU, because the driver is too old" in outcome.stderr
