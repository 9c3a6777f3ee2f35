"""The interface through which ONNX's own tests and tools run a model."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

from pyhipdnn._accuracy.bounds import listed
from pyhipdnn._core.errors import Unavailable
from pyhipdnn._devices import find_device, required_device
from pyhipdnn.onnx._network import load

_KINDS = {"CPU": "cpu", "CUDA": "gpu"}


def _kind(device: str) -> str:
    name, _, index = device.partition(":")
    if name not in _KINDS or index not in ("", "0"):
        raise ValueError(f'device must be "CPU", or "CUDA" for the current GPU of either vendor, not {device!r}')
    return _KINDS[name]


class PreparedModel(base.BackendRep):
    def __init__(self, model: onnx.ModelProto, kind: str, options: dict[str, Any]) -> None:
        self._network, self._device = load(model, device=kind, **options), required_device(kind)

    def run(self, inputs: Any, **unused: Any) -> tuple[Any, ...]:
        if not isinstance(inputs, Mapping):
            in_order = [inputs] if isinstance(inputs, np.ndarray) else inputs
            inputs = dict(zip((port.name for port in self._network.inputs), in_order, strict=True))
        results = self._network({name: self._device.upload(np.array(x, order="C")) for name, x in inputs.items()})
        arrays = map(self._device.download, listed(results))
        return base.namedtupledict("Outputs", [port.name for port in self._network.outputs])(*arrays)


class Backend(base.Backend):
    """An `onnx.backend.base.Backend` on NumPy arrays. Its devices are "CPU", and "CUDA" for a GPU of either vendor."""

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **options: Any) -> PreparedModel:
        """Those of the options that `load` has go to it. ONNX's test runner passes others."""
        ours = {name: value for name, value in options.items() if name in ("dtype", "benchmarking", "deterministic")}
        return PreparedModel(model, _kind(device), ours)

    @classmethod
    def run_node(
        cls, node: onnx.NodeProto, inputs: Any, device: str = "CPU", outputs_info: Any = None, **options: Any
    ) -> tuple[Any, ...]:
        helper, arrays = onnx.helper, dict(zip(filter(None, node.input), map(np.asarray, inputs), strict=True))
        declared = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
            for name, array in arrays.items()
        ]
        results = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        opsets = [helper.make_opsetid("", options.get("opset_version", onnx.defs.onnx_opset_version()))]
        model = helper.make_model(helper.make_graph([node], "node", declared, results), opset_imports=opsets)
        return cls.prepare(onnx.shape_inference.infer_shapes(model, data_prop=True), device, **options).run(arrays)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        try:
            find_device(_kind(device))
        except (Unavailable, ValueError):
            return False
        return True
