"""One call, or one manifest, takes a table to an exact model. docs/python.md is the guide.

    result = disttrain.fit(frame, label="churned", validation_fraction=0.2)
    result.metrics["validation"]["auc"], result.model.predict(rows)

Ranks and the operator import this package too, so each name loads its module on first use.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from disttrain.errors import (
    AccessError,
    ClusterError,
    DataError,
    DeviceError,
    ExportError,
    GateError,
    InputChangedError,
    JobError,
    JobFailedError,
    MemoryLimitError,
    OutputError,
    SpecError,
    SupersededError,
    TrackingError,
    UnavailableError,
    WaitTimeoutError,
)

_MODULES = {
    **dict.fromkeys(("fit", "run", "submit"), "disttrain.api.calls"),
    **dict.fromkeys(("load_model", "Model"), "disttrain_worker.prediction"),
    "load_part": "disttrain_worker.graph",
    "Job": "disttrain.job",
    "JobContext": "disttrain_worker.functions.context",
    "JobHandle": "disttrain.api.handle",
    "JobResult": "disttrain.api.result",
}

if TYPE_CHECKING:
    from disttrain.api.calls import fit, run, submit
    from disttrain.api.handle import JobHandle
    from disttrain.api.result import JobResult
    from disttrain.job import Job
    from disttrain_worker.functions.context import JobContext
    from disttrain_worker.graph import load_part
    from disttrain_worker.prediction import Model, load_model
else:

    def __getattr__(name):
        if name not in _MODULES:
            raise AttributeError(f"module 'disttrain' has no attribute {name!r}")
        if _MODULES[name].startswith("disttrain_worker"):
            extra, modules = "worker", ["numpy", "pyarrow"]
            if _MODULES[name].endswith("prediction"):
                extra, modules = "predict", [*modules, "joblib", "pandas", "scipy", "xgboost"]
            import_module("disttrain.extras").require(extra, modules, name)
        return getattr(import_module(_MODULES[name]), name)

    def __dir__():
        return sorted({*globals(), *_MODULES})


__all__ = [
    "AccessError",
    "ClusterError",
    "DataError",
    "DeviceError",
    "ExportError",
    "GateError",
    "InputChangedError",
    "Job",
    "JobContext",
    "JobError",
    "JobFailedError",
    "JobHandle",
    "JobResult",
    "MemoryLimitError",
    "Model",
    "OutputError",
    "SpecError",
    "SupersededError",
    "TrackingError",
    "UnavailableError",
    "WaitTimeoutError",
    "fit",
    "load_model",
    "load_part",
    "run",
    "submit",
]
