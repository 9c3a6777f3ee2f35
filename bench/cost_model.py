"""Judges the cost model on shapes that it was not fitted to. It reads cost tables, and needs no GPU.

    python bench/cost_model.py [TABLE...]        (default: the stored timings of networks that nothing was fitted to)

Each problem in turn is given to a model that has the shipped rows of its architecture, except those of the same shape,
whatever their batch size, dtype, layout or fused work. Where none are shipped, it has the table's own other rows.
The regret is the measured time of the model's choice over that of the fastest candidate.
"""

import statistics
import sys
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from pyhipdnn._core.problem import Problem
from pyhipdnn._costs.model import Model
from pyhipdnn._costs.rows import Row, engine_of
from pyhipdnn._costs.tables import SHIPPED, Table
from pyhipdnn._engines.registry import engines
from pyhipdnn._ops.conv.problem import Convolution

MEAN_TARGET, WORST_TARGET = 1.12, 1.5
NAMED_CASES = 5
RESULTS = Path(__file__).with_name("results")


class Regret(NamedTuple):
    ratio: float
    problem: Problem
    choice: str
    fastest: str


def shape_of(problem: Problem) -> tuple[object, ...]:
    if isinstance(problem, Convolution):
        return problem.image.shape[1:], problem.filters.shape
    return problem.first.shape[1:]


def regret(row: Row, problem: Problem, model: Model) -> Regret | None:
    """None where there is nothing to choose."""
    usable = {
        name: m for name, m in row.measurements.items() if m.status not in ("failed", "declined") and not m.departs
    }
    times = {name: m.us for name, m in usable.items() if m.us}
    # Without a measurement, a call does not load an engine that stands by.
    names = [name for name in usable if not engines()[engine_of(name)].is_standby(problem)]
    if len(usable) < 2 or not (times and names):
        return None
    factors = dict(zip(names, model.factors(problem, names), strict=True))
    choice, fastest = min(names, key=lambda name: usable[name].estimate_us * factors[name]), min(times, key=times.get)
    # A candidate that tuning skipped as hopeless counts with its estimate.
    return Regret(max(times.get(choice, usable[choice].estimate_us) / times[fastest], 1), problem, choice, fastest)


def regrets(rows: Iterable[Row], known: Iterable[Row]) -> dict[str, list[Regret]]:
    """For one device's rows: of the model that `known` rows calibrate, and of the engines' bare estimates."""
    examples, calibrated, bare = defaultdict(list), [], []
    for row in {row.problem: row for row in known}.values():
        examples[row.operator].append((row, shape_of(Problem.parse(row.problem))))
    for row in {row.problem: row for row in rows}.values():
        shape = shape_of(problem := Problem.parse(row.problem))
        held_out = Model(other for other, other_shape in examples[row.operator] if other_shape != shape)
        calibrated.append(regret(row, problem, held_out))
        bare.append(regret(row, problem, Model([])))
    return {"calibrated model": list(filter(None, calibrated)), "bare estimates": list(filter(None, bare))}


def report(tables: Sequence[Path] = ()) -> bool:
    """Prints the figures for each device in the tables, and tells whether the calibrated model met both targets."""
    by_device = defaultdict(list)
    for path in tables or sorted(RESULTS.glob("*_unseen.jsonl")):
        for row in Table(Path(path)).rows():
            by_device[row.device].append(row)
    verdicts = []
    for device, rows in by_device.items():
        shipped = Table(SHIPPED / f"{rows[0].arch}.jsonl").rows()
        for label, found in regrets(rows, shipped or rows).items():
            if found:
                is_met = _print_figures(f"{label} on {device}", found)
                verdicts += [is_met] if label == "calibrated model" else []
    if not verdicts:
        print("cost model: no table holds a problem with two candidates")
    return bool(verdicts) and all(verdicts)


def _print_figures(title: str, found: list[Regret]) -> bool:
    worst_first = sorted(found, key=lambda case: -case.ratio)
    mean, worst = statistics.geometric_mean(case.ratio for case in found), worst_first[0].ratio
    beyond = sum(case.ratio > WORST_TARGET for case in found)
    print(f"{title}, {len(found)} problems")
    print(f"  geometric mean regret {mean:.3f}, target {MEAN_TARGET}: {'met' if mean <= MEAN_TARGET else 'missed'}")
    print(f"  worst regret {worst:.3f}, target {WORST_TARGET}: {f'missed by {beyond}' if beyond else 'met'}")
    for case in worst_first[:NAMED_CASES]:
        if case.ratio > 1:
            print(f"    {case.ratio:.2f}x  {case.problem}\n           chose {case.choice}, fastest {case.fastest}")
    return mean <= MEAN_TARGET and not beyond


if __name__ == "__main__":
    sys.exit(0 if report([Path(name) for name in sys.argv[1:]]) else 1)
