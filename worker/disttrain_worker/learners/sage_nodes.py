"""GraphSAGE that predicts the label of one node type: a class, or a number."""

import logging
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from disttrain.errors import DataError
from disttrain_worker.collectives import fail_together
from disttrain_worker.features.inheritance import check_classes
from disttrain_worker.features.labels import read_labels
from disttrain_worker.graph.columns import SPLITS
from disttrain_worker.graph.gnn.answers import EMBEDDINGS, node_table
from disttrain_worker.graph.gnn.inference import Inferred
from disttrain_worker.graph.gnn.labels import (
    PreparedNodes,
    label_table,
    labelled_type,
    split_nodes,
    survey_target,
)
from disttrain_worker.graph.gnn.model import as_scores, node_answers
from disttrain_worker.graph.gnn.preparation import learned_types, notes_on_unused, rescaling_marks
from disttrain_worker.graph.gnn.sampling import Nodes, keep_only_ends, split_into_steps
from disttrain_worker.graph.sharding.sorting import Ints
from disttrain_worker.learners.graphsage import SageLearner, inherited, read_graph
from disttrain_worker.metrics import Labels
from disttrain_worker.neural.learner import default_batch_size
from disttrain_worker.neural.model_file import MODEL
from disttrain_worker.runtime.context import Runtime
from disttrain_worker.runtime.upload import PREDICTIONS, parts_in
from disttrain_worker.training.learner import Schedule
from disttrain_worker.training.scorer import Scores

log = logging.getLogger(__name__)

_VALIDATED_NODES = 1024  # by a rank at a time
# In the fingerprint of a job that has either. A checkpoint without it goes on as it began: with no
# learned vectors, and with classes for any label.
_MARK = "learned vectors or regression"


