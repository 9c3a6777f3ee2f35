"""Folds a batch norm into the constant weights of the convolution before it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from pyhipdnn._accuracy.data import limits_of
from pyhipdnn._core.tensor import Tensor
from pyhipdnn._ops.batchnorm.problem import BatchNorm
from pyhipdnn._ops.conv.problem import Conv
from pyhipdnn.graph._passes.uses import merge_pairs
from pyhipdnn.graph._views import Buffer, Step

Content = Callable[[], Any]
_STATISTICS = ("mean", "var", "weight", "bias")


@dataclass(frozen=True)
class Folding:
    """Equal ones give equal constants, so that a network's plans share their memory."""

    w: Content
    bias: Content | None
    statistics: tuple[Content, ...]
    eps: float

    def scale_and_shift(self) -> tuple[Any, Any]:
        mean, var, weight, bias = (np.asarray(content(), np.float64).ravel() for content in self.statistics)
        with np.errstate(all="ignore"):
            scale = weight / np.sqrt(var + self.eps)
            return scale, bias + scale * (np.asarray(self.bias() if self.bias else 0, np.float64) - mean)

    def keeps_accuracy(self, dtype: str) -> bool:
        """Not if a value overflows the dtype, or if the usual filter sinks to where it has fewer digits."""
        (scale, shift), limits, w = self.scale_and_shift(), limits_of(dtype), self.w()
        with np.errstate(all="ignore"):
            peaks = np.abs(w).reshape(len(w), -1).max(axis=1).astype(np.float64) * np.abs(scale)
        fits = (peaks < float(limits.max)).all() and (np.abs(shift) < float(limits.max)).all()
        return bool(fits and np.median(peaks) >= 16 * float(limits.smallest_normal))


@dataclass(frozen=True)
class Folded:
    folding: Folding
    is_bias: bool

    def __call__(self) -> Any:
        (scale, shift), w = self.folding.scale_and_shift(), self.folding.w()
        return shift if self.is_bias else w * scale.reshape(-1, *[1] * (w.ndim - 1))


def fold_batch_norms(steps: list[Step]) -> list[Step]:
    return merge_pairs(steps, _folded)


def _folded(conv: Step, norm: Step) -> Step | None:
    if not (isinstance(conv.problem, Conv) and isinstance(norm.problem, BatchNorm)):
        return None
    if conv.problem.activation or "residual" in conv.views or norm.read.keys() != {"x", *_STATISTICS}:
        return None
    w, bias, statistics = conv.views["w"], conv.views.get("bias"), [norm.views[name] for name in _STATISTICS]
    if not all(view.is_all and view.buffer.content and view.tensor.size for view in (w, bias, *statistics) if view):
        return None
    contents: list[Any] = [view and view.buffer.content for view in (w, bias, *statistics)]
    folding = Folding(contents[0], contents[1], tuple(contents[2:]), norm.problem.eps)
    if not folding.keeps_accuracy(w.dtype):
        return None
    views = {
        "w": Buffer(w.tensor, content=Folded(folding, is_bias=False)).view(),
        "bias": Buffer(Tensor.dense(w.dtype, w.shape[:1]), content=Folded(folding, is_bias=True)).view(),
    }
    return conv.changed(views | {"out": norm.views["out"]}, activation=norm.problem.activation)
