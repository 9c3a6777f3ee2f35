"""A pooling as the vendors' libraries take it."""

import math
from typing import Any, NamedTuple

from pyhipdnn._core.tensor import Tensor
from pyhipdnn._engines.vendor.base import Packed
from pyhipdnn._engines.vendor.library import ints
from pyhipdnn._ops.pool.problem import Pooling
from pyhipdnn._ops.pool.windows import Windows


class PlainPooling(NamedTuple):
    """Two or three spatial axes, with equal padding."""

    problem: Pooling
    image: Tensor
    pooled: Tensor
    packed_image: Packed
    packed_pooled: Packed
    windows: tuple[Windows, ...]

    @property
    def geometry(self) -> list[Any]:
        """The number of axes, the window, the padding and the stride, as both libraries take them."""
        return [len(self.windows), *map(ints, zip(*((w.span, w.before, w.advance) for w in self.windows), strict=True))]

    @property
    def overlaps(self) -> int:
        """The most windows that hold one element."""
        return math.prod(-(-w.span // w.advance) for w in self.windows)
