"""The `Runtime`, which every task is handed."""

import os
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

from disttrain.environment import GPUS_VARIABLE, RankEnvironment
from disttrain.job import JobSpec
from disttrain.job.length import length_field
from disttrain_worker.publish import Output
from disttrain_worker.runtime.checkpoints import Checkpoints
from disttrain_worker.runtime.communicator import Communicator
from disttrain_worker.runtime.inputs import Inputs
from disttrain_worker.runtime.memory import Allowance
from disttrain_worker.runtime.rendezvous import Links
from disttrain_worker.runtime.upload import Upload
from disttrain_worker.runtime.watchdog import Watchdog

if TYPE_CHECKING:
    from disttrain_worker.tracking.tracker import Tracker


@dataclass(frozen=True)
class Runtime:
    env: RankEnvironment
    host: str  # this rank's own address
    gang: Communicator
    watchdog: Watchdog
    # Only rank 0 touches the output, so a volume that one node can mount will do.
    output: Output | None
    inputs: Inputs
    checkpoints: Checkpoints
    upload: Upload
    allowance: Allowance
    # Closing it leaves the libraries' collectives. Not after an error: that would wait for ranks
    # that may be gone.
    collectives: ExitStack = field(default_factory=ExitStack)
    tracker: "Tracker | None" = None  # on rank 0 of a job with `tracking`

    @classmethod
    def open(
        cls,
        env: RankEnvironment,
        host: str,
        gang: Communicator,
        watchdog: Watchdog,
        allowance: Allowance,
    ) -> Self:
        assert env.spec.output is not None
        output = None if env.rank else Output.claim(env.spec.output, env.job_id, env.attempt)
        inputs, length = Inputs(env.spec, gang, output), length_field(env.spec)
        checkpoints = Checkpoints(gang, output, length.value_in(env.spec) if length else 0)
        upload = Upload(gang, output)
        return cls(env, host, gang, watchdog, output, inputs, checkpoints, upload, allowance)

    def for_trials(self, *, alone: bool = False) -> Self:
        """One without an output, which saves nothing. With `alone`, this rank is its whole gang."""
        runtime = self
        if alone:
            env = replace(self.env, spec=self.spec.model_copy(update={"replicas": 1}), rank=0)
            gang = Communicator(0, 1, Links(self.host, attempt=""))
            runtime = replace(self, env=env, gang=gang, collectives=ExitStack())
        checkpoints, upload = Checkpoints(runtime.gang, None, 0), Upload(runtime.gang, None)
        return replace(runtime, output=None, checkpoints=checkpoints, upload=upload, tracker=None)

    def with_params(self, params: Mapping[str, Any]) -> Self:
        """With a trial's parameters written into the job's task."""
        return replace(self, env=replace(self.env, spec=self.spec.with_params(params)))

    @property
    def spec(self) -> JobSpec:
        return self.env.spec

    @property
    def memory(self) -> int:
        """The bytes to plan with. No result may depend on them, since a lean attempt has fewer."""
        return self.allowance.budget

    @property
    def gpus(self) -> int:
        return int(os.environ.get(GPUS_VARIABLE) or 0)
