"""A gang that cannot be placed whole: it waits its turn, looks for another node, or shrinks.

Each of these ends an attempt that has not begun to work, so none counts as a restart.
"""

from datetime import datetime, timedelta

from disttrain.job import Job
from disttrain.pods import Gang, build_pod
from disttrain.status import QUEUED, RESIZING, JobStatus, Phase, Wait
from disttrain_operator.planning.attempt import Attempt
from disttrain_operator.planning.line import MOST_AVOIDED_NODES, Contender, Standing, Turn
from disttrain_operator.planning.plans import Observation
from disttrain_operator.planning.room import ANY_NODE, UNSCHEDULABLE, Shortage, shortage_of
from disttrain_operator.planning.statuses import between_attempts, changed, entered
from disttrain_operator.views.pods import PodView
from disttrain_operator.views.shapes import Shape

_SETTLE = timedelta(seconds=4)  # a job that ends frees its slots one by one
_ASIDE = timedelta(minutes=5)  # then a job that seemed too large gets a turn to try again
_LOOK_AGAIN = timedelta(seconds=5)  # for a node that could hold all who share a claim
_SEARCH_PAUSE = timedelta(minutes=2)  # after trying all such nodes, as each try is a new attempt


def turn_of(seen: Observation, status: JobStatus, wait: Wait) -> Turn:
    return seen.line.turn(Contender(seen.job, status, wait))


def before_attempt(seen: Observation, job: Job, status: JobStatus) -> tuple[JobStatus, bool]:
    """The status with the job's place in the line, and whether it may create its pods."""
    if job.spec.run_policy.queue:
        return changed(status, wait=None), True
    if not (seen.line or status.wait):
        return status, True
    wait = status.wait or new_wait(Gang(job, attempt=1), [], job.spec.fewest_replicas)
    wait = wait.model_copy(update={"ranks": job.spec.fewest_replicas})
    turn = turn_of(seen, status, wait)
    if turn.behind:
        return _queued(seen, status, wait, turn), False
    if status.wait or turn.reserved_nodes:
        reserved = list(turn.reserved_nodes)
        status = changed(status, wait=wait.model_copy(update={"reserved_nodes": reserved}))
    return status, True


def new_wait(gang: Gang, pods: list[PodView], fewest: int) -> Wait:
    """Pods that exist show what the cluster has added to them, such as a LimitRange's requests."""
    known = {min(pod.rank, 1): pod.shape for pod in pods}
    if not (gang.job.spec.master_template or gang.job.spec.worker_template):
        known = dict.fromkeys((0, 1), pods[0].shape) if pods else {}
    roles = range(min(gang.job.spec.replicas, 2))
    shapes = (known.get(role) or Shape.of(build_pod(gang, role)["spec"]) for role in roles)
    return Wait(
        ranks=fewest,
        shapes=[shape.fields for shape in dict.fromkeys(shapes)],
        claim=next((pod.shared_claim for pod in pods if pod.shared_claim), None),
    )


def with_wait(attempt: Attempt, status: JobStatus) -> JobStatus:
    """The status with what an attempt that has yet to start lacks."""
    seen, pods = attempt.seen, list(attempt.pods.values())
    # Kueue gives its own turns. Ranks that finish without their peers need no turn.
    exempt = status.succeeded_ranks or any(pod.held_by_kueue or pod.gated for pod in pods)
    if exempt or len(attempt.placed) == attempt.spec.replicas:
        return changed(status, wait=None)
    wait, shortage = status.wait, _shortage(attempt)
    # Even pods that no node could take hold a share of the quota, so their job joins the line.
    if shortage and (wait or pods or shortage.lacks):
        found = new_wait(attempt.gang, pods, attempt.spec.fewest_replicas)
        news = found.model_dump(by_alias=False, include={"ranks", "shapes", "claim"})
        news |= {"lacks": list(shortage.lacks), "quota": shortage.quota}
        wait = (wait or found).model_copy(update=news)
    if wait is None:
        return status
    if shortage and not seen.line:  # what our jobs hold is known once the line is drawn up
        return changed(status, wait=wait)
    if shortage and turn_of(seen, status, wait).could_fit:
        wait = wait.model_copy(update={"doubted_since": None, "aside_until": None})
    else:
        wait = wait.model_copy(update={"doubted_since": wait.doubted_since or seen.now})
    return changed(status, wait=wait)


