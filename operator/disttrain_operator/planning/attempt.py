"""A sound attempt: creating its pods, what holds them up, its progress and its finished ranks."""

import hashlib
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property

from disttrain.job import JobSpec
from disttrain.pods import Gang
from disttrain.reports import Ending, Result, heartbeat_seconds
from disttrain.restarts import SignsOfLife, patience_seconds
from disttrain.status import QUEUED, JobStatus, Phase
from disttrain_operator.planning.plans import (
    Creation,
    Observation,
    Plan,
    Probe,
    ProbeResult,
    Refusal,
    after,
)
from disttrain_operator.planning.room import UNSCHEDULABLE
from disttrain_operator.planning.statuses import (
    changed,
    entered,
    explained,
    with_progress,
    with_result,
)
from disttrain_operator.views.pods import Explanation, PodView

_EVENTS_EVERY_SECONDS = 5.0
_PROGRESS_EVERY_SECONDS = 5.0


@dataclass(frozen=True)
class Attempt:
    seen: Observation
    gang: Gang
    began_at: datetime
    wanted: int  # the ranks that the job asks for; `spec` has those that this attempt gets

    @property
    def spec(self) -> JobSpec:
        return self.gang.job.spec

    @cached_property
    def pods(self) -> dict[int, PodView]:
        """By rank, in rank order. Those that were deleted a moment ago are among them."""
        own = (pod for pod in self.seen.pods if pod.attempt == self.gang.attempt and not pod.spare)
        return {pod.rank: pod for pod in sorted(own, key=lambda pod: (pod.rank, not pod.gone))}

    @property
    def placed(self) -> list[PodView]:
        return [pod for pod in self.pods.values() if pod.node]

    @cached_property
    def spares(self) -> list[PodView]:
        own = (pod for pod in self.seen.pods if pod.attempt == self.gang.attempt)
        return [pod for pod in own if pod.spare and not pod.gone]

    @property
    def refusal(self) -> Refusal | None:
        refusal = self.seen.refusal
        return refusal if refusal and refusal.attempt == self.gang.attempt else None

    def unfinished(self, status: JobStatus) -> list[int]:
        succeeded = set(status.succeeded_ranks)
        return [rank for rank in range(self.spec.replicas) if rank not in succeeded]

    def probed(self, rank: int) -> ProbeResult | None:
        pod, probe_result = self.pods.get(rank), self.seen.probe_result
        return probe_result if pod and probe_result and probe_result.pod_uid == pod.uid else None

    def signs_of_life(self, status: JobStatus) -> SignsOfLife:
        running, master = self.unfinished(status), self.pods.get(0)
        if master and master.exit:
            return SignsOfLife(running, None, (self.seen.now - master.seen_at).total_seconds())
        if master and master.running and (log := self.probed(0)):
            return SignsOfLife(running, log.progress, log.silent_seconds, log.awaited_seconds)
        return SignsOfLife(running)

    def stragglers_due(self) -> datetime | None:
        """When to look again once rank 0 has exited, as no probe then wakes the planner."""
        master = self.pods.get(0)
        due = after(master.seen_at, patience_seconds(self.spec)) if master and master.exit else None
        return due if due and due > self.seen.now else None


def spec_digest(spec: JobSpec) -> str:
    """Identifies what is built into the pods: all but minReplicas and the run policy."""
    spec = spec.with_usual_length(written=False)
    text = spec.model_dump_json(exclude={"run_policy", "min_replicas"}, exclude_defaults=True)
    return hashlib.sha256(f"{text}{spec.run_policy.queue}".encode()).hexdigest()[:12]


def start_up(attempt: Attempt, status: JobStatus) -> Plan | None:
    """The plan while ranks are still to be created or to start. None once all have started."""
    now, pods = attempt.seen.now, attempt.pods
    unfinished = attempt.unfinished(status)
    missing = tuple(rank for rank in unfinished if rank not in pods)
    waiting = [pods[rank] for rank in unfinished if rank in pods and not pods[rank].started]
    if status.phase is Phase.RUNNING or not (missing or waiting):
        return None
    refusal = attempt.refusal
    if refusal and refusal.retry_at is None:
        problem = refusal.problem
        return Plan(entered(status, Phase.FAILED, now, problem.reason, problem.message))

    queued = any(pod.gated for pod in waiting)
    began_at = now if status.queued and not queued else attempt.began_at
    status = changed(status, pods_created=not missing, queued=queued, attempt_start_time=began_at)
    if not missing:
        status = _with_problem(status, _hold_up(attempt, waiting))
    elif refusal:
        status = _with_problem(status, refusal.problem)

    seconds = attempt.spec.run_policy.startup_deadline_seconds
    trying_since = status.wait and status.wait.trying_since
    deadline = None if queued else after(trying_since or began_at, seconds)
    if deadline and now >= deadline:
        late = attempt.gang.pod_name(missing[0] if missing else waiting[0].rank)
        why = f": {status.reason}: {status.message}" if status.reason else ""
        message = f"pod {late} was not running after startupDeadlineSeconds ({seconds}){why}"
        return Plan(entered(status, Phase.FAILED, now, "StartupDeadlineExceeded", message))

    # A volume that cannot be mounted shows in a pod's events alone.
    unexplained = next((pod for pod in waiting if pod.node and not pod.problem), None)
    probe = Probe(unexplained, _EVENTS_EVERY_SECONDS) if unexplained else None
    step = Plan(status, probe=probe, wake_at=(deadline,) if deadline else ())
    return with_creation(attempt, step, missing)


