"""The references against finite differences, PyTorch in float64, high-precision arithmetic and worked values."""

import decimal
import inspect
import math

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pyhipdnn
from pyhipdnn import Activation, reference

torch = pytest.importorskip("torch")
F = torch.nn.functional
pytestmark = pytest.mark.filterwarnings("error")
INF, NAN = math.inf, math.nan

# Each with PyTorch's version, then its limits and its derivative's at -inf and inf.
ACTIVATIONS = {
    Activation("identity"): (lambda x: x * 1, [-INF, INF], [1, 1]),
    Activation("relu"): (F.relu, [0, INF], [0, 1]),
    Activation("leaky_relu"): (F.leaky_relu, [-INF, INF], [0.01, 1]),
    Activation("leaky_relu", negative_slope=0): (F.relu, [0, INF], [0, 1]),
    Activation("clamp", lower=-1, upper=2): (lambda x: x.clamp(-1, 2), [-1, 2], [0, 0]),
    Activation("clamp", lower=-INF, upper=2): (lambda x: x.clamp(max=2), [-INF, 2], [1, 0]),
    Activation("clamp", lower=1, negative_slope=0.5): (lambda x: F.leaky_relu(x - 1, 0.5) + 1, [-INF, INF], [0.5, 1]),
    Activation("abs"): (torch.abs, [INF, INF], [-1, 1]),
    Activation("sigmoid"): (torch.sigmoid, [0, 1], [0, 0]),
    Activation("tanh", alpha=0.6, beta=1.7): (lambda x: 1.7 * torch.tanh(0.6 * x), [-1.7, 1.7], [0, 0]),
    Activation("elu", alpha=1.3): (lambda x: F.elu(x, 1.3), [-1.3, INF], [0, 1]),
    Activation("softplus", beta=1.5): (lambda x: F.softplus(x, 1.5, 500), [0, INF], [0, 1]),
    Activation("softplus", beta=-2): (lambda x: -F.softplus(-x, 2, 500), [-INF, 0], [1, 0]),
    Activation("silu", beta=1.7): (lambda x: F.silu(1.7 * x) / 1.7, [0, INF], [0, 1]),
    Activation("silu", beta=0): (lambda x: x / 2, [-INF, INF], [0.5, 0.5]),
    Activation("relu6"): (F.relu6, [0, 6], [0, 0]),
    Activation("hardsigmoid", alpha=0.2): (lambda x: (0.2 * x + 0.5).clamp(0, 1), [0, 1], [0, 0]),
    Activation("hardswish"): (F.hardswish, [0, INF], [0, 1]),
    Activation("mish"): (F.mish, [0, INF], [0, 1]),
    Activation("gelu"): (F.gelu, [0, INF], [0, 1]),
    Activation("gelu", approximate="tanh"): (lambda x: F.gelu(x, approximate="tanh"), [0, INF], [0, 1]),
    Activation("rectified_power", shift=1, scale=-0.5, exponent=2.5): (
        lambda x: F.relu(1 - 0.5 * x) ** 2.5,
        [INF, 0],
        [-INF, 0],
    ),
}
GEOMETRIES = [
    ((2, 4, 9), (6, 2, 3), {"stride": 2, "padding": 1, "groups": 2}),
    ((2, 3, 7, 6), (4, 3, 3, 2), {"stride": (1, 3), "padding": (2, 0), "dilation": (2, 1)}),
    ((1, 3, 4, 3), (3, 1, 2, 1), {"stride": 3, "padding": 4, "groups": 3}),
    ((2, 2, 4, 5, 3), (3, 2, 2, 3, 1), {"stride": (2, 1, 2), "padding": (0, 1, 1), "dilation": (1, 2, 1)}),
]


def normal(*shapes):
    rng = np.random.default_rng(0)
    return [rng.standard_normal(shape) for shape in shapes]


def close(actual, expected, tolerance=1e-13):
    assert actual.dtype == np.float64
    assert actual.shape == tuple(np.shape(expected))
    assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)


