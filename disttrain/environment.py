"""What a rank is told by whoever starts it: the operator or `disttrain run`."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from disttrain.job import JobSpec
from disttrain.restarts import Restart

WORKER_MODULE = "disttrain_worker"

# The same for all attempts of a job. A local run finds its ranks' daemons by it.
JOB_ID_VARIABLE = "DISTTRAIN_JOB_ID"
# The address that this rank listens on and that peers reach: its pod IP, or loopback.
HOST_VARIABLE = "DISTTRAIN_HOST"
# The file that takes the rank's Outcome: the termination log, in a pod.
OUTCOME_VARIABLE = "DISTTRAIN_OUTCOME_FILE"
# The folder that holds one subfolder for each pvc:// claim. The working directory when unset.
CLAIMS_VARIABLE = "DISTTRAIN_CLAIMS"
# The bytes of memory that this rank may use. Its share of the machine when unset.
MEMORY_VARIABLE = "DISTTRAIN_MEMORY"
# In a local run, this rank's share of the machine's memory: nothing holds it to a limit of its own.
MACHINE_SHARE_VARIABLE = "DISTTRAIN_MACHINE_SHARE"
# The GPUs that this rank was given, and is to compute on. None when unset.
GPUS_VARIABLE = "DISTTRAIN_GPUS"

# These fields describe pods, and mean nothing to the program inside them.
POD_FIELDS = ("resources", "image", "template", "master_template", "worker_template", "credentials")


@dataclass(frozen=True)
class RankEnvironment:
    spec: JobSpec
    job_name: str
    job_id: str  # the same for all attempts of a job; never the same for two jobs
    attempt: int  # counts from 1
    rank: int
    master_addr: str
    master_port: int
    restarts: tuple[Restart, ...] = ()

    @property
    def world_size(self) -> int:
        return self.spec.replicas

    def to_variables(self) -> dict[str, str]:
        variables = {
            "MASTER_ADDR": self.master_addr,
            "MASTER_PORT": str(self.master_port),
            "RANK": str(self.rank),
            "WORLD_SIZE": str(self.world_size),
            "DISTTRAIN_JOB_NAME": self.job_name,
            JOB_ID_VARIABLE: self.job_id,
            "DISTTRAIN_ATTEMPT": str(self.attempt),
        }
        if self.spec.command is None:
            variables["DISTTRAIN_SPEC"] = self.spec.model_dump_json(
                exclude={*POD_FIELDS, "min_replicas", "master_port", "worker_port"},
                exclude_defaults=True,
            )
            if self.restarts:
                variables["DISTTRAIN_RESTARTS"] = json.dumps([r.to_dict() for r in self.restarts])
            return variables
        # torchrun takes each of its options from the variable of that name after PET_.
        return variables | {
            "PET_MASTER_ADDR": self.master_addr,
            "PET_MASTER_PORT": str(self.master_port),
            "PET_NODE_RANK": str(self.rank),
            "PET_NNODES": str(self.world_size),
        }

    @classmethod
    def from_variables(cls, variables: Mapping[str, str]) -> "RankEnvironment":
        restarts = json.loads(variables.get("DISTTRAIN_RESTARTS", "[]"))
        return cls(
            spec=JobSpec.model_validate_json(variables["DISTTRAIN_SPEC"]),
            job_name=variables["DISTTRAIN_JOB_NAME"],
            job_id=variables[JOB_ID_VARIABLE],
            attempt=int(variables["DISTTRAIN_ATTEMPT"]),
            rank=int(variables["RANK"]),
            master_addr=variables["MASTER_ADDR"],
            master_port=int(variables["MASTER_PORT"]),
            restarts=tuple(map(Restart.model_validate, restarts)),
        )


def thread_variables(threads: int) -> dict[str, str]:
    """Libraries size their pools by the machine's cores, not by this rank's share of them."""
    pools = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
    # OpenMP's spin-waiting starves the other ranks on shared cores.
    return dict.fromkeys(pools, str(threads)) | {"OMP_WAIT_POLICY": "PASSIVE"}


def allocator_variables(spec: JobSpec) -> dict[str, str]:
    """XGBoost gathers rows from all over its matrix, which huge pages make about 5% faster."""
    return {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"} if spec.xgboost else {}


def process_variables(gpus: int) -> dict[str, str]:
    """A rank is the one process of its pod, unless it runs torchrun: that starts one per GPU."""
    variables = {"LOCAL_RANK": "0", "LOCAL_WORLD_SIZE": "1", "PET_NPROC_PER_NODE": str(gpus or 1)}
    return variables | ({GPUS_VARIABLE: str(gpus)} if gpus else {})


def claims_folder(variables: Mapping[str, str]) -> Path:
    return Path(variables.get(CLAIMS_VARIABLE, "."))
