"""Runs a body on copies of its operands in a block's local memory.

An odd row puts the next one at another alignment, so a tile's accesses move one element each. Local memory is quick
at that, and some neighbouring rows are one run in memory, which a block copies 16 bytes at a time.

The body's work-items must be numbered by plane, then by band of rows, then along the band. A block takes either some
whole planes, or a section of one. The body does not change: its pointers are moved so that the usual offsets fit.
All indices here have 32 bits. Numba widens each result, so `short` narrows it again.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from .groups import group_number, members, shared_range
from .hardware import I64, GPUHardware, Value, hardware
from .hints import Scalars
from .indexing import short, unravel
from .launch import WIDEST_BYTES, Buffering, Memory
from .memory import load, load_flat, store, store_flat
from .packs import Pointer, Static, Typed, inlined, static
from .tiles import Axis, Group, Tile

_WORDS = WIDEST_BYTES // 4
_ONE_ELEMENT = Static(Tile((Axis(may_start_outside=True),)))


@intrinsic
def _buffer(typing_context: Any, pointer: Any, nbytes: Any, first: Any) -> Typed:
    """A pointer like `pointer`, whose offset `first` is the start of so many new bytes of local memory."""

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Value:
        start = builder.ptrtoint(hardware().local_memory(builder, ir.ArrayType(ir.IntType(8), static(nbytes))), I64)
        return builder.sub(start, builder.mul(arguments[2], I64(pointer.itemsize)))

    local = Pointer(pointer.storage, pointer.whole, True, pointer.rounds, is_local=True)
    return local(pointer, nbytes, types.int64), codegen


@intrinsic
def _as_words(typing_context: Any, pointer: Any, offset: Any) -> Typed:
    """The memory from `offset` on as int32, which is copied with no conversion."""

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Value:
        return builder.add(arguments[0], builder.mul(arguments[1], I64(pointer.itemsize)))

    return Pointer("int32", True, True, False, pointer.is_local)(pointer, types.int64), codegen


@intrinsic
def _wait_for_block(typing_context: Any) -> Typed:
    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Value:
        if isinstance(gpu := hardware(), GPUHardware):
            gpu.barrier(builder)
        return context.get_dummy_value()

    return types.none(), codegen


def _copier(block: int, nbytes: int, lanes: int) -> Any:
    """A function with which a block copies a run: its aligned middle in words, and its two ends by elements."""
    group, period = Static(Group(block)), block * _WORDS
    tile = Static(Tile((Axis(-(-nbytes // (block * WIDEST_BYTES))), Axis(_WORDS)), _WORDS))
    shift = lanes.bit_length() - 1

    @inlined
    def copy(item: int, source: Any, target: Any, start: int, stop: int) -> None:
        aligned = short((start + lanes - 1) & -lanes)
        middle_length, head = short(max(short(stop - aligned), short(0)) & -lanes), short(aligned - start)
        first, last = members(group, item)
        for member in range(first, last):
            middle = (short(member * _WORDS), short(period), short((middle_length >> shift) * _WORDS), 0)
            # The first members each take an element before the middle, and the next ones after it. The rest are past
            # `stop`, and do nothing.
            end = (0, ((short(start + member + (short(0) if short(member) < head else middle_length)), stop),))
            words, element = load_flat(tile, _as_words(source, aligned), middle), load(_ONE_ELEMENT, source, end)
            store_flat(tile, _as_words(target, aligned), middle, words)
            store(_ONE_ELEMENT, target, end, element)

    return copy


def _with_buffer(inner: Any, number: int, memory: Memory, buffering: Buffering) -> Any:
    """`inner`, with the operand of this number in local memory."""
    nbytes, is_read, following = buffering.capacities[number], number < buffering.inputs, number + 1
    lanes = WIDEST_BYTES // Pointer(*memory).itemsize
    copy, capacity = _copier(buffering.block, nbytes, lanes), Static(nbytes)

    @inlined
    def outer(item: int, part: Scalars, operands: Scalars, arguments: Scalars) -> None:
        (first_plane, last_plane, section, _, _), pointer = part, arguments[number]
        plane, advance, low, high = operands[number]
        start = short(first_plane * plane + max(short(section * advance + low), short(0)))
        stop = short(last_plane * plane + min(short(section * advance + high), plane))
        local = _buffer(pointer, capacity, start & -lanes)
        if is_read:
            copy(item, pointer, local, start, stop)
        inner(item, part, operands, arguments[:number] + (local,) + arguments[following:])  # noqa: RUF005 (for Numba)
        if not is_read:
            copy(item, local, pointer, start, stop)

    return outer


def in_local_memory(body: Any, pointers: tuple[Memory, ...], buffering: Buffering) -> Any:
    """The result takes the arguments as a tuple, with one more at the end from `pyhipdnn/_engines/buffering.py`.

    It holds the sections of a plane, the planes in all and in a block, the work-items in a plane and in a section,
    and for each operand where its sections lie.
    """
    group = Static(Group(buffering.block))

    @inlined
    def work(item: int, part: Scalars, operands: Scalars, arguments: Scalars) -> None:
        _, _, _, first_item, count = part
        first, stop, step = shared_range(group, item, count)
        turn = short(first)
        _wait_for_block()
        while turn < short(stop):
            body(short(first_item + turn), *arguments)
            turn = short(turn + step)
        _wait_for_block()

    wrapped = work
    for number, memory in reversed(list(enumerate(pointers))):
        if buffering.capacities[number]:
            wrapped = _with_buffer(wrapped, number, memory, buffering)

    def block_body(item: int, arguments: Scalars) -> None:
        sections, (planes, planes_each), (in_plane, in_section), operands = arguments[-1]
        batch, section = unravel(group_number(group, item), (sections,))
        first_plane, skipped = short(batch * planes_each), section * in_section
        last_plane = min(short(first_plane + planes_each), planes) - 1
        count = (last_plane - first_plane) * in_plane + min(short(in_plane - skipped), in_section)
        part = (first_plane, last_plane, section, first_plane * in_plane + skipped, count)
        wrapped(item, part, operands, arguments[:-1])

    return inlined(block_body)
