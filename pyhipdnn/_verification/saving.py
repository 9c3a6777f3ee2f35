"""A failure's arrays as a file that `numpy.load` opens."""

import dataclasses
import hashlib
import re
from pathlib import Path

import numpy as np

from pyhipdnn._accuracy.base import Allowance
from pyhipdnn._accuracy.case import Case
from pyhipdnn._accuracy.result import Result
from pyhipdnn._core.tensor import storable


def saved(result: Result, case: Case, allowance: Allowance, folder: Path | None) -> Result:
    """For the result of the case's last check."""
    if not (folder and result.status == "failed"):
        return result
    digest = hashlib.sha256(f"{result.problem} {result.name}".encode()).hexdigest()[:8]
    path = folder / (
        re.sub(r"[^\w.]+", "-", f"{result.problem.operator} {result.name} {result.data} {digest}") + ".npz"
    )
    with case.device.selected():
        found = case.evidence(allowance)
    arrays = {name: storable(array) for name, array in found.items()}
    try:
        np.savez(path, problem=str(result.problem), **arrays)
    except OSError as error:
        path.unlink(missing_ok=True)
        return dataclasses.replace(result, message=f"{result.message}\nnot saved to {path}: {error.strerror}")
    return dataclasses.replace(result, saved=str(path))
