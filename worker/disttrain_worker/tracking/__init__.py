"""Records a training job in MLflow. Only rank 0 of a job with `tracking` imports that library."""

from typing import TYPE_CHECKING

from disttrain.environment import RankEnvironment
from disttrain_worker.libraries import require_full_image
from disttrain_worker.tracking.settings import configure

if TYPE_CHECKING:
    from disttrain_worker.tracking.tracker import Tracker


def tracker_for(env: RankEnvironment) -> "Tracker":
    require_full_image("tracking.mlflow", "mlflow", "mlflow")
    configure()
    from disttrain_worker.tracking.tracker import Tracker

    return Tracker(env)
