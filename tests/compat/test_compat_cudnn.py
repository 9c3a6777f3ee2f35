"""`pyhipdnn.compat.cudnn`, called as `cupy.cudnn` was."""

import numpy as np
import pytest
from interop_tools import values

from pyhipdnn import reference
from pyhipdnn.compat import cudnn

MODES = {"auto_tune": True, "tensor_core": "auto"}
NCHW, NHWC = 0, 1


@pytest.mark.parametrize(
    ("x_shape", "w_shape", "pad", "stride", "dilation", "groups", "d_layout", "w_layout"),
    [
        ((2, 4, 9, 8), (6, 2, 3, 2), (1, 0), (2, 3), (1, 2), 2, NCHW, NCHW),
        ((2, 3, 6, 5), (4, 3, 3, 2), (2, 1), (1, 1), None, 1, NHWC, NHWC),
        ((2, 3, 6, 5), (4, 3, 3, 2), (0, 0), (2, 2), None, 1, NHWC, NCHW),
        ((1, 2, 4, 5, 3), (3, 2, 2, 3, 1), (1, 2, 0), (1, 2, 1), (1, 1, 1), 1, NCHW, NCHW),
    ],
)
def test_each_direction(device, x_shape, w_shape, pad, stride, dilation, groups, d_layout, w_layout):
    geometry = {"padding": pad, "stride": stride, "dilation": dilation or 1, "groups": groups}
    x, w = values(*x_shape), values(*w_shape, seed=1)
    y = reference.conv(x, w, **geometry)
    dy = values(*y.shape, seed=2)

    def stored(array, layout=d_layout):
        return device.upload(np.ascontiguousarray(np.moveaxis(array, 1, -1) if layout == NHWC else array))

    def check(function, arrays, expected, layout=d_layout, **keywords):
        out = stored(np.full(expected.shape, np.nan, np.float32), layout)
        keywords |= MODES | {"d_layout": d_layout, "w_layout": w_layout}
        assert function(*arrays, out, pad, stride, dilation, groups, **keywords) is None
        np.testing.assert_allclose(device.download(out), device.download(stored(expected, layout)), atol=1e-4)

    def with_and_without_bias(expected):
        bias = values(1, expected.shape[1], *[1] * len(pad), seed=3)
        return (None, expected), (device.upload(bias), expected + bias)

    filters, dx = stored(w, w_layout), reference.conv_backward_data(dy, w, x_shape, **geometry)
    for bias, expected in with_and_without_bias(y):
        check(cudnn.convolution_forward, (stored(x), filters, bias), expected)
    for bias, expected in with_and_without_bias(dx):
        check(cudnn.convolution_backward_data, (filters, stored(dy), bias), expected, deterministic=False)
    dw = reference.conv_backward_weight(dy, x, w_shape, **geometry)
    check(cudnn.convolution_backward_filter, (stored(x), stored(dy)), dw, w_layout, deterministic=True)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"tensor_core": "sometimes"}, ValueError, "tensor_core must be one of"),
        ({"d_layout": 2}, ValueError, "d_layout must be 0"),
        ({"w_layout": NHWC}, ValueError, "W must have rank 4"),
        ({"y": None}, TypeError, "y must be an array"),
        ({"stride": (2,)}, ValueError, r"out must have shape \(1, 4, 2\)"),
    ],
)
def test_mistakes_are_named_and_nothing_is_written(change, error, message):
    y = np.zeros((1, 4, 3), np.float32)
    arguments = {"x": values(1, 2, 5), "W": values(4, 2, 3), "b": None, "y": y}
    geometry = {"pad": (0,), "stride": (1,), "dilation": (1,), "groups": 1}
    with pytest.raises(error, match=message):
        cudnn.convolution_forward(**arguments | geometry | MODES | change)
    assert not y.any()


def test_channels_last_with_pytorchs_tensors():
    torch = pytest.importorskip("torch")
    x, w, y = values(2, 6, 5, 3), values(4, 3, 2, 3, seed=1), torch.zeros(2, 4, 4, 4)
    tensors = torch.from_numpy(x), torch.from_numpy(w)
    cudnn.convolution_forward(*tensors, None, y, (0, 0), (1, 1), None, 1, d_layout=NHWC, w_layout=NHWC, **MODES)
    np.testing.assert_allclose(y, reference.conv(x, w.transpose(0, 3, 1, 2), channel_axis=-1), atol=1e-5)
