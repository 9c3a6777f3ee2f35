"""The tiles in which LRN goes through dense arrays. The GPU's won sweeps on small or on large arrays."""

import functools
import math
from typing import NamedTuple

from pyhipdnn._devices import Traits
from pyhipdnn._engines import arguments
from pyhipdnn._engines.buffering import LocalRoom
from pyhipdnn._engines.planes import MANY_CHANNELS
from pyhipdnn._ops.lrn.problem import LRNProblem
from pyhipdnn.kernels.lang.launch import SHORT_INDEX_LIMIT
from pyhipdnn.kernels.lang.tiles import Axis, Tile

_LARGEST_WINDOW = {("across", False): 11, ("across", True): 11, ("within", False): 9, ("within", True): 5}
"""By mode and whether it is the backward pass. Larger ones would not fit in registers."""
_FEW_CHANNELS = 4
_WHOLE_SIDE, _SMALL_SIDE = 8, 14
"""Up to the first, a tile can hold a whole plane, and up to the second whole rows or columns. Every element of such a
plane is near an edge, so a kernel for its exact size spares half of the instructions."""
_BUSY_ITEMS_PER_UNIT, _SHORT_STRIP, _LONG_STRIP = 512, 28, 128
_PLANE_WORTH_PAIRS = 256
"""In smaller ones, most waves meet a plane's end, where pairs come apart."""
NO_REACH = (0, 0)


class DenseView(NamedTuple):
    """Dense operands, seen as a C-ordered array with an outer axis and one more for each axis of a tile.

    Across channels it is "planes" (channels-first) or "lines" (channels-last); within, "squares" or "pixels".
    """

    name: str
    shape: tuple[int, ...]
    reaches: tuple[tuple[int, int], ...]


def dense_view(problem: LRNProblem) -> DenseView | None:
    shape, order, reach = problem.x.shape, problem.out.order, problem.reach
    if problem.size > _LARGEST_WINDOW[problem.mode, problem.is_backward]:
        return None
    if not arguments.share_dense_order(problem.operands, order):
        return None
    places = sorted(order.index(axis) for axis in problem.window_axes)
    extents = [shape[axis] for axis in order]
    outer, inner = math.prod(extents[: places[0]]), math.prod(extents[places[-1] + 1 :])
    window = [extents[place] for place in places]
    if math.prod(extents[places[0] + 1 : places[-1]]) > 1:
        return None
    if inner > 1:
        name = "planes" if problem.mode == "across" else "pixels"
        return DenseView(name, (outer, *window, inner), (*[reach] * len(window), NO_REACH))
    if problem.mode == "across":
        return DenseView("lines", (1, outer, *window), (NO_REACH, reach))
    return DenseView("squares", (outer, *window), (reach, reach))


def tiles(problem: LRNProblem, layout: DenseView, traits: Traits) -> list[Tile]:
    found, axis = _usual_tiles(problem, layout, traits), int(layout.name == "lines")
    if problem.mode == "across" and (channels := layout.shape[axis + 1]) <= _FEW_CHANNELS:
        return [_with_whole(tile, axis) if tile.shape[axis] == channels else tile for tile in found]
    return found


def _with_whole(tile: Tile, *axes: int) -> Tile:
    return tile._replace(axes=tuple([axis._replace(is_whole=n in axes) for n, axis in enumerate(tile.axes)]))


