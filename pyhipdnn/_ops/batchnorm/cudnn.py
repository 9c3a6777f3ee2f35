"""cuDNN's batch norm."""

from pyhipdnn._core.activations import Activation
from pyhipdnn._engines.base import Candidate
from pyhipdnn._engines.vendor.base import Address, Packed, Vendor, blend
from pyhipdnn._engines.vendor.cudnn_api import CONSTANTS


def step(vendor: Vendor, packed: Packed, eps: float | None, activation: Activation | None) -> Candidate:
    if eps is None or activation:
        raise vendor.refuse("batch norm with inv_std or a fused activation")
    if packed.last:  # it folds the mean into the bias, and so loses the digits of results near 0
        raise vendor.refuse("channels-last batch norm that is exact enough")
    parameters = Packed("float64" if packed.dtype == "float64" else "float32", (1, packed.shape[1], 1, 1))
    data = vendor.tensor(packed)
    return vendor.call(
        vendor.api.BatchNormalizationForwardInference,
        *(CONSTANTS["BATCHNORM_SPATIAL"], *blend(packed.dtype), data, Address(0), data, Address(1)),
        *(vendor.tensor(parameters), *map(Address, range(2, 6)), eps),
        nbytes=4 * packed.nbytes,
    )
