"""How exact one of cuDNN's engines is: its notes, corrected by what release 9.19 was seen to do."""

from typing import Any, NamedTuple

from pyhipdnn._core.errors import Declined
from pyhipdnn._engines.vendor.cudnn_api import CONSTANTS
from pyhipdnn._ops.conv.plain import Epilogue, PlainConvolution

_LOSE_MINUS_INFINITY = {("forward", 47), ("fused", 32)}
_SPREAD_NAN = {("data", 43), ("weight", 61)}
_INEXACT_IN_16_BITS = {("data", 2), ("weight", 47), ("weight", 61)}
_MAY_SPLIT_SUMS = {("forward", 58), ("data", 63), ("weight", 62)}
"""Matrix products for 1x1 filters. With a workspace they may split a sum, and store its parts in 16 bits."""
_FIRST_LAYER = {("forward", 63), ("fused", 48)}
"""For a 7x7 filter on a picture. Noted as reducing in low precision, but within the bound, and twice as fast."""
_WINOGRAD = {("weight", 17)}
"""It has no such note. With 5x5 filters it misses even the bound for transforms."""


class EngineNotes(NamedTuple):
    geometry: PlainConvolution
    epilogue: Epilogue | None
    number: int
    notes: list[int]

    def noted(self, *names: str) -> bool:
        return any(CONSTANTS[f"NUMERICAL_NOTE_{name}"] in self.notes for name in names)

    @property
    def engine(self) -> tuple[str, int]:
        """cuDNN numbers the engines of each operation apart."""
        return "fused" if self.epilogue else self.geometry.direction, self.number

    def among(self, engines: set[tuple[str, int]]) -> bool:
        return self.engine in engines

    @property
    def is_first_layer(self) -> bool:
        channels, *taps = self.geometry.filters.shape[1:]
        return self.among(_FIRST_LAYER) and channels <= 4 and taps == [7, 7]

    @property
    def is_transform(self) -> bool:
        return self.noted("FFT", "WINOGRAD") or self.among(_WINOGRAD)

    def fields(self, workspace_size: int = 0) -> dict[str, Any]:
        """The fields of a candidate that say how exact it is. Raises Declined if the call needs more."""
        geometry, filters = self.geometry, self.geometry.filters
        is_narrow = filters.dtype in ("float16", "bfloat16")
        if (
            self.noted("DOWN_CONVERT_INPUTS")
            or (self.noted("REDUCED_PRECISION_REDUCTION") and not self.is_first_layer)
            or (self.noted("TENSOR_CORE") and filters.dtype == "float32" and not geometry.allow_tf32)
            or (self.noted("NONDETERMINISTIC") and geometry.deterministic)
            or (self.among(_INEXACT_IN_16_BITS) and is_narrow)
            or (self.among(_WINOGRAD) and max(filters.shape[2:]) > 3)
            or (self.among(_MAY_SPLIT_SUMS) and is_narrow and workspace_size > 0)
        ):
            raise Declined("it is less exact than the call allows")
        # Small groups share a tile, with zeros between them that an Inf or NaN of another group spoils.
        small_groups = geometry.has_groups_below(64)
        spreads = self.among(_SPREAD_NAN) or self.is_first_layer or (small_groups and self.noted("TENSOR_CORE"))
        rectifies = self.epilogue and self.epilogue.activation
        return {
            "deterministic": not self.noted("NONDETERMINISTIC"),
            "transforms": self.is_transform,
            "spreads_nan": spreads,
            "departures": ("a sum of -Inf becomes 0",) if self.among(_LOSE_MINUS_INFINITY) and not rectifies else (),
            # With an odd number of channels, a fused engine may store the sum before it adds the rest.
            "extra_roundings": int(is_narrow and self.epilogue is not None),
        }
