"""Handwritten kernels as steps inside another candidate: copies, conversions and epilogues."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from pyhipdnn._core.problem import OPERATORS, Problem
from pyhipdnn._core.tensor import INDEX_DTYPE, Tensor
from pyhipdnn._devices import Device
from pyhipdnn._engines.base import Candidate
from pyhipdnn._engines.chain import Chain, Placed, operand_slots
from pyhipdnn._engines.handwritten import Handwritten
from pyhipdnn._engines.offers import cheapest

P = TypeVar("P", bound=Problem)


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


def add_copy(chain: Chain, source: Placed, destination: Placed, device: Device) -> Placed:
    chain.add(best_copy(source.tensor, destination.tensor, device), source.slot, destination.slot)
    return destination


def through_copies(
    name: str, problem: Problem, layouts: Mapping[str, Tensor], inner: Candidate, device: Device
) -> Candidate:
    """`inner` is for the problem with `layouts` in place of those operands. They are copied in or out."""
    chain, slots = Chain(), operand_slots(problem)
    temporaries = {operand: chain.temporary(tensor) for operand, tensor in layouts.items()}
    for read in filter(layouts.get, problem.INPUTS):
        chain.add(best_copy(getattr(problem, read), layouts[read], device), slots[read], temporaries[read])
    chain.add(inner, *(slots | temporaries).values())
    for written in filter(layouts.get, problem.OUTPUTS):
        chain.add(best_copy(layouts[written], getattr(problem, written), device), temporaries[written], slots[written])
    return chain.finish(inner.engine, name)


def on_dense_operands(
    problem: P, orders: Mapping[str, Sequence[int]], offers: Callable[[P, Device], list[Candidate]], device: Device
) -> list[Candidate]:
    """What `offers` has for operands that are dense in these orders, with copies around it for those that are not."""
    given = {name: tensor for name in orders if (tensor := getattr(problem, name, None))}
    layouts = {n: Tensor.dense(t.dtype, t.shape, orders[n]) for n, t in given.items() if not t.is_dense(orders[n])}
    if not layouts:
        return offers(problem, device)
    offered = offers(problem.replace(**layouts), device)
    return [through_copies(f"{inner.name}-staged", problem, layouts, inner, device) for inner in offered]


def best_epilogue(device: Device, **fields: Any) -> Candidate:
    """`out = activation(x + bias + residual)`, from fields of those names."""
    return best(OPERATORS["add"](**fields), device)
