"""Candidates for a GPU: a product for each piece, with the image's windows as a matrix of positions and channels."""

import dataclasses
import math

from pyhipdnn._core.tensor import Tensor, channels_last
from pyhipdnn._devices import Device
from pyhipdnn._engines.base import Candidate
from pyhipdnn._engines.blas.products import ENGINE, LARGEST_WORKSPACE, as_matrices, product
from pyhipdnn._engines.chain import Chain, Placed, Slot, placed_operands
from pyhipdnn._engines.steps import add_copy, best, best_epilogue
from pyhipdnn._ops.conv.blas import winograd
from pyhipdnn._ops.conv.blas.pieces import Piece, folding, pieces, unfolding
from pyhipdnn._ops.conv.problem import Convolution
from pyhipdnn._ops.reduce.problem import Reduce

_ROOM = 256 << 20
_UNFOLDING = 1.5
"""It takes a large workspace, and the vendors have transforms that their estimates miss.

So it must be clearly ahead to be chosen.
"""
_TRANSFORM = 1.1
"""Times the plain product's estimate. A transform is less exact, so only a measurement may let it win."""
_TILE_SIDE = 128
"""About the part of a product that one unit of the GPU works on."""
_TRANSPOSED = (0, 2, 1)
_WORTH_TRANSPOSING = 4
"""Channels in a group. With fewer, unfolding gains nothing from having them last."""


def is_pointwise(problem: Convolution) -> bool:
    is_alike = problem.image.shape[2:] == problem.response.shape[2:] and not any(map(any, problem.padding))
    return is_alike and max(*problem.filters.shape[2:], *problem.stride) == 1


def candidates(problem: Convolution, device: Device) -> list[Candidate]:
    name = "gemm" if is_pointwise(problem) else "im2row"
    found = [Products(problem, device, by_image=False).finish(name)]
    planes = (_stack(tensor, 1, tensor.shape[0]) for tensor in (problem.image, problem.response))
    if name == "gemm" and problem.groups == 1 and problem.image.order[-1] != 1 and all(planes):
        found.append(Products(problem, device, by_image=True).finish("gemm-by-image"))
    for transform in winograd.candidates(problem, _room(problem), device):
        found.append(dataclasses.replace(transform, estimate=_TRANSFORM * found[0].estimate, last_resort=True))
    return found


