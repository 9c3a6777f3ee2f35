"""The public `tune`, which joins the sources of problems to the tuner."""

import os
from collections.abc import Iterable

from pyhipdnn import _tuning
from pyhipdnn._devices import required_device
from pyhipdnn._sources import Source, read
from pyhipdnn._tuning.report import TuningReport
from pyhipdnn._tuning.tuner import Tuner


def tune(
    problems: Source | Iterable[Source],
    *,
    device: str | None = None,
    budget: float | None = None,
    table: str | os.PathLike[str] | None = None,
    force: bool = False,
) -> TuningReport:
    """Measure each problem that the table does not hold yet, or with `force` all, for at most `budget` seconds.

    `table` defaults to the user's table, which every later call consults. Any other takes effect through
    PYHIPDNN_TABLE. Each problem is saved as soon as it is finished, so an interrupted run can be resumed.
    """
    distinct = read(problems, device).problems
    found = required_device(device)
    with _tuning.one_at_a_time:
        tuner = Tuner(found, table, budget, force=force)
        list(tuner.tune_each(distinct))
    return tuner.report(distinct)
