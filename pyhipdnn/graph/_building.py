"""From steps to engines: which can run a graph, and which runs each step of its plan."""

import contextlib
import dataclasses

from pyhipdnn._core import checks
from pyhipdnn._core.errors import NotSupportedError
from pyhipdnn._core.problem import Problem
from pyhipdnn._costs import known_costs
from pyhipdnn._devices import Device, required_device
from pyhipdnn._engines import Candidate
from pyhipdnn._engines.registry import engines
from pyhipdnn._planning.choice import choose, named_engines, preference, survey
from pyhipdnn._planning.prepared import policy
from pyhipdnn.graph._description import Description
from pyhipdnn.graph._lowering import lower
from pyhipdnn.graph._miopen_plugin import plugin_refusal
from pyhipdnn.graph._plan import GraphPlan
from pyhipdnn.graph._views import Step
from pyhipdnn.graph._workspace import Workspace


@dataclasses.dataclass(frozen=True)
class Support:
    """An engine's answer: true, or false with a reason."""

    reason: str | None

    def __bool__(self) -> bool:
        return self.reason is None

    def __str__(self) -> str:
        return self.reason or "yes"

    def __repr__(self) -> str:
        return "<yes>" if self else f"<no: {self.reason}>"


def _own_refusal(graph: Description, engine: str) -> str | None:
    """Asked for a whole graph, MIOpen answers as hipDNN's plugin does. Single steps are not bound by that."""
    return plugin_refusal(graph) if engine == "miopen" and graph.writers else None


def check_support(graph: Description, device_name: str | None) -> dict[str, Support]:
    device = required_device(device_name)
    graph.nodes()  # a cycle is an error, not an engine's reason
    try:
        distinct = {step.problem: step for step in reversed(lower(graph)) if not step.purpose}
    except (ValueError, NotSupportedError) as error:
        return {engine: Support(_own_refusal(graph, engine) or str(error)) for engine in engines()}

    def refusal(engine: str) -> str | None:
        for problem, step in reversed(distinct.items()):
            if reason := survey(problem, device, engine).declined.get(engine):
                return f"{step.nodes[0]}: {reason}"
        return None

    return {engine: Support(_own_refusal(graph, engine) or refusal(engine)) for engine in engines()}


def build(
    graph: Description,
    device_name: str | None,
    engine: str | None,
    benchmarking: bool,
    deterministic: bool,
    workspace_limit: int | None,
) -> GraphPlan:
    device, (asked, _) = required_device(device_name), named_engines(engine)
    deterministic = checks.flag("deterministic", deterministic)
    limit = None if workspace_limit is None else checks.integer("workspace_limit", workspace_limit, 0, 2**64)
    steps = lower(graph)
    if engine is not None and (reason := _own_refusal(graph, asked[0].name)):
        raise NotSupportedError(f"{asked[0].name} cannot run the graph: {reason}")
    workspace = Workspace(steps)
    if limit is not None and workspace.size > limit:
        raise NotSupportedError(f"the virtual tensors need {workspace.size} bytes, above workspace_limit={limit}")
    spare = None if limit is None else limit - workspace.size

    chosen: dict[tuple[Problem, str | None], Candidate] = {}
    candidates = []
    with _tuning(checks.flag("benchmarking", benchmarking)):
        for step in steps:
            problem = step.problem
            if "workspace_limit" in problem.OPTIONS and (deterministic or spare is not None):
                problem = problem.replace(deterministic=deterministic, workspace_limit=spare)
            # Only our own kernels copy and convert, as they do within the other engines' candidates.
            if (key := (problem, None if step.purpose else engine)) not in chosen:
                chosen[key] = _ready(step, problem, device, key[1], spare)
            candidates.append(chosen[key])
    return GraphPlan(graph, device, steps, candidates, workspace)


def _tuning(is_wanted: bool) -> contextlib.AbstractContextManager[object]:
    if not is_wanted:
        return contextlib.nullcontext()
    from pyhipdnn._tuning import benchmarking

    return benchmarking()


def _ready(step: Step, problem: Problem, device: Device, engine: str | None, spare: int | None) -> Candidate:
    try:
        if policy.tuner:
            policy.tuner(problem, device, engine)
        cost, run = choose(problem, device, engine)
        if spare is not None and cost.candidate.workspace_size > spare:  # only some operators have a limit of their own
            fitting = [c for c in survey(problem, device, engine).candidates if c.workspace_size <= spare]
            if fitting:
                cost, run = choose(problem, device, str(preference(problem, known_costs(device), fitting)[0].candidate))
    except NotSupportedError as error:
        raise NotSupportedError(f"{step.nodes[0]}: {error}") from None
    if spare is not None and (needed := cost.candidate.workspace_size) > spare:
        raise NotSupportedError(f"{step.nodes[0]} needs {needed} bytes, but workspace_limit leaves it {spare}")
    return dataclasses.replace(cost.candidate, prepare=lambda: run)
