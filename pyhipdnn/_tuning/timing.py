"""Times candidates on buffers of our own, which rotate so that the data come from memory and not from a cache."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from pyhipdnn._accuracy.base import accuracy_of
from pyhipdnn._core.problem import Problem
from pyhipdnn._core.tensor import numpy_dtype
from pyhipdnn._devices import Device, Run
from pyhipdnn._devices.base import footprint
from pyhipdnn._engines.chain import padded

CACHES_TO_EXCEED = 3
MOST_CALLS = 64
"""In one pass. Work too small to leave the cache in so many calls is bound by its launch."""
SHORTEST_PASS = 500e-6
"""Seconds; it makes the gap between two passes about 1% of one."""
_RANDOM_ELEMENTS = 1 << 16


class Buffers:
    """Device memory that serves one problem after another, and only grows."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self._pools: dict[object, Any] = {}

    def scratch(self, purpose: str, nbytes: int) -> int:
        return self._pool(purpose, nbytes, lambda pool: None)

    def random(self, dtype: str, is_positive: bool, nbytes: int) -> int:
        """Inputs. Zeros would flatter a GPU, which draws less power for them."""

        def fill(pool: Any) -> None:
            values = np.random.default_rng(0).uniform(0.5 if is_positive else -2, 2, _RANDOM_ELEMENTS)
            block = self.device.upload(values.astype(numpy_dtype(dtype)).view(np.uint8))
            filled = min(len(block), len(pool))
            pool[:filled] = block[:filled]
            while count := min(filled, len(pool) - filled):
                pool[filled : filled + count] = pool[:count]
                filled += count

        return self._pool((dtype, is_positive), nbytes, fill)

    def _pool(self, key: object, nbytes: int, fill: Callable[[Any], None]) -> int:
        if key not in self._pools or len(self._pools[key]) < nbytes:
            self._pools.pop(key, None)
            pool = self.device.allocate(nbytes)
            fill(pool)
            self._pools[key] = pool
        return self.device.address(self._pools[key])

    def release(self) -> None:
        """Also gives back what the checks left in the memory pool, which another array library could not use."""
        self._pools.clear()
        self.device.trim()


class Stopwatch:
    def __init__(self, problem: Problem, buffers: Buffers) -> None:
        self._problem, self._buffers, self._device = problem, buffers, buffers.device
        self._rotation_bytes = CACHES_TO_EXCEED * self._device.traits.cache_bytes

    def calls_in_pass(self, seconds: float) -> int:
        """For work of about this length. Only work far from the memory's limit is too slow to go round all buffers."""
        duration = max(SHORTEST_PASS, 2 * self._rotation_bytes / self._device.traits.bandwidth)
        return min(math.ceil(duration / max(seconds, 1e-9)), MOST_CALLS)

    def time(self, run: Run, workspace_size: int, calls: int, samples: int) -> list[float]:
        """Seconds per call in each of `samples` passes."""
        device = self._device
        sets = self._operands(min(calls, math.ceil(self._rotation_bytes / max(self._problem.nbytes, 1))))
        workspace = self._buffers.scratch("workspace", workspace_size)

        def call(pointers: list[int]) -> None:
            run(pointers, workspace, device.stream())

        work = [functools.partial(call, sets[index % len(sets)]) for index in range(calls)]
        if not device.traits.is_gpu:  # a GPU's timer warms up by itself; here new pages have yet to be mapped
            device.time(work[: len(sets)], 1)
        return device.time(work, samples)

    def _operands(self, count: int) -> list[list[int]]:
        """`count` sets of addresses, of which no two share memory."""
        problem = self._problem
        per_set: dict[tuple[str, bool] | None, int] = {}
        places = {}
        for index, (name, tensor) in enumerate(zip((*problem.INPUTS, *problem.OUTPUTS), problem.operands, strict=True)):
            if tensor:
                pool = (tensor.dtype, name in accuracy_of(problem).POSITIVE) if index < len(problem.INPUTS) else None
                offset, nbytes = footprint(tensor)
                places[index] = pool, per_set.get(pool, 0) + offset
                per_set[pool] = per_set.get(pool, 0) + padded(nbytes)
        bases = {
            pool: self._buffers.random(*pool, count * nbytes) if pool else self._buffers.scratch("out", count * nbytes)
            for pool, nbytes in per_set.items()
        }
        sets = [[0] * len(problem.operands) for _ in range(count)]
        for turn, pointers in enumerate(sets):
            for index, (pool, offset) in places.items():
                pointers[index] = bases[pool] + turn * per_set[pool] + offset
        return sets
