"""An array seen as the lines that its sums run over; see `kernels/lines.py`."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pyhipdnn._core.tensor import Tensor
from pyhipdnn._engines.partials import Sets

_FOLDED_WIDTH = 128


class Lines(NamedTuple):
    """A dense array of shape (outer, extent, width) if its lines go down, and else (outer, width, extent)."""

    outer: int
    width: int
    extent: int
    goes_down: bool

    @classmethod
    def along(cls, x: Tensor, axes: Sequence[int]) -> "Lines":
        """For axes that are neighbours in the memory of `x`."""
        extent, order = math.prod([x.shape[axis] for axis in axes]), [a for a in x.order if x.shape[a] != 1]
        last = max([order.index(axis) for axis in axes if axis in order], default=len(order))
        inner = math.prod([x.shape[axis] for axis in order[last + 1 :]])
        count = math.prod([n for axis, n in enumerate(x.shape) if axis not in axes])
        return cls(count // inner, inner, extent, True) if inner > 1 else cls(1, count, extent, False)

    @property
    def number(self) -> int:
        return self.outer * self.width


def with_neighbouring(x: Tensor, axes: Sequence[int]) -> tuple[int, ...]:
    """A memory order in which `axes` are neighbours: that of x, if they are in it."""
    places = [place for place, axis in enumerate(a for a in x.order if x.shape[a] > 1) if axis in axes]
    if places and places[-1] - places[0] >= len(places):
        return tuple(sorted(x.order, key=lambda axis: axis in axes))
    return x.order


class ChannelLines(NamedTuple):
    """Lines that each lie within one channel."""

    lines: Lines
    channels: int
    repeats: int
    """How many neighbouring lines share a channel."""

    def sets(self, parts: int, count: int, *, by_image: bool) -> Sets:
        """Of each of `count` groups of neighbouring channels, in each image or in all."""
        outer, width, _, goes_down = self.lines
        rows, span = width // (self.channels * self.repeats), self.repeats * self.channels // count
        rows, span = (rows * parts, span) if goes_down else (rows, span * parts)
        return Sets(outer, rows, count, span) if by_image else Sets(1, outer * rows, count, span)


def _fewest_rows_to_fold(lines_in_channel: int) -> int:
    """Sums of many lines get the largest groups. With fewer rows those would shrink, and a batch need new kernels."""
    return 512 if lines_in_channel < 256 else 2048


def channel_lines(x: Tensor, axis: int | None, *, by_image: bool, wide: int = 0) -> Iterator[ChannelLines]:
    """The ways through a dense x. With `by_image` its batch is outermost, and no line leaves its image.

    Many rows that go down are folded until they are `wide`.
    """
    if axis is None:
        yield ChannelLines(Lines(1, 1, x.size, False), 1, 1)
        return
    channels, outer = x.shape[axis], x.shape[0] if by_image else 1
    after = math.prod([x.shape[inner] for inner in x.order[x.order.index(axis) + 1 :]])
    before = x.size // (outer * channels * after)
    has_runs = after > 1 and 1 in (outer, before)
    if has_runs:
        yield ChannelLines(Lines(outer, before * channels, after, False), channels, 1)
    if before > 1 or not has_runs:
        width = channels * after
        # Three channels would fill no vector, so several rows count as one.
        while outer == 1 and before % 2 == 0 and (width < _FOLDED_WIDTH or (width % 4 and before > _FOLDED_WIDTH)):
            before, width = before // 2, width * 2
        while outer == 1 and before % 2 == 0 and width < wide and before >= _fewest_rows_to_fold(width // channels):
            before, width = before // 2, width * 2
        yield ChannelLines(Lines(outer, width, before, True), channels, after)
