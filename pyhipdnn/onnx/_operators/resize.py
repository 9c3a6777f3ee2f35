"""Resizing. ONNX has many ways to place a sample, and a node runs on whichever of our three gives the same places."""

import math
from typing import Any

import numpy as np

from pyhipdnn._core.errors import NotSupportedError
from pyhipdnn._ops.resize.problem import Resize
from pyhipdnn.graph._views import View
from pyhipdnn.onnx._builder import StepBuilder, axis_of
from pyhipdnn.onnx._operators.base import translates

_OURS = ("half_pixel", "asymmetric", "align_corners")
_THEIRS = (*_OURS, "pytorch_half_pixel", "half_pixel_symmetric", "tf_half_pixel_for_nn")
_ROUNDINGS: dict[str, Any] = {
    "floor": np.floor,
    "ceil": np.ceil,
    "round_prefer_floor": lambda places: np.ceil(places - 0.5),
    "round_prefer_ceil": lambda places: np.floor(places + 0.5),
}
_LONGEST = 2**24


def _places(coordinates: str, n: int, size: int, length: float) -> Any:
    """Where each of `size` samples lies among `n`. `length` is n times the scale, before it is rounded down."""
    index = np.arange(size)
    if coordinates == "align_corners":
        return index * (n - 1) / max(size - 1, 1)
    if coordinates in ("asymmetric", "tf_half_pixel_for_nn"):
        return (index + 0.5 * (coordinates != "asymmetric")) * n / length
    if coordinates == "pytorch_half_pixel" and size == 1:
        return 0.0 * index
    offset = n / 2 * (1 - size / length) if coordinates == "half_pixel_symmetric" else 0
    return offset + (index + 0.5) * n / length - 0.5


def _samples(coordinates: str, rounding: str | None, n: int, size: int, length: float) -> Any:
    places = _places(coordinates, n, size, length)
    return np.clip(_ROUNDINGS[rounding](places) if rounding else places, 0, n - 1)


def _lengths(b: StepBuilder, shape: tuple[int, ...], scales: Any, sizes: Any) -> list[tuple[int, float]]:
    """The size of each axis, and that before it was rounded."""
    axes = [axis_of(axis, len(shape)) for axis in b.attributes.get("axes", range(len(shape)))]
    found = [(n, float(n)) for n in shape]
    if sizes is None or not sizes.size:
        for axis, scale in zip(axes, np.asarray(scales, np.float32), strict=True):
            length = float(np.float32(shape[axis]) * scale)
            found[axis] = math.floor(length), length
        return found
    pairs = list(zip(axes, sizes.tolist(), strict=True))
    pick = {"not_larger": min, "not_smaller": max}.get(b.attributes.get("keep_aspect_ratio_policy", ""))
    for axis, size in pairs:
        length = shape[axis] * pick(wanted / shape[each] for each, wanted in pairs) if pick else size
        found[axis] = math.floor(length + 0.5), length
    return found


def _resized(b: StepBuilder, x: View, scales: Any, sizes: Any, coordinates: str, rounding: str) -> View:
    lengths, is_nearest = _lengths(b, x.shape, scales, sizes), b["mode"] == "nearest"
    shape = tuple(size for size, _ in lengths)
    if not x.tensor.size and 0 in shape:
        return b.reshaped(x, shape)
    if not all(0 < size <= _LONGEST for size in shape):
        raise ValueError(f"shape {x.shape} cannot be resized to {shape}")
    wanted = [
        _samples(coordinates, rounding if is_nearest else None, n, *e) for n, e in zip(x.shape, lengths, strict=True)
    ]
    keeps_channels = all(np.array_equal(places, np.arange(n)) for places, n in zip(wanted[:2], x.shape, strict=False))
    for ours in _OURS if keeps_channels and 3 <= len(shape) <= 5 else ():
        own_rounding = ("floor" if ours == "asymmetric" else "round_prefer_ceil") if is_nearest else None
        got = (_samples(ours, own_rounding, n, size, size) for n, size in zip(x.shape, shape, strict=True))
        if all(np.allclose(one, other, rtol=1e-7, atol=1e-7) for one, other in zip(got, wanted, strict=True)):
            return b.step(Resize, {"x": x}, size=shape[2:], mode=b["mode"], coordinates=ours)
    for axis, places in enumerate(wanted):
        below = np.floor(places)
        lower, shares = b.taken(x, axis, below.astype(int).tolist()), places - below
        if shares.any():
            upper = b.taken(x, axis, np.ceil(places).astype(int).tolist())
            share = b.constant(shares.reshape(-1, *[1] * (len(shape) - axis - 1)), x.tensor.compute_dtype)
            blend = ("add", ("mul", lower, ("sub", 1, share)), ("mul", upper, share))
            lower = b.calculate(blend, x.dtype, lower, upper, share)
        x = lower
    return x


@translates(
    "Resize",
    known=(1, 2, 3),
    mode=("nearest", "linear"),
    coordinate_transformation_mode=_THEIRS,
    nearest_mode=tuple(_ROUNDINGS),
    antialias=(0,),
)
def resize(b: StepBuilder, x: View, region: Any = None, scales: Any = None, sizes: Any = None) -> View:
    if b.version < 11:
        return upsample(b, x, region)
    return _resized(b, x, scales, sizes, b["coordinate_transformation_mode"], b["nearest_mode"])


@translates("Upsample", known=(1,), mode=("nearest", "linear"))
def upsample(b: StepBuilder, x: View, scales: Any = None) -> View:
    scales = b["scales"] if scales is None else scales
    if min(scales) < 1 and b["mode"] == "nearest":
        raise NotSupportedError("before opset 11, ONNX does not say which element is nearest when an image shrinks")
    return _resized(b, x, scales, None, "asymmetric", "floor")
