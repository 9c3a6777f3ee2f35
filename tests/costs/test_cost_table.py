"""The cost table: its layers, stale rows, the model, damage, and many writers."""

import dataclasses
import json
import runpy
import subprocess
import sys
from pathlib import Path

import msgspec
import numpy as np
import pytest
from scripted_engines import Script, cli, relu_of, runs, world  # noqa: F401

import pyhipdnn
from pyhipdnn._core.errors import FallbackWarning
from pyhipdnn._costs import tables
from pyhipdnn._costs.rows import Measurement, decode, encode
from pyhipdnn._costs.tables import Table, table_at
from pyhipdnn._devices import cpu
from pyhipdnn._planning.dispatch import forget_choices
from pyhipdnn.kernels.lang.launch import Kernel

# ruff: noqa: F811
SAMPLE = Path(__file__).parents[1] / "samples" / "costs-v1.jsonl"
ROWS = decode(SAMPLE.read_bytes())[0]


@pytest.fixture(autouse=True)
def sample_device(monkeypatch):
    monkeypatch.setattr(cpu(), "traits", dataclasses.replace(cpu().traits, name="sample", arch="sample:+features"))


def row_of(count=100, **changes):
    at = pyhipdnn.Problem.parse(relu_of(count)).features()
    return msgspec.structs.replace(ROWS[0], **{"problem": relu_of(count)} | at._asdict() | changes)


def won_by(name, count=100, **changes):
    measurements = ROWS[0].measurements | {name: Measurement(us=5.0, estimate_us=10.0)}
    return row_of(count, chosen=name, measurements=measurements, **changes)


def explain(count=100):
    return pyhipdnn.explain(pyhipdnn.relu, np.ones(count, np.float32))


def sources():
    return {str(candidate): candidate.source for candidate in explain().candidates}


def test_the_format_is_read_and_written_as_in_the_sample(world, tmp_path, monkeypatch):
    assert [encode(row) for row in ROWS] == SAMPLE.read_bytes().splitlines()
    for row in ROWS:
        assert pyhipdnn.Problem.parse(row.problem).features() == (row.tags, row.sizes)
    monkeypatch.setenv("PYHIPDNN_TABLE", str(SAMPLE))
    world.vendor.scripts = {}
    outcome = cli("explain", relu_of(100), "--device", "cpu", "--json", tmp_path / "report.json")
    assert outcome.stdout.splitlines()[2].split() == ["*", "numba:wide", "20.0", "us", "measured"]
    expected = SAMPLE.with_name("explain-report-v1.json").read_text()
    assert json.loads((tmp_path / "report.json").read_text()) == json.loads(expected)
    assert not world.runs


def test_the_shipped_tables_are_whole_and_match_the_models_idea_of_nearness():
    for path in tables.SHIPPED.glob("*.jsonl"):
        rows, faults = decode(path.read_bytes())
        assert rows
        assert not faults
        assert {row.arch for row in rows} == {path.stem}
        assert all(pyhipdnn.Problem.parse(row.problem).features() == (row.tags, row.sizes) for row in rows)


def test_the_users_newest_row_then_a_further_table_then_the_shipped_one(world, tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "SHIPPED", tmp_path)
    Table(tmp_path / "sample.jsonl").keep([won_by("numba:wide", date="2030")])
    assert (str(explain().candidates[0]), explain().source) == ("numba:wide", "measured")
    Table(tmp_path / "further").keep([won_by("vendor:gemm", date="2029")])
    monkeypatch.setenv("PYHIPDNN_TABLE", str(tmp_path / "further"))
    assert explain().engine == "vendor"
    table_at(None).keep([won_by("numba:narrow", date="2028"), won_by("numba:wide", date="2027")])
    assert runs(world, 100) == "numba:narrow"


