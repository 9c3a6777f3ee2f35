"""What the pooling kernels share: where a work-item's windows lie. `image` is the large array, `pooled` the small.

There are three ways through them. *Tiled* kernels slide small windows over a tile of rows and columns, with channels
in the lanes if they are last. *Whole-plane* kernels give each plane to a group of work-items. *Looping* kernels take
any window and any view.
"""

from typing import Any, NamedTuple

from .images import along, paired_places
from .lang.groups import group_number
from .lang.hints import Pack, Pointer, Scalars
from .lang.indexing import dot, short, unravel
from .lang.memory import load, load_flat, store, store_flat
from .lang.packs import Static, converted, inlined, integers, where
from .lang.shapes import crop, filled
from .lang.tiles import Axis, Group, SlidingWindow, Tile

Slides = tuple[SlidingWindow, ...]
"""One for each axis of a tile."""
NOWHERE = 2**31 - 1
"""A position beyond every plane."""
INT32 = Static("int32")


def sliding(axis: int, windows: Slides) -> Static:
    """For `windows`: the shifts along one axis. One axis after the other takes fewer operations than both at once."""
    return Static(tuple((w.size, w.step) if other == axis else (1, 1) for other, w in enumerate(windows)))


def covering(image: Tile, pooled: Tile, windows: Slides, fill: float) -> tuple[Static, Static]:
    """For `taken` and then `windows`: a layer for each tap, which has at each element the window with that tap there.

    The first puts each window at the element where it starts, with `fill` in between.
    """
    starts = []
    for n, axis, window in zip(image.shape, pooled.axes, windows, strict=True):
        numbers = {offset * window.step - window.before: index for index, offset in enumerate(axis.offsets)}
        starts.append([numbers.get(start) for start in range(1 - window.size, n)])
    return Static((starts, fill)), Static(tuple((window.size, 1) for window in windows))


def tile_places(rows: int, columns: int, image: Tile, windows: Slides) -> Any:
    """For work-items that lie so many windows apart: a function that gives one's places in both arrays.

    Along an axis with elements `inside`, the last tile moves back and repeats some of its neighbour's work.
    """
    in_both = paired_places((windows[0].step, windows[1].step), (1, 1), image)
    moves_up, moves_left = (axis.inside > 0 for axis in image.axes[:2])

    @inlined
    def places(item: int, grid: Scalars) -> Any:
        at, (last_row, last_column) = unravel(item, grid[0]), grid[4]
        row = min(short(at[1] * rows), last_row) if moves_up else at[1] * rows
        column = min(short(at[2] * columns), last_column) if moves_left else at[2] * columns
        return in_both((at[0], row, column, at[-1]), grid[1], grid[2])

    return places


class PlaneReader(NamedTuple):
    """A group's way through its part of a plane, a tile at a time. Positions count from the start of that part."""

    part: Any
    """`(item, grid)` gives the part: its offset, length and first channel, its result's place, and its position."""
    first: Any
    """`(part, member)` gives the position of a member's first tile. The next lies `period` further."""
    period: int
    read: Any
    """`(x, part, position, grid)` gives a tile's values, their offsets, and the position in the plane that those count
    from. Outside the part it has the fill."""
    row: Static
    result: Static


def plane_reader(shape: Tile, group: Group, is_last: bool, unit_of_starts: int) -> PlaneReader:
    """The rows of a tile are pixels if channels are last, and else runs of one plane.

    Odd sizes keep their loads wide by starting a little early, at a multiple of `unit_of_starts` pixels.
    """
    if is_last and unit_of_starts > 1:
        return _folded_reader(shape, group, unit_of_starts)
    (rows, lanes), own, fill, is_skewed = shape.shape, Static(group), shape.fill, unit_of_starts > 1
    unit = 1 if is_last else lanes
    between_rows = unit * group.size
    row = shape._replace(axes=(Axis(lanes, may_start_outside=True),))
    tile = Static(shape._replace(axes=(Axis(rows, gap=group.size), row.axes[0])) if is_last else shape)
    offsets = Static([[n * between_rows + lane for lane in range(unit)] for n in range(rows)])
    early_offsets = Static([offsets.value[0], *[[NOWHERE] * unit] * (rows - 1)])  # only the first row can start early
    are_whole = Static([[int(n < shape.whole_rows)] for n in range(rows)])

    @inlined
    def part(item: int, grid: Scalars) -> Scalars:
        counts, plane, length, channels, _ = grid
        outer, number, column = unravel(group_number(own, item), counts)
        result = ((outer * counts[0][0] + number) * channels, ((column * lanes, channels),))
        position = number * length
        return (outer * plane + position) * channels, min(length, plane - position), column * lanes, result, position

    @inlined
    def first(part: Scalars, member: int) -> Any:
        return member * unit - (part[0] & (lanes - 1) if is_skewed else 0)

    @inlined
    def read(x: Pointer, part: Scalars, position: int, grid: Scalars) -> tuple[Pack, Pack, int]:
        (start, length, channel, _, origin), channels, size = part, grid[3], grid[4]
        if is_last:
            values = load(tile, x, (start, ((position, length, channels), (channel, channels))))
        elif is_skewed:
            end = min((start + length + lanes - 1) & -lanes, size)
            values = load_flat(tile, x, (start + position, between_rows, end))
            is_before_end = (integers(offsets) < length - position) | (integers(are_whole) > 0)
            values = where((integers(early_offsets) >= -position) & is_before_end, values, fill)
        else:
            values = load_flat(tile, x, (start + position, between_rows, start + length))
        return values, integers(offsets), origin + position

    return PlaneReader(part, first, rows * between_rows, read, Static(row), Static(row if is_last else Tile((Axis(),))))


