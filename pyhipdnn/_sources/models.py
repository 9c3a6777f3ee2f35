"""An ONNX model as a source of problems."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from pyhipdnn._core.errors import NotSupportedError
from pyhipdnn._core.problem import Problem
from pyhipdnn._core.tensor import Tensor
from pyhipdnn._devices import find_device

if TYPE_CHECKING:
    from pyhipdnn.onnx._model import OnnxModel


class ModelOptions(NamedTuple):
    shapes: Mapping[str, tuple[int, ...]] = {}
    narrow: str | None = None
    """The 16-bit dtype in which a float32 model runs."""
    device: str | None = None
    """Its kind, by default the best one's. The CPU keeps filters in an order of its own."""


class ModelSource(NamedTuple):
    name: str
    model: "OnnxModel"
    inputs: dict[str, Tensor]
    narrow: str | None
    is_for_cpu: bool

    def problems(self) -> Counter[Problem]:
        """Those of each layout, since a call chooses between them by their costs."""
        from pyhipdnn.onnx._builder import Storage
        from pyhipdnn.onnx._translation import programs

        found = Counter[Problem]()
        for program in programs(self.model, self.inputs, Storage(self.narrow, is_for_cpu=self.is_for_cpu)):
            found |= Counter(step.problem for step in program.steps)
        return found


def require_onnx() -> None:
    try:
        import pyhipdnn.onnx  # noqa: F401
    except ModuleNotFoundError as error:
        raise NotSupportedError(str(error)) from None


def read_model_source(name: str, options: ModelOptions) -> ModelSource:
    require_onnx()
    from pyhipdnn.onnx._inputs import described
    from pyhipdnn.onnx._model import OnnxModel

    model, kind = OnnxModel(Path(name)), options.device or find_device(None).kind
    return ModelSource(name, model, described(model, options.shapes, options.narrow), options.narrow, kind == "cpu")
