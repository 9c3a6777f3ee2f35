"""Which library an array belongs to. A library that the caller has not imported stays unloaded."""

import sys

import numpy as np

from pyhipdnn._arrays.base import ArrayLibrary

LIBRARIES: dict[type, ArrayLibrary] = {}
"""The types seen so far."""


def find_library(name: str, array: object) -> ArrayLibrary:
    """The library of the argument called `name`. Raises unless that is an array whose memory can be used."""
    library = _library_of(name, array)
    library.admit(name, array)
    return library


def resolved(name: str, array: object) -> object:
    """An input as `find_library` admits it, if a copy is all that this takes."""
    return None if array is None else _library_of(name, array).resolved(array)


def _library_of(name: str, array: object) -> ArrayLibrary:
    return LIBRARIES.get(type(array)) or LIBRARIES.setdefault(type(array), _identify(name, array))


def _identify(name: str, array: object) -> ArrayLibrary:
    if isinstance(array, np.ndarray):
        if "numpy.ma" in sys.modules and isinstance(array, np.ma.MaskedArray):
            raise TypeError(f"{name} is a masked array, whose mask would be ignored; pass {name}.filled(...)")
        from pyhipdnn._arrays.numpy_arrays import NUMPY

        return NUMPY
    if isinstance(array, np.generic):
        raise TypeError(f"{name} must be an array, not a NumPy scalar; np.asarray makes one of rank 0")
    if (cupy := sys.modules.get("cupy")) and isinstance(array, cupy.ndarray):
        from pyhipdnn._arrays.cupy_arrays import CUPY

        return CUPY
    if (torch := sys.modules.get("torch")) and isinstance(array, torch.Tensor):
        if type(array).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
            raise TypeError(f"{name} is a {type(array).__name__}, which only PyTorch's own operators can read")
        from pyhipdnn._arrays.torch_arrays import TORCH

        return TORCH
    if (jax := sys.modules.get("jax")) and isinstance(array, jax.core.Tracer):
        raise TypeError(
            f"{name} is being traced by JAX and has no data yet; "
            "call pyhipdnn outside jit, grad and vmap, or through jax.pure_callback"
        )
    if hasattr(array, "__dlpack__") and hasattr(array, "__array_namespace__"):
        from pyhipdnn._arrays.dlpack_arrays import DLPackArrays

        # JAX's arrays have __setitem__ only to explain that they are immutable.
        is_mutable = hasattr(array, "__setitem__") and not (jax and isinstance(array, jax.Array))
        return DLPackArrays(array.__array_namespace__(), is_mutable=is_mutable)
    if hasattr(array, "map_blocks"):
        raise TypeError(f"{name} is a lazy array; apply the function to its chunks with {name}.map_blocks")
    raise TypeError(f"{name} must be an array, not {type(array).__name__}")