def _folded_reader(shape: Tile, group: Group, pixels: int) -> PlaneReader:
    """For channels that do not fill the lanes. A row is so many `pixels`, a multiple of the lanes, and so always does.

    Each of those pixels gets a result of its own. Parts have whole rows, and `first` and `period` count rows.
    """
    (rows, lanes), own, fill = shape.shape, Static(group), shape.fill
    row = shape._replace(axes=(Axis(lanes, may_start_outside=True),), ragged=False)
    tile, pixel_bits, span = Static(shape), pixels.bit_length() - 1, ((rows - 1) * group.size + 1) * pixels
    offsets, numbers = Static([[n * group.size * pixels] for n in range(rows)]), Static(list(range(lanes)))

    @inlined
    def part(item: int, grid: Scalars) -> Scalars:
        counts, plane, length, channels, _ = grid
        outer, number, column = unravel(group_number(own, item), counts)
        width, skew = pixels * channels, outer * plane & (pixels - 1)
        result = ((outer * counts[0][0] + number) * width, ((column * lanes, width),))
        position, pixel_count = number * length, min(length, plane - number * length)
        row_count = (skew + pixel_count + pixels - 1) >> pixel_bits if column * lanes < width else 0
        start = (outer * plane + position - skew) * channels
        return start, row_count, column * lanes, result, position, skew, pixel_count

    @inlined
    def first(part: Scalars, member: int) -> Any:
        return member

    @inlined
    def read(x: Pointer, part: Scalars, position: int, grid: Scalars) -> tuple[Pack, Pack, Pack]:
        (start, row_count, element, _, origin, skew, pixel_count), channels, size = part, grid[3], grid[4]
        width, pixel = short(pixels * channels), short(position * pixels - skew)
        base, in_tile = start + position * width, short(min(short(row_count - position), short(rows * group.size)))
        end = short(min(in_tile * width, size - base))
        values = load_flat(tile, x, (short(element), short(group.size * width), end, base))
        firsts = converted((integers(numbers) + element + 0.5) / channels, INT32) + pixel
        if pixel < 0 or short(pixel + span) > short(pixel_count):
            values = where((integers(offsets) >= -firsts) & (integers(offsets) < pixel_count - firsts), values, fill)
        return values, integers(offsets), firsts + origin

    return PlaneReader(part, first, rows * group.size, read, Static(row), Static(row))


class PlaneWriter(NamedTuple):
    """For a gradient that gives each element of a plane something of that plane's one value."""

    of_planes: Any
    """`(pooled, item, grid)` gives the values of the planes that the work-item's tile lies in."""
    spread: Any
    """`(values, item, grid)` gives each element of the tile its own plane's."""
    scattered: Any
    """`(values, positions, item, grid)` gives each plane's value at its position, if it has that, and else zeros."""
    write: Any
    """`(image, item, grid, pack)` stores the tile."""


def plane_writer(shape: Tile, is_last: bool) -> PlaneWriter:
    return _writer_of_pixels(shape) if is_last else _writer_of_runs(shape)


@inlined
def _shifted(positions: Pack, starts: Any, plane: int) -> Pack:
    """In 32 bits, and -1 for those that a plane does not have."""
    return where((positions >= 0) & (positions < plane), converted(positions, INT32) + starts, -1)


