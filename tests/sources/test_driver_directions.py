"""MIOpenDriver's `pool` lines of every release, and old logs that have the direction only in a function's name."""

import re

import pytest
from test_driver_commands import SHARED, read

from pyhipdnn import Problem
from pyhipdnn._sources import Reading, read_problems

X, Y = "f32:2x3x9x8", "2x3x4x3"
OLD = "pool -n 2 -c 3 -H 9 -W 8 -y 3 -x 3 -p 0 -q 0 -u 2 -v 2 -m max -t 1"
NEW = "pool -M 0 --input 2x3x9x8,216x72x8x1 -y 3 -x 3 -p 0 -q 0 -v 2 -u 2 -m max -t 1"
FORWARD = f"max_pool x={X} window=3 stride=2"
BACKWARD = f"max_pool_backward dy=f32:{Y} x={X} indices=i64:{Y} window=3 stride=2"
LOGGED = "MIOpen(HIP): Command [Pooling_logging_cmd] ./bin/MIOpenDriver"

LINES = {
    f"MIOpenDriver {OLD}": [f"{FORWARD} return_indices=true", BACKWARD],
    f"MIOpenDriver {OLD} -F 1": [FORWARD],
    f"{LOGGED} {NEW} -F 1": [FORWARD],
    f"{LOGGED} {NEW} -F 0": [BACKWARD],
    f"{LOGGED} {OLD} -F 2": [BACKWARD],
    f"miopenPoolingForward: ./bin/MIOpenDriver {OLD}": [FORWARD],
    f"MIOpen(OpenCL): Command [miopenPoolingBackward] ./bin/MIOpenDriver {OLD}": [BACKWARD],
    f"miopenPoolingForward: ./bin/MIOpenDriver {OLD.replace('-v 2', '-v 1')}": [f"{FORWARD},1"],
    "MIOpenDriver poolfp16 -W 2x3x9x8,NHWC -v 2 -F 1": ["max_pool x=f16:2x3x9x8:last window=3 stride=2,1"],
    "MIOpenDriver pool -d 3 -D 5 -Z 2 -o 1 -s 3 -F 1": [
        "max_pool x=f32:100x3x5x32x32 window=2,3,3 stride=3,1,1 padding=1,0,0"
    ],
    "MIOpenDriver pool --pool_stride_0 2 -z same -F 1": ["max_pool x=f32:100x3x32x32 window=3 stride=1,2 padding=1,0"],
    f"MIOpenDriver {OLD} -m avg -p 1 -F 1": [f"avg_pool x={X} window=3 stride=2 padding=1,0 count_include_pad=false"],
    f"MIOpenDriver {OLD} -m avg_in -F 2": [f"avg_pool_backward dy=f32:{Y} x_shape=2,3,9,8 window=3 stride=2"],
}


@pytest.mark.parametrize(("line", "expected"), LINES.items(), ids=range(len(LINES)))
@pytest.mark.filterwarnings("error")
def test_pooling(line, expected):
    assert read_problems(line) == list(map(Problem.parse, expected))


def test_unequal_strides_warn_where_the_release_is_unknown():
    with pytest.warns(UserWarning, match="-v is read as the stride of the height"):
        assert read(f"{OLD} -u 1")[0].stride == (2, 1)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (f"{LOGGED} pool -M 0 --input 2x3x9x8,216x72x8x1 -y 3", "cut off"),
        ("MIOpenDriver pool --input 2x3", "--input must be like"),
        ("MIOpenDriver pool -m min", "-m (--mode) must be one of"),
        ("MIOpenDriver pool -p 3", "only padding"),
    ],
)
def test_a_malformed_line_names_its_cause(line, cause):
    with pytest.raises(ValueError, match=re.escape(cause)):
        read_problems(line)


CONV = "conv -n 2 -c 3 -H 9 -W 8 -k 4 -y 3 -x 3 -p 0 -q 0 -u 1 -v 1 -l 1 -j 1 -m conv -g 1 -t 1"


@pytest.mark.parametrize(
    ("function", "command", "operator"),
    [
        ("miopenConvolutionForward", CONV, "conv"),
        ("miopenConvolutionBackwardData", CONV, "conv_backward_data"),
        ("miopenFindConvolutionBackwardWeightsAlgorithm", CONV, "conv_backward_weight"),
        ("miopenLRNBackward", "lrn -n 2 -c 6 -H 4 -W 4", "lrn_backward"),
        ("miopenActivationForward", "activ -n 2 -c 6 -H 4 -W 4 -m 3", "activation"),
        ("miopenBatchNormalizationForwardInference", "bnorm -n 2 -c 6 -H 4 -W 4 -m 1", "batchnorm"),
    ],
)
def test_the_direction_in_a_functions_name_is_honoured(function, command, operator):
    assert [problem.operator for problem in read_problems(f"{function}: ./bin/MIOpenDriver {command}")] == [operator]


def test_every_pool_line_of_real_logs_is_read():
    if not (paths := sorted((SHARED / "data" / "mituna-lines").glob("*.txt"))):
        pytest.skip("the logs are not here")
    lines = [line for path in paths for line in path.read_text().splitlines() if "MIOpenDriver pool" in line]
    assert len(lines) > 30
    for line in lines:
        flags, reading = dict(re.findall(r" -(\w) (\w+)", line)), Reading([line])
        assert reading.problems, line
        for problem in reading.problems:
            assert problem.image.shape == tuple(int(flags[letter]) for letter in "ncHW")
            assert (problem.reduction, problem.window) == (flags["m"], (int(flags["y"]), int(flags["x"])))


def test_nothing_in_real_training_logs_is_left_out():
    if not (paths := sorted((SHARED / "data" / "mituna-lines").glob("*.txt"))):
        pytest.skip("the logs are not here")
    reading = Reading(list(map(str, paths)))
    assert (reading.unsupported.lines(), bool(reading.errors)) == ([], False)
    assert {"batchnorm_training", "batchnorm_backward"} <= {problem.operator for problem in reading.problems}


def test_a_logged_group_norm_has_only_the_axes_that_it_names():
    line = "MIOpen(HIP): Command [LogCmdGroupNorm] ./bin/MIOpenDriver groupnormfp32 -n 2 -c 8 -H 5 -W 6 -g 4 -m 0 -F 1"
    assert list(map(str, Reading([line]).problems)) == ["v1 group_norm x=f32:2x8x5x6 groups=4"]
