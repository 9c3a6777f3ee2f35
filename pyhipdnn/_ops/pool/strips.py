"""Candidates for a maximum's gradient from x that walk down strips of a plane. Those won a search on an H100."""

from typing import NamedTuple

from pyhipdnn._devices import Device, Traits
from pyhipdnn._engines.base import Candidate
from pyhipdnn._engines.buffering import Banding, LocalRoom, OperandRows, buffered
from pyhipdnn._engines.offers import offer
from pyhipdnn._engines.planes import MANY_CHANNELS, Planes
from pyhipdnn._ops.pool.problem import Pooling
from pyhipdnn._ops.pool.shares import Share, searches
from pyhipdnn._ops.pool.tiled import Tiling
from pyhipdnn._ops.pool.views import touched, widest_chunk

_ELEMENTS_WORTH_A_WALK = 1 << 15
"""For each of a GPU's units. With fewer, long strips would leave it idle."""


class Strip(NamedTuple):
    share: Share
    most_rows: int
    looks_ahead: bool = False
    room: LocalRoom | None = None
    """If whole planes of all three operands go through local memory."""


def candidates(problem: Pooling, planes: Planes, device: Device) -> list[Candidate]:
    """The first strip that fits, if any suits the problem."""
    traits, windows, itemsize = device.traits, problem.windows, problem.first.itemsize
    if not (traits.is_gpu and searches(problem) and len(windows) == 2 and itemsize <= 4):
        return []
    (down, across), is_large = windows, problem.image.size >= traits.units * _ELEMENTS_WORTH_A_WALK
    if not (is_large and down.advance == across.advance and down.span - down.advance >= max(down.before, 1)):
        return []
    for strip in (_in_16_bits if itemsize == 2 else _in_float32)(problem, planes, traits):
        if found := walking(problem, planes, strip, device):
            return found
    return []


def _in_float32(problem: Pooling, planes: Planes, traits: Traits) -> list[Strip]:
    if (across := problem.windows[1]).advance > 1:
        return []
    if planes.inner > 1:
        return [Strip(Share(2, 4, shortcut=planes.inner >= MANY_CHANNELS), 28)]
    is_wide = widest_chunk(problem, across.extent) >= 4
    return [Strip(Share(2, 8 if is_wide else 4), 28, looks_ahead=is_wide)]


def _in_16_bits(problem: Pooling, planes: Planes, traits: Traits) -> list[Strip]:
    has_stride_1 = problem.windows[1].advance == 1
    if planes.inner > 1 and widest_chunk(problem, planes.inner) > 1:
        return [Strip(_row(4, 2), 56, looks_ahead=True) if has_stride_1 else Strip(_row(2, 2), 14, looks_ahead=True)]
    if planes.inner > 1:
        return [Strip(_row(7), 28) if has_stride_1 else Strip(_row(4), 10)]
    chunk = widest_chunk(problem, problem.windows[1].extent)
    # CDNA's 64 KB of local memory would hold less than one of its wide waves for each SIMD.
    has_room = traits.wave == 32
    if not has_stride_1:
        return [Strip(_row(4), 14, room=LocalRoom(32, 14 << 10))] * (has_room and chunk == 1)
    if chunk >= 4:
        return [Strip(_row(8), 56, looks_ahead=True)]
    return [*[Strip(_row(7), 7, room=LocalRoom(64, 18_944))] * has_room, Strip(_row(2 + chunk), 28)]


def _row(windows: int, lanes: int = 1) -> Share:
    return Share(1, windows, lanes, moves_back=True)


def walking(problem: Pooling, planes: Planes, strip: Strip, device: Device) -> list[Candidate]:
    """No candidate if a plane does not fit in its room."""
    tiling, down = Tiling(problem, planes, strip.share, device), problem.windows[0]
    # A step finishes the rows from the start of its windows to that of the next.
    bands = -(-(down.extent + down.before) // (strip.share.rows * down.advance))
    steps = -(-bands // -(-down.extent // strip.most_rows))
    counts, name, work = [-(-bands // steps), *tiling.counts[1:]], f"{tiling.name}-walking", tiling.work(steps + 1)
    has_keys = problem.first.itemsize == 2
    variant = ("max_pool_keys.walking", bool(strip.room)) if has_keys else ("max_pool_walks.walking",)
    launch = tiling.launch(counts, *variant, strip.looks_ahead, scalars=(steps,))
    if not strip.room:
        return [offer(name, launch, work, device)]
    x, dx = (OperandRows(tensor, weight=down.advance**2) for tensor in (touched(problem)["x"], problem.out))
    banding = Banding(planes.outer, 1, [OperandRows(problem.pooled), x, None, dx], len(problem.INPUTS))
    return buffered(name, launch, work, banding, strip.room, device)
