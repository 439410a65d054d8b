"""A trained model for use from Python: it takes raw columns and answers in the original labels."""

import os
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from disttrain.errors import SpecError
from disttrain_worker.collectives import Alone
from disttrain_worker.features.changed_columns import ChangedColumnCheck
from disttrain_worker.features.encoding import Block, encode
from disttrain_worker.features.labels import Classes
from disttrain_worker.prediction.frames import FrameReader
from disttrain_worker.prediction.loading import ModelFile, read_model
from disttrain_worker.prediction.options import PredictOptions
from disttrain_worker.sources.batches import rebatch
from disttrain_worker.training.explainer import Explainer

if TYPE_CHECKING:
    import pandas as pd

Metrics = dict[str, dict[str, float]]


def load_model(
    location: str | os.PathLike[str],
    *,
    category_codes: bool = False,
    ignore_model_fields: Sequence[str] = (),
) -> "Model":
    """The model in a job's output, or in a model file, on disk or in object storage.

    The options are a predict job's, for models that stock XGBoost saved.
    """
    if not isinstance(location, str | os.PathLike):
        raise SpecError(f"load_model takes a location or a path, not {type(location).__name__}")
    location = os.fspath(location)
    content, manifest = read_model(location)
    file = ModelFile(content, location, category_codes, tuple(ignore_model_fields))
    return Model(file, manifest.get("metrics", {}))


