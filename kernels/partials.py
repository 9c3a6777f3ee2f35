"""The second step of a reduction: a group combines a set of partial results in float64, always in one order.

The partial results lie as an array of shape (outer, rows, sets, span), each with its fields side by side. Set
`(o, s)` has all of `[o, :, s, :]`, and `layout` is `(sets, span, rows * span)`.
"""

from typing import Any

from .lang.groups import group_number, group_sum, is_leader, members
from .lang.hints import Pack, Pointer, Scalars
from .lang.indexing import unravel
from .lang.memory import present, read, write
from .lang.packs import Static, converted, inlined
from .lang.shapes import filled
from .lang.tiles import Group
from .lines import ONE_ELEMENT
from .sums import added

_FLOAT64 = Static("float64")


@inlined
def as_pack(pointer: Pointer, number: float) -> Pack:
    """In float64, whatever `pointer` holds."""
    return converted(filled(ONE_ELEMENT, pointer, 0.0), _FLOAT64) + number


@inlined
def no_sum(pointer: Pointer) -> tuple[Pack, Pack]:
    """Where `added` starts."""
    return as_pack(pointer, 0.0), as_pack(pointer, 0.0)


def sharing(group: Group) -> Any:
    """A function that gives the first, stop and step of a work-item's entries in its set."""
    own, size = Static(group), group.size

    @inlined
    def entries(item: int, layout: Scalars) -> Scalars:
        member, stop = members(own, item)
        return member, layout[2] if member < stop else 0, size if stop - member == 1 else 1

    return entries


@inlined
def entry_at(number: int, entry: int, layout: Scalars) -> Any:
    """Where an entry of a set lies."""
    sets, span, entries = layout
    (outer, own), (row, within) = unravel(number, (sets,)), unravel(entry, (span,))
    return outer * entries * sets[0] + (row * sets[0] + own) * span[0] + within


def totals(group: Group) -> Any:
    """Sums two fields. With a weight, each `repeats` entries of a row belong to the next channel."""
    own, entries = Static(group), sharing(group)

    def body(
        item: int, partials: Pointer, weight: Pointer, first: Pointer, second: Pointer, layout: Scalars,
        repeats: Scalars, strides: Scalars, scale: float,
    ) -> None:  # fmt: skip
        number, (entry, stop, step) = group_number(own, item), entries(item, layout)
        firsts = seconds = no_sum(partials)
        while entry < stop:
            at, factor = entry_at(number, entry, layout), 1.0
            if present(weight):
                in_row = unravel(number, (layout[0],))[1] * layout[1][0] + unravel(entry, (layout[1],))[1]
                factor = read(weight, unravel(in_row, (repeats,))[0] * strides[0])
            firsts = added(firsts, factor * read(partials, 2 * at))
            seconds = added(seconds, factor * read(partials, 2 * at + 1))
            entry += step
        sums = group_sum(own, item, firsts[0]), group_sum(own, item, seconds[0])
        if is_leader(own, item):
            if present(first):
                write(first, number * strides[1], sums[0] * scale)
            if present(second):
                write(second, number * strides[2], sums[1] * scale)

    return body
