"""What an output says about itself. Each task fills in a part, and the page shows what is there."""

import json
from datetime import datetime
from typing import Any, Literal

from pydantic import Field, ValidationError

from disttrain.errors import DataError
from disttrain.job.gate import GateComparison, QualityGate
from disttrain.record import Record
from disttrain.reports import PositiveClass
from disttrain.restarts import Restart
from disttrain_worker.graph.layout import GraphLayout
from disttrain_worker.metrics.records import (
    Calibration,
    ClassMetrics,
    Column,
    Curve,
    Intervals,
    Metrics,
    QuantileMetrics,
    Segment,
)
from disttrain_worker.prediction.drift import Drift
from disttrain_worker.prediction.effects import Effects
from disttrain_worker.publish import read_manifest, read_published
from disttrain_worker.storage import File, check_claim
from disttrain_worker.training.search.records import SearchDetails, TrialEntry

_DOCUMENTS = {"feature_importance.json": "importance", "graph.json": "graph"}
_LEADING_FIRST = ("test", "validation")

Curves = dict[str, list[float | None]]


class Rank(Record):
    rows: dict[str, int]
    seconds: float
    cpu_seconds: float
    peak_memory: int


class Confusion(Record):
    table: str
    shown: list[int]
    counts: list[list[int]]
    rows: list[int]
    correct: list[int]


class Residuals(Record):
    table: str
    low: float
    high: float
    counts: list[int]
    below: int
    above: int


class Importance(Record):
    total_gain: dict[str, float]


class MaxComputeInput(Record):
    location: str
    rows: int
    version: str


class SnapshotInput(Record):
    version: int | None = None
    committed_at: datetime | None = None


class Input(Record):
    locations: list[str]
    files: list[File] = []
    downloads: list[MaxComputeInput] = []
    snapshots: list[SnapshotInput] = []
    digest: str | None = None
    plan: Any = None  # if ranks saw different files, it numbered the rows


class SplitMade(Record):
    kind: Literal["random", "stratified", "time", "group", "tables"]
    column: str | None = None


class Refit(Record):
    held_out: int
    best: int | None = None  # the round; a search has one for each fold


class ParentModel(Record):
    location: str
    rounds: int = 0
    epochs: int = 0


class ResultFile(Record):
    path: str
    size: int
    sha256: str


