"""The `tracking` section: where a training job is recorded, beside its output."""

from typing import Final

from pydantic import Field

from disttrain.job.fields import Section

ONLY_TRAINING_IS_TRACKED: Final = "tracking is only for an xgboost, torch or gnn task"
NOTHING_TO_REGISTER: Final = (
    "tracking.mlflow.registerAs needs a model that scores rows by itself, which a gnn and a torch"
    " function do not give"
)


class Mlflow(Section):
    """Logs the job as one run, at the address and with the keys in MLflow's own variables."""

    experiment: str | None = Field(None, min_length=1, max_length=256, pattern=r"\S")
    """The run's experiment, made if it is new. By default MLFLOW_EXPERIMENT_NAME, or `Default`."""
    register_as: str | None = Field(None, max_length=256, pattern=r"^[^/:.\s][^/:]*$")
    """Add the published model as a version of this registered model. The name has no / or :."""


class Tracking(Section):
    """Records the spec, inputs, parameters, curves, metrics and trials of a training job."""

    mlflow: Mlflow
