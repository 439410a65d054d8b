"""What GraphSAGE does alike for nodes and for links.

Batches, samples and dropout follow from the seed and the nodes' rows, never from their ranks.
"""

import logging
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor, nn

from disttrain.job.gnn import GnnTask
from disttrain.job.tune import NumberRange, Space
from disttrain.reports import Progress
from disttrain_worker.features.draws import stream_seed, uniform
from disttrain_worker.features.encoding import Feature
from disttrain_worker.features.signature import Signature
from disttrain_worker.features.values import is_text
from disttrain_worker.graph.gnn import inheritance
from disttrain_worker.graph.gnn.answers import deliver_embeddings
from disttrain_worker.graph.gnn.in_process import GraphModel
from disttrain_worker.graph.gnn.inference import Inferred, edge_counts, infer
from disttrain_worker.graph.gnn.learned import LearnedVectors, VectorOptimizer
from disttrain_worker.graph.gnn.model import LabelScale, SageHeader, SageModel
from disttrain_worker.graph.gnn.network import GraphSage, Link, SageShape, Values
from disttrain_worker.graph.gnn.preparation import (
    PreparedGraph,
    Rescalings,
    category_counts,
    rescale,
    survey_graph_rescalings,
    survey_scale,
)
from disttrain_worker.graph.gnn.sampling import Hop, Neighbours, Nodes, Sampler
from disttrain_worker.graph.partitioned_graph import PartitionedGraph
from disttrain_worker.graph.sharding.routes import RowRequest
from disttrain_worker.graph.sharding.sorting import Ints, distinct
from disttrain_worker.graph.source import open_graph
from disttrain_worker.neural import process_group
from disttrain_worker.neural.learner import Dropout, NetworkLearner
from disttrain_worker.neural.model_file import export_network, read_model_file
from disttrain_worker.prediction.parent import open_parent
from disttrain_worker.runtime.checkpoints import State
from disttrain_worker.runtime.context import Runtime
from disttrain_worker.sources.batches import release_freed_memory
from disttrain_worker.training.learner import Export, Schedule
from disttrain_worker.training.parent import Parent
from disttrain_worker.training.scorer import Scorer, Scores

log = logging.getLogger(__name__)

Data = TypeVar("Data", bound=PreparedGraph)

_KIND = "GraphSAGE"
_WIDE = 256  # a type with so many features gets dropout on them too
_DROPPED_VECTORS = 0.2  # the share of nodes that a step treats as new
_SPACE: Space = {
    "dropout": NumberRange(min=0, max=0.8),
    "hidden": [[32], [64], [128], [256]],
    "learningRate": NumberRange(min=1e-3, max=0.05, log=True),
    "weightDecay": NumberRange(min=1e-6, max=0.01, log=True),
}


def read_graph(runtime: Runtime) -> tuple[PartitionedGraph, Rescalings, Parent | None]:
    """With features in the form that the network takes: a parent's, if the job has one."""
    spec, parent = runtime.spec, open_parent(runtime, _KIND)
    assert spec.gnn and spec.graph
    if parent is None:
        graph = open_graph(runtime)
        rescale(graph, rescalings := survey_graph_rescalings(graph))
        return graph, rescalings, None
    model = inherited(parent)
    with parent.fitting():
        inheritance.check_task(model.header.graph_sage, spec.gnn)
        inheritance.check_columns(parent.setting("graph"), spec.graph)
    # A column that has changed its meaning is not refused, as training can learn the new one.
    columns = [name for each in model.header.encodings.values() for name in each.columns]
    graph = open_graph(runtime, model.known(columns, ""))
    with parent.fitting():
        model.adapt(graph)
    return graph, model.header.rescalings or {}, parent


def inherited(parent: Parent) -> SageModel:
    return SageModel.of(*read_model_file(parent.content, parent.location))


