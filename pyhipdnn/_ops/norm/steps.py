"""The launches that make up a norm, and the statistics that pass between them."""

import math
from typing import Any, NamedTuple

import numpy as np

from pyhipdnn._core.tensor import Tensor
from pyhipdnn._devices import Device
from pyhipdnn._engines import arguments
from pyhipdnn._engines.base import Candidate
from pyhipdnn._engines.chain import Chain, Slot, operand_slots
from pyhipdnn._engines.lines import Lines, Sets, Sweep, Traffic, choose_sweep, lookup, totals
from pyhipdnn._engines.offers import ENGINE
from pyhipdnn._ops.norm.problem import AxisNorm, Norm
from pyhipdnn.kernels.lang.launch import Memory

_READ = ("x", "dy", "residual")
LARGE = (*_READ, "out", "dresidual")
_STATISTICS = ("mean", "rest", "inv_std")
_FORWARD = ("x", "weight", "bias", "residual", *_STATISTICS, "out")
_BACKWARD = ("dy", *_FORWARD[:-1], "sums", "products", "out", "dresidual")


class StatisticSets(NamedTuple):
    sets: Sets
    repeats: int
    """How many neighbouring lines share one statistic."""
    values: int
    """How many elements one statistic covers."""

    @property
    def number(self) -> int:
        return self.sets.outer * self.sets.number