def _writer_of_pixels(shape: Tile) -> PlaneWriter:
    (rows, lanes), tile, row = shape.shape, Static(shape), Static(shape._replace(axes=shape.axes[1:]))
    offsets = along(0, shape, range(rows))

    @inlined
    def of_planes(pooled: Pointer, item: int, grid: Scalars) -> Pack:
        (outer, _, column), channels = unravel(item, grid[0]), grid[2]
        return load(row, pooled, (outer * channels, ((column * lanes, channels),)))

    @inlined
    def spread(values: Pack, item: int, grid: Scalars) -> Pack:
        return values

    @inlined
    def scattered(values: Pack, positions: Pack, item: int, grid: Scalars) -> Pack:
        return where(_shifted(positions, -unravel(item, grid[0])[1] * rows, grid[1]) == integers(offsets), values, 0.0)

    @inlined
    def write(image: Pointer, item: int, grid: Scalars, pack: Pack) -> None:
        (outer, band, column), plane, channels = unravel(item, grid[0]), grid[1], grid[2]
        place = (outer * plane * channels, ((band * rows, plane, channels), (column * lanes, channels)))
        store(tile, image, place, pack + filled(tile, image, -0.0))

    return PlaneWriter(of_planes, spread, scattered, write)


def _writer_of_runs(shape: Tile) -> PlaneWriter:
    """A run of lanes is no longer than a plane, and so lies in at most two."""
    lanes, tile, pair = shape.size, Static(shape), Static(Tile((Axis(2, may_start_outside=True),)))
    offsets, numbers = along(1, shape, range(lanes)), Static([0, 1])
    own, following = Static([(0, 1)]), Static([(1, 0)])

    @inlined
    def of_planes(pooled: Pointer, item: int, grid: Scalars) -> Pack:
        return load(pair, pooled, (0, ((unravel(item * lanes, grid[0])[0], grid[2]),)))

    @inlined
    def spread(values: Pack, item: int, grid: Scalars) -> Pack:
        is_own = integers(offsets) < grid[1] - unravel(item * lanes, grid[0])[1]
        return where(is_own, crop(values, own), crop(values, following))

    @inlined
    def scattered(values: Pack, positions: Pack, item: int, grid: Scalars) -> Pack:
        places = _shifted(positions, integers(numbers) * grid[1] - unravel(item * lanes, grid[0])[1], grid[1])
        in_following = where(crop(places, following) == integers(offsets), crop(values, following), 0.0)
        return where(crop(places, own) == integers(offsets), crop(values, own), in_following)

    @inlined
    def write(image: Pointer, item: int, grid: Scalars, pack: Pack) -> None:
        rest = short(min(grid[1] * grid[2] - item * lanes, lanes))
        store_flat(tile, image, (short(0), short(0), rest, item * lanes), pack)

    return PlaneWriter(of_planes, spread, scattered, write)


# The looping kernels get each of three spatial axes as
# (extent, windows, advance, parts, span, dilation, before, low, high), of which three are Divisors.
# Window n reaches from floor(n * advance / parts) - before up to ceil((n * advance + span) / parts) - before.
# An average counts the taps between low and high.


@inlined
def _quotient(dividend: int, divisor: Scalars) -> Any:
    return unravel(dividend, (divisor,))[0]


@inlined
def _rounded_up(dividend: int, divisor: Scalars) -> Any:
    return _quotient(max(dividend, 0) + divisor[0] - 1, divisor)


@inlined
def taps_between(window: int, axis: Scalars, low: int, high: int) -> Scalars:
    """The position of a window's first tap that lies between `low` and `high`, and how many do."""
    _, _, advance, parts, span, dilation, before, _, _ = axis
    start = _quotient(window * advance[0], parts) - before
    stop = min(_rounded_up(window * advance[0] + span, parts) - before, high)
    skipped = _rounded_up(low - start, dilation)
    return start + skipped * dilation[0], _rounded_up(stop - start, dilation) - skipped


@inlined
def windows_around(position: int, axis: Scalars) -> Scalars:
    """The range of the windows that reach over a position. With dilation, some may step across it."""
    _, windows, advance, parts, span, _, before, _, _ = axis
    scaled = (position + before) * parts[0]
    return _rounded_up(scaled - span + 1, advance), min(_rounded_up(scaled + parts[0], advance), windows)


@inlined
def has_tap(window: int, position: int, axis: Scalars) -> Any:
    """For one of `windows_around`."""
    _, _, advance, parts, _, dilation, before, _, _ = axis
    return dilation[0] == 1 or unravel(position + before - _quotient(window * advance[0], parts), (dilation,))[1] == 0


@inlined
def place_of(at: Scalars, view: Scalars, channels: int) -> Scalars:
    """Of the channels from (image, channel, depth, row, column) on."""
    return dot(at, view), ((0, channels - at[1]),)


def coordinates(lanes: int, is_last: bool) -> Any:
    """A function that gives a work-item's (image, channel, depth, row, column)."""

    @inlined
    def find(item: int, counts: Scalars) -> Scalars:
        n, a, b, c, d = unravel(item, counts)
        return (n, d * lanes, a, b, c) if is_last else (n, a, b, c, d)

    return find
