"""A failure's arrays as a file that `numpy.load` opens."""

import dataclasses
import hashlib
import re
from pathlib import Path
from typing import Any

import numpy as np

from pyhipdnn._accuracy.base import Allowance
from pyhipdnn._accuracy.case import Case
from pyhipdnn._accuracy.result import Result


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
    # NumPy's files have no bfloat16. float32 holds each of its values.
    arrays: dict[str, Any] = {n: a.astype(np.float32) if a.dtype.name == "bfloat16" else a for n, a in found.items()}
    try:
        np.savez(path, problem=str(result.problem), **arrays)
    except OSError as error:
        path.unlink(missing_ok=True)
        return dataclasses.replace(result, message=f"{result.message}\nnot saved to {path}: {error.strerror}")
    return dataclasses.replace(result, saved=str(path))
