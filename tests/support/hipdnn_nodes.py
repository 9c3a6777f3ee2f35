"""hipDNN's definitions of its other nodes, in float64. Each takes the node's JSON keys and gives outputs by role."""

import itertools
import math

import numpy as np

UNARY = {
    **{name: getattr(np, name) for name in ("exp", "log", "sqrt", "reciprocal", "sin", "tan", "ceil", "floor")},
    **{"neg": np.negative, "rsqrt": lambda a: a**-0.5, "erf": np.vectorize(math.erf), "logical_not": np.logical_not},
}
BINARY = {
    **{"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide, "add_square": lambda a, b: a + b**2},
    **{"max_op": np.maximum, "min_op": np.minimum, "logical_and": np.logical_and, "logical_or": np.logical_or},
    **{"cmp_eq": np.equal, "cmp_neq": np.not_equal, "cmp_gt": np.greater, "cmp_ge": np.greater_equal},
    **{"cmp_lt": np.less, "cmp_le": np.less_equal},
}
ARITHMETIC = UNARY | BINARY | {"binary_select": lambda a, b, c: np.where(c, a, b)}


def _normalised(x, axes, epsilon, mean=None, inverse=None, is_centred=True):
    shape = x.mean(axes, keepdims=True).shape
    if inverse is None:
        mean = x.mean(axes, keepdims=True) * is_centred
        inverse = (((x - mean) ** 2).mean(axes, keepdims=True) + np.ravel(epsilon)[0]) ** -0.5
    mean, inverse = np.zeros(shape) if mean is None else mean.reshape(shape), inverse.reshape(shape)
    return (x - mean) * inverse, mean, inverse


def _gradients(dy, h, inverse, scale, axes, others, is_centred=True):
    g = dy * scale
    dx = inverse * (g - g.mean(axes, keepdims=True) * is_centred - h * (g * h).mean(axes, keepdims=True))
    return {"dx": dx, "dscale": (dy * h).sum(others), "dbias": dy.sum(others)}


def batchnorm(keys, dims, x, scale, bias, epsilon, prev_running_mean=None, prev_running_variance=None, momentum=None):
    axes = (0, *range(2, x.ndim))
    h, mean, inverse = _normalised(x, axes, epsilon)
    found = {"y": h * scale + bias, "mean": mean, "inv_variance": inverse}
    if momentum is not None:
        found["next_running_mean"] = (1 - momentum) * prev_running_mean + momentum * mean
        unbiased = x.var(axes, keepdims=True, ddof=1)
        found["next_running_variance"] = (1 - momentum) * prev_running_variance + momentum * unbiased
    return found


def batchnorm_backward(keys, dims, dy, x, scale, mean=None, inv_variance=None):
    axes = (0, *range(2, x.ndim))
    h, _, inverse = _normalised(x, axes, 1e-5, mean, inv_variance)
    return _gradients(dy, h, inverse, scale, axes, axes)


def _last(x, count):
    return tuple(range(x.ndim - count, x.ndim)), tuple(range(x.ndim - count))


def layernorm(keys, dims, x, scale, bias, epsilon):
    h, mean, inverse = _normalised(x, _last(x, keys["normalized_dim_count"])[0], epsilon)
    return {"y": h * scale + bias, "mean": mean, "inv_variance": inverse}


def layernorm_backward(keys, dims, dy, x, scale, mean=None, inv_variance=None, epsilon=1e-5):
    axes, others = _last(x, keys["normalized_dim_count"])
    h, _, inverse = _normalised(x, axes, epsilon, mean, inv_variance)
    return _gradients(dy, h, inverse, scale, axes, others)


def _like_scale(x, scale):
    return _last(x, max(n for n in range(1, x.ndim) if x.shape[-n:] == scale.shape[-n:]))


def rmsnorm(keys, dims, x, scale, epsilon, bias=0):
    h, _, inverse = _normalised(x, _like_scale(x, scale)[0], epsilon, is_centred=False)
    return {"y": h * scale + bias, "inv_rms": inverse}


def rmsnorm_backward(keys, dims, dy, x, scale, inv_rms):
    return _gradients(dy, x * inv_rms, inv_rms, scale, *_like_scale(x, scale), is_centred=False)


def _windows(keys, image, pooled):
    """Each result's place, with the flat position of each tap in the plane: -1 in the padding."""
    for place in np.ndindex(*pooled[2:]):
        starts = np.multiply(place, keys["stride"]) - keys["pre_padding"]
        taps = [starts + tap for tap in itertools.product(*map(range, keys["window"]))]
        inside = [((tap >= 0) & (tap < image[2:])).all() for tap in taps]
        flat = [np.ravel_multi_index(tap, image[2:]) if real else -1 for tap, real in zip(taps, inside, strict=True)]
        divisor = len(taps) if "include" in keys["resample_mode"] else max(sum(inside), 1)
        yield (..., *place), np.array(flat), divisor


def resample(keys, dims, x):
    y, index, planes = np.zeros(dims), np.zeros(dims), x.reshape(*x.shape[:2], -1)
    for place, flat, divisor in _windows(keys, x.shape, dims):
        if keys["resample_mode"] == "maxpool":
            padding = np.finfo(np.float32).min if keys["padding_mode"] == "neg_inf_pad" else 0
            values = np.where(flat < 0, padding, planes[..., flat])
            y[place], index[place] = values.max(-1), flat[values.argmax(-1)]
        else:
            y[place] = planes[..., flat[flat >= 0]].sum(-1) / divisor
    return {"y": y, "index": index}


def resample_bwd(keys, dims, dy, index=None):
    planes = np.zeros((*dims[:2], math.prod(dims[2:])))
    for place, flat, divisor in _windows(keys, dims, dy.shape):
        for position in flat[flat >= 0]:
            planes[..., position] += dy[place] * (1 / divisor if index is None else index[place] == position)
    return {"dx": planes}


def reduction(keys, dims, **inputs):
    x = inputs["in"]
    reduce = {
        **{"add": np.sum, "mul": np.prod, "min": np.min, "max": np.max, "avg": np.mean},
        "amax": lambda a, axes: abs(a).max(axes),
        "norm1": lambda a, axes: abs(a).sum(axes),
        "norm2": lambda a, axes: (a * a).sum(axes) ** 0.5,
        "mul_no_zeros": lambda a, axes: np.prod(a, axes, where=a != 0),
    }[keys["mode"].lower()]
    return {"out": reduce(x, tuple(axis for axis, n in enumerate(dims) if n != x.shape[axis]))}


def matmul(keys, dims, a, b):
    for axis, n in enumerate(dims[:-2]):
        a, b = (np.repeat(each, n // each.shape[axis], axis) for each in (a, b))
    return {"c": a @ b}


def softmax(keys, dims, p):
    stats = np.logaddexp.reduce(p, -1, keepdims=True)
    s = np.exp(p - np.where(np.isneginf(stats), 0, stats))
    return {"s": s, "stats": stats / math.log(2) if keys["stats_use_log2"] else stats}


BY_TYPE = {
    **{"Batchnorm": batchnorm, "BatchnormBackward": batchnorm_backward, "Reduction": reduction, "Matmul": matmul},
    **{"Layernorm": layernorm, "LayernormBackward": layernorm_backward, "Softmax": softmax},
    **{"RMSNorm": rmsnorm, "RMSNormBackward": rmsnorm_backward, "ResampleFwd": resample, "ResampleBwd": resample_bwd},
}
