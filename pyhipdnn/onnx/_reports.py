"""A plan's steps for people: what is expected of each, and what was measured."""

import functools
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from pyhipdnn._core.features import layout_of
from pyhipdnn._core.problem import Problem
from pyhipdnn._devices import Device
from pyhipdnn.onnx._plan import Call, NetworkPlan, run_calls

_CALLS, _SAMPLES = 4, 3


class StepReport(NamedTuple):
    nodes: str
    problem: Problem
    engine: str
    layout: str
    seconds: float
    source: str
    """"estimated", "measured" by tuning, or "profiled"."""
    least_seconds: float
    """What its bytes take at the speed of a copy."""


class NetworkReport(NamedTuple):
    device: str
    workspace_size: int
    steps: tuple[StepReport, ...]

    def __str__(self) -> str:
        total = sum(step.seconds for step in self.steps)
        width = max((len(step.engine) for step in self.steps), default=0)
        lines = [f"step {'time, us':>10} share {'memory, us':>10}  {'source':9}  {'engine':{width}}  layout  nodes"]
        for number, step in enumerate(self.steps, 1):
            times = f"{step.seconds * 1e6:10.1f} {step.seconds / (total or 1):5.1%} {step.least_seconds * 1e6:10.1f}"
            lines.append(f"{number:4} {times}  {step.source:9}  {step.engine:{width}}  {step.layout:6}  {step.nodes}")
        least = sum(step.least_seconds for step in self.steps)
        summary = f"{total * 1e6:,.1f} us, of which memory alone needs {least * 1e6:,.1f}"
        return "\n".join([*lines, f"on {self.device}: {summary}; workspace {self.workspace_size:,} bytes"])


def explained(plan: NetworkPlan, device: Device) -> NetworkReport:
    steps = []
    for step, (cost, _) in zip(plan.program.steps, plan.choices, strict=True):
        nodes = " + ".join(f"{node.kind} {node.name}".strip() for node in step.nodes)
        out, least = step.problem.out, step.problem.nbytes / device.traits.bandwidth
        work, layout = (
            f"{step.purpose}, for {nodes}" if step.purpose else nodes,
            layout_of(out, 1) if out.rank > 2 else "-",
        )
        steps.append(StepReport(work, step.problem, str(cost.candidate), layout, cost.seconds, cost.source, least))
    return NetworkReport(device.description, plan.workspace_size, tuple(steps))


def profiled(plan: NetworkPlan, device: Device, pointers: Sequence[int], workspace: int) -> NetworkReport:
    """Each step is repeated alone, on what the steps before it have left."""
    report, steps = explained(plan, device), []

    def run(call: Call) -> None:
        run_calls([call], device.stream())

    for step, call in zip(report.steps, plan.calls(pointers, workspace), strict=True):
        run(call)
        seconds = statistics.median(device.time([functools.partial(run, call)] * _CALLS, _SAMPLES))
        steps.append(step._replace(seconds=seconds, source="profiled"))
    return report._replace(steps=tuple(steps))
