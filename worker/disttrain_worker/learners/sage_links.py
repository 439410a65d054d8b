"""GraphSAGE that predicts the edges of one type, by the dot product of their ends' outputs."""

import logging
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor, nn
from torch.nn import functional

from disttrain_worker.features.draws import stream_seed, uniform
from disttrain_worker.graph.gnn.answers import EMBEDDINGS
from disttrain_worker.graph.gnn.inference import Inferred
from disttrain_worker.graph.gnn.links import splitting
from disttrain_worker.graph.gnn.links.ranking import Links, Ranker, RowFinder
from disttrain_worker.graph.gnn.links.splitting import PreparedLinks
from disttrain_worker.graph.gnn.links.steps import LinkSteps
from disttrain_worker.graph.gnn.model import LINK_TARGET
from disttrain_worker.graph.gnn.preparation import learned_types, notes_on_unused, rescaling_marks
from disttrain_worker.graph.gnn.sampling import Neighbours, keep_only_ends
from disttrain_worker.graph.partitioned_graph import regroup
from disttrain_worker.graph.sharding.sorting import Ints, distinct, runs
from disttrain_worker.learners.graphsage import SageLearner, inherited, read_graph
from disttrain_worker.neural.model_file import MODEL
from disttrain_worker.runtime.context import Runtime
from disttrain_worker.sources.batches import release_freed_memory
from disttrain_worker.training import held_out
from disttrain_worker.training.learner import Schedule
from disttrain_worker.training.scorer import Scores

log = logging.getLogger(__name__)

_NEGATIVES = 256  # random destinations, which all the links of a step are set against
_NEGATIVES_STREAM = 64  # beyond those of the hops and of dropout
_USUAL_STEPS, _LARGEST_BATCH = 16, 8192
_LEAST_STEPS = 4  # since a step's own links carry no messages


