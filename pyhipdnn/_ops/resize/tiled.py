"""Candidates for one or two axes whose sizes are in a simple ratio. The GPU's tiles won a search on large arrays."""

import functools
import math
from typing import NamedTuple

from pyhipdnn._devices import Device, Traits
from pyhipdnn._engines import arguments
from pyhipdnn._engines.base import Candidate
from pyhipdnn._engines.offers import Work, offer
from pyhipdnn._engines.planes import Planes
from pyhipdnn._ops.resize.problem import Resizing
from pyhipdnn._ops.resize.scales import Scale, scales_of
from pyhipdnn.kernels.lang.launch import SHORT_INDEX_LIMIT, Divisor, Launch, Memory
from pyhipdnn.kernels.lang.tiles import Axis, Band, Tile

_LARGEST_TERM = 4
"""Of a ratio in its lowest terms. Beyond it a tile would not fit in the registers."""
_LONGEST_AXIS = 2**22
"""Weights are whole numbers over twice the size, which float32 must hold."""


class ResizedTile(NamedTuple):
    """About how many rows, columns and channels of the larger array a work-item takes."""

    rows: int
    columns: int
    lanes: int = 1


def candidates(problem: Resizing, planes: Planes, pixel_size: int, device: Device) -> list[Candidate]:
    """The result's pixels lie `pixel_size` elements apart."""
    scales = scales_of(problem, 2)
    if len(scales) > 2 or any(max(scale.ratio) > _LARGEST_TERM for scale in scales):
        return []
    if any(scale.largest_position >= SHORT_INDEX_LIMIT or scale.size > _LONGEST_AXIS for scale in scales):
        return []
    return [tiled(problem, planes, pixel_size, scales, _share(problem, planes, pixel_size, device.traits), device)]


def _share(problem: Resizing, planes: Planes, pixel_size: int, traits: Traits) -> ResizedTile:
    if not traits.is_gpu:
        lanes = arguments.cpu_lanes(problem.first, traits)
        return ResizedTile(2, 2, lanes) if planes.inner > 1 else ResizedTile(2, 2 * lanes)
    if planes.inner > 1:
        lanes = arguments.widest_chunk(problem.first, problem.operands, planes.inner, pixel_size)
        if problem.is_backward and problem.mode == "linear":
            return ResizedTile(2, 2, lanes) if lanes == 8 else ResizedTile(4, 4, lanes)
        return ResizedTile(8, 2, min(lanes, 4))
    return ResizedTile(4, 16 // problem.first.itemsize)


def _taps(scale: Scale, is_linear: bool) -> tuple[range, ...]:
    """For each of the result's elements in a period of the ratio, those of x that it takes in any period."""
    (read, written), (extent, size, advance, shift, denominator) = scale.ratio, scale
    # Within its period, an element's position changes steadily from the first period to the last.
    drift = advance * (size - written) - denominator * (extent - read)
    ends = ((advance * n + shift + min(drift, 0), advance * n + shift + max(drift, 0)) for n in range(written))
    return tuple(
        [range(low // denominator, (high + (denominator - 1) * is_linear) // denominator + 1) for low, high in ends]
    )


@functools.lru_cache(256)
def _band(taps: tuple[range, ...], period: int, repeats: int, is_backward: bool) -> Band:
    """`period` elements of x have as many results as there are `taps`, and a tile has `repeats` such periods."""

    def of_result(n: int) -> range:
        shift, own = n // len(taps) * period, taps[n % len(taps)]
        return range(own.start + shift, own.stop + shift)

    in_x, in_result = period * repeats, len(taps) * repeats
    if is_backward:
        near = range(-2 * len(taps), in_result + 2 * len(taps))
        taken = [[n for n in near if element in of_result(n)] or [0] for element in range(in_x)]
    else:
        taken = [list(of_result(n)) for n in range(in_result)]
    return Band(in_result if is_backward else in_x, tuple(own[0] for own in taken), max(map(len, taken)))


def tiled(
    problem: Resizing, planes: Planes, pixel_size: int, scales: list[Scale], share: ResizedTile, device: Device
) -> Candidate:
    x, is_last, is_gpu, is_linear = problem.first, planes.inner > 1, device.traits.is_gpu, problem.mode == "linear"
    bands = tuple(
        _band(_taps(scale, is_linear), scale.ratio[0], max(each // max(scale.ratio), 1), problem.is_backward)
        for scale, each in zip(scales, share, strict=False)
    )
    read, written = [(s.extent for s in scales), (s.size for s in scales)][:: -1 if problem.is_backward else 1]
    (height, width), (rows, columns), lanes = read, written, [Axis(share.lanes)] * is_last

    def tile(axes: list[Axis], *extents: int) -> Tile:
        chunk = share.lanes if is_last else arguments.widest_chunk(x, problem.operands, *extents)
        return Tile((*axes, *lanes), chunk if is_gpu else 1, ragged=not is_gpu)

    source = tile([band.source for band in bands], width, bands[1].step)
    result = tile([Axis(len(band.firsts)) for band in bands], columns, len(bands[1].firsts))
    counts = [-(-n // each) for n, each in zip((rows, columns, planes.inner), result.shape, strict=False)]
    grid = (tuple(map(Divisor, counts)), planes.described(height, width), planes.described(rows, columns, pixel_size))
    axes = tuple((s.extent, s.advance, s.shift, s.denominator, *arguments.reals(x, 1 / s.denominator)) for s in scales)
    launch = Launch(
        "resize.tiled",
        (source, result, bands, is_linear, problem.is_backward),
        (Memory(x.dtype),) * 2,
        (grid, axes),
        planes.outer * math.prod(counts),
        largest_index=max(source.shape[0] * width, result.shape[0] * columns) * pixel_size,
    )
    elements, accesses = source.size + result.size, source.size / source.chunk + result.size / result.chunk
    work = Work(problem.nbytes, result.chunk * x.itemsize, 5 * elements, 150 + 4 * accesses, 24 + elements, 0.25)
    return offer(f"{'pixels' if is_last else 'squares'}-{'x'.join(map(str, result.shape))}", launch, work, device)
