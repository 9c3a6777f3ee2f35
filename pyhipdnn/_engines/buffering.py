"""Launches whose blocks work in local memory; see `kernels/lang/buffering.py`."""

from collections.abc import Sequence
from typing import NamedTuple

from pyhipdnn._core.tensor import Tensor
from pyhipdnn._devices import Device
from pyhipdnn._engines.base import Candidate
from pyhipdnn._engines.offers import Work, offer
from pyhipdnn.kernels.lang.launch import SHORT_INDEX_LIMIT, WIDEST_BYTES, Buffering, Divisor, Launch
from pyhipdnn.kernels.lang.tiles import Axis

_COPY_OPERATIONS, _DEPENDENT_SHARE = 110, 0.8
SCATTERED_STORES = 1.4
"""What the bytes of a rival count for, if each of its stores fills only a part of what the cache writes at once."""


class OperandRows(NamedTuple):
    """How the tiles go down the planes of one dense operand. By default a plane is one band, and so stays whole."""

    tensor: Tensor
    height: int = 1
    step: int = 1
    """The rows from one band of tiles to the next."""
    rows: Axis = Axis()
    """Those that a tile touches."""
    weight: int = 1
    """The elements for each tile, without its halo. Operands divide the local memory by these."""


class LocalRoom(NamedTuple):
    block: int
    nbytes: int
    """A unit of AMD's has 64 KB, which several blocks should share."""


USUAL_ROOM = LocalRoom(128, 14 << 10)


class Banding(NamedTuple):
    """A launch's work-items go by plane, and then by band."""

    planes: int
    bands: int
    operands: Sequence[OperandRows | None]
    """None for each pointer that stays as it is."""
    inputs: int


def buffered(
    name: str, launch: Launch, work: Work, banding: Banding, room: LocalRoom, device: Device
) -> list[Candidate]:
    """The candidate, or none if not even one band fits."""
    planes, bands, operands, inputs = banding
    if launch.kernel.index_dtype != "int32" or not all(map(_is_suited, filter(None, operands))):
        return []
    weights = [operand.weight * operand.tensor.itemsize if operand else 0 for operand in operands]
    capacities = [room.nbytes * weight // sum(weights) // WIDEST_BYTES * WIDEST_BYTES for weight in weights]
    planes_each, most_bands = planes, bands
    for (tensor, height, step, rows, _), capacity in zip(filter(None, operands), filter(None, capacities), strict=True):
        # A run starts anywhere in its first 16 bytes.
        fitting = (capacity - WIDEST_BYTES) // (tensor.nbytes // (planes * height))
        planes_each = min(planes_each, max(fitting // height, 1))
        if fitting < height:
            most_bands = min(most_bands, (fitting - rows.length) // step + 1)
    if most_bands < 1:
        return []
    sections, in_plane = -(-bands // most_bands), launch.items // planes
    bands_each = -(-bands // sections)
    in_section, runs = bands_each * in_plane // bands, tuple([_run(each, planes, bands_each) for each in operands])
    layout = (Divisor(sections), (planes, planes_each), (in_plane, in_section), runs)
    items, turns = -(-planes // planes_each) * sections * room.block, -(-planes_each * in_section // room.block)
    # Local memory has short addresses, and so cheaper accesses.
    moves = work.other_operations * turns / 2 + _COPY_OPERATIONS * sum(map(bool, operands))
    work = Work(work.nbytes, WIDEST_BYTES, work.lane_operations * turns, moves, work.registers, _DEPENDENT_SHARE)
    launch = launch.with_buffering(Buffering(room.block, tuple(capacities), inputs), layout, items)
    return [offer(f"{name}-buffered", launch, work, device)]


def _is_suited(operand: OperandRows) -> bool:
    return operand.tensor.alignment >= WIDEST_BYTES and operand.tensor.size < SHORT_INDEX_LIMIT


def _run(operand: OperandRows | None, planes: int, bands: int) -> tuple[int, ...]:
    """In elements: a plane, the distance between sections of so many bands, and where the first starts and stops."""
    if not operand:
        return 0, 0, 0, 0
    tensor, height, step, rows, _ = operand
    counts = height, bands * step, -rows.before, (bands - 1) * step + rows.elements + rows.after
    return tuple([count * (tensor.size // (planes * height)) for count in counts])
