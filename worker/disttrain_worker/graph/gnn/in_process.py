"""A GNN as `load_model` gives it: it scores a whole graph in the caller's process."""

import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike, fspath
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import torch

from disttrain.errors import SpecError
from disttrain.job import PredictTask
from disttrain.job.graph import Graph
from disttrain.schema import checked
from disttrain_worker.features.in_memory import as_table
from disttrain_worker.graph.gnn.answers import embedding_tables
from disttrain_worker.graph.gnn.model import SageModel
from disttrain_worker.graph.gnn.scoring import Request, ScoredGraph, check_request
from disttrain_worker.graph.source import open_alone
from disttrain_worker.sources import Shard


@dataclass(frozen=True)
class GraphModel:
    """`options` are fields of a `predict` job."""

    model: SageModel

    def predict(self, graph: Mapping[str, Any], pairs: Any, options: Mapping[str, Any]) -> pa.Table:
        task, shard = _task(options), None
        check_request(self.model, pairs is not None, task.top_k)
        if pairs is not None:
            table = as_table(pairs, "pairs")
            shard = Shard.from_batches(table.schema, table.to_batches())
        _, pieces = self._scored(graph, task).answer(Request(shard, task.top_k))
        return pa.concat_tables([each.make() for each in pieces])

    def embed(self, graph: Mapping[str, Any], options: Mapping[str, Any]) -> dict[str, pa.Table]:
        scored = self._scored(graph, _task(options))
        return dict(embedding_tables(scored.graph, scored.inferred.embeddings))

    def _scored(self, graph: Mapping[str, Any], task: PredictTask) -> ScoredGraph:
        if not isinstance(graph, Mapping):
            raise SpecError(f"a graph is a dict like a job's `graph`, not {type(graph).__name__}")
        known = self.model.known(task.allow_unseen, "`allow_unseen`", task.time_zone)
        with tempfile.TemporaryDirectory() as folder:
            section = {key: _written(key, value, Path(folder)) for key, value in graph.items()}
            opened = open_alone(checked(Graph, section), known)
        return ScoredGraph(self.model, opened, torch.device("cpu"))


def _task(options: Mapping[str, Any]) -> PredictTask:
    given = {name: value for name, value in options.items() if value is not None}
    return checked(PredictTask, given | {"model": "."})


def _written(key: str, value: Any, folder: Path) -> Any:
    """A field of the graph, with paths as text and with each frame as a file in that folder."""
    if isinstance(value, PathLike):
        return fspath(value)
    if key not in ("nodes", "edges") or not isinstance(value, Sequence):
        return value
    return [
        {**table, "source": _source(table["source"], folder / f"{key}-{number}.parquet")}
        if isinstance(table, Mapping) and "source" in table
        else table
        for number, table in enumerate(value)
    ]


def _source(source: Any, path: Path) -> Any:
    sources = source if isinstance(source, list | tuple) else [source]
    if all(isinstance(each, str | PathLike) for each in sources):
        return list(map(fspath, sources))
    pq.write_table(as_table(source, f"the source of {path.stem}"), path)
    return str(path)
