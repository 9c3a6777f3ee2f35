"""Files, logs and arguments: what is read, what is reported, and the exit status."""

import gzip
import io
import json
import re
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st
from test_driver_commands import COMMANDS, LOGGED, SHARED
from test_problem_text import MANY_EXAMPLES, SAMPLE, damaged
from typer import Exit
from typer.testing import CliRunner

from pyhipdnn import Problem
from pyhipdnn._cli import app
from pyhipdnn._cli.problems import load_problems
from pyhipdnn._sources import Reading, lines, read_problems, reading, statements
from pyhipdnn._sources.tally import MAX_MESSAGES
from pyhipdnn._suites import suite

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

CONV = "convfp16 -n 8 -c 4 -H 9 -W 9 -k 6 -y 3 -x 3 -p 0 -q 0 -u 1 -v 1 -l 1 -j 1 -m conv -g 1 -t 1 -F 1"
CONV_LINE = "v1 conv x=f16:8x4x9x9 w=f16:6x4x3x3"
LRN_LINE = "v1 lrn x=f32:2x6 size=5"
BOTH = [Problem.parse(CONV_LINE), Problem.parse(LRN_LINE)]
LOG = f"Run 7\n\n{LOGGED}{CONV}\nloss=0.3 device=cuda:0\n{LRN_LINE}\n{LOGGED}{CONV}\n"


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(content, name="run.log"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return name

    return write


def run_list(*arguments, stdin=None):
    return CliRunner().invoke(app, ["list", *arguments], input=stdin)


@pytest.mark.parametrize(
    "line",
    [
        f"[2025-01-02 03:04:05.678] 3: pid=17 {LOGGED}{CONV}",
        f"#12 4.5 {LOGGED}{CONV}",
        f"\x1b[32m{LOGGED}{CONV}\x1b[0m",
        f" 40%|####  | 4/10\r{LOGGED}{CONV}",
        f"{LOGGED}{CONV}\r50%",
        json.dumps({"log": f"{LOGGED}{CONV}\n", "time": "03:04 -0500"}),
        f'"C:\\Program Files\\MIOpenDriver.exe" {CONV}',
        f"MIOpenDriver {CONV} 2>&1 | tee -a out",
        f"MIOpenDriver {CONV}; MIOpenDriver {CONV} > out  # -n 4 is slower",
        f"MIOpenDriver {CONV.replace(' -k', ' ' + chr(92) + chr(10) + '  -k')}",
        f"# a comment does not continue \\\n{CONV}",
        f"$DRIVER {CONV}",
        CONV,
        CONV.replace(" ", "\t"),
        f"MIOpenDriver {CONV}".replace(" ", "\xa0"),
        CONV_LINE.removeprefix("v1"),
        f"{CONV_LINE}  # as MIOpenDriver conv -n 1 has it",
        f"INFO:pyhipdnn:blas runs {CONV_LINE} (12.0 us, estimated)",
        f"DEBUG:pyhipdnn:cudnn declines {CONV_LINE}: no GPU",
        f"replay: pyhipdnn verify '{CONV_LINE}' --seed 3",
        json.dumps({"nodes": ["gpu01"], "problem": CONV_LINE, "seconds": 1}),
    ],
    ids=range(21),
)
def test_a_statement_is_found_among_other_text(write, line):
    assert read_problems(write(f"{line}\n{LRN_LINE}\n")) == BOTH


@pytest.mark.parametrize(
    "line",
    [
        f"# MIOpenDriver {CONV}",
        f"  # {CONV_LINE}",
        "Built target MIOpenDriver",
        "Running MIOpenDriver tests now",
        "MIOpenDriver: error 3",
        "conv - the slowest layer",
        "activation type=relu time=12:30",
        "v1 results",
        "-n 3 -c 4",
    ],
)
def test_other_output_is_passed_over(write, line):
    assert read_problems(write(f"{line}\n{LRN_LINE}\n")) == BOTH[1:]


@pytest.mark.parametrize(
    "content",
    [
        LOG.replace("\n", "\r\n"),
        LOG.replace("\n", "\r"),
        LOG.replace("\n", " \t\n\n"),
        f"\ufeff{CONV}\n\ufeff{LRN_LINE}",
        b"caf\xe9\n" + LOG.encode(),
        LOG * 9 + "\0" * 4096 + LOG,
    ],
    ids=["crlf", "cr", "spacing", "boms", "latin-1", "hole"],
)
def test_a_file_as_people_save_it(write, content):
    assert read_problems(write(content)) == BOTH


def test_sources_mix_in_order_and_repeats_merge(write, tmp_path):
    sources = [BOTH[1], tmp_path / write(LOG), "AlexNet", CONV_LINE, LOG, "alexnet"]
    assert read_problems(iter(sources)) == [*BOTH[::-1], *suite("alexnet")]
    assert read_problems(BOTH[0]) == BOTH[:1]
    assert read_problems([]) == []
    with pytest.raises(TypeError, match="a string, a path or a Problem, not int"):
        read_problems(3)


def test_a_suite_wins_over_a_file_of_its_name(write):
    write(LOG, "alexnet")
    with pytest.warns(UserWarning, match=r"write \./alexnet for the file"):
        assert read_problems("alexnet") == suite("alexnet")
    assert read_problems("./alexnet") == BOTH


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("v1 conv", "conv needs x="),
        ("cnov x=f32:1x1x3 w=f32:1x1x3", "the operator must be one of"),
        ("v1 lrm x=f32:2x6 size=5", "the operator must be one of"),
        ("lrn x = f32:2x6 size = 5", "expected name=value"),
        (f"{CONV_LINE} stride 2", "expected name=value"),
        (f"12:00 {CONV_LINE} stride 2", "expected name=value"),
        ("12:00 v2 lrn x=f32:2x6 size=5", "not v2"),
        (f"{LOGGED}conv -n 8 -c 4{LOGGED}{CONV}", "cut off"),
        ("  -H 56 -W 56", "flags without a command"),
    ],
)
def test_a_malformed_line_is_reported_with_file_number_and_cause(write, line, cause):
    with pytest.raises(ValueError, match=rf"^run\.log:4: error: .*{re.escape(cause)}"):
        read_problems(write(f"1%\r2%\r\nconv -n 1 \\\r\n -c 2\n{line}\n"))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (LOG.encode("utf-16"), "not UTF-8 text"),
        (gzip.compress(LOG.encode()), "not UTF-8 text"),
        ("", "holds no problem"),
        ("Epoch 1\n", "holds no problem"),
        ('{"nodes": [{"type": ', "not valid JSON"),
        ('```json\n{"nodes": []}\n```', "nothing before its first {"),
    ],
    ids=["utf-16", "gzip", "empty", "other output", "broken graph", "fenced graph"],
)
def test_a_file_of_no_use(write, content, cause):
    with pytest.raises(ValueError, match=rf"^run\.log: error: .*{cause}"):
        read_problems(write(content))


