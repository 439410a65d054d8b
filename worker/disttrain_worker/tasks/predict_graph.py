"""The `predict` task on a graph: a GNN's labels, pairs or new links, and its embeddings."""

import hashlib
import logging
from dataclasses import replace
from typing import Any

import numpy as np

from disttrain.errors import SpecError
from disttrain.job import PredictTask
from disttrain_worker.graph.gnn.answers import EMBEDDINGS, deliver_embeddings
from disttrain_worker.graph.gnn.labels import label_table
from disttrain_worker.graph.gnn.scoring import Request, ScoredGraph, check_request
from disttrain_worker.graph.source import open_graph
from disttrain_worker.neural.process_group import choose_device
from disttrain_worker.prediction.evaluation import InputMetrics
from disttrain_worker.prediction.ledger import Ledger
from disttrain_worker.prediction.loading import ModelFile, read_model
from disttrain_worker.runtime.context import Runtime
from disttrain_worker.runtime.result import TaskResult, reserve
from disttrain_worker.runtime.upload import PREDICTIONS, parts_in
from disttrain_worker.sources import find_column, source_of
from disttrain_worker.sources.choosing import RowChooser
from disttrain_worker.sources.query import TableQuery
from disttrain_worker.training.scorer import Scorer

log = logging.getLogger(__name__)

_OF_PAIRS = ("src", "dst", "prediction", "probability")


def run(runtime: Runtime) -> TaskResult:
    task, gang = runtime.spec.predict, runtime.gang
    assert task
    reserve(runtime, [parts_in(PREDICTIONS), EMBEDDINGS])
    content = gang.broadcast_bytes(b"" if gang.rank else read_model(task.model)[0])
    scorer = ModelFile(content, task.model, True, task.ignore_model_fields).open(None)
    model = scorer.for_graphs().model
    if task.reasons:
        scorer.for_reasons()  # raises, since a GNN gives no reasons
    check_request(model, task.input is not None, task.top_k)
    request = _request(runtime, task)
    known = model.known(task.allow_unseen, "predict.allowUnseen", task.time_zone)
    scored = ScoredGraph(model, open_graph(runtime, known), choose_device(runtime.gpus))
    for name, count in scored.new_nodes.items():
        log.info("New %r nodes, which only their edges describe: %s", name, f"{count:,}")

    digest, (total, pieces) = hashlib.sha256(content).hexdigest(), scored.answer(request)
    ledger, end = Ledger(runtime, digest), 0
    for each in pieces:
        end += each.rows
        # What an earlier attempt has delivered is skipped. An answer of no rows still gets a file.
        if any(gang.allgather(end > ledger.rows[gang.rank])) or not total:
            table = each.make()
            rest = table.slice(ledger.rows[gang.rank] - (end - each.rows))
            ledger.deliver(rest.to_batches(1 << 14), table.schema, total)
            if not total:
                break
    if task.embeddings:
        deliver_embeddings(runtime.upload, scored.graph, scored.inferred.embeddings)
    shape = model.header.graph_sage
    labelled, summary = (0, {}) if shape.link else _measured(scorer, scored, shape.node_type)
    details = {
        "model": {"location": task.model, "sha256": digest},
        "classes": scorer.signature.target.classes,
        "rows": {"input": total, **scored.graph.layout.totals}
        | ({"labelled": labelled} if summary else {}),
        "newNodes": scored.new_nodes,
        "unseenCategories": known.unseen,
        "metrics": {},
    }
    return TaskResult({"input": end}, details | summary)


def _request(runtime: Runtime, task: PredictTask) -> Request:
    if (task.keep and task.top_k) or (not task.input and (task.keep or task.where or task.as_of)):
        raise SpecError("with a graph, predict.where and asOf need input, and keep needs its pairs")
    if not task.input:
        return Request(None, task.top_k)
    ends = [task.src] if task.top_k else [task.src, task.dst]
    keep = [name for name in task.keep if not (name in _OF_PAIRS and find_column(ends, name))]
    for name in (name for name in keep if name in _OF_PAIRS):
        raise SpecError(f"predict.keep: the predictions have a column {name!r} of their own")
    query, gang = TableQuery(task.as_of, task.where, task.time_zone), runtime.gang
    listing = runtime.inputs.tables({"input": query}, input=task.input)["input"]
    rows = RowChooser("predict.where", task.where, gang, task.csv, task.time_zone).choose(listing)
    shard = rows.open(gang, csv=task.csv, columns=[*ends, *keep], text=[*ends, *keep])
    return Request(shard, task.top_k, task.src, task.dst, keep, source_of(listing).infers_types)


def _measured(scorer: Scorer, scored: ScoredGraph, name: str) -> tuple[int, dict[str, Any]]:
    """How many nodes have a label, and the model's metrics on them."""
    graph, signature = scored.graph, scorer.signature
    if "label" not in graph.nodes[name]:
        return 0, {}
    labels, row = label_table(graph, name, np.arange(graph.ranges(name).count)), 0
    target = signature.target.model_copy(update={"column": "label"})
    metrics = InputMetrics(replace(scorer, signature=signature.with_target(target)), labels, None)
    scores = target.restored(scored.node_answers())
    for batch in labels.iter_batches():
        metrics.see(batch, scores[row : row + batch.num_rows], row)
        row += batch.num_rows
    return metrics.summary(graph.gang)
