"""One case of the harness: what it catches, what it lets pass, and that its samples agree with the references."""

import dataclasses

import numpy as np
import pytest

import pyhipdnn
from pyhipdnn import reference
from pyhipdnn._accuracy.base import Allowance, Effort
from pyhipdnn._accuracy.bounds import expect
from pyhipdnn._accuracy.case import Case, require_room
from pyhipdnn._accuracy.cases import Scene
from pyhipdnn._accuracy.comparison import compare
from pyhipdnn._accuracy.expectations import THOROUGH
from pyhipdnn._core.problem import Problem
from pyhipdnn._engines import Candidate
from pyhipdnn._ops.lrn.problem import LRNProblem
from pyhipdnn._planning.choice import survey
from pyhipdnn._verification.coverage import built_in_problems
from pyhipdnn._verification.own_function import OwnFunction

ALWAYS_SAMPLED = Effort(elements=0, flops=0, gathered=2**14)
RELU = Problem.parse("activation x=f32:3x7x11 activation=relu")


def by_reference(case, spoil=lambda y, inputs: y):
    """The reference, rounded once, through the case's checks. `spoil` may plant a fault in the float64 result."""

    def function(*arrays, out, **keywords):
        inputs = case.download_inputs()
        right = Scene(case).right()
        results = right if isinstance(right, list) else [spoil(right, inputs)]
        for result, operand in zip(results, case.results.values(), strict=True):
            with np.errstate(all="ignore"):
                operand.array[...] = case.device.upload(np.array(result, operand.array.dtype, order="C"))

    return OwnFunction(function).examined(case)


def examine(text, device, spoil=lambda y, inputs: y, **keywords):
    case = Case(Problem.parse(text), device, **keywords)
    return by_reference(case, spoil)


@pytest.fixture
def host():
    return pyhipdnn._devices.cpu()


@pytest.mark.parametrize(("data", "effort"), [("extreme", THOROUGH), ("ordinary", ALWAYS_SAMPLED)])
def test_rounded_reference_passes_the_built_in_problems(host, data, effort):
    """With samples, this shows that they agree with the reference of the whole problem."""
    for problem in built_in_problems(full=True):
        if problem.first.size < 2**16:
            result = examine(str(problem), host, data=data, effort=effort)
            assert result.status == "passed", result
            written = [*filter(None, problem.outputs), *problem.updated.values()]
            assert effort is ALWAYS_SAMPLED or result.compared == sum(tensor.size for tensor in written)


SAMPLED = [
    "conv x=f16:5x6x13x17:last w=f16:9x2x3x2:last bias=f32:9 groups=3 stride=2,1 padding=0:1,3:2 activation=relu",
    "conv_transpose x=bf16:5x6x7x9 w=bf16:6x5x3x4 stride=2 dilation=1,2 padding=1",
    "conv_backward_weight dy=f32:5x4x11x15:last x=f32:5x6x13x17 w_shape=4,3,3,3 groups=2",
    "conv_backward_weight dy=f32:5x4x11x15:2640,-660,60,4 x=f32:5x6x13x17 w_shape=4,6,3,3",
    "lrn_backward dy=f16:3x9x5x7 x=f16:3x9x5x7:last scale=f32:3x9x5x7 size=4 alpha=2",
    "batchnorm x=f64:3x9x5x7 mean=f16:1x1x5x1 var=f32:5 channel_axis=2",
]


@pytest.mark.parametrize("text", SAMPLED)
@pytest.mark.parametrize("corner", [0, -1])
def test_samples_hold_the_corners(device, text, corner):
    def spoil(y, inputs):
        y.flat[corner] += 1 + abs(y.flat[corner])
        return y

    assert examine(text, device, effort=ALWAYS_SAMPLED).status == "passed"
    result = examine(text, device, spoil, effort=ALWAYS_SAMPLED)
    assert result.failed
    assert result.index == tuple(corner * (1 - n) for n in result.problem.out.shape)


def test_sampled_weight_gradient_notices_one_lost_product(host):
    text = "conv_backward_weight dy=f32:9x3x201x203 x=f32:9x2x201x203 w_shape=3,2,1,1"

    def without_last_pixel(y, inputs):
        dy, x = inputs
        return y - np.outer(dy[-1, :, -1, -1], x[-1, :, -1, -1])[..., None, None]

    assert examine(text, host, without_last_pixel, effort=ALWAYS_SAMPLED).failed


def test_one_error_among_many_blocks_is_found_where_it_is(host):
    def spoil(y, inputs):
        y[2, 5, 201, 77] *= 1.0001
        return y

    result = examine("lrn x=f32:3x7x211x199 size=3", host, spoil, effort=THOROUGH)
    assert (result.status, result.index, result.compared) == ("failed", (2, 5, 201, 77), 3 * 7 * 211 * 199)
    assert result.error == pytest.approx(10, rel=0.01)


