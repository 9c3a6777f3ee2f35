"""Order between the streams of the libraries that meet in one call. The host never waits."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from pyhipdnn._arrays.base import ArrayLibrary, is_capturing
from pyhipdnn._arrays.libraries import LIBRARIES
from pyhipdnn._devices import Device, Stream


@contextlib.contextmanager
def in_order(device: Device, stream: Stream, read: Sequence[Any], written: Sequence[Any]) -> Iterator[None]:
    """Work queued inside on `stream` is, to each array's library, as if it had been queued on that library's own.

    `device` must be current, and `find_library` must have seen each array that is not None.
    """
    owned: dict[ArrayLibrary, tuple[list[Any], list[Any]]] = {}
    for role, arrays in enumerate((read, written)):
        for array in arrays:
            if array is not None:
                owned.setdefault(LIBRARIES[type(array)], ([], []))[role].append(array)
    others = {theirs.ptr for library in owned if (theirs := library.stream(device))} - {stream.ptr}
    if others and is_capturing(stream):  # nothing runs now, and a graph cannot wait for work outside it
        others.clear()
    for other in others:
        _follow(stream.ptr, other)
    try:
        yield
    finally:
        # This also keeps their allocators from reusing an input that the work has yet to read.
        for other in others:
            _follow(other, stream.ptr)
        for library, roles in owned.items():
            library.queued(device, *roles)


def _follow(follower: int, leader: int) -> None:
    from cupy.cuda import Event, runtime

    event = Event(disable_timing=True)
    runtime.eventRecord(event.ptr, leader)
    runtime.streamWaitEvent(follower, event.ptr)
