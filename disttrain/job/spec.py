"""The job as a whole, and the rules that span its sections."""

import json
import re
from collections.abc import Mapping
from itertools import chain
from typing import Any, Final, Literal, Self

from pydantic import Field, field_validator, model_validator
from pydantic.alias_generators import to_camel

from disttrain.job.data import Data
from disttrain.job.fields import FileLocation, Quantity, Section
from disttrain.job.gate import NOTHING_TO_COMPARE, ONLY_FOR_TRAINING, QualityGate
from disttrain.job.gnn import GnnTask
from disttrain.job.gpus import check_one_each, gpus_in
from disttrain.job.graph import GRAPH_READERS, PARTITIONED_ALREADY, Graph
from disttrain.job.metric_names import check_level
from disttrain.job.partition import PartitionTask
from disttrain.job.search_space import Trainer, checked_space, with_params
from disttrain.job.tasks import (
    GRAPHS_ONLY,
    NOTHING_TO_PREDICT,
    USUAL_ROUNDS,
    PredictTask,
    XGBoostTask,
)
from disttrain.job.threshold import ONLY_FOR_BUILT_IN, Threshold
from disttrain.job.torch_task import USUAL_EPOCHS, TorchTask
from disttrain.job.tracking import NOTHING_TO_REGISTER, ONLY_TRAINING_IS_TRACKED, Tracking
from disttrain.job.tune import Space, Tune
from disttrain.job.tune_checks import check_tune
from disttrain.job.xgboost_params import check_fit, check_named_constraints
from disttrain.record import Record

GROUP: Final = "disttrain.dev"
VERSION: Final = "v1alpha1"
API_VERSION: Final = f"{GROUP}/{VERSION}"
KIND: Final = "DistTrainingJob"
PLURAL: Final = "disttrainingjobs"

MAX_REPLICAS: Final = 1024
MAX_NAME_LENGTH: Final = 63  # the name is the value of a label on every pod
NAME_PATTERN: Final = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*"
MAX_SPEC_KIB: Final = 100  # ranks get the spec in one environment variable, which holds 128 KiB
SPEC_TOO_LARGE: Final = (
    f"the spec is larger than {MAX_SPEC_KIB} KiB; name a folder or a glob in place of many files, "
    "and use ignore in place of many features"
)
TASKS: Final = ("xgboost", "torch", "predict", "partition", "gnn", "command")
TRAINING_TASKS: Final = ("xgboost", "torch", "gnn")
GATE_NEEDS_ROWS: Final = "qualityGate needs validation or test rows in data"
THRESHOLD_NEEDS_ROWS: Final = "threshold needs data.validation or data.validationFraction"
TOO_MANY_AT_LEAST: Final = "minReplicas cannot be more than replicas"
BUILT_IN_ONLY: Final = ("class_weight", "segments")


class Credentials(Section):
    """Where pods get the keys for object storage and MaxCompute."""

    secret_name: str = Field(min_length=1, max_length=253)
    """A Secret in the job's namespace. Each of its keys becomes an environment variable."""


class Resources(Section):
    """The compute resources of each rank."""

    requests: dict[str, Quantity] = {}
    """What each rank is guaranteed, such as `{cpu: 2, memory: 4Gi}`."""
    limits: dict[str, Quantity] = {}
    """What each rank may use at most."""


class RunPolicy(Section):
    """When the job runs, retries and is cleaned up."""

    backoff_limit: int = Field(3, ge=0)
    """How many crashes are retried. Evictions and lost nodes do not count."""
    active_deadline_seconds: int | None = Field(None, ge=1)
    """Fail the job this long after it started or was last resumed."""
    startup_deadline_seconds: int | None = Field(None, ge=1)
    """Fail the job when an attempt's ranks are not all running after this long, queueing aside."""
    stall_timeout_seconds: int = Field(120, ge=1)
    """Restart the job when a rank is frozen this long, or all are idle for ten times as long."""
    ttl_seconds_after_finished: int | None = Field(None, ge=0)
    """Delete the job, but not its output, this long after it ends."""
    clean_pod_policy: Literal["Running", "All", "None"] = "Running"
    """Which pods to delete when the job ends."""
    suspend: bool = False
    """Stop the pods; the job goes on from its checkpoint when this is false again."""
    queue: str | None = Field(None, min_length=1, max_length=63)
    """The Kueue LocalQueue to wait in."""


