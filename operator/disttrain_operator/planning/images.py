"""Which worker image a job runs. An upgrade must not change its program in mid-training."""

from disttrain.job import JobSpec
from disttrain.pods.templates import trainer_of, user_template
from disttrain.status import JobStatus, Phase
from disttrain_operator.planning.plans import Observation
from disttrain_operator.planning.statuses import changed

_PULL_FAILURES = {"ErrImageNeverPull", "ErrImagePull", "ImagePullBackOff", "InvalidImageName"}


def image_for_new_attempt(seen: Observation, spec: JobSpec, status: JobStatus) -> str | None:
    """The operator's own, until the job has run. None if the spec names every rank's image."""
    if not any(_runs_worker_image(spec, rank) for rank in range(min(spec.replicas, 2))):
        return None
    return status.worker_image if status.worker_image and _has_run(status) else seen.image.name


def with_image_of_pods(seen: Observation, spec: JobSpec, status: JobStatus) -> JobStatus:
    """An earlier operator recorded no image, but the pods that it made tell which it was."""
    if status.worker_image or not (status.attempt_start_time or status.phase is Phase.RESTARTING):
        return status
    own = [pod for pod in seen.pods if pod.attempt == status.attempt]
    by_role = {min(pod.rank, 1): pod.image for pod in own}
    images = (image for rank, image in by_role.items() if _runs_worker_image(spec, rank))
    return changed(status, worker_image=next(images, None))


def waits_for_replaced_image(seen: Observation, status: JobStatus) -> bool:
    """Whether a job that never ran cannot pull an image that the operator no longer hands out."""
    if status.worker_image in (None, seen.image.name) or _has_run(status):
        return False
    problems = (pod.problem for pod in seen.pods if pod.attempt == status.attempt and not pod.spare)
    return any(problem and problem.reason in _PULL_FAILURES for problem in problems)


def _runs_worker_image(spec: JobSpec, rank: int) -> bool:
    return not (spec.image or trainer_of(user_template(spec, rank)).get("image"))


def _has_run(status: JobStatus) -> bool:
    return any(condition.type == Phase.RUNNING for condition in status.conditions)
