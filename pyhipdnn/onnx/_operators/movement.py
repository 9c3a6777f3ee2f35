"""Operators that only move elements. Most are views, and cost nothing."""

import itertools
import math
from typing import Any

import numpy as np

from pyhipdnn.graph._views import View
from pyhipdnn.onnx._builder import StepBuilder, axis_of, broadcast
from pyhipdnn.onnx._operators.base import translates

_LONGEST_PADDED = 2**24


def given(b: StepBuilder, array: Any, attribute: str) -> list[int] | None:
    """What early opsets have as an attribute, and later ones as an input."""
    return b.attributes.get(attribute) if array is None else [int(n) for n in array.ravel()]


@translates("Shape")
def shape_of(b: StepBuilder, x: View) -> Any:
    return np.array(x.shape[b.attributes.get("start") : b.attributes.get("end")], np.int64)


@translates("Size")
def size_of(b: StepBuilder, x: View) -> Any:
    return np.array(x.tensor.size, np.int64)


@translates("Reshape", known=(1,))
def reshape(b: StepBuilder, x: View, lengths: Any) -> View:
    shape = [n if n or b.attributes.get("allowzero") else x.shape[axis] for axis, n in enumerate(lengths.tolist())]
    if shape.count(-1) == 1 and (rest := -math.prod(shape)):
        shape[shape.index(-1)] = x.tensor.size // rest
    return b.reshaped(x, shape)


@translates("Flatten")
def flatten(b: StepBuilder, x: View) -> View:
    return b.reshaped(x, (math.prod(x.shape[: b["axis"]]), math.prod(x.shape[b["axis"] :])))


@translates("Squeeze", known=(1,))
def squeeze(b: StepBuilder, x: View, axes: Any = None) -> View:
    named = given(b, axes, "axes")
    dropped = {axis_of(a, x.tensor.rank) for a in named} if named else {a for a, n in enumerate(x.shape) if n == 1}
    return b.reshaped(x, [n for axis, n in enumerate(x.shape) if axis not in dropped])


@translates("Unsqueeze", known=(1,))
def unsqueeze(b: StepBuilder, x: View, axes: Any = None) -> View:
    named, shape = given(b, axes, "axes") or [], list(x.shape)
    for axis in sorted(axis_of(axis, len(shape) + len(named)) for axis in named):
        shape.insert(axis, 1)
    return b.reshaped(x, shape)


@translates("Transpose")
def transpose(b: StepBuilder, x: View) -> View:
    axes = b.attributes.get("perm", range(x.tensor.rank)[::-1])
    if sorted(axes) != list(range(x.tensor.rank)):
        raise ValueError(f"perm={axes} is no order of {x.tensor.rank} axes")
    return x.permuted(axes)


@translates("Expand", known=(1,))
def expand(b: StepBuilder, x: View, shape: Any) -> View:
    return broadcast(x, np.broadcast_shapes(x.shape, tuple(shape.tolist())))


@translates("Tile", known=(1,))
def tile(b: StepBuilder, x: View, repeats: Any) -> View:
    pairs = list(zip(repeats.tolist(), x.shape, strict=True))
    spaced = b.reshaped(x, [length for _, n in pairs for length in (1, n)])
    return b.reshaped(broadcast(spaced, list(itertools.chain(*pairs))), [times * n for times, n in pairs])


@translates("Slice", known=(1, 2, 3, 4))
def sliced(b: StepBuilder, x: View, starts: Any = None, ends: Any = None, axes: Any = None, steps: Any = None) -> View:
    firsts, lasts = given(b, starts, "starts") or [], given(b, ends, "ends") or []
    each = given(b, axes, "axes") or range(len(firsts)), firsts, lasts, given(b, steps, "steps") or [1] * len(firsts)
    for axis, start, end, step in zip(*each, strict=True):
        n = x.shape[axis := axis_of(axis, x.tensor.rank)]
        x = x.sliced(axis, range(n)[max(start, -n) : end : step])  # unlike Python's, a start is never before 0
    return x


@translates("Split", known=(1,), results=2**31)
def split(b: StepBuilder, x: View, sizes: Any = None) -> list[View]:
    n, count = x.shape[axis := axis_of(b["axis"], x.tensor.rank)], len(b.wanted)
    usual = -(-n // count)
    lengths = given(b, sizes, "split") or [*[usual] * (count - 1), n - usual * (count - 1)]
    if sum(lengths) != n or min(lengths) < 0 or len(lengths) != count:
        raise ValueError(f"{n} elements cannot be split into {count} parts of {lengths}")
    return [x.sliced(axis, range(*ends)) for ends in itertools.pairwise([0, *itertools.accumulate(lengths)])]


@translates("Concat")
def concat(b: StepBuilder, *parts: View) -> View:
    return b.concatenated(parts, axis_of(b["axis"], parts[0].tensor.rank))


@translates("Gather", known=(1,))
def gather(b: StepBuilder, x: View, indices: Any) -> View:
    axis = axis_of(b["axis"], x.tensor.rank)
    taken = b.taken(x, axis, [index + x.shape[axis] * (index < 0) for index in indices.ravel().tolist()])
    return b.reshaped(taken, (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]))


@translates("Pad", known=(1, 3), mode=("constant", "reflect", "edge", "wrap"))
def pad(b: StepBuilder, x: View, pads: Any = None, value: View | None = None, axes: Any = None) -> View:
    amounts, named = given(b, pads, "pads") or [], given(b, axes, "axes") or range(x.tensor.rank)
    filler = b.reshaped(value, ()) if value else b.constant(np.array(b.attributes.get("value", 0.0)), x.dtype)
    for axis, before, after in zip(named, amounts[: len(named)], amounts[len(named) :], strict=True):
        n = x.shape[axis := axis_of(axis, x.tensor.rank)]
        if not n + min(before, 0) + min(after, 0) >= 0 or max(before, after) > _LONGEST_PADDED:
            raise ValueError(f"an axis of length {n} cannot be padded by {before} and {after}")
        x, widths = x.sliced(axis, range(max(-before, 0), n + min(after, 0))), (max(before, 0), max(after, 0))
        if any(widths) and b["mode"] == "constant":
            first, last = (filler.broadcast((*x.shape[:axis], width, *x.shape[axis + 1 :])) for width in widths)
            x = b.concatenated([first, x, last], axis)
        elif any(widths):
            x = b.taken(x, axis, np.pad(np.arange(x.shape[axis]), widths, b["mode"]).tolist())
    return x


@translates("DepthToSpace", mode=("DCR", "CRD"))
def depth_to_space(b: StepBuilder, x: View) -> View:
    (n, depth, height, width), block = x.shape, b["blocksize"]
    channels = depth // block**2
    if b.attributes.get("mode") == "CRD":
        spread = b.reshaped(x, (n, channels, block, block, height, width)).permuted((0, 1, 4, 2, 5, 3))
    else:
        spread = b.reshaped(x, (n, block, block, channels, height, width)).permuted((0, 3, 4, 1, 5, 2))
    return b.reshaped(spread, (n, channels, height * block, width * block))


@translates("SpaceToDepth", mode=("DCR", "CRD"))
def space_to_depth(b: StepBuilder, x: View) -> View:
    (n, channels, height, width), block = x.shape, b["blocksize"]
    blocks = b.reshaped(x, (n, channels, height // block, block, width // block, block))
    axes = (0, 1, 3, 5, 2, 4) if b.attributes.get("mode") == "CRD" else (0, 3, 5, 1, 2, 4)
    return b.reshaped(blocks.permuted(axes), (n, channels * block**2, height // block, width // block))
