"""Candidates for small windows over one or two axes."""

import functools
import math
from typing import Any

from pyhipdnn._devices import Device
from pyhipdnn._engines.base import Candidate
from pyhipdnn._engines.buffering import SCATTERED_STORES, Banding, OperandRows, buffered
from pyhipdnn._engines.offers import Work, offer
from pyhipdnn._engines.planes import Planes
from pyhipdnn._ops.pool.problem import Pooling
from pyhipdnn._ops.pool.shares import BufferedShare, Share, buffered_shares, usual_share
from pyhipdnn._ops.pool.views import counted_range, plane_size, pointers, touched, widest_chunk
from pyhipdnn._ops.pool.windows import Windows
from pyhipdnn.kernels.lang.launch import SHORT_INDEX_LIMIT, Divisor, Launch
from pyhipdnn.kernels.lang.tiles import Axis, SlidingWindow, Tile

_LARGEST_WINDOW, _LARGEST_STRIDE = 3, 3


def suit(problem: Pooling) -> bool:
    windows = problem.windows
    is_small = all(w.is_plain and w.span <= _LARGEST_WINDOW and w.advance <= _LARGEST_STRIDE for w in windows)
    return is_small and len(windows) <= 2 and plane_size(problem) < SHORT_INDEX_LIMIT // 64  # positions have 32 bits


def candidates(problem: Pooling, planes: Planes, device: Device) -> list[Candidate]:
    found = [tiled(problem, planes, usual_share(problem, planes, device.traits), device)]
    for share in buffered_shares(problem, planes, device.traits):
        if in_buffers := through_buffers(problem, planes, share, device):
            return found + in_buffers
    return found


@functools.lru_cache(256)
def _tiles(share: Share, slides: tuple[SlidingWindow, ...], is_backward: bool, chunks: tuple[int, ...]) -> list[Tile]:
    """Of the image and of the pooled array. Without chunks, they are a CPU's."""
    pairs = list(zip(slides, share, strict=False))
    if is_backward:
        image = [Axis(count * slide.step) for slide, count in pairs]
        pooled = [slide.windows_over(count * slide.step) for slide, count in pairs]
    else:
        pooled = [Axis(count) for _, count in pairs]
        image = [slide.elements_of(Axis(count)) for slide, count in pairs]
    both = zip((image, pooled), chunks or (1, 1), strict=True)
    is_cpu = not chunks
    return [Tile(tuple(axes), chunk, ragged=is_cpu, shortcut=share.shortcut, streams=is_cpu) for axes, chunk in both]


def _chunks(problem: Pooling, share: Share, last_column: int, is_last: bool) -> tuple[int, ...]:
    if is_last:
        return share.lanes, share.lanes
    across, widest = problem.windows[-1], widest_chunk(problem)
    starts = math.gcd(share.columns, last_column * share.moves_back)
    return math.gcd(widest, across.extent, starts * across.advance), math.gcd(widest, across.number, starts)


def _kernel(problem: Pooling) -> tuple[Any, ...]:
    """The factory, and its last option if it has one."""
    if problem.reduction == "avg":
        ranges = [(windows, *counted_range(problem, windows)) for windows in problem.windows]
        is_uneven = any(-w.before < low or w.extent + w.overhang > high for w, low, high in ranges)
        return "avg_pool.backward" if problem.is_backward else "avg_pool.forward", is_uneven
    has_indices = "indices" in touched(problem)
    if problem.is_backward:
        return ("max_pool.backward" if has_indices else "max_pool_search.tiled",)
    return "max_pool.forward", has_indices


