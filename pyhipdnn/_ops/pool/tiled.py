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
from pyhipdnn._ops.pool.shares import BufferedShare, Share, buffered_shares, usual_share, widest_chunk
from pyhipdnn._ops.pool.views import counted_range, plane_size, pointers, touched
from pyhipdnn._ops.pool.windows import Windows
from pyhipdnn.kernels.lang.launch import SHORT_INDEX_LIMIT, Divisor, Launch
from pyhipdnn.kernels.lang.tiles import Axis, SlidingWindow, Tile

_LARGEST_WINDOW, _LARGEST_STRIDE = 3, 3


def candidates(problem: Pooling, planes: Planes, device: Device) -> list[Candidate]:
    windows = problem.windows
    is_small = all(w.is_plain and w.span <= _LARGEST_WINDOW and w.advance <= _LARGEST_STRIDE for w in windows)
    if not is_small or len(windows) > 2 or plane_size(problem) >= SHORT_INDEX_LIMIT // 64:  # positions have 32 bits
        return []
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
    return [Tile(tuple(axes), chunk, ragged=not chunks, shortcut=share.shortcut) for axes, chunk in both]


def _chunks(problem: Pooling, share: Share, is_last: bool) -> tuple[int, ...]:
    if is_last:
        return share.lanes, share.lanes
    across, widest = problem.windows[-1], widest_chunk(problem)
    return math.gcd(widest, across.extent, share.columns * across.advance), math.gcd(
        widest, across.number, share.columns
    )


def _kernel(problem: Pooling) -> tuple[Any, ...]:
    """The factory, and its last option if it has one."""
    if problem.reduction == "avg":
        ranges = [(windows, *counted_range(problem, windows)) for windows in problem.windows]
        is_uneven = any(-w.before < low or w.extent + w.overhang > high for w, low, high in ranges)
        return "avg_pool.backward" if problem.is_backward else "avg_pool.forward", is_uneven
    has_indices = "indices" in touched(problem)
    if problem.is_backward:
        return ("max_pool.backward" if has_indices else "max_pool.searching_backward",)
    return "max_pool.forward", has_indices


def tiled(problem: Pooling, planes: Planes, share: Share, device: Device) -> Candidate:
    name, launch, work = _planned(problem, planes, share, device)
    if device.traits.is_gpu and launch.options[0].chunk == 1 and (problem.is_backward or share.columns > 1):
        work = work._replace(nbytes=work.nbytes * SCATTERED_STORES)
    return offer(name, launch, work, device)


def through_buffers(problem: Pooling, planes: Planes, choice: BufferedShare, device: Device) -> list[Candidate]:
    (share, names, room), (down, across) = choice, problem.windows
    name, launch, work = _planned(problem, planes, share, device)
    (image, pooled, *_), step, tensors = launch.options, share.rows * down.advance, touched(problem)

    def bands(name: str) -> OperandRows:
        if (name == "out") == problem.is_backward:
            return OperandRows(tensors[name], down.extent, step, image.axes[0], down.advance * across.advance)
        return OperandRows(tensors[name], down.number, share.rows, pooled.axes[0], 1)

    operands = [bands(name) if name in names else None for name in problem.INPUTS + problem.OUTPUTS]
    count = -(-down.extent // step) if problem.is_backward else -(-down.number // share.rows)
    return buffered(name, launch, work, Banding(planes.outer, count, operands, len(problem.INPUTS)), room, device)


def _planned(problem: Pooling, planes: Planes, share: Share, device: Device) -> tuple[str, Launch, Work]:
    (down, across), is_last = (Windows(), *problem.windows)[-2:], planes.inner > 1
    slides = [SlidingWindow(w.span, w.advance, w.before) for w in (down, across)] + [SlidingWindow()] * is_last
    chunks = _chunks(problem, share, is_last) if device.traits.is_gpu else ()
    image, pooled = _tiles(share, tuple(slides), problem.is_backward, chunks)
    steps = [-(-w.extent // w.advance) if problem.is_backward else w.number for w in (down, across)]
    counts = [-(-n // each) for n, each in zip((*steps, planes.inner), share[: len(slides)], strict=False)]
    grid: tuple[Any, ...] = (
        tuple(map(Divisor, counts)),
        planes.described(down.extent, across.extent),
        planes.described(down.number, across.number),
        (counted_range(problem, down), counted_range(problem, across)),
    )
    factory, *variant = _kernel(problem)
    launch = Launch(
        factory,
        (image, pooled, tuple(slides), *variant),
        pointers(problem),
        (grid,),
        planes.outer * math.prod(counts),
        largest_index=(image.shape[0] + _LARGEST_WINDOW * 2) * across.extent * planes.inner,
    )
    elements, accesses = image.size + pooled.size, image.size / image.chunk + pooled.size / pooled.chunk
    work = Work(problem.nbytes, image.chunk * problem.first.itemsize, 4 * elements, 60 + 4 * accesses, 24 + elements)
    return f"{'pixels' if is_last else 'squares'}-{'x'.join(map(str, share[: len(slides)]))}", launch, work
