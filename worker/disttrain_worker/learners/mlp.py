"""The network for tables. Neither a batch nor its dropout depends on the number of ranks."""

import logging
from collections.abc import Iterator, Mapping
from copy import deepcopy
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from disttrain.job import TorchTask
from disttrain.job.metric_names import Problem
from disttrain.job.tune import NumberRange, Space
from disttrain_worker.features.encoding import Block
from disttrain_worker.features.signature import Signature
from disttrain_worker.neural import process_group
from disttrain_worker.neural.batches import (
    as_arrays,
    check_width,
    dense_blocks,
    dense_pieces,
    encoded,
    label_arrays,
)
from disttrain_worker.neural.learner import Dropout, NetworkLearner, default_batch_size
from disttrain_worker.neural.mlp import (
    SCORED_ROWS,
    Mlp,
    MlpShape,
    Scaling,
    embedding_width,
    with_more_embeddings,
)
from disttrain_worker.neural.model_file import MODEL, Header, export_network, read_model_file
from disttrain_worker.neural.rows import Order, RowStore, even_edges, table_order
from disttrain_worker.prediction.parent import open_parent
from disttrain_worker.runtime.context import Runtime
from disttrain_worker.training.learner import Export, Schedule
from disttrain_worker.training.parent import Parent
from disttrain_worker.training.prepare import PreparedTable, prepare_table
from disttrain_worker.training.scorer import Scorer, Scores
from disttrain_worker.training.shrinkage import Shrinkage

log = logging.getLogger(__name__)

_KIND = "MLP"
_SPACE: Space = {
    "dropout": NumberRange(min=0, max=0.5),
    "hidden": [[64], [128, 64], [256, 128], [256, 256, 128], [512, 256]],
    "learningRate": NumberRange(min=3e-4, max=0.02, log=True),
    "weightDecay": NumberRange(min=1e-3, max=3, log=True),
}


class MlpHeader(Header):
    signature: Signature
    scaling: Scaling
    shape: MlpShape