def _usual_tiles(problem: LRNProblem, layout: DenseView, traits: Traits) -> list[Tile]:
    if not traits.is_gpu:
        is_heavy = problem.is_backward or problem.size > 5
        rows = {
            "planes": (8 if is_heavy else 4,),
            "lines": (1,),
            "squares": (2 if is_heavy else 4,),
            "pixels": (1, 1 if is_heavy else 4),
        }
        lanes = arguments.cpu_lanes(problem.x, traits) * (2 if layout.name == "lines" and not is_heavy else 1)
        return [Tile((*map(Axis, rows[layout.name]), Axis(lanes)), ragged=True, streams=problem.mode == "within")]
    chunk = arguments.widest_chunk(problem.x, problem.operands, layout.shape[-1])
    if layout.name == "planes":
        return _planes(problem, layout.shape[1], chunk, traits.wave)
    if layout.name == "lines":
        return _lines(problem, layout.shape[2], chunk, traits.wave)
    if layout.name == "squares":
        return [_tile(chunk, *counts) for counts in _squares(problem, chunk)]
    found = [_pixel_tile(problem, layout, chunk, counts) for counts in _pixels(problem, chunk)]
    if problem.x.itemsize == 2 and problem.size > 3 and _has_small_planes(problem, layout) and _is_tiny(layout):
        found.append(_with_whole(_tile(1, *layout.shape[1:3], 1), 0, 1))
    return found


class Descent(NamedTuple):
    """How work-items go down a plane."""

    tile: Tile
    most_steps: int
    looks_ahead: bool = False
    in_pairs: bool = False


def walks(problem: LRNProblem, layout: DenseView, traits: Traits) -> list[Descent]:
    """They pay for wide windows."""
    if not (traits.is_gpu and problem.mode == "within" and problem.x.itemsize <= 4):
        return []
    if problem.size <= (1 if problem.is_backward else 3):
        return []
    chunk, is_16_bit = arguments.widest_chunk(problem.x, problem.operands, layout.shape[-1]), problem.x.itemsize == 2
    if problem.is_backward:
        return _backward_walks(problem, layout, chunk, traits)
    if layout.name == "squares":
        return [Descent(_tile(1, 4, 3), 4 if is_16_bit else 2)] if chunk == 1 and layout.shape[-1] > 16 else []
    if chunk == 1:
        return [Descent(_pixel_tile(problem, layout, 1, (3, 4, 1)), 8 if is_16_bit else 4)]
    found = [Descent(_pixel_tile(problem, layout, chunk, (4, 3, 2) if is_16_bit or problem.size > 5 else (2, 4, 2)), 4)]
    if is_16_bit and problem.size <= 5 and _WHOLE_SIDE < layout.shape[2] <= _SMALL_SIDE:
        row = _with_whole(_tile(chunk, 1, layout.shape[2], 2), 1)
        found.append(Descent(row._replace(shortcut=True), _SMALL_SIDE, looks_ahead=True))
    return found