def test_built_in_problems_have_no_blind_spot(host):
    for problem in built_in_problems(full=True):
        assert problem.first.rank < 2 or problem.first.shape[0] != problem.first.shape[1], problem
        if isinstance(problem, LRNProblem) and problem.x.size and problem.scale is None:
            assert problem.beta != 0
            # Without the window's sum, and with a divisor one too large.
            for factor in (0, problem.divisor / (problem.divisor + 1)):
                other = problem.replace(alpha=problem.alpha * factor)
                function = getattr(reference, problem.function)
                assert examine(str(problem), host, lambda y, inputs, p=other, f=function: p.apply(f, inputs)).failed


@pytest.mark.parametrize("dtype", ["f16", "bf16", "f32"])
def test_default_alpha_still_shows_a_shifted_window(host, dtype):
    def shifted(y, inputs):
        return reference.local_response_norm(inputs[0], 4, convention="torch")

    assert examine(f"lrn x={dtype}:2x9x5x7 size=4", host, shifted).failed


@pytest.mark.parametrize(
    ("got", "expected", "dtype", "passes"),
    [
        (np.nan, 1, "float32", False),
        (1, np.nan, "float32", False),
        (np.nan, np.nan, "float32", True),
        (np.inf, np.inf, "float32", True),
        (-np.inf, np.inf, "float32", False),
        (np.nan, np.inf, "float32", False),
        (65504, np.inf, "float16", False),
        (np.inf, 70000, "float16", True),
        (-np.inf, 70000, "float16", False),
        (65504, 70000, "float16", False),
        (np.inf, 70000, "float32", False),
    ],
)
def test_nan_and_infinity_must_be_where_they_belong(got, expected, dtype, passes):
    worst = compare(np.array([0.0, got, 0.5]), np.array([0.0, expected, 0.0]), np.ones(3), dtype)
    assert (worst.share, worst.position, len(worst.failing)) == ((0.5, 2, 0) if passes else (worst.share, 1, 1))


@pytest.mark.parametrize(
    ("text", "inputs", "allowance", "value", "bound"),
    [
        ("activation x=f32:1 activation=elu", {"x": [-1e-8]}, (), -1e-8, 1e-13),
        ("activation x=f64:1 activation=relu", {"x": [3]}, (), 3, 3e-13),
        ("activation x=f32:1 activation=relu", {"x": [-3]}, (), 0, 2.0**-126),
        ("activation x=f16:1 activation=relu", {"x": [3]}, (), 3, 3e-5 + 2.0**-9),
        ("activation x=f32:1 activation=gelu", {"x": [-40]}, (), 0, 40e-5),
        ("activation x=f32:1 activation=gelu", {"x": [-np.inf]}, (), 0, 2.0**-126),
        ("activation x=f32:1 activation=rectified_power,shift:3,exponent:2", {"x": [-2]}, (), 1, 2 * 5e-5),
        ("activation_backward dy=f32:1 x=f32:1 activation=tanh", {"dy": [3], "x": [30]}, (), 0, 6e-5),
        ("lrn x=f32:1x1 size=1 alpha=1 beta=1", {"x": [[2]]}, (), 0.4, 0.4e-5),
        ("lrn_backward dy=f32:1x1 x=f32:1x1 size=1 alpha=1 beta=1", {"dy": [[1]], "x": [[1]]}, (), 0, 1e-5),
        ("batchnorm x=f32:1x1 mean=f32:1 inv_std=f32:1", {"x": [[1001]], "mean": [1000], "inv_std": [2]}, (), 2, 2e-5),
        ("add x=f32:1x1 bias=f32:1 activation=relu", {"x": [[5]], "bias": [-5]}, (), 0, 10e-5),
        ("add x=f32:1x1 bias=f32:1 activation=relu", {"x": [[5]], "bias": [-6]}, (), 0, 2.0**-126),
        ("conv x=f32:1x1x2 w=f32:1x1x2", {"x": [[[3, 2]]], "w": [[[1, -1]]]}, (), 1, 5e-5),
        ("conv x=f32:1x1x1 w=f32:1x1x1 allow_tf32=true", {"x": [[[1]]], "w": [[[1]]]}, (), 1, 1e-5 + 2.0**-9),
        ("conv x=f16:1x1x1 w=f16:1x1x1", {"x": [[[1]]], "w": [[[1]]]}, (1,), 1, 1e-5 + 2.0**-9),
        ("conv x=f32:1x1x1 w=f32:1x1x1", {"x": [[[1]]], "w": [[[1]]]}, (0, True), 1, 1e-5 + 1e-3),
    ],
)
def test_bounds_are_the_documented_ones(text, inputs, allowance, value, bound):
    arrays = {name: np.array(values, np.float64) for name, values in inputs.items()}
    [found] = expect(Problem.parse(text), arrays, Allowance(*allowance))
    assert found[0].item() == pytest.approx(value, abs=1e-14)
    assert found[1].item() == pytest.approx(bound, rel=1e-4, abs=0)


