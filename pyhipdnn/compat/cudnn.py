"""The convolutions of `cupy.cudnn`, which CuPy 14 removed and which never existed on ROCm.

Write `from pyhipdnn.compat import cudnn` in place of `from cupy import cudnn`. As before, each function fills an
array that the caller made, and returns nothing. `auto_tune` and `tensor_core` have no effect: the cost table
chooses, a search runs only inside `pyhipdnn.benchmarking()`, and float32 is never multiplied as TF32.
"""

import typing as _typing
from collections import abc as _abc

from pyhipdnn._core import checks as _checks
from pyhipdnn._ops.conv import functions as _conv
from pyhipdnn._planning.dispatch import Array as _Array

__all__ = ["convolution_backward_data", "convolution_backward_filter", "convolution_forward"]

_NCHW, _NHWC = 0, 1
_PerAxis: _typing.TypeAlias = _abc.Sequence[int]


def convolution_forward(
    x: _Array,
    W: _Array,
    b: _Array,
    y: _Array,
    pad: _PerAxis,
    stride: _PerAxis,
    dilation: _PerAxis | None,
    groups: int,
    *,
    auto_tune: bool,
    tensor_core: str,
    d_layout: int = _NCHW,
    w_layout: int = _NCHW,
) -> None:
    """Fill `y` with the cross-correlation of `x` and `W`, plus `b` unless that is None."""
    geometry = _geometry(pad, stride, dilation, groups, tensor_core)
    (x, y), (W,) = _channels_first("d_layout", d_layout, x=x, y=y), _channels_first("w_layout", w_layout, W=W)
    _conv.conv(x, W, _flat(b), **geometry, out=y)


def convolution_backward_filter(
    x: _Array,
    gy: _Array,
    gW: _Array,
    pad: _PerAxis,
    stride: _PerAxis,
    dilation: _PerAxis | None,
    groups: int,
    *,
    deterministic: bool,
    auto_tune: bool,
    tensor_core: str,
    d_layout: int = _NCHW,
    w_layout: int = _NCHW,
) -> None:
    """Fill `gW` with the gradient of the filters, from the input `x` and the output's gradient `gy`."""
    geometry = _geometry(pad, stride, dilation, groups, tensor_core)
    (x, gy), (gW,) = _channels_first("d_layout", d_layout, x=x, gy=gy), _channels_first("w_layout", w_layout, gW=gW)
    _conv.conv_backward_weight(gy, x, gW.shape, **geometry, deterministic=deterministic, out=gW)


def convolution_backward_data(
    W: _Array,
    x: _Array,
    b: _Array,
    y: _Array,
    pad: _PerAxis,
    stride: _PerAxis,
    dilation: _PerAxis | None,
    groups: int,
    *,
    deterministic: bool,
    auto_tune: bool,
    tensor_core: str,
    d_layout: int = _NCHW,
    w_layout: int = _NCHW,
) -> None:
    """Fill `y` with the gradient of the input, from the output's gradient `x`, plus `b` unless that is None."""
    geometry = _geometry(pad, stride, dilation, groups, tensor_core)
    (x, y), (W,) = _channels_first("d_layout", d_layout, x=x, y=y), _channels_first("w_layout", w_layout, W=W)
    if b is None:
        _conv.conv_backward_data(x, W, y.shape, **geometry, deterministic=deterministic, out=y)
        return
    # What the strides leave over at the far end. For shapes that do not fit, conv_transpose names the cause.
    axes = zip(y.shape[2:], W.shape[2:], pad, stride, dilation or (1,) * len(pad), strict=False)
    extra = tuple((n + 2 * p - d * (taps - 1) - 1) % max(s, 1) for n, taps, p, s, d in axes)
    _conv.conv_transpose(x, W, _flat(b), output_padding=extra, **geometry, deterministic=deterministic, out=y)


def _geometry(
    pad: _PerAxis, stride: _PerAxis, dilation: _PerAxis | None, groups: int, tensor_core: str
) -> dict[str, _typing.Any]:
    _checks.choice("tensor_core", tensor_core, ("auto", "always", "never"))
    return {"padding": pad, "stride": stride, "dilation": 1 if dilation is None else dilation, "groups": groups}


def _channels_first(option: str, layout: int, **arrays: _Array) -> list[_Array]:
    """Under CUDNN_TENSOR_NHWC the shapes themselves have their channels last."""
    if layout not in (_NCHW, _NHWC):
        raise ValueError(f"{option} must be 0 (CUDNN_TENSOR_NCHW) or 1 (CUDNN_TENSOR_NHWC), not {layout!r}")
    for name, array in arrays.items():
        if not hasattr(array, "shape"):
            raise TypeError(f"{name} must be an array, not {type(array).__name__}")
        if layout == _NHWC and array.ndim != 4:
            raise ValueError(f"with {option}=1 (CUDNN_TENSOR_NHWC), {name} must have rank 4, not shape {array.shape}")
    return [_from_channels_last(array) if layout == _NHWC else array for array in arrays.values()]


def _from_channels_last(array: _Array) -> _Array:
    if hasattr(array, "__array_namespace__"):
        return array.__array_namespace__().permute_dims(array, (0, 3, 1, 2))
    return (array.permute if hasattr(array, "permute") else array.transpose)(0, 3, 1, 2)  # PyTorch's, or CuPy's


def _flat(bias: _Array) -> _Array:
    return bias.reshape(-1) if getattr(bias, "ndim", 1) != 1 else bias
