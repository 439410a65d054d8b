"""`disttrain run`: a job's ranks as processes on this machine, under the operator's rules."""

from disttrain.local.runner import run_job

__all__ = ["run_job"]