class NodeLearner(SageLearner[PreparedNodes]):
    files = (MODEL, parts_in(PREDICTIONS), EMBEDDINGS)

    @classmethod
    def prepare(cls, runtime: Runtime) -> PreparedNodes:
        task, gate, data = runtime.spec.gnn, runtime.spec.quality_gate, _prepared(runtime)
        assert task
        stops_early = task.early_stopping_epochs and not runtime.spec.tune
        if (stops_early or gate) and "validation" not in data.labels:
            asker = "qualityGate" if gate else "earlyStoppingEpochs"
            raise DataError(f"{asker} needs validation nodes, but the split has none")
        return data

    def __init__(self, runtime: Runtime, data: PreparedNodes) -> None:
        super().__init__(runtime, data)
        task, classes = self.task, data.target.classes or []
        if classes:
            metrics = ["accuracy", "logloss" if len(classes) == 2 else "mlogloss"]
            what = f"classification of the {data.node_type!r} nodes into {len(classes)} classes"
        else:
            metrics, what = ["rmse"], f"regression of the {data.node_type!r} nodes' label"
            parent = data.parent and inherited(data.parent)
            self.label_scale = parent.header.label_scale if parent else data.label_scale()
        log.info("Task: %s, on %s", what, self.sampler.device.type.upper())
        batch_size = task.batch_size or default_batch_size(data.rows["train"])
        # With validation nodes it keeps its best epoch, even if it is not to stop early.
        patience = task.early_stopping_epochs or task.epochs
        schedule = Schedule(
            task.epochs,
            metrics,
            patience if "validation" in data.labels else None,
            steps=-(-data.rows["train"] // batch_size),
            headline=metrics[:1],
        )
        self.build(data.node_type, len(classes) or 1, batch_size, schedule)

    def losses(self, model: nn.Module, epoch: int, first_step: int) -> Iterator[Tensor]:
        data, count, scale = self.data, self.schedule.steps, self.label_scale
        nodes, labels = data.members["train"], data.target.learnt(data.labels["train"].label)
        rows = data.graph.nodes[data.node_type]["row"][nodes]
        steps = split_into_steps(rows, count, data.seed, epoch)
        # Makes DDP's mean of the ranks' sums a mean over nodes, the same in every step.
        factor = self.runtime.gang.world_size * count / data.rows["train"]
        for chosen, seed in steps[first_step:]:
            outputs = self.outputs(self._positions(nodes[chosen]), seed, model)[data.node_type]
            label = torch.from_numpy(labels[chosen]).to(outputs.device)
            if scale:
                errors = outputs[:, 0] - (label - scale.centre) / scale.spread
                yield errors.square().sum() * factor
            else:
                yield functional.cross_entropy(outputs, label.long(), reduction="sum") * factor

    def _positions(self, nodes: Ints) -> Nodes:
        """Of these of this rank's nodes of the labelled type."""
        name = self.data.node_type
        return {name: nodes + self.data.graph.ranges(name).first}

    @torch.no_grad()
    def score(self, table: str) -> Scores:
        """From sampled neighbours, which is quick. The samples are the same in every epoch."""
        data, nodes = self.data, self.data.members[table]
        pieces = max(self.runtime.gang.allgather(len(nodes))) // _VALIDATED_NODES + 1
        outputs = [
            self.outputs(self._positions(piece), data.seed)[data.node_type]
            for piece in np.array_split(nodes, pieces)
        ]
        return as_scores(node_answers(torch.cat(outputs), self.label_scale))

    def scores_from(self, inferred: Inferred, table: str) -> Scores:
        outputs = inferred.outputs[self.data.node_type][self.data.members[table]]
        return as_scores(node_answers(torch.from_numpy(outputs), self.label_scale))

    def deliver_predictions(self, data: PreparedNodes) -> None:
        """For every node of the type."""
        outputs = torch.from_numpy(self.inferred.outputs[data.node_type])
        answers = node_answers(outputs, self.label_scale)
        table = node_table(data.graph, data.node_type, data.target, answers, data.split)
        self.runtime.upload.deliver_table(PREDICTIONS, table)
        super().deliver_predictions(data)

    def facts(self) -> dict[str, Any]:
        return {"nodeType": self.data.node_type}


def _prepared(runtime: Runtime) -> PreparedNodes:
    task, seed, gang = runtime.spec.gnn, runtime.spec.seed, runtime.gang
    assert task
    graph, rescalings, parent = read_graph(runtime)
    keep_only_ends(graph)
    marks, header = rescaling_marks(rescalings), parent and inherited(parent).header
    name = labelled_type(graph, header.graph_sage.node_type if header else task.node_type)
    split, used = split_nodes(graph, name, seed)
    table = label_table(graph, name, used)
    if parent and header:
        target, learned, notes = header.target, dict[str, int](), list[str]()
        with parent.fitting():
            check_classes(target, table, "label", gang)
    else:
        target = survey_target(table, name, task.problem, gang)
        learned, notes = learned_types(graph, task.learned_width)
        if learned or not target.classes:
            if runtime.checkpoints.exist(runtime.inputs.fingerprint(*marks)):
                target, learned = survey_target(table, name, "classification", gang), {}
            else:
                marks.append(_MARK)
    with fail_together(gang):
        labels = read_labels(target, table, "label")
    chosen = {key: split[used] == code for key, code in SPLITS.items()}
    totals = gang.sum_counts([mask.sum() for mask in chosen.values()]).tolist()
    rows = {key: total for key, total in zip(chosen, totals, strict=True) if total}
    return PreparedNodes(
        target=target,
        labels={key: Labels(labels[chosen[key]]) for key in rows},
        rows=rows | graph.layout.totals,
        own_rows={key: int(chosen[key].sum()) for key in rows},
        marks=marks,
        notes=notes + notes_on_unused([*graph.edges], [name], len(task.fanout)),
        parent=parent,
        graph=graph,
        seed=seed,
        rescalings=rescalings,
        learned=learned,
        node_type=name,
        split=split,
        members={key: used[chosen[key]] for key in rows},
    )
