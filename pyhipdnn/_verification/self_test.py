"""Faults planted on purpose. A harness that misses one of them proves nothing by passing."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from pyhipdnn._accuracy.case import Case
from pyhipdnn._accuracy.cases import PlantedFault, Scene
from pyhipdnn._accuracy.result import Result
from pyhipdnn._core.problem import Problem, every_part
from pyhipdnn._devices import Device
from pyhipdnn._verification.own_function import OwnFunction

_ANY = "lrn x=f32:3x7x5x9 size=4"


def _write_past_the_end(scene: Scene) -> Any:
    out = scene.case.outputs["out"]
    out.library.lib.stride_tricks.as_strided(out.array, (out.tensor.size + 1,), (out.tensor.itemsize,))[-1:].fill(0)
    return scene.right()


def _change_the_input(scene: Scene) -> Any:
    scene.case.inputs["x"].array[1, 2, 3].fill(0)
    return scene.right()


_OF_ANY_OPERATOR = (
    PlantedFault("unwritten tail", _ANY, Scene.right, "never written", written=slice(-1)),
    PlantedFault("one NaN", _ANY, lambda scene: scene.with_element(500, lambda y: np.nan), "is nan"),
    PlantedFault("one small error", _ANY, lambda scene: scene.with_element(500, lambda y: y * 1.00003), "1 of 945"),
    PlantedFault("write past the end", _ANY, _write_past_the_end, "past its end"),
    PlantedFault("changed input", _ANY, _change_the_input, "changed its input"),
    PlantedFault("not repeatable", _ANY, lambda scene: scene.right() * (1 + 1e-6 * scene.runs), "deterministic"),
)


def faults() -> list[PlantedFault]:
    return [*_OF_ANY_OPERATOR, *(fault for cases in every_part("cases") for fault in cases.FAULTS)]


def self_test(device: Device, seed: int) -> Iterator[Result]:
    """A result passes if its fault was caught for the right reason, and the same code without the fault passed."""
    for fault in faults():
        case = Case(Problem.parse(fault.problem), device, seed)
        control, planted = _examine(case, Scene.right, slice(None)), _examine(case, fault.compute, fault.written)
        caught = control.ok and planted.failed and fault.symptom in planted.message
        message = (planted.message or "it passed") if control.ok else f"correct code failed: {control.message}"
        status: Any = "passed" if caught else "failed"
        yield dataclasses.replace(planted, engine="self-test", candidate=fault.name, status=status, message=message)


def _examine(case: Case, compute: Callable[[Scene], Any], written: slice) -> Result:
    scene = Scene(case)

    def function(*arrays: Any, out: Any) -> None:
        scene.runs += 1
        computed = compute(scene)
        results = computed if isinstance(computed, list) else [computed]
        for values, operand in zip(results, case.results.values(), strict=True):
            values = np.ascontiguousarray(values, operand.array.dtype)
            operand.array.reshape(-1)[written] = case.device.upload(values.reshape(-1)[written])

    return OwnFunction(function).examined(case)
