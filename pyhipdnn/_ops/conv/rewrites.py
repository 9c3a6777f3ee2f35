"""Every engine takes (N, C, ...) with zeros for padding. These rules bring any convolution into that form."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from pyhipdnn._core.tensor import Tensor
from pyhipdnn._devices import Device, Run, Stream
from pyhipdnn._engines.base import Candidate
from pyhipdnn._engines.chain import Chain, Placed, operand_slots, padded, placed_operands
from pyhipdnn._engines.steps import add_copy, best, best_epilogue, through_copies
from pyhipdnn._ops.conv.problem import Convolution
from pyhipdnn._ops.reduce.problem import Reduce

TEMPORARY_BYTES = {"cpu": 48 << 20, "gpu": 512 << 20}
"""A rule that copies images takes about this many bytes of them at a time."""


class Rewrite(NamedTuple):
    problem: Convolution
    around: Callable[[Candidate], Candidate] = lambda candidate: candidate
    """Turns a candidate for `problem` into one for the problem that was rewritten."""

    def then(self, rule: Callable[..., "Rewrite"], *arguments: object) -> "Rewrite":
        problem, around = rule(self.problem, *arguments)
        return self if problem is self.problem else Rewrite(problem, lambda inner: self.around(around(inner)))

    def named(self, suffix: str) -> "Rewrite":
        return self._replace(around=lambda inner: replace(self.around(inner), name=f"{inner.name}-{suffix}"))

    def offers(self, offer: Callable[[Convolution], list[Candidate]]) -> list[Candidate]:
        return list(map(self.around, offer(self.problem)))


def plain(problem: Convolution, device: Device) -> Rewrite:
    problem = problem.in_usual_order()
    if problem.padding_mode == "zeros":
        return Rewrite(problem)
    if not (any(map(any, problem.padding)) and problem.image.size):
        return Rewrite(problem.replace(padding_mode="zeros"))
    most = images_that_fit(problem, 2 * _padded_image(problem).nbytes, device)
    return in_batches(problem, most).then(_folded if problem.direction == "data" else _with_borders, device)


def images_that_fit(problem: Convolution, nbytes: int, device: Device) -> int:
    """`nbytes` is what the whole batch would take."""
    room = min(TEMPORARY_BYTES[device.kind], math.inf if problem.workspace_limit is None else problem.workspace_limit)
    return int(room) * problem.first.shape[0] // max(nbytes, 1)


def in_batches(problem: Convolution, most: int) -> Rewrite:
    """At most so many images at a time, and at least one. A weight gradient, which sums over them, stays whole."""
    batch, most = problem.first.shape[0], max(most, 1)
    if batch <= most or problem.direction == "weight":
        return Rewrite(problem)
    size, whole = -(-batch // -(-batch // most)), problem.batched
    parts = {
        n: Tensor(t.dtype, (size, *t.shape[1:]), t.strides, math.gcd(t.alignment, t.strides[0]))
        for n, t in whole.items()
    }
    strides = [whole[name].strides[0] if name in whole else 0 for name in operand_slots(problem)]

    def around(inner: Candidate) -> Candidate:
        def prepare() -> Run:
            part = inner.prepare()

            def run(pointers: Sequence[int], workspace: int, stream: Stream) -> None:
                for start in range(0, batch, size):
                    first = min(start, batch - size)  # the last part repeats some images, so that all are alike
                    part([p + first * stride for p, stride in zip(pointers, strides, strict=True)], workspace, stream)

            return run

        return replace(inner, prepare=prepare, estimate=inner.estimate * -(-batch // size))

    return Rewrite(problem.with_images(parts), around)


def on_copies(problem: Convolution, layouts: dict[str, Tensor], device: Device) -> Rewrite:
    if not layouts:
        return Rewrite(problem)
    inner = problem.replace(**layouts, workspace_limit=room_beside(problem, *layouts.values()))
    return Rewrite(inner, lambda candidate: through_copies(candidate.name, problem, layouts, candidate, device))


def in_dense_order(problem: Convolution, order: Sequence[int], device: Device) -> Rewrite:
    """Copies the images that are not dense in this order, a few at a time."""
    unfit = [name for name, tensor in problem.batched.items() if not tensor.is_dense(order)]
    nbytes = sum(getattr(problem, name).nbytes for name in unfit)
    rewrite = in_batches(problem, images_that_fit(problem, nbytes, device))
    layouts = {name: Tensor.dense(problem.first.dtype, getattr(rewrite.problem, name).shape, order) for name in unfit}
    return rewrite.then(on_copies, layouts, device).named("staged")


def room_beside(problem: Convolution, *temporaries: Tensor) -> int | None:
    limit = problem.workspace_limit
    return limit and max(limit - sum(padded(tensor.nbytes) for tensor in temporaries), 0)


def _padded_image(problem: Convolution) -> Tensor:
    image = problem.image
    return image.like(
        shape=(*image.shape[:2], *(n + sum(p) for n, p in zip(image.shape[2:], problem.padding, strict=True)))
    )


def _unpadded(problem: Convolution, image: Tensor) -> Convolution:
    limit = room_beside(problem, image)
    return problem.with_images({problem.ROLES[0]: image}, padding=0, padding_mode="zeros", workspace_limit=limit)


def _interior(problem: Convolution, whole: Placed) -> Placed:
    return whole.window(problem.image.shape, (0, 0, *(before for before, _ in problem.padding)))


def _borders(problem: Convolution, whole: Placed) -> Iterator[tuple[int, Placed, Placed]]:
    """The axis of each border of the padded image, the border, and the view that it repeats."""
    for axis, (before, after) in enumerate(problem.padding, 2):
        stop = before + problem.image.shape[axis]
        step, *sources = {
            "reflect": (-1, 2 * before, stop - 2),
            "symmetric": (-1, 2 * before - 1, stop - 1),
            "circular": (1, stop - before, before),
            "replicate": (0, before, stop - 1),
        }[problem.padding_mode]
        for start, count, source in zip((0, stop), (before, after), sources, strict=True):
            if count:
                yield axis, whole.sliced(axis, start, count), whole.sliced(axis, source, count, step)


def _with_borders(problem: Convolution, device: Device) -> Rewrite:
    image, x = _padded_image(problem), placed_operands(problem)["x"]

    def around(inner: Candidate) -> Candidate:
        chain = Chain()
        whole = chain.place(image)
        add_copy(chain, x, _interior(problem, whole), device)
        for _, border, source in _borders(problem, whole):
            add_copy(chain, source, border, device)
        chain.add(inner, *(operand_slots(problem) | {"x": whole.slot}).values())
        return chain.finish(inner.engine, inner.name)

    return Rewrite(_unpadded(problem, image), around)


def _folded(problem: Convolution, device: Device) -> Rewrite:
    """The gradient of the padded image, with each border added to what it repeats."""
    if problem.first.itemsize == 2:
        # Those sums can cancel, so their terms must not be rounded. TF32 holds every 16-bit value exactly.
        wide = {name: placed.tensor.like(dtype="float32") for name, placed in placed_operands(problem).items()}
        return on_copies(problem.replace(allow_tf32=True), wide, device).then(_folded, device)
    image, operands = _padded_image(problem), placed_operands(problem)

    def around(inner: Candidate) -> Candidate:
        chain = Chain()
        whole = chain.place(image)
        chain.add(inner, operands["dy"].slot, operands["w"].slot, whole.slot)
        for axis, border, source in _borders(problem, whole):
            if source.tensor.may_repeat_elements:
                sums = Reduce(x=border.tensor, axis=axis, mode="add")
                chain.add(best(sums, device), border.slot, (summed := chain.place(sums.out)).slot)
                border, source = summed, source.sliced(axis, 0, 1)
            step = best_epilogue(device, x=source.tensor, residual=border.tensor, out=source.tensor)
            chain.add(step, source.slot, None, border.slot, source.slot)
        add_copy(chain, _interior(problem, whole), operands["out"], device)
        return chain.finish(inner.engine, inner.name)

    return Rewrite(_unpadded(problem, image), around)
