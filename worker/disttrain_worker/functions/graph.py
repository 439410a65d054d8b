"""`job.graph`: a function's parts of the graph, with samples and the lookup service."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch
from numpy.typing import ArrayLike

from disttrain.errors import SpecError
from disttrain.job.gnn import GnnTask
from disttrain_worker.features.draws import stream_seed
from disttrain_worker.graph.columns import SPLITS, numeric_labels, take
from disttrain_worker.graph.gnn.sampling import MiniBatch, Neighbours, Sampler, split_into_steps
from disttrain_worker.graph.lookup import Lookup
from disttrain_worker.graph.parts.assembly import assemble
from disttrain_worker.graph.parts.geometric import to_geometric
from disttrain_worker.graph.sharding.sorting import Ints
from disttrain_worker.graph.source import open_graph
from disttrain_worker.runtime.context import Runtime

if TYPE_CHECKING:
    from torch_geometric.data import Data, HeteroData


class GraphContext:
    """Call its methods on every rank, in the same order."""

    def __init__(self, runtime: Runtime, device: torch.device) -> None:
        self._runtime, self._device = runtime, device
        self._graph = open_graph(runtime)
        self.layout = self._graph.layout
        self.lookup = Lookup(self._graph)
        self._sampler: Sampler | None = None

    def parts(self) -> "list[Data | HeteroData]":
        """This rank's parts with their halos: one, unless the graph is an earlier partition."""
        parts = assemble(self._graph, halo_features=True)
        return [to_geometric(part, halo=True) for part in parts]

    def sample(
        self, node_type: str, new_ids: ArrayLike, fanout: Sequence[int], seed: int = 0
    ) -> MiniBatch:
        """The neighbourhoods of any nodes of one type. The same `seed` gives the same samples."""
        positions = self.lookup.positions(node_type, new_ids)
        return self._batch(node_type, positions, fanout, stream_seed(self._runtime.spec.seed, seed))

    def batches(
        self, node_type: str, split: str, fanout: Sequence[int], batch_size: int, epoch: int = 0
    ) -> Iterator[tuple[MiniBatch, torch.Tensor]]:
        """Each node of a split once, with its label, in as many steps on every rank.

        `batch_size` is that of an average step on all ranks together. A rank's may be empty.
        """
        graph, nodes = self._graph, self._graph.nodes.get(node_type, {})
        if not {"label", "split"} <= nodes.keys() or split not in SPLITS:
            raise SpecError(
                f"job.graph.batches needs nodes with a label and a split, and one of {[*SPLITS]};"
                f" it got {node_type!r} and {split!r}"
            )
        own = np.flatnonzero(nodes["split"] == SPLITS[split])
        labels = numeric_labels(take(nodes["label"], own), self.layout.classes(node_type))
        steps = -(-int(graph.gang.sum_counts(len(own))) // batch_size)
        rows, positions = nodes["row"][own], own + graph.ranges(node_type).first
        for chosen, seed in split_into_steps(rows, steps, self._runtime.spec.seed, epoch):
            batch = self._batch(node_type, positions[chosen], fanout, seed)
            yield batch, torch.from_numpy(labels[chosen]).to(self._device)

    def _batch(self, name: str, positions: Ints, fanout: Sequence[int], seed: int) -> MiniBatch:
        if self._sampler is None:  # a function that never samples is spared its cache
            fraction = GnnTask().cache_fraction
            neighbours = Neighbours.of(self._graph)
            self._sampler = Sampler(neighbours, self._device, fraction, self._runtime.memory)
        return self._sampler.sample({name: positions}, fanout, seed)
