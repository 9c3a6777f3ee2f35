"""Computes constants and shape arithmetic on the host, with ONNX's own evaluator."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from pyhipdnn._core.errors import describe
from pyhipdnn.onnx._file import ModelNode

FOLDED = frozenset(
    """Abs Add And Cast CastLike Ceil Concat Constant ConstantOfShape Div Equal Expand Flatten Floor Gather Greater
    GreaterOrEqual Identity Less LessOrEqual Max Min Mod Mul Neg Not Or Pow Range Reciprocal ReduceMax ReduceMin
    ReduceProd ReduceSum Reshape ScatterND Slice Split Sqrt Squeeze Sub Tile Transpose Unsqueeze Where""".split()  # noqa: SIM905
)
_BY_AXES: dict[str, Any] = {"Squeeze": np.squeeze, "Unsqueeze": np.expand_dims}
"""Before opset 13 the evaluator takes their axes one by one, which is wrong unless those ascend from 0."""
MAX_CONSTANT_BYTES, MAX_TOTAL_BYTES = 2**30, 2**32
_SHAPES_AT_MOST = 256
"""Elements of a value that may decide a result's shape."""


@dataclass(frozen=True, eq=False)
class Known:
    """A value on the host. As a buffer's content, it tells the plans of one network that they can share it."""

    array: NDArray[Any]

    def __call__(self) -> NDArray[Any]:
        return self.array


class Folder:
    def __init__(self, opset: int) -> None:
        self._opset, self._room = opset, MAX_TOTAL_BYTES

    def fold(self, node: ModelNode, inputs: dict[str, Known]) -> list[Known]:
        if node.operator == "Identity":
            return list(inputs.values())
        arrays = {name: value.array for name, value in inputs.items()}
        try:
            if isinstance(tensor := node.attributes.get("value"), onnx.TensorProto) and not inputs:
                return [Known(onnx.numpy_helper.to_array(tensor))]
            if (nbytes := self._result_bytes(node, arrays)) <= min(MAX_CONSTANT_BYTES, self._room):
                self._room -= nbytes
                return [Known(np.asarray(result)) for result in self._evaluated(node, arrays)]
        except Exception as error:  # the evaluator raises whatever NumPy does
            raise ValueError(f"{node.label}: {describe(error.__cause__ or error)}") from None
        raise ValueError(f"{node.label} would make a constant of {nbytes:,} bytes; the limit is 1 GiB, and 4 in all")

    def _evaluated(self, node: ModelNode, arrays: dict[str, NDArray[Any]]) -> Any:
        from onnx.reference import ReferenceEvaluator

        if node.operator in _BY_AXES and (axes := node.attributes.get("axes")):
            return [_BY_AXES[node.operator](*arrays.values(), tuple(axes))]
        # Given a node without a graph, the evaluator would take the newest opset's meaning.
        inputs, outputs = (
            map(onnx.helper.make_empty_tensor_value_info, names) for names in (arrays, node.proto.output)
        )
        graph = onnx.helper.make_graph([node.proto], "folded", list(inputs), list(outputs))
        with np.errstate(all="ignore"):
            return ReferenceEvaluator(graph, opsets={"": self._opset}).run(None, arrays)

    def _result_bytes(self, node: ModelNode, arrays: dict[str, NDArray[Any]]) -> int:
        """Known before anything is allocated."""
        helper = onnx.helper
        types = {
            n: helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(a.dtype), a.shape)
            for n, a in arrays.items()
        }
        small = {name: onnx.numpy_helper.from_array(a, name) for name, a in arrays.items() if a.size <= _SHAPES_AT_MOST}
        assert node.schema
        opsets = [helper.make_opsetid("", self._opset)]
        results = onnx.shape_inference.infer_node_outputs(node.schema, node.proto, types, small, opset_imports=opsets)
        tensors = [result.tensor_type for result in results.values()]
        return sum(
            math.prod(axis.dim_value for axis in t.shape.dim) * helper.tensor_dtype_to_np_dtype(t.elem_type).itemsize
            for t in tensors
        )