class Published(Record):
    location: str
    task: str
    job: str
    spec: dict[str, Any] | None = None  # without defaults; release 0.1.0 recorded none
    attempt: int
    restarts: list[Restart] = []
    resumed: bool
    finished_at: datetime
    ranks: list[Rank] = Field(min_length=1)
    files: list[ResultFile]
    inputs: dict[str, Input] = {}
    other_inputs: dict[str, Any] = {}
    model: dict[str, str] = {}
    rows: dict[str, int] = {}
    split: SplitMade | None = None
    refit: Refit | None = None
    parent: ParentModel | None = None
    search: SearchDetails | None = None
    trials: list[TrialEntry] = []
    notes: list[str] = []
    params: dict[str, Any] = {}
    blend: list[dict[str, Any]] = []  # the parameters in which the blended boosters differ
    features: list[str] | dict[str, int] | None = None  # of a graph, the width of each node type
    renamed_features: dict[str, str] = {}
    classes: list[Any] | None = None
    rounds: int | None = None
    epochs: int | None = None
    metrics: dict[str, Metrics] = {}
    unweighted_metrics: dict[str, Metrics] = {}  # of the tables that have weights
    baseline_metrics: dict[str, Metrics] = {}
    intervals: dict[str, Intervals] = {}
    threshold: float | None = None
    positive_class: PositiveClass | None = None
    class_metrics: dict[str, list[ClassMetrics]] = {}
    quantile_metrics: dict[str, list[QuantileMetrics]] = {}
    curves: list[Curve] = []
    calibration: Calibration | None = None
    segments: dict[str, list[Segment]] = {}
    columns: list[Column] = []
    quality_gate: QualityGate | None = None
    comparison: GateComparison | None = None  # with the model that this one replaced
    # First the steps, under the name of their unit; then the curves of each table.
    history: dict[str, list[int] | Curves] = {}
    confusion: Confusion | None = None
    residuals: Residuals | None = None
    importance: Importance | None = None
    contributions: Effects | None = None
    drift: Drift | None = None
    graph: GraphLayout | None = None
    parts: int | None = None
    method: str | None = None
    edge_cut: float | None = None
    balance: float | None = None

    def own_length(self, unit: str) -> int | None:
        """The model's rounds or epochs, less those of the model that it continues."""
        length = {"round": self.rounds, "epoch": self.epochs}.get(unit)
        return length and length - (self.parent.rounds + self.parent.epochs if self.parent else 0)

    @property
    def tables(self) -> list[str]:
        """Those that have metrics, the most telling first."""
        present = [table for table in (*_LEADING_FIRST, *self.metrics) if self.metrics.get(table)]
        return list(dict.fromkeys(present))

    @property
    def leading(self) -> str:
        return next(iter(self.tables), "")

    @property
    def levels(self) -> list[float]:
        """Of the quantiles that the model predicts."""
        return [each.level for each in self.quantile_metrics.get(self.leading, ())]

    @property
    def seconds(self) -> float:
        return max(rank.seconds for rank in self.ranks)

    @property
    def label(self) -> str | None:
        described = (column.name for column in self.columns if column.role == "label")
        nodes = self.setting("graph", "nodes") or []
        wanted = [node["label"] for node in nodes if "label" in node]
        alone = wanted[0] if len(wanted) == 1 else None
        return next(described, self.setting("data", "label") or alone)

    @property
    def feature_names(self) -> list[str]:
        """As the table spells them. A graph has none."""
        features = self.features if isinstance(self.features, list) else []
        return [self.as_written(name) for name in features]

    @property
    def parameters(self) -> dict[str, Any]:
        """One in which blended boosters differ has a value for each."""
        own = dict.fromkeys(name for member in self.blend for name in member)
        return self.params | {
            name: [member.get(name, "default") for member in self.blend] for name in own
        }

    def setting(self, *path: str) -> Any:
        """A field of the spec, or None if the job left it out."""
        found: Any = self.spec
        for name in path:
            found = found.get(name) if isinstance(found, dict) else None
        return found

    def baseline(self, table: str, metric: str) -> float | None:
        return self.baseline_metrics.get(table, {}).get(metric)

    def interval(self, table: str, metric: str) -> tuple[float, float] | None:
        return self.intervals[table].metrics.get(metric) if table in self.intervals else None

    def row_count(self, table: str) -> int | None:
        """How many rows that table's metrics were measured on."""
        if self.refit and table == "validation":
            return self.refit.held_out
        return self.rows.get("labelled" if table == "input" else table)

    def metrics_of(self, table: str) -> str:
        """What to call the table beside its `metrics`."""
        return f"{table}, weighted" if table in self.unweighted_metrics else table

    def as_written(self, feature: str) -> str:
        return self.renamed_features.get(feature, feature)


def read_output(location: str) -> Published:
    check_claim(location)
    manifest = read_manifest(location)
    if manifest is None:
        raise DataError(
            f"{location} holds no manifest.json; name the `output` of a job that has succeeded"
        )
    names = {file.get("name", file["path"]) for file in manifest["files"]}
    documents = {
        field: json.loads(read_published(location, manifest, name))
        for name, field in _DOCUMENTS.items()
        if name in names
    }
    try:
        return Published.model_validate(manifest | documents | {"location": location})
    except ValidationError as error:
        problem = error.errors()[0]
        field = ".".join(map(str, problem["loc"]))
        raise DataError(
            f"the manifest in {location} is damaged at {field}: {problem['msg']}"
        ) from None
