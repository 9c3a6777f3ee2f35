"""Small ONNX models from text, and their results from onnxruntime."""

import numpy as np
import onnx
import onnxruntime

import pyhipdnn.onnx

onnxruntime.set_default_logger_severity(3)  # it warns of each weight that a model leaves unused


def values(*shape, seed=0):
    return np.asarray(np.random.default_rng([seed, *shape]).standard_normal(shape), np.float32)


def model(signature, nodes, opset=18, **weights):
    """In ONNX's own text syntax."""
    parsed = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": {opset}]> net {signature} {{ {nodes} }}')
    parsed.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(w), name) for name, w in weights.items())
    return parsed


def by_onnxruntime(source, *arrays):
    content = source.SerializeToString() if isinstance(source, onnx.ModelProto) else source
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    return session.run(None, {port.name: array for port, array in zip(session.get_inputs(), arrays, strict=True)})


def listed(returned):
    return list(returned) if isinstance(returned, tuple) else [returned]


def assert_agrees(source, device, *arrays, tolerance=2e-5, **options):
    """Also in the calls that record and replay. Returns the network."""
    network, expected = pyhipdnn.onnx.load(source, device=device.kind, **options), by_onnxruntime(source, *arrays)
    for _ in range(3):
        for got, wanted in zip(listed(network(*map(device.upload, arrays))), expected, strict=True):
            scale = np.abs(wanted).max(initial=0)
            np.testing.assert_allclose(device.download(got), wanted, rtol=0, atol=tolerance * scale, strict=True)
    return network
