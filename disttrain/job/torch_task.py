"""The `torch` section: the built-in tabular network, or the user's own function."""

from typing import TYPE_CHECKING, Annotated, Any, Final, Literal, Self

from pydantic import Field, field_validator, model_validator
from pydantic.alias_generators import to_camel

from disttrain.errors import SpecError
from disttrain.job.fields import FUNCTION_PATTERN, FileLocation, Section
from disttrain.job.learners import learners_in
from disttrain.job.metric_names import METRICS, Problem, parse_metric

if TYPE_CHECKING:
    TorchModel = str
else:
    TorchModel = Literal[learners_in("torch")]

USUAL_EPOCHS: Final = 20
USUAL_PATIENCE: Final = 8
MODEL_ONLY: Final = (
    "hidden",
    "batch_size",
    "learning_rate",
    "dropout",
    "weight_decay",
    "metric",
    "early_stopping_epochs",
)


class TorchTask(Section):
    """Trains a network with PyTorch's DistributedDataParallel."""

    model: TorchModel | None = None
    """The built-in network for tables."""
    hidden: list[Annotated[int, Field(ge=1, le=16384)]] = Field(
        [256, 128], min_length=1, max_length=32
    )
    """The width of each hidden layer."""
    epochs: int | None = Field(None, ge=1, le=1_000_000)
    """The passes over the training rows; `job.epochs` in a `function`. Up to 20 by default."""
    batch_size: int | None = Field(None, ge=1)
    """The most rows in one step, on all ranks together. By default 16 to 1,024, by table size."""
    learning_rate: float = Field(0.003, gt=0, le=1000)
    """AdamW's highest rate, between a short warm-up and a cosine decay."""
    dropout: float = Field(0.1, ge=0, lt=1)
    """The share of hidden units that a training row does without."""
    weight_decay: float = Field(0.01, ge=0, le=1000)
    """AdamW's weight decay."""
    metric: str | None = Field(None, min_length=1)
    """What is measured after each epoch, such as `auc`. By default, the loss."""
    early_stopping_epochs: int | None = Field(None, ge=1)
    """Stop after this many epochs without a better `metric`. 8 if `epochs` is not set."""
    from_: FileLocation | None = Field(None, alias="from")
    """An earlier job's output, whose network this job goes on training. It may be `output`."""
    function: str | None = Field(None, pattern=FUNCTION_PATTERN)
    """Your own training function, as `train.py:main` or `package.module:main`."""
    params: dict[str, Any] = {}
    """Values for a `function`, which gets them as `job.params`."""
    unchecked_tensors: list[Annotated[str, Field(min_length=1)]] = []
    """Tensors of a `function`'s model that may hold NaN or an infinity, such as `crf.*`."""

    @property
    def most_epochs(self) -> int:
        return self.epochs or USUAL_EPOCHS

    @property
    def patience(self) -> int:
        """The epochs to wait for a better one.

        A job that sets only `epochs` waits for all of them. It never stops early, but it still
        keeps its best epoch.
        """
        return self.early_stopping_epochs or self.epochs or USUAL_PATIENCE

    def deciding_metric(self, problem: Problem, task_in_words: str) -> str:
        """`metric`, or else the loss that suits the label."""
        metric = self.metric or METRICS[problem][0]
        if parse_metric(metric).kind not in METRICS[problem]:
            raise SpecError(
                f"torch.metric: {metric} does not fit the {task_in_words}; use one of"
                f" {', '.join(METRICS[problem])}"
            )
        return metric

    @field_validator("metric")
    @classmethod
    def _known_metric(cls, metric: str | None) -> str | None:
        if metric:
            parse_metric(metric)
        return metric

    @model_validator(mode="after")
    def _model_or_function(self) -> Self:
        if (self.model is None) == (self.function is None):
            raise ValueError("set either model or function")
        if self.model and self.params:
            raise ValueError("params are only for a function")
        if self.model and self.unchecked_tensors:
            raise ValueError("uncheckedTensors is only for a function")
        for name in MODEL_ONLY if self.function else ():
            if getattr(self, name) != type(self).model_fields[name].default:
                raise ValueError(f"{to_camel(name)} has no effect on a function; use params")
        return self