def _room(problem: Convolution) -> int:
    """For temporaries, beside the library's own workspace and the filters."""
    limit, beside = problem.workspace_limit, LARGEST_WORKSPACE + 12 * problem.filters.size
    return _ROOM if limit is None else min(max(limit - beside, limit // 4, 1), _ROOM)


def _stack(images: Tensor, groups: int, count: int = 1) -> Tensor | None:
    """A matrix of positions and channels for each group, or for each of `count` runs of images, if BLAS can use it."""
    (batch, channels, *space), (between, across, *down) = images.shape, images.strides
    split = Tensor(images.dtype, (batch // count, *space, 1), (between, *down, 0))
    if not (merged := split.merged(images.rank - 1)):
        return None
    step = across * channels // groups if groups > 1 else between * batch // count
    shape = (groups * count, merged.shape[0], channels // groups)
    stack = Tensor(images.dtype, shape, (step, merged.strides[0], across), images.alignment)
    return stack if as_matrices(stack) else None


def _last(tensor: Tensor, dtype: str | None = None) -> Tensor:
    return Tensor.dense(dtype or tensor.dtype, tensor.shape, channels_last(tensor.rank))


class Products:
    """Builds one candidate. `by_image` takes each image of a 1x1 convolution as a matrix, where it lies."""

    def __init__(self, problem: Convolution, device: Device, *, by_image: bool) -> None:
        self.problem, self.device, self.by_image = problem, device, by_image
        self.is_pointwise, self.dtype = is_pointwise(problem), problem.first.compute_dtype
        self.chain, self.operands = Chain(), placed_operands(problem)

    def finish(self, name: str) -> Candidate:
        problem = self.problem
        parts = list(pieces(problem, _room(problem), self._needed))
        if problem.direction == "weight":
            self._sum_filters(parts)
        else:
            self._write_images(parts)
        candidate = self.chain.finish(ENGINE, name)
        if self.is_pointwise:
            return candidate
        return dataclasses.replace(candidate, estimate=_UNFOLDING * candidate.estimate, last_resort=True)

    def _count(self, piece: Piece) -> int:
        """The runs of images that are matrices of their own. Few filters alone would leave most of the GPU idle."""
        batch, (filters, *window) = piece.response.tensor.shape[0], self.problem.filters.shape
        if self.by_image or self.problem.direction != "weight" or self.problem.groups > 1:
            return batch if self.by_image else 1
        tiles = -(-filters // _TILE_SIDE) * -(-math.prod(window) // _TILE_SIDE)
        return next(n for n in range(min(max(self.device.traits.units // tiles, 1), batch), 0, -1) if batch % n == 0)

    def _matrices(self, tensor: Tensor, piece: Piece) -> Tensor | None:
        return _stack(tensor, self.problem.groups, self._count(piece))

    def _windows(self, piece: Piece) -> Tensor:
        """As an image whose channels are the entries of a window. The data direction still has to sum them."""
        problem, (batch, _, *space) = self.problem, piece.response.tensor.shape
        shape = (batch, problem.groups * math.prod(problem.filters.shape[1:]), *space)
        return Tensor.dense(
            self.dtype if problem.direction == "data" else problem.first.dtype, shape, channels_last(len(shape))
        )

    def _copies_image(self, piece: Piece) -> bool:
        image = piece.image.tensor
        if self.is_pointwise:
            return not self._matrices(image, piece)
        return image.order[-1] != 1 and self.problem.filters.shape[1] >= _WORTH_TRANSPOSING

    def _needed(self, piece: Piece) -> int:
        nbytes = piece.image.tensor.nbytes * self._copies_image(piece)
        nbytes += 0 if self._matrices(piece.response.tensor, piece) else piece.response.tensor.nbytes
        nbytes += 0 if self.is_pointwise else self._windows(piece).nbytes
        is_split = self.problem.direction == "weight" and self._count(piece) > 1
        return nbytes + is_split * 4 * self._count(piece) * self.problem.filters.size

    def _filter_stack(self, filters: Tensor, count: int, between: int = 0) -> Tensor:
        """For dense filters with their channels last."""
        groups, terms = self.problem.groups, math.prod(filters.shape[1:])
        strides = (filters.nbytes // groups if groups > 1 else between, terms * filters.itemsize, filters.itemsize)
        return Tensor(filters.dtype, (groups * count, filters.shape[0] // groups, terms), strides, filters.alignment)

    def _multiply(self, stacks: tuple[Tensor | None, ...], *slots: Slot) -> None:
        a, b, c = filter(None, stacks)
        self.chain.add(product(a, b, c, self.device, allow_tf32=self.problem.allow_tf32), *slots)

    def _read_windows(self, piece: Piece) -> Placed:
        if self._copies_image(piece):
            piece = piece._replace(
                image=add_copy(self.chain, piece.image, self.chain.place(_last(piece.image.tensor)), self.device)
            )
        if self.is_pointwise:
            return piece.image
        windows = self.chain.place(self._windows(piece))
        self.chain.add(unfolding(self.problem, piece, windows.tensor, self.device), piece.image.slot, windows.slot)
        return windows

    def _response_in(self, piece: Piece) -> Placed:
        """The response itself if BLAS can use it, and else room for it."""
        fits = self._matrices(piece.response.tensor, piece)
        return piece.response if fits else self.chain.place(_last(piece.response.tensor))

    def _move(self, source: Placed, destination: Placed) -> Placed:
        return destination if source == destination else add_copy(self.chain, source, destination, self.device)

    def _write_images(self, parts: list[Piece]) -> None:
        filters, out = self.operands["w"], self.operands["out"]
        if not filters.tensor.is_dense(channels_last(filters.tensor.rank)):
            filters = add_copy(self.chain, filters, self.chain.place(_last(filters.tensor)), self.device)
        for piece in parts:
            with self.chain.scope():
                stack = self._filter_stack(filters.tensor, self._count(piece))
                (self._forward if self.problem.direction == "forward" else self._data)(
                    piece, Placed(stack, filters.slot)
                )
        bias, residual, activation = (getattr(self.problem, name, None) for name in ("bias", "residual", "activation"))
        if bias or residual or activation:
            step = best_epilogue(
                self.device, x=out.tensor, bias=bias, residual=residual, activation=activation, out=out.tensor
            )
            added = (tensor and self.operands[name].slot for name, tensor in (("bias", bias), ("residual", residual)))
            self.chain.add(dataclasses.replace(step, extra_roundings=1), out.slot, *added, out.slot)

    def _forward(self, piece: Piece, filters: Placed) -> None:
        windows, result = self._read_windows(piece), self._response_in(piece)
        stacks = (
            self._matrices(windows.tensor, piece),
            filters.tensor.arranged(_TRANSPOSED),
            self._matrices(result.tensor, piece),
        )
        self._multiply(stacks, windows.slot, filters.slot, result.slot)
        self._move(result, piece.response)

    def _data(self, piece: Piece, filters: Placed) -> None:
        response = self._move(piece.response, self._response_in(piece))
        image = self.chain.place(_last(piece.image.tensor)) if self._copies_image(piece) else piece.image
        windows = image if self.is_pointwise else self.chain.place(self._windows(piece))
        stacks = self._matrices(response.tensor, piece), filters.tensor, self._matrices(windows.tensor, piece)
        self._multiply(stacks, response.slot, filters.slot, windows.slot)
        if not self.is_pointwise:
            self.chain.add(
                folding(self.problem, piece._replace(image=image), windows.tensor, self.device),
                windows.slot,
                image.slot,
            )
        self._move(image, piece.image)

    def _sum_filters(self, parts: list[Piece]) -> None:
        """The pieces' shares are added in the compute dtype, and rounded once."""
        out = self.operands["out"]
        is_direct = len(parts) == 1 and out.tensor.is_dense(channels_last(out.tensor.rank))
        total = out if is_direct else self.chain.place(_last(out.tensor, self.dtype))
        for piece in parts:
            with self.chain.scope():
                share = total if piece is parts[0] else self.chain.place(total.tensor)
                self._weight(piece, share)
                if share != total:
                    step = best_epilogue(self.device, x=total.tensor, residual=share.tensor, out=total.tensor)
                    self.chain.add(step, total.slot, None, share.slot, total.slot)
        self._move(total, out)

    def _weight(self, piece: Piece, share: Placed) -> None:
        windows, count, size = self._read_windows(piece), self._count(piece), share.tensor.size
        response = self._move(piece.response, self._response_in(piece))
        result = share if count == 1 else self.chain.place(Tensor.dense(self.dtype, (count, size)))
        each = share.tensor if count == 1 else _last(share.tensor, self.dtype)
        gradients = self._matrices(response.tensor, piece)
        stacks = gradients and gradients.arranged(_TRANSPOSED), self._matrices(windows.tensor, piece)
        self._multiply(
            (*stacks, self._filter_stack(each, count, each.nbytes)), response.slot, windows.slot, result.slot
        )
        if count > 1:
            flat = dataclasses.replace(Tensor.dense(share.tensor.dtype, (1, size)), alignment=share.tensor.alignment)
            self.chain.add(
                best(Reduce(x=result.tensor, axis=0, mode="add", out=flat), self.device), result.slot, share.slot
            )