class LinkLearner(SageLearner[PreparedLinks]):
    files = (MODEL, *held_out.FILES, EMBEDDINGS)
    hidden_dropout_share = 0.2  # a dot product multiplies the noise of both ends

    @classmethod
    def prepare(cls, runtime: Runtime) -> PreparedLinks:
        assert runtime.spec.gnn
        data = _all_links(runtime).holding_out(runtime.spec.gnn.held_out)
        if not runtime.spec.tune:  # only a search's folds need the edges' times again
            keep_only_ends(data.graph, data.link.turned_relation)
        release_freed_memory()
        return data

    def __init__(self, runtime: Runtime, data: PreparedLinks) -> None:
        super().__init__(runtime, data, data.link)
        task, graph, relation = self.task, data.graph, data.link.relation
        log.info(
            "Task: predicting the %r edges, on %s", relation[1], self.sampler.device.type.upper()
        )
        self._finder = RowFinder(graph, relation[2])
        self._steps = LinkSteps(self.sampler.neighbours, data.link, data.train)
        links = data.rows["train"]
        batch_size = task.batch_size or min(-(-links // _USUAL_STEPS), _LARGEST_BATCH)
        schedule = Schedule(
            task.epochs,
            ["auc", "mrr"],
            task.early_stopping_epochs or task.epochs,
            steps=max(-(-links // batch_size), _LEAST_STEPS),
            headline=["auc"],
        )
        self.build(relation[0], task.widths[-1], batch_size, schedule)

    def losses(self, model: nn.Module, epoch: int, first_step: int) -> Iterator[Tensor]:
        data, count = self.data, self.schedule.steps
        # Makes DDP's mean of the ranks' sums a mean over links, the same in every step.
        factor = self.runtime.gang.world_size * count / data.rows["train"]
        for links, neighbours, seed in self._steps.of_epoch(count, data.seed, epoch, first_step):
            yield self._loss(model, links, neighbours, seed) * factor

    def _loss(self, model: nn.Module, links: Links, neighbours: Neighbours, seed: int) -> Tensor:
        """The negatives together weigh as much as the link, so probabilities are for even odds."""
        graph, (start, _, end) = self.data.graph, self.data.link.relation
        draws = uniform(np.arange(_NEGATIVES), stream_seed(seed, _NEGATIVES_STREAM), 0)
        negatives = self._finder.positions((draws * graph.ranges(end).total).astype(np.int32))
        roles = [(start, links.src), (end, links.dst), (end, negatives)]
        nodes, places = {}, []
        for name in dict.fromkeys((start, end)):
            lists = [positions for kind, positions in roles if kind == name]
            nodes[name], index = distinct(np.concatenate(lists), graph.ranges(name).total)
            places += runs(torch.from_numpy(index).to(self.sampler.device), [*map(len, lists)])
        outputs = self.outputs(nodes, seed, model, neighbours)
        sources, destinations, others = (
            outputs[name].index_select(0, at) for (name, _), at in zip(roles, places, strict=True)
        )
        offset = self.sage.offset
        anchors = [sources, destinations] if self.data.link.symmetric else [sources]
        false = functional.softplus(torch.cat(anchors) @ others.T + offset)
        true = functional.softplus(-(sources * destinations).sum(1) - offset)
        return true.sum() + false.sum() / (_NEGATIVES * len(anchors))

    def score(self, table: str) -> Scores:
        return self.scores_from(self.infer(), table)

    def scores_from(self, inferred: Inferred, table: str) -> Scores:
        data = self.data
        sources, destinations = (inferred.outputs[name] for name in data.link.relation[::2])
        return data.ranker.scores(
            data.measured[table], sources, destinations, self.sage.offset.item()
        )

    def deliver_predictions(self, data: PreparedLinks) -> None:
        for table, scores in self.scores.items():
            self.runtime.upload.deliver_table(f"held_out/{table}", _pair_table(data, table, scores))
        super().deliver_predictions(data)

    def facts(self) -> dict[str, Any]:
        data = self.data
        return {
            "edgeType": ":".join(data.link.relation),
            "candidates": len(data.ranker.candidates),
            "split": {"kind": "random" if data.times is None else "time"},
        }


def _all_links(runtime: Runtime) -> PreparedLinks:
    """With every link still a training link."""
    task, seed = runtime.spec.gnn, runtime.spec.seed
    assert task
    graph, rescalings, parent = read_graph(runtime)
    header = parent and inherited(parent).header
    earlier = header.graph_sage.link if header else None
    relation = earlier.relation if earlier else splitting.linked_relation(graph, task.edge_type)
    pairs = splitting.edge_pairs(graph, relation)
    link = splitting.survey_link(graph, relation, pairs)
    if parent and earlier:
        with parent.fitting():
            splitting.check_symmetry(earlier, link)
    link = earlier or link
    links, chosen = splitting.links_of(graph, link, pairs)
    times = splitting.first_times(graph, link, pairs)
    keep_only_ends(graph, link.turned_relation, with_times=times is not None)
    learned, notes = learned_types(graph, 0 if parent else task.learned_width)
    ranker = Ranker.of(graph, relation, pairs, seed)
    notes += ranker.notes + notes_on_unused([*graph.edges], relation[::2], len(task.fanout))
    return PreparedLinks(
        target=header.target if header else LINK_TARGET,
        labels={},
        rows={},
        own_rows={},
        marks=rescaling_marks(rescalings),
        notes=notes,
        parent=parent,
        measures_train=False,  # a training link would carry messages to its own ends
        graph=graph,
        seed=seed,
        rescalings=rescalings,
        learned=learned,
        link=link,
        ranker=ranker,
        train=links,
        times=None if times is None else times.where(chosen),
        measured={},
    )


def _pair_table(data: PreparedLinks, table: str, scores: Scores) -> pa.Table:
    """The measured pairs, in the order of their sources' rows and then their destinations'."""
    graph, (start, _, end) = data.graph, data.link.relation
    links, others = data.measured[table]
    src, dst = np.tile(links.src, 2), np.concatenate([links.dst, data.ranker.candidates[others]])
    rows: dict[str, Ints] = {"row": graph.get(start, "row", src), "to": graph.get(end, "row", dst)}
    own = {"src": graph.get(start, "id", src), "dst": graph.get(end, "id", dst)}
    own |= {
        "label": data.labels[table].label > 0,
        "probability": scores[:, 0],
        "rank": scores[:, 1],
    }
    moved = regroup(graph.rows(start), rows["row"], own | rows)
    order = np.lexsort([moved.pop("to"), moved.pop("row")])
    moved["rank"] = pa.array(moved["rank"], mask=~moved["label"])
    return pa.table(moved).take(order)
