"""Times the large cases with the code of each of this GPU's two compilers, in one run.

python bench/compilers.py [--json FILE]
"""

import argparse
import json
import statistics
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import cases
import workers

from pyhipdnn._devices import find_device
from pyhipdnn._devices.compilers import COMPILERS

TARGET = 1.05
"""llvm's time over the other's, in geometric mean."""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--json", type=Path, help="also write every time here")
    options, device = parser.parse_args(), find_device("gpu")
    [other] = set(COMPILERS[device.traits.target]) - {"llvm"}
    large = [case._replace(sides=("llvm", other)) for case in cases.gpu_cases() if case.share]
    with tempfile.TemporaryDirectory() as folder:
        outcomes = workers.measure(large, device, Path(folder))

    ratios, rows = defaultdict(dict), []
    for case, seconds in zip(large, outcomes, strict=True):
        if not all(isinstance(value, float) for value in seconds.values()):
            print(f"failed on {case.work}: {seconds}", file=sys.stderr)
            continue
        for group in (case.group.partition(",")[0], "all"):
            ratios[group][case.work] = seconds["llvm"] / seconds[other]
        rows.append({"work": str(case.work), "us": {side: round(value * 1e6, 2) for side, value in seconds.items()}})
    print(f"{device.traits.name}: llvm's time over {other}'s\n{'':20}cases   mean  worst")
    for group, found in sorted(ratios.items()):
        mean, worst = statistics.geometric_mean(found.values()), max(found, key=found.get)
        print(f"{group:20}{len(found):5}{mean:7.3f}{found[worst]:7.2f}  {worst}")
    if options.json:
        lines = ",\n".join(map(json.dumps, rows))
        options.json.write_text(f'{{"format": 1, "device": "{device.traits.name}", "rows": [\n{lines}\n]}}\n')
    return 0 if len(rows) == len(large) and statistics.geometric_mean(ratios["all"].values()) <= TARGET else 1


if __name__ == "__main__":
    sys.exit(main())
