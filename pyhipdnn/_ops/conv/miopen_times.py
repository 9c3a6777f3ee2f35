"""How long MIOpen's solutions take: its own measurements where it has them, and else a fit to those that AMD ships."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pyhipdnn._devices import Traits
from pyhipdnn._engines.vendor.miopen_api import Solution
from pyhipdnn._ops.conv import estimates
from pyhipdnn._ops.conv.miopen_solutions import NAIVE
from pyhipdnn._ops.conv.plain import PlainConvolution


class Rates(NamedTuple):
    """The time of MIOpen's best solution is the sum of these five costs."""

    fixed_us: float
    passes: float
    """Over the three tensors, at the speed of a copy."""
    arithmetic: float
    """As a multiple of its time at the peak rate."""
    ns_per_term: float
    """Of one sum, whose terms wait for each other."""
    us_per_image: float


Table = Mapping[tuple[str, str], Rates]
"""By `kind` and direction. `bench/miopen_fit.py` prints the two below."""

MI200: Table = {
    ("3-D", "data"): Rates(34, 15, 1, 0, 32),
    ("3-D", "forward"): Rates(27, 2, 2.8, 9.3, 34),
    ("3-D", "weight"): Rates(24, 2.2, 3.1, 5.5, 30),
    ("3-D pointwise", "data"): Rates(47, 0.87, 1.1, 18, 0.27),
    ("3-D pointwise", "forward"): Rates(45, 0.8, 1.3, 13, 0.34),
    ("3-D pointwise", "weight"): Rates(29, 0.5, 1.6, 7.2, 7),
    ("dense", "data"): Rates(7.8, 1.9, 1.3, 23, 0),
    ("dense", "forward"): Rates(7.2, 0.99, 1.3, 18, 0),
    ("dense", "weight"): Rates(22, 2.3, 1.3, 0.27, 0.01),
    ("depthwise", "data"): Rates(5.9, 1.6, 3.9, 0, 0.16),
    ("depthwise", "forward"): Rates(2.8, 1.8, 3.2, 340, 0.12),
    ("depthwise", "weight"): Rates(14, 0.5, 9.3, 0, 0.23),
    ("thin groups", "data"): Rates(17, 2.9, 0.5, 0, 0.71),
    ("thin groups", "forward"): Rates(5.6, 1.7, 0.5, 24, 1.2),
    ("thin groups", "weight"): Rates(14, 1.7, 0.55, 9.4, 0),
}
MI300X: Table = {
    ("dense", "data"): Rates(18, 2.4, 1.4, 15, 0.09),
    ("dense", "forward"): Rates(22, 2, 1.5, 13, 0.01),
    ("dense", "weight"): Rates(22, 4.5, 1.4, 0.01, 0.03),
    ("depthwise", "data"): Rates(42, 9.9, 63, 0, 0.1),
    ("depthwise", "forward"): Rates(48, 1.6, 28, 0, 0.07),
    ("depthwise", "weight"): Rates(31, 74, 0.5, 9.5, 0.35),
    ("thin groups", "data"): Rates(27, 4, 0.5, 0, 0.72),
    ("thin groups", "forward"): Rates(30, 3.5, 0.5, 0.35, 0.69),
    ("thin groups", "weight"): Rates(43, 42, 0.5, 0.31, 0.74),
}

_WITH_OLD_SOLVERS = ("gfx8", "gfx90", "gfx103")
"""MIOpen keeps its OpenCL kernels, which are good at depthwise layers, for these alone."""
_PEAK_RATES = {"gfx95": (2, 32), "gfx94": (2, 16), "gfx90a": (2, 8), "gfx908": (2, 8), "gfx12": (1, 8), "gfx11": (1, 4)}
"""Multiply-adds in the time of one instruction, by AMD's data sheets: in float32, and in 16 bits."""
_PEAK_RATES_WITHOUT_MATRIX_UNITS = (0.5, 0.5)
"""Below the data sheets', to suit MIOpen's timings on gfx1030."""
_TILE, _TILE_DEPTH = 32, 8

