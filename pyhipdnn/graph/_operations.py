"""hipDNN's operations: their operands, their attributes, and what each is in terms of our problems."""

import math
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct
from msgspec.structs import asdict

from pyhipdnn._core import checks
from pyhipdnn._core.activations import Activation
from pyhipdnn._core.problem import Problem
from pyhipdnn._ops.batchnorm.problem import BatchNorm
from pyhipdnn._ops.conv.problem import Conv, ConvBackwardData, ConvBackwardWeight
from pyhipdnn._ops.lrn.problem import LRN, LRNBackward

_FLOAT_MAX = float(np.finfo(np.float32).max)
_ACTIVATIONS: dict[str, tuple[str, dict[str, str]]] = {
    "relu": (
        "clamp",
        {"relu_lower_clip": "lower", "relu_upper_clip": "upper", "relu_lower_clip_slope": "negative_slope"},
    ),
    "sigmoid": ("sigmoid", {}),
    "tanh": ("tanh", {}),
    "elu": ("elu", {"elu_alpha": "alpha"}),
    "softplus": ("softplus", {"softplus_beta": "beta"}),
    "swish": ("silu", {"swish_beta": "beta"}),
    "gelu": ("gelu", {}),
    "gelu_approx_tanh": ("gelu", {}),
    "identity": ("identity", {}),
    "abs": ("abs", {}),
}
"""Our name for each of hipDNN's activations, and for each of its parameters."""
_DIFFERENTIATED = [name for name in _ACTIVATIONS if name not in ("identity", "abs")]
FORWARD_MODES = ("identity", "abs", *(f"{name}_fwd" for name in _DIFFERENTIATED))
BACKWARD_MODES = tuple(f"{name}_bwd" for name in _DIFFERENTIATED)
RUNNABLE_MODES = (*FORWARD_MODES, *BACKWARD_MODES, "add")

_OTHER_UNARY = "neg exp log sqrt rsqrt reciprocal erf sin tan ceil floor logical_not gen_index"
_OTHER_BINARY = "add_square sub mul div max_op min_op cmp_eq cmp_neq cmp_gt cmp_ge cmp_lt cmp_le logical_and logical_or"
INPUT_COUNTS = (
    dict.fromkeys((*FORWARD_MODES, *_OTHER_UNARY.split()), 1)
    | dict.fromkeys((*BACKWARD_MODES, "add", *_OTHER_BINARY.split()), 2)
    | {"binary_select": 3}
)
"""Every pointwise mode. A graph can hold them all, though a plan runs only some."""


class Pointwise(Struct, frozen=True):
    operation: str
    relu_lower_clip: float | None = None
    relu_upper_clip: float | None = None
    relu_lower_clip_slope: float | None = None
    swish_beta: float | None = None
    elu_alpha: float | None = None
    softplus_beta: float | None = None
    axis_tensor_uid: int | None = None

    def __post_init__(self) -> None:
        checks.choice("the pointwise mode", self.operation, INPUT_COUNTS)
        for name, value in asdict(self).items():
            if isinstance(value, float) and not abs(value) < _FLOAT_MAX * (1 + 2**-25):
                raise ValueError(f"{name}={value} is beyond the range of float32, in which hipDNN holds it")

    @property
    def _family(self) -> str:
        return self.operation.removesuffix("_fwd").removesuffix("_bwd")

    @property
    def parameter_names(self) -> dict[str, str]:
        """The attributes that this mode reads, each with our name for it."""
        return _ACTIVATIONS[self._family][1] if self._family in _ACTIVATIONS else {}

    @property
    def activation(self) -> Activation | None:
        """What a forward mode applies, or a backward mode differentiates."""
        if self._family not in _ACTIVATIONS:
            return None
        if self._family == "gelu_approx_tanh":
            return Activation("gelu", approximate="tanh")
        given = {
            ours: value for name, ours in self.parameter_names.items() if (value := getattr(self, name)) is not None
        }
        if self._family == "relu" and not given.get("lower") and given.get("upper", math.inf) >= _FLOAT_MAX:
            slope = given.get("negative_slope")
            return Activation("leaky_relu", negative_slope=slope) if slope else Activation("relu")
        return Activation(_ACTIVATIONS[self._family][0], **given)