class Model:
    """A trained model of any learner, from `load_model`.

    Threads may share one. Its pickle holds the whole model file, and so needs no output to load.

    Attributes:
        metrics: The manifest's, as `metrics["validation"]["auc"]`. A bare model file has none.
    """

    def __init__(self, file: ModelFile, metrics: Metrics) -> None:
        self.metrics = metrics
        self.file, self._scorer = file, file.open(unnamed=None)
        self.signature = self._scorer.signature
        self._reader = FrameReader(self.signature)

    @property
    def scores_tables(self) -> bool:
        """False for a GNN, which needs a graph."""
        return self._scorer.score is not None

    @property
    def features(self) -> list[str]:
        """The columns that `predict` needs. Of a GNN, the node types that have features."""
        return [feature.column for feature in self.signature.features]

    @property
    def classes(self) -> Classes | None:
        """The labels, in the order of their probabilities. Of two, the second is positive."""
        classes = self.signature.target.classes
        return classes and classes.copy()

    @property
    def threshold(self) -> float | None:
        """`predict` answers with the positive class above this probability.

        It is 0.5 unless the job set a `threshold`, and None unless there are two classes.
        """
        target = self.signature.target
        if len(target.classes or []) != 2:
            return None
        return 0.5 if target.threshold is None else target.threshold

    @property
    def quantiles(self) -> list[float] | None:
        """The levels that it predicts, in ascending order, if the job set `xgboost.quantiles`."""
        levels = self.signature.target.quantiles
        return levels and levels.copy()

    @cached_property
    def native(self) -> Any:
        """The `xgboost.Booster` or `torch.nn.Module`. Changing it does not change this model."""
        return self._scorer.native()

    @cached_property
    def importances(self) -> dict[str, float] | None:
        """Each column's share of the trees' total gain, the largest first.

        A linear booster gives shares of its absolute weights. A network gives None, since its
        weights do not say how much a column matters.
        """
        if self._scorer.importances is None:
            return None
        found = self._scorer.importances()
        total = sum(found.values()) or 1
        return {name: found[name] / total for name in sorted(found, key=lambda n: -found[n])}

    def predict(
        self,
        frame: Any,
        *,
        allow_unseen: Sequence[str] = (),
        time_zone: str | None = None,
        csv: Mapping[str, Any] | None = None,
    ) -> "pd.DataFrame":
        """A pandas frame with `prediction`, and any `probability_<class>` or `quantile_<level>`.

        `frame` is a pandas or Polars frame, an Arrow table or batch, one record as a dict, a list
        of records, or a dict of columns. The answer has a pandas frame's index. The options are a
        predict job's. Raises DataError for rows that such a job would refuse.
        """
        import pandas as pd

        options = PredictOptions.of(allow_unseen, time_zone, csv)
        scores, index = self._each_block(self._scorer.for_tables(), frame, options)
        columns = self._scorer.columns(
            np.concatenate(scores) if scores else self._scorer.no_scores(), self._labels
        )
        # pandas takes longer to index new names than to build the rest of a short frame.
        answer = pd.DataFrame(dict(enumerate(columns.values())), index=index, copy=False)
        answer.columns = self._answer_names.copy()
        return answer

    def explain(
        self,
        frame: Any,
        *,
        output: object = None,
        allow_unseen: Sequence[str] = (),
        time_zone: str | None = None,
        csv: Mapping[str, Any] | None = None,
    ) -> "pd.DataFrame":
        """A pandas frame of SHAP contributions: one for each of `features`, and the `baseline`.

        A row adds up to its margin: the positive class's log-odds, the predicted class's logit,
        or the predicted value before any link function. `output` names another class, a
        quantile's level, or the index of one of several outputs. The rest is as for `predict`.
        Raises SpecError unless it is an XGBoost model.
        """
        import pandas as pd

        explainer, options = self._explainer, PredictOptions.of(allow_unseen, time_zone, csv)
        explainer.index_of(output)  # refuses a wrong one, even for no rows

        def explain(block: Block) -> NDArray[Any]:
            return np.concatenate([*explainer.in_pieces(block, output)])

        found, index = self._each_block(explain, frame, options)
        baseline = "baseline"
        while baseline in explainer.columns:
            baseline += "_"
        names = [*explainer.columns, baseline]
        values = np.concatenate([np.empty((0, len(names))), *found])
        return pd.DataFrame(values, index=index, columns=names, copy=False)

    def _each_block(
        self, answer: Callable[[Block], NDArray[Any]], frame: Any, options: PredictOptions
    ) -> tuple[list[NDArray[Any]], "pd.Index"]:
        """The answer for each block of the encoded rows, and an index for all of them."""
        import pandas as pd

        signature = self.signature.in_zone(options.time_zone)
        rows, index = self._reader.read(frame, options.csv)
        check, answers, start = ChangedColumnCheck(signature), [], 0
        for batch in rebatch([rows]):
            block = encode(signature.features, batch, self._reader, start)
            check.see(batch, block, is_whole_table=batch.num_rows == rows.num_rows)
            answers.append(answer(block))
            start += batch.num_rows
        check.finish(Alone(), "the frame", options.allow_unseen, "`allow_unseen`")
        return answers, pd.RangeIndex(start) if index is None else index

    @cached_property
    def _explainer(self) -> Explainer:
        return self._scorer.for_reasons()

    def export(self, format: str, to: str | os.PathLike[str]) -> Path:
        """Write the model at the path `to`, as an `onnx` file or an `mlflow` folder.

        Either takes raw columns. Raises ExportError, and writes nothing, unless the export answers
        as `predict` does. It replaces nothing but an earlier export.
        """
        from disttrain_worker.export import export_model

        return export_model(self, format, to)

    def predict_graph(
        self,
        graph: Mapping[str, Any],
        pairs: Any = None,
        *,
        top_k: int | None = None,
        allow_unseen: Sequence[str] = (),
        time_zone: str | None = None,
    ) -> "pd.DataFrame":
        """What a predict job with that `graph` writes, from a GNN. A `source` may be a frame.

        `pairs` stands for the job's `input`, with the columns `src` and `dst`.
        """
        options = {"top_k": top_k, "allow_unseen": allow_unseen, "time_zone": time_zone}
        answer: pd.DataFrame = self._scorer.for_graphs().predict(graph, pairs, options).to_pandas()
        return answer

    def embed(
        self,
        graph: Mapping[str, Any],
        *,
        allow_unseen: Sequence[str] = (),
        time_zone: str | None = None,
    ) -> "dict[str, pd.DataFrame]":
        """A GNN's frame of `id` and `embedding` for each node type of that `graph`."""
        options = {"allow_unseen": allow_unseen, "time_zone": time_zone}
        tables = self._scorer.for_graphs().embed(graph, options)
        return {name: table.to_pandas() for name, table in tables.items()}

    @cached_property
    def _answer_names(self) -> "pd.Index":
        return pa.table(self._scorer.columns(self._scorer.no_scores())).to_pandas().columns

    @cached_property
    def _labels(self) -> Any:
        """The classes, in the type that pandas gives them when it reads a job's predictions."""
        return pa.array(self.classes or []).to_pandas().array

    def __reduce__(self) -> tuple[Any, ...]:
        return Model, (self.file, self.metrics)

    def __repr__(self) -> str:
        target = self.signature.target
        facts = [f"{self._scorer.kind} {target.problem}"]
        if target.column:
            facts.append(f"label={target.column!r}")
        if target.classes:
            facts.append(f"classes={_abridged(target.classes)}")
        if target.quantiles:
            facts.append(f"quantiles={_abridged(target.quantiles)}")
        facts.append(f"features={_abridged(self.features)}")
        for table, figures in list(self.metrics.items())[:1]:
            facts += [f"{table} {name}={_rounded(value)}" for name, value in figures.items()]
        return f"<Model: {', '.join(facts)}>"


def _abridged(values: Sequence[object], shown: int = 5) -> str:
    more = [f"... {len(values) - shown:,} more"] if len(values) > shown else []
    return f"[{', '.join([*map(repr, values[:shown]), *more])}]"


def _rounded(value: object) -> str:
    return f"{value:.4g}" if isinstance(value, float) else repr(value)
