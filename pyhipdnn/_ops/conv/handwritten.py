"""Convolution's handwritten kernels: tiled ones for depthwise layers, and a direct one for all."""

from pyhipdnn._ops.conv.depthwise import candidates as specialised
from pyhipdnn._ops.conv.direct import direct as general

__all__ = ["general", "specialised"]
