"""A translator for each of ONNX's operators. Importing its file registers it."""

from pyhipdnn.onnx._operators import elementwise, movement, norms, products, resize, windows  # noqa: F401
from pyhipdnn.onnx._operators.base import TRANSLATORS

__all__ = ["TRANSLATORS"]