class MlpLearner(NetworkLearner):
    files, can_shrink = (MODEL,), True
    space = _SPACE

    @classmethod
    def prepare(cls, runtime: Runtime) -> PreparedTable:
        return prepare_table(runtime, parent=open_parent(runtime, _KIND))

    def __init__(self, runtime: Runtime, data: PreparedTable) -> None:
        super().__init__(runtime, data)
        task, gang, seed = runtime.spec.torch, runtime.gang, runtime.spec.seed
        assert task
        device = process_group.join(runtime)
        features, target = data.signature.features, data.target
        metric = task.deciding_metric(target.problem, target.in_words())
        check_width(features)
        log.info("Task: %s, on %s", target.in_words(), device.type.upper())
        torch.manual_seed(seed)
        network, scaling = (
            _inherited(data.parent, task, data.signature) if data.parent else self._new(task, data)
        )
        self._rows = {
            name: RowStore.of(
                *encoded(
                    features, shard, scaling.inputs, label_arrays(target, data.class_weighted(name))
                ),
                runtime.memory,
            )
            for name, shard in data.shards.items()
        }
        self._mlp, self._scaling, shape = network.to(device), scaling, network.shape
        self._dropout = (
            Dropout(task.dropout, sum(shape.hidden), seed, device) if task.dropout else None
        )

        shares = gang.allgather(self._rows["train"].count)
        batch_size = task.batch_size or default_batch_size(sum(shares))
        steps = -(-sum(shares) // batch_size)
        self._first_row = sum(shares[: gang.rank])
        # Makes DDP's mean of the ranks' summed losses a mean over rows. It is the same in every
        # step, so no row counts for more by falling into a smaller batch.
        weight = self._sum_by_weight(data, np.ones(shares[gang.rank]))
        self._loss_factor = gang.world_size * steps / weight
        self._params = task.model_dump(exclude_none=True, exclude={"params", "unchecked_tensors"})
        self._params |= {"epochs": task.most_epochs, "batchSize": batch_size, "seed": seed}
        self._params["hidden"] = shape.hidden
        patience = task.early_stopping_epochs if data.is_from_old_checkpoint else task.patience
        self.schedule = Schedule(task.most_epochs, [metric], patience, steps)
        optimizer = torch.optim.AdamW(
            self._mlp.parameters(), weight_decay=task.weight_decay, fused=True
        )
        self.set_up(self._mlp, optimizer, task.learning_rate)

    def _new(self, task: TorchTask, data: PreparedTable) -> tuple[Mlp, Scaling]:
        """The untrained network that suits the training rows."""
        features, target = data.signature.features, data.target
        blocks = partial(dense_blocks, features, data.shards["train"])
        scaling = Scaling.survey(features, blocks, self.runtime.gang)
        label = target.learnt(data.labels["train"].label).astype(float)
        total = self._sum_by_weight(data, np.ones(len(label)))
        centre = float(np.float32(self._sum_by_weight(data, label) / total))
        spread = np.sqrt(self._sum_by_weight(data, (label - centre) ** 2) / total)
        scale = {"label_centre": centre, "label_spread": float(np.float32(spread)) or 1.0}
        shape = MlpShape(
            problem=target.problem,
            hidden=task.hidden,
            embedding=embedding_width(scaling.sizes),
            outputs=len(target.classes or []) if target.problem is Problem.MULTICLASS else 1,
            **(scale if target.problem is Problem.REGRESSION else {}),
        )
        return Mlp(shape, scaling), scaling

    def _sum_by_weight(self, data: PreparedTable, values: NDArray[np.float64]) -> float:
        """Of a value for each training row, on all ranks."""
        weight = data.class_weighted("train").weight
        own = values.sum() if weight is None else weight.astype(float) @ values
        return float(self.runtime.gang.sum(np.array([own]))[0])

    def losses(self, model: nn.Module, epoch: int, first_step: int) -> Iterator[Tensor]:
        rows, seed = self._rows["train"], self.runtime.spec.seed
        order = table_order(self._first_row, rows.count, self.schedule.steps, seed, 2 * epoch)
        assert order.rows is not None
        at = int(order.edges[first_step])
        for run, edges in rows.runs(order, first_step):
            tensors = self._mlp.on_device(as_arrays(run))
            if self._dropout:
                numbers = self._first_row + order.rows[at : at + run.num_rows]
                tensors["window"] = self._dropout.windows(numbers, seed, 2 * epoch + 1)
            at += run.num_rows
            for start, end in pairwise(edges):
                yield self._loss(model, {name: t[start:end] for name, t in tensors.items()})

    def _loss(self, model: nn.Module, batch: Mapping[str, Tensor]) -> Tensor:
        width = sum(self._mlp.shape.hidden)
        dropout = self._dropout and self._dropout.factors(batch["window"], width)
        losses = self._mlp.losses(model(batch, dropout), batch["label"])
        return (losses * batch["weight"] if "weight" in batch else losses).sum() * self._loss_factor

    def score(self, table: str) -> Scores:
        rows = self._rows[table]
        order = Order(None, even_edges(rows.count, rows.count // SCORED_ROWS + 1))
        pieces = (
            run[start:end] for run, edges in rows.runs(order) for start, end in pairwise(edges)
        )
        return np.concatenate([self._mlp.scores(as_arrays(piece)) for piece in pieces])

    @torch.no_grad()
    def shrink(self, shrinkage: Shrinkage) -> None:
        head, shape = self._mlp.head, self._mlp.shape
        constant = (shrinkage.constant - shape.label_centre) / shape.label_spread
        head.weight.mul_(shrinkage.factor)
        head.bias.lerp_(torch.from_numpy(constant).to(head.bias), 1 - shrinkage.factor)

    def export(self, data: PreparedTable) -> Export:
        header = MlpHeader(
            learner="mlp", signature=data.signature, scaling=self._scaling, shape=self._mlp.shape
        )
        return export_network(self._mlp, header, params=self._params)

    @classmethod
    def load(cls, header: Mapping[str, Any], weights: Mapping[str, Tensor]) -> Scorer:
        parsed = MlpHeader.model_validate(header)
        signature, scaling = parsed.signature, parsed.scaling
        network = Mlp.restored(parsed.shape, scaling, weights).eval()

        def score(block: Block) -> Scores:
            scores = [
                network.scores(scaling.inputs(piece[at : at + SCORED_ROWS]))
                for piece in dense_pieces(block)
                for at in range(0, len(piece), SCORED_ROWS)
            ]
            return signature.target.restored(np.concatenate(scores))

        return Scorer(_KIND, signature, lambda: deepcopy(network), score)


def _inherited(parent: Parent, task: TorchTask, signature: Signature) -> tuple[Mlp, Scaling]:
    """The parent's network, which at first scores every row as the parent does."""
    content, weights = read_model_file(parent.content, parent.location)
    header = MlpHeader.model_validate(content)
    if task.hidden not in (header.shape.hidden, TorchTask.model_fields["hidden"].default):
        raise parent.refusal(f"its layers are {header.shape.hidden}; leave out torch.hidden")
    scaling = header.scaling.for_features(signature.features)
    weights = with_more_embeddings(weights, header.scaling, scaling)
    return Mlp.restored(header.shape, scaling, weights), scaling
