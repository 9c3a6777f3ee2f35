"""Runs a network from its ONNX file."""

import importlib.util as _util

if not _util.find_spec("onnx"):
    raise ModuleNotFoundError("ONNX models need the package onnx, which the extra pyhipdnn[onnx] installs", name="onnx")

from pyhipdnn.onnx._backend import Backend
from pyhipdnn.onnx._network import Network, load

__all__ = ["Backend", "Network", "load"]
