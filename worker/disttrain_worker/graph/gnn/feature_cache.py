"""Nodes' features for mini-batches, with those that a rank needs most kept on its device."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from disttrain.job.graph import Relation
from disttrain_worker.graph.partitioned_graph import PartitionedGraph
from disttrain_worker.graph.sharding.sorting import Ints, distinct

_MEMORY_SHARE = 0.2  # of the device's, at most


class FeatureCache:
    """Keeps the features of the nodes with the most edges into this rank's parts on the device.

    The others are fetched from their ranks, so all ranks call `get` together.
    """

    def __init__(
        self,
        graph: PartitionedGraph,
        sources: Mapping[Relation, Ints],
        device: torch.device,
        fraction: float,
        memory: int,
    ) -> None:
        """`sources` are those of the edges into this rank's nodes."""
        self.hits = self.misses = 0  # among the nodes that could have been cached
        self._graph, self._device = graph, device
        nodes = self._graph.nodes
        self.types = [name for name, columns in nodes.items() if "features" in columns]
        if device.type == "cuda":
            memory = torch.cuda.mem_get_info(device)[0]
        self._hot: dict[str, Ints] = {}
        self._rows: dict[str, Tensor] = {}
        for name in self.types:
            features = nodes[name]["features"]
            row_bytes = max(features.itemsize * features.shape[1], 1)
            fitting = _MEMORY_SHARE * memory / len(self.types) / row_bytes
            count = int(min(fraction * self._graph.ranges(name).total, fitting))
            self._hot[name] = self._hottest(sources, name, count)
            self._rows[name] = self._fetch(name, self._hot[name])

    def get(self, name: str, positions: Ints) -> Tensor:
        hot, rows = self._hot[name], self._rows[name]
        others = np.flatnonzero(self._cacheable(name, positions))
        if len(others) < len(positions):  # the rest are this rank's; the others are replaced below
            own = self._graph.nodes[name]["features"]
            places = positions - self._graph.ranges(name).first
            features = self._on_device(own.take(places, axis=0, mode="clip"))
        else:
            features = rows.new_empty((len(positions), rows.shape[1]))
        places = np.searchsorted(hot, positions[others])
        cached = places < len(hot)
        cached[cached] = hot[places[cached]] == positions[others[cached]]
        hits, misses = others[cached], others[~cached]
        self.hits += len(hits)
        self.misses += len(misses)
        features.index_copy_(0, self._on_device(misses), self._fetch(name, positions[misses]))
        found = rows.index_select(0, self._on_device(places[cached]))
        return features.index_copy_(0, self._on_device(hits), found)

    def _hottest(self, sources: Mapping[Relation, Ints], name: str, count: int) -> Ints:
        lists = [found for relation, found in sources.items() if relation[0] == name]
        ends = np.concatenate([np.empty(0, np.int32), *lists])
        nodes, index = distinct(ends, self._graph.ranges(name).total)
        worth = self._cacheable(name, nodes)
        heat = np.bincount(index, minlength=len(nodes))[worth]
        return np.sort(nodes[worth][np.argsort(-heat, kind="stable")[:count]])

    def _cacheable(self, name: str, positions: Ints) -> Ints:
        """Other ranks' nodes; with a GPU this rank's too, since caching saves their copy to it."""
        own = self._graph.ranges(name)
        remote = (positions < own.first) | (positions >= own.first + own.count)
        return np.asarray(remote | (self._device.type != "cpu"))

    def _fetch(self, name: str, positions: Ints) -> Tensor:
        return self._on_device(self._graph.get(name, "features", positions))

    def _on_device(self, array: Ints) -> Tensor:
        return torch.from_numpy(array).to(self._device)