@pytest.mark.parametrize(
    ("argument", "cause"),
    [
        (".", "cannot be read: Is a directory"),
        ("resnet-50", "did you mean resnet50?"),
        ("absent.log", "no such file or suite"),
        ("conv", "go in quotes"),
        ("", "no such file or suite"),
        ("x\0" * 9999, "no such file or suite"),
    ],
    ids=lambda text: repr(text[:20]),
)
def test_an_argument_of_no_use(write, argument, cause):
    result = run_list(argument)
    assert (result.exit_code, result.stdout) == (2, "")
    assert cause in result.stderr
    assert len(result.stderr) < 2000


def test_a_path_that_is_missing(tmp_path):
    with pytest.raises(ValueError, match="cannot be read: No such file"):
        read_problems(tmp_path / "alexnet")


def test_list_reads_standard_input_and_its_own_output():
    listed = run_list("-", "mobilenet", stdin=LOG)
    assert (listed.exit_code, listed.stderr) == (0, "")
    assert listed.stdout.splitlines() == [CONV_LINE, LRN_LINE, *map(str, suite("mobilenet"))]
    assert run_list("-", stdin=listed.stdout).stdout == listed.stdout


def test_what_is_left_out_is_counted_and_not_fatal(write):
    others = "MIOpenDriver rnn -n 1\nMIOpenDriver rnn -n 2\nMIOpenDriver bnorm -F 1\nMIOpenDriver conv failed\n"
    result = run_list(write(f"{LOG}{others}{CONV} [03:04]\n"), write("", "empty.log"))
    assert (result.exit_code, result.stdout.splitlines()) == (0, [CONV_LINE, LRN_LINE])
    assert result.stderr.splitlines() == [
        "run.log:10: warning: MIOpenDriver conv is followed by text, not by flags; it is not read",
        "run.log:11: warning: text after a command's last flag is ignored",
        "empty.log: warning: holds no problem in the one-line form, no MIOpenDriver command and no hipDNN graph",
        "run.log:7: not supported: MIOpenDriver rnn (2 times)",
        "run.log:9: not supported: per-activation batch norm (-m 0)",
    ]


