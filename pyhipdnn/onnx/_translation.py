"""From a model and its inputs' shapes to steps."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from pyhipdnn._core.errors import NotSupportedError
from pyhipdnn._core.tensor import Tensor
from pyhipdnn.graph._emitter import temporary
from pyhipdnn.graph._node import Node
from pyhipdnn.graph._passes import optimised
from pyhipdnn.graph._views import Buffer, Step, View
from pyhipdnn.onnx._builder import StepBuilder, Storage
from pyhipdnn.onnx._file import ModelNode
from pyhipdnn.onnx._folding import FOLDED, Folder, Known
from pyhipdnn.onnx._model import OnnxModel
from pyhipdnn.onnx._operators import TRANSLATORS

Value = View | Known
Given = Mapping[str, Tensor | Known]
"""Each input's description, or its values if it is one of the model's `host_inputs`."""


@dataclass(frozen=True, eq=False)
class CallersBuffer(Buffer):
    @property
    def is_given(self) -> bool:
        return True


class Program(NamedTuple):
    """It copies its inputs first and its outputs last, so that the steps in between have fixed addresses."""

    steps: list[Step]
    inputs: dict[str, Buffer]
    outputs: list[Buffer]


def programs(model: OnnxModel, given: Given, storage: Storage, *, deterministic: bool = False) -> list[Program]:
    """One for each layout that is worth comparing."""
    has_layouts = any(node.operator in ("Conv", "ConvTranspose") for node in model.nodes)
    found = []
    for is_last in (True, False)[not has_layouts :]:
        program = translate(model, given, storage._replace(is_last=is_last))
        steps = [
            step.changed({}, deterministic=True) if deterministic and "deterministic" in step.problem.OPTIONS else step
            for step in optimised(program.steps)
        ]
        found.append(program._replace(steps=steps))
    return found


def translate(model: OnnxModel, given: Given, storage: Storage) -> Program:
    """Node by node, with no pass."""
    values: dict[str, Value] = dict(model.constants)
    steps, inputs, outputs, folder = list[Step](), dict[str, Buffer](), list[Buffer](), Folder(model.opset)
    transposed = {node.inputs[0] for node in model.nodes if node.operator == "Transpose"}

    def builder(label: Node, attributes: dict[str, Any] = {}, version: int = 0) -> StepBuilder:  # noqa: B006
        return StepBuilder(label, attributes, version, storage)

    result_dtype = None
    for port in model.inputs:
        if isinstance(tensor := given[port.name], Known):
            values[port.name] = tensor
            continue
        b, inputs[port.name] = builder(Node("input", port.name, {}, {})), CallersBuffer(tensor)
        order = b.image_order(tensor.rank) if tensor.rank > 3 and port.name not in transposed else None
        staged = temporary(Tensor.dense(b.working_dtype(port.dtype), tensor.shape, order))
        values[port.name] = b.move(inputs[port.name].view(), staged)
        result_dtype = result_dtype or (tensor.dtype if port.dtype == "float32" else None)
        steps += b.finish()
    for node in model.nodes:
        if not all(_truth(values[name]) == truth for name, truth in node.conditions):
            continue
        known = {name: value for name in node.inputs if isinstance(value := values.get(name), Known)}
        if node.operator in FOLDED and known.keys() >= set(node.inputs) - {""}:
            results: list[Any] = folder.fold(node, known)
        else:
            b = builder(node.label, node.attributes, node.schema.since_version if node.schema else 0)
            results = _translated(b, node, values)
            steps += b.finish()
        values.update((name, result) for name, result in zip(node.outputs, results, strict=False) if name)
    for port in model.outputs:
        b, dtype = builder(Node("output", port.name, {}, {})), (port.dtype == "float32" and result_dtype) or port.dtype
        view = value if isinstance(value := values[port.name], View) else b.constant(value, dtype)
        outputs.append(CallersBuffer(Tensor.dense(dtype, view.shape)))
        b.move(view, outputs[-1].view())
        steps += b.finish()
    return Program([step for step in steps if step.problem.out.size], inputs, outputs)


def _truth(condition: Value) -> bool:
    assert isinstance(condition, Known)
    return bool(condition.array)


def _translated(b: StepBuilder, node: ModelNode, values: dict[str, Value]) -> list[Value]:
    translator, b.wanted = TRANSLATORS[node.operator], tuple(map(bool, node.outputs))
    arguments = [
        (value.array if index in translator.known else b.constant(value)) if isinstance(value, Known) else value
        for index, value in enumerate(map(values.get, node.inputs))
    ]
    try:
        returned = translator.function(b, *arguments)
    except NotSupportedError as error:
        raise NotSupportedError(f"{node.label}: {error}") from None
    except (ValueError, TypeError, LookupError, ArithmeticError) as error:  # its attributes do not suit its inputs
        shapes = ", ".join(str(each.shape) for each in arguments if each is not None)
        cause = str(error).removeprefix(f"{node.label}: ")
        raise ValueError(f"{node.label}: {cause} [its inputs have the shapes {shapes}]") from None
    results = returned if isinstance(returned, list) else [returned]
    return [Known(result) if isinstance(result, np.ndarray) else result for result in results]
