"""Every distinct convolution of some lists in three directions, two layouts and two dtypes, beside PyTorch.

python bench/conv_sweep.py PROBLEMS... [--batch N] [--every N] [--json FILE]

There are thousands, so both sides share one process and its buffers, and ours is checked against the reference
only where it differs from PyTorch's result. A row that is far behind is tuned and timed again.
"""

import argparse
import contextlib
import itertools
import json
import statistics
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cupy
import data
import sides
import torch
import torch_sides
from turns import forget_tuning

import pyhipdnn
from pyhipdnn import Problem
from pyhipdnn._core.tensor import Tensor, channels_last
from pyhipdnn._devices import Device, find_device
from pyhipdnn._ops.conv.problem import Conv, Convolution
from pyhipdnn._planning.choice import choose
from pyhipdnn._sources import read_problems

MEAN_TARGET, WORST_TARGET, WITHOUT_VENDOR_TARGET = 1.12, 1.5, 3.0
SAMPLES, MOST_SETS, NAMED_ROWS = 3, 8, 8
PEERS_ERROR = "torch's error"
Row = dict[str, Any]


def layers(sources: list[str], batch: int) -> Iterator[Convolution]:
    seen = {}
    for given in read_problems(sources):
        if isinstance(given, Convolution):
            geometry = {name: getattr(given, name) for name in ("stride", "padding", "dilation", "groups")}
            seen[given.image.shape[1:], given.filters.shape, *geometry.values()] = geometry
    for (image, filters, *_), geometry in seen.items():
        for dtype, order in itertools.product(("float32", "float16"), (None, channels_last(len(filters)))):
            x, w = Tensor.dense(dtype, (batch, *image), order), Tensor.dense(dtype, filters, order)
            forward = Conv(x=x, w=w, **geometry)
            yield forward
            yield from (gradient.replace(out=getattr(forward, name)) for name, gradient in forward.gradients().items())


def microseconds(binder: sides.Binder, sets: list[list[Any]], timer: Any) -> tuple[float, Any]:
    """Also returns the first set's result."""
    calls = list(map(binder, sets))
    result = calls[0]()
    cupy.cuda.Device().synchronize()
    return round(1e6 * statistics.median(timer(calls * -(-4 // len(calls)), SAMPLES)), 1), result


def measure(problem: Convolution, device: Device, engines: dict[str, str | None]) -> Row:
    """`engines` has the `engine=` of each of our sides."""
    # Neither library can use what the other keeps, and PyTorch's search leaves out what it has no room for.
    device.trim()
    torch.cuda.empty_cache()
    sets = [data.inputs(problem, device) for _ in range(min(data.set_count(problem.nbytes, device), MOST_SETS))]
    device.synchronize()
    theirs, expected = microseconds(torch_sides.eager(problem, device)[0], sets, torch_sides.time_on_gpu)
    row = {"work": str(problem).removeprefix("v1 "), "torch": theirs}
    for side, engine in engines.items():
        row[side], result = microseconds(sides.planned(problem, device, engine), sets, device.time)
        error = (torch_sides.tensor(result).float() - expected).norm() / expected.float().norm()
        if not error < data.TOLERANCES[problem.first.dtype]:  # some of PyTorch's transforms are inexact
            data.check(problem, sets[0], result, device)
            row[PEERS_ERROR] = float(f"{error:.1e}")
        if not engine:
            row[f"{side} runs"] = str(choose(problem, device).cost.candidate)
    return row


def report(rows: list[Row]) -> bool:
    def ratio(row: Row, side: str = "ours") -> float:
        return row.get(side, row["ours"]) / row["torch"]

    def kind(row: Row) -> tuple[str, ...]:
        problem = Problem.parse(row["work"])
        return problem.direction, problem.first.dtype, "last" if problem.response.order[-1] == 1 else "first"

    print("Our time over PyTorch's: count; geometric mean and worst untuned; worst once tuned; blas alone")
    for name, members in [
        *((k, list(g)) for k, g in itertools.groupby(sorted(rows, key=kind), kind)),
        (("all",), rows),
    ]:
        mean, worst = statistics.geometric_mean(map(ratio, members)), max(ratio(row, "tuned") for row in members)
        alone = statistics.geometric_mean([ratio(row, "blas") for row in members if "blas" in row] or [1])
        print(f"{' '.join(name):24}{len(members):5}{mean:7.2f}{max(map(ratio, members)):7.2f}{worst:7.2f}{alone:7.2f}")
    for row in sorted(rows, key=lambda row: -ratio(row, "tuned"))[:NAMED_ROWS]:
        note = f" (PyTorch's result is {row[PEERS_ERROR]:.2%} off)" if PEERS_ERROR in row else ""
        print(f"{ratio(row):5.2f}, tuned {ratio(row, 'tuned'):5.2f}  {row['work']}{note}")
    print(f"targets: {MEAN_TARGET} in the mean, {WORST_TARGET} at worst once tuned, {WITHOUT_VENDOR_TARGET} for blas")
    return mean <= MEAN_TARGET and worst <= WORST_TARGET and alone <= WITHOUT_VENDOR_TARGET


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("problems", nargs="+", help="suites, or files of MIOpenDriver commands")
    parser.add_argument("--batch", type=int, default=64)
    parser.add_argument("--every", type=int, default=1, help="a sample; 5 or 7 still meets each kind of row")
    parser.add_argument("--json", type=Path, help="also write the rows here, one on each line")
    options = parser.parse_args()
    device, problems = find_device("gpu"), list(layers(options.problems, options.batch))[:: options.every]
    torch_sides.use_own_stream()
    with tempfile.TemporaryDirectory() as folder:
        forget_tuning(Path(folder))
        rows = []
        with contextlib.suppress(KeyboardInterrupt):  # what has been measured is still worth showing
            for problem in problems:
                rows.append(
                    measure(problem, device, {"ours": None} | ({"blas": "blas"} if problem.groups == 1 else {}))
                )
            # Only now, since a measurement also steers the choice for similar layers.
            for problem, row in zip(problems, rows, strict=True):
                if row["ours"] > WORST_TARGET * row["torch"]:
                    pyhipdnn.tune([problem], device="gpu")
                    row |= measure(problem, device, {"tuned": None}) | {"torch": row["torch"]}
    if options.json:
        options.json.write_text("".join(f"{json.dumps(row)}\n" for row in rows), encoding="utf-8")
    print(device.traits.name, "with PyTorch", torch.__version__)
    return 0 if report(rows) else 1


if __name__ == "__main__":
    sys.exit(main())
