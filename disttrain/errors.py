"""Errors whose message is all that a user needs, so they are shown without a traceback."""


class JobError(Exception):
    """An explained failure. `reason` goes to the job's status; a permanent one is not retried."""

    reason = "Error"
    permanent = True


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


class DeviceError(JobError):
    reason = "NoGpu"


class GateError(JobError):
    reason = "QualityGateFailed"


class SupersededError(JobError):
    """A later attempt, or another job, has taken over the output."""

    reason = "Superseded"


class UnavailableError(JobError):
    """A storage service kept failing; a later attempt may find it well."""

    reason = "StorageUnavailable"
    permanent = False
