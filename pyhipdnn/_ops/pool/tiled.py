"""Candidates for small windows over one or two axes. The GPU's tiles won a sweep on large arrays."""

import functools
import math
from typing import Any, NamedTuple

from pyhipdnn._devices import Device, Traits
from pyhipdnn._engines import arguments
from pyhipdnn._engines.base import Candidate
from pyhipdnn._engines.offers import Work, offer
from pyhipdnn._engines.planes import Planes
from pyhipdnn._ops.pool.problem import Pooling
from pyhipdnn._ops.pool.views import counted_range, plane_size, pointers, touched
from pyhipdnn._ops.pool.windows import Windows
from pyhipdnn.kernels.lang.launch import SHORT_INDEX_LIMIT, Divisor, Launch
from pyhipdnn.kernels.lang.tiles import Axis, SlidingWindow, Tile

_LARGEST_WINDOW, _LARGEST_STRIDE = 3, 3


class Share(NamedTuple):
    """How far neighbouring work-items lie apart: in windows down and to the right, and in channels."""

    rows: int
    columns: int
    lanes: int = 1


def candidates(problem: Pooling, planes: Planes, device: Device) -> list[Candidate]:
    windows = problem.windows
    is_small = all(w.is_plain and w.span <= _LARGEST_WINDOW and w.advance <= _LARGEST_STRIDE for w in windows)
    if not is_small or len(windows) > 2 or plane_size(problem) >= SHORT_INDEX_LIMIT // 64:  # positions have 32 bits
        return []
    return [tiled(problem, planes, _share(problem, planes, device.traits), device)]


def _share(problem: Pooling, planes: Planes, traits: Traits) -> Share:
    if not traits.is_gpu:
        lanes = arguments.cpu_lanes(problem.first, traits)
        return Share(1, 2, lanes) if planes.inner > 1 else Share(2, lanes)
    operands, has_stride_1 = touched(problem), problem.windows[-1].advance == 1
    # Indices take registers, so they want small tiles. A gradient that finds the maxima again wants large ones.
    has_indices, searches = "indices" in operands, problem.is_backward and "x" in operands
    if planes.inner > 1:
        lanes = _chunk(problem, planes.inner)
        half = min(lanes, 8 // problem.first.itemsize)
        if has_stride_1:
            if lanes == 8 and not (has_indices or searches):
                return Share(2, 2, lanes)
            if searches:
                return Share(8, 2, min(half, 2))
            if has_indices and problem.is_backward:
                return Share(4, 4, 1)
            return Share(4, 4, min(half, 2)) if problem.first.itemsize == 2 else Share(4, 2, half)
        if searches:
            return Share(4, 2, 2) if lanes > 1 else Share(4, 4, 1)
        if problem.is_backward:
            return Share(1, 1 if lanes > 1 else 2, half)
        return Share(2 if lanes > 1 else 4, 1, half if has_indices else lanes)
    chunk = _chunk(problem, problem.windows[-1].extent)
    if searches:
        return Share(8 if has_stride_1 and problem.first.itemsize < 8 else 4, max(chunk // 2, 2))
    if has_stride_1 and not has_indices:
        return Share(4 if chunk * problem.first.itemsize == 16 else 8, max(chunk, 2))
    if has_stride_1:
        return Share(2 if problem.is_backward and problem.first.itemsize > 2 and chunk > 1 else 4, 2)
    if chunk == 1:
        return Share(8 if problem.is_backward and has_indices else 4, 1)
    return Share(2, 2) if chunk > 2 or not problem.is_backward else Share(4, 1)


def _chunk(problem: Pooling, *extents: int) -> int:
    return arguments.widest_chunk(problem.first, touched(problem).values(), *extents)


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
    return [Tile(tuple(axes), chunk, ragged=not chunks) for axes, chunk in both]


def _chunks(problem: Pooling, share: Share, is_last: bool) -> tuple[int, ...]:
    if is_last:
        return share.lanes, share.lanes
    across, widest = problem.windows[-1], _chunk(problem)
    return math.gcd(widest, across.extent, share.columns * across.advance), math.gcd(
        widest, across.number, share.columns
    )


def _variant(problem: Pooling) -> bool:
    """The kernel's last option."""
    if problem.reduction == "avg":  # whether some window counts fewer taps than the others
        ranges = [(windows, *counted_range(problem, windows)) for windows in problem.windows]
        return any(-w.before < low or w.extent + w.overhang > high for w, low, high in ranges)
    return "indices" in touched(problem)


def tiled(problem: Pooling, planes: Planes, share: Share, device: Device) -> Candidate:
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
    launch = Launch(
        f"{problem.reduction}_pool.{'backward' if problem.is_backward else 'forward'}",
        (image, pooled, tuple(slides), _variant(problem)),
        pointers(problem),
        (grid,),
        planes.outer * math.prod(counts),
        largest_index=(image.shape[0] + _LARGEST_WINDOW * 2) * across.extent * planes.inner,
    )
    elements, accesses = image.size + pooled.size, image.size / image.chunk + pooled.size / pooled.chunk
    work = Work(problem.nbytes, image.chunk * problem.first.itemsize, 4 * elements, 60 + 4 * accesses, 24 + elements)
    name = "x".join(map(str, share[: len(slides)]))
    return offer(f"{'pixels' if is_last else 'squares'}-{name}", launch, work, device)
