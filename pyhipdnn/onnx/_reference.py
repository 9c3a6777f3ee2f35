"""A model's outputs from the float64 references, node by node, with no pass and no kernel."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from pyhipdnn._accuracy.base import Floats
from pyhipdnn._accuracy.bounds import all_results
from pyhipdnn._core.tensor import Tensor
from pyhipdnn.graph._views import Buffer, View
from pyhipdnn.onnx._builder import Storage
from pyhipdnn.onnx._model import OnnxModel
from pyhipdnn.onnx._translation import Program, translate


def reference_outputs(model: OnnxModel, inputs: Mapping[str, Any]) -> list[Floats]:
    given = {port.name: Tensor.dense(port.dtype, inputs[port.name].shape) for port in model.inputs}
    return interpreted(translate(model, given, Storage()), inputs)


def interpreted(program: Program, inputs: Mapping[str, Any]) -> list[Floats]:
    memory: dict[Buffer, Floats] = {}
    uses = Counter(view.buffer for step in program.steps for view in step.views.values())

    def array(view: View) -> Floats:
        if (buffer := view.buffer) not in memory:
            memory[buffer] = np.full(buffer.tensor.size, np.nan)
            if buffer.content:
                array(buffer.view())[...] = buffer.content()
        first = memory[buffer][view.offset // view.tensor.itemsize :]
        return as_strided(first, view.shape, [8 * step for step in view.tensor.steps])

    for name, buffer in program.inputs.items():
        array(buffer.view())[...] = inputs[name]
    for step in program.steps:
        results = all_results(step.problem, {name: array(view) for name, view in step.read.items()})
        for name, result in zip(filter(step.views.get, step.problem.OUTPUTS), results, strict=True):
            array(step.views[name])[...] = result
        for view in step.views.values():
            uses[view.buffer] -= 1
            if not uses[view.buffer] and not view.buffer.is_given:
                del memory[view.buffer]
    return [array(buffer.view()) for buffer in program.outputs]
