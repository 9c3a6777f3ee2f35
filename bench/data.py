"""Random operands, enough of them to defeat the cache, and the check that comes before any timing."""

import functools
import math
from typing import Any

import numpy as np

import pyhipdnn
from pyhipdnn import Problem, reference
from pyhipdnn._core.tensor import Tensor, numpy_dtype
from pyhipdnn._devices import Device

CACHE_MULTIPLE, MOST_SETS = 4, 128
FEWEST_SETS_ON_GPU, HUGE_BYTES = 4, 1 << 30
"""A kernel can ask the cache to keep lines, or begin where it last ended. So even large arrays take turns."""
TOLERANCES = {"float32": 1e-4, "float16": 1e-2, "bfloat16": 4e-2}
"""In the norm, and wide enough for peers that compute in 16 bits. `pyhipdnn verify` holds ours to the real bound."""
SLACK = 1 << 20
"""Bytes around each array, so that a peer that reads a little too far gives a wrong result and no crash."""
_BATCHED = ("x", "dy", "y", "residual", "indices")


@functools.cache
def _noise() -> np.ndarray:
    """Drawing new numbers for every array would take the CPU longer than all the timing."""
    return np.random.default_rng().standard_normal(1 << 22, np.float32)


def random(tensor: Tensor, device: Device, scale: float = 1.0, positive: bool = False) -> Any:
    if device.kind == "gpu":
        import cupy

        values = cupy.random.standard_normal(tensor.size, np.float32)
    else:
        values = np.resize(_noise()[np.random.default_rng().integers(1 << 16) :][: tensor.size], tensor.size)
    values = abs(values) + 0.5 if positive else values
    values *= scale
    stored = (
        (values.view(np.uint32) >> 16).astype(np.uint16)
        if tensor.dtype == "bfloat16"
        else values.astype(tensor.dtype, copy=False)
    )
    buffer = device.allocate(tensor.nbytes + 2 * SLACK)
    buffer[SLACK:-SLACK] = stored.view(np.uint8)
    return device.view(buffer, SLACK, tensor)


def empty(tensor: Tensor, device: Device) -> Any:
    return device.view(device.allocate(tensor.nbytes), 0, tensor)


def set_count(nbytes: int, device: Device) -> int:
    fewest = FEWEST_SETS_ON_GPU if device.kind == "gpu" and nbytes < HUGE_BYTES else 1
    return min(max(math.ceil(CACHE_MULTIPLE * device.traits.cache_bytes / nbytes), fewest), MOST_SETS)


def inputs(problem: Problem, device: Device) -> list[Any]:
    def values(name: str, tensor: Tensor) -> Any:
        # A large bias beside a small weight would leave nothing of the checked channel after a ReLU.
        scale = {"w": math.prod(tensor.shape[1:]) ** -0.5, "bias": 0.1}.get(name, 1)
        return random(tensor, device, scale, positive=name in ("var", "weight"))

    named = zip(problem.INPUTS, problem.inputs, strict=True)
    arrays = {name: values(name, tensor) for name, tensor in named if tensor and name != "indices"}
    if "indices" in problem.INPUTS and problem.indices:
        forward = problem.forward(return_indices=True)
        arrays["indices"] = forward.apply(getattr(pyhipdnn, forward.function), [arrays["x"]]).indices
    if problem.operator == "batchnorm_backward":  # a peer's autograd uses the true statistics
        _, arrays["mean"], arrays["inv_std"] = pyhipdnn.batch_norm_training(arrays["x"])
    return [arrays.get(name) for name in problem.INPUTS]


def on_host(array: Any, device: Device) -> np.ndarray:
    if hasattr(array, "detach"):
        return array.detach().double().cpu().numpy()
    if array.dtype == numpy_dtype("bfloat16") and device.kind == "gpu":
        return device.download(array.view(np.uint16).copy()).view(array.dtype)
    return device.download(array.copy())


def require_close(got: np.ndarray, expected: np.ndarray, dtype: str) -> None:
    error = np.linalg.norm(got.astype(float) - expected) / np.linalg.norm(expected)
    if not error < TOLERANCES[dtype]:
        raise ArithmeticError(f"wrong result: relative error {error:.2g}")


def check(problem: Problem, arrays: list[Any], result: Any, device: Device) -> None:
    """Compares the last image with the reference, or the last channel where statistics cover the batch."""
    if problem.operator == "conv_backward_weight":
        return _check_last_filter(problem, *arrays, result, device)
    is_by_channel = problem.operator in ("batchnorm_training", "batchnorm_backward")
    large, small = (np.s_[:, -1:], np.s_[-1:]) if is_by_channel else (np.s_[-1:], np.s_[:])
    last = [
        None if array is None else on_host(array[large if name in _BATCHED else small], device)
        for name, array in zip(problem.INPUTS, arrays, strict=True)
    ]
    if "x_shape" in problem.OPTIONS:
        problem = problem.replace(
            dy=Tensor.dense(problem.dy.dtype, last[0].shape), x_shape=(1, *problem.x_shape[1:]), out=None
        )
    expected = problem.apply(getattr(reference, problem.function), last)
    result, expected = (first[0] if isinstance(first, tuple) else first for first in (result, expected))
    require_close(on_host(result[large], device), expected, problem.out.dtype)
    return None


def _check_last_filter(problem: Problem, dy: Any, x: Any, dw: Any, device: Device) -> None:
    """For its last channel."""
    geometry = {name: problem.options[name] for name in ("stride", "padding", "dilation")}
    dy, x = (on_host(array[:, -1:], device) for array in (dy, x))
    expected = reference.conv_backward_weight(dy, x, (1, 1, *problem.w_shape[2:]), **geometry)
    require_close(on_host(dw[-1:, -1:], device), expected, problem.out.dtype)