def by_torch(function, *arrays):
    """The result, a gradient for it, and the gradients of the arrays."""
    leaves = [torch.tensor(array, requires_grad=True) for array in arrays]
    y = function(*leaves)
    dy = np.random.default_rng(1).standard_normal(y.shape)
    return y.detach().numpy(), dy, *(g.numpy() for g in torch.autograd.grad(y, leaves, torch.tensor(dy)))


def finite_differences(function, x, dy, step=1e-6):
    nudges = step * np.eye(x.size).reshape(x.size, *x.shape)
    return np.reshape([np.vdot(dy, function(x + h) - function(x - h)) / (2 * step) for h in nudges], x.shape)


@pytest.mark.parametrize("name", reference.__all__)
def test_signature_is_the_public_one(name):
    def described(function):
        parameters = inspect.signature(function).parameters.values()
        return [(p.name, p.kind, p.default) for p in parameters if p.name not in ("out", "engine")]

    assert described(getattr(reference, name)) == described(getattr(pyhipdnn, name))


@pytest.mark.parametrize("activation", ACTIVATIONS, ids=repr)
def test_activation(activation):
    peer, limits, slopes = ACTIVATIONS[activation]
    x = 3 * normal((4, 25))[0]
    y, dy, dx = by_torch(peer, x)
    close(reference.activate(x, activation), y)
    close(getattr(reference, activation.name)(x, **activation.parameters), y)
    close(reference.activate_backward(dy, x, activation), dx)
    close(finite_differences(lambda x: reference.activate(x, activation), x, dy), dx, 1e-7)
    special = np.array([-INF, INF, NAN])
    assert_array_equal(reference.activate(special, activation), [*limits, NAN])
    assert_array_equal(reference.activate_backward(np.ones(3), special, activation), [*slopes, NAN])
    assert not np.isnan(reference.activate_backward(np.ones(2), np.array([-1e308, 1e308]), activation)).any()
    assert reference.activate(np.array(0.5), activation).shape == ()


@pytest.mark.parametrize("x", [-300, -30, -1e-9, 1e-9, 30, 300])
def test_activations_do_not_cancel(x):
    with decimal.localcontext(prec=400):
        e = decimal.Decimal(x).exp()
        values = {"sigmoid": e / (1 + e), "softplus": (1 + e).ln(), "elu": x if x > 0 else e - 1}
        slopes = {"sigmoid": e / (1 + e) ** 2, "tanh": 4 / (e + 1 / e) ** 2, "softplus": e / (1 + e)}
    x = np.float64(x)
    for name, value in values.items():
        assert_allclose(reference.activate(x, name), float(value), rtol=2e-15)
    for name, slope in slopes.items():
        assert_allclose(reference.activate_backward(np.float64(1), x, name), float(slope), rtol=2e-15)


def test_kinks_and_flat_pieces():
    def slopes(x, name, dy=1.0, **parameters):
        return reference.activate_backward(np.full(len(x), dy), np.array(x), Activation(name, **parameters)).tolist()

    assert slopes([0.0], "relu") == slopes([0.0], "abs") == slopes([0.0], "rectified_power") == [0]
    assert slopes([0.0], "leaky_relu", negative_slope=0.5) == slopes([0.0], "elu", alpha=0.5) == [0.5]
    assert slopes([-1.0, 2.0], "clamp", lower=-1, upper=2, negative_slope=0.25) == [0.25, 1]
    for dy in (NAN, INF):
        assert slopes([-1.0], "relu", dy) == slopes([0.0], "abs", dy) == slopes([-1.0], "rectified_power", dy) == [0]
        assert slopes([-1.0, 7.0], "clamp", dy, upper=6) == [0, 0]


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64])
def test_scalars_are_rounded_to_the_compute_dtype(dtype):
    hundredth = 0.01 if dtype is np.float64 else float(np.float32(0.01))
    one = np.ones((1, 1, 1), dtype)
    assert reference.leaky_relu(-one).item() == -hundredth
    assert reference.conv(-one, one, activation="leaky_relu").item() == -hundredth
    assert reference.local_response_norm(one, 1, alpha=0.01, return_scale=True)[1].item() == 1 + hundredth
    assert reference.batch_norm(one, np.zeros(1), np.zeros(1), eps=0.01).item() == 1 / math.sqrt(hundredth)


