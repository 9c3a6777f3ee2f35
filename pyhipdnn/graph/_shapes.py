"""What a node's inputs imply for its result, and whether its shapes and attributes agree."""

import math
from typing import Any

from pyhipdnn._core import checks
from pyhipdnn._core.activations import checked_activation
from pyhipdnn._core.tensor import Tensor
from pyhipdnn.graph._operations import INPUT_COUNTS, OPERATIONS, ConvAttributes, Node
from pyhipdnn.graph._tensors import Declared

Shape = tuple[int, ...]


def result_dims(node: Node, inputs: dict[str, Declared], declared: Shape) -> Shape:
    """The dims of the result, checked against `declared` unless that is empty. Raises ValueError or TypeError."""
    shapes = {role: tensor.dims for role, tensor in inputs.items()}
    if node.operation == "pointwise":
        return _pointwise_dims(node, shapes, declared)
    operation = OPERATIONS[node.operation]
    if isinstance(node.attributes, ConvAttributes):
        _check_ranks(node.attributes, shapes | ({operation.output: declared} if declared else {}))
        if node.operation != "conv_fprop":
            shapes[operation.output] = declared or _gradient_dims(node.attributes, shapes)
    # The problem's own checks do the rest. Dtypes are left out of them, because a plan converts.
    fields: dict[str, Any] = {
        operation.inputs[role]: Tensor.dense("float32", tensor.dims) for role, tensor in inputs.items()
    }
    if epsilon := inputs.get("epsilon"):
        if math.prod(epsilon.dims) != 1:
            raise ValueError(f"epsilon must be a scalar, but {epsilon} has dims {epsilon.dims}")
        fields["eps"] = float(epsilon.value or 0)
    dims = operation.problem(**fields, **node.options(shapes)).out.shape
    if declared and declared != dims:
        raise ValueError(f"the result has dims {dims}, but uid {node.output} is declared with {declared}")
    return dims


def broadcasts(shape: Shape, target: Shape) -> bool:
    return len(shape) <= len(target) and all(n in (1, m) for n, m in zip(shape[::-1], target[::-1], strict=False))


def _pointwise_dims(node: Node, shapes: dict[str, Shape], declared: Shape) -> Shape:
    wanted = list(OPERATIONS["pointwise"].inputs)[: INPUT_COUNTS[node.kind]]
    if list(shapes) != wanted:
        raise ValueError(f"it takes the inputs {', '.join(wanted)}, but has {', '.join(shapes) or 'none'}")
    if activation := node.attributes.activation:
        checked_activation(activation, Tensor.dense("float32", ()))
    rank = max(map(len, shapes.values()))
    axes = zip(*((1,) * (rank - len(shape)) + shape for shape in shapes.values()), strict=True)
    dims = declared or tuple(next((n for n in axis if n != 1), 1) for axis in axes)
    if len(shapes) == 1 and math.prod(shapes["in_0"]) == math.prod(dims):
        return dims
    for role, shape in shapes.items():
        if not broadcasts(shape, dims):
            raise ValueError(f"the dims {shape} of {role} do not broadcast to the result's dims {dims}")
    return dims


def _check_ranks(geometry: ConvAttributes, shapes: dict[str, Shape]) -> None:
    rank = len(next(iter(shapes.values())))
    if not 3 <= rank <= 5 or any(len(shape) != rank for shape in shapes.values()):
        raise ValueError(f"the tensors must share one rank from 3 to 5, but their dims are {shapes}")
    for name, lowest in (("pre_padding", 0), ("post_padding", 0), ("stride", 1), ("dilation", 1)):
        checks.integers(name, getattr(geometry, name), rank - 2, lowest)


def _gradient_dims(geometry: ConvAttributes, shapes: dict[str, Shape]) -> Shape:
    """As hipDNN infers them: for one group, and a last window that ends where the padded image does."""
    dy, known = shapes["dy"], shapes.get("w") or shapes["x"]
    paddings = (before + after for before, after in zip(geometry.pre_padding, geometry.post_padding, strict=True))
    # From an image's extent, subtract this to get what the filter's taps after the first must span.
    travels = (stride * (n - 1) + 1 - pad for stride, n, pad in zip(geometry.stride, dy[2:], paddings, strict=True))
    axes = zip(known[2:], geometry.dilation, travels, strict=True)
    if "w" in shapes:
        return (dy[0], known[1], *(travel + dilation * (taps - 1) for taps, dilation, travel in axes))
    return (dy[1], known[1], *((extent - travel) // dilation + 1 for extent, dilation, travel in axes))
