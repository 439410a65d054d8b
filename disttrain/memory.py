"""What a rank needs of memory, as it reports that while it works, and how much to ask for."""

import math
from typing import Annotated

from pydantic import Field, ValidationError

from disttrain.record import Record

MIB, GIB = 1 << 20, 1 << 30

_Count = Annotated[int, Field(ge=0, lt=2**53)]  # bounded, so that the API server accepts it


class MemoryUse(Record):
    """A rank's memory, in bytes, and how far the rank had come."""

    limit: _Count | None = None
    """What it may use, if it has a limit."""
    used: _Count | None = None
    """The most that its process was seen to use, a moment before the end."""
    need: _Count | None = None
    """The limit that it needs by its own estimate. Only built-in models on tables make one."""
    need_in_memory: _Count | None = None
    """The higher limit with which it would not read its rows from scratch disk."""
    replicas: _Count | None = None
    """The ranks of its attempt."""
    replicas_needed: _Count | None = None
    """The ranks with which the present limit would do."""
    lean: bool = False
    """Whether it was already keeping as little in memory as it can."""
    stage: Annotated[str, Field(max_length=64)] | None = None
    """What it was doing, such as `loading` or `training`."""
    step: _Count | None = None
    """The rounds or rows done."""
    saved: bool = False
    """Whether a function had saved a checkpoint in this attempt."""

    @staticmethod
    def left_in(text: str) -> "MemoryUse | None":
        """What the outcome file of a killed rank holds, since its monitor keeps it up to date."""
        try:
            return _Note.model_validate_json(text).memory
        except ValidationError:
            return None


class _Note(Record):
    memory: MemoryUse


def quantity(size: float) -> str:
    """Bytes as Kubernetes takes them, rounded up."""
    mebibytes = math.ceil(size / MIB)
    if mebibytes % 1024 and mebibytes < 16 * 1024:
        return f"{mebibytes}Mi"
    return f"{math.ceil(size / GIB)}Gi"


def rounded_up(size: float) -> int:
    """An estimate, to no more digits than it deserves: at most an eighth more."""
    step = max(2 ** (int(size).bit_length() - 4), 16 * MIB)
    return int(math.ceil(size / step) * step)


def how_to_get(size: int, use: MemoryUse, *, local: bool) -> str:
    """What to change so that each rank has `size` bytes. `local` ranks share one machine."""
    if local:
        return f"run it where {quantity(size * (use.replicas or 1))} are free"
    field = "limits" if use.limit else "requests"
    return f"set resources.{field}.memory to {quantity(size)}"


def advice(use: MemoryUse, *, local: bool) -> str:
    """What to ask for, by the rank's estimate."""
    assert use.need
    text = how_to_get(use.need, use, local=local)
    if local:
        return text
    if use.need_in_memory and use.need_in_memory > use.need:
        text += f" ({quantity(use.need_in_memory)} keeps the rows in memory, which is faster)"
    return f"{text}, or replicas to {use.replicas_needed}" if use.replicas_needed else text