@pytest.mark.parametrize(
    ("row", "note", "measured"),
    [
        (row_of(device="other"), "measured on other, not on this device", set()),
        (row_of(versions={"numba": "1", "vendor": "0"}), "with vendor 0, not 1", {"numba:narrow", "numba:wide"}),
        (row_of(versions={"numba": "0", "vendor": "1"}), "with numba 0, not 1", {"vendor:gemm"}),
        (won_by("numba:gone"), "numba:gone, is no longer offered", {"numba:narrow", "numba:wide", "vendor:gemm"}),
    ],
)
def test_a_stale_row_is_a_miss_that_explain_reports(world, row, note, measured):
    table_at(None).keep([row])
    assert note in str(explain())
    assert {name for name, source in sources().items() if source == "measured"} == measured
    assert runs(world, 100) == str(explain().candidates[0])


def test_a_vendors_candidate_that_uses_our_kernels_is_stale_with_them(world):
    world.vendor.scripts["gemm"].fields = {"kernels": (Kernel("activation.transpose", (), (), ()),)}
    table_at(None).keep([row_of(versions={"numba": "0", "vendor": "1"})])
    assert set(sources().values()) == {"estimated"}


def test_a_slow_measurement_does_not_displace_a_stale_engine(world):
    table_at(None).keep([won_by("vendor:gemm", versions={"numba": "1", "vendor": "0"})])
    assert (explain().engine, explain().source) == ("vendor", "estimated")


def test_a_guess_does_not_displace_its_engines_measurements(world):
    world.ours.scripts["new"] = Script(1, 100)
    table_at(None).keep([row_of()])
    assert runs(world, 100) == "numba:wide"


def test_an_engine_that_stands_by_is_loaded_only_where_it_won(world):
    world.vendor.stands_by = True
    table_at(None).keep([row_of(100), won_by("vendor:gemm", 200)])
    runs(world, 100)
    runs(world, 201)
    assert world.asked == {"numba"}
    assert runs(world, 200) == "vendor:gemm"


def test_the_nearest_rows_calibrate_the_estimates(world):
    table_at(None).keep(
        [row_of(100), won_by("vendor:gemm", 100_000), won_by("numba:narrow", 111, device="other", arch="other")]
    )
    assert explain(110).source == "estimated"
    assert explain(110).candidates[0].seconds == pytest.approx(20e-6, rel=0.1)
    assert runs(world, 110) == "numba:wide"
    assert runs(world, 90_000) == "vendor:gemm"


def test_the_bench_compares_each_default_with_the_fastest(tmp_path, capsys):
    report = runpy.run_path(str(Path(__file__).parents[2] / "bench" / "cost_model.py"))["report"]
    table, measurements = Table(tmp_path / "table"), {"a:quick": Measurement(us=2, estimate_us=1)}
    measurements["a:slow"] = Measurement(us=8, estimate_us=1)
    for default, verdict in (("a:quick", "1.000, target 1.12: met"), ("a:slow", "2.000, target 1.12: missed")):
        table.keep([msgspec.structs.replace(ROWS[0], default=default, measurements=measurements)])
        assert report([table.path]) == (default == "a:quick")
        assert verdict in capsys.readouterr().out


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: text.replace(b"\n", b"\r\n"),
        lambda text: b"\xef\xbb\xbf" + text.rstrip(),
        lambda text: b"# our H100s\n\n" + text.replace(b"\n", b" \n\n\t\n"),
    ],
)
def test_a_table_that_an_editor_saved_reads_and_grows_the_same(tmp_path, resave):
    table = Table(tmp_path / "table")
    table.path.write_bytes(resave(SAMPLE.read_bytes()))
    table.check()
    table.keep([row_of(5, date="2030")])
    assert table.rows() == [*ROWS, row_of(5, date="2030")]


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (b"\x00\xff\xfe junk\n", "line 2: JSON is malformed"),
        (encode(ROWS[1])[:90], "line 2: Input data was truncated"),
        (encode(ROWS[1]).replace(b'"us":9.0', b'"us":-9.0'), "line 2: Expected `float` > 0"),
        (b'{"table_format":2}\n', "line 2: this release reads format 1, not 2"),
    ],
)
def test_a_damaged_table_gives_one_warning_and_is_never_overwritten(world, damage, cause):
    table_at(None).keep([row_of()])
    path = table_at(None).path
    path.write_bytes(content := path.read_bytes() + damage)
    with pytest.warns(FallbackWarning, match=cause) as caught:
        assert runs(world, 100) == "numba:wide"
    assert len(caught) == 1
    assert pyhipdnn.tune(relu_of(200), device="cpu").ok
    assert explain(200).source == "measured"
    assert path.read_bytes().startswith(content)


