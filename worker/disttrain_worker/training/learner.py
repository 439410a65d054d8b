"""What a kind of model must do to be trained by the shared loop."""

import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from disttrain.job.learners import LEARNERS
from disttrain.job.metric_names import METRICS
from disttrain.job.tune import Space
from disttrain_worker.metrics import Evaluator
from disttrain_worker.runtime.checkpoints import State
from disttrain_worker.runtime.context import Runtime
from disttrain_worker.training.prepare import Prepared, prepare_table
from disttrain_worker.training.scorer import Scorer, Scores
from disttrain_worker.training.shrinkage import Shrinkage


@dataclass(frozen=True)
class Schedule:
    rounds: int  # boosting rounds or epochs, at most
    metrics: Sequence[str]  # measured on the validation rows after each; the last one decides
    patience: int | None = None  # stop after so many rounds without a better one, and keep the best
    steps: int = 1  # in each round. A checkpoint can be taken after any of them.
    train_measurements: int = 0  # without validation rows, how often to measure the training rows
    headline: Sequence[str] = ()  # the final metrics to show first, if not the deciding one
    refit_growth: float = 1  # a refit has more rows, and so this many times its trial's rounds
    measured_every: int = 1  # the rounds between two measurements of the validation rows
    milestones: Sequence[int] = ()  # the rounds after which a search compares it with other trials


@dataclass(frozen=True)
class Member:
    """A trial of a search, by itself or as a part of a blend."""

    params: Mapping[str, Any]
    number: int  # from 0
    rounds: int | None = None  # once they are known


@dataclass(frozen=True, kw_only=True)
class SearchDefaults:
    """How a learner is tuned on some data, where the job does not say."""

    metric: str
    evaluator: Evaluator
    space: Space = field(default_factory=dict)
    first: Sequence[dict[str, Any]] = ({},)  # the first trials' parameters, with that space
    base: dict[str, Any] = field(default_factory=dict)  # of a drawn trial, beside its draws
    # If trials can be blended into one model: its scores, from theirs.
    blend: Callable[[Sequence[Scores]], Scores] | None = None


@dataclass(frozen=True)
class Export:
    files: Mapping[str, bytes]
    details: Mapping[str, Any]  # for the manifest


class Learner(ABC):
    """One fit of one model. A subclass's `__init__` sets the model up, and sets `schedule`.

    All ranks call the methods together. Only `state` and `export` may run on rank 0 alone, and so
    must make no collective call. Each rank holds its own rows and a whole copy of the model.
    """

    files: ClassVar[Sequence[str]]  # the names or globs that it publishes
    unit: ClassVar[str] = "epoch"  # what it calls a round
    rate_field: ClassVar[str] = "learningRate"  # what to lower if training diverges
    can_shrink: ClassVar[bool] = False  # whether it has `shrink`
    schedule: Schedule

    def __init__(self, runtime: Runtime, data: Prepared) -> None:
        self.runtime = runtime
        self.evaluator = Evaluator(runtime.gang)
        self.marks = list(data.marks)  # all that a checkpoint depends on, beside spec and inputs

    @classmethod
    def prepare(cls, runtime: Runtime) -> Prepared:
        """Read the job's data. One result may serve many fits."""
        return prepare_table(runtime)

    @classmethod
    def search_defaults(cls, runtime: Runtime, data: Any) -> SearchDefaults:
        """`data` is what `prepare` gave. It must join no library's collective."""
        task = runtime.spec.torch
        metric = (task and task.metric) or METRICS[data.target.problem][0]
        return SearchDefaults(metric=metric, evaluator=Evaluator(runtime.gang))

    @classmethod
    def of_members(cls, runtime: Runtime, data: Any, members: Sequence[Member]) -> Self:
        """A learner with the parameters of these trials. Only one that can blend gets several."""
        return cls(runtime.with_params(members[0].params) if members else runtime, data)

    @abstractmethod
    def train(self, round_: int, first_step: int) -> Iterator[None]:
        """Take the steps of that round from `first_step` on, and yield after each.

        A step may depend only on `state` and its own number, so seed its draws by that number.
        """

    @abstractmethod
    def score(self, table: str) -> Scores:
        """This rank's rows of a table in `data.labels`. A regression's are as `Target.learnt`."""

    def final_scores(self, tables: Sequence[str]) -> dict[str, Scores]:
        """The same, once training is over."""
        return {table: self.score(table) for table in tables}

    @abstractmethod
    def state(self) -> State:
        """All that `restore` needs. The names `history`, `step` and `best/*` are the loop's."""

    @abstractmethod
    def restore(self, state: State) -> None: ...

    def blended(self, states: Sequence[State]) -> State:
        """The state of this blend, from those of its members, each trained by itself."""
        raise NotImplementedError

    def upgraded(self, state: State) -> State:
        """A checkpoint of an earlier format, as one of today's."""
        return state

    def snapshot(self) -> State:
        """What `rewind` needs to return to the model as it is now, the best so far."""
        return self.state()

    def rewind(self, round_: int, snapshot: State) -> None:
        self.restore(snapshot)

    def shrink(self, shrinkage: Shrinkage) -> None:
        """Draw the trained model's margins toward a constant."""
        raise NotImplementedError

    def shift(self, offsets: NDArray[np.float32]) -> None:
        """Add a constant to each of the trained model's quantiles."""
        raise NotImplementedError

    def deliver_predictions(self, data: Any) -> None:  # noqa: B027
        """Give `runtime.upload` any rows that are to be published beside the model."""

    @abstractmethod
    def export(self, data: Any) -> Export:
        """`data` is what `prepare` gave, and now has what was chosen since, such as a threshold."""

    @classmethod
    def load(cls, header: Mapping[str, Any], weights: Mapping[str, Any]) -> Scorer:
        """Open a model.safetensors that `export` wrote, for `load_model` and `predict` jobs."""
        raise NotImplementedError


def learner_class(name: str) -> type[Learner]:
    found: type[Learner] = pkgutil.resolve_name(LEARNERS[name].reference)
    return found
