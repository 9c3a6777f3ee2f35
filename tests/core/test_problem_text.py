"""The one-line form: it round-trips, stays readable, and answers anything else with a ValueError."""

import contextlib
import enum
import math
import pickle
import re
from dataclasses import MISSING, fields
from fractions import Fraction
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, reject, settings
from hypothesis import strategies as st

from pyhipdnn import Activation, Problem
from pyhipdnn._core.activations import ACTIVATIONS
from pyhipdnn._core.problem import OPERATORS
from pyhipdnn._core.tensor import FLOAT_DTYPES, Tensor
from pyhipdnn._ops.conv.problem import Conv
from pyhipdnn._ops.lrn.problem import LRN
from pyhipdnn._ops.pool.problem import MaxPool

SAMPLE = (Path(__file__).parents[1] / "samples" / "problems-v1.txt").read_text().splitlines()[1:]
X = Tensor.dense("float32", (2, 4, 9, 9))
W = Tensor.dense("float32", (6, 4, 3, 3))


@pytest.mark.parametrize("line", SAMPLE)
def test_format_v1_is_read_and_written_unchanged(line):
    problem = Problem.parse(line)
    assert str(problem) == line
    assert pickle.loads(pickle.dumps(problem)) == problem


def test_the_sample_has_every_operator_field_and_activation_parameter():
    for operator, kind in OPERATORS.items():
        fields = {word.split("=")[0] for line in SAMPLE if line.split()[1] == operator for word in line.split()[2:]}
        assert fields == {*kind.INPUTS, *kind.OPTIONS, *kind.OUTPUTS}, operator
    activations = [a for line in SAMPLE if (a := Problem.parse(line).options.get("activation"))]
    assert {a.name: set(a.changed_parameters) for a in activations[::-1]} == {n: set(p) for n, p in ACTIVATIONS.items()}


def test_what_the_words_mean():
    conv = Problem.parse("conv x=f16:2x4x9x7:last@2 w=f16:6x2x3x1:-12,6,2,0 stride=2,1 padding=1:0,3 groups=2")
    assert conv.x == Tensor("float16", (2, 4, 9, 7), (504, 2, 56, 8), 2)
    assert conv.w.strides == (-12, 6, 2, 0)
    assert (conv.stride, conv.padding, conv.groups) == ((2, 1), ((1, 0), (3, 3)), 2)
    assert conv.out == Tensor("float16", (2, 6, 4, 13), (624, 2, 156, 12))


def test_other_spellings_give_the_same_problem():
    usual = Problem.parse("v1 conv x=f32:1x1x8x8 w=f32:1x1x3x3 stride=1,1 padding=1:1,1:1 deterministic=true")
    other = "\ufeff conv\tw=float32:1x1x3x3:first@16  padding=same deterministic=True x=f32:1x1x8x8:last\r\n"
    assert Problem.parse(other) == usual


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "the operator must be one of"),
        ("v2 lrn x=f32:1x2 size=1", "format v1, not v2"),
        ("lrn x=f32:1x2", "lrn needs size="),
        ("lrn x=f32:1x2 size 3", "expected name=value, not 'size'"),
        ("lrn x=f32:1x2 size=3 size=5", "size is given twice"),
        ("lrn x=f32:1x2 size=3 n=5", "a field of lrn must be one of"),
        ("lrn x=i8:1x2 size=3", "x: dtype must be one of"),
        ("lrn x=f32:1x2:4 size=3", "one stride for each axis"),
        ("lrn x=f32:1x2 size=2.5", "size must be an integer"),
        ("lrn x=f32:1x2 size=2147483648", "size must be between 1 and 2147483647"),
        ("lrn x=f32:1x2 size=" + "9" * 400, "not a number of 1329 bits"),
        ("lrn x=f32:1x2 size=1 k=0", "k must be positive"),
        ("lrn x=f32:1x2 size=1 alpha=nan", "alpha must be finite"),
        ("lrn x=f32:1x2 size=1 alpha=1e39", "beyond the range of float32"),
        ("lrn size=1 x=f32:1x" + "9" * 5000, "is not a tensor"),
        ("lrn size=1 x=f32:4294967296x4294967296", "2^60 bytes"),
        ("add x=f32:1" + "x1" * 64, "at most 64 axes, not 65"),
        ("add x=f32:4 out=f32:4:0", "out has elements that may share memory"),
        ("add x=f32:4 activation=clamp,upper=6", "expected parameter:value"),
        ("add x=f32:4 activation=clamp,upper:6,upper:7", "upper is given twice"),
        ("add x=f32:4 activation=clamp,lower:2,upper:1", "lower=2.0 must be at most upper=1.0"),
        ("add x=f32:4 activation=clamp,lower:-inf,upper:-inf", "no finite value"),
        ("add x=f32:4 activation=clamp,lower:1e39", "beyond the range of float32"),
        ("add x=f32:4 activation=relu,alpha:1", "relu has no parameter 'alpha'"),
        ("batchnorm x=f32:1x2 mean=f32:2", "exactly one of var and inv_std"),
        ("conv x=f32:1x4x2 w=f32:1x4x3", "larger than the padded input"),
        ("conv x=f32:1x4x8 w=f32:3x2x3 groups=2", "groups=2 must divide"),
        ("conv x=f32:1x4x8 w=f16:3x4x3", "w must have dtype float32"),
        ("conv_backward_data dy=f32:1x3x6 w=f32:3x4x3 x_shape=1,4,9", "dy must have shape (1, 3, 7)"),
        ("add x=f32:4" + " " * 16384, "at most 16384 characters"),
    ],
    ids=lambda text: text[:50],
)
def test_bad_text_names_its_cause(text, cause):
    with pytest.raises(ValueError, match=re.escape(cause)):
        Problem.parse(text)


