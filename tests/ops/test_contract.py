"""What every function promises. The registry drives these tests, so a new operator is held to them unasked."""

import dataclasses
import inspect
import pickle
import re

import numpy as np
import pytest
from operator_checks import DTYPES, assert_accurate, fetch, laid_out, on

import pyhipdnn
from pyhipdnn import reference
from pyhipdnn._accuracy.base import Allowance, accuracy_of
from pyhipdnn._accuracy.bounds import expect, listed
from pyhipdnn._accuracy.case import Case
from pyhipdnn._core.problem import OPERATORS, Problem
from pyhipdnn._core.tensor import SHORT_NAMES
from pyhipdnn._devices import cpu
from pyhipdnn._devices.architectures import AbsentGPU
from pyhipdnn._engines.handwritten import Handwritten
from pyhipdnn._engines.registry import engines
from pyhipdnn._planning.choice import survey
from pyhipdnn._verification.coverage import built_in_problems

PUBLIC = [name for name, kind in OPERATORS.items() if kind.function]
QUICK, FULL = built_in_problems(full=False), built_in_problems(full=True)


def first_case(operator, dtype="float32", batch=None):
    text = next(str(problem) for problem in QUICK if problem.operator == operator)
    text = text.replace("=f32:", f"={SHORT_NAMES[dtype]}:")
    if batch is not None:
        text = re.sub(rf"(f\d\d:|i64:|x_shape=){Problem.parse(text).first.shape[0]}(?=[x,])", rf"\g<1>{batch}", text)
    return Problem.parse(text)


class Example:
    """An operator's first built-in case, with arrays on the host."""

    def __init__(self, operator, dtype="float32", batch=None):
        self.problem = first_case(operator, dtype, batch)
        self.function = getattr(pyhipdnn, self.problem.function)
        self.host = Case(self.problem, cpu()).download_inputs()

    def on(self, device, change=lambda array: array):
        return [None if array is None else on(device, change(array)) for array in self.host]

    def call(self, arrays, **keywords):
        """The list of its results."""
        return listed(self.problem.apply(self.function, arrays, **keywords))

    def ask(self, question, arrays, **keywords):
        """`explain` or `plan`."""
        return self.problem.apply(lambda *first, **named: question(self.function, *first, **named), arrays, **keywords)

    def check(self, device, arrays, results, engine=None):
        """Holds `results` to the bound of the candidate that these arrays get."""
        explanation = self.ask(pyhipdnn.explain, arrays, engine=engine)
        offered = {str(c): c for c in survey(explanation.problem, device, engine).candidates}
        named = zip(self.problem.INPUTS, self.host, strict=True)
        inputs = {name: array for name, array in named if array is not None}
        assert_accurate(
            self.problem, inputs, [fetch(device, r) for r in results], offered[str(explanation.candidates[0])]
        )


@pytest.fixture(params=PUBLIC)
def operator(request):
    return request.param


@pytest.fixture
def example(operator):
    return Example(operator)


def test_it_has_every_part(operator):
    kind = OPERATORS[operator]
    assert kind.function in pyhipdnn.__all__
    assert kind.function in reference.__all__
    assert kind.part("cases").FAULTS
    dtypes = {problem.first.dtype for problem in FULL if problem.operator == operator}
    assert dtypes == set(DTYPES) or operator == "conv_transpose"  # which is conv_backward_data with a bias


def test_the_function_the_reference_and_the_problem_take_the_same_arguments(operator):
    def defaults(module):
        parameters = inspect.signature(getattr(module, kind.function)).parameters
        return {name: (parameter.kind, parameter.default) for name, parameter in parameters.items()}

    kind, optional = OPERATORS[operator], (inspect.Parameter.KEYWORD_ONLY, None)
    assert defaults(pyhipdnn) == defaults(reference) | {"out": optional, "engine": optional}
    assert defaults(reference).keys() == {*kind.INPUTS, *kind.OPTIONS}


def test_the_one_line_form_names_the_call(example):
    assert example.ask(pyhipdnn.explain, example.host).problem == example.problem
    assert Problem.parse(str(example.problem)) == pickle.loads(pickle.dumps(example.problem)) == example.problem


