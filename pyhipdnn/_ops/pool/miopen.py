"""MIOpen's pooling. Its departures are read from its kernels."""

import ctypes
from typing import Any

from pyhipdnn._core.tensor import Tensor
from pyhipdnn._engines.chain import Placed
from pyhipdnn._engines.vendor.base import Address, blend
from pyhipdnn._engines.vendor.library import result as answer_of
from pyhipdnn._engines.vendor.miopen_api import CONSTANTS
from pyhipdnn._engines.vendor.staging import Stage
from pyhipdnn._ops.pool.plain import PlainPooling

TAKES_CHANNELS_LAST = False
"""It would transpose through a workspace whose size it gets wrong."""
_MAXIMUM = ("NaN is lost, and -Inf counts as the lowest finite value",)


def _mode(plain: PlainPooling) -> str:
    if plain.problem.reduction == "avg":
        return "AverageInclusive" if plain.problem.options.get("count_include_pad") else "Average"
    return "Max"


def steps(stage: Stage, plain: PlainPooling, result: Placed) -> None:
    vendor, problem, api, dtype = stage.vendor, plain.problem, stage.vendor.api, plain.image.dtype
    vendor.require_dtype(dtype, "pooling", ["bfloat16"])
    descriptor, is_maximum = vendor.library.descriptor("Pooling"), problem.reduction == "max"
    api.SetNdPoolingDescriptor(descriptor, CONSTANTS[f"miopenPooling{_mode(plain)}"], *plain.geometry)
    # Setting the descriptor resets these two. The default, 8 bits within a window, is for small 2-D windows alone.
    api.SetPoolingIndexType(descriptor, CONSTANTS["miopenIndexUint32"])
    api.SetPoolingWorkSpaceIndexMode(descriptor, CONSTANTS["miopenPoolingWorkspaceIndexImage"])
    large, small, (one, zero) = vendor.tensor(plain.packed_image), vendor.tensor(plain.packed_pooled), blend(dtype)
    fields: dict[str, Any] = {"nbytes": 3 * problem.nbytes, "departures": _MAXIMUM if is_maximum else ()}

    def forward(y: Placed, indices: Placed | None, size: int) -> None:
        arguments = (descriptor, one, large, Address(0), zero, small, Address(1), bool(indices), Address(2), size)
        stage.add(vendor.call(api.PoolingForward, *arguments, **fields), stage.input("x", plain.image), y, indices)

    if not problem.is_backward:
        return forward(result, None, 0)
    indices = None
    if is_maximum:
        size = answer_of(ctypes.c_size_t, api.PoolingGetWorkSpaceSizeV2, descriptor, small)
        indices = stage.temporary(Tensor.dense("float32", (-(-size // 4),)))
        forward(stage.temporary(plain.pooled), indices, size)
    # It reads neither y nor x, so dy and dx stand in for them. In float16 it may add up in float16.
    arguments = (descriptor, one, *(small, Address(0)) * 2, large, Address(1), zero, large, Address(1), Address(2))
    step = vendor.call(api.PoolingBackward, *arguments, **fields, extra_roundings=plain.overlaps * (dtype == "float16"))
    return stage.add(step, stage.input("dy", plain.pooled), result, indices)
