"""Which links and edges a fold, a step and a ranking get, on ranks in one process."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest

from disttrain.errors import DataError
from disttrain_worker.graph.gnn.learned import LearnedVectors
from disttrain_worker.graph.gnn.links import ranking, splitting
from disttrain_worker.graph.gnn.links.steps import LinkSteps
from disttrain_worker.graph.gnn.model import LINK_TARGET
from disttrain_worker.graph.gnn.sampling import Neighbours
from disttrain_worker.graph.partitioned_graph import move_to_parts
from tests.support.graphs import pairs_of, plain
from tests.support.samples import saved
from tests.support.slices import on_slices

EDGE = ("node", "edge", "node")


def in_parts(slices):
    """A node's position is then its id."""
    parts = {"node": slices.nodes["node"].rows.own // 10}
    return move_to_parts(slices, parts, 3, "byDst")


@pytest.mark.parametrize("undirected", [False, True])
def test_a_step_hides_its_own_links_both_ways_and_nothing_else(tmp_path, undirected):
    src, dst = np.random.default_rng(0).integers(30, size=(2, 200))
    src, dst = src[src != dst], dst[src != dst]
    section = plain(tmp_path, {"id": range(30)}, {"src": src, "dst": dst}, undirected=undirected)

    def work(slices):
        graph, steps = in_parts(slices), []
        pairs = splitting.edge_pairs(graph, EDGE)
        link = splitting.survey_link(graph, EDGE, pairs)
        assert (link.symmetric, link.turned) == (undirected, not undirected)
        neighbours = Neighbours.of(graph, EDGE if link.turned else None)
        own = LinkSteps(neighbours, link, splitting.links_of(graph, link, pairs)[0])
        for links, others, _ in own.of_epoch(4, 0, 0, 0):
            hop = others.hop({"node": np.arange(30, dtype=np.int32)}, -1, 0)
            steps.append((np.stack(links[:2], 1).tolist(), np.hstack([*hop.edges.values()]).T))
        return steps

    edges, seen = [*zip(src, dst, strict=True), *zip(dst, src, strict=True)], []
    for (links, carrying), (more, _) in zip(*on_slices(2, section, work), strict=True):
        hidden, seen = set(map(frozenset, links + more)), seen + links + more
        expected = Counter(edge for edge in edges if frozenset(edge) not in hidden)
        assert Counter(map(tuple, carrying.tolist())) == expected
    form = frozenset if undirected else tuple
    assert Counter(map(form, seen)) == Counter(set(map(form, zip(src, dst, strict=True))))


@pytest.mark.parametrize("ranks", [1, 3])
def test_folds_by_time_train_only_on_the_links_and_edges_before_their_own(tmp_path, ranks):
    """One link a day. `timed` has times of its own, and `back` turns the links round with none."""
    pairs = np.column_stack(np.triu_indices(30, 1))
    src, dst = np.random.default_rng(0).permutation(pairs)[:80].T
    links = pd.DataFrame({"src": src, "dst": dst, "day": range(80)})
    others = pd.DataFrame({"src": range(30), "dst": range(30), "day": range(0, 90, 3)})
    section = plain(tmp_path, {"id": range(30)}, links, time="day")
    section["edges"] += [
        {"type": "timed", "source": saved(others, tmp_path / "timed.csv"), "time": "day"},
        {"type": "back", "source": saved(links, tmp_path / "back.csv"), "src": "dst", "dst": "src"},
    ]

    def work(slices):
        whole = all_links(in_parts(slices))
        return [
            {
                "train": np.column_stack(fold.train[:2]),
                "validation": np.column_stack(fold.measured["validation"].links[:2]),
            }
            | {k[1]: np.column_stack([e["src"], e["dst"]]) for k, e in fold.graph.edges.items()}
            for fold in whole.holding_out({"validation": 0.1, "test": 0.15}).folds(2)
        ]

    folds = zip(*on_slices(ranks, section, work), strict=True)
    for by_rank, (first, after) in zip(folds, [(40, 60), (20, 40)], strict=True):
        found = {n: {tuple(pair) for own in by_rank for pair in own[n]} for n in by_rank[0]}
        assert found == {
            "train": pairs_of(links[:first]),
            "validation": pairs_of(links[first:after]),
            "edge": pairs_of(links[:first]),
            "timed": pairs_of(others[others.day < first]),
            "back": {pair[::-1] for pair in pairs_of(links[:first])},
        }


def test_too_few_times_for_the_folds_are_explained(tmp_path):
    edges = {"src": range(20), "dst": range(1, 21), "day": [1] * 10 + [2] * 10}
    section = plain(tmp_path, {"id": range(30)}, edges, time="day")

    def work(slices):
        with pytest.raises(DataError, match=r"tune.folds: in one of 2 folds, .* distinct times"):
            all_links(in_parts(slices)).folds(2)

    on_slices(1, section, work)


def all_links(graph):
    pairs = splitting.edge_pairs(graph, EDGE)
    link = splitting.survey_link(graph, EDGE, pairs)
    links, chosen = splitting.links_of(graph, link, pairs)
    unused = ("labels", "rows", "own_rows", "rescalings", "learned", "measured")
    return splitting.PreparedLinks(
        target=LINK_TARGET,
        marks=[],
        graph=graph,
        seed=0,
        link=link,
        ranker=ranking.Ranker.of(graph, EDGE, pairs, 0),
        train=links,
        times=splitting.first_times(graph, link, pairs).where(chosen),
        **{name: {} for name in unused},
    )


@pytest.mark.parametrize(("listed", "turned"), [(3, False), (2, True)])
def test_links_are_turned_round_unless_the_graph_has_all_their_reverses(tmp_path, listed, turned):
    buys = pd.DataFrame({"src": [1, 2, 2], "dst": [5, 5, 6]})
    forth = {"from": "user", "to": "item", "source": saved(buys, tmp_path / "forth.csv")}
    back = {"from": "item", "to": "user", "source": saved(buys[:listed], tmp_path / "back.csv")}

    def work(slices):
        parts = {name: nodes.rows.own for name, nodes in slices.nodes.items()}
        graph, relation = move_to_parts(slices, parts, 2, "byDst"), ("user", "edge", "item")
        return splitting.survey_link(graph, relation, splitting.edge_pairs(graph, relation)).turned

    section = {"edges": [forth, back | {"src": "dst", "dst": "src"}]}
    assert on_slices(2, section, work) == [turned] * 2


def test_a_node_without_edges_starts_from_the_zeros_of_a_new_one(tmp_path):
    section = plain(tmp_path, {"id": range(30)}, {"src": [0, 25], "dst": [12, 0]})
    for vectors in on_slices(
        2, section, lambda own: LearnedVectors.drawn(in_parts(own), "node", 4)
    ):
        assert np.flatnonzero(vectors.values.any(1)).tolist() == [0, 12, 25]


def test_a_large_graph_is_ranked_among_the_same_sample_on_any_ranks(tmp_path, monkeypatch):
    monkeypatch.setattr(ranking, "MAX_CANDIDATES", 12)
    monkeypatch.setattr(ranking, "MAX_MEASURED", 40)
    (src, dst), vectors = np.random.default_rng(0).integers(30, size=(2, 99)), np.arange(30.0)
    section = plain(tmp_path, {"id": range(30)}, {"src": src, "dst": dst})

    def work(slices):
        graph = in_parts(slices)
        pairs = splitting.edge_pairs(graph, EDGE)
        links, _ = splitting.links_of(graph, splitting.survey_link(graph, EDGE, pairs), pairs)
        ranker, own = ranking.Ranker.of(graph, EDGE, pairs, 0), graph.ranges("node").own
        assert "among a sample of 12 of the 30 destinations" in ranker.notes[0]
        rows, values = ranker.choose(links, 99), np.float32(vectors[own, None])
        ranks = ranker.scores(rows, np.ones_like(values), values, 0)[: len(rows.others), 1]
        for start, end, rank in zip(*rows.links[:2], ranks, strict=True):
            rivals = set(ranker.candidates) - {start, *dst[src == start]}
            assert rank == 1 + sum(rival > end for rival in rivals)
        return np.column_stack([*rows.links[:2], ranker.candidates[rows.others], ranks])

    one, three = (np.concatenate(on_slices(ranks, section, work)) for ranks in (1, 3))
    assert one.tolist() == three.tolist()
    assert 25 < len(one) < 55
