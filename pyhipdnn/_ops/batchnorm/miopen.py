"""MIOpen's batch norm."""

from pyhipdnn._core.activations import Activation
from pyhipdnn._engines.base import Candidate
from pyhipdnn._engines.vendor.base import Address, Packed, Vendor, blend
from pyhipdnn._engines.vendor.miopen import activation_mode
from pyhipdnn._engines.vendor.miopen_api import CONSTANTS


def require_layout(vendor: Vendor, packed: Packed) -> None:
    # Earlier releases need Composable Kernel for it, and tell only when the call runs if they were built without.
    if packed.last and not vendor.api.BatchNormForwardInferenceActivation:
        raise vendor.refuse("channels-last batch norm in this release")


def step(vendor: Vendor, packed: Packed, eps: float | None, activation: Activation | None) -> Candidate:
    require_layout(vendor, packed)
    data, vector = vendor.tensor(packed), vendor.tensor(Packed("float32", (1, packed.shape[1], 1, 1), packed.last))
    head = (CONSTANTS["miopenBNSpatial"], *blend(packed.dtype), data, Address(0), data, Address(1))
    tail: list[object] = [*map(Address, range(2, 6)), *([] if eps is None else [eps])]
    departures: tuple[str, ...] = () if eps is None else ("a negative variance gives a number, not NaN",)
    name = "BatchNormForwardInferenceActivation" if activation else "BatchNormalizationForwardInference"
    name += "InvVariance" if eps is None else ""
    if not (function := getattr(vendor.api, name)):
        raise vendor.refuse(f"miopen{name} in this release")
    if activation:
        if activation_mode(vendor, activation).name not in ("RELU", "CLIPPEDRELU", "CLAMP"):
            raise vendor.refuse(f"batch norm fused with {activation!r}")
        tail.append(vendor.activation(activation, "float32", backward=False).descriptor)
        departures += ("NaN may be lost",)
    vectors = [vector] * (4 if activation or eps is None else 1)
    return vendor.call(function, *head, *vectors, *tail, nbytes=3 * packed.nbytes, departures=departures)
