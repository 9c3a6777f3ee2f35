"""Batch norm inference through the public function."""

import numpy as np
import pytest
from operator_checks import check, laid_out, random, result

import pyhipdnn
from pyhipdnn import Activation, batch_norm


def parameters(shape, names, dtype="float32", layout="first"):
    values = {name: random(shape, dtype, seed=seed) for seed, name in enumerate(["mean", *names.split()], 2)}
    return {name: laid_out(v * v if name in ("var", "inv_std") else v, layout) for name, v in values.items()}


@pytest.mark.parametrize("layout", ["first", "last"])
@pytest.mark.parametrize("shape", [(2, 32, 4, 8), (3, 19, 7, 7), (5, 3, 1, 3)], ids=["aligned", "odd", "narrow"])
def test_every_candidate(device, shape, layout):
    x, residual = random(shape, layout=layout), random(shape, layout=layout, seed=1)
    statistics = parameters(shape[1:2], "var weight bias")
    for y in check(
        device, batch_norm, x, **statistics, eps=0.1, residual=residual, activation="relu", every=True
    ).values():
        assert y.transpose(0, 2, 3, 1).flags.c_contiguous if layout == "last" else y.flags.c_contiguous


@pytest.mark.parametrize(
    ("shape", "dtype", "layout", "names", "parameter_dtype", "residual_layout", "activation"),
    [
        ((2, 5, 7, 7), "float16", "first", "var weight bias", "float32", "first", "relu"),
        ((2, 24, 9), "float16", "last", "inv_std weight", "float16", None, None),
        ((2, 3, 4, 5), "float16", "sliced", "var bias", "float64", "last", Activation("clamp", upper=0.5)),
        ((2, 3, 2, 4, 5), "bfloat16", "first", "inv_std bias", "bfloat16", None, "silu"),
        ((3, 13, 2, 5), "bfloat16", "last", "var", "float32", "last", "relu"),
        ((37, 6), "float64", "first", "var weight bias", "float64", "first", "gelu"),
        ((2, 3, 8, 8), "float64", "offset", "inv_std", "float32", None, "relu"),
        ((2, 5, 3, 4), "float32", "reversed", "inv_std weight bias", "float32", "fortran", "relu"),
        ((2, 5, 3, 4), "float32", "split", "var weight", "float16", None, None),
        ((1, 70, 1, 1), "float32", "first", "var weight bias", "float32", None, "relu"),
        ((4, 1, 5, 5), "float32", "first", "var weight bias", "float32", None, "relu"),
    ],
    ids=str,
)
def test_dtypes_layouts_and_options(device, shape, dtype, layout, names, parameter_dtype, residual_layout, activation):
    residual = residual_layout and random(shape, dtype, residual_layout, seed=1)
    statistics = parameters(shape[1:2], names, parameter_dtype)
    check(device, batch_norm, random(shape, dtype, layout), **statistics, residual=residual, activation=activation)


@pytest.mark.parametrize(("axis", "layout"), [(0, "first"), (1, "sliced"), (2, "reversed"), (-1, "split")])
def test_channel_axis_and_parameters_of_full_rank(device, axis, layout):
    x, shape = random((3, 4, 5, 6)), [1] * 4
    shape[axis] = x.shape[axis]
    check(
        device,
        batch_norm,
        x,
        **parameters(shape, "var weight bias", layout=layout),
        activation="relu",
        channel_axis=axis,
    )


def test_parameters_of_mixed_dtypes_are_not_narrowed(device):
    """In float16 the variance would be infinite and the mean 1000."""
    x, mean, var, weight = np.float16([[1000]]), np.float32([999.875]), np.float64([1e6]), np.float16([8000])
    assert result(device, batch_norm, x, mean, var, weight).item() == 1


@pytest.mark.parametrize("mean_dtype", ["float32", "float64"])
def test_a_large_mean_loses_no_digits(device, mean_dtype):
    x, mean = random((2, 3, 4, 8)) + np.float32(1e5), random((3,), mean_dtype) + 1e5
    check(device, batch_norm, x, mean, np.float32([0.3, 1, 7]), activation="relu")


def test_variance_of_zero_or_below(device):
    y = result(device, batch_norm, np.float32([[1, 0, 1]]), np.float32([0, 0, 0]), np.float32([0, 0, -1]), eps=0)
    np.testing.assert_array_equal(y, [[np.inf, np.nan, np.nan]])


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_some_channels_of_a_channels_last_array_have_a_kernel(device, dtype):
    whole, mean, var = random((3, 5, 7, 48), dtype), random((32,)), random((32,)) ** 2 + 1
    arrays = device.upload(whole).transpose(0, 3, 1, 2)[:, 16:], device.upload(mean), device.upload(var)
    assert pyhipdnn.explain(batch_norm, *arrays).candidates[0].name.startswith("columns")
    expected = pyhipdnn.reference.batch_norm(whole.transpose(0, 3, 1, 2)[:, 16:], mean, var)
    np.testing.assert_allclose(device.download(batch_norm(*arrays)), expected, rtol=10 * np.finfo(dtype).eps, atol=1e-7)
