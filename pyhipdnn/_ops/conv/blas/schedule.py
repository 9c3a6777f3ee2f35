"""Chooses the tiles: the quickest, by their own estimate, that fit into the workspace."""

from collections.abc import Iterator
from typing import NamedTuple

from pyhipdnn._devices.base import Traits
from pyhipdnn._ops.conv.blas.geometry import NamedAxes
from pyhipdnn._ops.conv.blas.matrices import Sizes
from pyhipdnn._ops.conv.blas.tiles import Gathered, Scattered, Tiles

MAX_WORKSPACE = 192 << 20
_LEAST_THREAD_BYTES, _MOST_THREAD_BYTES = 256 << 10, 4 << 20
_MOST_SCATTERED_TAPS = 32
"""They are added one after another."""
_FLOAT32_FLOPS = 50e9
"""Of one core, on the short sums of `sums.py`."""
_CALL_SECONDS, _HANDOVER_SECONDS = 20e-6, 100e-6
_CONTENTION = 2
"""How much longer the interpreter's part takes when threads pass its lock around."""


class Schedule(NamedTuple):
    tiles: Tiles
    threads: int
    seconds: float
    work: float
    """Seconds on one thread."""

    @property
    def thread_bytes(self) -> int:
        return self.tiles.blocking.nbytes


def schedule(geometry: NamedAxes, direction: str, workspace_limit: int | None, traits: Traits) -> Schedule:
    """It passes `workspace_limit` only if tiles of one element do."""
    limit = MAX_WORKSPACE if workspace_limit is None else min(workspace_limit, MAX_WORKSPACE)
    most_threads = max(min(traits.units, limit // _LEAST_THREAD_BYTES), 1)
    budget = min(limit // most_threads, _MOST_THREAD_BYTES)
    flop_rate = _FLOAT32_FLOPS * 4 / geometry.dtype.itemsize
    scatters = direction == "data"
    nests = [("g",), ("k",), ("c",), geometry.taps, ("n", *(geometry.pixels if scatters else geometry.outputs))]

    def with_block(block: Sizes) -> Schedule:
        tiles = Scattered(geometry, block) if scatters else Gathered(geometry, block, direction)
        serial, parallel = tiles.seconds(flop_rate)
        threads = min(most_threads, tiles.count)
        alone, rounds = tiles.count * (serial + parallel), -(-tiles.count // threads)
        shared = max(rounds * (serial + parallel), tiles.count * serial * _CONTENTION) + _HANDOVER_SECONDS
        return Schedule(tiles, threads if shared < alone else 1, _CALL_SECONDS + min(alone, shared), alone)

    def cuts(wider: Schedule, nest: tuple[str, ...]) -> Iterator[Schedule]:
        block = wider.tiles.blocking.block
        if axis := next((axis for axis in nest if block[axis] > 1), None):
            yield with_block({**block, axis: -(-block[axis] // 2)})
            if axis == "n" and block[axis] > 2:  # a single image often needs no copy
                yield with_block({**block, axis: 1})

    best = with_block(geometry.extents)
    while scatters and best.tiles.blocking.size(geometry.taps) > _MOST_SCATTERED_TAPS:
        best = next(cuts(best, geometry.taps))
    while best.thread_bytes > budget or best.seconds > 2 * _HANDOVER_SECONDS:
        if not (options := [cut for nest in nests for cut in cuts(best, nest)]):
            break
        if best.thread_bytes > budget:
            best = _cheapest_saving(best, options)
            continue
        quicker = [option for option in options if option.thread_bytes <= budget and option.seconds < best.seconds]
        if not quicker:
            break
        best = min(quicker, key=lambda option: option.seconds)
    return best


def _cheapest_saving(current: Schedule, options: list[Schedule]) -> Schedule:
    """The option that adds the least work for each byte that it saves.

    Threads are left out of it: the first cuts would all look free, though later ones make tiles enough for them.
    """
    if smaller := [option for option in options if option.thread_bytes < current.thread_bytes]:
        return min(smaller, key=lambda o: (o.work - current.work) / (current.thread_bytes - o.thread_bytes))
    return min(options, key=lambda option: option.thread_bytes)