@pytest.mark.parametrize("kind", [np.float16, np.float32, np.longdouble, ml_dtypes.bfloat16, np.array, Fraction])
def test_any_real_scalar_gives_the_same_problem(kind):
    assert str(LRN(x=X, size=5, alpha=kind(0.5))) == "v1 lrn x=f32:2x4x9x9 size=5 alpha=0.5"
    assert repr(Activation("elu", alpha=kind(0.5))) == "Activation('elu', alpha=0.5)"


def test_other_values_get_their_plain_form():
    mode = enum.Enum("Mode", {"WITHIN": "within"}, type=str).WITHIN
    lrn = LRN(x=X, size=np.array(3), alpha=-0.0, mode=mode, return_scale=np.True_)
    assert str(lrn) == "v1 lrn x=f32:2x4x9x9 size=3 alpha=0.0 mode=within return_scale=true"
    conv = Conv(x=X, w=W, stride=np.array([2, 1]), padding=np.uint8(1))
    assert str(conv).endswith("stride=2,1 padding=1:1,1:1")


@pytest.mark.parametrize("stride", [b"12", True, np.True_, np.float32(2), None], ids=repr)
def test_what_is_no_integer_is_refused(stride):
    with pytest.raises(TypeError, match="stride must be an integer"):
        Conv(x=X, w=W, stride=stride)


def test_problems_come_from_parse_and_activations_are_frozen():
    with pytest.raises(TypeError, match=r"Problem\.parse"):
        Problem()
    with pytest.raises(AttributeError, match="frozen"):
        del Activation("relu").name


REALS = st.floats(-1e38, 1e38)


@st.composite
def tensors(draw, dtype, shape):
    """Dense in any order, or with any strides."""
    strides = Tensor.dense(dtype, shape, draw(st.permutations(range(len(shape))))).strides
    if draw(st.booleans()):
        strides = tuple(draw(st.integers(-999, 999)) for _ in shape)
    return Tensor(dtype, tuple(shape), strides, draw(st.sampled_from([16, 8, 4, 2, 1])))


@st.composite
def activations(draw):
    name = draw(st.sampled_from(list(ACTIVATIONS)))
    values = {
        "approximate": st.sampled_from(["none", "tanh"]),
        "lower": st.floats(-math.inf, 0),
        "upper": st.floats(0, math.inf),
        "beta": st.floats(0.5, 1e38),
    }
    parameters = st.fixed_dictionaries({}, optional={key: values.get(key, REALS) for key in ACTIVATIONS[name]})
    return Activation(name, **draw(parameters))


