"""Launches of `kernels/dense.py`: forward convolution on a CPU."""

import math

from pyhipdnn._core.tensor import Tensor, channels_last
from pyhipdnn._devices import Device
from pyhipdnn._engines import arguments
from pyhipdnn._engines.base import Candidate
from pyhipdnn._engines.offers import Work, offer
from pyhipdnn._ops.conv.launches import as_rows, five_axes, geometry, view
from pyhipdnn._ops.conv.problem import Conv, Convolution
from pyhipdnn._ops.conv.rewrites import TEMPORARY_BYTES, Rewrite, in_dense_order, on_copies
from pyhipdnn.kernels.lang.launch import Divisor, Launch
from pyhipdnn.kernels.lang.tiles import Axis, Tile

_FEWEST_CHANNELS = 4
_TERMS_AT_ONCE, _MOST_ROUNDINGS = 128, 160
"""A sum's terms are added in runs, then the runs, then the taps. That many roundings stay within the promised error."""
_BAND_BYTES = 384 << 10
"""Of x. The rest of a core's own cache is for a run of filters."""


def filter_order(rank: int) -> tuple[int, ...]:
    return (*range(2, rank), 1, 0)


def candidates(problem: Convolution, device: Device) -> list[Candidate]:
    if device.traits.is_gpu or not isinstance(problem, Conv) or not _is_suited(problem):
        return []
    x, w, rewrite = problem.x, problem.w, Rewrite(problem)
    if not (x.is_whole and x.steps[1] == 1) or None in (_pixel_step(problem.out), _pixel_step(problem.residual)):
        rewrite = in_dense_order(problem, channels_last(x.rank), device)
    if not (w.is_whole and w.steps[0] == 1):
        if w.nbytes > TEMPORARY_BYTES["cpu"]:
            return []
        rewrite = rewrite.then(_repacked, device)
    lanes = arguments.cpu_lanes(problem.x, device.traits)
    # The sums, a row of w and an element of x must fit the registers: 32 with AVX-512, and else 16.
    shapes = [(6, 4 * lanes), (7, 2 * lanes)] if device.traits.vector_bytes == 64 else [(6, 2 * lanes)]
    shapes = shapes if w.shape[0] > lanes * problem.groups else [(7, lanes)]
    return rewrite.offers(lambda inner: [_tiled(inner, device, shape) for shape in shapes])


def _repacked(problem: Conv, device: Device) -> Rewrite:
    w = problem.w
    return on_copies(problem, {"w": Tensor.dense(w.dtype, w.shape, filter_order(w.rank))}, device).named("repacked")


def _pixel_step(tensor: Tensor | None) -> int | None:
    """If the channels of each pixel lie side by side, and all pixels equally far apart."""
    if not tensor:
        return 0
    rows = as_rows(tensor)
    return rows.steps[0] if rows and rows.is_whole and (rows.steps[1] == 1 or rows.shape[1] == 1) else None


def _is_suited(problem: Conv) -> bool:
    _, channels, *window = problem.w.shape
    roundings = min(channels, _TERMS_AT_ONCE) + channels // _TERMS_AT_ONCE + math.prod(window)
    return (
        channels >= _FEWEST_CHANNELS
        and roundings <= _MOST_ROUNDINGS
        and problem.x.size > 0
        and (problem.bias is None or problem.bias.is_dense())
    )


def _tiled(problem: Convolution, device: Device, shape: tuple[int, int]) -> Candidate:
    assert isinstance(problem, Conv)
    x, w, (tall, lanes) = problem.x, problem.w, shape
    (_, _, *extents), (_, channels, *window) = five_axes(x.shape, 1), five_axes(w.shape, 1)
    batch, all_filters, *space = five_axes(problem.out.shape, 1)
    pixels, filters, taps = batch * math.prod(space), all_filters // problem.groups, math.prod(window)
    strides, befores, dilations = zip(*geometry(problem), strict=True)
    tiles, runs = -(-pixels // tall), -(-filters // lanes)
    bands = -(-tiles // max(_BAND_BYTES // (tall * x.shape[1] * x.itemsize * math.prod(strides)), 1))
    counts, formula = (problem.groups, runs, -(-tiles // bands)), arguments.formula(problem.activation, x)
    windows = (tuple(map(Divisor, space)), tuple(map(Divisor, window[1:])), strides, dilations, befores, tuple(extents))
    views = (view(x), view(w), _pixel_step(problem.residual), _pixel_step(problem.out))
    is_pointwise = taps == 1 and not any(map(any, problem.padding))
    launch = Launch(
        "dense.product",
        (formula.name, Tile((Axis(tall), Axis(lanes)), ragged=True), _TERMS_AT_ONCE, is_pointwise),
        tuple([arguments.known_memory(tensor, x, device.traits) for tensor in problem.operands]),
        (tuple(map(Divisor, counts)), (pixels, filters, channels, taps), windows, views, formula.parameters),
        bands * math.prod(counts),
        largest_index=tall * max(abs(views[2] or 0), abs(views[3] or 0)),
    )
    operations = tall * lanes * (taps * (channels + 4) + formula.operations + 4)
    work = Work(problem.nbytes, 16, operations, taps * (8 * tall + channels / 2))
    return offer(f"dense-{tall}x{lanes}", launch, work, device)
