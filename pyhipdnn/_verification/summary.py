"""A report as plain text."""

import collections
import io
import statistics
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from rich.console import Console
from rich.table import Table

from pyhipdnn._accuracy.result import Result
from pyhipdnn._core.tensor import SHORT_NAMES
from pyhipdnn._verification.findings import Findings

_Key = TypeVar("_Key")
_MOST_LISTED = 20


def summary(report: Findings) -> str:
    ran = [result for result in report.results if result.status != "skipped"]
    libraries = [f"{name}: {version}" for name, version in report.versions.items() if name not in ("pyhipdnn", "numba")]
    heading = f"pyhipdnn {report.versions['pyhipdnn']} on {report.description}, against float64 references"
    sections = [
        "\n".join([heading, *libraries]),
        _by_operator(ran),
        _skips(report.results),
        _departures(ran),
        _listed([str(result) for result in sorted(report.failures, key=lambda result: result.is_vendors)]),
        _listed([f"not verified: {problem}" for problem in report.unverified]) if ran else "",
        _listed(list(map(str, report.networks))),
        _listed([f"left out: {line}" for line in report.left_out]),
        "\n".join([*_totals(ran), _verdict(report, ran)]),
    ]
    return "\n\n".join(filter(None, sections))


def by_candidate(report: Findings) -> str:
    """Each problem with each candidate that ran it."""
    ran = (result for result in report.results if result.status != "skipped")
    sections = []
    for problem, results in _grouped(ran, lambda result: result.problem).items():
        rows = []
        for name, checks in _grouped(results, lambda result: result.name).items():
            worst = max(checks, key=lambda result: (result.failed, result.status == "passed", result.error))
            sampled = " (sampled)" if 0 < worst.compared < problem.out.size else ""
            status = " and ".join(dict.fromkeys(result.status for result in checks)) + sampled
            errors = (f"{worst.error:.3f}", f"{worst.ulps:.3g}") if worst.compared else ("-", "-")
            rows.append([name, status, *errors, _time(checks)])
        sections.append(f"{problem}\n{_table(['candidate', 'result', 'error/bound', 'ulps', 'time'], rows, 2)}")
    return "\n\n".join(sections)


def of_self_test(report: Findings) -> str:
    rows = [[r.candidate, "caught" if r.ok else "MISSED", r.message] for r in report.results]
    missed = len(report.failures)
    verdict = f"FAILED: {missed} of {len(rows)} faults were missed" if missed else f"PASSED: {len(rows)} faults caught"
    return f"{_table(['planted fault', 'result', 'what the harness said'], rows, 3)}\n\n{verdict}"


def _grouped(results: Iterable[Result], key: Callable[[Result], _Key]) -> dict[_Key, list[Result]]:
    groups = collections.defaultdict(list)
    for result in results:
        groups[key(result)].append(result)
    return groups


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]], text_columns: int) -> str:
    table = Table(box=None, pad_edge=False)
    for position, heading in enumerate(headings):
        table.add_column(heading, justify="left" if position < text_columns else "right")
    for row in rows:
        table.add_row(*row)
    text = io.StringIO()
    Console(file=text, width=1000, markup=False, emoji=False, color_system=None, force_jupyter=False).print(table)
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines())


def _time(results: Sequence[Result]) -> str:
    times = [result.seconds for result in results if result.seconds]
    return f"{statistics.median(times) * 1e6:,.0f} us" if times else "-"


def _worst(results: Iterable[Result]) -> str:
    errors = [result.error for result in results if result.failed or (result.status == "passed" and result.compared)]
    return f"{max(errors):.3g}" if errors and max(errors) > 1 else f"{max(errors):.3f}" if errors else "-"


def _candidates(results: Sequence[Result]) -> str:
    names = sorted({result.candidate for result in results})
    return listed if len(listed := " ".join(names)) <= 44 else f"{len(names)} candidates"


def _by_operator(ran: Sequence[Result]) -> str:
    if not ran:
        return ""
    dtypes = [dtype for dtype in SHORT_NAMES if any(result.problem.first.dtype == dtype for result in ran)]
    groups = _grouped(ran, lambda result: (result.is_vendors, result.engine, result.problem.operator))
    rows = [
        [
            *(engine, operator, _candidates(results), str(len(results))),
            str(sum(result.failed for result in results)),
            *(_worst(result for result in results if result.problem.first.dtype == dtype) for dtype in dtypes),
            _time(results),
        ]
        for (_, engine, operator), results in sorted(groups.items())
    ]
    headings = ["engine", "operator", "candidates", "checks", "failed", *map(SHORT_NAMES.__getitem__, dtypes), "time"]
    legend = "Under each dtype: the worst error as a share of its bound. Time: the median of the checks' warm runs."
    return f"{_table(headings, rows, 3)}\n{legend}"


def _skips(results: Sequence[Result]) -> str:
    reasons = collections.Counter((r.engine, r.message) for r in results if r.status == "skipped")
    return _listed([f"skipped {count} by {engine}: {reason}" for (engine, reason), count in reasons.most_common()])


def _departures(ran: Sequence[Result]) -> str:
    departed = (result for result in ran if result.status == "departed")
    groups = _grouped(departed, lambda r: (r.engine, r.problem.operator, r.message.partition("\n")[0]))
    return _listed(
        [
            f"departed {len(results)} in {engine}'s {operator}, as {declared}\n  such as: {results[0].replay}"
            for (engine, operator, declared), results in groups.items()
        ]
    )


def _listed(entries: Sequence[str]) -> str:
    left_out = len(entries) - _MOST_LISTED
    return "\n".join([*entries[:_MOST_LISTED], *[f"and {left_out} more, which the JSON report holds"] * (left_out > 0)])


def _totals(ran: Sequence[Result]) -> list[str]:
    lines = []
    for _, results in sorted(_grouped(ran, lambda result: result.is_vendors).items()):
        names = ", ".join(sorted({result.engine for result in results}))
        counts = ", ".join(
            f"{n} {status}" for status, n in collections.Counter(r.status for r in results).most_common()
        )
        dtypes = _grouped(results, lambda result: SHORT_NAMES[result.problem.first.dtype])
        worst = ", ".join(f"{name} {_worst(dtypes[name])}" for name in SHORT_NAMES.values() if name in dtypes)
        lines.append(
            f"{names}: problems {len({result.problem for result in results})}, "
            f"checks {len(results)} ({counts}), elements {sum(result.compared for result in results):,}; "
            f"worst errors: {worst}"
        )
    return lines


def _verdict(report: Findings, ran: Sequence[Result]) -> str:
    widened = f", with every bound times {report.bound_factor:g}" * (report.bound_factor != 1)
    partly = "; part of the input was left out" * bool(report.left_out)
    if report.failures:
        return f"FAILED: {len(report.failures)} of {len(ran)} checks{widened}{partly}"
    if report.has_failed:
        return f"FAILED: a network from end to end{widened}{partly}"
    if not report.passed:
        return f"NOT VERIFIED: {f'{len(report.unverified)} of the problems' if ran else 'nothing ran'}{partly}"
    return f"INCOMPLETE: what ran passed{widened}{partly}" if partly else f"PASSED{widened}"