def _backward_walks(problem: LRNProblem, layout: DenseView, chunk: int, traits: Traits) -> list[Descent]:
    """A strip repeats the work along its sides, so it is wide and long if that leaves the GPU enough of them."""
    is_narrow, is_16_bit, (_, height, *_) = problem.size <= 3, problem.x.itemsize == 2, layout.shape
    lanes = () if layout.name == "squares" else (min(chunk, 2) if is_narrow and is_16_bit else 1,)
    in_pairs = is_16_bit and layout.name == "squares" and _has_rows_for_pairs(problem, layout)
    columns = (4 if is_narrow else 6) if in_pairs else _columns_of_a_wide_strip(problem, layout, chunk)
    wide = _tile(chunk, 2, columns, *lanes)
    if problem.x.size < traits.units * _BUSY_ITEMS_PER_UNIT * _SHORT_STRIP * wide.size // 2:
        return [Descent(_tile(chunk, 2, 4, *lanes), _SHORT_STRIP // 2)]
    has_many_channels = layout.name == "pixels" and layout.shape[-1] >= MANY_CHANNELS
    strips = -(-traits.units * _BUSY_ITEMS_PER_UNIT * height * wide.size // (2 * problem.x.size))
    steps = min(-(-height // (2 * strips)), _LONG_STRIP // 2)
    if is_narrow and chunk == 1 and not is_16_bit and not has_many_channels:  # here hints cost more than they gain
        return [Descent(wide, steps)]
    if is_narrow:
        steps = min(steps, _LONG_STRIP // 4)
    elif is_16_bit:
        steps = _steps_in_full_waves(wide, layout, traits)
    return [Descent(wide._replace(shortcut=has_many_channels), steps, looks_ahead=not in_pairs, in_pairs=in_pairs)]


def _has_rows_for_pairs(problem: LRNProblem, layout: DenseView) -> bool:
    """See `kernels/row_pairs.py`. In an array of odd size, the last word would reach beyond the end."""
    has_whole_words = arguments.widest_chunk(problem.x, problem.operands, problem.x.size) > 1
    return has_whole_words and layout.shape[2] % 2 == 1 and min(problem.reach) > 0


def _columns_of_a_wide_strip(problem: LRNProblem, layout: DenseView, chunk: int) -> int:
    is_narrow, is_16_bit = problem.size <= 3, problem.x.itemsize == 2
    if layout.name == "pixels":
        return 7 if is_16_bit or is_narrow else 5
    if not is_16_bit:
        return 4
    if chunk > 1:
        return 4 if is_narrow else 8
    return 3 if is_narrow else 5


def _steps_in_full_waves(tile: Tile, layout: DenseView, traits: Traits) -> int:
    """Where few long strips run at once, a last wave of them that is half empty costs more than shorter strips do."""
    height, at_once = layout.shape[1], traits.units * _BUSY_ITEMS_PER_UNIT // 2
    columns = tile._replace(axes=(Axis(height), *tile.axes[1:])).grid(layout.shape)[0]

    def rows_in_turn(strips: int) -> int:
        return -(-columns * strips // at_once) * (-(-height // strips) + 4)  # each strip first warms up

    fewest = -(-height // _LONG_STRIP)
    return -(-height // (2 * min(range(fewest, fewest + 4), key=rows_in_turn)))


def buffered_tiles(problem: LRNProblem, layout: DenseView, traits: Traits) -> list[tuple[Tile, LocalRoom]]:
    """For small planes with odd rows. A tile has whole columns, so it loads nothing above or below them."""
    (height, width), is_heavy = layout.shape[-2:], problem.x.itemsize == 2 and problem.size > 3
    has_odd_rows = traits.is_gpu and layout.name == "squares" and width % 2
    if not (has_odd_rows and _has_small_planes(problem, layout)):
        return []
    if not is_heavy:
        return [(_with_whole(_tile(1, height, 1), 0), LocalRoom(128, 21 << 10))]
    if _is_tiny(layout):
        return [(_with_whole(_tile(1, height, width), 0, 1), LocalRoom(64, 9_700))]
    return [(_with_whole(_tile(1, height, 2), 0), LocalRoom(64, 12_232))]  # 18 planes of 13x13; more room was slower


def _has_small_planes(problem: LRNProblem, layout: DenseView) -> bool:
    is_light = problem.size <= 5 and problem.x.itemsize <= 4
    return _is_forward_within(problem) and is_light and max(layout.shape[1:3]) <= _SMALL_SIDE


def _is_tiny(layout: DenseView) -> bool:
    """Only square planes count, which keeps the kernels few."""
    return layout.shape[1] == layout.shape[2] <= _WHOLE_SIDE


def flat_tiles(problem: LRNProblem, layout: DenseView, traits: Traits) -> list[Tile]:
    """Packs that run on across the ends of odd rows. Their masks cost too much for wider windows than these."""
    x, width = problem.x, layout.shape[-1]
    is_suited = _is_forward_within(problem) and problem.size <= (5 if x.itemsize == 2 else 3)
    chunk = arguments.widest_chunk(x, problem.operands)
    if not (traits.is_gpu and is_suited and layout.name == "squares" and width % 2 and chunk >= 4):
        return []
    fitting = [lanes for lanes in (16, 8, 4) if lanes <= min(2 * chunk, width + 2 - problem.size)]
    return [_tile(chunk, 1, lanes)._replace(ragged=True) for lanes in fitting[:2]]


def paired_planes(problem: LRNProblem, layout: DenseView, traits: Traits) -> list[int]:
    """How many a work-item of `kernels/lrn_pairs.py` takes, if that suits the problem."""
    x, (_, channels, *_, plane) = problem.x, layout.shape
    is_suited = traits.is_gpu and layout.name == "planes" and not problem.is_backward and not problem.scale
    if not (is_suited and x.itemsize == 2 and plane % 2 and plane >= _PLANE_WORTH_PAIRS and x.size < SHORT_INDEX_LIMIT):
        return []
    if arguments.widest_chunk(x, problem.operands, x.size) == 1:  # a word would reach beyond the array
        return []
    return [rows for rows in (12, 8) if channels % rows == 0][:1] or [12] * (channels >= MANY_CHANNELS)


def _is_forward_within(problem: LRNProblem) -> bool:
    return problem.mode == "within" and not problem.is_backward


def _pixel_tile(problem: LRNProblem, layout: DenseView, chunk: int, counts: tuple[int, ...]) -> Tile:
    has_shortcut = layout.shape[-1] >= MANY_CHANNELS and _is_forward_within(problem)
    return _tile(chunk, *counts)._replace(shortcut=has_shortcut)


@functools.cache
def _tile(chunk: int, *counts: int) -> Tile:
    return Tile(tuple(map(Axis, counts)), math.gcd(chunk, counts[-1]))


def _planes(problem: LRNProblem, channels: int, chunk: int, wave: int) -> list[Tile]:
    is_16_bit = problem.x.itemsize == 2
    rows = channels if channels <= _FEW_CHANNELS else 8
    lanes = 2 if problem.x.itemsize == 8 else 4  # more float64 powers at once would not fit in RDNA's registers
    spread = Tile((Axis(rows), Axis(lanes, gap=wave)), ragged=True)
    if channels <= _FEW_CHANNELS:
        return [_tile(chunk, rows, chunk) if chunk > 1 else spread]
    if problem.is_backward:
        return [_tile(chunk, 8, min(chunk, 2))]
    if chunk == 1:
        return [_tile(1, 8, 1), _tile(1, 16, 1)._replace(ragged=True) if is_16_bit else spread]
    return [_tile(chunk, 2, chunk), _tile(chunk, 16 if is_16_bit else 8, 2)]


def _lines(problem: LRNProblem, channels: int, chunk: int, wave: int) -> list[Tile]:
    is_backward = problem.is_backward
    if channels <= _FEW_CHANNELS and (run := arguments.widest_chunk(problem.x, problem.operands)) > 1:
        runs = (run, 2) if problem.x.itemsize == run == 4 and not is_backward else (run,)
        return [Tile((Axis(n), Axis(channels)), n, contiguous=True) for n in runs]
    if channels > _FEW_CHANNELS and chunk >= min(4, 16 // problem.x.itemsize):
        return [_tile(chunk, 1, chunk), _tile(chunk, 1, 2 * chunk) if is_backward else _tile(chunk, 2, chunk)]
    lanes = channels if channels <= _FEW_CHANNELS else 4 if chunk == 2 else 3
    rows = 2 if is_backward or lanes == 4 else 4
    return [Tile((Axis(rows, gap=wave), Axis(lanes)), chunk)]


def _squares(problem: LRNProblem, chunk: int) -> list[tuple[int, ...]]:
    if problem.is_backward or (problem.x.itemsize == 8 and problem.size > 5):
        return [(2, min(chunk, 2))]
    return [(2, chunk), (4, chunk)] if chunk > 2 else [(4, 2), (7, 2)]


def _pixels(problem: LRNProblem, chunk: int) -> list[tuple[int, ...]]:
    pair = min(chunk, 2)
    if problem.is_backward:
        return [(1, 2, 1)]
    if problem.x.itemsize == 8:
        return [(2, 2, 1)]
    if problem.size > 5:
        return [(2, 2, pair)]
    if problem.x.itemsize == 2:
        return [(2, 4, 2)] if chunk > 1 else [(4, 4, 1)]
    return [(4, 4, 1), (4, 4, 2) if chunk > 1 else (6, 3, 1)]
