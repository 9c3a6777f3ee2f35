"""Handwritten kernels as steps inside another candidate: copies, conversions and epilogues."""

import dataclasses
from typing import Any

from pyhipdnn._core.problem import OPERATORS, Problem
from pyhipdnn._core.tensor import INDEX_DTYPE, Tensor
from pyhipdnn._devices import Device
from pyhipdnn._engines.base import Candidate
from pyhipdnn._engines.handwritten import Handwritten
from pyhipdnn._engines.offers import cheapest


def best(problem: Problem, device: Device) -> Candidate:
    """The handwritten candidate with the lowest estimate."""
    return cheapest(Handwritten().shortlist(problem, device, "", 0))


def copy_problem(source: Tensor, destination: Tensor) -> Problem:
    """Copies between any two layouts and dtypes of one shape; a broadcast source fills."""
    if source.dtype == destination.dtype == INDEX_DTYPE:  # a copy does no arithmetic, so any bits pass as floats
        source, destination = (dataclasses.replace(tensor, dtype="float64") for tensor in (source, destination))
    return OPERATORS["convert"](**{"x": source, "out": destination})


def best_copy(source: Tensor, destination: Tensor, device: Device) -> Candidate:
    return best(copy_problem(source, destination), device)


def best_epilogue(device: Device, **fields: Any) -> Candidate:
    """`out = activation(x + bias + residual)`, from fields of those names."""
    return best(OPERATORS["add"](**fields), device)
