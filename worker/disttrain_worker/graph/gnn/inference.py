"""Scores of all nodes from all their neighbours, a layer at a time, so that nothing is sampled."""

from collections.abc import Iterator

import numpy as np
import torch

from disttrain_worker.graph.gnn.neighbours import ALL, Hop, Neighbours
from disttrain_worker.graph.gnn.network import GraphSage, Values
from disttrain_worker.graph.gnn.sampler import Sampler
from disttrain_worker.graph.sharding.sorting import Ints, stretches

_VALUES = 1 << 23  # that the edges of one piece carry between them


@torch.no_grad()
def probabilities(network: GraphSage, sampler: Sampler) -> Ints:
    """Collective. A column for each class, for this rank's nodes of the network's type."""
    holding = sampler.neighbours.holding
    earlier: dict[str, Ints] = {}

    def through(number: int, hop: Hop) -> Values:
        if number == 0:
            batch = sampler.batch([hop])
            return network.through(0, network.inputs(batch.x, batch.blocks[0]), batch.blocks[0])
        values = {
            name: torch.from_numpy(holding.ranges(name).get(earlier[name], at)).to(sampler.device)
            for name, at in hop.sources.items()
        }
        return network.through(number, values, sampler.block(hop))

    for number, layer in enumerate(network.stack):
        finish = network.head if layer is network.stack[-1] else torch.nn.Identity()
        edges = _VALUES // layer.input_width + 1
        earlier = {
            name: np.concatenate(
                [
                    finish(through(number, hop)[name]).cpu().numpy()
                    for hop in _pieces(sampler.neighbours, name, edges)
                ]
            )
            for name in layer.targets
        }
    return torch.from_numpy(earlier[network.shape.node_type]).softmax(1).numpy()


def _pieces(neighbours: Neighbours, name: str, edges: int) -> Iterator[Hop]:
    """This rank's nodes in order, in as many pieces as every other rank's."""
    nodes = neighbours.holding.ranges(name)
    sizes = np.ones(nodes.count, np.int64)
    for relation, incoming in neighbours.incoming.items():
        if relation[2] == name:
            sizes += np.diff(incoming.starts)
    spans, own = stretches(sizes, edges), nodes.own
    count = max(*nodes.exchange.gang.allgather(len(spans)), 1)
    for span in spans + [slice(0)] * (count - len(spans)):
        yield neighbours.hop({name: own[span]}, ALL, 0)
