"""Inputs that other libraries have got wrong, with values worked out by hand, on every candidate."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from operator_checks import check, fetch, random, result

import pyhipdnn
from pyhipdnn import Activation, activate, activate_backward, batch_norm, conv, conv_backward_data, conv_backward_weight
from pyhipdnn import local_response_norm as lrn
from pyhipdnn import local_response_norm_backward as lrn_backward

INF, NAN = np.inf, np.nan


def col(values, dtype="float32"):
    return np.array(values, dtype).reshape(1, -1, 1, 1)


def assert_gives(expected, device, *call, rtol=1e-5, **keywords):
    for candidate, y in check(device, *call, **keywords, every=True).items():
        assert_allclose(y.ravel(), expected, rtol=rtol, err_msg=str(candidate))


@pytest.mark.parametrize(
    ("x", "options", "expected"),
    [
        (col([1, 2, 3, 4]), {"size": 2, "alpha": 2, "beta": 1}, [1 / 6, 1 / 7, 3 / 26, 4 / 17]),
        (col([1, 2, 3, 4]), {"size": 2, "alpha": 2, "beta": 1, "convention": "torch"}, [1 / 2, 1 / 3, 3 / 14, 2 / 13]),
        (col([1, 2]), {"size": 3, "alpha": 1, "beta": 1, "convention": "tensorflow"}, [1 / 6, 1 / 3]),
        (col([1, 2]), {"size": 3, "alpha": 1, "beta": 1}, [0.375, 0.75]),
        (col([1e4, 1, 1, 1, 1, 1]), {"size": 3, "alpha": 3}, [0.01, 1e-6, *[0.3535534] * 3, 0.4386913]),
        (col([NAN, 1, 1, 1, 1, 1]), {"size": 3, "alpha": 3}, [NAN, NAN, *[0.3535534] * 3, 0.4386913]),
        (col([300] * 5, "float16"), {"size": 5}, [74.5625, 61.90625, 53.34375, 61.90625, 74.5625]),
        (
            np.arange(1, 7, dtype="float32").reshape(1, 1, 2, 3).transpose(0, 3, 1, 2),
            {"size": 3, "alpha": 3, "beta": 1},
            [1 / 6, 2 / 21, 2 / 15, 5 / 78, 3 / 14, 3 / 31],
        ),
        (
            np.ones((1, 1, 3, 3), "float32"),
            {"size": 3, "alpha": 9, "beta": 1, "k": 2, "mode": "within"},
            1 / np.array([6, 8, 6, 8, 11, 8, 6, 8, 6]),
        ),
    ],
    ids=[
        "even",
        "even-torch",
        "undivided",
        "divided",
        "huge-first",
        "nan-first",
        "square-overflows",
        "layout",
        "border",
    ],
)
def test_lrn(device, x, options, expected):
    assert_gives(expected, device, lrn, x, **options)


def test_window_wider_than_the_channels_reads_no_neighbour(device):
    memory = device.upload(np.float32([*[NAN] * 8, 1, 2, 3, *[NAN] * 8]))
    x = memory[8:11].reshape(1, 3, 1, 1)
    for candidate in pyhipdnn.explain(lrn, x, 7, engine="numba").candidates:
        y = lrn(x, 7, alpha=7, beta=1, engine=f"numba:{candidate.name}")
        assert_allclose(fetch(device, y).ravel(), [1 / 15, 2 / 15, 3 / 15], rtol=1e-5)


@pytest.mark.parametrize("spread", [{"var": col([4])}, {"inv_std": col([0.5])}], ids=["var", "inv_std"])
def test_variance_is_not_its_inverse(device, spread):
    assert_gives([6.5], device, batch_norm, col([5]), col([1]), **spread, weight=col([3]), bias=col([0.5]), eps=0)


@pytest.mark.parametrize("shape", [(2, 3, 0), (0, 3, 4, 4), (2, 0, 4)], ids=str)
def test_empty_input(device, shape):
    x, per_channel = np.empty(shape, "float16"), np.ones(shape[1], "float32")
    for call in [
        (activate, x, "relu"),
        (activate_backward, x, x, "relu"),
        (lrn, x, 5),
        (lrn_backward, x, x, 5),
        (batch_norm, x, per_channel, per_channel),
    ]:
        assert result(device, *call).shape == shape


def test_empty_convolution(device):
    x, w, dy = random((0, 3, 4, 4)), random((5, 3, 3, 3)), random((0, 5, 2, 2))
    assert result(device, conv, x, w).shape == dy.shape
    assert result(device, conv_backward_data, dy, w, x.shape).shape == x.shape
    assert_gives(np.zeros(w.size), device, conv_backward_weight, dy, x, w.shape, out=w)


def test_convolution_over_nothing_leaves_the_bias(device):
    bias = np.float32([1, -2])
    assert_gives([1, 1, 0, 0], device, conv, random((1, 0, 4)), random((2, 0, 3)), bias, activation="relu")
    assert_gives([1, 1, -2, -2], device, conv, random((1, 3, 0)), random((2, 3, 3)), bias, padding=2)
    assert_gives(np.zeros(8), device, conv_backward_data, random((1, 0, 2)), random((0, 2, 3)), (1, 2, 4))


@pytest.mark.parametrize(
    ("activation", "top"), [("relu", INF), (Activation("clamp", upper=6), 6)], ids=["relu", "clamp"]
)
def test_nan_is_not_swallowed(device, activation, top):
    x, expected = np.float32([NAN, -INF, INF, -1, 2]).reshape(1, 1, 1, 5), [NAN, 0, top, 0, 2]
    assert_gives(expected, device, activate, x, activation)
    assert_gives(expected, device, batch_norm, x, col([0]), inv_std=col([1]), activation=activation)
    assert_gives(expected, device, conv, x, col([1]), np.float32([0]), activation=activation)


def test_softplus_does_not_overflow(device):
    x = np.float32([-20, 0, 12, 100, 1e4])
    assert_gives([2.0611536e-9, 0.6931472, 12.000006, 100, 1e4], device, pyhipdnn.softplus, x)


def test_elu_does_not_cancel(device):
    assert_gives([-1e-8, -9.999995e-7, -9.9995e-5], device, pyhipdnn.elu, np.float32([-1e-8, -1e-6, -1e-4]))


def test_alignment_is_not_assumed(device):
    a, b = random((1040,), "float16"), random((1040,), "float16", seed=1)
    expected = np.concatenate([b[:3], np.maximum(a[1:1025], 0), b[1027:]])
    source = device.upload(a)[1:1025]
    for candidate in pyhipdnn.explain(pyhipdnn.relu, source, out=device.upload(b)[3:1027], engine="numba").candidates:
        destination = device.upload(b)
        pyhipdnn.relu(source, out=destination[3:1027], engine=f"numba:{candidate.name}")
        assert_array_equal(device.download(destination), expected)


def test_groups_on_every_candidate(device):
    x, w = np.arange(18, dtype="float16").reshape(1, 2, 3, 3), np.float16([1, 2]).repeat(9).reshape(2, 1, 3, 3)
    assert_gives([36, 234], device, conv, x, w, groups=2, rtol=0)


def test_negative_strides(device):
    assert_gives([4, 0, 2, 0], device, pyhipdnn.relu, np.float32([-1, 2, -3, 4])[::-1], rtol=0)


def test_read_only_input():
    x = np.frombuffer(np.float32([-1, 2]).tobytes(), "float32")
    assert_array_equal(pyhipdnn.relu(x), [0, 2])


def test_sixteen_bit_convolution_rounds_once(device):
    """The sum overflows float16 until the bias is added, and 1 is below its ulp."""
    x, w, bias = col([60000, 60000, 1], "float16"), col([1, 1, 1], "float16"), np.float32([-120000])
    for engine in ["numba", "blas"] if device.kind == "cpu" else ["numba"]:
        assert_gives([1], device, conv, x, w, bias, engine=engine, rtol=0)


@pytest.mark.parametrize("layout", ["first", "last"])
@pytest.mark.parametrize("axis", range(4))
def test_one_very_long_axis(device, axis, layout):
    """Longer than a 16-bit index, and than the second and third dimensions of a GPU's grid."""
    shape = [70_001 if a == axis else n for a, n in enumerate((1, 2, 1, 2))]
    x, per_channel = random(shape, layout=layout), random(shape[1:2]) ** 2
    check(device, pyhipdnn.relu, x[..., ::-1])
    check(device, batch_norm, x, per_channel, per_channel, activation="relu")
    for mode in ("across", "within"):
        check(device, lrn, x, 5, alpha=2, mode=mode)
        check(device, lrn_backward, x, x, 5, alpha=2, mode=mode)
    w = random((2, shape[1], 1, 2), layout=layout)
    y = result(device, conv, x, w)
    check(device, conv_backward_data, y, w, x.shape)
    check(device, conv_backward_weight, y, x, w.shape)
    check(device, conv, x, random((shape[1], 1, 3, 3), layout=layout), padding=1, groups=shape[1])