def with_creation(attempt: Attempt, step: Plan, ranks: tuple[int, ...] = ()) -> Plan:
    """The plan, with the creation of these ranks and of the Service, if that is missing."""
    number, refusal = attempt.gang.attempt, attempt.refusal
    addresses = [s.cluster_ip for s in attempt.seen.services if s.attempt == number and not s.gone]
    if addresses and not ranks:
        return step
    if refusal and refusal.retry_at is None:
        return step
    if refusal and refusal.retry_at and attempt.seen.now < refusal.retry_at:
        return replace(step, wake_at=(*step.wake_at, refusal.retry_at))
    # A Service that someone deleted comes back at the address that the workers were given.
    promised = [pod.master_ip for pod in attempt.pods.values() if pod.master_ip]
    master_ip = next(iter(addresses + promised), None)
    restarts = tuple(broken.summary for broken in step.status.history)
    gang = replace(attempt.gang, master_ip=master_ip, restarts=restarts)
    creation = Creation(gang, service=not addresses, ranks=ranks)
    # With a Service and no refusal, an earlier pass was cut off, perhaps after it made these pods.
    cut_off = bool(addresses) and refusal is None and step.status.phase is not Phase.RUNNING
    return replace(step, create=creation, unaccounted=cut_off)


def _hold_up(attempt: Attempt, waiting: list[PodView]) -> Explanation | None:
    for pod in waiting:
        probed = attempt.probed(pod.rank)
        if problem := pod.problem or (probed and probed.warning):
            share = _share_placed(attempt, pod) if problem.reason == UNSCHEDULABLE else ""
            return Explanation(problem.reason, f"{share}pod {pod.name}: {problem.message}")
    if gated := next((pod for pod in waiting if pod.gated), None):
        where = f"in queue {gated.queue}" if gated.queue else "at a scheduling gate"
        return Explanation(QUEUED, f"waiting {where}")
    return None


def _share_placed(attempt: Attempt, unplaced: PodView) -> str:
    placed, size = len(attempt.placed), attempt.spec.replicas
    claim = unplaced.shared_claim
    together = f", and all must be on one, as they share claim {claim}" if claim else ""
    return f"{placed} of {size} ranks have a node{together}; " if size > 1 else ""


def _with_problem(status: JobStatus, problem: Explanation | None) -> JobStatus:
    if problem is None and status.phase is Phase.RESTARTING and status.history:
        problem = Explanation(status.history[-1].reason, status.history[-1].message)
    if problem is None:
        return explained(status, None, None)
    return explained(status, problem.reason, problem.message)


def follow(attempt: Attempt, status: JobStatus) -> Plan:
    if status.phase is not Phase.RUNNING:
        status = changed(status, pods_created=True, queued=False, wait=None)
        status = entered(status, Phase.RUNNING, attempt.seen.now)
    status = _with_problem(status, _node_not_ready(attempt))
    master, probe = attempt.pods.get(0), None
    if master and master.running:
        heartbeat = heartbeat_seconds(attempt.spec.run_policy.stall_timeout_seconds)
        seconds = min(max(heartbeat, 1.0), _PROGRESS_EVERY_SECONDS)
        probe = Probe(master, seconds, reports_progress=attempt.spec.command is None)
        if (probed := attempt.probed(0)) and probed.progress:
            status = with_progress(status, probed.progress)
    due = attempt.stragglers_due()
    return with_creation(attempt, Plan(status, probe=probe, wake_at=(due,) if due else ()))


def _node_not_ready(attempt: Attempt) -> Explanation | None:
    """The pod's tolerations say how long this may last."""
    for pod in attempt.pods.values():
        if pod.running and pod.node_lost:
            return Explanation("NodeNotReady", f"node {pod.node} of rank {pod.rank} is not ready")
    return None


def note_successes(attempt: Attempt, status: JobStatus) -> JobStatus:
    """Stored at once, because a finished pod may be collected before the others finish."""
    pods = attempt.pods
    new = [r for r in attempt.unfinished(status) if r in pods and _succeeded(pods[r])]
    if not new:
        return status
    if 0 in new and (ended := pods[0].exit):
        if (outcome := ended.outcome) and outcome.result:
            status = with_result(status, outcome.result)
        elif attempt.spec.output:
            status = changed(status, result=Result(output=attempt.spec.output))
    return changed(status, succeeded_ranks=sorted(status.succeeded_ranks + new))


def _succeeded(pod: PodView) -> bool:
    """Many programs exit with 0 on SIGTERM, with their work half done."""
    if pod.exit is None or pod.exit.code != 0:
        return False
    outcome = pod.exit.outcome
    return outcome.ending is Ending.SUCCEEDED if outcome else pod.disruption is None
