"""Candidates for resizing: tiles for sizes in a simple ratio, and a loop for any sizes and views."""

import math

from pyhipdnn._devices import Device
from pyhipdnn._engines import arguments
from pyhipdnn._engines.base import Candidate
from pyhipdnn._engines.offers import Work, offer
from pyhipdnn._engines.planes import dense_planes, with_all_channels
from pyhipdnn._ops.resize import tiled
from pyhipdnn._ops.resize.problem import Resizing
from pyhipdnn._ops.resize.scales import scales_of
from pyhipdnn.kernels.lang.launch import Divisor, Launch
from pyhipdnn.kernels.lang.tiles import Axis, Tile


def specialised(problem: Resizing, device: Device) -> list[Candidate]:
    """The result may be some channels of a concatenation, as in a U-Net."""
    axes = problem.channel_axis, problem.spatial_axes
    whole = with_all_channels(problem.out, *axes)
    if not (planes := dense_planes((problem.first, whole), *axes)) or (planes.inner == 1 and whole != problem.out):
        return []
    return tiled.candidates(problem, planes, whole.shape[axes[0]] if planes.inner > 1 else 1, device)


def general(problem: Resizing, device: Device) -> Candidate:
    source, out, channel_axis, spatial = problem.first, problem.out, problem.channel_axis, problem.spatial_axes
    # Channels share their taps and weights, so a work-item takes several even if they lie apart.
    side_by_side = arguments.channel_lanes(source, (source, out), channel_axis, device.traits)
    tile, is_last = side_by_side or Tile((Axis(8),)), side_by_side is not None
    channels, scales = out.shape[channel_axis], scales_of(problem, 3)
    written, packs = [s.extent if problem.is_backward else s.size for s in scales], -(-channels // tile.size)
    axes = tuple((s.extent, s.size, Divisor(s.advance), s.shift, Divisor(s.denominator)) for s in scales)
    counts = (*written, packs) if is_last else (packs, *written)
    views = tuple(arguments.image_offsets(tensor, channel_axis, spatial) for tensor in (source, out))

    is_linear = problem.mode == "linear"
    taps = (1 + is_linear) ** len(spatial) * max(source.size / out.size if problem.is_backward else 1, 1)
    (scale,) = arguments.reals(source, 1 / math.prod(s.denominator for s in scales))
    launch = Launch(
        "resize.gathering",
        (tile, is_last, is_linear, problem.is_backward),
        tuple(arguments.memory(tensor, source) for tensor in (source, out)),
        ((tuple(map(Divisor, counts)), channels, views, axes), scale),
        out.shape[0] * math.prod(counts),
        largest_index=max(s.largest_position for s in scales),
    )
    work = Work(problem.nbytes, tile.chunk * out.itemsize, 3 * taps * tile.size, 150 + 30 * taps)
    return offer("looping", launch, work, device)
