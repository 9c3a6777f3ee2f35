"""Local response normalisation through the public functions."""

import numpy as np
import pytest
from operator_checks import check, laid_out, random, result

from pyhipdnn import local_response_norm, local_response_norm_backward

# With the default alpha, a wrong window would hardly show.
STRONG = {"alpha": 2.5, "k": 1.5}


def both_directions(device, shape, dtype, layout, *, every=False, **options):
    options = STRONG | options
    x, dy = random(shape, dtype, layout), random(shape, dtype, layout, seed=1)
    check(device, local_response_norm, x, **options, every=every)
    check(device, local_response_norm_backward, dy, x, **options, every=every)


@pytest.mark.parametrize("layout", ["first", "last"])
@pytest.mark.parametrize("mode", ["across", "within"])
@pytest.mark.parametrize("shape", [(2, 32, 6, 16), (3, 19, 7, 9)], ids=["aligned", "odd"])
def test_every_candidate(device, shape, mode, layout):
    both_directions(device, shape, "float32", layout, size=5, mode=mode, every=True)


@pytest.mark.parametrize(
    ("shape", "dtype", "layout", "options"),
    [
        ((2, 19, 5, 8), "float16", "first", {"size": 4, "convention": "torch"}),
        ((2, 24, 3, 5), "float16", "last", {"size": 3, "convention": "tensorflow", "beta": 0.5}),
        ((2, 3, 9, 17), "float16", "offset", {"size": 3, "mode": "within"}),
        ((3, 21, 10), "bfloat16", "first", {"size": 9, "beta": 1.3}),
        ((2, 40, 2, 3, 2), "bfloat16", "last", {"size": 2}),
        ((2, 5, 6, 7), "bfloat16", "sliced", {"size": 4, "mode": "within", "beta": -0.4}),
        ((2, 30, 3, 3), "float64", "first", {"size": 12, "convention": "torch", "beta": 0.6}),
        ((5, 23), "float64", "reversed", {"size": 5}),
        ((2, 13, 12, 3), "float64", "first", {"size": 10, "mode": "within", "channel_axis": -1}),
        ((2, 4, 3, 37), "float32", "first", {"size": 5, "channel_axis": -1}),
        ((11, 4, 6), "float32", "first", {"size": 5, "channel_axis": 0}),
        ((2, 6, 9, 4), "float32", "fortran", {"size": 5, "channel_axis": 2, "beta": 0}),
        ((2, 7, 3, 5), "float32", "split", {"size": 5, "alpha": -0.01}),
        ((2, 7, 3, 5), "float32", "first", {"size": 1}),
        ((2, 7, 3, 5), "float32", "last", {"size": 2**31 - 1, "alpha": 1e9}),
        ((2, 1, 1, 1), "float32", "first", {"size": 5, "mode": "within"}),
    ],
    ids=str,
)
def test_dtypes_layouts_and_options(device, shape, dtype, layout, options):
    both_directions(device, shape, dtype, layout, **options)


@pytest.mark.parametrize(
    ("dtype", "layout", "mode"),
    [("float32", "first", "across"), ("float16", "last", "across"), ("float32", "first", "within")],
)
def test_scale_is_returned_and_used(device, dtype, layout, mode):
    options = STRONG | {"size": 5, "mode": mode}
    x, dy = random((2, 24, 5, 8), dtype, layout), random((2, 24, 5, 8), dtype, layout, seed=1)
    y, scale = result(device, local_response_norm, x, **options, return_scale=True)
    assert y.strides == x.strides
    assert (scale.dtype, scale.strides) == (np.float32, x.astype(np.float32).strides)
    # Doubled, so that working from x alone would be wrong.
    check(device, local_response_norm_backward, dy, x, **options, scale=laid_out(2 * scale, layout))


def test_16_bit_gradients_that_cancel_keep_the_bound(device):
    """They show the error of the power itself, which the rounding to 16 bits otherwise hides."""
    x = np.array([[0.0164947509765625, 0.99951171875, 0.0276947021484375]], np.float16)
    dy = np.array([[2.9609375, 179.625, 0]], np.float16)
    check(device, local_response_norm_backward, dy, x, 3, alpha=3, beta=1, every=True)


@pytest.mark.parametrize("layout", ["first", "last"])
def test_a_huge_x_keeps_the_gradient_from_its_windows(device, layout):
    """Their sum underflows, but its product with x is as large as the rest of the gradient."""
    x, dy = random((1, 4, 9, 12), layout=layout), random((1, 4, 9, 12), layout=layout, seed=1)
    x[:, :2, 3:6, 2:9] *= 1e18
    check(device, local_response_norm_backward, dy, x, 5, **STRONG, mode="within", every=True)


def test_operands_in_different_layouts(device):
    x, dy, out = (random((2, 9, 4, 5), layout=name, seed=n) for n, name in enumerate(["last", "first", "sliced"]))
    check(device, local_response_norm, x, 5, **STRONG, out=out)
    check(device, local_response_norm_backward, dy, x, 5, **STRONG, scale=1 + x[:1].repeat(2, 0) ** 2, out=out)


@pytest.mark.parametrize("layout", ["first", "last"])
@pytest.mark.parametrize(("mode", "window"), [("across", 5), ("within", 25)])
@pytest.mark.parametrize("poison", [np.nan, np.inf])
def test_poison_spoils_only_its_window(device, poison, mode, window, layout):
    x, dy = random((2, 32, 6, 16), layout=layout), random((2, 32, 6, 16), layout=layout, seed=1)
    x[1, 15, 3, 7] = poison
    for y in check(device, local_response_norm, x, 5, **STRONG, mode=mode, every=True).values():
        assert np.sum(np.isnan(y) | (y == 0)) == window
    check(device, local_response_norm_backward, dy, x, 5, **STRONG, mode=mode, every=True)