class SageLearner(NetworkLearner, Generic[Data]):
    """A subclass's `__init__` ends with `build`."""

    space = _SPACE
    hidden_dropout_share: ClassVar[float] = 1  # of `dropout`, which wide features get in full
    label_scale: LabelScale | None = None

    def __init__(self, runtime: Runtime, data: Data, link: Link | None = None) -> None:
        super().__init__(runtime, data)
        assert runtime.spec.gnn
        self.task: GnnTask = runtime.spec.gnn
        self.data, self._link = data, link
        neighbours = Neighbours.of(data.graph, link.turned_relation if link else None)
        device = process_group.join(runtime)
        self.sampler = Sampler(neighbours, device, self.task.cache_fraction, runtime.memory)

    def build(self, node_type: str, outputs: int, batch_size: int, schedule: Schedule) -> None:
        task, seed, device = self.task, self.runtime.spec.seed, self.sampler.device
        torch.manual_seed(seed)
        self.sage = (self._continued() or self._new(node_type, outputs)).to(device)
        shape, self.schedule = self.sage.shape, schedule
        widest = max(*shape.hidden, *shape.features.values())
        rates = task.dropout, task.dropout * self.hidden_dropout_share
        self._dropouts = [Dropout(rate, widest, seed, device) for rate in rates]
        self._params = task.to_dict() | {"batchSize": batch_size, "seed": seed}
        self._params |= {"hidden": shape.hidden} if self.data.parent else {}
        self._vector_optimizers = {
            name: VectorOptimizer(vectors, self.runtime.gang)
            for name, vectors in self.sage.vectors.items()
        }
        optimizer = torch.optim.Adam(
            self.sage.parameters(), weight_decay=task.weight_decay, fused=True
        )
        optimizer.register_step_pre_hook(self._step_vectors)
        self.set_up(self.sage, optimizer, task.learning_rate)

    def _new(self, node_type: str, outputs: int) -> GraphSage:
        data, graph = self.data, self.data.graph
        widths = {n: graph.nodes[n]["features"].shape[1] for n in self.sampler.cache.types}
        shape = SageShape(
            node_type=node_type,
            features=dict.fromkeys(graph.nodes, 0) | widths,
            relations=[*self.sampler.neighbours.incoming],
            hops=len(self.task.fanout),
            hidden=self.task.widths,
            outputs=outputs,
            link=self._link,
            categories={n: found for n in widths if (found := category_counts(graph, n))},
        )
        learned = {name: data.learned[name] for name in shape.types(0) if name in data.learned}
        scales = {name: survey_scale(graph, name, data.rescalings.get(name, ())) for name in widths}
        vectors = {name: LearnedVectors.drawn(graph, name, n) for name, n in learned.items()}
        return GraphSage(shape.model_copy(update={"learned": learned}), scales, vectors)

    def _continued(self) -> GraphSage | None:
        if not (parent := self.data.parent):
            return None
        network = inherited(parent).network()
        with parent.fitting():
            inheritance.check_room(network.shape, self.data.graph)
        for name, vectors in network.vectors.items():
            vectors.move_to(self.data.graph, name)
        return network

    def outputs(
        self,
        nodes: Nodes,
        seed: int,
        model: nn.Module | None = None,
        neighbours: Neighbours | None = None,
    ) -> Values:
        """For any nodes, from sampled neighbours. With a `model`, as a step of training does."""
        shape, neighbours = self.sage.shape, neighbours or self.sampler.neighbours
        batch = self.sampler.sample(nodes, self.task.fanout, seed, neighbours)
        outermost, rows, extras = batch.hops[0], {}, {}
        for name in outermost.sources:
            rows[name], counts = self._describe(name, outermost, neighbours)
            parts = [torch.from_numpy(counts).to(self.sampler.device)]
            if name in shape.learned:
                parts.insert(0, self._vectors(name, rows[name], seed, model is not None))
            extras[name] = torch.cat(parts, 1)
        if model is None:
            return self.sage.forward(batch.x, extras, batch.blocks)
        found: Values = model(batch.x, extras, batch.blocks, self._stages(batch.hops, rows, seed))
        return found

    def _describe(self, name: str, hop: Hop, neighbours: Neighbours) -> tuple[Ints, Ints]:
        """The rows of the hop's first sources, as many as are needed; and all their edge counts."""
        shape, graph, nodes = self.sage.shape, self.data.graph, hop.sources[name]
        if not shape.counted(name):
            needs_all = name in shape.learned or shape.features[name] >= _WIDE
            first = nodes if needs_all else hop.targets.get(name, nodes[:0])
            return graph.get(name, "row", first), np.empty((len(nodes), 0), np.float32)
        wanted, index = distinct(nodes, graph.ranges(name).total)
        request = RowRequest(graph.ranges(name), wanted)
        counts = request.route.reply(edge_counts(shape, neighbours, name, request.asked))
        return request.pull(graph.nodes[name]["row"])[index], counts[index]

    def _vectors(self, name: str, rows: Ints, seed: int, is_training: bool) -> Tensor:
        """Training drops whole vectors, and so teaches the network to do without a node's own."""
        if not is_training:
            return self.sage.vectors[name].at(rows)
        stream = [*self.sage.vectors].index(name)
        kept = uniform(rows, stream_seed(seed, -1), stream) >= _DROPPED_VECTORS
        vectors = self._vector_optimizers[name].borrow(rows)
        return vectors * torch.from_numpy(kept).to(vectors.device)[:, None]

    def _step_vectors(self, optimizer: torch.optim.Optimizer, *_: object) -> None:
        """Nothing changes until all exchanges are over, so a lost peer leaves a whole state."""
        gradients = [(each, each.gather()) for each in self._vector_optimizers.values()]
        for each, found in gradients:
            each.step(*found, optimizer.param_groups[0]["lr"])

    def _stages(self, hops: list[Hop], rows: Mapping[str, Ints], seed: int) -> list[Values]:
        """The dropout factors for the features, and then for the outputs of each hidden layer."""
        if not self.task.dropout:
            return []

        def factors(nodes: Nodes, widths: Mapping[str, int], stage: int) -> Values:
            found, own_seed = {}, stream_seed(seed, len(hops) + stage)
            dropout = self._dropouts[stage > 0]
            for stream, (name, positions) in enumerate(nodes.items()):
                windows = dropout.windows(rows[name][: len(positions)], own_seed, stream)
                found[name] = dropout.factors(windows, widths[name])
            return found

        features = self.sage.shape.features
        wide = {name: at for name, at in hops[0].sources.items() if features[name] >= _WIDE}
        stages = [factors(wide, features, 0)]
        for hop, width in zip(hops, self.sage.shape.hidden, strict=False):
            stages.append(factors(hop.targets, dict.fromkeys(hop.targets, width), len(stages)))
        return stages

    def infer(self) -> Inferred:
        """From all the neighbours of all nodes."""
        rows = {name: self.data.graph.nodes[name]["row"] for name in self.sage.vectors}
        return infer(self.sage, self.sampler.neighbours, rows)

    @abstractmethod
    def scores_from(self, inferred: Inferred, table: str) -> Scores: ...

    def final_scores(self, tables: Sequence[str]) -> dict[str, Scores]:
        cache = self.sampler.cache
        hits, misses = self.runtime.gang.sum(np.array([cache.hits, cache.misses])).tolist()
        self._cache_use = {"hits": hits, "misses": misses}
        self.runtime.watchdog.report(Progress(stage="predicting"))
        self.inferred = self.infer()
        if not self.task.embeddings:
            self.inferred.embeddings.clear()  # which makes room for the metrics
        release_freed_memory()
        self.scores = {table: self.scores_from(self.inferred, table) for table in tables}
        return self.scores

    def state(self) -> State:
        sums = enumerate(self._vector_optimizers.values())
        return super().state() | {f"squares-{number}": each.squares.copy() for number, each in sums}

    def restore(self, state: State) -> None:
        super().restore(state)
        for number, each in enumerate(self._vector_optimizers.values()):
            each.squares[:] = state[f"squares-{number}"]

    def deliver_predictions(self, data: Data) -> None:
        if self.task.embeddings:
            deliver_embeddings(self.runtime.upload, data.graph, self.inferred.embeddings)

    @abstractmethod
    def facts(self) -> dict[str, Any]:
        """What the manifest says of the task."""

    def export(self, data: Data) -> Export:
        shape, parent = self.sage.shape, data.parent
        header = SageHeader(
            learner=self.runtime.spec.learner,
            graph_sage=shape,
            classes=data.target.classes,
            label_scale=self.label_scale,
            threshold=data.target.threshold,
            rescalings=data.rescalings or None,
            encodings=(inherited(parent).header if parent else data.graph.layout).encodings,
            text_ids=[name for name, own in data.graph.nodes.items() if is_text(own["id"].type)],
        )
        learned = {name: len(vectors.values) for name, vectors in self.sage.vectors.items()}
        return export_network(
            self.sage,
            header,
            **self.facts(),
            features=shape.features,
            learnedVectors=learned,
            classes=data.target.classes,
            params=self._params,
            cache=self._cache_use,
        )

    @classmethod
    def load(cls, header: Mapping[str, Any], weights: Mapping[str, Tensor]) -> Scorer:
        """To the signature, each node type's features are one column of lists."""
        model = SageModel.of(header, weights)
        widths = {name: width for name, width in model.header.graph_sage.features.items() if width}
        features = [Feature(column=name, kind="list", width=n) for name, n in widths.items()]
        signature = Signature.of(features, model.header.target, pa.schema([]))
        return Scorer(
            _KIND, signature, lambda: model.network().eval(), None, graph_model=GraphModel(model)
        )
