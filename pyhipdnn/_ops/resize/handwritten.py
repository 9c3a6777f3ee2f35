"""Resizing's one kernel, which takes any view."""

import math
from typing import Any

from pyhipdnn._devices import Device
from pyhipdnn._engines import arguments
from pyhipdnn._engines.base import Candidate
from pyhipdnn._engines.offers import Work, offer, tile_name
from pyhipdnn._ops.resize.problem import Resizing
from pyhipdnn.kernels.lang.launch import Divisor, Launch
from pyhipdnn.kernels.lang.tiles import Axis, Tile


def _axis(problem: Resizing, extent: int, size: int) -> tuple[Any, ...]:
    advance, shift, denominator = {
        "half_pixel": (2 * extent, extent - size, 2 * size),
        "align_corners": (2 * extent - 2, 0, 2 * size - 2) if size > 1 else (0, 0, 2),
        "asymmetric": (2 * extent, 0, 2 * size),
    }[problem.coordinates]
    if problem.mode == "nearest" and problem.coordinates != "asymmetric":
        shift += denominator // 2  # the kernel takes the floor
    return extent, size, Divisor(advance), shift, Divisor(denominator)


def specialised(problem: Resizing, device: Device) -> list[Candidate]:
    source, out, channel_axis, spatial = problem.first, problem.out, problem.channel_axis, problem.spatial_axes
    # Channels share their taps and weights, so a work-item takes several even if they lie apart.
    side_by_side = arguments.channel_lanes(source, (source, out), channel_axis, device.traits)
    tile, is_last = side_by_side or Tile((Axis(8),)), side_by_side is not None
    missing, channels = 3 - len(spatial), out.shape[channel_axis]
    read, written = ([*[1] * missing, *(tensor.shape[axis] for axis in spatial)] for tensor in (source, out))
    pairs = list(zip(written, read, strict=True) if problem.is_backward else zip(read, written, strict=True))
    axes, packs = tuple(_axis(problem, *pair) for pair in pairs), -(-channels // tile.size)
    counts = (*written, packs) if is_last else (packs, *written)
    views = tuple(arguments.image_offsets(tensor, channel_axis, spatial) for tensor in (source, out))

    is_linear = problem.mode == "linear"
    taps = (1 + is_linear) ** len(spatial) * max(source.size / out.size if problem.is_backward else 1, 1)
    (scale,) = arguments.reals(source, 1 / math.prod(axis[4].value for axis in axes))
    launch = Launch(
        "resize.gathering",
        (tile, is_last, is_linear, problem.is_backward),
        tuple(arguments.memory(tensor, source) for tensor in (source, out)),
        ((tuple(map(Divisor, counts)), channels, views, axes), scale),
        out.shape[0] * math.prod(counts),
        largest_index=max(2 * (extent + 2) * (size + 2) for extent, size in pairs),
    )
    work = Work(problem.nbytes, tile.chunk * out.itemsize, 3 * taps * tile.size, 150 + 30 * taps)
    return [offer(f"{'pixels' if is_last else 'planes'}-{tile_name(tile)}", launch, work, device)]
