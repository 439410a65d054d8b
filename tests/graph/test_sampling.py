"""Samples across parts are true, fair and the same anywhere, and the cache changes no value."""

from collections import Counter

import numpy as np
import pytest
import torch

from disttrain_worker.graph.gnn import inference
from disttrain_worker.graph.gnn.network import GraphSage, Layer, SageShape, Scale
from disttrain_worker.graph.gnn.sampling import Neighbours, Sampler, choose
from disttrain_worker.graph.partitioned_graph import move_to_parts
from tests.support.graphs import plain
from tests.support.slices import on_slices

COUNT, SEEDS = 400, np.array([7, 0, 399, 7, 150])
CPU = torch.device("cpu")
_weights = 1 / np.arange(1, COUNT + 1)
_random = np.random.default_rng(0)
SRC = _random.choice(COUNT, 4000, p=_weights / _weights.sum())
DST = _random.integers(COUNT - 1, size=4000)


@pytest.fixture(scope="module")
def graph(tmp_path_factory):
    """A node's one feature is its id."""
    nodes, roles = {"id": np.arange(COUNT), "x": np.arange(COUNT)}, {"features": ["x"]}
    return plain(tmp_path_factory.mktemp("g"), nodes, {"src": SRC, "dst": DST}, node_roles=roles)


def sampled(graph, ranks, parts, fanout, owner="byDst", fraction=0.1):
    """For each layer, the edges that the last rank got; and the hit rate of its cache."""

    def work(slices):
        assignment = {"node": slices.nodes["node"].rows.own % parts}
        sampler = Sampler(
            Neighbours.of(move_to_parts(slices, assignment, parts, owner)), CPU, fraction, 1 << 30
        )
        cache = sampler.cache
        positions = np.argsort(np.argsort(np.arange(COUNT) % parts, kind="stable"))[SEEDS]
        asked = positions if slices.gang.rank == ranks - 1 else positions[:0]
        batch = sampler.sample({"node": asked}, fanout, seed=5)
        ids = batch.x["node"][:, 0].long()
        assert ids[: len(asked)].tolist() == SEEDS[: len(asked)].tolist()
        edges = [ids[block.edge_index["node", "edge", "node"]].T for block in batch.blocks]
        return [Counter(map(tuple, e.tolist())) for e in edges], cache.hits / max(
            cache.hits + cache.misses, 1
        )

    return on_slices(ranks, graph, work)[-1]


def test_all_neighbours_are_exactly_the_incoming_edges(graph):
    (edges,), _ = sampled(graph, 3, 4, [-1])
    assert edges == Counter((src, seed) for seed in SEEDS for src in SRC[seed == DST])


def test_a_sample_does_not_depend_on_parts_ranks_or_the_cache(graph):
    layers, _ = sampled(graph, 1, 1, [4, 3])
    assert not Counter(set(layers[0]) | set(layers[1])) - Counter(zip(SRC, DST, strict=True))
    assert Counter(dst for _, dst in layers[1].elements()) == {7: 8, 0: 4, 150: 4}
    assert sampled(graph, 3, 2, [4, 3], "bySrc", fraction=0) == (layers, 0)
    cached, hit_rate = sampled(graph, 2, 5, [4, 3])
    assert cached == layers
    assert hit_rate > 0.4  # with a tenth of the nodes


def test_a_hub_is_scored_in_pieces_as_it_would_be_at_once(tmp_path, monkeypatch):
    """The edges are turned round, so that the first nodes have hundreds of neighbours."""
    nodes, roles = {"id": np.arange(COUNT), "x": np.arange(COUNT) / 99}, {"features": ["x"]}
    graph = plain(tmp_path, nodes, {"src": DST, "dst": SRC}, node_roles=roles)
    relations, scales = [("node", "edge", "node")], {"node": Scale(torch.ones(1), torch.ones(1))}
    shape = SageShape(
        node_type="node", features={"node": 1}, relations=relations, hops=2, hidden=[4], outputs=3
    )
    network, sizes, of_edges = GraphSage(shape, scales, {}), [], Layer.of_edges

    def watched(layer, relation, sources, edges, targets):
        sizes.append(max(len(sources), edges.shape[1]))
        return of_edges(layer, relation, sources, edges, targets)

    def neighbours(slices):
        halves = {"node": slices.nodes["node"].rows.own * 2 // COUNT}
        return Neighbours.of(move_to_parts(slices, halves, 2, "byDst"))

    def at_once(slices):
        sampler = Sampler(neighbours(slices), CPU, 0, 0)
        batch = sampler.sample({"node": np.arange(COUNT)}, [-1, -1], 0)
        return network(batch.x, {"node": torch.empty(COUNT, 0)}, batch.blocks)["node"].detach()

    (expected,) = on_slices(1, graph, at_once)
    monkeypatch.setattr(inference, "PIECE_VALUES", 400)
    monkeypatch.setattr(Layer, "of_edges", watched)
    scores = on_slices(
        3, graph, lambda got: inference.infer(network, neighbours(got), {}).outputs["node"]
    )
    np.testing.assert_allclose(np.concatenate(scores), expected, atol=1e-6)
    assert max(sizes) == 101 < np.bincount(SRC).max() / 5


def test_every_edge_is_as_likely_and_none_comes_twice():
    counts, chosen = choose(np.full(20_000, 7), np.arange(20_000), 3, seed=1, stream=0)
    assert (counts == 3).all()
    assert (np.diff(np.sort(chosen.reshape(-1, 3))) > 0).all()
    np.testing.assert_allclose(np.bincount(chosen) / 20_000, [3 / 7] * 7, atol=0.012)
