"""Neighbouring layers as one node of autograd.

Layer by layer, Python takes longer to launch a training step than a GPU takes to run it. A stretch runs its layers'
code once for each signature, on placeholders, and from then on only launches.
"""

import contextlib
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from pyhipdnn._core.settings import log
from pyhipdnn._core.tensor import FULL_ALIGNMENT
from pyhipdnn._planning.dispatch import choice_stamp
from pyhipdnn._torch_backend.autograd import REFUSALS, Order, differentiated, in_order, is_plain
from pyhipdnn._torch_backend.convolutions import switches
from pyhipdnn._torch_backend.replacement import require_plain
from pyhipdnn._torch_backend.stretch_plan import Member, StretchPlan

Entry = tuple[int, Order, torch.dtype]
"""An input's number, and how the layer that keeps it wants it."""
_REMEMBERED_SIGNATURES = 64


class Stretch:
    def __init__(self, members: Sequence[Member], entries: Sequence[Entry], order: Order) -> None:
        self._members, self._entries, self._order = members, entries, order
        self._plans: dict[tuple[Any, ...], StretchPlan | None] = {}
        self.__name__ = "pyhipdnn_stretch"

    def __call__(self, *given: Tensor) -> Tensor:
        try:
            require_plain(given)
        except TypeError:
            y = self.layer_by_layer(*given)
            is_turned_back = self._order != self._members[-1].replacement.order  # to channels-first
            return y.contiguous() if is_turned_back else y
        inputs = list(given)
        for number, order, dtype in self._entries:  # outside, so that the copy is kept and not the original too
            inputs[number] = in_order(inputs[number], order, dtype)
        plan = self._plan(inputs)
        apply: Any = StretchFunction.apply
        return in_order(apply(self, plan, *inputs) if plan else self.layer_by_layer(*inputs), self._order)

    def layer_by_layer(self, *inputs: Tensor) -> Tensor:
        values: dict[int, Tensor] = dict(enumerate(inputs))
        for number, member in enumerate(self._members, len(inputs)):
            values[number] = member.call(member.replacement, values)
            for finished in member.last_to_read:
                del values[finished]
        return values[number]

    def _plan(self, inputs: Sequence[Tensor]) -> StretchPlan | None:
        signatures = [
            (x.shape, x.stride(), x.dtype, x.device, x.requires_grad, x.is_neg(), x.data_ptr() % FULL_ALIGNMENT)
            for x in inputs
        ]
        key = (torch.is_grad_enabled(), switches(), choice_stamp(), *signatures)
        with contextlib.suppress(KeyError):
            return self._plans[key]
        try:
            plan = StretchPlan(self._members, inputs)
        except REFUSALS as error:
            log.info("%d layers run one by one, because %s", len(self._members), error)
            plan = None
        self._plans = dict([*list(self._plans.items())[1 - _REMEMBERED_SIGNATURES :], (key, plan)])
        return plan


class StretchFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, stretch: Stretch, plan: StretchPlan, *inputs: Tensor) -> Tensor:
        y, *kept = plan.forward(inputs)
        if any(ctx.needs_input_grad):
            pairs, kind = list(zip(inputs, plan.is_statistic, strict=True)), y.device.type
            ctx.save_for_backward(*kept, *[None if is_statistic else x for x, is_statistic in pairs])
            ctx.statistics = [x if is_statistic else None for x, is_statistic in pairs]
            ctx.stretch, ctx.plan = stretch, plan
            ctx.autocast = kind, torch.get_autocast_dtype(kind), torch.is_autocast_enabled(kind)
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Any, ...]:
        y, packed, *saved = ctx.saved_tensors
        inputs = [statistic if x is None else x for x, statistic in zip(saved, ctx.statistics, strict=True)]
        if not torch.is_grad_enabled() and is_plain(dy):
            return None, None, *ctx.plan.backward(inputs, y, packed, dy)

        # For a second derivative, or many at once, the layers run again. They must not update the statistics twice.
        def again(*inputs: Tensor) -> Any:
            with torch.autocast(*ctx.autocast):
                return ctx.stretch.layer_by_layer(*inputs)

        inputs = [
            x.clone() if is_statistic else x for x, is_statistic in zip(inputs, ctx.plan.is_statistic, strict=True)
        ]
        return None, None, *differentiated(again, ctx.needs_input_grad[2:], dy, *inputs)
