"""The launches that make up a norm, and the statistics that pass between them."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from pyhipdnn._core.tensor import Tensor
from pyhipdnn._devices import Device
from pyhipdnn._engines import arguments
from pyhipdnn._engines.base import Candidate
from pyhipdnn._engines.chain import Chain, Slot, operand_slots
from pyhipdnn._engines.lines import ChannelLines, Lines
from pyhipdnn._engines.offers import ENGINE
from pyhipdnn._engines.partials import Sets, totals
from pyhipdnn._engines.steps import best
from pyhipdnn._engines.sweep_tiles import Sweeper
from pyhipdnn._engines.sweeps import Sweep, Traffic, lookup
from pyhipdnn._ops.norm.problem import AxisNorm, ChannelNorm, Norm
from pyhipdnn._ops.pointwise.problem import Pointwise
from pyhipdnn.kernels.lang.launch import Memory

LARGE = ("x", "dy", "residual", "out", "dresidual")
_STATISTICS = ("mean", "rest", "inv_std")
_MOMENTS = ("counts", "centres", "deviations", "squares")
_PARTIALS, _TOTALS = ("partial sums", "partial products"), ("sums", "products")
_OF_CHANNELS = ("dy", "x", "weight", "bias", "residual", *_STATISTICS)
_MOST_ROWS_IN_TOTALS = 512
"""More are quicker with a sweep first, whose accesses are wide."""


class Steps:
    """Operands and temporaries go by name. One that a problem does not have is a null pointer."""

    def __init__(self, problem: Norm, device: Device) -> None:
        self._problem, self._device, self._chain = problem, device, Chain()
        self._dtype, self._weighs_positions = problem.x.compute_dtype, isinstance(problem, AxisNorm)
        self._tensors = {n: t for n, t in zip(problem.INPUTS + problem.OUTPUTS, problem.operands, strict=True) if t}
        for name in ("mean", "inv_std", "dweight", "dbias") if self._weighs_positions else ():
            if tensor := self._tensors.get(name):  # it is dense, in the order of the lines or the positions
                self._tensors[name] = Tensor.dense(tensor.dtype, [tensor.size])
        self._slots: dict[str, Slot] = {
            name: slot for name, slot in operand_slots(problem).items() if name in self._tensors
        }
        self._formula = arguments.formula(problem.options.get("activation"), problem.x)

    def sweeper(self, lines: Lines) -> Sweeper:
        by_position = self._weighs_positions and not lines.goes_down
        in_tiles = ("weight", "bias") if by_position else ("mean", "inv_std") if self._weighs_positions else ()
        tensors = [self._tensors.get(name) for name in (*LARGE, *in_tiles)]
        is_backward, operations = self._problem.is_backward, self._formula.operations
        keeps_sums = is_backward and self._weighs_positions
        return Sweeper(lines, tensors, self._device.traits, is_backward, not by_position, operations, 1, keeps_sums)

    def of_nothing(self) -> Candidate:
        """The statistics of an empty x are NaN, and its parameters' gradients 0."""
        nothing = Sets(1, 0, self._tensors[self._problem.OUTPUTS[1]].size, 1)
        if self._problem.is_backward:
            self._totals(nothing, _PARTIALS, ("dbias", "dweight"))
        else:
            self._temporaries(["rest"], nothing.number)
            self._combine(nothing, 0, ())
        return self._chain.finish(ENGINE, "empty")

    def whole(self, sweep: Sweep, of_channels: Any) -> Candidate:
        """Each group has whole lines, and measures them itself."""
        lookups = self._lookups(lookup(1, sweep.lines.number), of_channels)
        if not self._problem.is_backward:
            self._temporaries(["rest"] * bool(self._problem.updated), sweep.lines.number)
            self._forward(sweep, lookups, has_whole_lines=True)
            if self._problem.updated:
                self._update_running()
        elif self._weighs_positions:
            self._positions_backward(self.sweeper(sweep.lines).in_rounds(sweep), lookups, has_whole_lines=True)
        else:
            self._channels_backward(
                sweep, lookups[:2], ("dbias", "dweight"), ("out", "dresidual"), has_whole_lines=True
            )
        return self._chain.finish(ENGINE, sweep.name)

    def over_axes(self, sweeper: Sweeper) -> Candidate:
        """For lines in several parts."""
        lines, sweep = sweeper.lines, sweeper.summing()
        if "mean" not in self._problem.INPUTS:
            self._measure(sweep, sweep.sets(), lines.extent)
        lookups = self._lookups(lookup(1, lines.number), lookup(1, 1))
        if self._problem.is_backward:
            self._temporaries(_PARTIALS, lines.number * sweep.parts)
            self._temporaries(_TOTALS, lines.number)
            names = ("dy", "x", "weight", *_STATISTICS, *_PARTIALS)
            self._launch(sweep, "positions_sums", (), names, (lookups,), 10, 16)
            self._totals(sweep.sets(), _PARTIALS, _TOTALS)
            self._positions_backward(sweeper.in_rounds(sweep), lookups, has_whole_lines=False)
        else:
            self._forward(sweeper.writing(), lookups, has_whole_lines=False)
        return self._chain.finish(ENGINE, f"{sweep.name}-parts")

    def over_channels(self, way: ChannelLines) -> Candidate:
        problem = self._problem
        assert isinstance(problem, ChannelNorm)
        sweeper = self.sweeper(way.lines)._replace(sharing=way.lines.width // problem.group_count)
        sweep, groups, values = sweeper.summing(), problem.group_count, problem.values_in_statistic
        sets = way.sets(sweep.parts, groups, by_image=problem.by_image)
        if "mean" not in problem.INPUTS:
            self._measure(sweep, sets, values)
        numbers = (
            lookup(way.repeats * way.channels // groups, sets.outer * groups),
            lookup(way.repeats, way.channels),
        )
        if not problem.is_backward:
            self._forward(sweeper.writing(), self._lookups(*numbers), has_whole_lines=False)
            return self._chain.finish(ENGINE, f"{sweep.name}-parts")

        # The first launch can leave g in dresidual, if that holds it exactly. The second then reads one array less.
        is_exact = self._formula.name == "relu" or problem.x.dtype == self._dtype
        hands_over = is_exact and "dresidual" in self._tensors and self._formula.name != "identity"
        self._temporaries(_PARTIALS, way.lines.number * sweep.parts)
        self._channels_backward(sweep, numbers, _PARTIALS, ("", "dresidual" * hands_over))
        of_channels = way.sets(sweep.parts, way.channels, by_image=False)
        self._totals(of_channels, _PARTIALS, sums := ("dbias", "dweight"))
        if problem.by_image:  # otherwise a channel's sums are also its statistic's
            self._temporaries(sums := _TOTALS, sets.outer * groups)
            self._totals(sets, _PARTIALS, sums, weight=self._tensors.get("weight"), repeats=of_channels.span)
        if hands_over:
            self._slots["dy"], self._formula = self._slots["dresidual"], arguments.formula(None, problem.x)
            for name in ("residual", "dresidual"):
                del self._tensors[name], self._slots[name]
            sweeper = sweeper._replace(operations=self._formula.operations)
        sums = sums if problem.options.get("training", True) else ("", "")
        self._channels_backward(sweeper.writing(), numbers, sums, ("out", "dresidual"))
        return self._chain.finish(ENGINE, f"{sweep.name}-parts")

    def _channels_backward(
        self,
        sweep: Sweep,
        numbers: tuple[Any, Any],
        sums: tuple[str, str],
        results: tuple[str, str],
        *,
        has_whole_lines: bool = False,
    ) -> None:
        problem, does_write = self._problem, bool(results[0])
        assert isinstance(problem, ChannelNorm)
        (share,) = arguments.reals(problem.x, 1 / problem.values_in_statistic)
        scalars = (self._lookups(*numbers, sums), share, int(not problem.by_image), self._formula.parameters)
        options = (has_whole_lines or not does_write, does_write, self._formula.name)
        names, costs = (*_OF_CHANNELS, *sums, *results), (10 + 10 * has_whole_lines, 0 if does_write else 16)
        self._launch(sweep, "channels_backward", options, names, scalars, *costs)

    def _update_running(self) -> None:
        """After a launch with whole lines, which has left the variances as "rest"."""
        problem = self._problem
        assert isinstance(problem, ChannelNorm)
        momentum, count = problem.options["momentum"], problem.values_in_statistic
        for name, newest, factor in (("running_mean", "mean", 1.0), ("running_var", "rest", count / (count - 1))):
            old, new = (_as_vector(self._tensors[each]) for each in (name, newest))
            steps = ("mul", "a", 1.0 - momentum), ("mul", "b", factor), ("mul", "t1", momentum), ("add", "t0", "t2")
            step = best(Pointwise(a=old, b=new, out=old, steps=steps), self._device)
            self._chain.add(step, self._slots[name], self._slots[newest], *[None] * 4, self._slots[name])

    def _temporaries(self, names: Iterable[str], size: int) -> None:
        for name in names:
            self._tensors[name] = Tensor.dense(self._dtype, [size])
            self._slots[name] = self._chain.temporary(self._tensors[name])

    def _strides(self, *names: str) -> tuple[int, ...]:
        return tuple([arguments.channel_step(self._tensors.get(name)) for name in names])

    def _lookups(self, of_statistics: Any, of_channels: Any, sums: tuple[str, str] = _TOTALS) -> tuple[Any, ...]:
        return of_statistics, of_channels, self._strides("mean", "inv_std", "weight", "bias", *sums)

    def _real(self, name: str) -> np.floating[Any]:
        return arguments.reals(self._problem.x, self._problem.options.get(name, 0.0))[0]

    def _pointers(self, names: tuple[str, ...]) -> list[Memory]:
        scalar, traits = Tensor.dense(self._dtype, ()), self._device.traits
        stand_ins = (self._problem.x if name in LARGE else scalar for name in names)
        return [arguments.known_memory(self._tensors.get(n), s, traits) for n, s in zip(names, stand_ins, strict=True)]

    def _launch(
        self, sweep: Sweep, kernel: str, options: Any, names: tuple[str, ...], scalars: Any, *costs: int
    ) -> None:
        """`costs` are the operations for each element, less the activation's, and the bytes that each part leaves."""
        arrays = sum([name in LARGE and name in self._tensors for name in names])
        traffic = Traffic(arrays, costs[0] + self._formula.operations, *costs[1:])
        factory = kernel if "." in kernel else f"norm.{kernel}"
        step = sweep.launch(factory, options, self._pointers(names), scalars, traffic, self._device)
        self._chain.add(step, *map(self._slots.get, names))

    def _measure(self, sweep: Sweep, sets: Sets, values: int) -> None:
        self._temporaries([name for name in _STATISTICS if name not in self._tensors], sets.outer * sets.number)
        self._temporaries(_MOMENTS, sweep.lines.number * sweep.parts)
        self._launch(sweep, "moments.partial", (self._problem.is_centred,), ("x", *_MOMENTS), (), 6, 32)
        self._combine(sets, values, self._problem.UPDATED)

    def _combine(self, sets: Sets, values: int, updated: tuple[str, ...]) -> None:
        running = updated or ("", "")
        names, reals = (*_MOMENTS, *_STATISTICS, *running), (values, self._real("eps"), self._real("momentum"))
        options, scalars = (
            (self._problem.is_centred, self._dtype == "float32"),
            (self._strides("mean", "inv_std", *running), *np.array(reals, np.float64)),
        )
        step = sets.launch("moments.combine", options, self._pointers(names), scalars, self._device)
        self._chain.add(step, *map(self._slots.get, names))

    def _totals(self, sets: Sets, partials: tuple[str, str], results: tuple[str, str], **keywords: Any) -> None:
        one, other = map(self._tensors.get, results)
        step = totals(sets, self._dtype, (one, other), self._device, **keywords)
        self._chain.add(step, *map(self._slots.get, (*partials, "weight" if keywords.get("weight") else "", *results)))

    def _forward(self, sweep: Sweep, lookups: Any, *, has_whole_lines: bool) -> None:
        options = (has_whole_lines, self._problem.is_centred, self._weighs_positions, self._formula.name)
        names = ("x", "weight", "bias", "residual", *_STATISTICS, "out")
        scalars = (lookups, self._real("eps"), self._formula.parameters)
        self._launch(sweep, "forward", options, names, scalars, 12 if has_whole_lines else 6)

    def _positions_backward(self, sweep: Sweep, lookups: Any, *, has_whole_lines: bool) -> None:
        problem, extent, rows = self._problem, sweep.lines.extent, sweep.groups // sweep.parts
        shares = ("dweights", "dbiases")[: len(problem.OUTPUTS) - 1]
        self._stacked(shares, rows * extent)
        names = ("dy", "x", "weight", *_STATISTICS, *_TOTALS, "out", "dweights", "dbiases")
        rounds = (sweep.rounds, sweep.groups * sweep.course.group.size, extent)
        scalars = (lookups, self._real("eps"), *arguments.reals(problem.x, 1 / extent), rounds)
        options = (has_whole_lines, has_whole_lines and "mean" not in problem.INPUTS, problem.is_centred)
        self._launch(sweep, "positions_backward", options, names, scalars, 20)
        if rows > _MOST_ROWS_IN_TOTALS:
            matrix, start = Tensor.dense(self._dtype, [rows, extent]), self._slots["dweights"]
            columns = Sweeper(Lines(len(shares), extent, rows, True), [matrix], self._device.traits).summing()
            step = columns.launch(
                "reduce.partial", ("add",), [Memory(self._dtype)] * 2, (), Traffic(1, 2), self._device
            )
            self._stacked(shares, (rows := columns.parts) * extent)
            self._chain.add(step, start, self._slots["dweights"])
        self._totals(Sets(1, rows, extent, 1), ("dweights", "dbiases"), ("dweight", "dbias"))

    def _stacked(self, names: tuple[str, ...], size: int) -> None:
        """Temporaries that follow each other without a gap."""
        start = self._chain.temporary(Tensor.dense(self._dtype, [len(names), size]))
        for number, name in enumerate(names):
            self._tensors[name] = Tensor.dense(self._dtype, [size])
            self._slots[name] = start.shifted(number * self._tensors[name].nbytes)


def _as_vector(parameter: Tensor) -> Tensor:
    return Tensor(parameter.dtype, (parameter.size,), (sum(parameter.strides),), parameter.alignment)
