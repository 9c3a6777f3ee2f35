"""Direct convolution for any geometry and any views: one output element per work-item, summed in float64.

Every tensor has five axes, and `shapes` are the response's, the image's and the filters'.
`geometry` has `(stride, padding before, dilation)` for the three spatial ones.
"""

from typing import Any

from .formulas import Parameters, formula
from .lang.hints import Pointer, Scalars
from .lang.indexing import dot, unravel
from .lang.memory import SCALAR, present, read, write
from .lang.packs import Static, inlined
from .lang.shapes import filled

_SCALAR = Static(SCALAR)


@inlined
def pixel_under(output: int, tap: int, geometry: Scalars, extent: int) -> int:
    """The position in the image that this output reads with this tap, or -1 in the padding."""
    stride, padding, dilation = geometry
    position: int = output * stride - padding + tap * dilation
    return position if 0 <= position < extent else -1


@inlined
def output_over(position: int, tap: int, geometry: Scalars, stride: Scalars, extent: int) -> int:
    """The output that reads this position in the image with this tap, or -1 if none does."""
    distance = position + geometry[1] - tap * geometry[2]
    output, remainder = unravel(max(distance, 0), (stride,))
    return output if distance >= 0 and remainder == 0 and output < extent else -1


def forward(name: str) -> Any:
    apply = formula(name)

    def body(
        item: int, x: Pointer, w: Pointer, bias: Pointer, residual: Pointer, y: Pointer, axes: Scalars,
        shapes: Scalars, views: Scalars, geometry: Scalars, filters_per_group: Scalars, p: Parameters,
    ) -> None:  # fmt: skip
        at, (_, image, taps), (of_x, of_w, of_bias, of_residual, of_y) = unravel(item, axes), shapes, views
        n, k, d, h, v = at
        first_channel, total = unravel(k, (filters_per_group,))[0] * taps[1], 0.0
        for i in range(taps[2]):
            for j in range(taps[3]):
                for m in range(taps[4]):
                    depth, row = pixel_under(d, i, geometry[0], image[2]), pixel_under(h, j, geometry[1], image[3])
                    column = pixel_under(v, m, geometry[2], image[4])
                    in_x, in_w = dot((n, first_channel, depth, row, column), of_x), dot((k, 0, i, j, m), of_w)
                    for c in range(taps[1]):
                        value = read(x, in_x + c * of_x[1]) if min(depth, row, column) >= 0 else 0.0
                        total += value * read(w, in_w + c * of_w[1])
        if present(bias):
            total += read(bias, dot(at, of_bias))
        if present(residual):
            total += read(residual, dot(at, of_residual))
        write(y, dot(at, of_y), apply(filled(_SCALAR, y, total), p))

    return body


def backward_data(name: str) -> Any:
    apply = formula(name)

    def body(
        item: int, dy: Pointer, w: Pointer, bias: Pointer, residual: Pointer, dx: Pointer, axes: Scalars,
        shapes: Scalars, views: Scalars, geometry: Scalars, strides: Scalars, channels_per_group: Scalars,
        filters_per_group: int, p: Parameters,
    ) -> None:  # fmt: skip
        at, (response, _, taps), (of_dy, of_w, of_bias, of_residual, of_dx) = unravel(item, axes), shapes, views
        n, channel, d, h, v = at
        group, c = unravel(channel, (channels_per_group,))
        first, total = group * filters_per_group, 0.0
        for i in range(taps[2]):
            for j in range(taps[3]):
                for m in range(taps[4]):
                    depth = output_over(d, i, geometry[0], strides[0], response[2])
                    row = output_over(h, j, geometry[1], strides[1], response[3])
                    column = output_over(v, m, geometry[2], strides[2], response[4])
                    if min(depth, row, column) >= 0:
                        in_dy, in_w = dot((n, first, depth, row, column), of_dy), dot((first, c, i, j, m), of_w)
                        for k in range(filters_per_group):
                            total += read(dy, in_dy + k * of_dy[1]) * read(w, in_w + k * of_w[0])
        if present(bias):
            total += read(bias, dot(at, of_bias))
        if present(residual):
            total += read(residual, dot(at, of_residual))
        write(dx, dot(at, of_dx), apply(filled(_SCALAR, dx, total), p))

    return body


def backward_weight() -> Any:
    def body(
        item: int, dy: Pointer, x: Pointer, dw: Pointer, axes: Scalars, shapes: Scalars, views: Scalars,
        geometry: Scalars, filters_per_group: Scalars,
    ) -> None:  # fmt: skip
        at, (response, image, taps), (of_dy, of_x, of_dw) = unravel(item, axes), shapes, views
        k, c, i, j, m = at
        channel, total = unravel(k, (filters_per_group,))[0] * taps[1] + c, 0.0
        for n in range(response[0]):
            for d in range(response[2]):
                for h in range(response[3]):
                    depth, row = pixel_under(d, i, geometry[0], image[2]), pixel_under(h, j, geometry[1], image[3])
                    in_dy, in_x, line = dot((n, k, d, h), of_dy), dot((n, channel, depth, row), of_x), 0.0
                    for v in range(response[4]):
                        column = pixel_under(v, m, geometry[2], image[4])
                        value = read(x, in_x + column * of_x[4]) if min(depth, row, column) >= 0 else 0.0
                        line += value * read(dy, in_dy + v * of_dy[4])
                    total += line
        write(dw, dot(at, of_dw), filled(_SCALAR, dw, total))

    return body
