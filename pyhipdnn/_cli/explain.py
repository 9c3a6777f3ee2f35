"""`pyhipdnn explain`."""

import functools

import msgspec

from pyhipdnn._cli import common, reports
from pyhipdnn._cli.problems import DtypeOption, ProblemsArgument, ShapeOption, load_problems
from pyhipdnn._planning.explanations import Explanation, explain_problem

FORMAT = 1


def command(
    problems: ProblemsArgument,
    device: common.DeviceOption = None,
    json: reports.JsonOption = None,
    shape: ShapeOption = None,
    dtype: DtypeOption = None,
) -> None:
    """Show each candidate's cost and each other engine's reason. Nothing is run."""
    with common.exit_statuses():
        reports.check_destinations({"--json": json}, problems)
        distinct, found = load_problems(problems, shape, dtype, device), common.device_named(device)
        explanations = [explain_problem(problem, found) for problem in distinct]
        reports.publish("\n\n".join(map(str, explanations)), json, functools.partial(_to_json, explanations))
    if not any(explanation.engine for explanation in explanations):
        common.fail("no engine can run any of these problems", common.MISSING)


def _to_json(explanations: list[Explanation]) -> str:
    results = [{"engine": e.engine, "source": e.source} | vars(e) | {"problem": str(e.problem)} for e in explanations]
    content = msgspec.json.encode({"version": FORMAT, "command": "explain", "results": results})
    return msgspec.json.format(content).decode() + "\n"
