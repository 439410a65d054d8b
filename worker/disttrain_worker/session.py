"""What every task works with: its gang, its inputs, its checkpoints and its output."""

import hashlib
import json
import logging
import os
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Self

from disttrain.environment import GPUS_VARIABLE, MEMORY_VARIABLE, RankEnvironment
from disttrain.errors import OutputError, UnavailableError
from disttrain.reports import Result
from disttrain_worker.gang.star import Gang
from disttrain_worker.gang.watchdog import Watchdog
from disttrain_worker.publish import Output, StagedFile, read_manifest
from disttrain_worker.tables import Listing, list_table

log = logging.getLogger(__name__)

CHECKPOINT_SECONDS = 5.0
CHECKPOINT_SHARE = 0.02  # of the run's time, at most


class Session:
    """Only rank 0 touches the output, so a volume that one node can mount will do."""

    output: Output  # on rank 0

    def __init__(self, env: RankEnvironment, host: str, gang: Gang, watchdog: Watchdog) -> None:
        self.env = env
        self.spec = env.spec
        self.host = host
        self.gang = gang
        self.watchdog = watchdog
        self.is_master = env.rank == 0
        self._inputs: dict[str, Listing] = {}
        self._checkpoint_due_at = 0.0

    @classmethod
    def open(cls, env: RankEnvironment, host: str, gang: Gang, watchdog: Watchdog) -> Self:
        session = cls(env, host, gang, watchdog)
        if session.is_master:
            assert env.spec.output is not None
            session.output = Output.claim(env.spec.output, env.job_id, env.attempt)
        return session

    @property
    def memory(self) -> int:
        """The bytes that this rank may use."""
        machine = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        return int(os.environ.get(MEMORY_VARIABLE) or machine // self.env.world_size)

    @property
    def gpus(self) -> int:
        return int(os.environ.get(GPUS_VARIABLE) or 0)

    def on_master(self, compute: Callable[[], Any]) -> Any:
        """A JSON value that rank 0 computes for all."""
        return self.gang.broadcast(compute() if self.is_master else None)

    def reserve(self, names: Iterable[str]) -> None:
        """Learn before the work, not after it, that something else is in the result's way."""

        def check() -> None:
            self.output.check_free(names)
            earlier = (read_manifest(self.output.location) or {}).get("task", self.spec.task)
            if earlier != self.spec.task:
                raise OutputError(
                    f"{self.output.location} holds the result of an earlier {earlier} job, which"
                    f" this {self.spec.task} job would replace; choose another output"
                )

        self.on_master(check)

    def list_inputs(self, **tables: Sequence[str] | None) -> dict[str, Listing]:
        """The files of each table as this job first saw them, whatever has been added since."""

        def list_all() -> dict[str, Any]:
            return {name: list_table(table).to_dict() for name, table in tables.items() if table}

        pinned = self.on_master(lambda: self.output.pin("inputs", list_all))
        self._inputs = {name: Listing.model_validate(listing) for name, listing in pinned.items()}
        return self._inputs

    def fingerprint(self, *extra: str) -> str:
        """Names all that the result depends on. The number of replicas is not among it."""
        spec = self.spec.model_dump(mode="json", exclude={"replicas", "run_policy", "output"})
        inputs = {name: listing.fingerprint() for name, listing in self._inputs.items()}
        return hashlib.sha256(
            json.dumps([spec, inputs, extra], sort_keys=True).encode()
        ).hexdigest()

    def load_checkpoint(self, fingerprint: str) -> dict[str, bytes] | None:
        """Collective."""
        files = (self.output.load_checkpoint(fingerprint) if self.is_master else None) or {}
        names = self.gang.broadcast(list(files))
        files = {name: self.gang.broadcast_bytes(files.get(name, b"")) for name in names}
        self._checkpoint_due_at = time.monotonic() + CHECKPOINT_SECONDS
        return files or None

    @property
    def checkpoint_due(self) -> bool:
        return self.is_master and time.monotonic() >= self._checkpoint_due_at

    def save_checkpoint(self, fingerprint: str, make: Callable[[], Mapping[str, bytes]]) -> None:
        """On rank 0. Storage that is down for a while costs a checkpoint, not the run."""
        started = time.monotonic()
        try:
            self.output.save_checkpoint(fingerprint, make())
        except UnavailableError as error:
            log.warning("No checkpoint this time: %s", error)
        now = time.monotonic()
        self._checkpoint_due_at = now + max(CHECKPOINT_SECONDS, (now - started) / CHECKPOINT_SHARE)

    def publish(self, files: Sequence[StagedFile], details: Mapping[str, Any]) -> None:
        """On rank 0."""
        about = {
            "task": self.spec.task,
            "job": self.env.job_name,
            "attempt": self.env.attempt,
            "replicas": self.env.world_size,
            "inputs": {name: listing.to_dict() for name, listing in self._inputs.items()},
        }
        self.output.publish(files, about | dict(details))

    def close(self) -> Result | None:
        """No rank succeeds before the result is out."""
        self.gang.allgather(None)
        if not self.is_master:
            self.gang.broadcast(None)
            return None
        self.watchdog.finish()
        self.gang.broadcast(None)
        manifest = self.output.published() or {}
        return Result.model_validate(manifest | {"output": self.spec.output})
