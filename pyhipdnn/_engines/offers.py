"""Turns a kernel launch into a candidate with an estimated time."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from pyhipdnn._devices import Device, Traits
from pyhipdnn._engines.base import Candidate
from pyhipdnn.kernels.lang.launch import Kernel, Launch
from pyhipdnn.kernels.lang.tiles import Tile

ENGINE = "numba"

# Fitted to a sweep of tiles on an H200.
_MEMORY_LATENCY = 0.4e-6
_SECONDS_PER_DEPENDENT_INSTRUCTION = 3e-9
REGISTERS_PER_UNIT, _ITEMS_PER_UNIT = 65536, 2048
_SHARE_OF_BANDWIDTH = {16: 1.0, 8: 0.995, 4: 0.97, 2: 0.8, 1: 0.5}
"""By the bytes in one access."""


class Work(NamedTuple):
    nbytes: float
    """All that goes to and from memory."""
    access_bytes: int
    lane_operations: float
    """Per work-item: the arithmetic on single elements, which a CPU does a vector at a time."""
    other_operations: float
    """Per work-item: index arithmetic, loads and stores."""
    registers: int = 32
    dependent_share: float = 1.0
    """Of the instructions, those that wait for the one before."""


def estimate(work: Work, items: int, traits: Traits) -> float:
    if not traits.is_gpu:
        scalar_cost = traits.vector_bytes / 8
        slots = -(-items // traits.units) * traits.units  # a few long work-items leave some cores idle
        arithmetic = slots * (work.lane_operations + work.other_operations * scalar_cost) / traits.instruction_rate
        return traits.launch_seconds + math.hypot(work.nbytes / traits.bandwidth, arithmetic)
    instructions = work.lane_operations + work.other_operations
    memory = work.nbytes / traits.bandwidth / _SHARE_OF_BANDWIDTH[min(work.access_bytes, 16)]
    arithmetic = items * instructions / traits.instruction_rate
    resident = traits.units * min(_ITEMS_PER_UNIT, REGISTERS_PER_UNIT // min(work.registers, 255))
    alone = _MEMORY_LATENCY + instructions * work.dependent_share * _SECONDS_PER_DEPENDENT_INSTRUCTION
    waiting = max(items / resident, 1) * alone
    # The three limits overlap, but not perfectly.
    return traits.launch_seconds + float((memory**4 + arithmetic**4 + waiting**4) ** 0.25)


class _KernelOf(Sequence[Kernel]):
    """It is worked out only when asked for, which spares a new shape that work for most candidates that lose."""

    def __init__(self, launch: Launch) -> None:
        self._launch = launch

    def __len__(self) -> int:
        return 1

    def __getitem__(self, index: Any) -> Any:
        return (self._launch.kernel,)[index]


def offer(name: str, launch: Launch, work: Work, device: Device) -> Candidate:
    traits = device.traits
    launch.seconds = seconds = estimate(work, launch.items, traits)
    return Candidate(
        engine=ENGINE, name=name, estimate=seconds, prepare=lambda: device.load(launch), kernels=_KernelOf(launch)
    )


def cheapest(rivals: list[Candidate]) -> Candidate:
    """It lists its rivals' kernels after its own, since another card of the architecture may prefer one of them."""
    ranked = sorted(rivals, key=lambda candidate: candidate.estimate)
    return dataclasses.replace(ranked[0], kernels=tuple(kernel for rival in ranked for kernel in rival.kernels))


@functools.lru_cache(256)
def tile_name(tile: Tile) -> str:
    """Such as "8x4", with "s" after a spread axis and "w2" where accesses are narrower than the lanes."""
    name = "x".join(f"{axis.elements}{'s' * (axis.gap > 1)}" for axis in tile.axes)
    lanes = tile.axes[-1]
    return f"{name}w{tile.chunk}" if not tile.ragged and lanes.gap == 1 and tile.chunk < lanes.elements else name
