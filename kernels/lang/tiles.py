"""The part of an array that one work-item holds in registers, and the work-items that share a result."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from .launch import USUAL_BLOCK, Divisor

Reaches = tuple[tuple[int, int], ...]
"""For each axis, the elements before and after."""


class Axis(NamedTuple):
    elements: int = 1
    before: int = 0
    after: int = 0
    """`before` and `after` widen the axis by a halo, which reads as the tile's `fill` outside the array."""
    gap: int = 1
    """The distance between elements. Neighbouring work-items fill the gaps, so their accesses coalesce."""
    may_start_outside: bool = False
    """Whether the position itself may lie outside the array."""
    is_whole: bool = False
    """Whether the array is exactly this long, so that no element needs a test."""
    inside: int = 0
    """So many elements from the position on always lie inside the array, and need no test."""

    @property
    def length(self) -> int:
        return self.before + self.elements + self.after

    @property
    def offsets(self) -> range:
        return range(-self.before * self.gap, (self.elements + self.after) * self.gap, self.gap)

    def with_inside(self, count: int) -> "Axis":
        return self._replace(inside=min(count, self.elements), may_start_outside=False) if count > 0 else self

    def tiles_along(self, extent: int) -> int:
        whole, rest = divmod(extent, self.elements * self.gap)
        return whole * self.gap + min(rest, self.gap)


class Tile(NamedTuple):
    """The last axis is the lanes of a vector."""

    axes: tuple[Axis, ...]
    chunk: int = 1
    """Lanes lie in aligned runs of this many elements, each of which can be one access."""
    ragged: bool = False
    """Whether a run may cross the end of its axis, so that lanes need masks of their own."""
    contiguous: bool = False
    """Whether each row is a whole row of the array, so that all of them are accessed as one run."""
    shortcut: bool = False
    """Whether a tile that lies wholly inside skips the test of each access. A ragged one always does."""
    fill: float = 0.0
    """What a load gives outside the array."""
    whole_rows: int = 0
    """In a flat array: so many first rows lie inside unless it is empty, and need no test of their own."""
    streams: bool = False
    """Whether a CPU asks its cache for what lies a page further on. By itself it loses track of several short rows."""

    @property
    def shape(self) -> tuple[int, ...]:
        return _shape(self.axes)

    @property
    def size(self) -> int:
        return math.prod(_shape(self.axes))

    def widened(self, reaches: Sequence[tuple[int, int]]) -> "Tile":
        return _widened(self, tuple(reaches))

    def halo_and_padding(self, reaches: Sequence[tuple[int, int]]) -> tuple[Reaches, ...]:
        """Divides reaches into those to load, and those beyond a whole axis, where there are only zeros."""
        return _halo_and_padding(self.axes, tuple(reaches))

    def grid(self, shape: Sequence[int]) -> tuple[int, tuple[Any, ...]]:
        """The work-items that cover a C-ordered array of shape (outer, *axes), and the scalars for `locate`."""
        items, stride, axes = shape[0], 1, []
        for axis, extent in zip(self.axes[::-1], shape[:0:-1], strict=True):
            axes.append((Divisor(count := axis.tiles_along(extent)), extent, stride))
            items, stride = items * count, stride * extent
        return items, (stride, tuple(axes[::-1]))


# The first call on each new shape asks these of the same few tiles.
@functools.lru_cache(1024)
def _shape(axes: tuple[Axis, ...]) -> tuple[int, ...]:
    return tuple(axis.length for axis in axes)


@functools.lru_cache(1024)
def _widened(tile: Tile, reaches: Reaches) -> Tile:
    pairs = zip(tile.axes, reaches, strict=True)
    return tile._replace(axes=tuple(a._replace(before=a.before + r[0], after=a.after + r[1]) for a, r in pairs))


