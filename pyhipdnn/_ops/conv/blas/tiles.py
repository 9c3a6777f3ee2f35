"""The three directions as tiles of the result. Each tile is summed, finished and rounded by one thread alone."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import numpy as np

from pyhipdnn._ops.conv.blas import sums
from pyhipdnn._ops.conv.blas.geometry import ImageWindows, NamedAxes, NamedOperand
from pyhipdnn._ops.conv.blas.matrices import DENSE_SECONDS, RUN_SECONDS, Axes, Blocking, Box, Matrices, Sizes, Stack
from pyhipdnn._ops.conv.blas.sums import Array

_STEP_SECONDS, _NUMPY_CALL_SECONDS, _BLAS_CALL_SECONDS, _PACK_SECONDS = 30e-6, 3e-6, 60e-9, 0.2e-9


class Tiles(ABC):
    """A tile is the sum of steps, one for each block of the `reduced` axes; each step is one matrix product."""

    copy_seconds: float
    """Of one step, like the two below."""
    numpy_calls: int
    product: tuple[int, int, int]
    """Rows, columns and depth."""

    def __init__(
        self, geometry: NamedAxes, blocking: Blocking, result: NamedOperand, rows: Axes, columns: Axes, reduced: Axes
    ) -> None:
        self.geometry, self.blocking, self._pointer, self._reduced = geometry, blocking, result.pointer, reduced
        self.result = Matrices(result.layout, blocking, rows, columns, staged=geometry.activation is not None)
        self.count, self._steps = blocking.count(self.result.axes), blocking.count(reduced)
        self._spares = self._reserve_spares(self.result, self._steps)

    def _reserve_spares(self, stack: Stack, terms: int) -> list[int]:
        return [self.blocking.reserve(stack.size) for _ in range(sums.spares_needed(terms))]

    @abstractmethod
    def _step(self, box: Box, pointers: Sequence[int], scratch: int, into: Array, spares: Sequence[Array]) -> None: ...

    def compute(self, index: int, pointers: Sequence[int], scratch: int, activate: Callable[[int], None]) -> None:
        """Write one tile. `activate` takes the address of `result.size` dense elements."""
        result, box = self.result, self.blocking.box(self.result.axes, index)
        total = result.place(pointers[self._pointer], box, scratch)

        def step(number: int, into: Array, spares: Sequence[Array]) -> None:
            self._step(box | self.blocking.box(self._reduced, number), pointers, scratch, into, spares)

        sums.add_up(step, range(self._steps), total, [result.dense(scratch + offset, box) for offset in self._spares])
        for pointer, layout in self.geometry.addends:
            unfolded = result.unfolded(total, box)
            unfolded += layout.view(pointers[pointer], box, result.axes)
        activate(scratch + result.offset)
        result.store(total, pointers[self._pointer], box)

    def seconds(self, flop_rate: float) -> tuple[float, float]:
        """One tile's time in the interpreter, which threads cannot share, and its time outside."""
        rows, columns, depth = self.product
        slices = sums.slices_needed(depth, self.blocking.dtype)
        blas = 2 * rows * columns * depth / flop_rate + (rows + columns) * depth * _PACK_SECONDS
        blas += slices * (_BLAS_CALL_SECONDS + 2 * rows * columns * DENSE_SECONDS)
        passes = self._steps - 1 + len(self.geometry.addends) + (self.geometry.activation is not None)
        finish = passes * self.result.size * DENSE_SECONDS + self.result.copy_seconds
        interpreter = self._steps * (_STEP_SECONDS + (self.numpy_calls + 2 * slices) * _NUMPY_CALL_SECONDS)
        return interpreter, self._steps * (self.copy_seconds + self.blocking.block["g"] * blas) + finish


class Gathered(Tiles):
    """`result = left @ right`, where `right` holds the windows of the image."""

    def __init__(self, geometry: NamedAxes, block: Sizes, direction: str) -> None:
        blocking, positions = Blocking(geometry.extents, block, geometry.dtype), ("n", *geometry.outputs)
        result, left, columns, reduced = {
            "forward": (geometry.response, geometry.filters, positions, geometry.window),
            "weight": (geometry.filters, geometry.response, geometry.window, positions),
        }[direction]
        super().__init__(geometry, blocking, result, ("k",), columns, reduced)
        self._left, self._left_pointer = Matrices(left.layout, blocking, ("k",), reduced), left.pointer
        self._right = ImageWindows(geometry, blocking, reduced, columns)
        self.product = block["k"], blocking.size(columns), blocking.size(reduced)
        self._spares += self._reserve_spares(self.result, sums.slices_needed(self.product[2], blocking.dtype))
        self.copy_seconds, self.numpy_calls = self._left.copy_seconds + self._right.copy_seconds, 6 * geometry.is_padded

    def _step(self, box: Box, pointers: Sequence[int], scratch: int, into: Array, spares: Sequence[Array]) -> None:
        left = self._left.load(pointers[self._left_pointer], box, scratch)
        sums.multiply(left, self._right.load(pointers[self.geometry.image.pointer], box, scratch), into, spares)


