"""Fits and judges our estimate of MIOpen's best time, on the timings that AMD ships with MIOpen. It needs no GPU.

    python bench/miopen_fit.py DATABASE...

The databases are src/kernels/{gfx942130,gfx90a68,gfx1030_36}.HIP.fdb.txt.bz2 of ROCm/MIOpen at 2d1fd997. The tables
that it prints belong in pyhipdnn/_engines/vendor/miopen_times.py. One filter shape in five is left out of the fit, with
all its batch sizes, image sizes, strides, dtypes, layouts and directions, and gives the scores.
"""

import bz2
import re
import sys
import zlib
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares

from pyhipdnn._core.tensor import Tensor
from pyhipdnn._devices import Traits
from pyhipdnn._devices.architectures import AbsentGPU, gpu_traits
from pyhipdnn._engines.base import Candidate
from pyhipdnn._engines.handwritten import Handwritten
from pyhipdnn._engines.vendor.base import Packed
from pyhipdnn._ops.conv import miopen_solutions, miopen_times
from pyhipdnn._ops.conv.miopen import in_float32, widened
from pyhipdnn._ops.conv.miopen_times import Rates, Table
from pyhipdnn._ops.conv.plain import PlainConvolution
from pyhipdnn._ops.conv.problem import Conv


class GPU(NamedTuple):
    """As HIP reports it, from AMD's data sheets. One without a table is only judged."""

    table: str | None
    arch: str
    units: int
    wave: int
    megahertz: int
    memory_megahertz: int
    bus_bits: int


GPUS = {
    "gfx942130": GPU("MI300X", "gfx942", 304, 64, 2100, 1300, 8192),
    "gfx90a68": GPU("MI200", "gfx90a", 104, 64, 1700, 1600, 4096),
    "gfx1030_36": GPU(None, "gfx1030", 36, 32, 2250, 1000, 256),
}
DTYPES = {"FP32": "float32", "FP16": "float16", "BF16": "bfloat16"}
DIRECTIONS = {"F": "forward", "B": "data", "W": "weight"}
NUMBERS = {
    "ConvOclDirectFwd": 11,
    "ConvOclDirectFwd1x1": 13,
    **{f"ConvOclBwdWrW2<{2**at}>": 18 + at for at in range(5)},
    **{f"ConvOclBwdWrW{name}": 23 + at for at, name in enumerate(("2NonTunable", "53", "1x1"))},
    **{f"ConvDirectNaiveConv{name}": 85 + at for at, name in enumerate(("Fwd", "Bwd", "Wrw"))},
    "GemmBwdRest": 97,
    "GemmWrw1x1_stride1": 101,
    "GemmWrwUniversal": 102,
    "ConvAsmImplicitGemmGTCDynamicFwdXdlopsNHWC": 107,
    "ConvAsmImplicitGemmGTCDynamicBwdXdlopsNHWC": 108,
    "ConvAsmImplicitGemmGTCDynamicWrwXdlopsNHWC": 110,
}
"""Of the solvers in these databases that `miopen_solutions` singles out."""
LEAST = Rates(fixed_us=2, passes=0.5, arithmetic=0.5, ns_per_term=0, us_per_image=0)
"""A cost that the records happen not to show must still count for larger problems."""
HELD_OUT_ONE_IN = 5

Records = dict[PlainConvolution, dict[str, float]]
"""For each problem, the seconds of each solver."""


def device_of(gpu: GPU) -> AbsentGPU:
    properties = {
        "name": b"",
        "integrated": False,
        "multiProcessorCount": gpu.units,
        "warpSize": gpu.wave,
        "maxThreadsPerBlock": 1024,
        "maxGridSize": (2**31 - 1,),
        "l2CacheSize": 4 << 20,
        "clockRate": gpu.megahertz * 1000,
        "memoryClockRate": gpu.memory_megahertz * 1000,
        "memoryBusWidth": gpu.bus_bits,
    }
    device = AbsentGPU(gpu.arch)
    device.traits = gpu_traits("hip", gpu.arch, properties)
    return device


