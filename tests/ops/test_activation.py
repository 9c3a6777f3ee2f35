"""Activations through the public functions."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from operator_checks import DTYPES, check, laid_out, random, result

import pyhipdnn
from pyhipdnn import Activation, activate, activate_backward
from pyhipdnn._core.activations import ACTIVATIONS
from pyhipdnn._core.tensor import numpy_dtype

# Every activation, with parameters that differ from each other and from their defaults.
UNUSUAL = [
    Activation("identity"),
    Activation("relu"),
    Activation("leaky_relu", negative_slope=0.3),
    Activation("clamp", lower=-1, upper=2, negative_slope=0.25),
    Activation("abs"),
    Activation("sigmoid"),
    Activation("tanh", alpha=0.6, beta=1.7),
    Activation("elu", alpha=1.3),
    Activation("softplus", beta=1.5),
    Activation("silu", beta=1.7),
    Activation("gelu"),
    Activation("gelu", approximate="tanh"),
    Activation("rectified_power", shift=1, scale=0.5, exponent=2.5),
    Activation("relu6"),
    Activation("hardsigmoid", alpha=0.2, beta=0.4),
    Activation("hardswish"),
    Activation("mish"),
]
DEGENERATE = [
    Activation("leaky_relu", negative_slope=0),
    Activation("leaky_relu", negative_slope=-2),
    Activation("clamp", lower=-np.inf, upper=2),
    Activation("clamp", lower=1, upper=1),
    Activation("tanh", alpha=-2, beta=0),
    Activation("tanh", alpha=0),
    Activation("elu", alpha=-1),
    Activation("softplus", beta=-2),
    Activation("silu", beta=0),
    Activation("silu", beta=-1),
    Activation("rectified_power", exponent=0),
    Activation("rectified_power", shift=2, scale=0, exponent=3),
    Activation("rectified_power", scale=-1, exponent=-0.5),
    Activation("hardsigmoid", alpha=0),
    Activation("hardsigmoid", alpha=-0.5),
]


def revealing(dtype):
    """Ordinary values, the kinks, and magnitudes at which textbook formulas overflow or cancel."""
    magnitudes = np.array([0, 1, 2, 1e-30, 1e-8, 1e-4, 11.5, 20, 50, 89, 104, 800, 1e4, 6e4, np.inf, np.nan])
    return np.concatenate([random((971,), "float64", scale=3), magnitudes, -magnitudes]).astype(numpy_dtype(dtype))


def test_every_activation_is_covered():
    assert {activation.name for activation in UNUSUAL} == set(ACTIVATIONS)


@pytest.mark.parametrize(
    ("activation", "dtype"),
    [*itertools.product(UNUSUAL + DEGENERATE, ["float32"]), *zip(UNUSUAL, itertools.cycle(DTYPES[1:]))],
    ids=str,
)
def test_forward_and_backward(device, activation, dtype):
    x = revealing(dtype)
    y = result(device, activate, x, activation)
    assert result(device, getattr(pyhipdnn, activation.name), x, **activation.parameters).tobytes() == y.tobytes()
    check(device, activate_backward, random(x.shape, dtype, seed=1), x, activation)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("bfloat16", 2**-7)])
def test_gelus_tail_keeps_its_digits_to_minus_6_and_then_only_shrinks(device, dtype, tolerance):
    x = -np.concatenate([np.linspace(1, 30, 465), np.geomspace(32, 3e38, 200)]).astype(numpy_dtype(dtype))
    y = result(device, pyhipdnn.gelu, x).astype(np.float64)
    np.testing.assert_allclose(y[x >= -6], pyhipdnn.reference.gelu(x[x >= -6].astype(np.float64)), rtol=tolerance)
    assert (np.diff(y) >= 0).all()
    assert y[-1] == 0


@pytest.mark.parametrize("name", ["identity", "relu", "abs"])
def test_formulas_that_only_select_are_exact_for_every_bfloat16(device, name):
    x = np.arange(2**16, dtype=np.uint16).view(numpy_dtype("bfloat16"))
    dy = np.roll(x, 12345)
    with np.errstate(invalid="ignore"):  # some are signalling NaNs
        for function, arrays in ((activate, (x,)), (activate_backward, (dy, x))):
            expected = getattr(pyhipdnn.reference, function.__name__)(*arrays, name)
            assert_array_equal(result(device, function, *arrays, name).astype(np.float64), expected)
            (kernel,) = pyhipdnn.plan(function, *map(device.upload, arrays), name)._candidate().kernels
            assert kernel.pointers[-1].rounds == device.traits.is_gpu


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_a_name_and_its_function_have_the_same_defaults(device, name):
    x = revealing("float32")
    assert_array_equal(result(device, getattr(pyhipdnn, name), x), result(device, activate, x, name))


@pytest.mark.parametrize(
    ("dtype", "x_layout", "other_layout"),
    [
        ("float32", "first", "first"),
        ("float32", "last", "last"),
        ("float32", "first", "last"),
        ("float32", "split", "reversed"),
        ("float16", "sliced", "offset"),
        ("bfloat16", "fortran", "fortran"),
        ("float64", "offset", "offset"),
    ],
)
def test_layouts_on_every_candidate(device, dtype, x_layout, other_layout):
    x, other = random((3, 7, 5, 11), dtype, x_layout), random((3, 7, 5, 11), dtype, other_layout, seed=1)
    check(device, pyhipdnn.relu, x, out=other, every=True)
    check(device, activate_backward, other, x, "relu", every=True)


@pytest.mark.parametrize("shape", [(), (1,), (2,) * 9])
def test_any_rank(device, shape):
    check(device, pyhipdnn.relu, np.asarray(random(shape) if shape else np.float32(2)).T)


@pytest.mark.parametrize("name", ["relu", "clamp", "rectified_power"])
def test_a_flat_piece_stops_any_gradient(device, name):
    dy, x = np.float32([np.nan, np.inf, np.nan, np.inf]), np.float32([-1, -1, 1, 1])
    assert_array_equal(result(device, activate_backward, dy, x, name), [0, 0, np.nan, np.inf])


@pytest.mark.parametrize("layout", ["first", "last", "fortran"])
def test_result_keeps_the_first_memory_order(device, layout):
    dy, x = random((2, 3, 4, 5), layout=layout), random((2, 3, 4, 5))
    assert result(device, activate_backward, dy, x, "relu").strides == dy.strides
    assert result(device, pyhipdnn.relu, dy[::-1, :, ::2]).strides == laid_out(dy[:, :, ::2], layout).strides


def test_an_ambiguous_order_gives_c_order(device):
    assert result(device, pyhipdnn.relu, np.broadcast_to(random((1, 3, 1, 1)), (2, 3, 4, 5))).flags.c_contiguous