@pytest.mark.parametrize(
    ("shape", "size", "mode", "scale", "y", "dx"),
    [
        (
            (1, 5),
            3,
            "across",
            [2.666667, 5.666667, 10.666667, 17.666667, 14.666667],
            [0.479207, 0.544546, 0.508276, 0.464188, 0.667147],
            [0.341308, -0.051177, -0.085608, -0.122779, -0.045976],
        ),
        (
            (1, 5),
            4,
            "across",
            [4.5, 8.5, 14.5, 13.5, 11.25],
            [0.323661, 0.401759, 0.403734, 0.567949, 0.813965],
            [0.278965, 0.090604, -0.078165, -0.142311, -0.103957],
        ),
        (
            (1, 1, 2, 2),
            2,
            "within",
            [8.5, 6, 7.25, 5],
            [0.200880, 0.521695, 0.678997, 1.196279],
            [0.192017, 0.177911, 0.094384, -0.366169],
        ),
    ],
)
def test_lrn_worked_values(shape, size, mode, scale, y, dx):
    x = np.arange(1.0, len(y) + 1).reshape(shape)
    forward = reference.local_response_norm(x, size, alpha=1, mode=mode, return_scale=True)
    backward = reference.local_response_norm_backward(np.ones(shape), x, size, alpha=1, mode=mode)
    assert_allclose(np.reshape([*forward, backward], (3, -1)), [y, scale, dx], rtol=0, atol=1e-6)


