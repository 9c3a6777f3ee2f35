"""Checks what a caller gives a network against what its model declares."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pyhipdnn._core.errors import NotSupportedError
from pyhipdnn._core.tensor import Tensor
from pyhipdnn.onnx._file import Port
from pyhipdnn.onnx._folding import Known
from pyhipdnn.onnx._model import OnnxModel

MAX_HOST_ELEMENTS = 4096


def by_name(ports: Sequence[Port], arrays: Sequence[Any], named: Mapping[str, Any]) -> list[Any]:
    """In the model's order. One mapping may stand for the keywords, since a name need not be an identifier."""
    if len(arrays) == 1 and isinstance(arrays[0], Mapping):
        return by_name(ports, (), {**arrays[0], **named})
    rest = [port.name for port in ports[len(arrays) :]]
    if len(arrays) > len(ports) or named.keys() != set(rest):
        given = ", ".join([f"{len(arrays)} by position"] * bool(arrays) + list(map(repr, named))) or "none"
        raise TypeError(f"the network's inputs are {', '.join(repr(port.name) for port in ports)}, but it got {given}")
    return [*arrays, *(named[name] for name in rest)]


def on_host(port: Port, array: Any) -> Known:
    """From a GPU this waits for the device."""
    host = np.array(array.get() if hasattr(array, "get") else array.cpu() if hasattr(array, "cpu") else array)
    if host.dtype.name != port.dtype:
        raise TypeError(f"{port.name} must have dtype {port.dtype}, not {host.dtype}")
    if host.size > MAX_HOST_ELEMENTS:
        raise NotSupportedError(f"{port.name} steers the plan, so it may have at most {MAX_HOST_ELEMENTS} elements")
    return Known(host)


def check_shapes(ports: Sequence[Port], shapes: Sequence[tuple[int, ...]]) -> None:
    for port, shape in zip(ports, shapes, strict=True):
        pairs = zip(port.shape, shape, strict=False)
        if len(shape) != len(port.shape) or any(wanted != n for wanted, n in pairs if isinstance(wanted, int)):
            raise ValueError(f"{port.name} must have shape {port.shape}, not {shape}")


def described(model: OnnxModel, shapes: Mapping[str, tuple[int, ...]], narrow: str | None) -> dict[str, Tensor]:
    """Dense inputs, for a command that has no arrays."""
    if model.host_inputs:
        raise NotSupportedError(f"its problems depend on the values of {', '.join(sorted(model.host_inputs))}")
    found: list[Any] = [shapes.get(port.name, port.shape) for port in model.inputs]
    for port, shape in zip(model.inputs, found, strict=True):
        if any(isinstance(n, str) for n in shape):
            example = "x".join(str(n if isinstance(n, int) else 224 if axis else 1) for axis, n in enumerate(shape))
            raise ValueError(f"the input {port} has symbolic lengths; give them, as in --shape {port.name}={example}")
    check_shapes(model.inputs, found)
    dtypes = ((port.dtype == "float32" and narrow) or port.dtype for port in model.inputs)
    return dict(zip((port.name for port in model.inputs), map(Tensor.dense, dtypes, found), strict=True))
