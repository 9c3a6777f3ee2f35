"""What the tiled kernels of all three directions need to know of a problem."""

import functools
import math

from pyhipdnn._core.tensor import Tensor
from pyhipdnn._devices import Device
from pyhipdnn._engines import arguments
from pyhipdnn._ops.conv.launches import five_axes, geometry
from pyhipdnn._ops.conv.problem import Convolution
from pyhipdnn.kernels.lang.launch import Divisor

LARGEST_STRIDE = 4
LONGEST_REACH = 32
"""Of the taps that a kernel holds at once, along a row."""
MOST_TERMS = 512
"""In one running sum of a filter's products. Equal terms all round one way, and 700 of them can miss the bound."""


class Filter:
    """The part of a layer that images of any shape share. It is made once, and is a quick key for other caches."""

    def __init__(self, w: Tensor, groups: int, is_transposed: bool, slides: tuple[tuple[int, int, int], ...]) -> None:
        self.w, self.groups, self.is_transposed, self.slides = w, groups, is_transposed, slides
        self.window, (filters, channels) = five_axes(w.shape, 1)[2:], w.shape[:2]
        self.per_group, self.summed = (channels, filters // groups) if is_transposed else (filters // groups, channels)
        self.is_depthwise = self.per_group == self.summed == 1
        self.terms = self.summed * math.prod(self.window)
        self.loops = tuple(map(self._loop, range(3)))
        """For each axis, a kernel's scalars for a loop over its taps."""

    def _loop(self, axis: int) -> tuple[int, ...]:
        stride, before, dilation = self.slides[axis]
        steps = (stride, -dilation) if self.is_transposed else (1, dilation)
        return self.window[axis], Divisor(stride), before, *steps


_filter = functools.lru_cache(256)(Filter)


class Layer:
    """`tiled` is the tensor that work-items divide among them, and `source` the one under the filter's taps."""

    def __init__(self, problem: Convolution, device: Device, is_last: bool) -> None:
        self.problem, self.device, self.is_last, self.is_gpu = problem, device, is_last, device.traits.is_gpu
        self.is_transposed = problem.direction == "data"
        image, response = problem.image, problem.response
        self.tiled, self.source = (image, response) if self.is_transposed else (response, image)
        self.shape, self.source_shape = five_axes(self.tiled.shape, 1), five_axes(self.source.shape, 1)
        self.filter = own = _filter(problem.filters, problem.groups, self.is_transposed, geometry(problem))
        self.window, self.slides, self.per_group, self.summed = own.window, own.slides, own.per_group, own.summed
        self.is_depthwise = own.is_depthwise
        self.name = f"{'depthwise' if own.w.shape[1] == 1 else 'stem'}-{'last' if is_last else 'first'}"
        self.lanes = self._lanes()
        """On a GPU, the most elements of `tiled` in one access. On a CPU, those in a vector. 0 if none suits."""
        self.streams = not self.is_gpu and (not is_last or self._waits_for_memory())
        """For its tiles."""

    def _waits_for_memory(self) -> bool:
        """A small filter with a stride or a dilation does little with each element that it loads."""
        (stride, _, dilation), is_forward = self.slides[1], self.problem.direction == "forward"
        is_small = self.is_depthwise and self.window[2] <= 3 and self.shape[1] >= 2 * self.lanes
        return is_forward and is_small and stride * dilation > 1

    def _lanes(self) -> int:
        # Lanes that are not all of one group must each be a whole group.
        shared = self.per_group if self.is_last and not self.is_depthwise else 0
        if not self.is_gpu:
            lanes = arguments.cpu_lanes(self.tiled, self.device.traits)
            return 0 if shared and (shared < lanes or (self.problem.groups > 1 and shared % lanes)) else lanes
        lanes = self.chunk(self.tiled, shared)
        if residual := getattr(self.problem, "residual", None):
            lanes = self.chunk(residual, lanes)
        if self.is_last:
            lanes = arguments.widest_chunk(self.tiled, [getattr(self.problem, "bias", None)], lanes)
        return self.chunk(self.source, lanes) if self.is_last and not shared else lanes

    def strip_length(self, axis: int, multiple: int = 1) -> int:
        """A CPU needs about 8 sums to keep its multipliers busy, and AVX2 has no registers for many more."""
        shorter, longer, extent = 7 - 7 % multiple, 8 - 8 % multiple, self.shape[axis]
        return shorter if -(-extent // shorter) == -(-extent // longer) else longer

    def strip_lanes(self, columns: int) -> int:
        """A small plane would leave most of AVX-512's lanes empty."""
        return min(self.lanes, 8) if columns <= 8 else self.lanes

    def chunk(self, tensor: Tensor, *distances: int) -> int:
        """The widest access, if tiles start at multiples of these distances."""
        axis = 1 if self.is_last else tensor.rank - 1
        steps = list(tensor.steps)
        steps[axis] = tensor.shape[axis]
        return math.gcd(16 // tensor.itemsize, tensor.alignment // tensor.itemsize, *steps, *distances)
