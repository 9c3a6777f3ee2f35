"""Receives the launches that reach the HIP stand-in."""

import ctypes
import traceback
from typing import NamedTuple

from amd_code import metadata

_LAUNCH_FAILURE = 719


class Dispatch(NamedTuple):
    image: bytes
    grid: tuple[int, int, int]
    block: tuple[int, int, int]
    shared_bytes: int
    device: int
    stream: int
    arguments: bytes
    """The argument segment, filled as HIP fills it: by the code object's offsets and sizes."""


_Hook = ctypes.CFUNCTYPE(
    ctypes.c_int,
    *(ctypes.c_void_p, ctypes.c_size_t, ctypes.POINTER(ctypes.c_uint), ctypes.c_int, ctypes.c_size_t),
    ctypes.POINTER(ctypes.c_void_p),
)


class StandIn:
    """Calls `receive` with a Dispatch for each launch, for as long as this object lives."""

    def __init__(self, receive):
        def hook(address, size, dimensions, device, stream, pointers):
            try:
                self.before_reading()
                image = ctypes.string_at(address, size)
                described = metadata(image)
                segment = bytearray(described[".kernarg_segment_size"])
                for index, argument in enumerate(described[".args"]):
                    start, size = argument[".offset"], argument[".size"]
                    segment[start : start + size] = ctypes.string_at(pointers[index], size)
                grid, block = tuple(dimensions[:3]), tuple(dimensions[3:6])
                receive(Dispatch(image, grid, block, dimensions[6], device, stream, bytes(segment)))
            except Exception:
                traceback.print_exc()
                return _LAUNCH_FAILURE
            return 0

        self._library, self._hook = ctypes.CDLL("libamdhip64.so.7"), _Hook(hook)
        ctypes.c_void_p.in_dll(self._library, "stand_in_launch").value = ctypes.cast(self._hook, ctypes.c_void_p).value

    def before_reading(self):
        """Replace it to act at the moment when the driver has been called but has not read the arguments."""

    @property
    def waits(self):
        """How often the host has waited for the device."""
        return ctypes.c_int.in_dll(self._library, "stand_in_waits").value

    def capture(self, number):
        """Puts every stream into a capture, in which memory can be had only in the relaxed mode. 0 ends it."""
        ctypes.c_int.in_dll(self._library, "stand_in_capture").value = number

    @property
    def is_capturing(self):
        return bool(ctypes.c_int.in_dll(self._library, "stand_in_capture").value)

    def allow_graphs(self, launch):
        """Until then no capture can be begun. `launch` is called for each launch of a graph."""
        self._graph_hook = ctypes.CFUNCTYPE(None)(launch)
        address = ctypes.cast(self._graph_hook, ctypes.c_void_p).value
        ctypes.c_void_p.in_dll(self._library, "stand_in_graph_launch").value = address
