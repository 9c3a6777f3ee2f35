"""The CPU's kernel for convolution and linear layers with many channels."""

import numpy as np
import pytest
from operator_checks import check, laid_out, random

import pyhipdnn
from pyhipdnn import conv, linear, reference
from pyhipdnn._devices import cpu


def check_each_tile(function, *arrays, **options):
    names = [each.name for each in pyhipdnn.explain(function, *arrays, **options, engine="numba").candidates]
    dense = [name for name in names if name.startswith("dense")]
    assert dense
    for name in dense:
        check(cpu(), function, *arrays, **options, engine=f"numba:{name}")
    return dense


@pytest.mark.parametrize(
    ("x_shape", "w_shape", "geometry"),
    [
        ((2, 260, 5, 7), (70, 260, 1, 1), {"stride": 2}),
        ((2, 24, 5, 7), (60, 8, 3, 2), {"padding": [(2, 0), (1, 3)], "dilation": (2, 1), "groups": 3}),
        ((1, 5, 4, 5, 6), (40, 5, 2, 3, 3), {"padding": 1, "stride": (1, 2, 1)}),
        ((3, 6, 11), (33, 6, 1), {"padding": 2}),
        ((1, 64, 45, 47), (17, 64, 1, 1), {}),  # in several bands
    ],
    ids=str,
)
def test_any_geometry_with_an_epilogue(x_shape, w_shape, geometry):
    x, w = random(x_shape, layout="last"), random(w_shape)
    x.flat[0] = np.inf  # a tap on padding reads this, and must not count it
    residual = random(reference.conv(x, w, **geometry).shape, layout="last")
    names = check_each_tile(conv, x, w, random(w_shape[:1]), residual=residual, activation="relu", **geometry)
    assert all(name.endswith("-repacked") for name in names)


def test_a_linear_layer_whose_outputs_lie_side_by_side_needs_no_copy():
    x, w = random((3, 5, 200)), laid_out(random((50, 200)), "fortran")
    assert not any("repacked" in name for name in check_each_tile(linear, x, w, activation="relu"))


def test_the_longest_sum_of_equal_terms_keeps_the_bound():
    x, w = np.full((1, 3968), 0.1, np.float32), np.ones((3968, 32), np.float32).T
    check_each_tile(linear, x, w, activation="relu")
