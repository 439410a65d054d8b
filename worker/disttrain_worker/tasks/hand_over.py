"""After a tracked job has published: log its result, register its model, and note how that went."""

import logging
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from disttrain.errors import JobError
from disttrain.reports import TrackedRun
from disttrain_worker.publish import Output
from disttrain_worker.tracking.tracker import Tracker

log = logging.getLogger(__name__)


def hand_over(tracker: Tracker, output: Output, details: Mapping[str, Any]) -> TrackedRun:
    """`details` stand for the manifest of a function that has published nothing."""
    if (manifest := output.published()) is None:
        return tracker.finish(details, export=None)
    run = tracker.finish(manifest, partial(_export, output.location, manifest))
    try:
        output.amend({"tracking": run.to_dict()})
    except JobError as error:
        log.warning("The manifest does not say how the tracking ended: %s", error)
    return run


def _export(location: str, manifest: Mapping[str, Any], folder: Path) -> None:
    """The model that this manifest lists, and not one that a later job has put there."""
    from disttrain_worker.export import export_model
    from disttrain_worker.prediction.loading import ModelFile, published_model
    from disttrain_worker.prediction.model import Model

    file = ModelFile(published_model(location, manifest), location)
    export_model(Model(file, manifest["metrics"]), "mlflow", folder)
