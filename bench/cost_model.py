"""Judges what untuned calls run against the fastest candidate. It reads cost tables, and needs no GPU.

    python bench/cost_model.py [TABLE...]        (default: the stored timings of networks that no rule was chosen by)

A table holds each problem's default from before it was tuned. The regret is its time over the fastest candidate's.
"""

import statistics
import sys
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from pyhipdnn._costs.rows import Row
from pyhipdnn._costs.tables import Table

MEAN_TARGET, NAMED_CASES = 1.12, 5
RESULTS = Path(__file__).with_name("results")


class Regret(NamedTuple):
    ratio: float
    row: Row
    fastest: str


def regret(row: Row) -> Regret | None:
    """None where there was nothing to choose."""
    times = {name: m.us for name, m in row.measurements.items() if m.us and m.status != "failed" and not m.departs}
    if len(row.measurements) < 2 or row.default not in times:
        return None
    fastest = min(times, key=times.get)
    return Regret(times[row.default] / times[fastest], row, fastest)


def report(tables: Sequence[Path] = ()) -> bool:
    """Prints the figures for each device in the tables, and tells whether all met the target."""
    by_device = defaultdict(list)
    for path in tables or sorted(RESULTS.glob("*_unseen.jsonl")):
        for found in filter(None, map(regret, Table(Path(path)).rows())):
            by_device[found.row.device].append(found)
    if not by_device:
        print("cost model: no table holds a problem with two candidates")
    verdicts = [_print_figures(device, found) for device, found in by_device.items()]
    return bool(verdicts) and all(verdicts)


def _print_figures(device: str, found: list[Regret]) -> bool:
    mean = statistics.geometric_mean(case.ratio for case in found)
    print(f"untuned calls on {device}, {len(found)} problems")
    print(f"  geometric mean regret {mean:.3f}, target {MEAN_TARGET}: {'met' if mean <= MEAN_TARGET else 'missed'}")
    for ratio, row, fastest in sorted(found, key=lambda case: -case.ratio)[:NAMED_CASES]:
        if ratio > 1:
            print(f"    {ratio:.2f}x  {row.problem}\n           ran {row.default}, fastest {fastest}")
    return mean <= MEAN_TARGET


if __name__ == "__main__":
    sys.exit(0 if report([Path(name) for name in sys.argv[1:]]) else 1)
