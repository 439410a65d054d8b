"""What a GraphSAGE model's file holds, and how a graph is made to fit the model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

from disttrain.errors import DataError
from disttrain.job.metric_names import Problem
from disttrain.record import Record
from disttrain_worker.features.labels import Classes, Target
from disttrain_worker.graph.gnn.learned import LearnedVectors
from disttrain_worker.graph.gnn.network import GraphSage, SageShape, Scale
from disttrain_worker.graph.gnn.preparation import Rescalings, rescale
from disttrain_worker.graph.gnn.sampling import reverse_of
from disttrain_worker.graph.layout import NodeEncoding
from disttrain_worker.graph.loading.encoding import Known, recode
from disttrain_worker.graph.partitioned_graph import PartitionedGraph
from disttrain_worker.neural.model_file import Header
from disttrain_worker.training.scorer import Scores

LINK_TARGET = Target(problem=Problem.LINK, classes=[False, True])


class LabelScale(Record):
    """A regression learns the label less its `origin` and its mean, in standard deviations."""

    origin: float | None = None
    centre: float
    spread: float


class SageHeader(Header):
    graph_sage: SageShape
    classes: Classes | None = None
    label_scale: LabelScale | None = None
    threshold: float | None = None
    rescalings: Rescalings | None = None
    encodings: dict[str, NodeEncoding] = {}
    text_ids: list[str] = []  # the node types whose ids are text

    @property
    def target(self) -> Target:
        if self.label_scale:
            return Target(problem=Problem.REGRESSION, origin=self.label_scale.origin)
        target = LINK_TARGET if self.graph_sage.link else target_of(self.classes or [])
        return target.model_copy(update={"threshold": self.threshold})


@dataclass(frozen=True)
class SageModel:
    header: SageHeader
    weights: Mapping[str, Tensor]

    @classmethod
    def of(cls, header: Mapping[str, Any], weights: Mapping[str, Tensor]) -> Self:
        return cls(SageHeader.model_validate(header), weights)

    def network(self) -> GraphSage:
        """A new one at each call."""
        shape, weights = self.header.graph_sage, self.weights
        scales = {name: Scale(*torch.empty(2, n)) for name, n in shape.features.items() if n}
        learned = {
            name: LearnedVectors(
                *(torch.empty_like(weights[f"learned.{name}:.{key}"]) for key in ("values", "ids"))
            )
            for name in shape.learned
        }
        with torch.random.fork_rng([]):  # loading a model must not disturb its user's draws
            network = GraphSage(shape, scales, learned)
        network.load_state_dict(weights)
        return network

    def known(
        self, allow_unseen: Sequence[str], advice: str, time_zone: str | None = None
    ) -> Known:
        """How to read a graph's tables for it. `advice` says where `allow_unseen` is set."""
        header, rescaled = self.header, [*(self.header.rescalings or ())]
        return Known(header.encodings, rescaled, header.text_ids, allow_unseen, advice, time_zone)

    def adapt(self, graph: PartitionedGraph) -> None:
        """Give the features the form that they had in training. Nodes and edges may be others."""
        _check_types(self.header.graph_sage, graph)
        own = graph.layout.encodings
        for name, wanted in self.header.encodings.items():
            recode(name, graph.nodes[name]["features"], own.get(name), wanted)
        for name in (n for n in own if own[n].placed and n not in self.header.encodings):
            raise DataError(f"it knows no categories or dates among the {name!r} nodes' features")
        rescale(graph, self.header.rescalings or {})


def target_of(classes: Classes) -> Target:
    problem = Problem.BINARY if len(classes) == 2 else Problem.MULTICLASS
    return Target(problem=problem, classes=classes)


def node_answers(outputs: Tensor, scale: LabelScale | None) -> Scores:
    """A column for each class, even of two; or else the value, as `Target.learnt`."""
    answers = outputs[:, 0] * scale.spread + scale.centre if scale else outputs.softmax(1)
    return answers.cpu().numpy()


def as_scores(answers: Scores) -> Scores:
    """As metrics take them: of two classes, only the second."""
    return answers[:, 1].copy() if answers.shape[1:] == (2,) else answers


def _check_types(shape: SageShape, graph: PartitionedGraph) -> None:
    added = [reverse_of(shape.link.relation)] if shape.link and shape.link.turned else []
    relations = {":".join(relation) for relation in shape.relations if relation not in added}
    for kind, before, now in (
        ("node", {*shape.features}, {*graph.nodes}),
        ("edge", relations, {*map(":".join, graph.edges)}),
    ):
        if lacking := sorted(before - now):
            raise DataError(f"it needs the {kind} types {lacking}, which the graph lacks")
        if new := sorted(now - before):
            raise DataError(f"it does not know the {kind} types {new}")
    for name, columns in graph.nodes.items():
        width = columns["features"].shape[1] if "features" in columns else 0
        if width != shape.features[name]:
            raise DataError(
                f"it takes {shape.features[name]} features of the {name!r} nodes, which now have"
                f" {width}"
            )