@st.composite
def problems(draw, kind):
    """Each field that the operator has is drawn so that it fits the others; an optional one is often left out."""
    dtype, rank = draw(st.sampled_from(list(FLOAT_DTYPES))), draw(st.integers(3, 5))

    def per_axis(entries):
        return st.lists(entries, min_size=rank - 2, max_size=rank - 2)

    groups = draw(st.integers(1, 3))
    x_shape = (draw(st.integers(0, 2)), 2 * groups, *draw(per_axis(st.integers(5, 9))))
    w_shape = (2 * groups, 2, *draw(per_axis(st.integers(1, 3))))
    steps, padding = st.integers(1, 2), st.integers(0, 2)
    geometry = {
        "groups": groups,
        "stride": draw(steps | per_axis(steps)),
        "dilation": draw(steps | per_axis(steps)),
        "padding": draw(st.just("same") | padding | per_axis(padding | st.tuples(padding, padding))),
    }
    y_shape = x_shape
    if {"groups", "stride"} <= set(kind.OPTIONS):
        y_shape = Conv(x=Tensor.dense(dtype, x_shape), w=Tensor.dense(dtype, w_shape), **geometry).out.shape
    if "window" in kind.OPTIONS:
        geometry |= {"window": w_shape[2:], "ceil_mode": draw(st.booleans())}
        del geometry["groups"]
        try:
            y_shape = MaxPool(x=Tensor.dense(dtype, x_shape), **geometry).out.shape
        except ValueError:
            reject()
    each = tensors(dtype, x_shape[1:2])
    required = {name: st.just(value) for name, value in (geometry | {"x_shape": x_shape, "w_shape": w_shape}).items()}
    required |= {"x": tensors(dtype, x_shape), "w": tensors(dtype, w_shape), "dy": tensors(dtype, y_shape)}
    required |= {"mean": each, draw(st.sampled_from(["var", "inv_std"])): each}
    required |= {"size": st.integers(1, 2**31 - 1), "activation": activations(), "y": tensors(dtype, x_shape)}
    required |= {f.name: each for f in fields(kind) if f.name in ("weight", "inv_std") and f.default is MISSING}
    optional = {"weight": each, "bias": each, "residual": tensors(dtype, y_shape), "alpha": REALS, "beta": REALS}
    optional |= dict.fromkeys(("k", "eps"), st.floats(1e-30, 1e30))
    optional |= dict.fromkeys(("return_scale", "return_indices", "deterministic", "allow_tf32"), st.booleans())
    optional |= {"convention": st.just("torch"), "workspace_limit": st.integers(0, 2**64)}
    optional |= {"output_padding": st.integers(0, 1), "channel_axis": st.just(1 - rank)}
    optional |= {"axis": st.just(1 - rank), "training": st.booleans(), "coordinates": st.just("asymmetric")}
    optional = {name: values for name, values in optional.items() if name not in required}
    required, optional = (
        {name: values for name, values in drawn.items() if name in kind.INPUTS + kind.OPTIONS}
        for drawn in (required, optional)
    )
    try:
        problem = kind(**draw(st.fixed_dictionaries(required, optional=optional)))
    except ValueError:
        reject()
    out = draw(tensors(dtype, problem.out.shape))
    return problem if out.may_repeat_elements else problem.replace(out=out)


@st.composite
def sampled_problems(draw, kind):
    """For an operator whose shapes are not those of images: a line of the sample, with its inputs in other memory."""
    problem = Problem.parse(draw(st.sampled_from([line for line in SAMPLE if line.split()[1] == kind.operator])))
    given = {name: tensor for name in kind.INPUTS if (tensor := getattr(problem, name))}
    return problem.replace(**{name: draw(tensors(tensor.dtype, tensor.shape)) for name, tensor in given.items()})


@pytest.mark.parametrize("kind", OPERATORS.values(), ids=OPERATORS)
@given(data=st.data())
def test_every_problem_round_trips_in_words_that_a_shell_leaves_alone(kind, data):
    has_images = not kind.operator.startswith(("linear", "matmul", "reduce", "pointwise", "axis_norm"))
    problem = data.draw((problems if has_images else sampled_problems)(kind))
    again = Problem.parse(str(problem))
    assert (again, hash(again), str(again)) == (problem, hash(problem), str(problem))
    assert re.fullmatch(r"[\w =:,.@+-]+", str(problem))


ODD_PIECES = ["", " ", "-1", "0", "1e999", "nan", "true", "same", "name", "self", "9" * 19, "9" * 5000, *"x=:,@²\0"]


@st.composite
def damaged(draw, lines):
    """One of `lines` with a few of its pieces exchanged, which reaches much deeper than random text."""
    pieces = re.findall(r"\d+|[^\W\d]+|.", draw(st.sampled_from(lines)))
    for _ in range(draw(st.integers(1, 3))):
        other = st.sampled_from(ODD_PIECES) | st.sampled_from(pieces) | st.text(max_size=2)
        pieces[draw(st.integers(0, len(pieces) - 1))] = draw(other)
    return "".join(pieces)


MANY_EXAMPLES = settings(max_examples=10 * settings.default.max_examples)


@MANY_EXAMPLES
@given(damaged(SAMPLE) | st.text())
def test_any_text_gives_a_problem_or_a_value_error(text):
    problem = None
    with contextlib.suppress(ValueError):
        problem = Problem.parse(text)
    assert problem is None or Problem.parse(str(problem)) == problem
