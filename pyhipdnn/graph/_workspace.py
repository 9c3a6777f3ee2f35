"""Shares one workspace among temporaries that are never needed at the same time."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from pyhipdnn._core.tensor import Tensor
from pyhipdnn._engines.chain import padded
from pyhipdnn.graph._views import Buffer, Step

_LONGEST_SHARED_LIFE, _PERIOD = 512, 16
"""In steps. What lives longer has bytes of its own, and the others are filed by periods. So planning stays linear."""


@dataclass(eq=False)
class Room:
    """Bytes that are needed from one step to another."""

    nbytes: int
    first: int
    last: int
    offset: int = 0


class Workspace:
    """`scratch` has the bytes that each step needs while it runs."""

    def __init__(self, steps: Sequence[Step], scratch: Sequence[int] = ()) -> None:
        of_buffers = _rooms(steps)
        of_steps = [Room(padded(nbytes), index, index) for index, nbytes in enumerate(scratch)]
        self.size = _place([room for room in (*dict.fromkeys(of_buffers.values()), *of_steps) if room.nbytes])
        self.offsets = {buffer: room.offset for buffer, room in of_buffers.items()}
        self.scratch_offsets = [room.offset for room in of_steps]

    @property
    def as_tensor(self) -> Tensor:
        return Tensor.dense("float32", (self.size // 4,))


def _rooms(steps: Sequence[Step]) -> dict[Buffer, Room]:
    """A result replaces an input that its step reads last, where the problem allows that."""
    last_use = {view.buffer: index for index, step in enumerate(steps) for view in step.views.values()}
    found: dict[Buffer, Room] = {}
    for index, step in enumerate(steps):
        used = dict.fromkeys(view.buffer for view in step.views.values() if view.buffer.is_temporary)
        dying = [b for b in used if last_use[b] == index and b in found and b not in step.written]
        for result in [buffer for buffer in used if buffer not in found]:  # or an empty one that no step wrote
            replaced = next((buffer for buffer in dying if step.may_overwrite(buffer, result)), None)
            room = found[result] = found[replaced] if replaced else Room(0, index, index)
            room.nbytes, room.last = max(room.nbytes, padded(result.tensor.nbytes)), last_use[result]
    return found


def _place(rooms: list[Room]) -> int:
    """Returns the bytes of all. The largest choose first, each the lowest place that is free for its whole life."""
    start, placed = 0, defaultdict[int, list[Room]](list)
    for room in (room for room in rooms if room.last - room.first > _LONGEST_SHARED_LIFE):
        room.offset, start = start, start + room.nbytes
    shared = (room for room in rooms if room.last - room.first <= _LONGEST_SHARED_LIFE)
    for room in sorted(shared, key=lambda room: -room.nbytes):
        room.offset, periods = start, range(room.first // _PERIOD, room.last // _PERIOD + 1)
        near = {other for period in periods for other in placed[period]}
        for offset, nbytes in sorted(
            (o.offset, o.nbytes) for o in near if o.first <= room.last and room.first <= o.last
        ):
            if offset - room.offset >= room.nbytes:
                break
            room.offset = max(room.offset, offset + nbytes)
        for period in periods:
            placed[period].append(room)
    return max((room.offset + room.nbytes for room in rooms), default=0)
