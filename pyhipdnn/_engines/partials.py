"""Launches of the kernels that combine partial results; see `kernels/partials.py`."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from pyhipdnn._core.tensor import Tensor
from pyhipdnn._devices import Device, Traits
from pyhipdnn._engines import arguments
from pyhipdnn._engines.base import Candidate
from pyhipdnn._engines.offers import Work, offer
from pyhipdnn.kernels.lang.launch import MAX_BLOCK, Divisor, Launch, Memory
from pyhipdnn.kernels.lang.tiles import Group


class Sets(NamedTuple):
    """Partial results of shape (outer, rows, number, span), of which each `[o, :, s, :]` is combined into one."""

    outer: int
    rows: int
    number: int
    span: int

    def group(self, traits: Traits) -> Group:
        entries = self.rows * self.span
        if not traits.is_gpu or entries <= 8:
            return Group()
        if self.span == 1 and self.outer * self.number >= 8 * traits.units:  # neighbouring sets share their accesses
            return Group(8 if entries <= 32 else 32, 8)
        return Group(32 if entries <= 128 else MAX_BLOCK)

    def launch(
        self,
        factory: str,
        options: tuple[Any, ...],
        pointers: Sequence[Memory],
        scalars: tuple[Any, ...],
        device: Device,
    ) -> Candidate:
        entries, sets, group = self.rows * self.span, self.outer * self.number, self.group(device.traits)
        layout = (Divisor(self.number), Divisor(self.span), entries, sets)
        items, block = -(-sets // group.gap) * group.span, group.block(device.traits.wave)
        launch = Launch(factory, (group, *options), tuple(pointers), (layout, *scalars), items, block, sets * entries)
        work = Work(16 * sets * entries, 16, 0, 100 + 100 * -(-entries // group.size))
        return offer(factory, launch, work, device)


def totals(
    sets: Sets,
    dtype: str,
    results: tuple[Tensor | None, Tensor | None],
    device: Device,
    *,
    weight: Tensor | None = None,
    repeats: int = 1,
) -> Candidate:
    """Its operands are two arrays of partial results, the weight, and the two results."""
    stand_in, traits = Tensor.dense(dtype, ()), device.traits
    pointers = [*[Memory(dtype)] * 2, *(arguments.known_memory(t, stand_in, traits) for t in (weight, *results))]
    strides = tuple(map(arguments.channel_step, (weight, *results)))
    return sets.launch("partials.totals", (), pointers, (Divisor(repeats), strides), device)
