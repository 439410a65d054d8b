"""Errors whose message is all that a user needs, so they are shown without a traceback."""

from functools import cached_property
from typing import Any


class JobError(Exception):
    """The base of our errors. `reason` is one word for the cause, as in a job's status."""

    reason = "Error"
    permanent = True  # a rank that raises it is not retried

    @cached_property
    def message(self) -> str:
        """The cause in a sentence. For a job that failed, `str()` adds its rank and its log."""
        return str(self)


class SpecError(JobError):
    reason = "InvalidSpec"


class DataError(JobError):
    reason = "BadData"


class InputChangedError(JobError):
    reason = "InputChanged"


class AccessError(JobError):
    """Wrong or missing credentials, or a location that they may not read or write."""

    reason = "AccessDenied"


class OutputError(JobError):
    reason = "BadOutput"


class ExportError(JobError):
    """A format cannot express the model, or the export would not answer as the model does."""

    reason = "ExportRefused"


class DeviceError(JobError):
    reason = "NoGpu"


class MemoryLimitError(JobError):
    """The job cannot fit in the memory that its ranks may use, however little it keeps there."""

    reason = "InsufficientMemory"


class GateError(JobError):
    reason = "QualityGateFailed"


class TrackingError(JobError):
    """Before training, the tracking server could not be reached or refused the job's run."""

    reason = "TrackingFailed"


class SupersededError(JobError):
    """A later attempt, or another job, has taken over the output."""

    reason = "Superseded"


class UnavailableError(JobError):
    """A storage service kept failing; a later attempt may find it well."""

    reason = "StorageUnavailable"
    permanent = False


class JobFailedError(JobError):
    """A job failed for a reason with no class of its own, such as `Crashed` or `Stalled`."""


class WaitTimeoutError(JobError, TimeoutError):
    """The job had not ended in the time given, and goes on."""

    reason = "Timeout"


class ClusterError(JobError):
    """A cluster's API server refused a request with this HTTP `code`, or (0) gave no answer."""

    reason = "ClusterError"

    def __init__(self, message: str, code: int = 0, status: dict[str, Any] | None = None) -> None:
        super().__init__(message)
        self.code, self.status = code, status or {}


def error_for(reason: str, message: str, text: str) -> JobError:
    """The error of a job that ended for that reason. It prints as `text`."""
    kinds = {kind.reason: kind for kind in JobError.__subclasses__() if kind.__module__ == __name__}
    error = kinds.get(reason, JobFailedError)(text)
    error.reason, error.message = reason, message
    return error
