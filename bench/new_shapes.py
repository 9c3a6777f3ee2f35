"""What the first call on a new shape costs, once its kernels are compiled.

python bench/new_shapes.py [--device cpu|gpu]
"""

import argparse
import gc
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from targets import Verdict

import pyhipdnn
from pyhipdnn import Problem
from pyhipdnn._costs.rows import FORMAT, Measurement, Row, arch_of
from pyhipdnn._costs.tables import Table
from pyhipdnn._devices import Device, find_device

WARM_CALLS, OVER_PYTORCH, TABLE_ROWS, SHAPES = 25, 1.5, 100_000, 60
Call = Callable[[Any], object]


def _seconds(call: Call, x: Any) -> float:
    start = time.perf_counter()
    call(x)
    return time.perf_counter() - start


def _first_and_warm(call: Call, arrays: list[Any], device: Device) -> tuple[float, float]:
    """The medians of the host's time. The first arrays take the cost of loading kernels and tables."""
    first, warm = [], []
    for x in arrays:
        device.synchronize()
        first.append(_seconds(call, x))
        warm.append(statistics.median(_seconds(call, x) for _ in range(9)))
    return statistics.median(first[10:]), statistics.median(warm[10:])


def _own_kernels(device: Device, batches: range, note: str) -> Iterator[Verdict]:
    arrays = [device.upload(np.ones((batch, 8, 4, 4), np.float32)) for batch in batches]
    each, taps = (device.upload(np.ones(shape, np.float32)) for shape in (8, (8, 1, 3, 3)))
    for name, call in {
        "relu": pyhipdnn.relu,
        "LRN": lambda x: pyhipdnn.local_response_norm(x, 5),
        "batch norm": lambda x: pyhipdnn.batch_norm(x, each, each, each, each, activation="relu"),
        "max pool": lambda x: pyhipdnn.max_pool(x, 3, stride=2, padding=1),
        "depthwise conv": lambda x: pyhipdnn.conv(x, taps, padding=1, groups=8),
    }.items():
        first, warm = _first_and_warm(call, arrays, device)
        label = f"new shape of {name}{note}: {first * 1e6:.0f} us, in warm calls of {warm * 1e6:.1f} us"
        yield Verdict.at_most(label, first / warm, WARM_CALLS)


def _vendors_convolution(device: Device, batches: range, note: str) -> Iterator[Verdict]:
    import cupy
    import torch

    def last(*shape: int) -> Any:
        return cupy.ones((shape[0], *shape[2:], shape[1]), np.float16).transpose(0, 3, 1, 2)

    w, bias, arrays = last(64, 64, 3, 3), cupy.ones(64, np.float16), [last(batch, 64, 28, 28) for batch in batches]
    filters = torch.from_dlpack(w)
    # Images of another size, so that neither side finds what the other left in the library's caches.
    tensors = [torch.from_dlpack(last(batch, 64, 28, 30)) for batch in batches]
    theirs, _ = _first_and_warm(lambda x: torch.nn.functional.conv2d(x, filters, padding=1), tensors, device)
    for name, call in {
        "conv": lambda x: pyhipdnn.conv(x, w, padding=1),
        "conv with bias and ReLU": lambda x: pyhipdnn.conv(x, w, bias, padding=1, activation="relu"),
    }.items():
        first, _ = _first_and_warm(call, arrays, device)
        label = f"new shape of {name}{note}: {first * 1e3:.1f} ms, over PyTorch's {theirs * 1e3:.1f} ms"
        yield Verdict.at_most(label, first / theirs, OVER_PYTORCH)


def _large_table(device: Device, path: Path) -> None:
    """Rows of this device, for shapes like those that are timed but never the same."""
    lines = ("activation x={} activation=relu", "lrn x={} size=5", "conv x={} w=f32:8x8x3x3")
    problems = (Problem.parse(lines[n % 3].format(f"f32:{n // 3 + 1}x8x4x5")) for n in range(TABLE_ROWS))
    fields = {"device": device.traits.name, "arch": arch_of(device.traits), "versions": {}, "date": "2026"}
    fields |= {"default": None, "chosen": None, "measurements": {"numba:strided": Measurement(us=5, estimate_us=5)}}
    Table(path).keep([Row(table_format=FORMAT, problem=str(p), **p.features()._asdict(), **fields) for p in problems])


def costs(device: Device) -> Iterator[Verdict]:
    with tempfile.TemporaryDirectory() as folder:
        for turn, note in enumerate(("", f", with {TABLE_ROWS:,} rows")):
            if note:
                _large_table(device, Path(folder, "large.jsonl"))
                os.environ["PYHIPDNN_TABLE"] = str(Path(folder, "large.jsonl"))
            gc.collect()
            batches = range(1 + turn, 2 * SHAPES, 2)
            yield from _own_kernels(device, batches, note)
            if device.kind == "gpu":
                yield from _vendors_convolution(device, batches, note)
        del os.environ["PYHIPDNN_TABLE"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", choices=("cpu", "gpu"), help="default: the GPU if there is one")
    found = list(costs(find_device(parser.parse_args().device)))
    for verdict in found:
        print(f"{'met' if verdict.met else 'missed':6} {verdict.measured:8.2f} {verdict.limit:7.2f}  {verdict.target}")
    sys.exit(0 if all(verdict.met for verdict in found) else 1)
