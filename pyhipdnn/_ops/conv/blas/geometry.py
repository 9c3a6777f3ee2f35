"""A convolution's tensors on named axes, and the windows that its filters see."""

from collections.abc import Sequence
from typing import NamedTuple, Self

from pyhipdnn._core.activations import Activation
from pyhipdnn._core.tensor import Tensor, dense_steps, numpy_dtype
from pyhipdnn._ops.conv.blas.matrices import DENSE_SECONDS, RUN_SECONDS, Axes, Blocking, Box, Matrices, StridedMemory
from pyhipdnn._ops.conv.blas.sums import Array
from pyhipdnn._ops.conv.problem import Convolution


class Slide(NamedTuple):
    """One spatial axis: `pixel = output * stride + tap * dilation - before`."""

    pixel: str
    output: str
    tap: str
    stride: int
    dilation: int
    before: int

    def span(self, outputs: int, taps: int) -> int:
        return (outputs - 1) * self.stride + (taps - 1) * self.dilation + 1

    def pixel_at(self, output: int, tap: int) -> int:
        return output * self.stride + tap * self.dilation - self.before

    def outputs_reaching(self, pixels: range, taps: range, among: range) -> range:
        """The outputs from the first whose last tap, to the last whose first tap, lies on these pixels."""
        first = -((self.pixel_at(0, taps[-1]) - pixels[0]) // self.stride)
        last = (pixels[-1] - self.pixel_at(0, taps[0])) // self.stride
        return range(max(first, among.start), min(last + 1, among.stop))


class NamedOperand(NamedTuple):
    pointer: int
    """Its place among the problem's operands."""
    layout: StridedMemory


class NamedAxes:
    """Without slides it is a plain product: `response[g, n, k]` sums `image[g, n, c] * filters[g, k, c]`."""

    image: NamedOperand
    filters: NamedOperand
    response: NamedOperand

    def __init__(self, compute_dtype: str, slides: Sequence[Slide] = (), *, channels_innermost: bool = False) -> None:
        self.slides, self.dtype = slides, numpy_dtype(compute_dtype)
        self.pixels: Axes = tuple(slide.pixel for slide in slides)
        self.outputs: Axes = tuple(slide.output for slide in slides)
        self.taps: Axes = tuple(slide.tap for slide in slides)
        self.window: Axes = (*self.taps, "c") if channels_innermost else ("c", *self.taps)
        self.is_padded = self.is_channels_last = False
        self.activation: Activation | None = None
        self.extents: dict[str, int] = {}
        self.addends: list[NamedOperand] = []

    @classmethod
    def of_product(cls, a: Tensor, b: Tensor, c: Tensor) -> Self:
        """`c = a @ b`, for stacks of matrices."""
        named = cls(a.compute_dtype)
        operands = (named._operand(*each) for each in ((0, a, "gnc"), (1, b, "gck"), (2, c, "gnk")))
        named.image, named.filters, named.response = operands
        return named

    @classmethod
    def of_convolution(cls, problem: Convolution, *, channels_innermost: bool) -> Self:
        spatial = enumerate(zip(problem.stride, problem.dilation, problem.padding, strict=True))
        slides = [Slide(f"i{a}", f"o{a}", f"r{a}", s, d, before) for a, (s, d, (before, _)) in spatial]
        named = cls(problem.first.compute_dtype, slides, channels_innermost=channels_innermost)
        named.is_padded, named.is_channels_last = any(map(any, problem.padding)), problem.image.order[-1] == 1
        named.activation, names = problem.options.get("activation"), (*problem.INPUTS, *problem.OUTPUTS)

        def operand(name: str, axes: Axes, grouped: int) -> NamedOperand:
            tensor: Tensor = getattr(problem, name)
            shape = [n // problem.groups if axis == grouped else n for axis, n in enumerate(tensor.shape)]
            strides = (tensor.strides[grouped] * shape[grouped], *tensor.strides)
            split = Tensor(tensor.dtype, (problem.groups, *shape), strides, tensor.alignment)
            return named._operand(names.index(name), split, ("g", *axes))

        of_image, of_response = ("n", "c", *named.pixels), ("n", "k", *named.outputs)
        named.image = operand(problem.ROLES[0], of_image, 1)
        named.filters = operand(problem.ROLES[1], ("k", "c", *named.taps), 0)
        named.response = operand(problem.ROLES[2], of_response, 1)
        if bias := getattr(problem, "bias", None):
            channel, stride = "k" if problem.direction == "forward" else "c", bias.strides[min(bias.rank - 1, 1)]
            layout = StridedMemory(numpy_dtype(bias.dtype), {"g": stride * named.extents[channel], channel: stride})
            named.addends.append(NamedOperand(names.index("bias"), layout))
        if getattr(problem, "residual", None):
            named.addends.append(operand("residual", of_response if problem.direction == "forward" else of_image, 1))
        return named

    def _operand(self, pointer: int, tensor: Tensor, axes: Sequence[str]) -> NamedOperand:
        self.extents |= zip(axes, tensor.shape, strict=True)
        strides = dict(zip(axes, tensor.strides, strict=True))
        return NamedOperand(pointer, StridedMemory(numpy_dtype(tensor.dtype), strides, tensor.is_whole))

    @property
    def is_pointwise(self) -> bool:
        lengths = self.extents
        is_alike = (lengths[s.tap] == s.stride == 1 and lengths[s.pixel] == lengths[s.output] for s in self.slides)
        return not self.is_padded and all(is_alike)


class ImageWindows:
    """A block of the image as the matrices of im2col, with a window and a position for their two sides."""

    def __init__(self, geometry: NamedAxes, blocking: Blocking, rows: Axes, columns: Axes) -> None:
        self._geometry, source = geometry, geometry.image.layout
        self.copy_seconds = 0.0
        if geometry.is_padded:
            # The pixels under a block are first copied onto zeros, where all its windows are one strided view.
            pixels = geometry.pixels
            self._axes = ("n", *pixels, "g", "c") if geometry.is_channels_last else ("n", "g", "c", *pixels)
            spans = {s.pixel: s.span(blocking.block[s.output], blocking.block[s.tap]) for s in geometry.slides}
            shape = [spans.get(axis) or blocking.block[axis] for axis in self._axes]
            steps = dense_steps(shape, range(len(shape)))
            self._whole_patch = {axis: range(n) for axis, n in zip(self._axes, shape, strict=True)}
            itemsize, size = blocking.dtype.itemsize, shape[0] * steps[0]
            source = StridedMemory(
                blocking.dtype, {a: step * itemsize for a, step in zip(self._axes, steps, strict=True)}
            )
            self._patch, self._offset = source, blocking.reserve(size)
            self.copy_seconds = size * (2 * DENSE_SECONDS + RUN_SECONDS / max(shape[-2:]))
        strides = dict(source.strides)
        for slide in geometry.slides:
            for axis, step in ((slide.output, slide.stride), (slide.tap, slide.dilation)):
                strides[axis] = step * strides[slide.pixel] if blocking.extents[axis] > 1 else 0
        self._matrices = Matrices(source._replace(strides=strides), blocking, rows, columns)
        self.copy_seconds += self._matrices.copy_seconds

    def load(self, address: int, box: Box, scratch: int) -> Array:
        if not self._geometry.is_padded:
            return self._matrices.load(address, box, scratch)
        patch, from_origin = scratch + self._offset, {axis: range(len(indices)) for axis, indices in box.items()}
        source, destination = dict(box), dict(from_origin)
        for slide in self._geometry.slides:
            outputs, taps = box[slide.output], box[slide.tap]
            first, last = slide.pixel_at(outputs[0], taps[0]), slide.pixel_at(outputs[-1], taps[-1])
            inside = source[slide.pixel] = range(max(first, 0), min(last + 1, self._geometry.extents[slide.pixel]))
            destination[slide.pixel] = range(inside.start - first, inside.stop - first)
        self._patch.view(patch, self._whole_patch, self._axes).fill(0)
        if all(source.values()):
            image = self._geometry.image.layout.view(address, source, self._axes)
            self._patch.view(patch, destination, self._axes)[...] = image
        return self._matrices.load(patch, from_origin, scratch)