@pytest.mark.parametrize("dtype", DTYPES)
def test_each_dtype_is_accurate_and_the_inputs_stay(device, operator, dtype):
    example = Example(operator, dtype)
    arrays = example.on(device)
    results = example.call(arrays)
    assert (type(results[0]), results[0].dtype) == (type(arrays[0]), arrays[0].dtype)
    example.check(device, arrays, results)
    assert fetch(device, arrays[0]).tobytes() == example.host[0].tobytes()


@pytest.mark.parametrize("layout", ["last", "fortran", "reversed", "sliced", "offset", "split"])
def test_any_view_works_and_the_result_has_the_first_arrays_order(device, example, layout):
    arrays = example.on(device, lambda array: laid_out(array, layout) if array.ndim > 1 else array)
    result, *others = example.call(arrays)
    example.check(device, arrays, [result, *others])
    if layout in ("last", "fortran") and 1 not in (*result.shape, *arrays[0].shape):
        assert list(np.argsort(result.strides)) == list(np.argsort(arrays[0].strides))


def test_a_broadcast_and_read_only_input_works(example):
    example.host[0] = np.broadcast_to(example.host[0][:1], example.host[0].shape)
    example.check(cpu(), example.host, example.call(example.host))


def test_an_empty_batch_gives_the_references_result(device, operator):
    example = Example(operator, batch=0)
    expected = listed(example.problem.apply(getattr(reference, example.problem.function), example.host))
    for result, right in zip(example.call(example.on(device)), expected, strict=True):
        np.testing.assert_array_equal(fetch(device, result), right, strict=False)
        assert result.shape == right.shape


def test_other_libraries_get_their_own_arrays_with_the_same_values(example):
    expected = example.call(example.host)
    for library in map(pytest.importorskip, ("torch", "array_api_strict")):
        arrays = [None if array is None else library.from_dlpack(array.copy()) for array in example.host]
        for result, right in zip(example.call(arrays), expected, strict=True):
            assert type(result) is type(arrays[0])
            np.testing.assert_array_equal(np.from_dlpack(result), right)


def test_out_is_returned_and_may_overlap_the_input(device, example):
    first, arrays, out = example.problem.first, example.on(device), example.problem.out
    buffer = device.upload(np.concatenate([example.host[0].ravel(), np.zeros(out.size + 4, np.float32)]))
    arrays[0], given = buffer[: first.size].reshape(first.shape), buffer[4 : 4 + out.size].reshape(out.shape)
    expected = [fetch(device, result) for result in example.call(arrays, engine="numba")]
    results = example.call(arrays, out=given, engine="numba")
    assert results[0] is given
    for result, right in zip(results, expected, strict=True):
        np.testing.assert_array_equal(fetch(device, result), right)


def test_errors_name_the_argument_and_come_before_anything_is_written(example):
    out = np.full(example.problem.out.shape, 7, np.float32)
    for position, name in enumerate(example.problem.INPUTS):
        if (given := example.host[position]) is not None:
            for wrong in (given.astype(np.int32), given.tolist()):
                with pytest.raises(TypeError, match=rf"^{name} must"):
                    example.call([*example.host[:position], wrong, *example.host[position + 1 :]], out=out)
    with pytest.raises(TypeError, match=rf"^{example.problem.INPUTS[0]} must"):
        example.call([example.host[0].astype(np.int64), *example.host[1:]], out=out)
    for wrong, error in ((out[1:], ValueError), (out.astype(np.float64), TypeError)):
        with pytest.raises(error, match=r"^out must"):
            example.call(example.host, out=wrong)
    with pytest.raises(pyhipdnn.NotSupportedError, match="only on AMD"):
        example.call(example.host, out=out, engine="miopen")
    assert (out == 7).all()


def test_every_option_is_checked(example):
    for name in example.problem.OPTIONS:
        with pytest.raises((TypeError, ValueError), match=name):
            example.problem.replace(**{name: object()}, out=None)


def test_a_plan_repeats_the_call_bit_for_bit(device, example):
    arrays = example.on(device)
    plan = pickle.loads(pickle.dumps(example.ask(pyhipdnn.plan, arrays, engine="numba")))
    for result, right in zip(listed(plan(*arrays)), example.call(arrays, engine="numba"), strict=True):
        assert fetch(device, result).tobytes() == fetch(device, right).tobytes()


