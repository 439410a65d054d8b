"""GraphSAGE with the mean aggregator. A layer has weights of its own for each edge type."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from disttrain.job.graph import Relation
from disttrain.record import Record
from disttrain_worker.graph.gnn.learned import LearnedVectors
from disttrain_worker.graph.gnn.sampling import MessageBlock
from disttrain_worker.neural.mlp import embedding_width

Values = dict[str, Tensor]  # by node type
_FAR = 5.0  # the standard deviations that an infinite feature counts as


class Link(Record):
    """The edges that a network predicts."""

    relation: Relation
    symmetric: bool  # each has its reverse, so that the two are one link
    turned: bool  # the graph lacks their reverses, so the network sends messages against them too

    @property
    def turned_relation(self) -> Relation | None:
        return self.relation if self.turned else None


class SageShape(Record):
    node_type: str  # the labelled one, or that of the links' sources
    features: dict[str, int]  # for each node type; 0 if it has none
    relations: list[Relation]
    hops: int
    hidden: list[int]
    outputs: int
    link: Link | None = None
    categories: dict[str, dict[int, int]] = {}  # by node type: how many, at each such feature
    learned: dict[str, int] = {}  # for the types that have a vector for each node, its width

    def types(self, layer: int) -> list[str]:
        """The node types that have values after so many layers. Others cannot reach a target."""
        targets = self.link.relation[::2] if self.link else [self.node_type]
        return types_reaching(targets, self.relations, self.hops - layer)

    def counted(self, name: str) -> list[Relation]:
        """The edge types whose count at a node is one of its inputs.

        Only links need that. They depend on a node's degree, which a mean of neighbours hides.
        """
        return [relation for relation in self.relations if self.link and relation[2] == name]


def types_reaching(targets: Sequence[str], relations: Sequence[Relation], hops: int) -> list[str]:
    """Those node types, and all from which they can be reached in so many hops."""
    types = list(dict.fromkeys(targets))
    for _ in range(hops):
        types = list(dict.fromkeys(types + [start for start, _, end in relations if end in types]))
    return types


class Layer(nn.Module):
    """A node's own values, transformed, plus the transformed mean over each edge type."""

    def __init__(
        self, shape: SageShape, inputs: Mapping[str, int], targets: list[str], width: int
    ) -> None:
        super().__init__()
        self.targets, self.width, self.widest = targets, width, max(width, *inputs.values())
        self.relations = [relation for relation in shape.relations if relation[2] in targets]
        self.own = nn.ModuleDict({f"{name}:": nn.Linear(inputs[name], width) for name in targets})
        self.edges = nn.ModuleDict(
            {":".join(key): _Mean(inputs[key[0]], width) for key in self.relations}
        )

    def forward(self, values: Values, block: MessageBlock) -> Values:
        sums = {name: self.of_own(name, values[name][:n]) for name, n in block.sizes.items()}
        for relation in self.relations:
            start, _, end = relation
            edges = block.edge_index[relation]
            sums[end] += self.of_edges(relation, values[start], edges, block.sizes[end])
        return sums

    def of_own(self, name: str, values: Tensor) -> Tensor:
        transformed: Tensor = self.own[f"{name}:"](values)
        return transformed

    def of_edges(self, relation: Relation, sources: Tensor, edges: Tensor, targets: int) -> Tensor:
        """`edges` are sorted by their targets."""
        means: Tensor = self.edges[":".join(relation)](sources, edges, targets)
        return means


