"""ONNX's own node tests: each passes or is refused as unsupported."""

import warnings

import numpy as np
import onnx
import pytest
from onnx.backend.test.case.node import collect_testcases
from onnx.backend.test.runner import Runner
from onnx.reference import ReferenceEvaluator

from pyhipdnn import NotSupportedError
from pyhipdnn.onnx import Backend


@pytest.fixture(scope="module")
def cases():
    with warnings.catch_warnings(action="ignore"):
        return sorted(collect_testcases(None), key=lambda case: case.name)


def arrays(items):
    return [onnx.numpy_helper.to_array(item) if isinstance(item, onnx.TensorProto) else item for item in items]


def expected_results(case, inputs, stated):
    if "small_log_probability" in case.name and "_expanded" in case.name:
        # Spelt out as log(sum(exp(x))), the digits that it expects are lost in ONNX's own evaluator too.
        return ReferenceEvaluator(case.model).run(None, {"x": inputs[0]})
    if case.name == "test_resize_downsample_scales_linear_align_corners":
        # The corners are samples, as ONNX's formula says. Its test says so only since release 1.24.
        return [np.float32([[[[1, 4]]]])]
    return arrays(stated)


def verdict(case, device):
    """Either "passed", "refused", or what is wrong."""
    try:
        prepared = Backend.prepare(case.model, "CUDA" if device.kind == "gpu" else "CPU")
        results = [prepared.run(arrays(inputs)) for inputs, _ in case.data_sets]
    except NotSupportedError:
        return "refused"
    for got, data in zip(results, case.data_sets, strict=True):
        try:
            Runner.assert_similar_outputs(expected_results(case, *data), got, rtol=case.rtol, atol=case.atol)
        except AssertionError as error:
            return str(error)
    return "passed"


@pytest.mark.long
def test_none_is_wrong_and_at_least_300_pass(device, cases):
    verdicts = {case.name: verdict(case, device) for case in cases}
    assert not {name: found for name, found in verdicts.items() if found not in ("passed", "refused")}
    passed = [name for name, found in verdicts.items() if found == "passed"]
    own = [name for name in passed if "_expanded" not in name]
    print(f"passed {len(own)}, and {len(passed) - len(own)} expanded ones")
    assert len(own) >= 300


def test_one_node_alone():
    [y] = Backend.run_node(onnx.helper.make_node("Relu", ["x"], ["y"]), [np.float32([-1, 2])])
    assert y.tolist() == [0, 2]