def test_a_missing_further_table_gives_a_warning(world, tmp_path, monkeypatch):
    monkeypatch.setenv("PYHIPDNN_TABLE", str(tmp_path / "absent"))
    with pytest.warns(FallbackWarning, match="PYHIPDNN_TABLE is ignored"):
        assert runs(world, 100) == "numba:narrow"


def test_table_commands(world, tmp_path):
    notes = tmp_path / "notes.txt"
    notes.write_text("buy milk\n")
    for arguments in (["merge", SAMPLE, notes], ["merge", SAMPLE, tmp_path / "absent"], ["clear", "--table", notes]):
        assert cli("table", *arguments).exit_code == 2
    assert notes.exists()
    assert "0 rows" in cli("table", "show").stdout
    assert cli("table", "merge", SAMPLE).exit_code == 0
    assert f"numba:wide 20.0 us {relu_of(100)}" in " ".join(cli("table", "show").stdout.split())
    assert runs(world, 100) == "numba:wide"
    assert "deleted" in cli("table", "clear").stdout
    forget_choices()
    assert runs(world, 100) == "numba:narrow"


WRITERS = """
import os, signal, sys
import pyhipdnn
from pyhipdnn._costs import tables
from pyhipdnn._tuning.tuner import Tuner
from pyhipdnn._devices import cpu

def die_while_writing(file, lines):
    for line in lines:
        file.write(line[: len(line) // 2])
        file.flush()
        os.kill(os.getpid(), signal.SIGKILL)

def problem(count):
    return pyhipdnn.Problem.parse(f"activation x=f32:{count} activation=relu")

assert Tuner(cpu(), sys.argv[1]).tune(problem(999)).ok  # so that the children share the compiled kernels
for writer in range(16):
    if not os.fork():
        tuner = Tuner(cpu(), sys.argv[1])
        for turn in range(3):
            if (writer, turn) == (5, 1):
                tables.append_lines = die_while_writing
            tuner.tune(problem(1000 + 10 * writer + turn))
        os._exit(0)
print(sorted(os.waitstatus_to_exitcode(os.wait()[1]) for _ in range(16)))
"""


def test_sixteen_processes_tune_into_one_table_and_one_is_killed_while_writing(tmp_path):
    table = Table(tmp_path / "table")
    done = subprocess.run([sys.executable, "-c", WRITERS, table.path], capture_output=True, text=True, check=False)
    assert done.stdout.strip() == str([-9] + [0] * 15), done.stderr
    with pytest.warns(FallbackWarning, match="1 of its 48 lines"):
        found = sorted(row.problem for row in table.rows())
    counts = {999} | {1000 + 10 * writer + turn for writer in range(16) for turn in range(3)} - {1051, 1052}
    assert found == sorted(map(relu_of, counts))


def test_record_collects_each_distinct_problem_once(world, tmp_path, monkeypatch):
    path = tmp_path / "problems.txt"
    monkeypatch.setenv("PYHIPDNN_RECORD", str(path))
    path.write_bytes(relu_of(1).encode() + b"\r\n")
    runs(world, 2)
    with path.open("a") as other_process:
        other_process.write(relu_of(3))
    for count in (1, 2, 3, 4, 4):
        forget_choices()
        runs(world, count)
    assert path.read_text().splitlines() == [relu_of(count) for count in (1, 2, 3, 4)]


def test_a_record_that_cannot_be_written_does_not_stop_a_call(world, tmp_path, monkeypatch):
    monkeypatch.setenv("PYHIPDNN_RECORD", str(tmp_path / "absent" / "problems.txt"))
    with pytest.warns(FallbackWarning, match="PYHIPDNN_RECORD"):
        runs(world, 100)
