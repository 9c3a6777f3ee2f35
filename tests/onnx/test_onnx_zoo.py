"""Old files of ONNX's Model Zoo. The onnx package has their graphs, with a constant in the place of each weight."""

import math
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx_models import by_onnxruntime

import pyhipdnn.onnx

FOLDER = Path(onnx.__file__).parent / "backend/test/data/light"


def with_random_weights(model):
    """Equal weights would give every class the same score."""
    graph, rng = model.graph, np.random.default_rng(0)
    shapes = {each.name: numpy_helper.to_array(each) for each in graph.initializer}
    for node in [node for node in graph.node if node.op_type == "ConstantOfShape"]:
        shape = shapes[node.input[0]]
        values = rng.standard_normal(shape, np.float32) * (2 / math.prod(shape[shape > 1][1:])) ** 0.5
        graph.initializer.append(
            numpy_helper.from_array(np.float32(values if len(shape) > 1 else abs(values) / 9), name := node.output[0])
        )
        graph.input.append(onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape.tolist()))
        graph.node.remove(node)
    return model


@pytest.mark.long
@pytest.mark.parametrize("name", ["bvlc_alexnet", "inception_v1", "inception_v2"])
def test_they_agree_with_onnxruntime(device, name):
    model = with_random_weights(onnx.load(FOLDER / f"light_{name}.onnx"))
    network = pyhipdnn.onnx.load(model, device=device.kind)
    x = np.random.default_rng(1).standard_normal(network.inputs[0].shape, np.float32)
    (expected,) = by_onnxruntime(model, x)
    assert np.ptp(np.log(expected)) > 1
    np.testing.assert_allclose(device.download(network(device.upload(x))), expected, rtol=2e-3, atol=1e-30)