def test_a_plan_runs_on_the_current_stream_and_can_be_captured(gpu, example):
    import cupy

    arrays, results = example.on(gpu), [cupy.zeros(t.shape, np.float32) for t in example.problem.outputs if t]
    out = tuple(results) if len(results) > 1 else results[0]
    plan = example.ask(pyhipdnn.plan, arrays, out=out)
    workspace = gpu.allocate(plan.workspace_size)
    gpu.synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        plan(*arrays, out=out, workspace=workspace)
        graph = stream.end_capture()
        assert not gpu.download(results[0]).any()
        graph.launch(stream)
        example.check(gpu, arrays, results)


def test_a_warm_call_without_out_can_be_captured(gpu, example):
    import cupy

    arrays = example.on(gpu)
    gpu.synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        example.call(example.on(gpu))
        stream.begin_capture()
        results = example.call(arrays)
        stream.end_capture().launch(stream)
        example.check(gpu, arrays, results)


@pytest.mark.parametrize("arch", ["cpu", "gfx942", "sm_90"])
def test_another_batch_needs_no_other_kernel(arch, operator):
    def kernels(batch):
        offered = Handwritten().candidates(first_case(operator, batch=batch), device)
        return {kernel for candidate in offered for kernel in candidate.kernels}

    device = cpu() if arch == "cpu" else AbsentGPU(arch)
    # On a GPU, a longer sum over the batch gets a larger group of work-items, up to a limit.
    sums_batch = arch != "cpu" and operator in ("batchnorm_training", "batchnorm_backward", "prelu_backward")
    batch = 2048 if sums_batch else 16
    assert kernels(batch) == kernels(3 * batch) != set()


def test_an_engine_that_does_not_know_it_declines(example, monkeypatch):
    monkeypatch.setattr(type(example.problem), "part", classmethod(lambda cls, name: None))
    found = survey(example.problem, cpu())
    assert (found.candidates, found.declined.keys()) == ([], engines().keys())


def test_the_axes_that_it_may_be_split_along_are_independent(example):
    problem = example.problem
    arrays = {name: a.astype(float) for name, a in zip(problem.INPUTS, example.host, strict=True) if a is not None}
    axes, whole_inputs = accuracy_of(problem).splitting()
    (whole, _), *others = expect(problem, arrays, Allowance())
    for axis in axes:
        part = (*[slice(None)] * axis, slice(1, 2))
        sliced = {name: array if name in whole_inputs else array[part] for name, array in arrays.items()}
        np.testing.assert_allclose(expect(problem, sliced, Allowance())[0].value, whole[part], rtol=1e-12)
    assert not (axes and others)  # a slice of the first result says nothing of a parameter's gradient


@pytest.mark.parametrize("name", [name for name in PUBLIC if first_case(name).gradients()])
def test_its_gradients_are_the_slopes_of_its_reference(name):
    example, rng, step = Example(name, "float64"), np.random.default_rng(0), 1e-7
    problem, arrays = example.problem, dict(zip(example.problem.INPUTS, example.host, strict=True))
    dy = rng.standard_normal(problem.out.shape)

    def by_reference(problem, arrays):
        returned = problem.apply(getattr(reference, problem.function), [arrays.get(name) for name in problem.INPUTS])
        return dict(zip(problem.OUTPUTS, listed(returned), strict=False))

    for wanted, gradient in problem.gradients().items():
        arrays[wanted] = rng.standard_normal(arrays[wanted].shape)  # with no ties, where a maximum has no slope
        nudge = rng.standard_normal(arrays[wanted].shape)
        above, below = (by_reference(problem, arrays | {wanted: arrays[wanted] + s * nudge}) for s in (step, -step))
        slope, kept = np.vdot(dy, above["out"] - below["out"]) / (2 * step), by_reference(problem, arrays)
        found = by_reference(gradient, arrays | kept | {"dy": dy, "y": kept["out"]})
        assert np.vdot(found.get(f"d{wanted}", found["out"]), nudge) == pytest.approx(slope, rel=1e-5)


def test_an_operator_must_state_what_has_no_safe_default():
    with pytest.raises(TypeError, match="must define _check, features, gradients"):

        @dataclasses.dataclass(frozen=True, kw_only=True)
        class Careless(Problem):
            operator = "careless"

    assert "careless" not in OPERATORS
