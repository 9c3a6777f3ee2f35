"""Max pooling through the public functions, and the checks of windows that all pooling shares."""

import math
import re

import numpy as np
import pytest
from hypothesis import given
from numpy.testing import assert_allclose, assert_array_equal
from operator_checks import check, fetch, laid_out, on, random, result
from pool_cases import SIZES, WINDOWS, by_torch, images_and_windows, row

from pyhipdnn import adaptive_max_pool, adaptive_max_pool_backward, max_pool, max_pool_backward, reference

INF, NAN = math.inf, math.nan


@pytest.mark.parametrize(("shape", "keywords"), [*WINDOWS, ((2, 3, 9, 12), {"window": 3, "dilation": (2, 3)})], ids=str)
def test_the_reference_agrees_with_pytorch(shape, keywords):
    x = random(shape, "float64").round()  # with ties
    expected, dy, dx = by_torch("max_pool", x, **keywords, return_indices=True)
    assert_array_equal(reference.max_pool(x, **keywords, return_indices=True), expected)
    assert_allclose(reference.max_pool_backward(dy, x, **keywords), dx, atol=1e-14)


@pytest.mark.parametrize(("shape", "size"), SIZES, ids=str)
def test_the_adaptive_reference_agrees_with_pytorch(shape, size):
    x = random(shape, "float64").round()
    expected, dy, dx = by_torch("adaptive_max_pool", x, size, return_indices=True)
    assert_array_equal(reference.adaptive_max_pool(x, size, return_indices=True), expected)
    assert_allclose(reference.adaptive_max_pool_backward(dy, x), dx, atol=1e-14)


@pytest.mark.parametrize(
    ("x", "keywords", "y", "indices"),
    [
        ([3, 9, 4, 1, 7, 2, 8], {"window": 2, "padding": 1, "ceil_mode": True}, [3, 9, 7, 8], [0, 1, 4, 6]),
        ([-INF] * 4, {"window": 2}, [-INF, -INF], [0, 2]),
        ([-INF] * 4, {"window": 3, "stride": 2, "padding": 1}, [-INF, -INF], [0, 1]),
        ([INF, NAN, NAN, -5, -5, -7], {"window": 3}, [NAN, -5], [1, 3]),
    ],
    ids=["a last window in the padding", "nothing but -Inf", "padding ties", "NaN and the first maximum win"],
)
def test_worked_values(device, x, keywords, y, indices):
    for found in check(device, max_pool, row(x), **keywords, return_indices=True, every=True).values():
        assert_array_equal(found[0].ravel(), y)
        assert found[1].ravel().tolist() == indices
    for dx in check(device, max_pool_backward, row([1] * len(y)), row(x), **keywords, every=True).values():
        assert np.flatnonzero(dx).tolist() == indices


@pytest.mark.parametrize(("dtype", "layout"), [("float16", "first"), ("bfloat16", "last"), ("float64", "sliced")])
def test_every_candidate(device, dtype, layout):
    x, dy = random((2, 8, 13, 16), dtype, layout), random((2, 8, 7, 8), dtype, layout, seed=1)
    keywords = {"window": 3, "stride": 2, "padding": 1, "every": True}
    (_, indices), *_ = check(device, max_pool, x, **keywords, return_indices=True).values()
    check(device, max_pool_backward, dy, x, **keywords, indices=indices)
    check(device, adaptive_max_pool, x, 1, return_indices=True, every=True)
    check(device, adaptive_max_pool_backward, dy[:, :, :1, :1].copy(), x, every=True)


@pytest.mark.parametrize("layout", ["first", "last"])
def test_the_first_maximum_of_a_long_plane_wins(device, layout):
    x = np.full((1, 3, 301 * 303), -INF, np.float16)
    x[0, 1, [50_001, 50_002, 70_000]], x[0, 2, [9, 60_000, 80_000]] = 1, (INF, NAN, NAN)
    found = check(device, adaptive_max_pool, laid_out(x, layout), 1, return_indices=True, every=True)
    assert all(indices.ravel().tolist() == [0, 50_001, 60_000] for _, indices in found.values())
    assert device.kind == "cpu" or any(candidate.name.endswith("-parts") for candidate in found)


