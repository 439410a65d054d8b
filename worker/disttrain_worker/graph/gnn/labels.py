"""The labelled nodes of a graph: what their label means, and which are held out.

All ranks call these functions together.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa

from disttrain.errors import DataError, SpecError
from disttrain.job.metric_names import Problem
from disttrain_worker.collectives import fail_together
from disttrain_worker.features import values as arrow
from disttrain_worker.features.draws import other_seed, uniform
from disttrain_worker.features.labels import Target, survey_classes, survey_origin
from disttrain_worker.graph.columns import SPLITS, take
from disttrain_worker.graph.gnn.model import LabelScale, target_of
from disttrain_worker.graph.gnn.preparation import PreparedGraph
from disttrain_worker.graph.partitioned_graph import PartitionedGraph
from disttrain_worker.graph.sharding.sorting import Ints
from disttrain_worker.metrics import Labels
from disttrain_worker.runtime.communicator import Communicator
from disttrain_worker.sources import Shard

_SHARES = (0.8, 0.9)  # where training and validation end, when no column says
# So many distinct numbers are classes; more are too, if they count up from 0 or 1.
FEW_CLASSES, MOST_NUMBERED_CLASSES = 12, 50


@dataclass(frozen=True, kw_only=True)
class PreparedNodes(PreparedGraph):
    node_type: str  # the labelled one
    split: Ints  # for each of this rank's nodes of that type, its code in SPLITS
    members: dict[str, Ints]  # for each split, which of those nodes its `labels` belong to

    def folds(self, count: int) -> list[Self]:
        """Drawn at random. Every node keeps its edges, so only labels are held out."""
        nodes, label, gang = self.members["train"], self.labels["train"].label, self.graph.gang
        seed = other_seed(self.seed, 1)
        draws = uniform(self.graph.nodes[self.node_type]["row"][nodes], seed, 0)
        of_nodes, folds = (draws * (count if count > 1 else 5)).astype(np.intp), []
        for fold in range(count):
            chosen = {"train": of_nodes != fold, "validation": of_nodes == fold}
            sizes = gang.sum_counts([mask.sum() for mask in chosen.values()]).tolist()
            if not all(sizes):
                raise DataError(f"tune.folds: there are too few training nodes for {count} folds")
            labels = {name: Labels(label[mask]) for name, mask in chosen.items()}
            members = {name: nodes[mask] for name, mask in chosen.items()}
            rows = dict(zip(chosen, sizes, strict=True))
            folds.append(replace(self, labels=labels, members=members, rows=rows))
        return folds

    def label_scale(self) -> LabelScale:
        label, gang = self.target.learnt(self.labels["train"].label), self.graph.gang

        def mean(values: Ints) -> float:
            """Rounded, or its last digits would depend on how the nodes are shared out."""
            return float(np.float32(gang.sum(np.array([values.sum()]))[0] / self.rows["train"]))

        centre = mean(label.astype(float))
        spread = mean((label.astype(float) - centre) ** 2) ** 0.5
        return LabelScale(origin=self.target.origin, centre=centre, spread=spread or 1.0)


def labelled_type(graph: PartitionedGraph, wanted: str | None) -> str:
    labelled = [name for name, columns in graph.nodes.items() if "label" in columns]
    if not labelled:
        raise SpecError(
            "gnn needs a label, but no node type of the graph has one; to predict edges, set"
            " gnn.task: link"
        )
    if wanted in labelled or (wanted is None and len(labelled) == 1):
        return wanted or labelled[0]
    raise SpecError(f"gnn.nodeType must name one of the node types that have a label: {labelled}")


def split_nodes(graph: PartitionedGraph, name: str, seed: int) -> tuple[Ints, Ints]:
    """Each own node's code in SPLITS, and the nodes that have both a split and a label."""
    nodes = graph.nodes[name]
    missing = np.asarray(nodes["label"].is_null(nan_is_null=True))
    split = nodes.get("split")
    if split is None:
        draws = uniform(nodes["row"], seed, -1)
        split = np.where(missing, 0, np.digitize(draws, _SHARES) + 1).astype(np.int8)
    with fail_together(graph.gang):
        for row in np.flatnonzero(missing & np.isin(split, (1, 2)))[:1].tolist():
            raise DataError(
                f"the {name!r} node {nodes['id'][row].as_py()!r} is a training or validation"
                " node, but has no label"
            )
    if not graph.gang.sum_counts([np.count_nonzero(split == SPLITS["train"])])[0]:
        raise DataError(f"none of the {name!r} nodes is a training node")
    # Test nodes often come without their labels. They are predicted, but not evaluated.
    return split, np.flatnonzero((split > 0) & ~missing)


def label_table(graph: PartitionedGraph, name: str, nodes: Ints) -> Shard:
    """The labels of some of this rank's nodes, as a table with the column `label`."""
    own = graph.nodes[name]
    batch = pa.RecordBatch.from_arrays([take(own["label"], nodes)], names=["label"])
    return Shard.from_batches(
        batch.schema, [batch], locate=lambda row: f"the node {own['id'][nodes[row]].as_py()!r}"
    )


def survey_target(labels: Shard, name: str, problem: str | None, gang: Communicator) -> Target:
    """`problem` is the task's field of that name."""
    kind = labels.schema.field("label").type
    is_number = arrow.is_number(kind) and kind != pa.bool_()
    if problem == "regression" and not is_number:
        raise DataError(f"a regression needs numbers, but the {name!r} nodes' label holds {kind}")
    if problem == "regression" or (is_number and not problem and _is_quantity(labels, gang)):
        return Target(problem=Problem.REGRESSION, origin=survey_origin(labels, "label", gang))
    classes = survey_classes(labels, "label", gang, as_written=True)
    if len(classes) < 2:
        raise DataError(f"the label of the {name!r} nodes holds only the class {classes[0]!r}")
    return target_of(classes)


def _is_quantity(labels: Shard, gang: Communicator) -> bool:
    own = labels.column("label").unique()[: MOST_NUMBERED_CLASSES + 1].to_pylist()
    values = sorted({value for values in gang.allgather(own) for value in values})
    counts_up = values[0] in (0, 1) and values == [values[0] + n for n in range(len(values))]
    return len(values) > (MOST_NUMBERED_CLASSES if counts_up else FEW_CLASSES)
