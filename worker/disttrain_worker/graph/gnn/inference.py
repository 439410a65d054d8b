"""A network on the whole graph, with all neighbours, a layer at a time. Nothing is sampled."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from disttrain_worker.graph.gnn.network import GraphSage, SageShape
from disttrain_worker.graph.gnn.sampling import Neighbours
from disttrain_worker.graph.sharding.routes import RowRequest
from disttrain_worker.graph.sharding.sorting import Ints, distinct, firsts
from disttrain_worker.sources.batches import release_freed_memory

PIECE_VALUES = 1 << 20  # that the nodes or edges of one piece carry between them

_Inputs = Callable[[str, Ints], Tensor]  # of a layer, for some of this rank's nodes of a type


@dataclass(frozen=True)
class Inferred:
    """By node type, a row for each of this rank's nodes."""

    outputs: dict[str, Ints]  # of the target types
    # What the ends of links are compared by. For other types, their last hidden layer.
    embeddings: dict[str, Ints]


def edge_counts(shape: SageShape, neighbours: Neighbours, name: str, nodes: Ints) -> Ints:
    """For some of this rank's nodes, a column for each edge type that the network counts."""
    counts = np.empty((len(nodes), len(shape.counted(name))), np.float32)
    for column, relation in zip(counts.T, shape.counted(name), strict=True):
        column[:] = neighbours.incoming[relation].spans(nodes)[1]
    return np.log1p(counts)


@torch.no_grad()
def infer(network: GraphSage, neighbours: Neighbours, places: Mapping[str, Ints]) -> Inferred:
    """`places` are those of this rank's nodes among any learned vectors. All ranks call this."""
    shape, graph, device = network.shape, neighbours.graph, network.device
    values: dict[str, Ints] = {}
    embeddings: dict[str, Ints] = {}
    release_freed_memory()

    def first(name: str, nodes: Ints) -> Tensor:
        extras = torch.from_numpy(edge_counts(shape, neighbours, name, nodes)).to(device)
        if name in network.vectors:
            extras = torch.cat([network.vectors[name].at(places[name][nodes]), extras], 1)
        if not shape.features[name]:
            return network.inputs(name, None, extras)
        features = torch.from_numpy(graph.nodes[name]["features"][nodes])
        return network.inputs(name, features.to(device), extras)

    def later(name: str, nodes: Ints) -> Tensor:
        return torch.from_numpy(values[name].take(nodes, axis=0)).to(device)

    for number, layer in enumerate(network.stack):
        inputs = later if number else first
        values = {to: _layer(network, number, to, inputs, neighbours) for to in layer.targets}
        embeddings |= values if number < len(shape.hidden) else {}
    outputs = {name: _headed(network, rows) for name, rows in values.items()}
    return Inferred(outputs, embeddings | (outputs if shape.link else {}))


def _headed(network: GraphSage, rows: Ints) -> Ints:
    """The last layer's values after the network's head, if it has one."""
    if isinstance(network.head, torch.nn.Identity):
        return rows
    outputs = np.empty((len(rows), network.shape.outputs), np.float32)
    for nodes in _pieces(len(rows), PIECE_VALUES // rows.shape[1] + 1):
        values = torch.from_numpy(rows[nodes]).to(network.device)
        outputs[nodes] = network.head(values).cpu().numpy()
    return outputs


def _layer(
    network: GraphSage, number: int, name: str, inputs: _Inputs, neighbours: Neighbours
) -> Ints:
    """What that layer makes for this rank's nodes of one type.

    The edges are taken in pieces that may cut through a node's, so a hub needs no more memory than
    any other node: the mean of its neighbours is the weighted sum of the pieces' means.
    """
    graph, layer, device = neighbours.graph, network.stack[number], network.device
    piece, count = PIECE_VALUES // layer.widest + 1, graph.ranges(name).count
    sums = torch.empty(count, layer.width)
    for nodes in _pieces(count, piece):
        sums[nodes] = layer.of_own(name, inputs(name, nodes)).cpu()
    for relation in (relation for relation in layer.relations if relation[2] == name):
        incoming, owners = neighbours.incoming[relation], graph.ranges(relation[0])
        starts, sources = incoming.starts, incoming.sources
        # A rank that has run out of edges goes on answering the others.
        for at in range(0, max(graph.gang.allgather(len(sources))), piece):
            wanted, index = distinct(sources[at : at + piece], owners.total)
            request = RowRequest(owners, wanted)
            rows = request.route.reply(inputs(relation[0], request.asked).cpu().numpy())
            ends = np.searchsorted(starts, at + np.arange(len(index)), side="right") - 1
            first = firsts(ends)
            targets, places = ends[first], np.cumsum(first) - 1
            edges = torch.from_numpy(np.stack([index, places])).to(device)
            means = layer.of_edges(relation, torch.from_numpy(rows).to(device), edges, len(targets))
            weights = np.bincount(places) / (starts[targets + 1] - starts[targets])
            shares = means.cpu() * torch.from_numpy(weights).float()[:, None]
            sums.index_add_(0, torch.from_numpy(targets), shares)
    return network.activated(number, sums).numpy()


def _pieces(count: int, size: int) -> list[Ints]:
    return [np.arange(at, min(at + size, count)) for at in range(0, count, size)]
