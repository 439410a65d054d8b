"""An epoch's steps over the training links. In a step, no edge joins the ends of its own links."""

from collections.abc import Iterator

from disttrain_worker.graph.gnn.links.ranking import Links
from disttrain_worker.graph.gnn.links.splitting import joins_same_types, pair_draws
from disttrain_worker.graph.gnn.network import Link
from disttrain_worker.graph.gnn.sampling import Neighbours, split_into_steps


class LinkSteps:
    """All ranks make it together.

    A link's step follows from the ids of its two nodes. Each rank works out the same step for every
    edge that it holds between them, and so hides that edge without hearing from the link's rank.
    """

    def __init__(self, neighbours: Neighbours, link: Link, links: Links) -> None:
        self._neighbours, self._links, graph = neighbours, links, neighbours.graph
        self._draws = {
            key: pair_draws(
                graph, link, key, edges.sources, edges.targets() + graph.ranges(key[2]).first
            )
            for key, edges in neighbours.incoming.items()
            if joins_same_types(key, link.relation)
        }

    def of_epoch(
        self, count: int, seed: int, epoch: int, first_step: int
    ) -> Iterator[tuple[Links, Neighbours, int]]:
        """For each step: this rank's links, the edges that may carry messages, and a seed."""
        steps = split_into_steps(self._links.draws, count, seed, epoch)
        edges = {key: split_into_steps(own, count, seed, epoch) for key, own in self._draws.items()}
        for step in range(first_step, count):
            chosen, own_seed = steps[step]
            others = self._neighbours.without({key: own[step][0] for key, own in edges.items()})
            yield self._links.where(chosen), others, own_seed