class _Mean(nn.Module):
    """PyG's `SAGEConv` without its root weight, and with no copy of a row for each edge."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.lin_l = nn.Linear(inputs, outputs, bias=False)

    def forward(self, sources: Tensor, edges: Tensor, targets: int) -> Tensor:
        counts = torch.bincount(edges[1], minlength=targets)
        means = functional.embedding_bag(edges[0], sources, counts.cumsum(0) - counts, mode="mean")
        transformed: Tensor = self.lin_l(means)
        return transformed


class Scale(nn.Module):
    """Shifts and stretches each feature. A missing one becomes 0, and an infinite one extreme."""

    centre: Tensor
    factor: Tensor

    def __init__(self, centre: Tensor, factor: Tensor) -> None:
        super().__init__()
        self.register_buffer("centre", centre)
        self.register_buffer("factor", factor)

    def forward(self, features: Tensor) -> Tensor:
        return (features.float() - self.centre).mul_(self.factor).nan_to_num_(0, _FAR, -_FAR)


class _Categories(nn.Module):
    """An embedding for each category of some features. A missing or unseen one gets zeros."""

    def __init__(self, sizes: Mapping[int, int]) -> None:
        super().__init__()
        self._places, width = list(sizes), embedding_width(list(sizes.values()))
        self.width = width * len(sizes)
        self.tables = nn.ModuleList(nn.Embedding(n + 1, width, 0) for n in sizes.values())
        for weight in self.parameters():
            weight.detach().mul_(0.1)  # a rare category then says next to nothing

    def forward(self, features: Tensor) -> Tensor:
        codes = (features[:, self._places] + 1).nan_to_num_(0).long()
        return torch.cat([table(own) for table, own in zip(self.tables, codes.T, strict=True)], 1)


class GraphSage(nn.Module):
    def __init__(
        self, shape: SageShape, scales: Mapping[str, Scale], learned: Mapping[str, LearnedVectors]
    ) -> None:
        super().__init__()
        self.shape, self.vectors = shape, dict(learned)
        self.scales = nn.ModuleDict({f"{name}:": scale for name, scale in scales.items()})
        self.learned = nn.ModuleDict({f"{name}:": vectors for name, vectors in learned.items()})
        self.categories, inputs = nn.ModuleDict(), {}
        for name in shape.types(0):
            width = shape.features[name] + shape.learned.get(name, 0) + len(shape.counted(name))
            if name in shape.categories:
                self.categories[f"{name}:"] = embedded = _Categories(shape.categories[name])
                width += embedded.width
            inputs[name] = width or 1
        self.stack: list[Layer] = []
        for number, width in enumerate([*shape.hidden, shape.outputs][: shape.hops]):
            self.stack.append(Layer(shape, inputs, shape.types(number + 1), width))
            inputs = dict.fromkeys(self.stack[-1].targets, width)
        self.layers = nn.ModuleList(self.stack)
        headed = len(shape.hidden) == shape.hops
        self.head = nn.Linear(shape.hidden[-1], shape.outputs) if headed else nn.Identity()
        if shape.link:  # a link's logit is this plus the dot product of its ends' outputs
            self.offset = nn.Parameter(torch.zeros(()))

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def forward(
        self,
        features: Values,
        extras: Values,
        blocks: Sequence[MessageBlock],
        dropout: Sequence[Values] = (),
    ) -> Values:
        """The outputs of the target types.

        `extras` has, for every input node, any learned vector and then any counts of edges.
        `dropout` has factors for the features, and then for the outputs of each hidden layer.
        """
        factors: list[Values] = [*dropout, *[{}] * (len(blocks) + 1)]
        values = {
            name: self.inputs(name, features.get(name), own, factors[0].get(name))
            for name, own in extras.items()
        }
        for number, (layer, block) in enumerate(zip(self.stack, blocks, strict=True)):
            sums = layer(values, block)
            for name, kept in factors[number + 1].items():
                sums[name] *= kept  # the same as after the ReLU, where it would need a copy
            values = {name: self.activated(number, own) for name, own in sums.items()}
        return {name: self.head(own) for name, own in values.items()}

    def inputs(
        self, name: str, features: Tensor | None, extras: Tensor, dropout: Tensor | None = None
    ) -> Tensor:
        """What the first layer gets. A node of which nothing is known gets a constant 1."""
        parts = [extras] if extras.shape[1] else []
        if features is not None:
            scaled = self.scales[f"{name}:"](features)
            parts.append(scaled if dropout is None else scaled * dropout)
        if name in self.shape.categories:
            parts.append(self.categories[f"{name}:"](features))
        if not parts:
            return extras.new_ones((len(extras), 1))
        return torch.cat(parts, 1) if parts[1:] else parts[0]

    def activated(self, number: int, sums: Tensor) -> Tensor:
        """The outputs of that layer, in place."""
        return sums.relu_() if number < len(self.shape.hidden) else sums
