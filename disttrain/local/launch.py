"""What each rank is started with: the command, variables and sizes that its pod would have."""

import os
import sys
import uuid
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from disttrain.environment import (
    HOST_VARIABLE,
    MACHINE_SHARE_VARIABLE,
    MEMORY_VARIABLE,
    WORKER_MODULE,
    RankEnvironment,
    allocator_variables,
    process_variables,
    thread_variables,
)
from disttrain.errors import SpecError
from disttrain.extras import require
from disttrain.job import Job, JobSpec
from disttrain.machine import memory_ceiling
from disttrain.pods import Gang, build_pod
from disttrain.pods.templates import trainer_of, user_template
from disttrain.pods.variables import allowance, expanded, fixed_variables, gpus_of
from disttrain.restarts import Restart

LOOPBACK = "127.0.0.1"
_PREDICT_LIBRARIES = ("joblib", "numpy", "pyarrow", "xgboost")
_WORKER_LIBRARIES = (*_PREDICT_LIBRARIES, "sklearn")
_TORCH_LIBRARIES = ("psutil", "safetensors", "torch")
# Our worker may need a pod's whole grace period for its checkpoint; a command gets Docker's.
_WORKER_GRACE_SECONDS, _COMMAND_GRACE_SECONDS = 30, 10


@dataclass(frozen=True)
class Launch:
    job: Job
    claims: Path
    cores: int
    memory: int
    job_id: str = field(default_factory=lambda: str(uuid.uuid4()))
    restarts: tuple[Restart, ...] = ()

    def command(self, rank: int, variables: dict[str, str]) -> list[str]:
        if self.job.spec.command is None:
            return [sys.executable, "-m", WORKER_MODULE]
        trainer = self._trainer(rank)
        command, args = (
            [expanded(word, variables) for word in trainer.get(field, [])]
            for field in ("command", "args")
        )
        return [*(command or self.job.spec.command), *args]

    def variables(self, attempt: int, rank: int, port: int, folder: Path) -> dict[str, str]:
        """`folder` is the rank's own, for its temporary files and its outcome."""
        spec, name = self.job.spec, self.job.metadata.name
        identity = RankEnvironment(
            spec, name, self.job_id, attempt, rank, LOOPBACK, port, self.restarts
        )
        claims, workers = str(self.claims.absolute()), [LOOPBACK] * (spec.replicas - 1)
        fixed = fixed_variables(identity, claims, str(folder / "outcome"), workers)
        fixed |= {HOST_VARIABLE: LOOPBACK, "TMPDIR": str(folder / "tmp")}
        pod = build_pod(Gang(self.job, attempt=1), rank)
        variables = {
            **allocator_variables(spec),
            **os.environ,
            # Our folder comes last, so a command finds the programs that the user's shell would.
            "PATH": os.pathsep.join([*os.get_exec_path(), str(Path(sys.executable).parent)]),
            "PYTHONUNBUFFERED": "1",
            **self._sizes(pod),
            **self._devices(rank, gpus_of(pod)),
        }
        for written in self._trainer(rank).get("env", []):
            if "valueFrom" not in written:
                value = str(written.get("value", ""))
                variables[written["name"]] = expanded(value, variables | fixed)
        return variables | fixed

    @property
    def share(self) -> int | None:
        """The most memory that each rank can have, swap space included."""
        ceiling = memory_ceiling(self.memory)
        return ceiling and ceiling // self.job.spec.replicas

    @property
    def grace_seconds(self) -> float:
        default = _WORKER_GRACE_SECONDS if self.job.spec.command is None else _COMMAND_GRACE_SECONDS
        written = user_template(self.job.spec, 0)["spec"].get("terminationGracePeriodSeconds")
        return written if isinstance(written, int) else default

    def _trainer(self, rank: int) -> dict[str, Any]:
        return trainer_of(user_template(self.job.spec, rank))

    def _sizes(self, pod: dict[str, Any]) -> dict[str, str]:
        """An equal share of the machine, unless the job's resources say less."""
        cores, memory = (total // self.job.spec.replicas for total in (self.cores, self.memory))
        if (cpu := allowance(pod, "cpu")) is not None:
            cores = min(cores, int(cpu))
        memory = min(memory, int(allowance(pod, "memory") or memory))
        sizes = thread_variables(max(1, cores)) | {MEMORY_VARIABLE: str(memory)}
        return sizes | ({MACHINE_SHARE_VARIABLE: str(share)} if (share := self.share) else {})

    def _devices(self, rank: int, gpus: int) -> dict[str, str]:
        """With GPUs a rank sees only its own, as in a pod. Without, the ranks are one node's."""
        variables = process_variables(gpus)
        # Gloo would listen wherever the host name leads.
        variables["GLOO_SOCKET_IFNAME"] = "lo" if sys.platform == "linux" else "lo0"
        if not gpus:
            replicas = self.job.spec.replicas
            return variables | {"LOCAL_RANK": str(rank), "LOCAL_WORLD_SIZE": str(replicas)}
        own = gpu_share(os.environ.get("CUDA_VISIBLE_DEVICES"), rank, gpus)
        return variables | {"CUDA_VISIBLE_DEVICES": own, "NCCL_SOCKET_IFNAME": "=lo"}


def gpu_share(visible: str | None, rank: int, gpus: int) -> str:
    """A rank's part of CUDA_VISIBLE_DEVICES. If there are too few, it finds that out itself."""
    end = (rank + 1) * gpus
    names = [str(number) for number in range(end)] if visible is None else visible.split(",")
    return ",".join(names[end - gpus : end])


def check_runnable(spec: JobSpec) -> None:
    partition = spec.partition
    if spec.torch or (spec.graph and not partition) or (partition and "pyg" in partition.export):
        require("torch", _WORKER_LIBRARIES + _TORCH_LIBRARIES, "this job")
    elif spec.predict:
        require("predict", _PREDICT_LIBRARIES, "this job")
    elif spec.command is None:
        require("worker", _WORKER_LIBRARIES, "this job")
    if partition and partition.method == "mincut" and not partition.assignments:
        require("torch", ["pymetis"], "method: mincut")
    for rank in range(min(spec.replicas, 2)):
        if spec.command == [] and not trainer_of(user_template(spec, rank)).get("command"):
            raise SpecError(
                "this job runs its image's entrypoint, and there is no image here; "
                "name the program, as in --set 'command=[python, main.py]'"
            )
