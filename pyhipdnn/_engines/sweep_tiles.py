"""Chooses the tiles, groups and parts of a sweep. A GPU's won a search on large arrays."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

from pyhipdnn._core.tensor import Tensor
from pyhipdnn._devices import Traits
from pyhipdnn._engines.arguments import cpu_lanes, power_of_two, widest_chunk
from pyhipdnn._engines.lines import Lines
from pyhipdnn._engines.offers import REGISTERS_PER_UNIT
from pyhipdnn._engines.sweeps import Sweep
from pyhipdnn.kernels.lang.launch import MAX_BLOCK
from pyhipdnn.kernels.lang.tiles import Axis, Course, Group, Tile

_MOST_TURNS = 128
"""A work-item sums in the compute dtype, and so many tiles keep that well within the bound."""
_TURNS_WORTH_A_PART = 4
_MANY_PARTIAL_RESULTS = 2048
"""One group combines those of a sum, so more than these cost more than the larger parts that avoid them."""
_LONG_FORMULA, _USUAL_TENSORS = 8, 4
_BYTES_IN_A_HINT, _BYTES_IN_A_WHOLE_LINES_HINT = 64, 128
_SECONDS_AHEAD_OF_WHOLE_LINES, _SECONDS_AHEAD_OF_WRITING = 0.35e-6, 1.6e-6
"""How far ahead groups ask the cache, as the time that the memory takes for those bytes."""
_TURNS_IN_A_CPUS_CACHE = 32
"""Going down, a CPU takes a narrow strip of each row. The next strip should find those rows still in the cache."""


class Sweeper(NamedTuple):
    lines: Lines
    tensors: Sequence[Tensor | None]
    """Those that are read or written a tile at a time, x first."""
    traits: Traits
    is_heavy: bool = False
    """Whether the kernel has several such tiles in its registers."""
    may_skew: bool = True
    """False if it also reads values by position, which would not be aligned as the tiles are."""
    operations: int = 0
    """Of a fused activation."""
    sharing: int = 1
    """How many lines side by side go into one sum."""
    keeps_sums: bool = False
    """Whether each position also has sums in the registers."""

    @property
    def _x(self) -> Tensor:
        assert self.tensors[0]
        return self.tensors[0]

    def _lanes(self) -> int:
        lines = self.lines
        if lines.goes_down:  # each lane has statistics and parameters of its own, so fewer lanes spare many registers
            return min(widest_chunk(self._x, self.tensors, lines.width), 4)
        may_skew = self.may_skew and lines.extent >= 512 and self._x.itemsize == 2
        skewed = widest_chunk(self._x, self.tensors, self._x.size) * may_skew
        return skewed if skewed == 8 else widest_chunk(self._x, self.tensors, lines.extent)

    def _sweep(self, rows: int, lanes: int, size: int, gap: int = 1, *, is_held: bool = False) -> Sweep:
        assert is_held or rows == power_of_two(rows)  # a kernel finds its next turn by shifting
        goes_down, is_gpu = self.lines.goes_down, self.traits.is_gpu
        is_skewed = is_gpu and not goes_down and self.lines.extent % lanes > 0
        group = Group(size, gap if size > 1 else 1)
        return Sweep(self.lines, Course(_tile(rows, lanes, is_gpu), group, goes_down, is_held, is_skewed))

    def _looking_ahead(self, sweep: Sweep, seconds: float, hint_bytes: int = _BYTES_IN_A_HINT) -> Sweep:
        """A small array is in the cache already. It keeps the same kernel, with no distance."""
        each = hint_bytes // self._x.itemsize
        hints = int(self.traits.bandwidth * seconds) // hint_bytes
        elements = hints * each * (self._x.nbytes > self.traits.cache_bytes // 2)
        return sweep.with_course(look_ahead=each)._replace(ahead=-elements if sweep.course.is_reversed else elements)

    def summing(self) -> Sweep:
        """For a launch that leaves partial results."""
        lines = self.lines
        if not self.traits.is_gpu:
            found = self._sweep(4, cpu_lanes(self._x, self.traits) * (2 if lines.goes_down else 1), 1)
            return found._replace(turns=_TURNS_IN_A_CPUS_CACHE if lines.goes_down else _MOST_TURNS)
        lanes = self._lanes()
        if not lines.goes_down and lines.extent * self._x.itemsize > 16384:
            return self._in_parts(self._sweep(min((16 if self.is_heavy else 32) // lanes, 16), lanes, 128), 4096)
        if not lines.goes_down:
            return self._in_parts(self._sweep(16 // lanes, lanes, min(power_of_two(-(-lines.extent // 32)), 32)), 8192)
        rows = 4 if self.is_heavy and lanes > 1 else 8

        def columns(widest: int, span: int, busy: int) -> Sweep:
            gap = min(power_of_two(lines.width // lanes), widest)
            size = min(power_of_two(-(-lines.extent // (rows * _TURNS_WORTH_A_PART))), span // gap)
            return self._in_parts(self._sweep(rows, lanes, size, gap), busy)

        is_light_image = lines.outer > 1 and not self.is_heavy and self._x.itemsize == 2
        found = columns(32, MAX_BLOCK if is_light_image else MAX_BLOCK // 2, self._columns_at_once())
        return found if found.parts * self.sharing <= _MANY_PARTIAL_RESULTS else columns(8, MAX_BLOCK, 512)

    def _columns_at_once(self) -> int:
        """The work-items that a unit has registers for, in a launch that sums down."""
        if self.is_heavy and (self.operations >= _LONG_FORMULA or sum(map(bool, self.tensors)) > _USUAL_TENSORS):
            return 512
        return 640 if self.is_heavy or self._x.itemsize > 2 else 768

    def _in_parts(self, sweep: Sweep, busy: int) -> Sweep:
        """With up to `busy` work-items for each of the device's units. A few more than run at once would run alone."""
        items = self.lines.outer * sweep.bundles * sweep.course.group.size
        room = self.traits.units * busy / max(items, 1)
        wanted = int(room) if room >= 1 else math.ceil(2 * room)  # then several waves, so that the last matters less
        return sweep._replace(turns=min(max(-(-sweep.parts // wanted), _TURNS_WORTH_A_PART), _MOST_TURNS))

    def writing(self) -> Sweep:
        """For the launch after that. Short parts cost it nothing, and they keep a GPU evenly busy."""
        if not self.traits.is_gpu:
            return self.summing()
        lanes, is_narrow = self._lanes(), self._x.itemsize == 2
        # In 16 bits a long formula is bound by instructions, so its parameters must serve many elements.
        is_long = is_narrow and self.operations >= _LONG_FORMULA
        is_tall = self.lines.goes_down and is_narrow and not self.is_heavy
        turns = 8 if is_long and not is_tall else 1
        if self.lines.goes_down:
            rows, size = 8 if lanes == 1 or is_tall else 4, 1
        else:
            rows = min(16 // lanes, 8)
            size = min(power_of_two(-(-self.lines.extent // (rows * lanes))), 32)
        found = self._sweep(rows, lanes, size, is_held=turns == 1)
        found = found.with_course(is_reversed=True, look_ahead=int(turns > 1))._replace(turns=turns)
        return self._looking_ahead(found, _SECONDS_AHEAD_OF_WRITING) if is_long and is_tall else found

    def whole(self) -> Sweep | None:
        """One in which each group has whole lines, unless they are too long."""
        # Going down, lines that a GPU cannot hold would leave too few groups.
        if self.traits.is_gpu and ((found := self._held()) or self.lines.goes_down):
            return found
        found = self.summing()._replace(turns=1)
        return found._replace(turns=found.parts) if found.parts <= _MOST_TURNS else None

    def _held(self) -> Sweep | None:
        lanes, lines = self._lanes(), self.lines
        gap = (
            min(power_of_two(lines.width // lanes), 4 if self.keeps_sums and lanes > 1 else 8) if lines.goes_down else 1
        )
        most = 32 if self.is_heavy else 64
        is_long = lines.goes_down or (self._x.itemsize <= 4 and lines.extent > 4096)
        usual = 16 if lanes == 1 else most if is_long else 32
        rows = self._sweep(1, lanes, 1).parts
        size = min(power_of_two(-(-rows * lanes // usual)), MAX_BLOCK // gap)
        each = -(-rows // size)
        if each * lanes > min(most, 2 * usual):
            return None
        found = self._sweep(each, lanes, size, gap, is_held=True)
        if not (lines.goes_down or found.course.is_skewed):
            found = found.with_course(tile=found.course.tile._replace(whole_rows=each - 1))
        # For these the hints showed little or no gain.
        if lines.goes_down or self.is_heavy or each * lanes > 32:
            return found
        return self._looking_ahead(found, _SECONDS_AHEAD_OF_WHOLE_LINES, _BYTES_IN_A_WHOLE_LINES_HINT)

    def in_rounds(self, sweep: Sweep) -> Sweep:
        """With as many lines for each group as leaves the device busy."""
        busy = self.traits.units * (768 if self.traits.is_gpu else 8)
        if self.traits.is_gpu and sweep.course.is_held and not self.lines.goes_down:
            # As many as run at once. Each element of a tile takes about six registers.
            busy = self.traits.units * min(REGISTERS_PER_UNIT // (6 * sweep.course.tile.size + 24) // 128 * 128, 768)
            sweep = sweep.with_course(look_ahead=_BYTES_IN_A_HINT // self._x.itemsize)
        return sweep._replace(rounds=min(-(-sweep.groups * sweep.course.group.size // busy), _MOST_TURNS))


@functools.cache
def _tile(rows: int, lanes: int, is_gpu: bool) -> Tile:
    return Tile((Axis(rows), Axis(lanes)), lanes if is_gpu else 1, ragged=not is_gpu)
