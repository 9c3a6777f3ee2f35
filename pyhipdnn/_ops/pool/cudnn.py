"""cuDNN's pooling. Its departures were measured with cuDNN 9.19."""

from typing import Any

from pyhipdnn._engines.chain import Placed
from pyhipdnn._engines.vendor.base import Address, blend
from pyhipdnn._engines.vendor.cudnn_api import CONSTANTS
from pyhipdnn._engines.vendor.staging import Stage
from pyhipdnn._ops.pool.plain import PlainPooling

TAKES_CHANNELS_LAST = True
_MAXIMUM = ("-Inf counts as the lowest finite value, and the gradient of NaN and of -Inf is lost",)


def _mode(plain: PlainPooling) -> str:
    if plain.problem.reduction == "avg":
        return f"AVERAGE_COUNT_{'IN' if plain.problem.options.get('count_include_pad') else 'EX'}CLUDE_PADDING"
    return "MAX_DETERMINISTIC"


def steps(stage: Stage, plain: PlainPooling, result: Placed) -> None:
    vendor, problem, api, dtype = stage.vendor, plain.problem, stage.vendor.api, plain.image.dtype
    descriptor, is_maximum = vendor.library.descriptor("Pooling"), problem.reduction == "max"
    mode = CONSTANTS[f"POOLING_{_mode(plain)}"]
    api.SetPoolingNdDescriptor(descriptor, mode, CONSTANTS["PROPAGATE_NAN"], *plain.geometry)
    large, small, (one, zero) = vendor.tensor(plain.packed_image), vendor.tensor(plain.packed_pooled), blend(dtype)
    fields: dict[str, Any] = {"nbytes": 2 * problem.nbytes, "departures": _MAXIMUM if is_maximum else ()}
    forward = vendor.call(api.PoolingForward, descriptor, one, large, Address(0), zero, small, Address(1), **fields)
    if not problem.is_backward:
        return stage.add(forward, stage.input("x", plain.image), result)
    dy = stage.input("dy", plain.pooled)
    x, y = result, dy  # only a maximum's gradient reads these
    if is_maximum:
        stage.add(forward, x := stage.input("x", plain.image), y := stage.temporary(plain.pooled))
    arguments = (descriptor, one, small, Address(0), small, Address(1), large, Address(2), zero, large, Address(3))
    roundings = plain.overlaps * (plain.image.itemsize == 2)
    return stage.add(
        vendor.call(api.PoolingBackward, *arguments, **fields, extra_roundings=roundings), y, dy, x, result
    )
