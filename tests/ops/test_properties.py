"""Properties over drawn shapes, views, dtypes and parameters. Few windows and activations keep compiling short."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from operator_checks import DTYPES, assert_accurate, check, choices, fetch, random, result
from operator_strategies import arrays, convolutions, geometries, shapes, tensors

import pyhipdnn
from pyhipdnn import Activation, activate, activate_backward, batch_norm, conv, conv_backward_data, conv_backward_weight
from pyhipdnn import local_response_norm as lrn
from pyhipdnn import local_response_norm_backward as lrn_backward
from pyhipdnn._devices import cpu
from pyhipdnn._devices.base import footprint

dtypes = st.sampled_from([*["float32"] * 5, *DTYPES[1:]])
windows = st.fixed_dictionaries(
    {
        "size": st.sampled_from([5, 12]),
        "alpha": st.floats(0.125, 8),
        "beta": st.just(0.75) | st.floats(-1, 2),
        "k": st.floats(0.125, 8),
        "convention": st.sampled_from(["miopen", "torch"]),
    }
)


def draw_out(data, shape, dtype):
    return {"out": data.draw(arrays(shape, dtype, may_broadcast=False))} if data.draw(st.booleans()) else {}


@given(st.data(), shapes(0, 6), dtypes, st.floats(-2, 2, width=32, allow_subnormal=False))
def test_activation(device, data, shape, dtype, slope):
    x, dy = data.draw(arrays(shape, dtype)), data.draw(arrays(shape, dtype))
    activation = Activation("leaky_relu", negative_slope=slope)
    check(device, activate, x, activation, **draw_out(data, shape, dtype))
    check(device, activate_backward, dy, x, activation, **draw_out(data, shape, dtype))


@given(st.data(), shapes(2, 5), dtypes, st.floats(1e-6, 1))
def test_batch_norm(device, data, shape, dtype, eps):
    axis = data.draw(st.integers(-len(shape), len(shape) - 1))
    per_channel = arrays([shape[axis]], "float32")
    keywords = {name: data.draw(st.none() | per_channel) for name in ("weight", "bias")}
    keywords[data.draw(st.sampled_from(["var", "inv_std"]))] = np.abs(data.draw(per_channel))
    keywords |= {"residual": data.draw(st.none() | arrays(shape, dtype)), **draw_out(data, shape, dtype)}
    x, mean = data.draw(arrays(shape, dtype)), data.draw(per_channel)
    check(device, batch_norm, x, mean, **keywords, eps=eps, activation="relu", channel_axis=axis)


@given(st.data(), shapes(2, 5), windows)
def test_lrn(device, data, shape, window):
    window["channel_axis"] = data.draw(st.integers(0, len(shape) - 1))
    if len(shape) == 4 and window["channel_axis"] and window["convention"] == "miopen":
        window["mode"] = data.draw(st.sampled_from(["within", "across"]))
    x, dy = data.draw(arrays(shape, "float32")), data.draw(arrays(shape, "float32"))
    check(device, lrn, x, **window, **draw_out(data, shape, "float32"))
    check(device, lrn_backward, dy, x, **window, **draw_out(data, shape, "float32"))


@given(convolutions(["float32"]))
def test_convolution(device, call):
    function, arguments, keywords = call
    for engine in (None, "numba"):
        check(device, function, *arguments, **keywords, engine=engine)


@pytest.mark.parametrize("function", [activate, activate_backward, batch_norm, lrn, lrn_backward, conv])
@given(data=st.data())
def test_out_may_overlap_any_input(device, function, data):
    """All operands lie in one buffer. The result is as if the inputs had been read first, and only `out` changes."""
    shape = (2, 3, data.draw(st.sampled_from([4, 37])))
    operands, options = {
        activate: ({"x": shape}, {"activation": "relu"}),
        activate_backward: ({"dy": shape, "x": shape}, {"activation": "relu"}),
        batch_norm: ({"x": shape, "mean": (3,), "inv_std": (3,), "residual": shape}, {"activation": "relu"}),
        lrn: ({"x": shape}, {"size": 5, "alpha": 2}),
        lrn_backward: ({"dy": shape, "x": shape}, {"size": 5, "alpha": 2}),
        conv: ({"x": shape, "w": (3, 3, 3), "bias": (3,), "residual": shape}, {"padding": 1}),
    }[function]
    whole = {
        shape: tensors(shape, "float32", may_broadcast=False).filter(lambda t: t.is_whole)
        for shape in operands.values()
    }

    def draw_place(shape):
        tensor = data.draw(whole[shape])
        return footprint(tensor)[0] + 4 * data.draw(st.integers(0, 8) | st.integers(0, 600)), tensor

    places = {name: draw_place(its_shape) for name, its_shape in operands.items()}
    twins = [places[name] for name, its_shape in operands.items() if its_shape == shape]
    places["out"] = data.draw(st.sampled_from(twins)) if data.draw(st.booleans()) else draw_place(shape)
    before = random((4096,)).view(np.uint8)
    memory = device.upload(before)
    views = {name: device.view(memory, *place) for name, place in places.items()}
    leading = [views.pop(name) for name in list(operands)[: 1 if function is batch_norm else 2]]
    explanation = pyhipdnn.explain(function, *leading, **views, **options)
    assert function(*leading, **views, **options) is views["out"]

    after, inputs = device.download(memory), {name: cpu().view(before, *places[name]) for name in operands}
    out = cpu().view(after, *places["out"])
    assert_accurate(explanation.problem, inputs, [out], choices(explanation, device, None, every=False)[0][1])
    out[...] = cpu().view(before, *places["out"])
    assert_array_equal(after, before)


@given(geometries())
def test_convolution_gradients_are_adjoints(device, drawn):
    *all_shapes, geometry = drawn
    x, w, dy = (random(shape, "float64", seed=seed) for seed, shape in enumerate(all_shapes))
    on_x, on_w, on_dy = map(device.upload, (x, w, dy))
    forward = np.vdot(fetch(device, conv(on_x, on_w, **geometry)), dy)
    by_data = np.vdot(fetch(device, conv_backward_data(on_dy, on_w, x.shape, **geometry)), x)
    by_weight = np.vdot(fetch(device, conv_backward_weight(on_dy, on_x, w.shape, **geometry)), w)
    assert_allclose([by_data, by_weight], forward, rtol=1e-11, atol=1e-11)


@given(windows, st.sampled_from(["across", "within"]))
def test_lrn_gradient_is_the_adjoint_of_its_derivative(device, window, mode):
    window |= {"size": 12, "mode": mode} | ({"convention": "miopen"} if mode == "within" else {})
    x, direction, dy = (random((2, 14, 13, 3), "float64", seed=seed) for seed in range(3))
    above, below = (result(device, lrn, x + step * direction, **window) for step in (1e-6, -1e-6))
    dx = result(device, lrn_backward, dy, x, **window)
    assert abs(np.vdot(dx, direction) - np.vdot(dy, above - below) / 2e-6) <= 1e-8 * np.vdot(
        np.abs(dx), np.abs(direction)
    )
