"""The search for arrays that may share memory misses no pair, and tries few."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pyhipdnn._core.tensor import Tensor
from pyhipdnn.graph._neighbours import Footprint, neighbours

WHOLE = np.zeros((4, 6, 8), np.float32)


def pairs(views):
    described = (Footprint.of(Tensor("float32", v.shape, v.strides), n, True) for n, v in enumerate(views))
    placed = [each._replace(start=each.start + view.ctypes.data) for each, view in zip(described, views, strict=True)]
    return [frozenset((one.number, other.number)) for one, other in neighbours(placed) if one.number != other.number]


@settings(max_examples=200)
@given(st.lists(st.tuples(*map(st.slices, WHOLE.shape)), min_size=2, max_size=6))
def test_every_overlap_is_among_the_pairs(indices):
    views = [WHOLE[index] for index in indices if WHOLE[index].size]
    found = pairs(views)
    for (i, one), (j, other) in itertools.combinations(enumerate(views), 2):
        assert {i, j} in found or not np.shares_memory(one, other)


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_a_thousand_slices_of_one_array_need_no_comparison(axis):
    shape = [3, 3, 3]
    shape[axis] = 2000
    assert pairs(np.split(np.zeros(shape, np.float32), 1000, axis)) == []
