"""Calls a public function on a device with copies of NumPy arrays, and holds the result to the accuracy bound."""

import math

import numpy as np

import pyhipdnn
from pyhipdnn._accuracy.base import Allowance
from pyhipdnn._accuracy.bounds import expect, listed
from pyhipdnn._core.tensor import Tensor, numpy_dtype
from pyhipdnn._planning.choice import survey

DTYPES = ("float32", "float16", "bfloat16", "float64")
OWN_ENGINES = ("numba", "blas")


def random(shape, dtype="float32", layout="first", seed=0, scale=1.0):
    values = np.random.default_rng([seed, *shape]).standard_normal(shape) * scale
    return laid_out(values.astype(numpy_dtype(dtype)), layout)


def laid_out(values, layout):
    """The same values in other memory. Whatever lies between them is NaN."""
    shape, dtype = values.shape, values.dtype
    match layout:
        case "first":
            array = np.empty(shape, dtype)
        case "last":
            array = np.moveaxis(np.empty((shape[0], *shape[2:], shape[1]), dtype), -1, 1)
        case "fortran":
            array = np.empty(shape, dtype, order="F")
        case "reversed":
            array = np.flip(np.empty(shape, dtype))
        case "sliced":
            array = np.full([2 * n + 1 for n in shape], np.nan, dtype)[(slice(1, None, 2),) * len(shape)]
        case "offset":
            array = np.empty(values.size + 1, dtype)[1:].reshape(shape)
        case "split":
            array = np.empty(values.nbytes + 1, np.uint8)[1:].view(dtype).reshape(shape)
    array[...] = values
    return array


def on(device, value):
    """A NumPy array's copy on the device, with its strides and alignment. Anything else stays as it is."""
    if not isinstance(value, np.ndarray):
        return value
    return device.place(Tensor(value.dtype.name, value.shape, value.strides, math.gcd(value.ctypes.data, 16)), value)


def fetch(device, array):
    """A host copy of any view. It moves bytes only, since CuPy's own kernels fault on an element that is split."""
    if isinstance(array, np.ndarray):
        return np.array(array)
    if not array.size:
        return device.download(array)
    low, high = Tensor(array.dtype.name, array.shape, array.strides).span
    memory = device.download(type(array)((high - low,), np.uint8, array.data + low))
    return np.ndarray(array.shape, array.dtype, memory, -low, array.strides)


def assert_accurate(problem, inputs, outputs, candidate):
    """`inputs` maps the problem's fields to host arrays."""
    with np.errstate(all="ignore"):
        wide = {name: array.astype(np.float64) for name, array in inputs.items()}
        expected = expect(problem, wide, Allowance.of(candidate))
        for actual, (value, bound) in zip(outputs, expected, strict=True):
            assert actual.shape == value.shape
            stored, actual = value.astype(actual.dtype).astype(np.float64), actual.astype(np.float64)
            is_near = np.isfinite(value) & (np.abs(actual - value) <= bound)
            right = is_near | (actual == stored) | (np.isnan(actual) & np.isnan(value))
            for index in map(tuple, np.argwhere(~right)[:1]):
                raise AssertionError(
                    f"{candidate} on {problem}: {np.sum(~right)} of {right.size} are wrong; at {index} "
                    f"{actual[index]} is not {value[index]} within {bound[index]}"
                )


def choices(explanation, device, engine, every):
    """Pairs of an `engine=` and the candidate it runs: the given one, or every one that keeps the promises.

    Of a vendor's, only convolutions are forced.
    """
    problem, listed = explanation.problem, [f"{c.engine}:{c.name}" for c in explanation.candidates]
    offered = {str(candidate): candidate for candidate in survey(problem, device, engine).candidates}
    if not every:
        return [(engine, offered[listed[0]])]
    forced = (n for n in listed if offered[n].engine in OWN_ENGINES or problem.prefers_vendor)
    return [(name, offered[name]) for name in forced if not offered[name].departures]


def check(device, function, /, *arguments, engine=None, every=False, **keywords):
    """Returns each result as a host array, by the candidate that made it."""
    placed = [on(device, argument) for argument in arguments]
    named = {name: on(device, value) for name, value in keywords.items()}
    explanation = pyhipdnn.explain(function, *placed, **named, engine=engine)
    problem, results = explanation.problem, {}
    fields = dict(zip(problem.INPUTS, arguments, strict=False)) | keywords
    inputs = {name: fields[name] for name in problem.INPUTS if isinstance(fields.get(name), np.ndarray)}
    for forced, candidate in choices(explanation, device, engine, every):
        if "out" in keywords:
            named["out"] = on(device, keywords["out"])
        returned = function(*placed, **named, engine=forced)
        outputs = listed(returned)
        assert "out" not in named or outputs[0] is named["out"]
        assert (type(outputs[0]), outputs[0].dtype) == (type(placed[0]), placed[0].dtype)
        outputs = [fetch(device, output) for output in outputs]
        assert_accurate(problem, inputs, outputs, candidate)
        results[candidate] = outputs if isinstance(returned, tuple) else outputs[0]
    for host, array in zip(arguments, placed, strict=True):
        assert not isinstance(host, np.ndarray) or fetch(device, array).tobytes() == host.tobytes(), "an input changed"
    assert results
    return results


def result(device, function, /, *arguments, **keywords):
    """The checked result of the call that a user would make."""
    (only,) = check(device, function, *arguments, **keywords).values()
    return only
