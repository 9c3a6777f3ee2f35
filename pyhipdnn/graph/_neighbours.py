"""Finds the pairs of arrays that may share memory, without trying every pair.

Slices of one array interleave, so their ranges all overlap. But they repeat with its outer stride, and within one such
period their ranges lie apart, or else within a period of the next stride.
"""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from pyhipdnn._core.tensor import Tensor


class Footprint(NamedTuple):
    start: int
    axes: tuple[tuple[int, int], ...]
    """Each one's stride and length, from the largest stride down."""
    itemsize: int
    number: int
    is_written: bool

    @classmethod
    def of(cls, tensor: Tensor, number: int, is_written: bool) -> "Footprint":
        axes = [(abs(stride), n) for stride, n in zip(tensor.strides, tensor.shape, strict=True) if stride]
        return cls(tensor.span[0], tuple(sorted(axes, reverse=True)), tensor.itemsize, number, is_written)

    @property
    def nbytes(self) -> int:
        return self.itemsize + sum(stride * (n - 1) for stride, n in self.axes)


def neighbours(footprints: list[Footprint]) -> Iterator[tuple[Footprint, Footprint]]:
    """Every pair that shares memory and of which one is written, among others."""
    for cluster in _clusters(footprints):
        if len(cluster) < 2 or not any(each.is_written for each in cluster):
            continue
        period, origin = math.gcd(*(each.axes[0][0] for each in cluster if each.axes)), cluster[0].start
        folded: list[Footprint] = []
        everywhere: list[Footprint] = []
        for each in cluster:
            inner = each._replace(axes=tuple(axis for axis in each.axes if axis[0] % (period or 1)))
            start = (each.start - origin) % (period or 1)
            if inner.nbytes >= period:
                everywhere.append(each)
            else:  # one that passes the period's end also lies at its start
                folded += [inner._replace(start=at) for at in (start, start - period) if at + inner.nbytes > 0]
        yield from neighbours(folded)
        pairs = itertools.chain(itertools.combinations(everywhere, 2), itertools.product(everywhere, folded))
        yield from (pair for pair in pairs if pair[0].is_written or pair[1].is_written)


def _clusters(footprints: list[Footprint]) -> list[list[Footprint]]:
    """No range of one overlaps a range of another."""
    clusters: list[list[Footprint]] = []
    end = -math.inf
    for each in sorted(footprints):
        if each.start >= end:
            clusters.append([])
        clusters[-1].append(each)
        end = max(end, each.start + each.nbytes)
    return clusters
