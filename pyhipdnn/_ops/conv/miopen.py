"""MIOpen's convolutions. Where its fast 16-bit ones are not exact enough, float32 ones run on widened copies."""

import contextlib
import functools
from collections.abc import Sequence

from pyhipdnn._core.errors import Declined
from pyhipdnn._core.tensor import Tensor
from pyhipdnn._devices import Device
from pyhipdnn._engines.base import Candidate
from pyhipdnn._engines.chain import Chain, Slot
from pyhipdnn._engines.steps import best_copy
from pyhipdnn._engines.vendor.base import Vendor
from pyhipdnn._engines.vendor.library import Library
from pyhipdnn._ops.conv import miopen_times
from pyhipdnn._ops.conv.miopen_immediate import ImmediateConvolution
from pyhipdnn._ops.conv.plain import Epilogue, PlainConvolution
from pyhipdnn.kernels.lang.launch import Kernel

expected_seconds = miopen_times.best_seconds
COMPARES_LAYOUTS = True
"""Its lists are quick to get and have times, so a call gets all of them."""
_METHODS_IN_FLOAT32 = 2


@functools.cache
def _with_own_handles(library: Library) -> Library:
    """For deterministic work. A handle keeps each solution as it was first prepared, with atomic additions or not."""
    return type(library)()


def methods(vendor: Vendor, geometry: PlainConvolution) -> list[Candidate]:
    if geometry.deterministic:
        vendor = type(vendor)(_with_own_handles(vendor.library), vendor.device)
    found = ImmediateConvolution(vendor, geometry).methods()
    if any(method.departures for method in found):
        with contextlib.suppress(Declined):
            wide = ImmediateConvolution(vendor, in_float32(geometry)).methods(naive=False)
            usable = [method for method in wide if method.deterministic or not geometry.deterministic]
            found += [widened(method, geometry, vendor.device) for method in usable[:_METHODS_IN_FLOAT32]]
    return found


def kernels(vendor: Vendor, geometry: PlainConvolution) -> Sequence[Kernel]:
    return () if geometry.filters.dtype == "float32" else widened(vendor.call(None), geometry, vendor.device).kernels


def search(vendor: Vendor, geometry: PlainConvolution) -> None:
    # Both settings share one record in MIOpen's database, which a deterministic search would leave half empty.
    geometry = geometry._replace(deterministic=False)
    convolution = ImmediateConvolution(vendor, geometry)
    convolution.find()
    if any(method.departures for method in convolution.methods()):
        ImmediateConvolution(vendor, in_float32(geometry)).find()


def fused_methods(vendor: Vendor, geometry: PlainConvolution, epilogue: Epilogue) -> list[Candidate]:
    return []


def in_float32(geometry: PlainConvolution) -> PlainConvolution:
    x, w, y = (packed._replace(dtype="float32") for packed in (geometry.image, geometry.filters, geometry.response))
    return geometry._replace(image=x, filters=w, response=y)


def widened(method: Candidate, geometry: PlainConvolution, device: Device) -> Candidate:
    """Runs `method`, which takes float32, on copies of the 16-bit operands, and rounds its result once."""
    chain = Chain()
    narrow = [Tensor.dense(packed.dtype, (packed.size,)) for packed in geometry.operands]
    wide = [tensor.like(dtype="float32") for tensor in narrow]
    copies = [chain.temporary(tensor) for tensor in wide]
    for at in (0, 1):
        chain.add(best_copy(narrow[at], wide[at], device), Slot(at), copies[at])
    chain.add(method, *copies)
    chain.add(best_copy(wide[2], narrow[2], device), copies[2], Slot(2))
    return chain.finish(method.engine, f"float32-{method.name}")
