"""Makes a graph's nodes ready to learn from, for any task: their features' scales, or vectors.

All ranks call these functions together.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from disttrain.job.graph import Relation
from disttrain_worker.features.exact import Exact, from_numpy
from disttrain_worker.features.rescaling import Rescaling, survey_rescalings
from disttrain_worker.graph.gnn.learned import MAX_VALUES
from disttrain_worker.graph.gnn.network import Scale, types_reaching
from disttrain_worker.graph.gnn.sampling import reverse_of
from disttrain_worker.graph.partitioned_graph import PartitionedGraph
from disttrain_worker.training.prepare import Prepared

Rescalings = dict[str, dict[int, Rescaling]]  # by node type, then by feature
_SURVEYED_VALUES = 1 << 20  # at a time


@dataclass(frozen=True, kw_only=True)
class PreparedGraph(Prepared):
    graph: PartitionedGraph  # with the edges that may carry messages
    seed: int
    rescalings: Rescalings
    learned: dict[str, int]  # the types that may have a vector for each node, and its width


def survey_graph_rescalings(graph: PartitionedGraph) -> Rescalings:
    """For the features whose values a network's float32 would merge."""
    return {name: found for name in graph.nodes if (found := _rescalings(graph, name))}


def rescaling_marks(rescalings: Rescalings) -> list[str]:
    return [each.to_json() for found in rescalings.values() for each in found.values()]


def rescale(graph: PartitionedGraph, rescalings: Rescalings) -> None:
    for name, found in rescalings.items():
        features = graph.nodes[name]["features"]
        graph.nodes[name]["features"] = rescaled = features.astype(np.float32)
        for place, rescaling in found.items():
            rescaled[:, place] = rescaling.apply(from_numpy(features[:, place]))


def learned_types(graph: PartitionedGraph, width: int) -> tuple[dict[str, int], list[str]]:
    """The types without features whose vectors fit, the smallest first; and notes on the others."""
    counts = {
        n: graph.ranges(n).total for n, nodes in graph.nodes.items() if "features" not in nodes
    }
    learned, notes, room = {}, [], MAX_VALUES
    for name in sorted(filter(counts.__getitem__, counts), key=counts.__getitem__) if width else ():
        if counts[name] * width <= room:
            learned[name], room = width, room - counts[name] * width
        else:
            notes.append(
                f"The {counts[name]:,} {name!r} nodes have no features, and are too many for a"
                f" learned vector each: all vectors hold {MAX_VALUES:,} values at most. Only their"
                " edges tell them apart. A lower gnn.learnedWidth may fit."
            )
    return learned, notes


def notes_on_unused(relations: Sequence[Relation], targets: Sequence[str], hops: int) -> list[str]:
    """On the edge tables whose messages reach no node of the `targets` types."""
    listening = types_reaching(targets, relations, hops - 1)
    used = {key for key in relations if key[2] in listening}
    reverses = {*map(reverse_of, relations)}
    unused = [key[1] for key in relations if not ({key, reverse_of(key)} & used or key in reverses)]
    if not unused:
        return []
    return [
        f"The model does not use the edges {unused}: messages follow an edge's direction, and"
        f" theirs reach no predicted node in {hops} hops. To use them, set undirected or add a hop"
        " to gnn.fanout."
    ]


def category_counts(graph: PartitionedGraph, name: str) -> dict[int, int]:
    """For each feature of that type that is a category's code, the number of categories."""
    placed = encoding.placed if (encoding := graph.layout.encodings.get(name)) else {}
    return {at: len(f.categories or []) for at, f in placed.items() if f.kind == "category"}


def _rescalings(graph: PartitionedGraph, name: str) -> dict[int, Rescaling]:
    features = graph.nodes[name].get("features")
    if features is None or np.can_cast(features.dtype, np.float32):
        return {}

    def columns() -> Iterator[tuple[int, Exact]]:
        for piece in np.array_split(features, features.size // _SURVEYED_VALUES + 1):
            yield from enumerate(map(from_numpy, piece.T))

    return survey_rescalings(columns, graph.gang)


def survey_scale(graph: PartitionedGraph, name: str, rescaled: Iterable[int]) -> Scale:
    """Features within -1 and 1, such as words or embeddings, are best left alone.

    The others are standardised, and so are the `rescaled` ones, which may be tiny.
    """
    gang, features = graph.gang, graph.nodes[name]["features"]
    pieces = np.array_split(features, features.size // _SURVEYED_VALUES + 1)

    def finite() -> Iterator[Exact]:
        return (np.where(np.isinf(piece), np.nan, piece.astype(float)) for piece in pieces)

    sums, largest = np.zeros((2, features.shape[1])), np.zeros(features.shape[1])
    for piece in finite():
        sums += np.isfinite(piece).sum(axis=0), np.nansum(piece, axis=0)
        largest = np.fmax(largest, np.fmax.reduce(np.abs(piece), axis=0, initial=0))
    present, total = gang.sum(sums)
    # Rounded, or its last digits would depend on how the nodes are shared out.
    centre = (total / np.maximum(present, 1)).astype(np.float32)
    squares = sum(np.nansum(np.square(piece - centre), axis=0) for piece in finite())
    spread = np.sqrt(gang.sum(np.asarray(squares)) / np.maximum(present, 1))
    wide = gang.max(largest) > 1
    wide[list(rescaled)] = True
    factor = np.divide(1, spread, out=np.ones_like(spread), where=wide & (spread > 1e-30))
    factor[list(category_counts(graph, name))] = 0  # their embeddings stand for them
    return Scale(torch.from_numpy(centre * wide), torch.from_numpy(factor).float())
