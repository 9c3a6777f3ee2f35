"""What changed between two cost tables."""

import statistics
from collections import Counter
from collections.abc import Iterator

from pyhipdnn._costs.rows import Row

_LEAST_CHANGE = 0.05


def differences(old: list[Row], new: list[Row]) -> Iterator[str]:
    """Of the newest row for each problem and device. Two tables of one device each are compared whatever those are."""
    devices = [sorted({row.device for row in rows}) for rows in (old, new)]
    by_device = max(map(len, devices)) > 1
    before, after = ({(row.problem, row.device * by_device): row for row in rows} for rows in (old, new))
    counts, ratios = Counter[str](), []
    for key in before | after:
        first, second = before.get(key), after.get(key)
        if first and second and (earlier := first.us(first.chosen)) and (later := second.us(second.chosen)):
            ratios.append(ratio := later / earlier)
            noise = sum(row.measurements[str(row.chosen)].noise or 0 for row in (first, second))
            is_level = max(ratio, 1 / ratio) - 1 <= max(noise, _LEAST_CHANGE)
            change = "slower" if ratio > 1 else "faster"
            change = change if not is_level else "unchanged" if first.chosen == second.chosen else "another winner"
        elif first and second:
            change = "unchanged" if first.chosen == second.chosen else "another winner"
        else:
            change = "only in OLD" if first else "only in NEW"
        counts[change] += 1
        if change != "unchanged":
            yield f"{change}: {' on '.join(filter(None, key))}"
            yield f"    {' -> '.join(_winner(row) for row in (first, second) if row)}"
    if all(devices) and not by_device and devices[0] != devices[1]:
        yield f"OLD is from {devices[0][0]}, and NEW from {devices[1][0]}"
    summary = ", ".join(f"{count} {change}" for change, count in counts.most_common()) or "both tables are empty"
    mean = f"; NEW takes {statistics.geometric_mean(ratios):.2f}x the time, in the geometric mean" if ratios else ""
    yield f"{counts.total()} problems: {summary}{mean}"


def _winner(row: Row) -> str:
    return f"{row.chosen} {us:.1f} us" if (us := row.us(row.chosen)) else "none"
