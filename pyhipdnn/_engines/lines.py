"""Launches of the kernels that go through an array line by line; see `kernels/lines.py`."""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from pyhipdnn._core.tensor import ITEMSIZES, Tensor
from pyhipdnn._devices import Device, Traits
from pyhipdnn._engines import arguments
from pyhipdnn._engines.base import Candidate
from pyhipdnn._engines.offers import Work, offer, tile_name
from pyhipdnn.kernels.lang.launch import MAX_BLOCK, Divisor, Launch, Memory
from pyhipdnn.kernels.lang.tiles import Axis, Group, Tile

_MOST_TURNS = 128
"""A work-item sums in the compute dtype, and so many tiles keep that well within the bound."""
_BUSY_ITEMS_PER_UNIT = 4096
_TURNS_WORTH_A_PART = 4
_TURNS_IN_A_CPUS_CACHE = 32
"""Going down, a CPU takes a narrow strip of each row. The next strip should find those rows still in the cache."""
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


def lookup(repeats: int, period: int, values: Tensor | None) -> tuple[Any, ...]:
    """For `by_line`: so many lines in a row share a value, and the values start again after `period` of them."""
    return Divisor(repeats), Divisor(period), arguments.channel_step(values)


class Sets(NamedTuple):
    """Partial results of shape (outer, rows, number, span), of which each `[o, :, s, :]` is combined into one."""

    outer: int
    rows: int
    number: int
    span: int

    def launch(
        self,
        factory: str,
        options: tuple[Any, ...],
        pointers: Sequence[Memory],
        scalars: tuple[Any, ...],
        device: Device,
    ) -> Candidate:
        entries, traits = self.rows * self.span, device.traits
        group = Group(1 if not traits.is_gpu or entries <= 8 else 32 if entries <= 256 else MAX_BLOCK)
        layout, sets = (Divisor(self.number), Divisor(self.span), entries), self.outer * self.number
        items, block = sets * group.size, group.block(traits.wave)
        launch = Launch(
            factory, (group, *options), tuple(pointers), (layout, *scalars), items, block, 4 * sets * entries
        )
        work = Work(16 * sets * entries, 16, 0, 100 + 40 * -(-entries // group.size))
        return offer(factory, launch, work, device)


class Sweep(NamedTuple):
    """How work-items share some lines: each group takes `length` elements of a tile's lines."""

    lines: Lines
    tile: Tile
    group: Group
    length: int

    @property
    def parts(self) -> int:
        return -(-self.lines.extent // self.length)

    @property
    def name(self) -> str:
        return f"{'columns' if self.lines.goes_down else 'runs'}-{tile_name(self.tile)}-of{self.group.size}"

    @property
    def can_be_whole(self) -> bool:
        return self._turns(self.lines.extent) <= _MOST_TURNS

    def whole(self) -> "Sweep":
        return self._replace(length=self.lines.extent)

    def for_writing(self, traits: Traits) -> "Sweep":
        """Without partial results, short parts cost nothing, and they keep a GPU evenly busy."""
        return self._replace(length=_TURNS_WORTH_A_PART * self._period) if traits.is_gpu else self

    def pairs(self, dtype: str) -> Tensor:
        """Partial results of two fields."""
        return Tensor.dense(dtype, (self.lines.number * self.parts, 2))

    def sets(self) -> Sets:
        """One for each line."""
        outer, width, _, goes_down = self.lines
        return Sets(outer, self.parts, width, 1) if goes_down else Sets(outer, 1, width, self.parts)

    @property
    def _period(self) -> int:
        rows, lanes = self.tile.shape
        return rows * self.group.size * (1 if self.lines.goes_down else lanes)

    def _turns(self, length: int) -> int:
        return -(-length // self._period)

    @property
    def _packs(self) -> int:
        """The groups side by side in one part. Interleaved groups come in whole sets, so some may have no line."""
        width, lanes, gap = self.lines.width, self.tile.shape[1], self.group.gap
        return -(-width // (lanes * gap)) * gap if self.lines.goes_down else width

    def launch(
        self,
        factory: str,
        options: tuple[Any, ...],
        pointers: Sequence[Memory],
        scalars: tuple[Any, ...],
        traffic: "Traffic",
        device: Device,
    ) -> Candidate:
        (outer, width, extent, goes_down), tile, parts = self.lines, self.tile, self.parts
        counts = (parts, self._packs) if goes_down else (self._packs, parts)
        grid = (tuple(map(Divisor, counts)), width, extent, self.length, parts)
        items, size = outer * parts * self._packs * self.group.size, outer * width * extent
        launch = Launch(
            factory,
            (tile, self.group, goes_down, *options),
            tuple(pointers),
            (grid, *scalars),
            items,
            self.group.block(device.traits.wave),
            # Offsets within a part's last turn, and of its results.
            largest_index=max(size + self._period * (width if goes_down else 1), 4 * self.lines.number * parts),
        )
        turns, itemsize = self._turns(min(self.length, extent)), ITEMSIZES[pointers[0].dtype]
        nbytes = size * itemsize * traffic.arrays + traffic.bytes_per_part * self.lines.number * parts
        operations = turns * tile.size * traffic.operations, 150 + turns * 6 * tile.shape[0] * traffic.arrays
        return offer(self.name, launch, Work(nbytes, tile.chunk * itemsize, *operations, 40 + tile.size, 0.25), device)


class Traffic(NamedTuple):
    arrays: int
    """The large ones that a kernel reads or writes."""
    operations: int
    """For each element."""
    bytes_per_part: int = 0


def choose_sweep(lines: Lines, tensors: Sequence[Tensor | None], traits: Traits, *, is_heavy: bool = False) -> Sweep:
    """`tensors` are read or written a tile at a time, x first. A kernel `is_heavy` if it holds several such tiles."""
    x = tensors[0]
    assert x
    if not traits.is_gpu:
        lanes = arguments.cpu_lanes(x, traits) * (2 if lines.goes_down else 1)
        found = Sweep(lines, _tile(4, lanes, 1, True), Group(), 1)
        return found._replace(length=found._period * (_TURNS_IN_A_CPUS_CACHE if lines.goes_down else _MOST_TURNS))
    lanes = arguments.widest_chunk(x, tensors, lines.width if lines.goes_down else lines.extent)
    if lines.goes_down:  # each lane has statistics and parameters of its own, so fewer lanes spare many registers
        lanes = min(lanes, 4)
        rows = 4 if is_heavy and lanes > 1 else 8
        gap = min(arguments.power_of_two(lines.width // lanes), 16 if lanes * x.itemsize >= 8 else 32)
        size = min(arguments.power_of_two(-(-lines.extent // (8 * rows))), MAX_BLOCK // gap)
        group = Group(size, gap if size > 1 else 1)
    else:
        rows = 8 if lanes == 1 else 2 if is_heavy and lanes == 8 else 4
        group = Group(min(arguments.power_of_two(-(-lines.extent // (2 * rows * lanes))), MAX_BLOCK))
    found = Sweep(lines, _tile(rows, lanes, lanes, False), group, 1)
    turns, items = found._turns(lines.extent), lines.outer * found._packs * group.size
    wanted = -(-traits.units * _BUSY_ITEMS_PER_UNIT // max(items, 1))
    each = min(max(-(-turns // wanted), _TURNS_WORTH_A_PART), _MOST_TURNS)
    return found._replace(length=each * found._period)


@functools.cache
def _tile(rows: int, lanes: int, chunk: int, ragged: bool) -> Tile:
    return Tile((Axis(rows), Axis(lanes)), chunk, ragged)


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


def channel_lines(x: Tensor, axis: int | None, *, by_image: bool) -> Iterator[ChannelLines]:
    """The ways through a dense x. With `by_image` its batch is outermost, and no line leaves its image."""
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
        yield ChannelLines(Lines(outer, width, before, True), channels, after)


def totals(
    sets: Sets,
    dtype: str,
    results: tuple[Tensor | None, Tensor | None],
    device: Device,
    *,
    scale: float = 1.0,
    weight: Tensor | None = None,
    repeats: int = 1,
) -> Candidate:
    """Its operands are the partial results, the weight, and the two results."""
    stand_in, traits = Tensor.dense(dtype, ()), device.traits
    pointers = [Memory(dtype), *(arguments.known_memory(t, stand_in, traits) for t in (weight, *results))]
    strides = tuple(map(arguments.channel_step, (weight, *results)))
    return sets.launch("partials.totals", (), pointers, (Divisor(repeats), strides, np.float64(scale)), device)
