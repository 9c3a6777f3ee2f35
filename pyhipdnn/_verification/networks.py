"""A whole network against the references. That checks what lies between its problems: passes, layouts and memory."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from pyhipdnn._accuracy.bounds import listed
from pyhipdnn._core.tensor import numpy_dtype
from pyhipdnn._devices import Device
from pyhipdnn._sources.models import ModelSource
from pyhipdnn._verification.settings import Settings

TOLERANCES = {"float64": 1e-10, "float32": 1e-4, "float16": 2e-2, "bfloat16": 1e-1}
"""Of the error's norm over the output's. No bound holds for every network; these suit the usual depths."""


@dataclass(frozen=True)
class NetworkResult:
    model: str
    output: str
    error: float
    tolerance: float

    @property
    def ok(self) -> bool:
        return self.error <= self.tolerance

    def __str__(self) -> str:
        figures = f"relative error {self.error:.2g}, of {self.tolerance:.2g} allowed"
        return f"{'passed' if self.ok else 'failed'}: {self.model} from end to end, output {self.output!r}: {figures}"


def check_network(source: ModelSource, device: Device, settings: Settings) -> Iterator[NetworkResult]:
    """On inputs of a standard normal distribution."""
    from pyhipdnn.onnx import Network
    from pyhipdnn.onnx._reference import reference_outputs

    rng, model = np.random.default_rng(settings.seed), source.model
    inputs = {}
    for name, tensor in source.inputs.items():
        values = rng.standard_normal(tensor.shape)
        inputs[name] = np.asarray(values > 0 if tensor.dtype == "bool" else values, numpy_dtype(tensor.dtype))
    network = Network(model, device, source.narrow, benchmarking=False, deterministic=False)
    results = network({name: device.upload(array) for name, array in inputs.items()})
    dtypes = [source.narrow, *(port.dtype for port in (*model.inputs, *model.outputs))]
    dtypes += [value.array.dtype.name for value in model.constants.values()]
    tolerance = settings.bound_factor * max(TOLERANCES.get(str(dtype), 0.0) for dtype in dtypes)
    for port, result, expected in zip(model.outputs, listed(results), reference_outputs(model, inputs), strict=True):
        got, is_finite = device.download(result).astype(np.float64), np.isfinite(expected)
        agrees = np.isfinite(got[is_finite]).all() and np.array_equal(got[~is_finite], expected[~is_finite], True)
        size = np.linalg.norm(expected[is_finite]) or 1.0
        error = float(np.linalg.norm(got[is_finite] - expected[is_finite]) / size) if agrees else np.inf
        yield NetworkResult(source.name, port.name, error, tolerance)