class Steps:
    """Operands and temporaries go by name. One that a problem does not have is a null pointer."""

    def __init__(self, problem: Norm, device: Device) -> None:
        self._problem, self._device, self._chain = problem, device, Chain()
        self._dtype, self._weighs_positions = problem.x.compute_dtype, isinstance(problem, AxisNorm)
        self._tensors = {n: t for n, t in zip(problem.INPUTS + problem.OUTPUTS, problem.operands, strict=True) if t}
        self._slots: dict[str, Slot] = {
            name: slot for name, slot in operand_slots(problem).items() if name in self._tensors
        }
        self._formula = arguments.formula(problem.options.get("activation"), problem.x)

    def finish(self, name: str) -> Candidate:
        return self._chain.finish(ENGINE, name)

    def sweep(self, lines: Lines) -> Sweep:
        in_tiles = (*LARGE, "weight", "bias") if self._weighs_positions and not lines.goes_down else LARGE
        tensors = [self._tensors.get(name) for name in in_tiles]
        return choose_sweep(lines, tensors, self._device.traits, is_heavy=self._problem.is_backward)

    def of_nothing(self) -> Candidate:
        """The statistics of an empty x are NaN, and its parameters' gradients 0."""
        nothing = Sets(1, 0, math.prod(self._problem.parameter_shape), 1)
        if self._problem.is_backward:
            self._totals(nothing, "dbias", "dweight")
        else:
            self._temporary("rest", nothing.number)
            self._combine(StatisticSets(nothing, 1, 0), ())
        return self.finish("empty")

    def whole(self, sweep: Sweep) -> None:
        """One launch, in which each group has whole lines."""
        for name in _STATISTICS if self._problem.is_backward else ():  # for the parameters' gradients
            self._temporary(name, sweep.lines.number)
        self._norm(sweep, "whole", (lookup(1, 1, None),) * 5)

    def in_parts(
        self, sweep: Sweep, statistics: StatisticSets, repeats: int = 1, of_channels: Sets | None = None
    ) -> None:
        """With a weight for each channel, `repeats` lines in a row share one, and `of_channels` gives its gradient."""
        if "mean" not in self._problem.INPUTS:
            self._measure(sweep, statistics)
        of_statistics = (
            self._tensors["mean"],
            Tensor.dense(self._dtype, [statistics.number]),
            self._tensors["inv_std"],
        )
        channels = of_channels.number if of_channels else 1
        lookups = (
            *(lookup(statistics.repeats, statistics.number, tensor) for tensor in of_statistics),
            *(lookup(repeats, channels, self._tensors.get(name)) for name in ("weight", "bias")),
        )
        if self._problem.is_backward:
            self._temporary("partials", 2 * sweep.lines.number * sweep.parts)
            self._norm(sweep, "sums", lookups)
            if of_channels:
                self._totals(of_channels, "dbias", "dweight")
            if self._problem.options.get("training", True):
                for name in ("sums", "products") if self._problem.is_centred else ("products",):
                    self._temporary(name, statistics.number)
                weighing = {"weight": self._tensors.get("weight"), "repeats": of_channels.span} if of_channels else {}
                self._totals(statistics.sets, "sums", "products", scale=1 / statistics.values, **weighing)
        self._norm(sweep.for_writing(self._device.traits), "write", lookups)

    def across(self, lines: Lines) -> None:
        """The gradients of weights that belong to positions, from the statistics that an earlier step has left."""
        if lines.goes_down:
            crossing, period = Lines(lines.outer, lines.extent, lines.width, False), lines.width
        else:
            crossing, period = Lines(1, lines.extent, lines.number, True), 0
        sweep = choose_sweep(crossing, (self._tensors["x"], self._tensors["dy"]), self._device.traits, is_heavy=True)
        self._temporary("partials", 2 * crossing.number * sweep.parts)
        names = ("dy", "x", *_STATISTICS, "partials")
        self._launch(sweep, "norm.across_lines", (), names, (period,), Traffic(2, 8, 16))
        _, rows, number, span = sweep.sets()
        self._totals(Sets(1, crossing.outer * rows, number, span), "dbias", "dweight")

    def _temporary(self, name: str, size: int) -> None:
        self._tensors[name] = Tensor.dense(self._dtype, [size])
        self._slots[name] = self._chain.temporary(self._tensors[name])

    def _pointers(self, names: tuple[str, ...]) -> list[Memory]:
        scalar, traits = Tensor.dense(self._dtype, ()), self._device.traits
        stand_ins = (self._problem.x if name in LARGE else scalar for name in names)
        return [arguments.known_memory(self._tensors.get(n), s, traits) for n, s in zip(names, stand_ins, strict=True)]

    def _launch(
        self, sweep: Sweep, factory: str, options: Any, names: tuple[str, ...], scalars: Any, traffic: Traffic
    ) -> None:
        step = sweep.launch(factory, options, self._pointers(names), scalars, traffic, self._device)
        self._chain.add(step, *map(self._slots.get, names))

    def _measure(self, sweep: Sweep, statistics: StatisticSets) -> None:
        for name in _STATISTICS:
            if name not in self._tensors:
                self._temporary(name, statistics.number)
        self._temporary("partials", 4 * sweep.lines.number * sweep.parts)
        self._launch(sweep, "moments.partial", (self._problem.is_centred,), ("x", "partials"), (), Traffic(1, 8, 32))
        self._combine(statistics, self._problem.UPDATED)

    def _combine(self, statistics: StatisticSets, updated: tuple[str, ...]) -> None:
        names = ("partials", *_STATISTICS, *(updated or ("", "")))
        strides = tuple(arguments.channel_step(self._tensors.get(name)) for name in ("mean", "inv_std", *names[4:]))
        reals = np.array([statistics.values, self._real("eps"), self._real("momentum")], np.float64)
        options, scalars = (self._problem.is_centred,), (strides, *reals)
        step = statistics.sets.launch("moments.combine", options, self._pointers(names), scalars, self._device)
        self._chain.add(step, *map(self._slots.get, names))

    def _real(self, name: str) -> np.floating[Any]:
        return arguments.reals(self._problem.x, self._problem.options.get(name, 0.0))[0]

    def _totals(self, sets: Sets, first: str, second: str, **keywords: Any) -> None:
        # Parameters with several axes are dense, and their elements lie in the order of the positions.
        results = [self._tensors.get(name) for name in (first, second)]
        one, other = (Tensor.dense(t.dtype, [t.size]) if t and t.rank > 1 and t.is_dense() else t for t in results)
        step = totals(sets, self._dtype, (one, other), self._device, **keywords)
        weight = "weight" if keywords.get("weight") else ""
        self._chain.add(step, *map(self._slots.get, ("partials", weight, first, second)))

    def _norm(self, sweep: Sweep, stage: str, lookups: tuple[Any, ...]) -> None:
        problem, formula = self._problem, self._formula
        names: tuple[str, ...] = _BACKWARD if problem.is_backward else _FORWARD
        if stage == "sums":
            names = tuple({"sums": "partials"}.get(name, name) for name in names)
        arrays = sum(name in self._tensors for name in (_READ if stage == "sums" else LARGE))
        sweeps = (2 + problem.is_backward) if stage == "whole" else 1
        traffic = Traffic(arrays, sweeps * (8 + formula.operations), 16 * (stage == "sums"))
        options = (stage if problem.is_backward else stage == "whole", problem.is_centred, self._weighs_positions)
        factory, scalars = (
            f"norm.{'backward' if problem.is_backward else 'forward'}",
            (lookups, self._real("eps"), formula.parameters),
        )
        self._launch(sweep, factory, (*options, formula.name), names, scalars, traffic)
