"""A job must not look successful when its work was lost, nor fail for nothing, nor destroy a file."""

import contextlib
import errno
import os
import shutil
import signal
import stat
import subprocess
import sys
import time
from pathlib import Path

import pytest
from scripted_engines import cli, relu_of, world  # noqa: F401

import pyhipdnn
from pyhipdnn._costs import shared_files

# ruff: noqa: F811
SAMPLE = Path(__file__).parents[1] / "samples" / "costs-v1.jsonl"
COMMAND = [sys.executable, "-m", "pyhipdnn"]
EXPLAIN = ["explain", relu_of(8), "--device", "cpu"]


@pytest.fixture
def full_disk(monkeypatch):
    """From then on, appending gets ten bytes in and fails."""

    class System:
        def __getattr__(self, name):
            return getattr(os, name)

        def write(self, descriptor, content):
            os.write(descriptor, content[:10])
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    return lambda: monkeypatch.setattr(shared_files, "os", System())


def test_version():
    assert cli("--version").stdout == f"pyhipdnn {pyhipdnn.__version__}\n"


def test_tuning_onto_a_full_disk_fails_and_names_the_file(world, full_disk, tmp_path):
    full_disk()
    outcome = cli("tune", relu_of(100), relu_of(200), "--device", "cpu")
    assert outcome.exit_code == 2
    assert "0 tuned" in outcome.stdout
    assert "costs.jsonl: No space left" in outcome.stderr
    assert (tmp_path / "cache" / "costs.jsonl").read_bytes() == b""


def test_tuning_without_a_place_for_the_table_does_no_work(world, tmp_path):
    (tmp_path / "cache").touch()
    outcome = cli("tune", relu_of(100), "--device", "cpu")
    assert (outcome.exit_code, world.timings) == (2, 0)
    assert "cannot be saved" in outcome.stderr


def test_a_full_disk_leaves_no_part_of_a_recorded_line(world, full_disk, tmp_path, monkeypatch):
    monkeypatch.setenv("PYHIPDNN_RECORD", str(tmp_path / "calls.txt"))
    pyhipdnn.relu(pyhipdnn.reference.relu([1.0]).astype("float32"))
    full_disk()
    with pytest.warns(RuntimeWarning, match="calls.txt"):
        pyhipdnn.relu(pyhipdnn.reference.relu([1.0, 2.0]).astype("float32"))
    assert (tmp_path / "calls.txt").read_text() == f"{relu_of(1)}\n"


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda text: text.replace('"table_format":1', '"table_format":7'), "from a newer release"),
        (lambda text: text.replace("}", ""), "is damaged"),
    ],
)
def test_merging_an_unreadable_table_fails_and_adds_nothing(tmp_path, spoil, cause):
    (tmp_path / "bad.jsonl").write_text(spoil(SAMPLE.read_text()))
    outcome = cli("table", "merge", SAMPLE, tmp_path / "bad.jsonl", "--table", tmp_path / "all.jsonl")
    assert (outcome.exit_code, (tmp_path / "all.jsonl").exists()) == (2, False)
    assert f"bad.jsonl {'has rows ' * ('newer' in cause)}{cause}" in outcome.stderr


@pytest.mark.parametrize("kind", ["full", "no reader"])
def test_a_standard_error_that_takes_nothing_costs_only_the_messages(tmp_path, kind):
    reading, writing = os.pipe()
    os.close(reading)
    with os.fdopen(writing, "w") as pipe, Path("/dev/full").open("w") as full:
        errors = full if kind == "full" else pipe
        words = ["tune", relu_of(8), "--device", "cpu", "--table", tmp_path / "costs.jsonl"]
        ended = subprocess.run([*COMMAND, *words], stdout=subprocess.PIPE, stderr=errors, text=True)
    assert (ended.returncode, "1 tuned" in ended.stdout) == (0, True)


def test_json_to_a_redirected_output_is_added_to_it(tmp_path):
    (log := tmp_path / "log").write_text("earlier\n")
    with log.open("a") as output:
        subprocess.run([*COMMAND, *EXPLAIN, "--json", "/dev/stdout"], stdout=output, check=True)
    assert log.read_text().startswith("earlier\n")
    assert '"results"' in log.read_text()


def test_json_overwrites_no_cost_table(tmp_path):
    table = shutil.copy(SAMPLE, tmp_path / "any name")
    assert cli(*EXPLAIN, "--json", table).exit_code == 2
    assert table.read_bytes() == SAMPLE.read_bytes()


def test_a_private_report_stays_private(tmp_path):
    (report := tmp_path / "report.json").touch(0o600)
    cli(*EXPLAIN, "--json", report)
    assert (stat.S_IMODE(report.stat().st_mode), report.read_text()[0]) == (0o600, "{")


def test_relative_paths_do_not_follow_the_working_directory(tmp_path):
    script = "import os, numpy, pyhipdnn; os.mkdir('other'); os.chdir('other'); pyhipdnn.relu(numpy.ones(3))"
    variables = {"PYHIPDNN_RECORD": "calls.txt", "PYHIPDNN_CACHE_DIR": "cache"}
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=os.environ | variables, check=True)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["cache", "calls.txt", "other"]
    assert not list((tmp_path / "other").iterdir())


def test_a_busy_worker_ends_with_its_killed_parent(tmp_path):
    def is_running(pid):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"

    def wait_for(condition):
        deadline = time.monotonic() + 20
        while not (found := condition()) and time.monotonic() < deadline:
            time.sleep(0.05)
        return found

    def workers():
        parents = {}
        for path in Path("/proc").glob("[0-9]*/stat"):
            with contextlib.suppress(OSError):
                parents[path.parent.name] = int(path.read_text().rpartition(") ")[2].split()[1])
        return [pid for pid, of in parents.items() if of == parent.pid]

    # Each worker has a check that never ends.
    stuck = "import sys, time\nif 'pyhipdnn._core.children' in str(sys.orig_argv):\n"
    stuck += "    from pyhipdnn._engines.handwritten import Handwritten\n"
    stuck += "    Handwritten.candidates = lambda *_: (open('busy', 'w'), time.sleep(100))\n"
    (tmp_path / "sitecustomize.py").write_text(stuck)
    variables = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}
    with subprocess.Popen([*COMMAND, "verify", relu_of(8), "--device", "cpu"], cwd=tmp_path, env=variables) as parent:
        is_busy, found = wait_for((tmp_path / "busy").exists), workers()
        parent.send_signal(signal.SIGKILL)
    assert is_busy
    assert found
    assert wait_for(lambda: not any(map(is_running, found)))


def test_a_name_outside_the_locales_alphabet_is_escaped(tmp_path):
    table = shutil.copy(SAMPLE, tmp_path / "Zo\u00eb.jsonl")
    variables = os.environ | {"PYTHONIOENCODING": "ascii"}
    assert rb"Zo\xeb" in subprocess.check_output([*COMMAND, "table", "show", "--table", table], env=variables)
