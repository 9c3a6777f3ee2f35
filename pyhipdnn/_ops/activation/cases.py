"""The built-in checks of activations."""

import itertools
from collections.abc import Iterator

from pyhipdnn import reference
from pyhipdnn._accuracy.cases import (
    DTYPES,
    PlantedFault,
    awkward_views,
    with_gradients,
)
from pyhipdnn._accuracy.data import SWEEP_SIZE

EVERY_ACTIVATION = (
    "identity",
    "relu",
    "leaky_relu,negative_slope:0.3",
    "clamp,lower:-0.75,upper:1.5,negative_slope:0.125",
    "abs",
    "sigmoid",
    "tanh,alpha:0.7,beta:1.7",
    "elu,alpha:1.6",
    "softplus,beta:1.5",
    "silu,beta:1.702",
    "gelu",
    "gelu,approximate:tanh",
    "rectified_power,shift:0.75,scale:1.5,exponent:2.5",
    "relu6",
    "hardsigmoid,alpha:0.3,beta:0.4",
    "hardswish",
    "mish",
)
_OTHER_PARAMETERS = (
    *("leaky_relu", "clamp,upper:6", "tanh", "elu", "softplus", "silu", "rectified_power"),
    *("softplus,beta:-0.5", "rectified_power,shift:1,scale:-0.5,exponent:-0.75", "hardsigmoid"),
)


def quick() -> Iterator[str]:
    for activation in EVERY_ACTIVATION:
        yield f"activation x=f32:3x7x19x23 activation={activation}"
    for activation in ("relu", "gelu"):
        yield from with_gradients(f"activation x=f32:3x7x19x23 activation={activation}")
    yield "activation x=f16:3x7x19x23 activation=relu"
    yield "activation x=bf16:3x7x19x23 activation=sigmoid"
    yield "activation x=f64:3x7x19x23 activation=tanh"
    yield "convert x=f32:3x7x19x23 out=bf16:3x7x19x23"


def full() -> Iterator[str]:
    for dtype, activation in itertools.product(DTYPES, (*EVERY_ACTIVATION, *_OTHER_PARAMETERS)):
        size = 2**20 if dtype == "f32" else SWEEP_SIZE
        yield from with_gradients(f"activation x={dtype}:{size + 3} activation={activation}")
    for view, dense, as_out in awkward_views():
        yield from with_gradients(f"activation x={view} activation=relu out={dense}")
        yield f"activation x={view} activation=relu"
        yield f"activation x={dense} activation=relu {as_out}"
    for dtype in DTYPES:
        yield f"activation x={dtype}:37@1 activation=relu out={dtype}:37@1"
        yield f"activation x={dtype}:2x3x5x8 activation=identity out={dtype}:2x3x5x8:last"
    yield from with_gradients("activation x=f32:scalar activation=relu")


FAULTS = (
    PlantedFault(
        "the other GELU",
        "activation x=f32:3x7x11 activation=gelu",
        lambda scene: reference.gelu(scene.inputs[0], approximate="tanh"),
        "ulps off",
    ),
)