class JobSpec(Section):
    """What to run, on how many ranks, and where the result goes."""

    replicas: int = Field(1, ge=1, le=MAX_REPLICAS)
    """The number of ranks (WORLD_SIZE): one master and `replicas - 1` workers."""
    min_replicas: int | None = Field(None, ge=1, le=MAX_REPLICAS)
    """On a cluster, go on with as few ranks as this while there is no room for all."""
    data: Data | None = None
    graph: Graph | None = None
    xgboost: XGBoostTask | None = None
    torch: TorchTask | None = None
    predict: PredictTask | None = None
    partition: PartitionTask | None = None
    gnn: GnnTask | None = None
    command: list[str] | None = None
    """Your own program and its arguments, run on every rank. With `[]`, the `command` of the
    template's `trainer`, or else the image's entrypoint."""
    master_port: int | None = Field(None, ge=1, le=65535)
    """MASTER_PORT on a cluster. 29500 by default."""
    worker_port: int | None = Field(None, ge=1, le=65535)
    """Gives each worker a DNS name. A `command` gets those names in WORKER_ADDRS, and this port in
    WORKER_PORT."""
    output: FileLocation | None = None
    """The folder that receives the result and the checkpoints."""
    tune: Tune | None = None
    threshold: Threshold | None = None
    quality_gate: QualityGate | None = None
    tracking: Tracking | None = None
    seed: int = Field(0, ge=0, le=2**31 - 1)
    """Seeds sampling and the choice of held-out rows."""
    image: str | None = Field(None, min_length=1)
    """The image of every rank. By default, the worker image that the operator was given."""
    credentials: Credentials | None = None
    resources: Resources | None = None
    template: dict[str, Any] | None = None
    """A pod template for all ranks. Its container `trainer` is merged with ours."""
    master_template: dict[str, Any] | None = None
    """A pod template that is laid over `template` for rank 0."""
    worker_template: dict[str, Any] | None = None
    """A pod template that is laid over `template` for the other ranks."""
    run_policy: RunPolicy = RunPolicy()

    @model_validator(mode="after")
    def _one_complete_task(self) -> Self:
        if sum(getattr(self, task) is not None for task in TASKS) != 1:
            raise ValueError(f"set exactly one of {', '.join(TASKS)}")
        if self.command is None and self.output is None:
            raise ValueError("output is required")
        return self

    @model_validator(mode="after")
    def _possible_size(self) -> Self:
        if self.fewest_replicas > self.replicas:
            raise ValueError(TOO_MANY_AT_LEAST)
        return self

    @model_validator(mode="after")
    def _fitting_data(self) -> Self:
        data, xgboost, torch = self.data, self.xgboost, self.torch
        if data is None:
            if xgboost or (torch and torch.model):
                raise ValueError(f"{'xgboost' if xgboost else 'torch.model'} needs data")
            return self
        if not (xgboost or torch):
            raise ValueError("data is read only by an xgboost or torch task")
        if torch and torch.model and data.group:
            raise ValueError("torch.model cannot rank; leave out data.group, or use xgboost")
        stopping = (xgboost and xgboost.early_stopping_rounds and "earlyStoppingRounds") or (
            torch and torch.early_stopping_epochs and "earlyStoppingEpochs"
        )
        if stopping and not (data.has_validation or self.tune):
            raise ValueError(f"{stopping} needs data.validation or data.validationFraction")
        for name in BUILT_IN_ONLY if self.function else ():
            if getattr(data, name):
                raise ValueError(f"data.{to_camel(name)} has no effect on a function")
        return self

    @model_validator(mode="after")
    def _choosable_threshold(self) -> Self:
        if self.threshold and not self.learner:
            raise ValueError(ONLY_FOR_BUILT_IN)
        is_chosen = self.threshold and self.threshold.value is None
        if is_chosen and self.data and not (self.data.has_validation or self.finds_length):
            raise ValueError(THRESHOLD_NEEDS_ROWS)
        return self

    @model_validator(mode="after")
    def _fitting_graph(self) -> Self:
        if self.graph is None:
            if self.partition or self.gnn:
                raise ValueError(f"{self.task} needs graph")
            if self.predict and not self.predict.input:
                raise ValueError(NOTHING_TO_PREDICT)
            if self.predict and (self.predict.top_k or self.predict.embeddings):
                raise ValueError(GRAPHS_ONLY)
        elif not (self.partition or self.gnn or self.predict or (self.torch and self.function)):
            raise ValueError(GRAPH_READERS)
        elif self.partition and self.graph.partitioned:
            raise ValueError(PARTITIONED_ALREADY)
        return self

    @model_validator(mode="after")
    def _usable_gpus(self) -> Self:
        gpus = sum(gpus_in(self.resources.to_dict()).values()) if self.resources else 0
        if self.command is None:
            check_one_each(gpus, self.replicas)
        return self

    @model_validator(mode="after")
    def _trainable(self) -> Self:
        if self.xgboost and self.data and not self.xgboost.function:
            if self.xgboost.quantiles and self.data.group:
                raise ValueError("xgboost.quantiles cannot rank; leave out data.group")
            check_fit(self.xgboost.params, self.replicas, grouped=self.data.group is not None)
            if self.data.split:
                check_named_constraints(self.xgboost.params)
        return self

    @model_validator(mode="after")
    def _measurable_gate(self) -> Self:
        if self.quality_gate and self.task not in TRAINING_TASKS:
            raise ValueError(ONLY_FOR_TRAINING)
        if self.quality_gate and self.quality_gate.no_worse and (self.function or not self.data):
            raise ValueError(NOTHING_TO_COMPARE)
        if self.quality_gate and not self.function:
            if self.data and not (self.data.has_validation or self.data.has_test):
                raise ValueError(GATE_NEEDS_ROWS)
            try:
                check_level(self.quality_gate.metric, self.xgboost.levels if self.xgboost else None)
            except ValueError as error:
                raise ValueError(f"qualityGate: {error}") from None
        return self

    @model_validator(mode="after")
    def _tunable(self) -> Self:
        if self.tune:
            check_tune(self.tune, self.task, self.trainer, self.data)
        return self

    @model_validator(mode="after")
    def _trackable(self) -> Self:
        if self.tracking and not self.trainer:
            raise ValueError(ONLY_TRAINING_IS_TRACKED)
        scores_rows = self.xgboost or (self.torch and not self.function)
        if self.tracking and self.tracking.mlflow.register_as and not scores_rows:
            raise ValueError(NOTHING_TO_REGISTER)
        return self

    @property
    def fewest_replicas(self) -> int:
        return self.min_replicas or self.replicas

    @property
    def templates(self) -> dict[str, dict[str, Any]]:
        """The pod templates that are set, by the name of their field."""
        fields = {
            "template": self.template,
            "masterTemplate": self.master_template,
            "workerTemplate": self.worker_template,
        }
        return {name: template for name, template in fields.items() if template}

    @property
    def task(self) -> str:
        return next(task for task in TASKS if getattr(self, task) is not None)

    @property
    def trainer(self) -> Trainer | None:
        """The task, if it trains a model."""
        return self.xgboost or self.torch or self.gnn

    @property
    def search_space(self) -> Space:
        """`tune.space`, with parameters under their main names."""
        assert self.tune and self.trainer
        return checked_space(self.tune.space, self.task, self.trainer)

    def with_params(self, params: Mapping[str, Any]) -> Self:
        """The same job with a trial's parameters written into its task."""
        assert self.trainer
        return self.model_copy(update={self.task: with_params(self.trainer, params)})

    @property
    def learner(self) -> str | None:
        """Its name in the table of learners, if the task trains a built-in model."""
        if self.gnn and self.gnn.task == "link":
            return f"{self.gnn.model}-link"
        if network := self.torch or self.gnn:
            return network.model
        return "xgboost" if self.xgboost and not self.function else None

    @property
    def function(self) -> str | None:
        """The user's own function, if the task is one."""
        task = self.xgboost or self.torch
        return task.function if task else None

    @property
    def parent(self) -> str | None:
        """Where the model is that the job continues: its task's `from`."""
        return self.trainer.from_ if self.trainer else None

    @property
    def finds_length(self) -> bool:
        """Whether the job leaves it to us how long to train on its table."""
        if torch := self.torch:
            return bool(torch.model) and not (torch.epochs or torch.early_stopping_epochs)
        if (trees := self.xgboost) and self.tune and self.tune.searches:
            return trees.leaves_length_to_us
        return bool(trees and trees.uses_default_recipe)

    def with_usual_length(self, *, written: bool) -> Self:
        """The same job, with 100 rounds or 20 epochs written out or left out.

        Stored digests and fingerprints do not tell the two apart.
        """
        section, field, usual = ("torch", "epochs", USUAL_EPOCHS)
        if self.xgboost:
            section, field, usual = ("xgboost", "rounds", USUAL_ROUNDS)
        task = getattr(self, section)
        if task is None or getattr(task, field) not in (None, usual):
            return self
        task = task.model_copy(update={field: usual if written else None})
        return self.model_copy(update={section: task})

    @property
    def read_by_all(self) -> list[str]:
        """The locations that every rank reads."""
        tables = list(chain(*self.data.tables.values())) if self.data else []
        tables += (self.predict and self.predict.input) or []
        assignments = self.partition and self.partition.assignments
        graph = self.graph.locations if self.graph else []
        return [*tables, *graph, *([assignments] if assignments else [])]

    @property
    def read_by_master(self) -> list[str]:
        """The locations, beside `output`, that only rank 0 opens."""
        model = self.predict.model if self.predict else self.parent
        return [model] if model else []


class Metadata(Record):
    name: str
    namespace: str | None = None
    uid: str | None = None
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}

    @field_validator("name")
    @classmethod
    def _usable_name(cls, name: str) -> str:
        if len(name) > MAX_NAME_LENGTH:
            raise ValueError(f"a job's name has at most {MAX_NAME_LENGTH} characters")
        if not re.fullmatch(NAME_PATTERN, name):
            raise ValueError("use lower-case letters and digits, with - or . only between them")
        return name


class Job(Section):
    """A distributed training or prediction job."""

    api_version: Literal["disttrain.dev/v1alpha1"]
    kind: Literal["DistTrainingJob"]
    metadata: Metadata
    spec: JobSpec

    @field_validator("spec", mode="before")
    @classmethod
    def _small_enough(cls, spec: object) -> object:
        # Spaced as the cluster's admission policy prints it, so that both count alike.
        text = json.dumps(spec, separators=(", ", ":"), ensure_ascii=False, default=str)
        if len(text.encode()) > MAX_SPEC_KIB * 1024:
            raise ValueError(SPEC_TOO_LARGE)
        return spec
