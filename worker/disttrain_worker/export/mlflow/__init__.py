"""The MLflow format: a pyfunc model that carries disttrain's own code, which is on no index."""

from disttrain_worker.export.mlflow.folder import is_export, score, write

__all__ = ["is_export", "score", "write"]