class Scattered(Tiles):
    """The data direction: `windows = filters @ response`, and each tap's share is added to the pixels under it."""

    def __init__(self, geometry: NamedAxes, block: Sizes) -> None:
        block, positions = dict(block), ("n", *geometry.outputs)
        for s in geometry.slides:
            reaching = -(-(block[s.pixel] + (block[s.tap] - 1) * s.dilation) // s.stride)
            block[s.output] = min(reaching, geometry.extents[s.output])
        blocking = Blocking(geometry.extents, block, geometry.dtype)
        super().__init__(geometry, blocking, geometry.image, ("c",), ("n", *geometry.pixels), ("k", *geometry.taps))
        self._filters = Matrices(geometry.filters.layout, blocking, geometry.window, ("k",))
        self._response = Matrices(geometry.response.layout, blocking, ("k",), positions)
        self._windows = Stack(blocking, geometry.window, positions, self.result.by_columns)
        self.product = blocking.size(geometry.window), blocking.size(positions), block["k"]
        self.copy_seconds, self.numpy_calls = self._filters.copy_seconds + self._response.copy_seconds, 0
        self._is_direct = geometry.is_pointwise
        slices = sums.slices_needed(block["k"], blocking.dtype)
        if self._is_direct:
            self._spares += self._reserve_spares(self.result, slices)
            return
        self._window_buffers = [blocking.reserve(self._windows.size), *self._reserve_spares(self._windows, slices)]
        run = block["c" if self.result.by_columns else geometry.outputs[-1]]
        is_dense = geometry.window[-1] == "c" if self.result.by_columns else geometry.slides[-1].stride == 1
        self.copy_seconds += self._windows.size * ((3 if is_dense else 8) * DENSE_SECONDS + 2 * RUN_SECONDS / run)
        self.numpy_calls = 2 * blocking.size(geometry.taps)

    def _step(self, box: Box, pointers: Sequence[int], scratch: int, into: Array, spares: Sequence[Array]) -> None:
        geometry = self.geometry
        for slide in geometry.slides:
            outputs = range(geometry.extents[slide.output])
            if self.blocking.block[slide.output] < len(outputs):
                outputs = slide.outputs_reaching(box[slide.pixel], box[slide.tap], outputs)
            box[slide.output] = outputs
        if not all(box.values()):
            into.fill(0)
            return
        filters = self._filters.load(pointers[geometry.filters.pointer], box, scratch)
        response = self._response.load(pointers[geometry.response.pointer], box, scratch)
        if self._is_direct:
            sums.multiply(filters, response, into, spares)
            return
        windows, *window_spares = (self._windows.dense(scratch + offset, box) for offset in self._window_buffers)
        sums.multiply(filters, response, windows, window_spares)
        into.fill(0)
        self._scatter(self._windows.unfolded(windows, box), self.result.unfolded(into, box), box)

    def _scatter(self, windows: Array, image: Array, box: Box) -> None:
        meetings = []
        for slide in self.geometry.slides:
            pixels, outputs, along_axis = box[slide.pixel], box[slide.output], []
            for index, tap in enumerate(box[slide.tap]):
                if met := slide.outputs_reaching(pixels, range(tap, tap + 1), outputs):
                    first, last = (slide.pixel_at(output, tap) - pixels.start for output in (met[0], met[-1]))
                    source = slice(met.start - outputs.start, met.stop - outputs.start)
                    along_axis.append((index, source, slice(first, last + 1, slide.stride)))
            meetings.append(along_axis)
        taps_first = np.moveaxis(
            windows, [self._windows.axes.index(tap) for tap in self.geometry.taps], range(len(meetings))
        )
        for meeting in itertools.product(*meetings):
            tap_index, sources, destinations = zip(*meeting, strict=True)
            under = image[(..., *destinations)]
            under += taps_first[(*tap_index, ..., *sources)]
