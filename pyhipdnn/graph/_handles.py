"""The tensors that a graph hands to its user."""

import dataclasses
from typing import Self

from pyhipdnn.graph._description import Description
from pyhipdnn.graph._tensors import Declared


class GraphTensor:
    """A tensor of one graph. It holds no data, and may stand for its uid in a variant pack."""

    def __init__(self, graph: Description, uid: int, *, has_own_dtype: bool) -> None:
        self._graph, self._uid, self._has_own_dtype = graph, uid, has_own_dtype

    @property
    def _declared(self) -> Declared:
        return self._graph.tensors[self._uid]

    @property
    def uid(self) -> int:
        return self._uid

    @property
    def name(self) -> str:
        return self._declared.name

    @property
    def dims(self) -> tuple[int, ...]:
        return self._declared.dims

    @property
    def strides(self) -> tuple[int, ...]:
        """In elements."""
        return self._declared.strides

    @property
    def data_type(self) -> str:
        """NumPy's name for it, such as "float32"."""
        return str(self._declared.data_type)

    @property
    def virtual(self) -> bool:
        return self._declared.virtual

    @property
    def value(self) -> float | None:
        """Of a by-value scalar."""
        return self._declared.value

    def set_output(self, output: bool = True) -> Self:
        """Makes a node's result an array of the variant pack. An inferred dtype becomes the graph's `io_data_type`."""
        graph, declared = self._graph, self._declared
        if self._uid not in graph.writers:
            raise ValueError(f"{declared} is not the result of a node")
        default = graph.io_data_type if output else graph.intermediate_data_type
        dtype = default if default and not self._has_own_dtype else declared.data_type
        graph.tensors[self._uid] = dataclasses.replace(declared, virtual=not output, data_type=dtype)
        return self

    def __repr__(self) -> str:
        kind = "virtual tensor" if self.virtual else "tensor"
        return f"<{kind} {self._declared}: {self.data_type}, dims {self.dims}, strides {self.strides}>"