_SHORTEST_GUESS_MS, _WORST_MISFIT = 2, 10
_LARGEST_GUESSED_RATIO = 2
"""MIOpen guesses 500 ms for some of its best solutions, only to put them before the naive ones."""
_PER_RANK = 1.025
"""Keeps MIOpen's order among equal guesses."""
_UNFOLDING, _NAIVE = 3, 100
"""Times as multiples of a good solution's. The naive ones have medians of 34 on an MI300X and 238 on an MI200."""


def kind(geometry: PlainConvolution) -> str:
    if len(geometry.stride) == 3:
        is_pointwise = math.prod(geometry.filters.shape[2:]) == math.prod(geometry.stride) == 1
        return "3-D pointwise" if is_pointwise else "3-D"
    if geometry.is_depthwise:
        return "depthwise"
    return "thin groups" if geometry.has_groups_below(_TILE) else "dense"


def amounts(geometry: PlainConvolution, traits: Traits) -> tuple[float, ...]:
    """The seconds that each of the rates is multiplied by."""
    rows, columns, terms = estimates.product(geometry)
    if geometry.is_depthwise:
        instructions = rows * columns * terms
    else:  # matrix units work on tiles, which few channels leave half empty
        rates = (rate for family, rate in _PEAK_RATES.items() if traits.arch.startswith(family))
        peak = next(rates, _PEAK_RATES_WITHOUT_MATRIX_UNITS)[geometry.filters.dtype != "float32"]
        tiles = estimates.rounded_up(rows, _TILE) * estimates.rounded_up(columns, _TILE)
        instructions = tiles * estimates.product(geometry, _TILE_DEPTH).terms / peak
    return (
        1e-6,
        estimates.operand_bytes(geometry) / traits.bandwidth,
        geometry.groups * instructions / traits.instruction_rate,
        terms * 1e-9,
        geometry.image.shape[0] * 1e-6,
    )


def best_seconds(geometry: PlainConvolution, traits: Traits, table: Table | None = None) -> float:
    """The expected time of MIOpen's best solution. Only the fit passes a table of its own."""
    if table is None:
        table = MI200 if traits.arch.startswith(_WITH_OLD_SOLVERS) else MI300X
    row = kind(geometry), geometry.direction
    rates = table.get(row) or MI200[row]  # AMD has published no 3-D timings of the MI300X
    return sum(rate * amount for rate, amount in zip(rates, amounts(geometry, traits), strict=True))


def are_measured(milliseconds: Sequence[float], expected_seconds: float) -> bool:
    """MIOpen does not say. Its guesses ignore the problem's size: 10, 20, 30 and so on, or 10 over an efficiency.

    The second kind gives 500 to implicit GEMMs and 1000 to naive solutions. A list without either is still far too
    slow for all but huge problems.
    """
    if not milliseconds or any(math.isclose(time, round(time, -1), rel_tol=1e-6) for time in milliseconds):
        return False
    return min(milliseconds) < max(_SHORTEST_GUESS_MS, _WORST_MISFIT * expected_seconds * 1e3)


def seconds(solutions: Sequence[Solution], geometry: PlainConvolution, traits: Traits) -> list[float]:
    """For each solution in one of MIOpen's lists. A time that is not positive is one that MIOpen does not know."""
    expected = best_seconds(geometry, traits)
    known = [solution.time for solution in solutions if solution.time > 0]
    is_measured = are_measured(known, expected)
    slowest_measured = max(known) / 1e3 if is_measured else 0
    leader = next((solution for solution in solutions if solution.solution_id not in NAIVE), None)

    def guess(solution: Solution) -> float:
        if leader is None or solution.solution_id in NAIVE:
            return _NAIVE * max(expected, slowest_measured)
        ratio = solution.time / leader.time if min(solution.time, leader.time) > 0 else math.inf
        ratio = 1 if solution is leader else min(ratio, _LARGEST_GUESSED_RATIO)
        # In 3-D, a GEMM on an unfolded image is what was fitted. In 2-D it is a stopgap.
        is_stopgap = solution.method == "gemm" and solution.workspace_size and len(geometry.stride) == 2
        return max(expected * ratio * (_UNFOLDING if is_stopgap else 1), slowest_measured)

    return [
        solution.time / 1e3 if is_measured and solution.time > 0 else guess(solution) * _PER_RANK**rank
        for rank, solution in enumerate(solutions)
    ]
