"""Graphs from tables: partitioning them, looking nodes up, and training on them, across ranks."""

from disttrain_worker.graph.parts.format import Part
from disttrain_worker.graph.parts.geometric import load_part
from disttrain_worker.graph.parts.reading import Partition

__all__ = ["Part", "Partition", "load_part"]
