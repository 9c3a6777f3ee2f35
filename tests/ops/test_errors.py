"""Bad input gets an error that names the cause, before anything is written."""

import numpy as np
import pytest
from operator_checks import fetch, on

import pyhipdnn
from pyhipdnn import (
    Activation,
    NotSupportedError,
    activate,
    activate_backward,
    batch_norm,
    conv,
    conv_backward_data,
    conv_backward_weight,
    conv_transpose,
)
from pyhipdnn import local_response_norm as lrn
from pyhipdnn import local_response_norm_backward as lrn_backward


def ones(*shape, dtype="float32"):
    return np.ones(shape, dtype)


X, W, Y, C = ones(2, 4, 5, 5), ones(6, 4, 3, 3), ones(2, 6, 3, 3), ones(4)
HALF = X.astype("float16")

# A good call of each function: its positional arguments, its keywords and the shape of its result.
GOOD = {
    activate: ((X,), {"activation": "relu"}, X.shape),
    activate_backward: ((X, X), {"activation": "relu"}, X.shape),
    lrn: ((X,), {"size": 5}, X.shape),
    lrn_backward: ((X, X), {"size": 5}, X.shape),
    batch_norm: ((X,), {"mean": C, "var": C}, X.shape),
    conv: ((X, W), {}, Y.shape),
    conv_transpose: ((Y, W), {}, X.shape),
    conv_backward_data: ((Y, W), {"x_shape": X.shape}, X.shape),
    conv_backward_weight: ((Y, X), {"w_shape": W.shape}, W.shape),
}
GEOMETRY_ERRORS = [
    ({"groups": 4}, ValueError, "groups=4"),
    ({"groups": 0}, ValueError, "groups.* 0"),
    ({"stride": 0}, ValueError, "stride.* 0"),
    ({"stride": (1, 1, 1)}, ValueError, "stride must have 2 entries"),
    ({"stride": 1.5}, TypeError, "stride.* 1.5"),
    ({"stride": 2**31}, ValueError, "stride.* 2147483648"),
    ({"dilation": (1, -1)}, ValueError, "dilation.* -1"),
    ({"dilation": 2**32 + 1}, ValueError, "dilation.* 4294967297"),
    ({"padding": -1}, ValueError, "padding.* -1"),
    ({"padding": [(0, 0), (0, -2)]}, ValueError, "padding.* -2"),
    ({"padding": 2**31}, ValueError, "padding.* 2147483648"),
    ({"padding": "half"}, ValueError, "padding.*'half'"),
    ({"workspace_limit": -1}, ValueError, "workspace_limit.* -1"),
    ({"deterministic": "yes"}, TypeError, "deterministic.*'yes'"),
]
WINDOW_ERRORS = [
    ({"size": 0}, ValueError, "size.* 0"),
    ({"size": 2**31}, ValueError, "size.* 2147483648"),
    ({"size": 2.5}, TypeError, "size.* 2.5"),
    ({"k": 0}, ValueError, "k must be positive"),
    ({"k": -1.0}, ValueError, "k .*-1"),
    ({"k": 1e-60}, ValueError, "k=1e-60"),
    ({"alpha": np.nan}, ValueError, "alpha.* nan"),
    ({"beta": "0.75"}, TypeError, "beta.*'0.75'"),
    ({"mode": "spatial"}, ValueError, "mode.*'spatial'"),
    ({"convention": "caffe"}, ValueError, "convention.*'caffe'"),
    ({"convention": "tensorflow", "size": 4}, ValueError, "odd size, not 4"),
    ({"convention": "torch", "mode": "within"}, ValueError, "within.*'torch'"),
    ({"channel_axis": 4}, ValueError, "channel_axis.* 4"),
]
# What to change in the good call, by position or keyword; the error; and what its message must say.
BAD = [
    *((f, *row) for f in (conv, conv_transpose, conv_backward_data, conv_backward_weight) for row in GEOMETRY_ERRORS),
    *((f, *row) for f in (lrn, lrn_backward) for row in WINDOW_ERRORS),
    *((f, {0: GOOD[f][0][0].astype("int32")}, TypeError, "int32") for f in GOOD),
    *((f, {0: [1.0]}, TypeError, "list") for f in GOOD),
    *((f, {1: GOOD[f][0][1].astype("float16")}, TypeError, "float32.*float16") for f in GOOD if len(GOOD[f][0]) > 1),
    *((f, {"out": ones(2, 3)}, ValueError, r"out .*\(2, 3\)") for f in GOOD),
    *((f, {"out": ones(*GOOD[f][2], dtype="float64")}, TypeError, "out .*float64") for f in GOOD),
    *((f, {"engine": "fastest"}, ValueError, "engine.*'fastest'") for f in GOOD),
    (activate, {0: X.astype("complex64")}, TypeError, "complex64"),
    (activate, {0: np.float32(1)}, TypeError, "x .*NumPy scalar"),
    (activate, {"out": np.broadcast_to(ones(5), X.shape)}, ValueError, "out "),
    (activate, {"activation": "swish"}, ValueError, "'silu'.*'swish'"),
    (activate, {"activation": None}, TypeError, "activation.*None"),
    (activate, {"activation": Activation("elu", alpha=1e300)}, ValueError, r"alpha=1e\+300"),
    (activate, {"engine": "blas"}, NotSupportedError, "blas: .*convolution"),
    (activate, {"engine": "numba:absent"}, NotSupportedError, "'absent'"),
    (activate_backward, {1: ones(2, 4, 5, 1)}, ValueError, r"x .*\(2, 4, 5, 1\)"),
    (lrn, {0: C}, ValueError, "rank 2 to 5"),
    (lrn, {0: ones(2, 4, 5), "mode": "within"}, ValueError, "rank 4"),
    (lrn_backward, {"scale": HALF}, TypeError, "scale .*float16"),
    (batch_norm, {"var": None}, ValueError, "var and inv_std.*neither"),
    (batch_norm, {"inv_std": C}, ValueError, "var and inv_std.*both"),
    (batch_norm, {"mean": None}, TypeError, "mean"),
    (batch_norm, {"weight": ones(5)}, ValueError, r"weight .*\(5,\)"),
    (batch_norm, {"bias": ones(4, 1, 1)}, ValueError, r"bias .*\(4, 1, 1\)"),
    (batch_norm, {"var": C.astype("int64")}, TypeError, "var.*int64"),
    (batch_norm, {"residual": HALF}, TypeError, "residual .*float16"),
    (batch_norm, {"eps": -1e-5}, ValueError, "eps.*-1e-05"),
    (conv, {1: ones(6, 4, 6, 3)}, ValueError, r"\(6, 3\) is larger than the padded input \(5, 5\)"),
    (conv, {"dilation": 3}, ValueError, r"\(7, 7\) is larger"),
    (conv, {1: ones(6, 3, 3, 3)}, ValueError, "3 input channels"),
    (conv, {1: ones(6, 4, 3)}, ValueError, "x must have rank 3 like the filters"),
    (conv, {0: ones(2, 4), 1: ones(6, 4)}, ValueError, "rank 3 to 5"),
    (conv, {"bias": C}, ValueError, r"bias .*\(4,\)"),
    (conv, {"bias": ones(6, dtype="float16")}, TypeError, "bias .*float16"),
    (conv, {"residual": X}, ValueError, r"residual .*\(2, 4, 5, 5\)"),
    (conv_transpose, {"output_padding": 1}, ValueError, "output_padding.*stride"),
    (conv_transpose, {"padding": 3}, ValueError, "no output"),
    (conv_backward_data, {"x_shape": (2, 4, 6, 5)}, ValueError, r"dy must have shape \(2, 6, 4, 3\)"),
    (conv_backward_data, {"x_shape": X}, TypeError, r"x_shape .*not an array of shape \(2, 4, 5, 5\)$"),
    (lrn, {"size": X}, TypeError, r"size .*not an array of shape \(2, 4, 5, 5\)$"),
    (conv_backward_weight, {"w_shape": 3}, TypeError, "w_shape"),
]


