"""Where MIOpen's training batch norm departs from our promises, as read from its kernels."""

from pyhipdnn._engines.vendor.base import Packed, Vendor
from pyhipdnn._ops.batchnorm.miopen import require_layout


def departures(vendor: Vendor, packed: Packed, *, is_backward: bool) -> tuple[str, ...]:
    require_layout(vendor, packed)
    return () if is_backward else ("its variance is E[x^2] - mean^2, which cancels when the mean dwarfs the spread",)
