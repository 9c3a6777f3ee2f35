"""One output against its expected values, element by element."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pyhipdnn._accuracy.base import Floats
from pyhipdnn._accuracy.bounds import ulp
from pyhipdnn._accuracy.data import limits_of
from pyhipdnn._core.tensor import WHOLE_DTYPES


class Worst(NamedTuple):
    """The element that uses the largest share of its bound."""

    share: float
    """Above 1 is a failure. A NaN or an infinity in the wrong place is infinite."""
    position: int
    """In the flattened arrays."""
    got: float
    expected: float
    ulps: float
    failing: NDArray[np.intp]
    """The positions of all that are wrong."""


def compare(got: Floats, expected: Floats, bound: Floats, dtype: str) -> Worst:
    got, expected, bound = got.ravel(), expected.ravel(), bound.ravel()
    with np.errstate(all="ignore"):
        shares = np.abs(got - expected) / bound
        unusual = np.flatnonzero(~(shares <= 1))
        shares[unusual] = _unusual_shares(got[unusual], expected[unusual], bound[unusual], dtype)
        at = int(shares.argmax())
        ulps = float(abs(got[at] - expected[at]) / ulp(expected[at], dtype)) if shares[at] else 0.0
    ulps = math.inf if math.isnan(ulps) else ulps
    return Worst(float(shares[at]), at, float(got[at]), float(expected[at]), ulps, unusual[shares[unusual] > 1])


def _unusual_shares(got: Floats, expected: Floats, bound: Floats, dtype: str) -> Floats:
    largest = math.inf if dtype in WHOLE_DTYPES else float(limits_of(dtype).max)
    same = (got == expected) | (np.isnan(got) & np.isnan(expected))
    overflowed = np.isinf(got) & np.isfinite(expected) & (np.sign(got) * expected + bound > largest)
    finite = np.isfinite(got) & np.isfinite(expected)
    return np.where(same | overflowed, 0, np.where(finite, np.nan_to_num(np.abs(got - expected) / bound), np.inf))
