"""What teaches a cluster the DistTrainingJob, generated from the job's one definition."""

from disttrain.crd.definition import definition
from disttrain.crd.policy import admission_policy

__all__ = ["admission_policy", "definition"]
