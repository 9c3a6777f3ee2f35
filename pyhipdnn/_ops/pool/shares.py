"""How work-items divide small windows among them. The GPU's shares won a search on large arrays."""

from typing import NamedTuple

from pyhipdnn._devices import Traits
from pyhipdnn._engines import arguments
from pyhipdnn._engines.buffering import USUAL_ROOM, LocalRoom
from pyhipdnn._engines.planes import MANY_CHANNELS, Planes
from pyhipdnn._ops.pool.problem import Pooling
from pyhipdnn._ops.pool.views import touched, widest_chunk
from pyhipdnn.kernels.lang.launch import MAX_BLOCK, USUAL_BLOCK


class Share(NamedTuple):
    """How far neighbouring work-items lie apart: in windows down and to the right, and in channels."""

    rows: int
    columns: int
    lanes: int = 1
    shortcut: bool = False
    """Whether a tile that lies wholly inside skips the test of each access."""
    block: int = USUAL_BLOCK
    moves_back: bool = False
    """Whether the last tile overlaps its neighbour, so that only the edges of tiles need tests."""


class BufferedShare(NamedTuple):
    share: Share
    operands: tuple[str, ...]
    """Those that go through local memory."""
    room: LocalRoom = USUAL_ROOM


def searches(problem: Pooling) -> bool:
    """Whether it is a gradient that has to find the maxima again."""
    return problem.is_backward and "x" in touched(problem)


def usual_share(problem: Pooling, planes: Planes, traits: Traits) -> Share:
    if not traits.is_gpu:
        lanes = arguments.cpu_lanes(problem.first, traits)
        return Share(1, 2, lanes) if planes.inner > 1 else Share(2, lanes)
    if planes.inner == 1:
        return _of_squares(problem)
    share = _of_pixels(problem, widest_chunk(problem, planes.inner))
    return share._replace(shortcut=share.shortcut and planes.inner >= MANY_CHANNELS)


def _of_pixels(problem: Pooling, lanes: int) -> Share:
    """Indices take registers, so they want small tiles. A search wants large ones, which repeat less of it."""
    itemsize, has_indices = problem.first.itemsize, "indices" in touched(problem)
    half, pair = min(lanes, 8 // itemsize), min(lanes, 2, 8 // itemsize)
    if (across := problem.windows[-1]).advance > 1:
        if searches(problem):
            is_wide = lanes * itemsize == 2 and across.span > across.advance
            return Share(2, 4 if is_wide else 2, half, shortcut=True)
        if problem.is_backward:
            return Share(2 if lanes * itemsize == 2 else 1, 1, half)
        if lanes == 1:
            return Share(4, 2 if itemsize == 2 and not has_indices else 1)
        return Share(2, 1, half if has_indices else lanes)
    if searches(problem):
        return Share(7, 4, shortcut=True) if itemsize < 8 else Share(4, 2)
    if has_indices and problem.is_backward:
        if itemsize == 2:
            return Share(2, 4, 2, shortcut=True) if lanes > 1 else Share(2, 4, moves_back=True)
        return Share(4, 4, shortcut=True)
    if lanes == 8 and not has_indices:
        return Share(2, 2, lanes)
    if itemsize > 2:
        return Share(4, 2, half)
    if lanes == 1 and not has_indices:  # narrow accesses strain the last cache, so a long block shares its halos
        return Share(5, 5, shortcut=True, block=MAX_BLOCK)
    return Share(4, 4, pair, shortcut=lanes == 1)


def _of_squares(problem: Pooling) -> Share:
    itemsize, has_indices = problem.first.itemsize, "indices" in touched(problem)
    chunk, has_stride_1 = widest_chunk(problem, problem.windows[-1].extent), problem.windows[-1].advance == 1
    if searches(problem):
        if not has_stride_1 or itemsize == 8:
            return Share(4, max(chunk // 2, 2))
        return Share(8 // itemsize, 8) if chunk * itemsize == 16 else Share(4 if itemsize == 2 else 7, 4)
    if has_stride_1 and not has_indices:
        return Share(4 if chunk * itemsize == 16 else 8, max(chunk, 2))
    if has_stride_1:
        return Share(2 if problem.is_backward and itemsize > 2 and chunk > 1 else 4, 2)
    if chunk == 1:
        return Share(8 if problem.is_backward and has_indices else 4, 1)
    return Share(2, 2) if chunk > 2 or not problem.is_backward else Share(4, 1)


def buffered_shares(problem: Pooling, planes: Planes, traits: Traits) -> list[BufferedShare]:
    """For odd rows. The first one whose rows fit in its room is offered."""
    across, is_last, itemsize = problem.windows[-1], planes.inner > 1, problem.first.itemsize
    if not traits.is_gpu or itemsize == 8 or len(problem.windows) < 2:
        return []
    if (planes.inner if is_last else across.extent) % 2 == 0:
        return []
    if across.advance == 1:
        if searches(problem) or "indices" in touched(problem):  # those are bound by instructions
            return []
        both = (problem.INPUTS[0], "out")
        return [
            BufferedShare(Share(4, 4), both, LocalRoom(128, 21 << 10)) if is_last else BufferedShare(Share(5, 3), both)
        ]
    if not problem.is_backward:
        share, room = (Share(2, 2), USUAL_ROOM) if is_last else (Share(4, 2), LocalRoom(128, 19 << 10))
        return [BufferedShare(share, ("x",), room)] * (itemsize == 2)
    if not is_last:
        return [BufferedShare(Share(4, 1 if "indices" in touched(problem) else 2), ("out",))]
    # Many channels leave room for one row of windows, whose search would repeat too much.
    long_rows = [BufferedShare(Share(1, 4), ("out",), LocalRoom(256, 32 << 10))] * (not searches(problem))
    return [BufferedShare(Share(2, 2), ("out",)), *long_rows]
