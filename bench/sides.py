"""Ours, the vendor's library and the peers that are not PyTorch.

A side takes a problem and returns its alternatives, of which the fastest counts. Each binds arrays into a call.
"""

import functools
import importlib
from collections.abc import Callable
from typing import Any

import data
import numpy as np

import pyhipdnn
from pyhipdnn import Problem
from pyhipdnn._core.tensor import Tensor
from pyhipdnn._devices import Device
from pyhipdnn._planning.explanations import explain_problem

Call = Callable[[], Any]
Binder = Callable[[list[Any]], Call]


class Absent(Exception):
    """The side has no such operation."""


def planned(problem: Problem, device: Device, engine: str | None = None) -> Binder:
    function, plans = getattr(pyhipdnn, problem.function), []

    def bind(arrays: list[Any]) -> Call:
        if device.kind == "cpu":  # a new result for each call, as the peers make
            return lambda: problem.apply(function, arrays)
        outputs = tuple(data.empty(tensor, device) for tensor in problem.outputs if tensor)
        out = outputs if len(outputs) > 1 else outputs[0]
        if not plans:
            plan = problem.apply(functools.partial(pyhipdnn.plan, function), arrays, out=out, engine=engine)
            plans.extend((plan, device.allocate(plan.workspace_size)))
        return functools.partial(plans[0], *arrays, out=out, workspace=plans[1])

    return bind


def ours(problem: Problem, device: Device) -> list[Binder]:
    return [planned(problem, device)]


def vendor(problem: Problem, device: Device) -> list[Binder]:
    found = explain_problem(problem, device, "miopen" if device.traits.target == "hip" else "cudnn")
    if not found.candidates:
        raise Absent
    return [planned(problem, device, str(candidate)) for candidate in found.candidates]


def copy_calls(nbytes: int, device: Device) -> tuple[list[Call], int]:
    """Copies that move about `nbytes`, and how many they do move. An odd size would slow the copy down."""
    size = -(-nbytes // 2 // 65536) * 65536
    source = Tensor.dense("float32", [size // 4])
    pairs = [(data.empty(source, device), data.random(source, device)) for _ in range(data.set_count(nbytes, device))]
    if device.kind == "cpu":
        return [functools.partial(np.copyto, *pair) for pair in pairs], 2 * size
    return [lambda a=a, b=b: a.data.copy_from_device_async(b.data, size, device.stream()) for a, b in pairs], 2 * size


def cupy(problem: Problem, device: Device) -> list[Binder]:
    """The formulas as one would write them with array operations."""
    import cupy as xp

    activations = {
        "relu": lambda x: xp.maximum(x, 0),
        "leaky_relu": lambda x: xp.where(x > 0, x, 0.01 * x),
        "abs": xp.abs,
        "sigmoid": lambda x: 1 / (1 + xp.exp(-x)),
        "tanh": xp.tanh,
        "elu": lambda x: xp.where(x > 0, x, xp.expm1(x)),
        "softplus": lambda x: xp.logaddexp(x, 0),
        "silu": lambda x: x / (1 + xp.exp(-x)),
    }
    activation = getattr(problem, "activation", None)
    if activation and activation.name not in activations:
        raise Absent
    activate = activations[activation.name] if activation else lambda x: x

    def batchnorm(x: Any, mean: Any, var: Any, weight: Any, bias: Any, _: None, residual: Any) -> Any:
        mean, gain, bias = (p.astype(x.dtype)[:, None, None] for p in (mean, weight / xp.sqrt(var + problem.eps), bias))
        y = (x - mean) * gain + bias
        return activate(y if residual is None else y + residual)

    def lrn(x: Any) -> Any:
        squares = x * x
        sums = squares.copy(order="K")
        for shift in range(1, problem.size // 2 + 1):
            sums[:, shift:] += squares[:, :-shift]
            sums[:, :-shift] += squares[:, shift:]
        return x * (problem.k + problem.alpha / problem.size * sums) ** -problem.beta

    function = {"activation": activate, "batchnorm": batchnorm, "lrn": lrn}[problem.operator]
    return [lambda arrays: functools.partial(function, *arrays)]


def ndimage(problem: Problem, device: Device) -> list[Binder]:
    """SciPy's filter of one plane, or CuPy's."""
    correlate = importlib.import_module("cupyx.scipy.ndimage" if device.kind == "gpu" else "scipy.ndimage").correlate
    mode = {"zeros": "constant", "symmetric": "reflect"}[problem.padding_mode]
    return [lambda arrays: functools.partial(correlate, arrays[0], arrays[1][0], data.empty(problem.out, device), mode)]


def onnxruntime(problem: Problem, device: Device) -> list[Binder]:
    import onnxruntime as runtime
    from onnx import TensorProto, helper, numpy_helper

    if not problem.first.is_dense(range(4)):
        raise Absent  # ONNX has only channels-first
    names = {"relu": "Relu", "sigmoid": "Sigmoid", "tanh": "Tanh", "elu": "Elu", "softplus": "Softplus", "gelu": "Gelu"}
    if problem.operator == "lrn":
        nodes = [helper.make_node("LRN", ["x"], ["y"], size=problem.size, alpha=problem.alpha)]
    elif problem.operator == "batchnorm":
        nodes = [helper.make_node("BatchNormalization", ["x", "weight", "bias", "mean", "var"], ["t"])]
        nodes.append(helper.make_node("Relu", ["t"], ["y"]))
    elif problem.operator == "conv":
        pads = [side for sides in zip(*problem.padding, strict=True) for side in sides]
        nodes = [helper.make_node("Conv", ["x", "w"], ["y"], strides=problem.stride, pads=pads)]
    elif problem.activation.name in names:
        nodes = [helper.make_node(names[problem.activation.name], ["x"], ["y"])]
    else:
        raise Absent
    options, sessions = runtime.SessionOptions(), []
    options.intra_op_num_threads = device.traits.units

    def bind(arrays: list[Any]) -> Call:
        if not sessions:  # the first set's parameters serve all
            named = zip(problem.INPUTS[1:], arrays[1:], strict=True)
            constants = [numpy_helper.from_array(array, name) for name, array in named if array is not None]
            x, y = (
                helper.make_tensor_value_info(n, TensorProto.FLOAT, t.shape)
                for n, t in (("x", problem.x), ("y", problem.out))
            )
            graph = helper.make_graph(nodes, "peer", [x], [y], constants)
            model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=9)
            sessions.append(runtime.InferenceSession(model.SerializeToString(), options))
        return lambda: sessions[0].run(None, {"x": arrays[0]})[0]

    return [bind]
