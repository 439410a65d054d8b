"""A gang's requests go out side by side, but not all at once."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

_AT_ONCE = 32

Item = TypeVar("Item")


async def in_batches(request: Callable[[Item], Awaitable[None]], items: Sequence[Item]) -> None:
    """An error ends it, but only when no request is under way any more."""
    for start in range(0, len(items), _AT_ONCE):
        batch = map(request, items[start : start + _AT_ONCE])
        for outcome in await asyncio.gather(*batch, return_exceptions=True):
            if outcome is not None:
                raise outcome