class Tiling:
    """A share's tiles, and how many of them lie along the rows, the columns and the channels."""

    def __init__(self, problem: Pooling, planes: Planes, share: Share, device: Device) -> None:
        self.problem, self.planes, self.share = problem, planes, share
        self.windows, is_last = (Windows(), *problem.windows)[-2:], planes.inner > 1
        slides = [SlidingWindow(w.span, w.advance, w.before) for w in self.windows]
        self.slides = (*slides, *[SlidingWindow()] * is_last)
        steps = [-(-w.extent // w.advance) if problem.is_backward else w.number for w in self.windows]
        self.last_start = steps[0] - share.rows, steps[1] - share.columns
        """In windows, of a tile that has moved back."""
        chunks = _chunks(problem, share, self.last_start[1], is_last) if device.traits.is_gpu else ()
        self.image, self.pooled = _tiles(share, self.slides, problem.is_backward, chunks)
        if share.moves_back:
            self._mark_what_lies_inside()
        shape = share[: len(self.slides)]
        self.counts = [-(-n // each) for n, each in zip((*steps, planes.inner), shape, strict=False)]
        self.name = f"{'pixels' if is_last else 'squares'}-{'x'.join(map(str, shape))}"

    def _mark_what_lies_inside(self) -> None:
        """A tile that is longer than its array has nowhere to move, and keeps its tests."""
        image, pooled = list(self.image.axes), list(self.pooled.axes)
        for axis, (windows, start) in enumerate(zip(self.windows, self.last_start, strict=True)):
            if 0 <= start * windows.advance < windows.extent:
                image[axis] = image[axis].with_inside(windows.extent - start * windows.advance)
                pooled[axis] = pooled[axis].with_inside(windows.number - start)
        self.image, self.pooled = self.image._replace(axes=tuple(image)), self.pooled._replace(axes=tuple(pooled))

    def launch(self, counts: list[int], factory: str, *variant: Any, scalars: tuple[int, ...] = ()) -> Launch:
        problem, planes, (down, across) = self.problem, self.planes, self.windows
        grid = (
            tuple(map(Divisor, counts)),
            planes.described(down.extent, across.extent),
            planes.described(down.number, across.number),
            (counted_range(problem, down), counted_range(problem, across)),
            self.last_start,
        )
        return Launch(
            factory,
            (self.image, self.pooled, self.slides, *variant),
            pointers(problem),
            (grid, *scalars),
            planes.outer * math.prod(counts),
            self.share.block,
            largest_index=(self.image.shape[0] + _LARGEST_WINDOW * 2) * across.extent * planes.inner,
        )

    def work(self, tiles: int = 1, bytes_factor: float = 1) -> Work:
        """Of a work-item that takes so many tiles."""
        image, pooled, problem = self.image, self.pooled, self.problem
        elements, accesses = image.size + pooled.size, image.size / image.chunk + pooled.size / pooled.chunk
        nbytes, access = problem.nbytes * bytes_factor, image.chunk * problem.first.itemsize
        return Work(nbytes, access, 4 * elements * tiles, 60 + 4 * accesses * tiles, 24 + elements)


def tiled(problem: Pooling, planes: Planes, share: Share, device: Device) -> Candidate:
    tiling = Tiling(problem, planes, share, device)
    is_scattered = device.traits.is_gpu and tiling.image.chunk == 1 and (problem.is_backward or share.columns > 1)
    work = tiling.work(bytes_factor=SCATTERED_STORES if is_scattered else 1)
    return offer(tiling.name, tiling.launch(tiling.counts, *_kernel(problem)), work, device)


def through_buffers(problem: Pooling, planes: Planes, choice: BufferedShare, device: Device) -> list[Candidate]:
    (share, names, room), (down, across), tensors = choice, problem.windows, touched(problem)
    tiling = Tiling(problem, planes, share, device)

    def bands(name: str) -> OperandRows:
        if (name == "out") == problem.is_backward:
            step, elements = share.rows * down.advance, down.advance * across.advance
            return OperandRows(tensors[name], down.extent, step, tiling.image.axes[0], elements)
        return OperandRows(tensors[name], down.number, share.rows, tiling.pooled.axes[0], 1)

    operands = [bands(name) if name in names else None for name in problem.INPUTS + problem.OUTPUTS]
    banding = Banding(planes.outer, tiling.counts[0], operands, len(problem.INPUTS))
    return buffered(tiling.name, tiling.launch(tiling.counts, *_kernel(problem)), tiling.work(), banding, room, device)