@given(images_and_windows())
def test_any_view_and_window(device, call):
    x, keywords = call
    y, indices = result(device, max_pool, x, **keywords, return_indices=True, engine="numba:looping")
    check(device, max_pool_backward, y, x, **keywords, indices=indices, engine="numba:looping")


@pytest.mark.parametrize("window", [2, 4])
def test_an_index_outside_its_window_is_ignored(device, window):
    wild = np.array([-1, 2**40, -(2**63), 2**32 + 3, 4, 3]).reshape(6, 1, 1)
    x, dy = np.zeros((6, 1, 4), np.float32), np.ones((6, 1, 4 // window), np.float32)
    indices = np.repeat(wild, 4 // window, axis=2)
    for dx in check(device, max_pool_backward, dy, x, window, indices=indices, every=True).values():
        assert dx.ravel().tolist() == [0] * 23 + [1]


def test_the_results_have_names_and_may_both_be_given(device):
    x, out = on(device, row([1, 5, 4, 2])), (on(device, row([0, 0])), on(device, np.zeros((1, 1, 2), np.int64)))
    found = max_pool(x, 2, return_indices=True, out=out)
    assert (found.y is out[0], found.indices is out[1]) == (True, True)
    assert [fetch(device, array).ravel().tolist() for array in found] == [[5, 4], [1, 2]]


def test_indices_come_through_a_temporary_when_out_overlaps_x(device):
    values = random((2, 3, 5, 6))
    x, expected = on(device, values), reference.max_pool(values, 3, stride=1, padding=1, return_indices=True)
    y, indices = max_pool(x, 3, stride=1, padding=1, return_indices=True, out=x)
    assert y is x
    assert_array_equal(fetch(device, y), expected.y)
    assert_array_equal(fetch(device, indices), expected.indices)


X = np.zeros((1, 2, 6, 6), np.float32)
DY = X[:, :, :3, :3]


@pytest.mark.parametrize(
    ("call", "error", "cause"),
    [
        (lambda: max_pool(X, 0), ValueError, "window must"),
        (lambda: max_pool(X, (2, 2, 2)), ValueError, "window"),
        (lambda: max_pool(X, 2.0), TypeError, "window"),
        (lambda: max_pool(X, 2, stride=0), ValueError, "stride must"),
        (lambda: max_pool(X, 2, dilation=-1), ValueError, "dilation must"),
        (lambda: max_pool(X, 2, padding=-1), ValueError, "padding must"),
        (lambda: max_pool(X, 7), ValueError, "window=(7, 7) leaves no result"),
        (lambda: max_pool(X, 3, dilation=3), ValueError, "dilation=(3, 3) leaves no result"),
        (lambda: max_pool(X, 2, padding=2), ValueError, "padding=((2, 2), (2, 2)), window=(2, 2) would hold only"),
        (lambda: max_pool(X, 2, stride=1, dilation=7, padding=1), ValueError, "would hold only padding"),
        (lambda: max_pool(X[0, 0], 2), ValueError, "x must have"),
        (lambda: max_pool(X[:, :, :0], 2), ValueError, "x must not be empty"),
        (lambda: max_pool(X, 2, channel_axis=0), ValueError, "channel_axis"),
        (lambda: adaptive_max_pool(X, 0), ValueError, "size must"),
        (lambda: max_pool_backward(X, X, 2), ValueError, "dy must have shape (1, 2, 3, 3)"),
        (lambda: max_pool_backward(DY, X, 2, indices=X.astype(np.int64)), ValueError, "indices"),
        (lambda: max_pool_backward(DY, X, 2, indices=DY.astype(np.int32)), TypeError, "indices"),
    ],
)
def test_an_error_names_its_argument(call, error, cause):
    with pytest.raises(error, match=re.escape(cause)):
        call()
