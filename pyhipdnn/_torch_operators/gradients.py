"""Each layer's gradients by our own functions.

One takes the names of the inputs that need a gradient, dy, the inputs, the results that were kept, and the options.
It gives at least those gradients, by name, in any dtype and layout.
"""

from collections.abc import Callable, Collection, Sequence
from typing import Any

from torch import Tensor

from pyhipdnn._ops.conv import functions as convolutions
from pyhipdnn._ops.linear.functions import linear_backward
from pyhipdnn._ops.norm import functions as norms
from pyhipdnn._ops.pool import functions as pools
from pyhipdnn._ops.prelu.functions import prelu_backward
from pyhipdnn._ops.resize.functions import resize_backward
from pyhipdnn._ops.softmax import functions as softmaxes
from pyhipdnn._torch_operators.definitions.parts import wide

Named = dict[str, Any]
Gradients = Callable[[Collection[str], Tensor, Named, Sequence[Tensor], Named], Named]
_OF_NORMS = ("x", "weight", "bias", "residual")


def has_kernels(name: str, needed: Collection[str], options: Named) -> bool:
    """Else the definition is differentiated."""
    if name in ("conv", "conv_transpose", "linear"):  # the value before the activation was not kept
        may_add_a_window = options.get("output_padding", 0) != 0 and options["dilation"] != 1
        return not options["activation"] and not may_add_a_window
    return set(needed) <= set(_OF_NORMS)


def _without(options: Named, *names: str) -> Named:
    return {name: value for name, value in options.items() if name not in names}


def _conv(needed: Collection[str], dy: Tensor, inputs: Named, results: Sequence[Tensor], options: Named) -> Named:
    x, w, shared = inputs["x"], inputs["w"], _without(options, "activation", "output_padding")
    is_transposed, found = "output_padding" in options, {}
    if "x" in needed and is_transposed:
        found["x"] = convolutions.conv(dy, w, **shared)
    elif "x" in needed:
        found["x"] = convolutions.conv_backward_data(dy, w, tuple(x.shape), **shared)
    if "w" in needed:
        response, image = (x, dy) if is_transposed else (dy, x)
        found["w"] = convolutions.conv_backward_weight(response, image, tuple(w.shape), **shared)
    if "bias" in needed:
        channels = options["channel_axis"] % w.dim() - (w.dim() - x.dim())
        found["bias"] = dy.sum([axis for axis in range(dy.dim()) if axis != channels], dtype=inputs["bias"].dtype)
    return found


def _linear(needed: Collection[str], dy: Tensor, inputs: Named, results: Sequence[Tensor], options: Named) -> Named:
    found = linear_backward(dy, inputs["x"], inputs["w"], **_without(options, "activation"))
    return dict(zip(("x", "w", "bias"), found, strict=True))


def _batch_norm(needed: Collection[str], dy: Tensor, inputs: Named, results: Sequence[Tensor], options: Named) -> Named:
    if results:
        mean, inv_std = results
    elif inputs["var"] is None:
        mean, inv_std = inputs["mean"], inputs["inv_std"]
    else:
        mean, inv_std = inputs["mean"], (wide(inputs["var"]) + options["eps"]).rsqrt()
    shared = {name: inputs[name] for name in _OF_NORMS[1:]} | _without(options, "eps", "momentum")
    found = norms.batch_norm_backward(dy, inputs["x"], mean, inv_std, training=bool(results), **shared)
    return dict(zip(_OF_NORMS, found, strict=True))


def _from_inputs(function: Callable[..., Any]) -> Gradients:
    """For a function that takes dy and then the forward call's arguments."""

    def gradients(needed: Any, dy: Tensor, inputs: Named, results: Any, options: Named) -> Named:
        found = function(dy, inputs["x"], **_without(inputs, "x"), **options)
        return dict(zip(_OF_NORMS, found, strict=False))

    return gradients


def _prelu(needed: Collection[str], dy: Tensor, inputs: Named, results: Sequence[Tensor], options: Named) -> Named:
    return dict(zip(inputs, prelu_backward(dy, *inputs.values(), **options), strict=True))


def _from_result(function: Callable[..., Any]) -> Gradients:
    return lambda needed, dy, inputs, results, options: {"x": function(dy, results[0], **options)}


def _from_shape(function: Callable[..., Any]) -> Gradients:
    return lambda needed, dy, inputs, results, options: {
        "x": function(dy, tuple(inputs["x"].shape), **_without(options, "size"))
    }


def _of_maximum(function: Callable[..., Any]) -> Gradients:
    return lambda needed, dy, inputs, results, options: {
        "x": function(dy, inputs["x"], indices=next(iter(results), None), **_without(options, "size", "return_indices"))
    }


GRADIENTS: dict[str, Gradients] = {
    **{"conv": _conv, "conv_transpose": _conv, "linear": _linear, "prelu": _prelu},
    **{"batch_norm": _batch_norm, "batch_norm_training": _batch_norm},
    **{
        name: _from_inputs(getattr(norms, f"{name}_backward"))
        for name in ("group_norm", "instance_norm", "layer_norm", "rms_norm")
    },
    **{name: _from_result(getattr(softmaxes, f"{name}_backward")) for name in ("softmax", "log_softmax")},
    **{name: _of_maximum(getattr(pools, f"{name}_backward")) for name in ("max_pool", "adaptive_max_pool")},
    **{name: _from_shape(getattr(pools, f"{name}_backward")) for name in ("avg_pool", "adaptive_avg_pool")},
    "resize": _from_shape(resize_backward),
}
KEPT_RESULTS = {
    **dict.fromkeys(("softmax", "log_softmax"), slice(1)),
    **dict.fromkeys(("max_pool", "adaptive_max_pool"), slice(1, 2)),
    "batch_norm_training": slice(1, 3),
}
"""Of an operator's results, those that its gradient reads."""
