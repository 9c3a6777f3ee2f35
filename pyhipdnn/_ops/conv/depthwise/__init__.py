"""Candidates for convolutions with few channels in a group: depthwise layers, image filters, and a network's stem."""

from collections.abc import Iterable

from pyhipdnn._core.tensor import Tensor, channels_last
from pyhipdnn._devices import Device
from pyhipdnn._engines.base import Candidate
from pyhipdnn._ops.conv.depthwise import filter_sums, sliding
from pyhipdnn._ops.conv.depthwise.layers import LARGEST_STRIDE, Layer
from pyhipdnn._ops.conv.problem import Convolution
from pyhipdnn._ops.conv.rewrites import TEMPORARY_BYTES, in_dense_order

_STEM_CHANNELS, _STEM_FILTERS = 4, 16
_FEW_CHANNELS = 8


def candidates(problem: Convolution, device: Device) -> list[Candidate]:
    if not _is_suited(problem):
        return []
    images, first, found = problem.batched.values(), problem.first, []
    is_last = problem.out.shape[1] + first.shape[1] > 2 and _all_run_along(images, 1)
    if _all_run_along(images, -1) and (not is_last or first.is_dense(range(first.rank))):
        found = _in_place(problem, device, is_last=False)
        if not device.traits.is_gpu and problem.direction == "forward" and problem.filters.shape[1] > 1:
            # A CPU's stem is several times quicker with the filters in the lanes.
            staged = in_dense_order(problem, channels_last(first.rank), device)
            found += staged.offers(lambda inner: _in_place(inner, device, is_last=True))
        return found
    if is_last:
        found = _in_place(problem, device, is_last=True)
        if found and problem.groups == problem.image.shape[1] == problem.response.shape[1] >= _FEW_CHANNELS:
            return found
    return found + _through_copies(problem, device)


def _is_suited(problem: Convolution) -> bool:
    filters, bias = problem.filters, getattr(problem, "bias", None)
    is_stem = problem.groups == 1 and filters.shape[1] <= _STEM_CHANNELS and filters.shape[0] >= _STEM_FILTERS
    return (
        (filters.shape[1] == 1 or is_stem)
        and problem.image.size > 0
        and problem.response.size > 0
        and max(problem.stride) <= LARGEST_STRIDE
        and (filters.is_whole and (bias is None or bias.is_dense()))
    )


def _all_run_along(tensors: Iterable[Tensor], axis: int) -> bool:
    return all(t.is_whole and (t.shape[axis] == 1 or t.strides[axis] == t.itemsize) for t in tensors)


def _in_place(problem: Convolution, device: Device, *, is_last: bool) -> list[Candidate]:
    layer = Layer(problem, device, is_last)
    if not layer.lanes:
        return []
    return filter_sums.candidates(layer) if problem.direction == "weight" else sliding.candidates(layer)


def _through_copies(problem: Convolution, device: Device) -> list[Candidate]:
    """Channels stay last only where they fill the lanes."""
    largest = max(problem.image, problem.response, key=lambda tensor: tensor.size)
    channels = problem.image.shape[1]
    is_last = largest.order[-1] == 1 and problem.groups == channels == problem.response.shape[1]
    is_last = is_last and channels >= _FEW_CHANNELS
    order = channels_last(largest.rank) if is_last else tuple(range(largest.rank))
    nbytes = sum(tensor.nbytes for tensor in problem.batched.values() if not tensor.is_dense(order))
    if problem.direction == "weight" and not device.traits.is_gpu and nbytes > 4 * TEMPORARY_BYTES[device.kind]:
        return []
    return in_dense_order(problem, order, device).offers(lambda inner: _in_place(inner, device, is_last=is_last))
