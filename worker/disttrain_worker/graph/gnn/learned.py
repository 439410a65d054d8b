"""A learned vector for each node of a type that has no features. Every rank holds them all."""

from typing import Self

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor, nn

from disttrain_worker.features.values import is_text
from disttrain_worker.graph.partitioned_graph import PartitionedGraph
from disttrain_worker.graph.sharding.index import UNKNOWN, IdIndex
from disttrain_worker.graph.sharding.routes import Ranges
from disttrain_worker.graph.sharding.sorting import Ints, distinct
from disttrain_worker.runtime.communicator import Communicator
from disttrain_worker.sources.batches import pack_table, unpack_table

MAX_VALUES = 1 << 26  # in the vectors of all types together
_FIRST_SPREAD = 0.5  # wide enough for shared neighbours to show from the first step on
_RATE_FACTOR = 40  # over the network's rate: a vector takes few steps, and Adagrad shrinks them
_EPSILON = 1e-10


class LearnedVectors(nn.Module):
    """They are no parameters, as a step changes few of them: `VectorOptimizer` trains them."""

    values: Tensor  # in the order of the nodes' table
    ids: Tensor  # the bytes of an Arrow stream, since a model file holds only tensors

    def __init__(self, values: Tensor, ids: Tensor) -> None:
        super().__init__()
        self.register_buffer("values", values)
        self.register_buffer("ids", ids)

    @classmethod
    def drawn(cls, graph: PartitionedGraph, name: str, width: int) -> Self:
        """All ranks call this together, with the same seed in PyTorch.

        A node without edges starts from zeros, as a new one does: training may never reach it.
        """
        values = torch.randn(graph.ranges(name).total, width).mul_(_FIRST_SPREAD)
        values[torch.from_numpy(_isolated_rows(graph, name))] = 0
        return cls(values, _packed(_all_ids(graph, name)))

    def move_to(self, graph: PartitionedGraph, name: str) -> None:
        """Hold a vector for each node of that graph instead. All ranks call this together."""
        ids = _all_ids(graph, name)
        self.values, self.ids = self.at(self.find(graph.gang, ids)), _packed(ids)

    def find(self, gang: Communicator, ids: pa.Array) -> Ints:
        """The place of each id's vector, or UNKNOWN. All ranks call this together."""
        known = unpack_table(self.ids.cpu().numpy().tobytes()).column(0).combine_chunks()
        if is_text(ids.type):  # `007` and `7` may then be two nodes
            known = known.cast(pa.large_string())
        share = Ranges.even(gang, len(known))
        return IdIndex(share, known[share.first : share.first + share.count]).find(ids)

    def at(self, places: Ints) -> Tensor:
        """A new node gets zeros, as dropout gives any node at times, so its edges speak for it."""
        index = torch.from_numpy(places.astype(np.int64)).to(self.values.device)
        return self.values[index].masked_fill_((index == UNKNOWN)[:, None], 0)


class VectorOptimizer:
    """Adagrad with one sum for each vector, which touches only those that a step has used."""

    def __init__(self, vectors: LearnedVectors, gang: Communicator) -> None:
        self._vectors, self._gang = vectors, gang
        self.squares = np.zeros(len(vectors.values), np.float32)

    def borrow(self, rows: Ints) -> Tensor:
        """The vectors of some nodes, whose gradients the next `step` follows."""
        self._rows, self._borrowed = rows, self._vectors.at(rows).requires_grad_()
        return self._borrowed

    def gather(self) -> tuple[Ints, Tensor]:
        """The nodes that any rank has borrowed, and their gradients. All ranks call it together."""
        gang, values = self._gang, self._vectors.values
        assert self._borrowed.grad is not None
        rows = _everywhere(gang, self._rows)
        rows, index = distinct(rows, len(values))
        own = torch.from_numpy(_everywhere(gang, self._borrowed.grad.cpu().numpy()))
        sums = torch.zeros(len(rows), values.shape[1]).index_add_(0, torch.from_numpy(index), own)
        return rows, sums.div_(gang.world_size)

    def step(self, rows: Ints, gradients: Tensor, rate: float) -> None:
        values = self._vectors.values
        self.squares[rows] += gradients.square().mean(1).numpy()
        sizes = torch.from_numpy(-rate * _RATE_FACTOR / (np.sqrt(self.squares[rows]) + _EPSILON))
        steps = gradients.mul_(sizes[:, None]).to(values.device)
        values.index_add_(0, torch.from_numpy(rows).to(values.device), steps)


def _everywhere(gang: Communicator, rows: Ints) -> Ints:
    """All ranks' rows, in the order of the ranks."""
    pieces = gang.all_to_all_bytes([rows.reshape(-1).view(np.uint8)] * gang.world_size)
    joined = np.concatenate([np.frombuffer(piece, rows.dtype) for piece in pieces])
    return joined.reshape(-1, *rows.shape[1:])


def _isolated_rows(graph: PartitionedGraph, name: str) -> Ints:
    nodes = graph.ranges(name)
    degrees = np.zeros(nodes.count, np.int64)
    for relation, edges in graph.edges.items():
        for end, kind in zip(("src", "dst"), relation[::2], strict=True):
            degrees += nodes.add(edges[end], None) if kind == name else 0
    return _everywhere(graph.gang, graph.nodes[name]["row"][degrees == 0])


def _all_ids(graph: PartitionedGraph, name: str) -> pa.Array:
    rows, own = graph.rows(name), graph.in_table_order(name, {"id": graph.nodes[name]["id"]})
    return rows.get(own["id"], np.arange(rows.total))


def _packed(ids: pa.Array) -> Tensor:
    return torch.frombuffer(bytearray(pack_table(pa.table({"id": ids}))), dtype=torch.uint8)