def parse_key(key: str) -> PlainConvolution | None:
    """None for a dtype that we do not have."""
    key, _, groups = key.partition("_g")
    *sizes, dtype, direction = (field for field in key.split("-") if not field.startswith("N"))
    if dtype not in DTYPES:
        return None
    *sizes, batch, padding, stride, dilation, _ = (tuple(map(int, field.split("x"))) for field in sizes)
    middle, count = len(sizes) // 2, int(groups or 1)
    image, response = sum(sizes[:middle], batch), sum(sizes[middle + 1 :], batch)
    if direction != "F":
        image, response = response, image
    shapes = (image, (response[1], image[1] // count, *sizes[middle]), response)
    tensors = (Packed(DTYPES[dtype], shape, "HWC" in key) for shape in shapes)
    return PlainConvolution(DIRECTIONS[direction], *tensors, padding, stride, dilation, count, False, False)


def read(path: Path) -> Records:
    records = {}
    with bz2.open(path, "rt") as lines:
        for line in lines:
            key, _, entries = line.partition("=")
            fields = (re.split("[:,](?![^<>]*>)", entry) for entry in entries.split(";"))
            # The older format has the algorithm before the solver.
            pairs = (words[1:3] if words[0].startswith("miopen") else words[:2] for words in fields)
            times = {solver: float(time) / 1e3 for solver, time in pairs}
            if (geometry := parse_key(key)) and times and min(times.values()) > 0:
                records[geometry] = times
    return records


def is_held_out(geometry: PlainConvolution) -> bool:
    layer = (geometry.filters.shape[:2], geometry.filters.shape[-2:], geometry.groups)
    return zlib.crc32(repr(layer).encode()) % HELD_OUT_ONE_IN == 0


def fit(records: Records, traits: Traits) -> Table:
    shares = defaultdict(list)
    for geometry, times in records.items():
        row = miopen_times.kind(geometry), geometry.direction
        shares[row].append(np.array(miopen_times.amounts(geometry, traits)) / min(times.values()))
    return {row: fit_row(np.array(shares[row])) for row in sorted(shares)}


def fit_row(shares: np.ndarray) -> Rates:
    """`shares @ rates` is each estimate over its time. The loss grows slowly, since some records are far off."""
    found = least_squares(
        lambda rates: np.log(shares @ rates), np.add(LEAST, 1), bounds=(LEAST, np.inf), loss="soft_l1", f_scale=0.3
    )
    return Rates(*(float(f"{round(rate, 2):.2g}") for rate in found.x))


def show(title: str, factors: Sequence[float]) -> None:
    if factors:
        median, high = np.percentile(factors, [50, 90])
        print(f"  {title:<52}{len(factors):>7}{median:>8.2f}{high:>8.2f}")


def judge(records: Records, traits: Traits, table: Table | None) -> None:
    factors = {}
    for geometry, times in records.items():
        ratio = miopen_times.best_seconds(geometry, traits, table) / min(times.values())
        factors[geometry] = max(ratio, 1 / ratio)
    show("the estimate is off by", list(factors.values()))
    show("the same, depthwise alone", [factors[geometry] for geometry in factors if geometry.is_depthwise])


def show_the_cost_of_departures(records: Records, device: AbsentGPU) -> None:
    """The fastest way that keeps our promises, over MIOpen's fastest, for the 16-bit layers recorded in float32 too."""
    costs, arch = defaultdict(list), device.traits.arch
    nothing = Candidate(engine="", name="", estimate=0, prepare=NotImplemented)
    for geometry, times in records.items():
        if (
            geometry.filters.dtype != "float32"
            and miopen_times.kind(geometry) == "dense"
            and (wide := records.get(in_float32(geometry)))
        ):
            kept = [widened(nothing, geometry, device).estimate + min(wide.values())]
            for solver, seconds in times.items():
                number = NUMBERS.get(solver, 0)
                if not miopen_solutions.accuracy(number, geometry, arch, adds_float16_atomically=True)["departures"]:
                    kept.append(seconds)
            costs[geometry.filters.dtype, geometry.direction].append(min(kept) / min(times.values()))
    for dtype, direction in sorted(costs):
        show(f"{dtype} {direction}, without departures: slower by", costs[dtype, direction])


def show_depthwise_choices(records: Records, device: AbsentGPU) -> None:
    """Of the forward layers where MIOpen takes twice our kernel's estimate, those where our kernel is chosen."""
    wins = []
    for geometry, times in records.items():
        if miopen_times.kind(geometry) == "depthwise" and geometry.direction == "forward" and not geometry.image.last:
            x, w = (Tensor.dense(packed.dtype, packed.shape) for packed in (geometry.image, geometry.filters))
            padding = tuple((side, side) for side in geometry.padding)
            problem = Conv(
                x=x, w=w, stride=geometry.stride, padding=padding, dilation=geometry.dilation, groups=geometry.groups
            )
            ours = min(candidate.estimate for candidate in Handwritten().candidates(problem, device))
            if min(times.values()) > 2 * ours:
                wins.append(ours < miopen_times.best_seconds(geometry, device.traits))
    print(f"  our kernel is chosen for {sum(wins)} of {len(wins)} depthwise layers where MIOpen is slow")


def main(paths: Sequence[Path]) -> None:
    for path in paths:
        gpu = GPUS[path.name.partition(".")[0]]
        records, device, table = read(path), device_of(gpu), None
        judged = records
        if gpu.table:
            judged = {geometry: times for geometry, times in records.items() if is_held_out(geometry)}
            table = fit({geometry: records[geometry] for geometry in records if geometry not in judged}, device.traits)
            rows = (f"    {row}: Rates({', '.join(f'{rate:g}' for rate in table[row])}),\n" for row in table)
            print(f"{gpu.table}: Table = {{\n{''.join(rows)}}}".replace("'", '"'))
        print(f"{path.name:<54}{'count':>7}{'median':>8}{'90%':>8}")
        judge(judged, device.traits, table)
        if gpu.table:
            show_the_cost_of_departures(judged, device)
            show_depthwise_choices(judged, device)


if __name__ == "__main__":
    if len(sys.argv) < 2 or any(Path(name).name.partition(".")[0] not in GPUS for name in sys.argv[1:]):
        sys.exit(__doc__)
    main([Path(name) for name in sys.argv[1:]])