def test_nothing_but_operations_that_we_lack():
    assert run_list("MIOpenDriver rnn -n 1").exit_code == 3
    with pytest.raises(ValueError, match="not supported: MIOpenDriver rnn"):
        read_problems("MIOpenDriver rnn -n 1")


def test_a_malformed_line_stops_a_command_but_list_still_prints_the_rest(write, capsys):
    path = write(f"{LOG}conv -n x\n", "[bold]\x1b[2J.log")
    with pytest.raises(Exit) as stop:
        load_problems([path], None, None, None)
    assert stop.value.exit_code == 2
    assert capsys.readouterr().err.startswith("[bold]\\x1b[2J.log:7: error: -n (--batchsize) must be an integer")
    result = run_list(path)
    assert (result.exit_code, result.stdout.splitlines()) == (2, [CONV_LINE, LRN_LINE])


def test_a_flood_of_errors_is_counted():
    errors = Reading(["\n".join(f"conv -n x{i}" for i in range(MAX_MESSAGES + 7))]).errors
    assert len(errors) == MAX_MESSAGES + 7
    assert errors.lines()[MAX_MESSAGES:] == ["error: and 7 more"]


def test_the_limit_on_distinct_problems(monkeypatch):
    monkeypatch.setattr(reading, "MAX_PROBLEMS", 3)
    with pytest.raises(ValueError, match="more than 3 distinct problems"):
        read_problems("\n".join(f"lrn x=f32:2x6 size={n}" for n in range(1, 9)))


def test_a_graph_file_of_any_name(write):
    if not (graph := SHARED / "data" / "hipdnn-graphs" / "sample_conv_fwd.json").exists():
        pytest.skip("hipDNN's graphs are not here")
    expected = [Problem.parse("conv x=f32:16x16x16x16 w=f32:16x16x3x3 padding=1")]
    assert read_problems(graph) == read_problems(write("\ufeff" + graph.read_text())) == expected


def peak_memory(path):
    tracemalloc.start()
    try:
        assert set(Reading([path]).problems) == set(BOTH)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "content",
    [
        lambda n: "".join(f"[{i}] {LOGGED}{CONV} [{i}]\n" for i in range(3000 * n)),
        lambda n: "a=1 " * (2**20 * n) + "\n",
    ],
    ids=["timestamps", "one enormous line"],
)
def test_memory_does_not_grow_with_the_log(write, content):
    short, long = (peak_memory(write(content(n) + LOG)) for n in (1, 4))
    assert long - short < 2**20  # keeping the further lines would take several times this


def test_a_repeat_is_not_parsed_again(write, monkeypatch):
    calls, read = [], statements.read
    monkeypatch.setattr(statements, "read", lambda statement: calls.append(statement) or read(statement))
    Reading([write("".join(f"[{i}] {LOGGED}{CONV} [{i}]\n[{i}] {LRN_LINE} ({i} us)\n" for i in range(99)))])
    assert len(calls) == 2


@pytest.mark.parametrize("offset", [-200, -40, -6, 0, 9])
def test_a_command_in_an_overlong_line_is_reported_wherever_the_line_is_cut(offset, monkeypatch):
    monkeypatch.setattr(lines, "MAX_LOG_LINE", 1000)
    rest = io.StringIO("." * (2000 + offset) + f"MIOpenDriver {CONV} " + "." * 3000 + f"\n{LRN_LINE}")
    found = [(number, whole) for number, line, whole in lines.numbered_lines("", rest) if statements.find(line)]
    assert set(found) == {(1, False), (2, True)}


def test_an_overlong_line_with_a_command_is_an_error(write):
    with pytest.raises(ValueError, match=r"run\.log:1: error: .* at most 1,048,576 characters"):
        read_problems(write("." * 2**20 + LOG[7:]))


LINES = [*(f"MIOpenDriver {command}" for command in COMMANDS), LOGGED + CONV, *(f"0:1 {line}" for line in SAMPLE)]


@MANY_EXAMPLES
@given(st.lists(damaged(LINES).map(lambda line: line.encode(errors="replace")) | st.binary(), max_size=3))
def test_any_file_gives_problems_or_a_report(tmp_path_factory, content):
    path = tmp_path_factory.getbasetemp() / "fuzzed.log"
    path.write_bytes(b"\n".join(content))
    found = Reading([path])
    assert found.problems or found.errors or found.unsupported or found.warnings
    assert all(Problem.parse(str(problem)) == problem for problem in found.problems)
