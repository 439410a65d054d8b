"""The rules for a rank that the kernel kills for want of memory, for both supervisors.

The attempts that follow are *lean*: they keep as little in memory as they can. When a lean attempt
is killed too, and has got no further, another would only repeat it, and the job fails.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile

from disttrain.job import JobSpec
from disttrain.memory import MIB, MemoryUse, advice, how_to_get, quantity, rounded_up
from disttrain.restarts import OOM_KILLED, Cause, Fault, Restart

# What a rank's libraries take before it has read a row: the least, and what to ask for. Their code
# is not in the least, since the kernel can drop it from memory and read it again.
_LIBRARIES = 48 * MIB, 192 * MIB
_WITH_TORCH = 128 * MIB, 448 * MIB
FUTILE = ". Another attempt would end the same way"


def library_bytes(spec: JobSpec) -> tuple[int, int]:
    return _WITH_TORCH if spec.torch or spec.gnn else _LIBRARIES


def is_lean(restarts: Sequence[Restart], limit: int | None, replicas: int) -> bool:
    """Whether a rank was killed that had as much memory as this one has, and no more rows."""
    return any(_had_as_much(kill, limit, replicas) for kill in _kills(restarts))


def judge_kill(
    cause: Cause, spec: JobSpec, use: MemoryUse, restarts: Sequence[Restart], *, local: bool
) -> Cause:
    """The cause, with how much to ask for, and fatal if no further attempt could do better.

    `use` is the rank's last note, or just its limit. `local` ranks share one machine.
    """
    least, usual = library_bytes(spec)
    if spec.command is None and use.limit and use.limit < least and not use.stage:
        message = (
            f"rank {cause.rank} ran out of memory as it started, {_with_limit(use, local)}; its"
            f" libraries alone need more. Before any rows, {how_to_get(usual, use, local=local)}"
        )
        return replace(cause, fault=Fault.FATAL, message=message, memory=use)
    doing = f" while {use.stage}" if use.stage else ""
    message = f"rank {cause.rank} ran out of memory{doing}, {_with_limit(use, local)}"
    message += f". {_remedy(spec, use, local)}"
    if _is_futile(use, restarts):
        message += FUTILE
        return replace(cause, fault=Fault.FATAL, message=message, memory=use)
    return replace(cause, message=message, memory=use)


def _kills(restarts: Sequence[Restart]) -> list[MemoryUse]:
    return [each.memory or MemoryUse() for each in restarts if each.reason == OOM_KILLED]


def _had_as_much(kill: MemoryUse, limit: int | None, replicas: int) -> bool:
    has_more_memory = kill.limit and (limit is None or limit > kill.limit)
    return not has_more_memory and replicas <= (kill.replicas or replicas)


def _is_futile(use: MemoryUse, restarts: Sequence[Restart]) -> bool:
    """Without a limit it was the node that ran out, and the next attempt may get another."""
    if not (use.lean and use.limit and use.replicas) or use.saved:
        return False
    alike = [kill for kill in _kills(restarts) if _had_as_much(kill, use.limit, use.replicas)]
    not_passed = list(takewhile(lambda kill: not _is_past(use, kill), reversed(alike)))
    return len(not_passed) >= (1 if _was_near_limit(use) else 2)


def _is_past(use: MemoryUse, kill: MemoryUse) -> bool:
    """Whether this attempt got further. If so, a job that leaks may finish by its checkpoints."""
    return (use.step or 0) > ((kill.step or 0) if kill.stage == use.stage else 0)


def _was_near_limit(use: MemoryUse) -> bool:
    """If not, it took the rest of its memory in an instant, or was killed on a full node."""
    return bool(use.limit and use.used and 2 * use.used >= use.limit)


def _with_limit(use: MemoryUse, local: bool) -> str:
    if use.limit is None:
        return "with no limit of its own, so its node was full"
    if local:
        return f"with {quantity(use.limit)} as its share of this machine"
    return f"with a limit of {quantity(use.limit)}"


def _remedy(spec: JobSpec, use: MemoryUse, local: bool) -> str:
    known = use.limit or use.used or 0
    if use.need and use.need > known:
        return f"By its own estimate it needs {quantity(use.need)}: {advice(use, local=local)}"
    if not known:
        return "What it needs is not known: set resources.requests.memory"
    libraries = library_bytes(spec)[1] if spec.command is None else 0
    guess = rounded_up(max(2 * known, use.need_in_memory or 0, libraries))
    why = "What it needs is not known"
    if use.need and use.limit:
        why = f"It expected to need only {quantity(use.need)}"
        if not _was_near_limit(use):
            why += ", so other work may have filled the " + ("machine" if local else "node")
    return f"{why}; as a guess, {how_to_get(guess, use, local=local)}"
