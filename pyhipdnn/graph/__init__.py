"""hipDNN's model of work: describe a graph of tensors, build a plan once, and execute it with variant packs."""

from pyhipdnn.graph._graph import Graph

__all__ = ["Graph"]