def find_room(attempt: Attempt, status: JobStatus) -> tuple[JobStatus, datetime | None]:
    """The status, between attempts if this one must go, and when to think again."""
    seen, wait = attempt.seen, status.wait
    if _shortage(attempt) is None or status.succeeded_ranks:
        return status, None
    if wait:
        turn = turn_of(seen, status, wait)
        if _must_give_way(attempt, turn):
            return _give_way(seen, status, wait, turn), None
        if list(turn.reserved_nodes) != wait.reserved_nodes and not turn.behind:
            return _start_again(seen, status, wait, UNSCHEDULABLE, "trying other nodes"), None
    settled_at = _settled_at(attempt)
    if settled_at is None or seen.now < settled_at:
        return status, settled_at
    due = None
    if wait and (wait.claim or _workers_took_masters_room(attempt, wait)):
        if wait.search_after is None or seen.now >= wait.search_after:
            status = (_search_node if wait.claim else _place_master_first)(attempt, status, wait)
        if status.attempt_start_time is None:
            return status, None
        due = seen.now + _LOOK_AGAIN
    return _shrunk(attempt, status) or status, due


def avoided_nodes(seen: Observation, wait: Wait | None) -> tuple[str, ...]:
    """Those kept for older jobs, and those where ranks that share a claim would not all fit."""
    if wait is None:
        return ()
    slots = seen.line.room.slots(Shape.stored(wait.shapes[-1])) if wait.claim else {}
    small = [node for node, count in slots.items() if count + len(wait.shapes) - 1 < wait.ranks]
    # With no node at all to go to, the master would only make an autoscaler add more small ones.
    small = small[:MOST_AVOIDED_NODES] if len(small) < len(slots) else []
    return tuple(sorted({*wait.reserved_nodes, *wait.tried_nodes, *small}))


def _shortage(attempt: Attempt) -> Shortage | None:
    """None also while the scheduler has yet to judge a pod, or is making room for it."""
    unplaced = [pod for pod in attempt.pods.values() if not pod.node]
    refused = attempt.refusal and len(attempt.pods) < attempt.spec.replicas
    if any(pod.problem is None or pod.nominated for pod in unplaced):
        return None
    refusal = attempt.refusal.problem if attempt.refusal and refused else None
    return shortage_of([refusal, *(pod.problem for pod in unplaced)])


def _must_give_way(attempt: Attempt, turn: Turn) -> bool:
    """A job that is too large keeps pods that are in nobody's way, for an autoscaler to see."""
    if turn.behind is None:
        return False
    return turn.standing is not Standing.TOO_LARGE or bool(attempt.placed) or turn.behind.wait.quota


def _settled_at(attempt: Attempt) -> datetime | None:
    """When the scheduler will have placed all that it can. None while old pods still hold room."""
    seen = attempt.seen
    old = [pod for pod in seen.pods if pod.attempt != attempt.gang.attempt and pod.holds_room]
    if any(not pod.gone for pod in old):
        return None
    changes = [*(pod.placed_at for pod in attempt.placed), *(pod.gone_at for pod in old)]
    return max([attempt.began_at, *filter(None, changes)]) + _SETTLE


def _workers_took_masters_room(attempt: Attempt, wait: Wait) -> bool:
    """Small workers take slots as they come free, and may leave no node for a large master."""
    if wait.doubted_since is None or 0 not in attempt.pods or attempt.pods[0].node:
        return False
    fitting = attempt.seen.line.room.slots(attempt.pods[0].shape)
    on_its_nodes = any(pod.node in fitting or ANY_NODE in fitting for pod in attempt.placed)
    return len(wait.shapes) > 1 and bool(wait.lacks) and on_its_nodes


