"""Stores a job and its code. A job of the same name that still runs is never lost by accident."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from http import HTTPStatus

from pydantic import ValidationError

from disttrain.cluster import remedies
from disttrain.cluster.client import NamespaceClient, Raw, status_of
from disttrain.cluster.code import CODE_ANNOTATION, Code, local_code
from disttrain.errors import ClusterError, SpecError
from disttrain.job import Job, JobSpec
from disttrain.pods.defaults import with_defaults


def apply_job(api: NamespaceClient, job: Job, say: Callable[[str], None], *, replace: bool) -> Raw:
    """The job as stored: new, edited or unchanged."""
    code = local_code(job)
    if job.spec.function and not code:
        say(f"{job.spec.function} names no file here, so the job's image or a volume must hold it")
    try:
        return _Applier(api, job, code, say).apply(replace=replace)
    except ClusterError as error:
        raise remedies.explained(error, api) from None


def with_uid(job: Job, stored: Raw) -> Job:
    """The job with the uid that it was stored under, from which its objects are named."""
    metadata = job.metadata.model_copy(update={"uid": stored["metadata"]["uid"]})
    return job.model_copy(update={"metadata": metadata})


@dataclass(frozen=True)
class _Applier:
    api: NamespaceClient
    job: Job
    code: Code | None
    say: Callable[[str], None]

    def apply(self, *, replace: bool) -> Raw:
        if self.code:  # so that missing rights or quota shows before anything has changed
            self._store_code(self.job, self.code.map_name(self.job), dryRun="All")
        # The server judges a job before it looks at the name, so a bad one displaces nothing.
        while (created := self._create()) is None:
            if (stored := self.api.find_job(self._name)) is None:
                continue
            if "deletionTimestamp" in stored["metadata"]:
                self.say(f"Waiting for the pods of the earlier {self._name} to stop")
                self.api.await_removal(stored)
            elif kept := None if replace else self._reuse(stored):
                return kept
            else:
                self.say(
                    f"Replacing the earlier {self._name} ({status_of(stored).phase or 'Pending'})"
                )
                self.api.delete_job(stored)
        return created

    @property
    def _name(self) -> str:
        return self.job.metadata.name

    def _body(self, earlier_code: str = "") -> Raw:
        body = self.job.model_dump(mode="json", exclude_unset=True, exclude_none=True)
        body["metadata"].pop("uid", None)
        if self.code:
            self.code.mount(body, self.job.spec.task, self.code.map_name(self.job, earlier_code))
        return body

    def _create(self) -> Raw | None:
        """None if the name is taken. The job comes first, so its code is never without an owner."""
        try:
            created = self.api.call("POST", self.api.jobs, self._body(), fieldValidation="Strict")
        except ClusterError as error:
            if error.status.get("reason") == "AlreadyExists":
                return None
            raise
        try:
            self._ensure_code(created)
        except BaseException:
            with suppress(ClusterError):
                self.api.delete_job(created)
            raise
        shipped = f", with {self.code}" if self.code else ""
        self.say(f"Submitted {self._name} to namespace {self.api.namespace}{shipped}")
        return created

    def _reuse(self, stored: Raw) -> Raw | None:
        """The stored job, edited if need be; None if it has ended and this one differs."""
        body = self._body(_code_of(stored))
        changes = _changes(stored, body)
        if status_of(stored).ended:
            if not changes:
                self.say(f"{self._name} has ended and is unchanged; --replace runs it again")
            return None if changes else stored
        if changes:
            stored = self._edit(stored, body, changes)
        else:
            self.say(f"{self._name} is already in namespace {self.api.namespace}, unchanged")
        self._ensure_code(stored)  # in case the first submit was killed halfway
        return stored

    def _edit(self, stored: Raw, body: Raw, changes: list[str]) -> Raw:
        refusal = SpecError(
            f"{self._name} has not ended, and this changes its {', '.join(changes)}. Stop it and "
            "start anew with --replace, or run both with --set metadata.name=NAME"
        )
        if _code_of(stored) != _code_of(body):
            raise refusal
        try:
            edited = self.api.edit_job(stored, "/spec", body["spec"])
        except ClusterError as error:  # the CRD says which edits a stored job can take
            raise refusal if error.code == HTTPStatus.UNPROCESSABLE_ENTITY else error from None
        self.say(f"Changed the {', '.join(changes)} of {self._name}")
        return edited

    def _ensure_code(self, stored: Raw) -> None:
        if not self.code:
            return
        try:
            self._store_code(with_uid(self.job, stored), _code_of(stored))
        except ClusterError as error:
            if error.status.get("reason") != "AlreadyExists":
                raise

    def _store_code(self, owner: Job, name: str, **query: str) -> None:
        assert self.code
        self.api.call("POST", self.api.config_maps, self.code.config_map(owner, name), **query)


def _code_of(job: Raw) -> str:
    return str(job["metadata"].get("annotations", {}).get(CODE_ANNOTATION, ""))


def _changes(stored: Raw, body: Raw) -> list[str]:
    """The fields that differ once defaults are filled in."""
    if _code_of(stored) != _code_of(body):
        return ["code"]
    specs = (with_defaults(job["spec"], status_of(stored).job_defaults) for job in (stored, body))
    try:
        old, new = (JobSpec.model_validate(spec).to_dict() for spec in specs)
    except ValidationError:
        return ["spec"]
    return [field for field in old | new if old.get(field) != new.get(field)]
