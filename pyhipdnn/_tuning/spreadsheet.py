"""A tuning report as CSV."""

import csv
import io

from pyhipdnn._tuning.report import TuningReport

_COLUMNS = (
    *("problem", "status", "calls", "default", "default_seconds", "tuned", "tuned_seconds", "gain", "within_noise_of"),
    *("bytes_per_second", "flops_per_second", "bound_by", "share_of_limit", "message"),
)


def to_csv(report: TuningReport) -> str:
    writer = csv.writer(text := io.StringIO())
    writer.writerow(_COLUMNS)
    for result in report.results:
        figures = result.figures()
        writer.writerow(_as_text(figures[column]) for column in _COLUMNS)
    return text.getvalue()


def _as_text(value: object) -> object:
    """A spreadsheet runs a cell that starts like a formula, and a candidate's name may come from anyone's table."""
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value
