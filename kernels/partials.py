"""The second step of a reduction: a group combines a set of partial results in float64, always in one order.

Each kind of partial result is an array of shape (outer, rows, sets, span). Set `(o, s)` has all of `[o, :, s, :]`, and
`layout` is `(sets, span, rows * span, outer * sets)`.
"""

from typing import Any

from .lang.groups import group_number, group_sum, is_leader, shared_range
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


@inlined
def share_of(group: Any, item: int, layout: Scalars) -> Scalars:
    """A work-item's set, whether it writes that set's result, and the first, stop and step of its entries."""
    number = group_number(group, item)
    exists = number < layout[3]
    return number, exists and is_leader(group, item), shared_range(group, item, layout[2] if exists else 0)


@inlined
def entry_at(number: int, entry: int, layout: Scalars) -> Any:
    """Where an entry of a set lies."""
    sets, span, entries, _ = layout
    (outer, own), (row, within) = unravel(number, (sets,)), unravel(entry, (span,))
    return outer * entries * sets[0] + (row * sets[0] + own) * span[0] + within


def totals(group: Group) -> Any:
    """Sums one or two arrays. With a weight, each `repeats` entries of a row belong to the next channel."""
    own = Static(group)

    def body(
        item: int, firsts: Pointer, seconds: Pointer, weight: Pointer, first: Pointer, second: Pointer,
        layout: Scalars, repeats: Scalars, strides: Scalars,
    ) -> None:  # fmt: skip
        number, writes, (entry, stop, step) = share_of(own, item, layout)
        one = other = no_sum(firsts)
        while entry < stop:
            at, factor = entry_at(number, entry, layout), 1.0
            if present(weight):
                in_row = unravel(number, (layout[0],))[1] * layout[1][0] + unravel(entry, (layout[1],))[1]
                factor = read(weight, unravel(in_row, (repeats,))[0] * strides[0])
            if present(first):
                one = added(one, factor * read(firsts, at))
            if present(second):
                other = added(other, factor * read(seconds, at))
            entry += step
        sums = group_sum(own, item, (one[0], other[0]))
        if writes and present(first):
            write(first, number * strides[1], sums[0])
        if writes and present(second):
            write(second, number * strides[2], sums[1])

    return body
