"""cuDNN's convolutions."""

import contextlib
from collections.abc import Iterator

from pyhipdnn._engines.base import Candidate
from pyhipdnn._engines.vendor.base import Vendor
from pyhipdnn._engines.vendor.library import VendorError
from pyhipdnn._ops.conv.cudnn_graph import ConvolutionGraph, best_seconds
from pyhipdnn._ops.conv.plain import Epilogue, PlainConvolution
from pyhipdnn.kernels.lang.launch import Kernel

expected_seconds = best_seconds
COMPARES_LAYOUTS = False
"""Its lists have no times, and each takes milliseconds to get, so a call takes the first method of one layout."""


def methods(vendor: Vendor, geometry: PlainConvolution) -> Iterator[Candidate]:
    return ConvolutionGraph(vendor, geometry).methods()


def fused_methods(vendor: Vendor, geometry: PlainConvolution, epilogue: Epilogue) -> Iterator[Candidate]:
    # Fused, a depthwise convolution is 4 to 20 times slower.
    if not geometry.is_depthwise and (not epilogue.activation or epilogue.activation.name == "relu"):
        with contextlib.suppress(VendorError):
            yield from ConvolutionGraph(vendor, geometry, epilogue).methods()


def kernels(vendor: Vendor, geometry: PlainConvolution) -> tuple[Kernel, ...]:
    return ()


def search(vendor: Vendor, geometry: PlainConvolution) -> None:
    """cuDNN has no search of its own."""