def call(device, function, changes):
    """The good call with some changes, not yet made, and its `out`."""
    arguments, keywords, shape = GOOD[function]
    given = dict(enumerate(arguments)) | keywords | {"out": np.full(shape, 7, np.float32)} | changes
    placed = {
        key: device.upload(value) if isinstance(value, np.ndarray) and value.dtype.kind != "f" else on(device, value)
        for key, value in given.items()
    }
    return [placed.pop(index) for index in range(len(arguments))], placed


def assert_refused(device, function, arguments, keywords, error, message):
    before = fetch(device, keywords["out"])
    with pytest.raises(error, match=message):
        function(*arguments, **keywords)
    np.testing.assert_array_equal(fetch(device, keywords["out"]), before)


@pytest.mark.parametrize(
    ("function", "changes", "error", "message"), BAD, ids=[f"{row[0].__name__}-{row[3]}" for row in BAD]
)
def test_bad_argument(device, function, changes, error, message):
    arguments, keywords = call(device, function, {})
    function(*arguments, **keywords)  # a remembered good call must not let the bad one through
    assert_refused(device, function, *call(device, function, changes), error, message)


@pytest.mark.parametrize("function", GOOD)
def test_read_only_out(function):
    arguments, keywords, shape = GOOD[function]
    out = ones(*shape)
    function(*arguments, **keywords, out=out)
    out.flags.writeable = False
    with pytest.raises(ValueError, match="out is read-only"):
        function(*arguments, **keywords, out=out)


@pytest.mark.parametrize("function", GOOD)
def test_host_and_device_arrays_together(gpu, function):
    arguments, keywords = call(gpu, function, {})
    assert_refused(gpu, function, [GOOD[function][0][0], *arguments[1:]], keywords, TypeError, "GPU.*CPU")
    assert_refused(gpu, function, arguments, keywords | {"out": ones(*GOOD[function][2])}, TypeError, "out .*CPU.*GPU")


@pytest.mark.parametrize(
    ("name", "parameters", "error", "message"),
    [
        ("clamp", {"lower": 2, "upper": 1}, ValueError, "lower=2.*upper=1"),
        ("softplus", {"beta": 0}, ValueError, "beta"),
        ("gelu", {"approximate": "fast"}, ValueError, "approximate.*'fast'"),
        ("elu", {"alpha": np.inf}, ValueError, "alpha.*inf"),
        ("leaky_relu", {"negative_slope": [0.1]}, TypeError, "negative_slope"),
        ("relu", {"alpha": 1}, TypeError, "alpha"),
    ],
)
def test_bad_activation_parameter(name, parameters, error, message):
    with pytest.raises(error, match=message):
        Activation(name, **parameters)
    with pytest.raises(error, match=message):
        getattr(pyhipdnn, name)(X, **parameters)
