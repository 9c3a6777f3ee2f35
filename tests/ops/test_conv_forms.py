"""Convolution as people who filter images call it: no batch, any channel axis, and padding that repeats the image."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from operator_checks import check, laid_out, random, result

from pyhipdnn import conv, conv_backward_data, conv_backward_weight, conv_transpose, reference

SCIPY_MODES = {
    "zeros": "constant",
    "reflect": "mirror",
    "symmetric": "reflect",
    "replicate": "nearest",
    "circular": "wrap",
}


def three_directions(device, x, w, **keywords):
    dy = random(reference.conv(x, w, **keywords).shape, x.dtype.name, seed=1)
    calls = (conv, x, w), (conv_backward_data, dy, w, x.shape), (conv_backward_weight, dy, x, w.shape)
    return [check(device, *call, **keywords, every=True) for call in calls]


@pytest.mark.parametrize("mode", ["reflect", "replicate", "circular"])
def test_the_references_agree_with_pytorch(mode):
    torch = pytest.importorskip("torch")
    layer = torch.nn.Conv2d(
        4, 6, (3, 2), stride=(2, 1), padding=(4, 1), groups=2, bias=False, padding_mode=mode
    ).double()
    x, w = random((4, 5, 7), "float64"), layer.weight.detach().numpy()
    keywords = {"stride": (2, 1), "padding": (4, 1), "groups": 2, "padding_mode": mode}
    y = layer(tensor := torch.tensor(x, requires_grad=True))
    y.backward(torch.tensor(dy := random(y.shape, "float64", seed=1)))
    assert_allclose(reference.conv(x, w, **keywords), y.detach(), atol=1e-13)
    assert_allclose(reference.conv_backward_data(dy, w, x.shape, **keywords), tensor.grad, atol=1e-13)
    assert_allclose(reference.conv_backward_weight(dy, x, w.shape, **keywords), layer.weight.grad, atol=1e-13)


@pytest.mark.parametrize(("mode", "theirs"), SCIPY_MODES.items())
def test_the_reference_agrees_with_scipy_as_the_manual_says(mode, theirs):
    correlate = pytest.importorskip("scipy.ndimage").correlate
    picture, taps = random((9, 8), "float64"), random((4, 3), "float64")
    for padding, origin in (("same", (-1, 0)), ([(2, 1), 1], 0)):
        ours = reference.conv(picture[None], taps[None, None], padding=padding, padding_mode=mode)[0]
        assert_allclose(ours, correlate(picture, taps, mode=theirs, origin=origin), atol=1e-13)


@pytest.mark.parametrize(("taps", "keywords"), [(17, {"padding": 16}), (18, {"padding": 9, "dilation": (1, 2)})])
def test_a_long_row_of_taps_in_channels_last_meets_only_its_window(device, taps, keywords):
    """A CPU takes it in sections, of which the last is shorter."""
    x, w = random((1, 16, 3, 40), layout="last"), random((16, 1, 2, taps))
    x[0, :, 1, 30] = np.nan
    three_directions(device, x, w, groups=16, **keywords)


@pytest.mark.parametrize(
    ("layout", "stored", "channels"),
    [("last", (3, 3), 1), ("first", (16, 1, 3, 1), 1), ("last", (3, 3, 3), 3)],
    ids=str,
)
def test_a_broadcast_filter(device, layout, stored, channels):
    w = np.broadcast_to(random(stored), (16, channels, 3, 3))
    x, dy = random((1, 16 if channels == 1 else 3, 9, 14), layout=layout), random((1, 16, 7, 12), layout=layout)
    check(device, conv, x, w, groups=x.shape[1] // channels, every=True)
    check(device, conv_backward_data, dy, w, x.shape, groups=x.shape[1] // channels, every=True)


@pytest.mark.parametrize(("layout", "window"), [("last", (31, 31)), ("first", (1, 4096))], ids=str)
def test_a_large_box_filter_keeps_the_bound(device, layout, window):
    """Each channel has another constant, since only some round badly."""
    x = laid_out(np.ones((1, 16, window[0], window[1] + 8), np.float32), layout)
    w = np.linspace(1, 2, 16, dtype=np.float32).reshape(16, 1, 1, 1) * np.ones(window, np.float32)
    assert any("depthwise" in each.name for each in check(device, conv, x, w, groups=16, engine="numba", every=True))


def test_full_padding_is_numpys_full_correlation(device):
    signal, taps = np.arange(1.0, 6), np.array([1.0, 10, 100])
    y = result(device, conv, np.stack([signal, 0 * signal]), np.stack([taps, taps])[None], padding="full")
    assert_array_equal(y[0], np.correlate(signal, taps, "full"))


@pytest.mark.parametrize(
    ("mode", "dtype"),
    [("reflect", "float16"), ("replicate", "float32"), ("circular", "float32"), ("symmetric", "float32")],
)
def test_padding_modes(device, mode, dtype):
    x, w = random((3, 5, 4, 6), dtype), random((2, 5, 3, 2), dtype)
    assert all(three_directions(device, x, w, padding=[(3, 1), (0, 5)], stride=(1, 2), padding_mode=mode))


@pytest.mark.parametrize(("shape", "axis"), [((5, 7, 6), 1), ((7, 6, 5), -1), ((2, 7, 6, 5), 3), ((2, 7, 5, 6), 2)])
def test_any_channel_axis_with_or_without_a_batch(device, shape, axis):
    x, w, bias = random(shape), random((4, 5, 3, 2)), random((4,))
    place = axis % 4 - (4 - len(shape))
    usual = reference.conv(np.moveaxis(x, place, -3).reshape(-1, 5, 7, 6), w, bias)
    y = result(device, conv, x, w, bias, channel_axis=axis)
    assert y.flags.c_contiguous
    assert_allclose(np.moveaxis(y, place, -3).reshape(usual.shape), usual, atol=1e-4)
    assert all(three_directions(device, x, w, channel_axis=axis))
    check(device, conv_transpose, y, w, random((5,)), residual=x, activation="relu", channel_axis=axis, every=True)


def test_one_image_of_ones(device):
    assert_array_equal(result(device, conv, np.ones((3, 8, 8)), np.ones((4, 3, 3, 3))), np.full((4, 6, 6), 27))


def test_output_padding_below_the_dilation(device):
    x, w = np.array([[[1, 2]]], np.float32), np.ones((1, 1, 2), np.float32)
    for y in check(device, conv_transpose, x, w, dilation=2, output_padding=1, every=True).values():
        assert_array_equal(y, [[[1, 2, 1, 2, 0]]])


@pytest.mark.parametrize(
    ("x", "w", "keywords", "cause"),
    [
        ((8, 8), (4, 3, 3, 3), {}, "^x must have rank 4 like the filters, or 3 without a batch axis"),
        ((1, 3, 8, 8), (3, 3), {}, "^w must have rank 3 to 5"),
        (
            (3, 8, 8),
            (4, 3, 3, 3),
            {"channel_axis": 0},
            "channel_axis must not be 0; without one, the first axis counts as 1",
        ),
        ((3, 4, 8), (4, 3, 3, 3), {"padding": 4, "padding_mode": "reflect"}, "at most 3 along an axis of length 4"),
        ((3, 4, 8), (4, 3, 3, 3), {"padding": 5, "padding_mode": "symmetric"}, "at most 4 along an axis of length 4"),
        ((3, 4, 8), (4, 3, 3, 3), {"padding_mode": "mirror"}, "^padding_mode must be one of"),
    ],
)
def test_an_error_names_the_argument_at_fault(x, w, keywords, cause):
    with pytest.raises(ValueError, match=cause):
        conv(np.ones(x), np.ones(w), **keywords)
