"""Devices own memory, the current stream, loading and launching, and timing."""

import functools

from pyhipdnn._core import checks
from pyhipdnn._core.errors import NotSupportedError, Unavailable
from pyhipdnn._devices.base import Device, Run, Stream, Traits

__all__ = ["Device", "Run", "Stream", "Traits", "cpu", "find_device", "gpu", "required_device"]


@functools.cache
def cpu() -> Device:
    from pyhipdnn._devices.host import CPU

    return CPU()


@functools.cache
def gpu(index: int) -> Device:
    from pyhipdnn._devices.accelerator import GPU

    return GPU(index)


def find_device(name: str | None) -> Device:
    """The device called "cpu" or "gpu" (the current one), or with None the best one. Raises Unavailable."""
    if name is not None and checks.choice("device", name, ("cpu", "gpu")) == "cpu":
        return cpu()
    from pyhipdnn._devices.accelerator import current_index

    try:
        return gpu(current_index())
    except Unavailable:
        if name is None:
            return cpu()
        raise


def required_device(name: str | None) -> Device:
    """`find_device` for the public calls, whose error is NotSupportedError."""
    try:
        return find_device(name)
    except Unavailable as error:
        raise NotSupportedError(str(error)) from None
