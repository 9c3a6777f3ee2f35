"""Checks a variant pack's keys and arrays. A pack like one that has passed costs two look-ups."""

import numbers
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from pyhipdnn._arrays import ArrayLibrary, find_library
from pyhipdnn._core.tensor import FULL_ALIGNMENT, ITEMSIZES, Tensor
from pyhipdnn._devices import Device
from pyhipdnn._planning.dispatch import identify
from pyhipdnn._planning.prepared import workspace_address
from pyhipdnn.graph._description import Description
from pyhipdnn.graph._handles import GraphTensor
from pyhipdnn.graph._tensors import Declared
from pyhipdnn.graph._views import Buffer

_REMEMBERED = 64


class Binding(NamedTuple):
    """What follows from the signatures of a call's arrays."""

    library: ArrayLibrary
    """Whose stream and allocator serve the call."""
    needs_ordering: bool


class VariantPack:
    def __init__(self, graph: Description, given: Sequence[Buffer], device: Device, workspace_size: int) -> None:
        self._wanted = [buffer.declared for buffer in given if buffer.declared]
        self._known, self._written = dict(graph.tensors), set(graph.writers)
        self._device, self._workspace_size = device, workspace_size
        self._key_orders: dict[tuple[Any, ...], list[Any]] = {}
        self._bindings: dict[tuple[Any, ...], Binding] = {}

    def bind(self, pack: Mapping[Any, Any], workspace: Any) -> tuple[list[Any], list[int], Binding]:
        """The arrays and their addresses, in the order of the plan's buffers, and then the workspace or None."""
        signatures: list[Any] = []
        try:
            arrays = [pack[key] for key in self._key_orders[tuple(pack)]]
            arrays.append(workspace)
            pointers = identify(signatures, arrays, None)
            if not pointers[-1] % FULL_ALIGNMENT:  # a host array's signature does not tell
                return arrays, pointers, self._bindings[tuple(signatures)]
        except Exception:
            pass  # the checks name the cause; leave the handler first, so that their errors are not chained to this
        return self._bind_anew(pack, workspace)

    def _bind_anew(self, pack: Mapping[Any, Any], workspace: Any) -> tuple[list[Any], list[int], Binding]:
        if not isinstance(pack, Mapping):
            raise TypeError(f"variant_pack must map uids to arrays, not be a {type(pack).__name__}")
        keys = self._keys_in_order(pack)
        arrays = [pack[key] for key in keys]
        libraries = [self._check(declared, array) for declared, array in zip(self._wanted, arrays, strict=True)]
        if workspace is not None:
            workspace_address(workspace, self._workspace_size, self._device)
            libraries.append(find_library("workspace", workspace))
        binding = Binding(libraries[0], len(set(libraries)) > 1 or libraries[0].needs_notice(writes=True))
        signatures: list[Any] = []
        arrays.append(workspace)
        pointers = identify(signatures, arrays, None)
        if max(len(self._key_orders), len(self._bindings)) >= _REMEMBERED:
            self._key_orders.clear()
            self._bindings.clear()
        self._key_orders[tuple(pack)], self._bindings[tuple(signatures)] = keys, binding
        return arrays, pointers, binding

    def _keys_in_order(self, pack: Mapping[Any, Any]) -> list[Any]:
        keys: dict[int, Any] = {}
        for key in pack:
            if not isinstance(key, numbers.Integral | GraphTensor):
                raise TypeError(f"the keys of a variant pack are uids or the graph's tensors, not {key!r}")
            uid = key.uid if isinstance(key, GraphTensor) else int(key)
            if uid not in self._known:
                raise ValueError(f"the variant pack has uid {uid}, which the graph does not")
            if uid in keys:
                raise ValueError(f"the variant pack has {self._known[uid]} twice")
            if self._known[uid].virtual:
                raise ValueError(f"{self._known[uid]} is virtual, so it takes no array; make it an output to see it")
            keys[uid] = key
        if missing := [str(declared) for declared in self._wanted if declared.uid not in keys]:
            raise ValueError(f"the variant pack lacks {', '.join(missing[:8])}{', ...' * (len(missing) > 8)}")
        return [keys[declared.uid] for declared in self._wanted]

    def _check(self, declared: Declared, array: Any) -> ArrayLibrary:
        name, wanted = str(declared), declared.tensor
        library = find_library(name, array)
        if (device := library.device(array)) is not self._device:
            raise TypeError(f"{name} is on {device}, but the plan was built for {self._device}")
        given = library.tensor(name, array, list(ITEMSIZES))
        if given.dtype != wanted.dtype:
            raise TypeError(f"{name} must have dtype {wanted.dtype}, not {given.dtype}")
        if _moving_axes(given) != _moving_axes(wanted):
            _check_as_flat_buffer(declared, given)
        # CPU kernels take vectors from any element's address.
        needed = wanted.alignment if device.kind == "gpu" else min(wanted.alignment, wanted.itemsize)
        if given.alignment < needed:
            raise ValueError(
                f"{name} must be aligned to {needed} bytes; "
                f"copy the array, or declare the tensor with alignment={given.alignment}"
            )
        if declared.uid in self._written and not library.is_writable(array):
            raise ValueError(f"{name} is an output, but its array is read-only")
        return library


def _moving_axes(tensor: Tensor) -> list[tuple[int, int]]:
    return [(n, stride) for n, stride in zip(tensor.shape, tensor.strides, strict=True) if n != 1]


def _check_as_flat_buffer(declared: Declared, given: Tensor) -> None:
    """A contiguous array of one axis is plain memory, as hipDNN's buffers are."""
    if given.rank == 1 and given.is_dense():
        if given.size < (needed := declared.tensor.span[1] // given.itemsize):
            raise ValueError(f"the buffer of {declared} is too small: it has {given.size} of {needed} elements")
    elif given.shape != declared.dims:
        raise ValueError(f"{declared} must have shape {declared.dims}, or be a flat buffer, not shape {given.shape}")
    else:
        raise ValueError(
            f"{declared} has another layout than the graph declares: "
            f"its strides must be {declared.strides} elements, not {given.steps}"
        )