class ConvAttributes(Struct, frozen=True):
    pre_padding: tuple[int, ...]
    post_padding: tuple[int, ...]
    stride: tuple[int, ...]
    dilation: tuple[int, ...]
    conv_mode: str = "CROSS_CORRELATION"

    def __post_init__(self) -> None:
        checks.choice("conv_mode", self.conv_mode, ("CROSS_CORRELATION", "CONVOLUTION"))

    @property
    def flips(self) -> bool:
        return self.conv_mode == "CONVOLUTION"


class LRNAttributes(Struct, frozen=True):
    size: int
    alpha: float = 1e-4
    beta: float = 0.75
    k: float = 1.0
    mode: str = "across"
    convention: str = "miopen"


class Operation(NamedTuple):
    json_type: str
    inputs: dict[str, str]
    """hipDNN's name for each input, with the field of `problem` that takes it."""
    output: str
    problem: type[Problem]
    attributes: type[Pointwise | ConvAttributes | LRNAttributes] | None = None


_AFFINE = {"scale": "weight", "bias": "bias"}
OPERATIONS = {
    "batchnorm_inference": Operation(
        "BatchnormInferenceAttributes", {"x": "x", "mean": "mean", "inv_variance": "inv_std", **_AFFINE}, "y", BatchNorm
    ),
    "batchnorm_inference_variance_ext": Operation(
        "BatchnormInferenceAttributesVarianceExt",
        {"x": "x", "mean": "mean", "variance": "var", **_AFFINE, "epsilon": "eps"},
        "y",
        BatchNorm,
    ),
    # The mode decides which problem it is, and how many of the inputs it has.
    "pointwise": Operation("PointwiseAttributes", {"in_0": "", "in_1": "", "in_2": ""}, "out_0", Problem, Pointwise),
    "conv_fprop": Operation("ConvolutionFwdAttributes", {"x": "x", "w": "w"}, "y", Conv, ConvAttributes),
    "conv_dgrad": Operation("ConvolutionBwdAttributes", {"dy": "dy", "w": "w"}, "dx", ConvBackwardData, ConvAttributes),
    "conv_wgrad": Operation(
        "ConvolutionWrwAttributes", {"x": "x", "dy": "dy"}, "dw", ConvBackwardWeight, ConvAttributes
    ),
    # Our own: hipDNN has no LRN, and refuses these types.
    "lrn_ext": Operation("PyhipdnnLrnAttributes", {"x": "x"}, "y", LRN, LRNAttributes),
    "lrn_backward_ext": Operation(
        "PyhipdnnLrnBackwardAttributes", {"dy": "dy", "x": "x"}, "dx", LRNBackward, LRNAttributes
    ),
}


class Node(NamedTuple):
    operation: str
    name: str
    inputs: dict[str, int]
    """Uids, by hipDNN's names for the operands."""
    output: int
    attributes: Any = None
    compute_data_type: str = "float32"
    position: int = 0
    """Among the nodes as they were given."""

    @property
    def kind(self) -> str:
        """The operation, or for a pointwise node its mode."""
        return str(self.attributes.operation) if self.operation == "pointwise" else self.operation

    def __str__(self) -> str:
        return f"{node_label(self.position, self.name)} ({self.kind})"

    def options(self, shapes: dict[str, tuple[int, ...]]) -> dict[str, Any]:
        """The options of the node's problem. `shapes` has those of all operands, the output included."""
        attributes = self.attributes
        if not isinstance(attributes, ConvAttributes):
            return asdict(attributes) if attributes else {}
        image, filters = shapes.get("x") or shapes["dx"], shapes.get("w") or shapes["dw"]
        if not filters[1] or not image[1] or image[1] % filters[1]:
            raise ValueError(f"axis 1 of the filter's dims {filters} must divide axis 1 of the image's dims {image}")
        sought = {"conv_dgrad": {"x_shape": image}, "conv_wgrad": {"w_shape": filters}}.get(self.operation, {})
        return sought | {
            "padding": tuple(zip(attributes.pre_padding, attributes.post_padding, strict=True)),
            "stride": attributes.stride,
            "dilation": attributes.dilation,
            "groups": image[1] // filters[1],  # hipDNN has no attribute for it
        }


def node_label(position: int, name: str) -> str:
    return f"node {position} {name!r:.80}" if name else f"node {position}"
