"""The targets, and whether the measurements meet them."""

import statistics
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

Row = dict[str, Any]
"""A case's "group", "work" and target "share", with "us" and "errors" by side."""
OURS = ("ours", "tuned")

LEADS = {
    "LRN": (1.3, min),
    "LRN backward": (1.0, min),
    "pooling": (1 / 1.05, min),
    "batch norm training": (1.0, min),
    "batch norm training backward": (1 / 1.05, min),
    "group norm": (1.0, min),
    "batch 1": (1 / 1.15, min),
    "linear": (1 / 1.05, min),
    "depthwise": (2.0, statistics.geometric_mean),
    "depthwise gradient": (1.3, statistics.geometric_mean),
    "convolution": (1 / 1.05, statistics.geometric_mean),
    "residual blocks": (1.0, min),
    "CPU LRN": (20.0, min),
    "CPU batch norm": (1.0, min),
    "CPU activation": (1.0, min),
    "CPU pooling": (1.0, min),
    "CPU depthwise": (1.0, statistics.geometric_mean),
    "CPU convolution": (0.5, statistics.geometric_mean),
}
"""The fastest peer's time over ours that a group should reach, and how its cases are summed up."""
FLOORS = {"depthwise gradient": 1 / 1.5, "CPU depthwise": 0.8}
"""What even the worst case of such a mean should reach."""


class Verdict(NamedTuple):
    target: str
    measured: float
    limit: float
    met: bool
    missed_by: tuple[str, ...] = ()

    @classmethod
    def at_most(cls, target: str, measured: float, limit: float) -> "Verdict":
        return cls(target, measured, limit, measured <= limit)


def our_time(row: Row) -> float:
    """Infinite if ours failed, which misses every target."""
    return next((row["us"][side] for side in OURS if side in row["us"]), float("inf"))


def share(row: Row) -> float:
    return row["us"].get("copy", 0) / our_time(row)


def lead(row: Row) -> float | None:
    counted = ("torch",) if row["group"].startswith("CPU") else row["us"].keys() - {*OURS, "copy"}
    peers = [row["us"][side] for side in counted if side in row["us"]]
    return min(peers) / our_time(row) if peers else None


def verdicts(rows: list[Row]) -> Iterator[Verdict]:
    by_share, by_group = defaultdict(list), defaultdict(list)
    for row in rows:
        by_group[row["group"]].append(row)
        if row["share"]:
            by_share[row["group"], row["share"]].append(row)
    for (group, limit), members in by_share.items():
        missed = tuple(row["work"] for row in members if share(row) < limit)
        label = f"{group}: share of copy, worst of {len(members)}"
        yield Verdict(label, min(map(share, members)), limit, not missed, missed)
    for group, members in by_group.items():
        kind, peer = group.partition(",")[0], "torch" if group.startswith("CPU") else "fastest peer"
        leads = {row["work"]: lead(row) for row in members if lead(row) is not None}
        for limit, summary in (LEADS.get(kind, (0, min)), (FLOORS.get(kind, 0), min)):
            if limit and leads:
                measured = summary(leads.values()) if all(leads.values()) else 0.0
                missed = tuple(work for work, ratio in leads.items() if ratio < limit and summary is min)
                label = f"{peer}'s time over ours, {'worst' if summary is min else 'geometric mean'} of {len(leads)}"
                yield Verdict(f"{group}: {label}", measured, limit, measured >= limit, missed)
