"""The weight gradient of a layer with few channels and wide filters, such as a network's first.

Matrix units take 16-bit channels eight at a time, so three would leave them mostly idle. Here the taps along a row
become channels. That copies far less than unfolding whole windows would.
"""

import contextlib
from collections.abc import Callable

from pyhipdnn._core.errors import Declined
from pyhipdnn._core.tensor import Tensor, channels_last
from pyhipdnn._devices import Device
from pyhipdnn._engines.base import Candidate
from pyhipdnn._engines.chain import Chain, Placed, placed_operands
from pyhipdnn._engines.offers import Work, offer
from pyhipdnn._engines.steps import add_copy
from pyhipdnn._ops.conv.problem import Convolution
from pyhipdnn._ops.conv.rewrites import Rewrite, images_that_fit, on_copies, room_beside
from pyhipdnn.kernels.lang.launch import Divisor, Launch, Memory
from pyhipdnn.kernels.lang.tiles import Axis, Tile

SUFFIX = "rows-unfolded"
_FEW_CHANNELS, _FEWEST_TAPS, _CHANNELS_AT_ONCE = 4, 5, 8


def in_every_form(
    rewrite: Rewrite, offers: Callable[[Convolution], list[Candidate]], device: Device
) -> list[Candidate]:
    usual, *others = forms(rewrite, device)
    found = usual.offers(offers)
    with contextlib.suppress(Declined):
        found += [candidate for form in others for candidate in form.offers(offers)]
    return found


def forms(rewrite: Rewrite, device: Device) -> list[Rewrite]:
    """The problem as it is, and with its rows unfolded if that suits it."""
    problem = rewrite.problem
    x, (_, channels, *_, taps) = problem.image, problem.filters.shape
    is_stem = problem.groups == 1 and channels <= _FEW_CHANNELS and taps >= _FEWEST_TAPS and x.rank == 4
    if not (problem.direction == "weight" and is_stem and x.itemsize == 2 and problem.dilation[-1] == 1):
        return [rewrite]
    if images_that_fit(problem, x.nbytes + _unfolded_image(problem).nbytes, device) < x.shape[0]:
        return [rewrite]
    order = channels_last(x.rank)
    layouts = {} if x.is_dense(order) else {"x": Tensor.dense(x.dtype, x.shape, order)}
    return [rewrite, rewrite.then(on_copies, layouts, device).then(_with_rows_unfolded, device).named(SUFFIX)]


def _unfolded_image(problem: Convolution) -> Tensor:
    """It includes the padding. Its last channels may hold what follows the window; their gradients are dropped."""
    x, entries = problem.image, problem.filters.shape[1] * problem.filters.shape[-1]
    height = x.shape[2] + sum(problem.padding[0])
    shape = (x.shape[0], entries + -entries % _CHANNELS_AT_ONCE, height, problem.response.shape[3])
    return Tensor.dense(x.dtype, shape, channels_last(x.rank))


def _with_rows_unfolded(problem: Convolution, device: Device) -> Rewrite:
    image, (filters, channels, filter_rows, _) = _unfolded_image(problem), problem.filters.shape
    sums = Tensor.dense(image.dtype, (filters, image.shape[1], filter_rows, 1), channels_last(image.rank))
    inner = problem.replace(
        x=image,
        out=sums,
        w_shape=sums.shape,
        stride=(problem.stride[0], 1),
        padding=0,
        workspace_limit=room_beside(problem, image, sums),
    )

    def around(candidate: Candidate) -> Candidate:
        chain, operands = Chain(), placed_operands(problem)
        unfolded, summed = chain.temporary(image), chain.temporary(sums)
        chain.add(_unfolding(problem, image, device), operands["x"].slot, unfolded)
        chain.add(candidate, operands["dy"].slot, unfolded, summed)
        wanted = Tensor(sums.dtype, problem.filters.shape, (*sums.strides[:-1], channels * sums.itemsize))
        add_copy(chain, Placed(wanted, summed), operands["out"], device)
        return chain.finish(candidate.engine, candidate.name)

    return Rewrite(inner, around)


def _unfolding(problem: Convolution, image: Tensor, device: Device) -> Candidate:
    x, lanes, (_, entries, rows, windows) = problem.image, _CHANNELS_AT_ONCE, image.shape
    across = tuple(n * x.shape[1] for n in (x.shape[3], problem.stride[1], problem.padding[1][0]))
    launch = Launch(
        "unfolding.unfold_rows",
        (Tile((Axis(lanes),), lanes),),
        (Memory(x.dtype), Memory(x.dtype, rounds=False)),
        (tuple(map(Divisor, (rows, windows, entries // lanes))), (x.shape[2], problem.padding[0][0]), across),
        image.size // lanes,
        largest_index=(x.shape[0] + 1) * rows * across[0],
    )
    return offer("unfold-rows", launch, Work(x.nbytes + image.nbytes, lanes * x.itemsize, 2 * lanes, 70), device)