def lrn_by_torch(x, size, mode, convention):
    if mode == "within":
        squares = F.pad(x * x, [(size - 1) // 2, size // 2] * 2)
        return x * (1.5 + 2 * F.avg_pool2d(squares, size, 1)) ** -0.6
    if convention == "miopen":
        return lrn_by_torch(x.flip(1), size, mode, "torch").flip(1)
    return F.local_response_norm(x, size, 2 * (size if convention == "tensorflow" else 1), 0.6, 1.5)


@pytest.mark.parametrize(
    ("size", "mode", "convention"),
    [
        *((size, "across", convention) for size in (1, 2, 4, 5, 16) for convention in ("miopen", "torch")),
        (3, "across", "tensorflow"),
        *((size, "within", "miopen") for size in (1, 2, 3, 10)),
    ],
)
def test_lrn(size, mode, convention):
    options = {"size": size, "alpha": 2, "beta": 0.6, "k": 1.5, "mode": mode, "convention": convention}
    (x,) = normal((2, 6, 4, 3))
    y, dy, dx = by_torch(lambda x: lrn_by_torch(x, size, mode, convention), x)
    actual, scale = reference.local_response_norm(x, **options, return_scale=True)
    close(actual, y)
    close(reference.local_response_norm_backward(dy, x, **options), dx)
    close(reference.local_response_norm_backward(dy, x, **options | {"k": 99}, scale=scale), dx)
    close(finite_differences(lambda x: reference.local_response_norm(x, **options), x, dy), dx, 1e-7)
    close(reference.local_response_norm(np.moveaxis(x, 1, -1), **options, channel_axis=-1), np.moveaxis(y, 1, -1))


@pytest.mark.parametrize("shape", [(4, 3), (2, 3, 5), (2, 3, 4, 5, 2)])
def test_batch_norm(shape):
    x, residual, mean, root, weight, bias = normal(shape, shape, 3, 3, 3, 3)
    y = F.batch_norm(*map(torch.tensor, (x, mean, root**2, weight, bias)), eps=0.1)
    close(reference.batch_norm(x, mean, root**2, weight, bias, eps=0.1), y.numpy())
    last = {"residual": np.moveaxis(residual, 1, -1), "channel_axis": -1, "inv_std": (root**2 + 0.1) ** -0.5}
    fused = reference.batch_norm(np.moveaxis(x, 1, -1), mean, None, weight, bias, activation="elu", **last)
    close(np.moveaxis(fused, -1, 1), F.elu(y + torch.tensor(residual)).numpy())
    assert np.isnan(reference.batch_norm(x, mean, -np.ones(3))).all()


@pytest.mark.parametrize(("x_shape", "w_shape", "geometry"), GEOMETRIES)
def test_conv(x_shape, w_shape, geometry):
    x, w, bias = normal(x_shape, w_shape, w_shape[0])
    peer = getattr(F, f"conv{x.ndim - 2}d")
    y, dy, dx, dw, _ = by_torch(lambda x, w, bias: peer(x, w, bias, **geometry), x, w, bias)
    close(reference.conv(x, w, bias, **geometry, deterministic=True, workspace_limit=0), y)
    close(reference.conv(x, w, bias, residual=dy, activation="relu", **geometry), np.maximum(y + dy, 0))
    close(reference.conv_backward_data(dy, w, x_shape, **geometry), dx)
    close(reference.conv_backward_weight(dy, x, w_shape, **geometry), dw)
    close(finite_differences(lambda x: reference.conv(x, w, **geometry), x, dy), dx, 1e-7)
    close(finite_differences(lambda w: reference.conv(x, w, **geometry), w, dy), dw, 1e-7)

    geometry = geometry | {"output_padding": (np.broadcast_to(geometry["stride"], x.ndim - 2) - 1).tolist()}
    arrays = dy, w, normal(x_shape[1])[0]
    transposed = getattr(F, f"conv_transpose{x.ndim - 2}d")(*map(torch.tensor, arrays), **geometry)
    close(reference.conv_transpose(*arrays, **geometry), transposed.numpy())


@pytest.mark.parametrize(
    ("padding", "pads"), [("same", [1, 2, 0, 1]), ("valid", [0, 0, 0, 0]), ([(3, 0), 1], [1, 1, 3, 0])]
)
def test_conv_padding(padding, pads):
    x, w = normal((2, 3, 6, 5), (4, 3, 3, 4))
    y, dy, dx, dw = by_torch(lambda x, w: F.conv2d(F.pad(x, pads), w, stride=2), x, w)
    close(reference.conv(x, w, stride=2, padding=padding), y)
    close(reference.conv_backward_data(dy, w, x.shape, stride=2, padding=padding), dx)
    close(reference.conv_backward_weight(dy, x, w.shape, stride=2, padding=padding), dw)


@pytest.mark.parametrize("taps", [1, 4, 6])
def test_same_conv_transpose_is_the_adjoint_of_same_conv(taps):
    x, w, y = normal((2, 3, 12), (5, 3, taps), (2, 5, 4))
    forward = np.vdot(reference.conv(x, w, stride=3, padding="same"), y)
    assert_allclose(np.vdot(x, reference.conv_transpose(y, w, stride=3, padding="same")), forward, rtol=1e-13)


def test_empty_arrays():
    x, w, y = normal((0, 3, 4, 4), (5, 3, 3, 3), (0, 5, 2, 2))
    close(reference.conv(x, w), y)
    close(reference.conv_backward_data(y, w, x.shape), x)
    close(reference.conv_backward_weight(y, x, w.shape), np.zeros(w.shape))
    close(reference.local_response_norm(np.ones((2, 0, 3)), 3), np.ones((2, 0, 3)))
    close(reference.batch_norm(np.ones((2, 0, 3)), np.ones(0), np.ones(0)), np.ones((2, 0, 3)))
    close(reference.gelu(x), x)
