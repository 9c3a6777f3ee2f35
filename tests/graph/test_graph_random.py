"""Random graphs against the node-by-node references: fusion, conversion and workspace reuse change no result."""

import numpy as np
import pytest
from graph_oracle import batch_norm, channels_last, check
from hypothesis import given, settings
from hypothesis import strategies as st

from pyhipdnn import reference
from pyhipdnn._core.tensor import numpy_dtype
from pyhipdnn._costs import Cost
from pyhipdnn._devices import cpu
from pyhipdnn._engines import Candidate
from pyhipdnn._ops.activation.problem import Convert
from pyhipdnn._ops.batchnorm.problem import Add
from pyhipdnn.graph import Graph, _building

OPERATIONS = ("activation", "activation", "add", "add", "bias", "norm", "conv", "dgrad", "lrn", "scalar", "reshape")


@st.composite
def graphs(draw, dtypes, modes, layouts, operations=OPERATIONS):
    def pick(choices):
        return draw(st.sampled_from(choices))

    def tensor(dims, **keywords):
        packed = np.empty(dims, np.uint8).strides
        strides = {"first": packed, "last": channels_last(dims), "gaps": [2 * stride for stride in packed]}
        return graph.tensor(dims, strides=strides[pick(layouts)], data_type=pick(dtypes), **keywords)

    graph = Graph(intermediate_data_type=pick([None, *dtypes]))
    made, read = [tensor((2, 4, 4, 4))], set()
    for operation in draw(st.lists(st.sampled_from(operations), min_size=2, max_size=12)):
        x = pick([made[-1]] * len(made) + made)
        read.add(x)
        if operation == "activation":
            y = graph.pointwise(x, mode=pick(modes))
        elif operation == "reshape":
            y = graph.pointwise(x, mode=pick(modes), out=tensor((2, x.dims[2], x.dims[1], 4), virtual=True))
        elif operation == "norm":
            y = batch_norm(graph, x)
        elif operation == "lrn":
            y = graph.lrn_ext(x, 5, alpha=1.0)
        elif operation in ("conv", "dgrad"):
            geometry = {"padding": 1, "conv_mode": pick(["CROSS_CORRELATION", "CONVOLUTION"])}
            if operation == "conv":
                y = graph.conv_fprop(x, tensor((pick([4, 8]), x.dims[1], 3, 3)), **geometry)
            else:
                y = graph.conv_dgrad(x, tensor((x.dims[1], 4, 3, 3)), **geometry)
        else:
            if operation == "scalar":
                other = graph.tensor_scalar(0.5, data_type=pick(dtypes))
            elif operation == "bias":
                other = tensor(pick([(1, x.dims[1], 1, 1), (2, 1, 1, 4)]))
            else:
                other = pick([earlier for earlier in made if earlier.dims == x.dims])
            read.add(other)
            y = graph.pointwise(*draw(st.permutations([x, other])), mode="add")
        made.append(y)
    for y in made[1:]:
        y.set_output(y not in read or draw(st.integers(0, 9)) == 5)
    return graph


@given(graphs(["float32"], ["relu_fwd"], ["first"]))
def test_on_the_real_engines(device, graph):
    check(graph, device, tolerance=1e-4)


def by_reference(problem, device, engine):
    """Stands in for `choose`, so that every dtype, layout and activation can be tried with no kernel to compile."""

    def run(pointers, workspace, stream):
        arrays = [tensor and array_at(p, tensor) for p, tensor in zip(pointers, problem.operands, strict=True)]
        inputs, out = arrays[: len(problem.INPUTS)], arrays[len(problem.INPUTS)]
        # As in a kernel, an input that shares the output's memory without being allowed to is spoilt.
        for index, name in enumerate(problem.INPUTS):
            if name in problem.IN_PLACE and inputs[index] is not None and inputs[index].strides == out.strides:
                inputs[index] = inputs[index].copy()
        out[...] = np.nan
        if isinstance(problem, Add):
            x, bias, residual = (0 if array is None else array.astype(np.float64) for array in inputs)
            total = x + np.reshape(bias, [-1] + [1] * (x.ndim - 2)) + residual
            out[...] = reference.activate(total, problem.activation or "identity")
        elif isinstance(problem, Convert):
            out[...] = inputs[0]
        else:
            out[...] = problem.apply(getattr(reference, problem.function), inputs)

    return Cost(Candidate(engine="reference", name="", estimate=0, prepare=lambda: run), 0, "estimated"), run


def array_at(address, tensor):
    low, high = tensor.span
    memory = (np.ctypeslib.as_ctypes_type(np.uint8) * (high - low)).from_address(address + low)
    return np.ndarray(tensor.shape, numpy_dtype(tensor.dtype), memory, -low, tensor.strides)


@settings(max_examples=5 * settings.default.max_examples)
@given(graphs(["float32", "float64"], ["relu_fwd", "tanh_fwd", "identity", "swish_fwd"], ["first", "last", "gaps"]))
def test_mixed_dtypes_and_layouts_on_the_references(graph):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_building, "choose", by_reference)
        check(graph, cpu(), tolerance=1e-4)