@functools.lru_cache(1024)
def _halo_and_padding(axes: tuple[Axis, ...], reaches: Reaches) -> tuple[Reaches, ...]:
    pairs = [((0, 0), r) if axis.is_whole else (r, (0, 0)) for axis, r in zip(axes, reaches, strict=True)]
    return tuple(zip(*pairs, strict=True))


class SlidingWindow(NamedTuple):
    """Along one axis: window `n` holds `size` elements, from `n * step - before` on."""

    size: int = 1
    step: int = 1
    before: int = 0

    def elements_of(self, windows: Axis) -> Axis:
        """What a run of windows holds, counted from the first one's number times the step."""
        if self == SlidingWindow():
            return windows
        stop = (windows.elements - 1) * self.step + self.size - self.before
        return Axis(stop, self.before + windows.before * self.step, may_start_outside=True)

    def windows_over(self, elements: int) -> Axis:
        """The windows that hold any of a run of elements, counted from the first one's position over the step."""
        if self == SlidingWindow():
            return Axis(elements)
        last, earlier = (elements - 1 + self.before) // self.step, (self.size - 1 - self.before) // self.step
        return Axis(last + 1, earlier, may_start_outside=True)


class Group(NamedTuple):
    """Work-items that combine their results; see `groups.py`. Both numbers are powers of two."""

    size: int = 1
    gap: int = 1
    """The distance between members, at most 32. That many groups interleave, so that their accesses coalesce."""

    @property
    def span(self) -> int:
        """A launch has a multiple of this many work-items. It is at most MAX_BLOCK."""
        return self.size * self.gap

    def block(self, wave: int) -> int:
        """A group that spans several waves needs a block to itself."""
        return self.span if self.span > wave else USUAL_BLOCK


class Course(NamedTuple):
    """How groups go along lines; see `kernels/lines.py`."""

    tile: Tile
    group: Group
    goes_down: bool
    is_held: bool = False
    """Whether each member has one tile of a part, which then stays in its registers."""
    is_skewed: bool = False
    """Whether runs may start anywhere. Tiles then start a little early, so that their accesses stay wide."""
    is_reversed: bool = False
    """Whether the launch starts at the array's end, which the launch before has just left in the cache."""
    look_ahead: int = 0
    """If not 0, a group asks the cache for its next tiles while it works: in a held run, every so many elements."""


class Band(NamedTuple):
    """Along one axis: each of a tile's results takes `taps` neighbouring elements, from its entry of `firsts` on."""

    step: int
    """The distance between the elements that neighbouring tiles take."""
    firsts: tuple[int, ...]
    taps: int

    @property
    def source(self) -> Axis:
        return Axis(max(self.firsts) + self.taps, max(-min(self.firsts), 0), may_start_outside=True)


class Taps(NamedTuple):
    """Along one axis: a run of a filter's taps, and the elements that they meet for each result of a tile."""

    length: int
    stride: int = 1
    dilation: int = 1
    before: int = 0
    is_transposed: bool = False
    """Whether the results are pixels, which get the gradient of the windows that hold them."""

    def meets(self, result: int, tap: int) -> int | None:
        if not self.is_transposed:
            return result * self.stride + tap * self.dilation - self.before
        window, rest = divmod(result + self.before - tap * self.dilation, self.stride)
        return None if rest else window

    def advance(self, results: int) -> int:
        """The distance between the elements that neighbouring tiles read."""
        return results // self.stride if self.is_transposed else results * self.stride

    def source(self, results: int, *, are_lanes: bool) -> Axis:
        return _source(self, results, are_lanes)


@functools.lru_cache(1024)
def _source(taps: Taps, results: int, are_lanes: bool) -> Axis:
    met = [0, *filter(None, (taps.meets(result, tap) for result in range(results) for tap in range(taps.length)))]
    gap = 1 if are_lanes else math.gcd(*met) or 1
    return Axis(max(met) // gap + 1, -min(met) // gap, gap=gap, may_start_outside=True)
