"""Launches of the kernels that go through an array line by line; see `kernels/lines.py`."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from pyhipdnn._core.tensor import ITEMSIZES, Tensor
from pyhipdnn._devices import Device
from pyhipdnn._engines.base import Candidate
from pyhipdnn._engines.lines import Lines
from pyhipdnn._engines.offers import Work, offer, tile_name
from pyhipdnn._engines.partials import Sets
from pyhipdnn.kernels.lang.launch import MAX_BLOCK, Divisor, Launch, Memory
from pyhipdnn.kernels.lang.tiles import Course


def lookup(repeats: int, period: int) -> tuple[Divisor, Divisor]:
    """For `numbers`: so many lines in a row share a value, and the values start again after `period` of them."""
    return Divisor(repeats), Divisor(period)


class Traffic(NamedTuple):
    arrays: int
    """The large ones that a kernel reads or writes."""
    operations: int
    """For each element."""
    bytes_per_part: int = 0


class Sweep(NamedTuple):
    """How work-items share some lines: a group takes `turns` tiles for each member, in `rounds` bundles of lines."""

    lines: Lines
    course: Course
    turns: int = 1
    rounds: int = 1
    ahead: int = 0
    """The elements from the part that a group holds to the one that it asks the cache for."""

    @property
    def period(self) -> int:
        """The elements of a line that a group takes in one turn."""
        tile, group, goes_down, *_ = self.course
        return group.size * (tile.shape[0] if goes_down else tile.size)

    @property
    def reach(self) -> int:
        """A line's extent, and the most by which a tile may start before it."""
        return self.lines.extent + (self.course.tile.shape[1] - 1) * self.course.is_skewed

    @property
    def parts(self) -> int:
        return -(-self.reach // (self.turns * self.period))

    @property
    def name(self) -> str:
        tile, group, goes_down, is_held, is_skewed, *_ = self.course
        kind = "columns" if goes_down else "skewed" if is_skewed else "runs"
        return f"{kind}-{tile_name(tile)}-of{group.size}{'-held' * is_held}"

    @property
    def bundles(self) -> int:
        """The groups side by side in one part. Interleaved groups come in whole sets, so some may have no line."""
        width, lanes, gap = self.lines.width, self.course.tile.shape[1], self.course.group.gap
        return -(-width // (lanes * gap)) * gap if self.lines.goes_down else width

    @property
    def groups(self) -> int:
        """Those that are launched. In each round a group must find the same part, and the same place in its set."""
        parts, bundles = self.parts, self.bundles
        unit = parts * bundles if self.lines.goes_down and parts > 1 else parts * self.course.group.gap
        return -(-self.lines.outer * parts * bundles // (unit * self.rounds)) * unit

    def with_course(self, **changes: Any) -> "Sweep":
        return self._replace(course=self.course._replace(**changes))

    def partials(self, dtype: str) -> Tensor:
        """One for each part of each line."""
        return Tensor.dense(dtype, [self.lines.number * self.parts])

    def sets(self) -> Sets:
        """One for each line."""
        outer, width, _, goes_down = self.lines
        return Sets(outer, self.parts, width, 1) if goes_down else Sets(outer, 1, width, self.parts)

    def launch(
        self,
        factory: str,
        options: tuple[Any, ...],
        pointers: Sequence[Memory],
        scalars: tuple[Any, ...],
        traffic: Traffic,
        device: Device,
    ) -> Candidate:
        (outer, width, extent, goes_down), (tile, group, *_), parts = self.lines, self.course, self.parts
        items, size, length = self.groups * group.size, outer * width * extent, self.turns * self.period
        items += -items % MAX_BLOCK * self.course.is_reversed
        counts = tuple(map(Divisor, (parts, self.bundles) if goes_down else (self.bundles, parts)))
        launch = Launch(
            factory,
            (self.course, *options),
            tuple(pointers),
            ((counts, outer, width, extent, length, parts, items - 1, self.ahead), *scalars),
            items,
            group.block(device.traits.wave),
            largest_index=max(size + self.period * (width if goes_down else 1), items * (self.rounds + 1)),
        )
        turns, itemsize = min(self.turns, -(-extent // self.period)) * self.rounds, ITEMSIZES[pointers[0].dtype]
        nbytes = size * itemsize * traffic.arrays + traffic.bytes_per_part * self.lines.number * parts
        operations = turns * tile.size * traffic.operations, 150 + turns * 6 * tile.shape[0] * traffic.arrays
        return offer(self.name, launch, Work(nbytes, tile.chunk * itemsize, *operations, 40 + tile.size, 0.25), device)
