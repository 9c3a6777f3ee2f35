"""A node of a graph."""

from typing import Any, NamedTuple


class Node(NamedTuple):
    operation: str
    name: str
    inputs: dict[str, int]
    outputs: dict[str, int]
    """Both have uids, by hipDNN's names for the operands."""
    attributes: Any = None
    compute_data_type: str = "float32"
    position: int = 0
    """Among the nodes as they were given."""

    @property
    def output(self) -> int:
        """The first, such as y."""
        return next(iter(self.outputs.values()))

    @property
    def kind(self) -> str:
        """The operation, or for a pointwise node its mode."""
        return str(self.attributes.operation) if self.operation == "pointwise" else self.operation

    def __str__(self) -> str:
        return f"{node_label(self.position, self.name)} ({self.kind})"


def node_label(position: int, name: str) -> str:
    return f"node {position} {name!r:.80}" if name else f"node {position}"
