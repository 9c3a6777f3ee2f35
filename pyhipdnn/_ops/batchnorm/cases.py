"""The built-in checks of batch norm."""

from collections.abc import Iterator

from pyhipdnn._accuracy.cases import (
    FORMATS,
    OTHER_RANKS,
    PlantedFault,
    awkward_views,
)
from pyhipdnn._core.tensor import Tensor
from pyhipdnn._ops.activation.cases import EVERY_ACTIVATION


def _batchnorm(x: str, options: str = "", spread: str = "var") -> str:
    tensor = Tensor.parse(x)
    each = f"{tensor.compute_dtype}:{tensor.shape[1]}"
    return f"batchnorm x={x} mean={each} {spread}={each} weight={each} bias={each} eps=0.01 {options}"


def quick() -> Iterator[str]:
    yield _batchnorm("f32:3x5x12x20", "activation=relu")
    yield _batchnorm("f16:3x24x7x11:last", "residual=f16:3x24x7x11:last activation=relu", "inv_std")
    yield "add x=f32:3x5x12x20 bias=f32:5 residual=f32:3x5x12x20 activation=relu"


def full() -> Iterator[str]:
    for dtype, layout in FORMATS:
        for x in (f"{dtype}:3x40x12x20:{layout}", f"{dtype}:2x19x7x11:{layout}"):  # whole vectors, then none
            yield _batchnorm(x, f"residual={x} activation=relu")
            yield _batchnorm(x, "activation=relu", "inv_std")
        yield _batchnorm(f"{dtype}:3x96x3x5:{layout}", "activation=relu")  # whole vectors of channels on a CPU too
        if layout == "last":  # 32 of 48 channels
            step = Tensor.parse(f"{dtype}:1").itemsize
            yield _batchnorm(f"{dtype}:3x32x3x5:{720 * step},{step},{240 * step},{48 * step}", "activation=relu")
    for view, dense, as_out in awkward_views():
        yield _batchnorm(str(view), f"residual={dense} activation=relu {as_out}")
    for activation in EVERY_ACTIVATION:
        yield _batchnorm("f32:3x5x12x20", f"activation={activation}")
    for shape in OTHER_RANKS:
        yield _batchnorm(f"f32:{shape}", "activation=relu")


FAULTS = (PlantedFault("epsilon left out", _batchnorm("f32:3x5x7x9"), lambda scene: scene.right(eps=0), "ulps off"),)
