"""The `xgboost` and `predict` sections."""

from typing import Annotated, Any, Final, Self

from pydantic import Field, model_validator

from disttrain.job.csv_options import CsvOptions
from disttrain.job.data import AsOf, Where
from disttrain.job.fields import FUNCTION_PATTERN, Column, FileLocation, Section, Table
from disttrain.job.xgboost_params import TASK_PARAMS, check_quantiles, checked_params

USUAL_ROUNDS: Final = 100
QUANTILES_NOT_FOR_FUNCTION: Final = "quantiles has no effect on a function"
NOTHING_TO_PREDICT: Final = "predict needs input or a graph"
GRAPHS_ONLY: Final = "predict.topK and predict.embeddings need a graph"


class XGBoostTask(Section):
    """Boosts trees over XGBoost's collective. Left empty, it finds good settings by itself."""

    params: dict[str, Any] = {}
    """XGBoost parameters. A `function` gets them, unchecked, as `job.params`."""
    rounds: int | None = Field(None, ge=1, le=1_000_000)
    """The number of boosting rounds. By default the job finds it. It is 100 instead with a
    `function` or `earlyStoppingRounds`, or with a tree parameter but no `from` or search."""
    early_stopping_rounds: int | None = Field(None, ge=1)
    """Stop after this many rounds without a better last `eval_metric`, and keep the best round."""
    from_: FileLocation | None = Field(None, alias="from")
    """An earlier job's output, to whose model this job adds trees. It may be `output` itself."""
    quantiles: list[Annotated[float, Field(ge=1e-6, le=1 - 1e-6)]] | None = Field(
        None, min_length=1, max_length=99
    )
    """Predict these quantiles of a numeric label: `[0.1, 0.5, 0.9]` gives an 80% interval."""
    function: str | None = Field(None, pattern=FUNCTION_PATTERN)
    """Your own training function, as `train.py:main` or `package.module:main`."""

    @model_validator(mode="after")
    def _known_params(self) -> Self:
        if self.function is None:
            checked = checked_params(self.params)
            check_quantiles(checked, self.levels)
            if checked.get("booster") == "dart" and self.early_stopping_rounds:
                raise ValueError(
                    "dart rescales earlier trees, so it cannot use earlyStoppingRounds"
                )
        elif self.early_stopping_rounds:
            raise ValueError("earlyStoppingRounds has no effect on a function; stop in its code")
        elif self.quantiles:
            raise ValueError(QUANTILES_NOT_FOR_FUNCTION)
        return self

    @property
    def levels(self) -> list[float] | None:
        """`quantiles` in ascending order, each once."""
        return self.quantiles and sorted(set(self.quantiles))

    @property
    def most_rounds(self) -> int:
        return self.rounds or USUAL_ROUNDS

    @property
    def leaves_trees_to_us(self) -> bool:
        return checked_params(self.params).keys() <= TASK_PARAMS

    @property
    def leaves_length_to_us(self) -> bool:
        """Dart rescales earlier trees, so it has no best round to find."""
        is_set = self.function or self.rounds or self.early_stopping_rounds
        return not is_set and self.params.get("booster") != "dart"

    @property
    def uses_default_recipe(self) -> bool:
        """Whether the job leaves the number of rounds to us and, unless it continues, the trees."""
        return self.leaves_length_to_us and bool(self.from_ or self.leaves_trees_to_us)


class PredictTask(Section):
    """Scores a table with a trained model, or `graph` with a GNN."""

    model: FileLocation
    """The output of an earlier job, or a model file."""
    input: Table | None = None
    """The table to score: a file, folder, glob or table, or a list. With a `graph`, it has
    the pairs of nodes to score, or with `topK` the sources to find links for."""
    src: Column = "src"
    """With a `graph`, the column of `input` that holds the id of each pair's source."""
    dst: Column = "dst"
    """With a `graph`, the column of `input` that holds the id of each pair's destination."""
    top_k: int | None = Field(None, ge=1, le=10_000)
    """With a `graph`, how many new links to write for each source in `input`. Without `input`,
    every source gets them, and the default is 10."""
    embeddings: bool = False
    """With a `graph`, also write each node's vector, to `embeddings/<node type>/`."""
    as_of: AsOf | None = None
    """The version, snapshot id, tag or time at which to read a Delta or Iceberg table."""
    where: Where | None = None
    """Score only the rows that meet this SQL condition, such as `day >= '2024-01-31'`."""
    keep: list[Column] = []
    """Input columns to copy next to each prediction."""
    reasons: int = Field(0, ge=0, le=100)
    """How many of each row's strongest columns to write, with their values and contributions."""
    allow_unseen: list[Column] = []
    """Columns that may be empty, or hold other categories or indices than in training."""
    time_zone: str | None = Field(None, min_length=1)
    """The zone of times that name none, such as `Asia/Tokyo`, for a column that has a zone in
    only one of training and `input`."""
    category_codes: bool = False
    """The input holds the codes 0, 1, ... of a stock model that has no names for its categories."""
    ignore_model_fields: list[str] = []
    """Fields of a newer XGBoost's model file that ours drops, and that scores do not depend on."""
    csv: CsvOptions = CsvOptions()
