"""Where a resized axis's elements lie, in whole numbers."""

import math
from typing import NamedTuple

from pyhipdnn._ops.resize.problem import Resizing


class Scale(NamedTuple):
    """Of the result's `size` elements, number `i` lies at `(advance * i + shift) / denominator` in x."""

    extent: int
    size: int
    advance: int
    shift: int
    denominator: int

    @property
    def ratio(self) -> tuple[int, int]:
        """The extent and the size, in their lowest terms."""
        common = math.gcd(self.extent, self.size)
        return self.extent // common, self.size // common

    @property
    def largest_position(self) -> int:
        """Times the denominator, and with room for a tile that reaches beyond the array."""
        return 2 * (self.extent + 128) * (self.size + 128)


def scales_of(problem: Resizing, count: int) -> list[Scale]:
    """For each spatial axis, after as many of length 1 as make up `count`."""
    x, y = (problem.out, problem.first) if problem.is_backward else (problem.first, problem.out)
    pairs = [(x.shape[axis], y.shape[axis]) for axis in problem.spatial_axes]
    return [_scale(problem, *pair) for pair in [(1, 1)] * (count - len(pairs)) + pairs]


def _scale(problem: Resizing, extent: int, size: int) -> Scale:
    advance, shift, denominator = {
        "half_pixel": (2 * extent, extent - size, 2 * size),
        "align_corners": (2 * extent - 2, 0, 2 * size - 2) if size > 1 else (0, 0, 2),
        "asymmetric": (2 * extent, 0, 2 * size),
    }[problem.coordinates]
    if problem.mode == "nearest" and problem.coordinates != "asymmetric":
        shift += denominator // 2  # the kernels take the floor
    return Scale(extent, size, advance, shift, denominator)
