"""Hypothesis strategies for arrays and for whole calls, as (function, arguments, keywords)."""

import numpy as np
from hypothesis import strategies as st
from operator_checks import DTYPES, random

import pyhipdnn
from pyhipdnn._core.tensor import ITEMSIZES, Tensor
from pyhipdnn._devices import cpu
from pyhipdnn._devices.base import footprint


@st.composite
def tensors(draw, shape, dtype, *, may_broadcast=True):
    """Dense in the usual orders half of the time; otherwise permuted, sliced, reversed, broadcast or misaligned."""
    rank, itemsize = len(shape), ITEMSIZES[dtype]
    if draw(st.booleans()):
        return Tensor.dense(
            dtype, shape, draw(st.sampled_from([range(rank), sorted(range(rank), key=lambda a: a == 1)]))
        )
    strides, reach = [0] * rank, itemsize + draw(st.sampled_from([0, 0, 0, 1]))
    for axis in draw(st.permutations(range(rank))):
        strides[axis] = reach * draw(st.sampled_from([1, 1, 1, 2, -1, -2, *[0] * may_broadcast]))
        reach = max(reach, abs(strides[axis]) * shape[axis])
    return Tensor(dtype, tuple(shape), tuple(strides), draw(st.sampled_from([16, 8, itemsize, 1])))


@st.composite
def arrays(draw, shape, dtype, *, may_broadcast=True):
    tensor = draw(tensors(shape, dtype, may_broadcast=may_broadcast))
    offset, nbytes = footprint(tensor)
    array = cpu().view(np.full(nbytes, 0xFF, np.uint8), offset, tensor)  # NaN in every dtype
    array[...] = random(shape, dtype, seed=draw(st.integers(0, 9)))
    return array


def shapes(least_rank, most_rank):
    return st.lists(st.sampled_from([3, 1, 2, 5, 8, 17]), min_size=least_rank, max_size=most_rank).filter(
        lambda shape: np.prod(shape) < 20_000
    )


@st.composite
def geometries(draw):
    """The shapes of an image, of filters and of their response, and the keywords that relate them."""
    rank, groups = draw(st.integers(1, 3)), draw(st.sampled_from([1, 1, 2, 3]))
    batch, channels, filters = (draw(st.integers(1, 4)) for _ in range(3))
    per_axis = st.lists(st.integers(1, 3), min_size=rank, max_size=rank)
    taps, stride, dilation = draw(per_axis), draw(per_axis), draw(per_axis)
    if draw(st.integers(0, 4)) == 4:
        taps = stride = [1] * rank
    pads = st.integers(0, draw(st.sampled_from([0, 1, 4])))
    padding = [(draw(pads), draw(pads)) for _ in range(rank)]
    image, response = [], []
    for n, s, d, pair in zip(taps, stride, dilation, padding, strict=True):
        reach = d * (n - 1) + 1
        image.append(max(reach - sum(pair), 1) + draw(st.integers(0, 12 // rank)))
        response.append((image[-1] + sum(pair) - reach) // s + 1)
    return (
        (batch, groups * channels, *image),
        (groups * filters, channels, *taps),
        (batch, groups * filters, *response),
        {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups},
    )


@st.composite
def convolutions(draw, dtypes=DTYPES):
    x_shape, w_shape, y_shape, keywords = draw(geometries())
    dtype, direction = draw(st.sampled_from(dtypes)), draw(st.sampled_from(["forward", "data", "weight", "transpose"]))
    x, w, y = (draw(arrays(shape, dtype)) for shape in (x_shape, w_shape, y_shape))
    function, arguments, out_shape = {
        "forward": (pyhipdnn.conv, (x, w), y_shape),
        "data": (pyhipdnn.conv_backward_data, (y, w, x_shape), x_shape),
        "weight": (pyhipdnn.conv_backward_weight, (y, x, w_shape), w_shape),
        "transpose": (pyhipdnn.conv_transpose, (y, w), x_shape),
    }[direction]
    if direction in ("forward", "transpose"):
        keywords["bias"] = draw(st.none() | arrays(out_shape[1:2], dtype))
    if direction == "forward":
        keywords |= {"residual": draw(st.sampled_from([None, y])), "activation": draw(st.sampled_from([None, "relu"]))}
    if direction == "transpose":
        axes = zip(x_shape[2:], w_shape[2:], keywords["stride"], keywords["dilation"], keywords["padding"], strict=True)
        keywords["output_padding"] = [(n + sum(pair) - d * (r - 1) - 1) % s for n, r, s, d, pair in axes]
    if draw(st.booleans()):
        keywords["out"] = draw(arrays(out_shape, dtype, may_broadcast=False))
    return function, arguments, keywords
