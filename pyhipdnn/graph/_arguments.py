"""The builder's arguments in the form that a graph stores: Python's own numbers, which JSON can hold."""

import math
from collections.abc import Sequence
from typing import Any

from pyhipdnn._core import checks
from pyhipdnn._core.tensor import MAX_BYTES, MAX_RANK
from pyhipdnn.graph._operations.conv import ConvAttributes
from pyhipdnn.graph._operations.lrn import LRNAttributes
from pyhipdnn.graph._operations.pointwise import PointwiseAttributes
from pyhipdnn.graph._operations.resample import ResampleBwdAttributes


def text(name: str, value: object) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{name} must be a string, not {value!r}")
    return value


def extents(name: str, value: Sequence[int]) -> tuple[int, ...]:
    if not checks.is_sequence(value):
        raise TypeError(f"{name} must be a sequence of integers, not {value!r}")
    return checks.integers(name, value, len(value), 0, MAX_BYTES)


def pointwise(mode: str, parameters: dict[str, Any]) -> PointwiseAttributes:
    mode = text("mode", mode).lower()
    if mode == "gen_index" and (axis := parameters.pop("axis", None)) is not None:
        _refuse_others(mode, parameters, ["axis"])
        return PointwiseAttributes(mode, axis_tensor_uid=checks.integer("axis", axis, 0, MAX_RANK))
    _refuse_others(mode, parameters, list(PointwiseAttributes(mode).parameter_names))
    if parameters.get("relu_upper_clip") == math.inf:
        del parameters["relu_upper_clip"]
    given: dict[str, Any] = {key: checks.real(key, value) for key, value in parameters.items() if value is not None}
    return PointwiseAttributes(mode, **given)


def _per_axis(rank: int, given: dict[str, Any], **others: Any) -> dict[str, Any]:
    padding, found = given.get("padding", 0), {}
    for key, default in ({"pre_padding": padding, "post_padding": padding} | others).items():
        value, name = given.get(key, default), key if key in given else key.rpartition("_")[2]
        # A wrong count is left to the node's own check, which names the node.
        found[key] = checks.integers(name, value, len(value) if checks.is_sequence(value) else max(rank - 2, 0), 0)
    return found


def geometry(rank: int, given: dict[str, Any]) -> ConvAttributes:
    _refuse_others("a convolution", given, ("padding", *ConvAttributes.__struct_fields__))
    mode = text("conv_mode", given.get("conv_mode", "CROSS_CORRELATION"))
    return ConvAttributes(**_per_axis(rank, given, stride=1, dilation=1), conv_mode=mode)


def pooling(rank: int, window: Any, given: dict[str, Any]) -> dict[str, Any]:
    """The fields that both directions have."""
    _refuse_others("resampling", given, ("padding", *ResampleBwdAttributes.__struct_fields__))
    defaults = {"resample_mode": "maxpool", "padding_mode": "neg_inf_pad"}
    modes = {key: text(key, given.get(key, default)) for key, default in defaults.items()}
    return _per_axis(rank, given, window=window, stride=window) | modes


def phase(value: object) -> str:
    return checks.choice("forward_phase", text("forward_phase", value).upper(), ("INFERENCE", "TRAINING"))


def window(size: int, options: dict[str, Any]) -> LRNAttributes:
    _refuse_others("LRN", options, LRNAttributes.__struct_fields__)
    reals: dict[str, Any] = {key: checks.real(key, options[key]) for key in ("alpha", "beta", "k") if key in options}
    return LRNAttributes(checks.integer("size", size, 1), **options | reals)


def _refuse_others(what: str, given: dict[str, Any], known: Sequence[str]) -> None:
    if unknown := sorted(given.keys() - known):
        raise TypeError(f"{what} has no parameter {unknown[0]!r}; it takes {', '.join(known) or 'none'}")