@pytest.mark.parametrize("dtype", ["f16", "bf16"])
def test_sweep_holds_every_16_bit_value(device, dtype):
    case = Case(Problem.parse(f"activation x={dtype}:65539 activation=relu"), device, data="sweep", effort=THOROUGH)
    assert len(np.unique(case.inputs["x"].download().view(np.uint16))) == 2**16


def test_sweep_of_float32_leaves_no_gap(host):
    case = Case(Problem.parse("activation x=f32:65536 activation=relu"), host, data="sweep", effort=THOROUGH)
    assert len(np.unique(case.inputs["x"].download().view(np.uint32) >> 16)) == 2**16


def test_what_lies_between_and_around_an_inputs_elements_is_nan(host):
    x = Case(Problem.parse("activation x=f32:5:8 activation=relu"), host).inputs["x"].array
    around = np.lib.stride_tricks.as_strided(x, (10,), (4,))
    assert np.isnan(around).tolist() == [False, True] * 5


def altered(device, after, **fields):
    """Our ReLU, followed by `after(run, pointers, workspace, stream)`."""
    honest = survey(RELU, device, "numba").candidates[0]

    def prepare():
        run = honest.prepare()
        return lambda *arguments: (run(*arguments), after(run, *arguments))

    return dataclasses.replace(honest, prepare=prepare, **fields)


@pytest.mark.parametrize(
    ("target", "size", "symptom"),
    [
        (lambda x, out, workspace: workspace, 924, ""),
        (lambda x, out, workspace: workspace, 920, "outside the workspace: past its end"),
        (lambda x, out, workspace: out - 928, 0, "outside out: 928 bytes before its start"),
        (lambda x, out, workspace: out + 928, 0, "outside out: past its end, from byte 4 on"),
        (lambda x, out, workspace: x, 0, "changed its input x"),
    ],
)
def test_stray_writes_of_a_real_kernel(device, target, size, symptom):
    def again(run, pointers, workspace, stream):
        run([pointers[0], target(*pointers, workspace)], 0, stream)

    case = Case(RELU, device)
    result = case.check(altered(device, again, workspace_size=size))
    assert (result.ok, symptom in result.message) == (not symptom, True), result
    assert case.check(survey(RELU, device, "numba").candidates[0]).ok, "a fault must not spoil the case"


def test_write_between_the_elements_of_a_view(host):
    case = Case(Problem.parse("activation x=f32:5 activation=relu out=f32:5:8"), host)

    def function(x, out):
        np.lib.stride_tricks.as_strided(out, (9,), (4,))[...] = np.maximum(x, 0).repeat(2)[:9]

    assert "between its elements, at byte 4" in OwnFunction(function).examined(case).message


def test_unwritten_element_where_nan_is_expected(host):
    case = Case(RELU, host, data="extreme")

    def function(x, out):
        np.maximum(x, 0, out=out, where=~np.isnan(x))

    assert "in a second run" in OwnFunction(function).examined(case).message


def test_candidate_that_is_wrong_only_in_place(host):
    case = Case(RELU, host)

    def run(pointers, workspace, stream):
        x, out = case.inputs["x"].array, case.outputs["out"].array
        out[...] = np.maximum(x, 0) * (pointers[0] != pointers[1])

    result = case.check(Candidate(engine="test", name="eager", estimate=1, prepare=lambda: run))
    assert "with out in place of x" in result.message


@pytest.mark.parametrize(
    ("data", "fault", "departures", "status"),
    [
        ("ordinary", np.fmax, ("swallows NaN",), "passed"),
        ("extreme", np.fmax, ("swallows NaN",), "departed"),
        ("extreme", np.fmax, (), "failed"),
        ("ordinary", np.minimum, ("swallows NaN",), "failed"),
    ],
)
def test_departures_excuse_only_extreme_data(host, data, fault, departures, status):
    case = Case(RELU, host, data=data)

    def run(pointers, workspace, stream):
        fault(case.inputs["x"].array, 0, out=case.outputs["out"].array)

    result = case.check(Candidate(engine="test", name="clip", estimate=1, prepare=lambda: run, departures=departures))
    assert (result.status, result.ok) == (status, status != "failed")


def test_problem_that_cannot_fit_is_refused(device):
    require_room(RELU, device)
    with pytest.raises(MemoryError, match=r"takes .* GB, but .* has"):
        require_room(Problem.parse("activation x=f32:1000000x1000000 activation=relu"), device)