def _place_master_first(attempt: Attempt, status: JobStatus, wait: Wait) -> JobStatus:
    """A new attempt does that, since the scheduler takes pods in the order of their creation."""
    seen = attempt.seen
    # The master may fit nowhere for a reason that we cannot see, so the pauses double.
    pause = max(_SEARCH_PAUSE, seen.now - (wait.trying_since or seen.now))
    paused = wait.model_copy(update={"search_after": seen.now + pause})
    return _start_again(seen, status, paused, UNSCHEDULABLE, "making room for the master")


def _start_again(
    seen: Observation, status: JobStatus, wait: Wait | None, reason: str, message: str
) -> JobStatus:
    """Between attempts, but still in the line, so that no younger job takes the room."""
    if wait:
        since = wait.trying_since or status.attempt_start_time
        wait = wait.model_copy(update={"doubted_since": None, "trying_since": since})
    status = changed(between_attempts(status), wait=wait)
    return entered(status, Phase.PENDING, seen.now, reason, message)


def _give_way(seen: Observation, status: JobStatus, wait: Wait, turn: Turn) -> JobStatus:
    # With no pods it cannot learn that it would fit after all, so it tries again after a while.
    doubted = turn.standing is Standing.TOO_LARGE and wait.doubted_since is not None
    aside = {"doubted_since": None, "aside_until": seen.now + _ASIDE if doubted else None}
    # With no size, it asks for all its ranks again.
    status = changed(between_attempts(status), replicas=None)
    return _queued(seen, status, wait.model_copy(update=aside), turn)


def _queued(seen: Observation, status: JobStatus, wait: Wait, turn: Turn) -> JobStatus:
    assert turn.behind
    ahead, wait = turn.behind, wait.model_copy(update={"trying_since": None})
    shared = Contender(seen.job, status, wait).also_needs(ahead)
    if not wait.lacks:  # or all who came after would start at once when the one ahead has gone
        wait = wait.model_copy(update={"lacks": shared, "quota": ahead.wait.quota})
    # One team need not learn the names of another's jobs.
    same_team = ahead.job.namespace == seen.job.namespace
    who = f"job {ahead.job.name}" if same_team else "a job in another namespace"
    what = " and ".join(shared) + (" of the quota" if ahead.wait.quota else "")
    message = f"waiting behind {who}, which also needs {what}"
    if turn.standing is Standing.TOO_LARGE:
        message = f"the cluster is too small for {wait.ranks} such ranks; {message}"
    return entered(changed(status, wait=wait), Phase.PENDING, seen.now, QUEUED, message)


def _search_node(attempt: Attempt, status: JobStatus, wait: Wait) -> JobStatus:
    """The scheduler places the master with no thought for the ranks that must join it."""
    seen, size, master = attempt.seen, attempt.spec.replicas, attempt.pods.get(0)
    slots = seen.line.room.slots(Shape.stored(wait.shapes[-1]))
    tried = [*wait.tried_nodes, master.node] if master and master.node else []
    large = {node for node, count in slots.items() if count + len(wait.shapes) - 1 >= size}
    if not (wait.tried_nodes or (large and tried)):
        return status
    untried = large - {*tried, *wait.reserved_nodes}
    message = f"looking for a node with room for all {size} ranks, which share claim {wait.claim}"
    if tried and untried and len(tried) <= MOST_AVOIDED_NODES:
        onward = wait.model_copy(update={"tried_nodes": tried})
        return _start_again(seen, status, onward, UNSCHEDULABLE, message)
    paused = wait.model_copy(update={"tried_nodes": [], "search_after": seen.now + _SEARCH_PAUSE})
    if wait.tried_nodes and not tried:  # no node is left for the master, so it may go back
        return _start_again(seen, status, paused, UNSCHEDULABLE, message)
    return changed(status, wait=paused)


def _shrunk(attempt: Attempt, status: JobStatus) -> JobStatus | None:
    spec, placed = attempt.spec, attempt.placed
    unlike = spec.master_template or spec.worker_template
    if len(placed) < spec.fewest_replicas or (unlike and placed[0].rank != 0):
        return None
    message = f"there is room for {len(placed)} of {attempt.wanted} ranks"
    status = _start_again(attempt.seen, status, status.wait, RESIZING, message)
    return changed(status, replicas=len(placed))
