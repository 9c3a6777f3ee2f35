"""An ONNX model as a source of problems."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from pyhipdnn._core.errors import NotSupportedError
from pyhipdnn._core.problem import Problem
from pyhipdnn._core.tensor import Tensor

if TYPE_CHECKING:
    from pyhipdnn.onnx._model import OnnxModel


class ModelOptions(NamedTuple):
    shapes: Mapping[str, tuple[int, ...]] = {}
    narrow: str | None = None
    """The 16-bit dtype in which a float32 model runs."""


class ModelSource(NamedTuple):
    name: str
    model: "OnnxModel"
    inputs: dict[str, Tensor]
    narrow: str | None

    def problems(self) -> Counter[Problem]:
        """Those of each layout, since a call chooses between them by their costs."""
        from pyhipdnn.onnx._translation import programs

        found = Counter[Problem]()
        for program in programs(self.model, self.inputs, self.narrow):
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

    model = OnnxModel(Path(name))
    return ModelSource(name, model, described(model, *options), options.narrow)
