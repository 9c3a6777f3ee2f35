"""Where cuDNN's training batch norm departs from our promises, as measured with cuDNN 9.19."""

from pyhipdnn._engines.vendor.base import Packed, Vendor


def departures(vendor: Vendor, packed: Packed, *, is_backward: bool) -> tuple[str, ...]:
    return "it loses digits when the mean dwarfs the spread", "Inf and NaN can stand for each other"
