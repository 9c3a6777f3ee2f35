"""Measures every speed target in one run, beside a copy and the peers.

python bench/run.py [--device cpu|gpu] [--only REGEX] [--peers REGEX] [--json FILE]
"""

import argparse
import importlib.metadata
import itertools
import json
import re
import statistics
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import cases
import cost_model
import overheads
import workers
from targets import OURS, Row, Verdict, share, verdicts
from turns import forget_tuning

from pyhipdnn import Problem
from pyhipdnn._devices import Device, find_device

_PACKAGES = re.compile(r"torch|triton|numba.*|numpy|cupy.*|nvidia-cudnn.*|onnxruntime")


def _rows(chosen: list[cases.Case], device: Device, folder: Path) -> list[Row]:
    return [
        {
            "group": case.group,
            "work": str(case.work).removeprefix("v1 "),
            "share": case.share,
            "us": {side: round(value * 1e6, 2) for side, value in outcomes.items() if isinstance(value, float)},
            "errors": {side: value for side, value in outcomes.items() if isinstance(value, str)},
        }
        for case, outcomes in zip(chosen, workers.measure(chosen, device, folder), strict=True)
    ]


def _wanted(sides: tuple[str, ...], peers: re.Pattern[str]) -> tuple[str, ...]:
    return tuple(side for side in sides if side in (*OURS, "copy") or peers.fullmatch(side))


def hold_copies_to_their_rate(rows: list[Row]) -> None:
    """A copy of some sizes takes a slow path, which would flatter all. None may count as slower than a smaller one."""
    by_bytes, best = defaultdict(list), 0.0
    for row in rows:
        if row["share"] and "copy" in row["us"]:
            by_bytes[Problem.parse(row["work"]).nbytes].append(row["us"])
    for nbytes, members in sorted(by_bytes.items()):
        best = max(best, nbytes / statistics.median(us["copy"] for us in members))
        for us in members:
            us["copy"] = round(nbytes / best, 2)


def _print_tables(rows: list[Row], vendor: str) -> None:
    for group in dict.fromkeys(row["group"] for row in rows):
        members = [row for row in rows if row["group"] == group]
        sides = list(dict.fromkeys(side for row in members for side in (*row["us"], *row["errors"])))
        print(f"\n{group}, microseconds")
        print("".join(f"{vendor if side == 'vendor' else side:>14}" for side in sides), " of copy" * ("copy" in sides))
        for row in members:
            cells = (
                f"{row['us'][s]:.1f}" if s in row["us"] else "failed" if s in row["errors"] else "-" for s in sides
            )
            print("".join(f"{cell:>14}" for cell in cells), f"{share(row):8.0%}" * ("copy" in sides), "", row["work"])
    for row in rows:
        for side, error in row["errors"].items():
            print(f"{side} failed on {row['work']}: {error}", file=sys.stderr)


def _print_verdicts(found: list[Verdict]) -> None:
    print("\n       measured  target")
    for verdict in found:
        print(f"{'met' if verdict.met else 'missed':6} {verdict.measured:8.2f} {verdict.limit:7.2f}  {verdict.target}")
        for work in verdict.missed_by:
            print(f"{'':27}{work}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", choices=("cpu", "gpu"), help="default: the GPU if there is one")
    parser.add_argument("--only", type=re.compile, default="", help="the groups to run; 'overheads' is one too")
    parser.add_argument("--peers", type=re.compile, default=".*", help="those to time, such as 'torch|vendor'")
    parser.add_argument("--json", type=Path, help="also write the results here")
    options = parser.parse_args()
    device = find_device(options.device)
    is_gpu, vendor = device.kind == "gpu", "MIOpen" if device.traits.target == "hip" else "cuDNN"
    chosen = [case for case in (cases.gpu_cases() if is_gpu else cases.cpu_cases()) if options.only.search(case.group)]
    chosen = [case._replace(sides=_wanted(case.sides, options.peers)) for case in chosen]
    with tempfile.TemporaryDirectory() as folder:
        forget_tuning(cache := Path(folder, "untuned"))
        rows = _rows(chosen, device, Path(folder))
        hold_copies_to_their_rate(rows)
        print(device.traits.name)
        _print_tables(rows, vendor)
        found = list(verdicts(rows))
        if options.only.search("overheads"):
            on_gpu = [*overheads.host_costs(device), overheads.first_call(cache)] if is_gpu else []
            found += itertools.chain(on_gpu, overheads.memory(device))
    _print_verdicts(found)
    if is_gpu:
        cost_model.report()
    if options.json:
        versions = {d.name: d.version for d in importlib.metadata.distributions() if _PACKAGES.fullmatch(d.name or "")}
        head = {"format": 1, "device": device.traits.name, "vendor": vendor, "versions": versions}
        lists = {"verdicts": [verdict._asdict() for verdict in found], "rows": rows}
        # A line for each entry keeps the file small and its diffs readable.
        parts = [f'"{name}": [\n' + ",\n".join(map(json.dumps, entries)) + "\n]" for name, entries in lists.items()]
        options.json.write_text(f"{json.dumps(head)[:-1]},\n" + ",\n".join(parts) + "}\n", encoding="utf-8")
    return 0 if all(verdict.met for verdict in found) else 1


if __name__ == "__main__":
    sys.exit(main())
