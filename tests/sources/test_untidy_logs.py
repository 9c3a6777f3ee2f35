"""Logs as people have them, and commands written back."""

import pytest
from scripted_engines import cli

from pyhipdnn import Problem
from pyhipdnn._sources import read, read_problems
from pyhipdnn._sources.driver import write_command
from pyhipdnn._verification.coverage import built_in_problems

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

HEAD, TAIL = "conv -n 2 -c 4 -H 8 -W 8", "-k 6 -y 3 -x 3 -p 1 -q 1 -u 1 -v 1 -l 1 -j 1 -F 1"
CONV = Problem.parse("conv x=f32:2x4x8x8 w=f32:6x4x3x3 padding=1")
LRN = "lrn x=f32:1x8x4x4 size=5"


@pytest.fixture
def log(tmp_path):
    def log(content):
        (tmp_path / "run.log").write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / "run.log"

    return log


@pytest.mark.parametrize(
    "text",
    [
        f"MIOpenDriver: {HEAD} {TAIL}",
        f"\x1b[1;32mMIOpenDriver\x1b[0m {HEAD} {TAIL}\x1b(B\x1b[m",
        f"I ran MIOpenDriver {HEAD} {TAIL}. It was slow.",
        f"MIOpenDriver conv --help\nMIOpenDriver {HEAD} {TAIL}",
        f"MIOpenDriver {HEAD} {TAIL} --gpubuffer_check 0 --use_hip_graph 1",
        f"MIOpenDriver {HEAD} \\\n  {TAIL}",
        "CONV X=F32:2X4X8X8 W=F32:6X4X3X3 Padding=1",
    ],
)
def test_it_means_the_same(log, text):
    assert read_problems(log(f"{text}\n{LRN}\n")) == [CONV, Problem.parse(LRN)]


def test_letter_case_in_an_activation():
    assert Problem.parse("activation x=f32:8 activation=ReLU") == Problem.parse("activation x=f32:8 activation=relu")


@pytest.mark.parametrize("stamp", ["", "2026-03-01T10:00:00.123Z ", "[rank0] 10:00:00 "])
@pytest.mark.parametrize(("first", "second"), [(f"MIOpenDriver {HEAD}", TAIL), (LRN, "beta=0.5")])
def test_a_wrapped_line_is_named_and_gives_no_other_problem(log, stamp, first, second):
    outcome = cli("list", log(f"{stamp}{first}\n{stamp}{second}\n"))
    assert (outcome.exit_code, outcome.stdout) == (2, "")
    assert "run.log:2: error" in outcome.stderr


def test_a_second_encoding_is_named(log):
    content = f"{LRN}\n".encode() * 100 + f"MIOpenDriver {HEAD} {TAIL}\r\n".encode("utf-16")
    with pytest.raises(ValueError, match=r"run\.log:101: .*UTF-16"):
        read_problems(log(content))


def test_calls_are_counted(log):
    assert list(read(log(f"{LRN}\nMIOpenDriver {HEAD} {TAIL}\n{LRN}\n{LRN}\n")).problems.values()) == [3, 1]


def test_listing_as_driver_commands_says_what_they_cannot():
    fused, other = str(CONV.replace(activation="relu")), "prelu x=f32:2x4 weight=f32:4"
    outcome = cli("list", "--format", "driver", fused, CONV, other)
    nearest, command, missing = outcome.stdout.splitlines()
    assert (nearest, missing) == (f"# nearest to: {fused}", f"# no command: v1 {other}")
    assert read_problems(command) == [CONV]
    assert cli("list", "--format", "driver", other).exit_code == 3


def test_each_kind_of_command_can_be_written():
    written = filter(None, map(write_command, built_in_problems(full=True)))
    exact = {each.command.split()[1] for each in written if each.is_exact}
    assert exact >= {"conv", "convfp16", "convbfp16", "lrn", "activ", "bnorm", "pool", "softmax", "layernorm"}
