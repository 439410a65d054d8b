"""Runs an iterator ahead of its reader, in one thread of its own."""

from collections import deque
from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

Item = TypeVar("Item")


def prefetched(items: Generator[Item, None, None], depth: int) -> Generator[Item, None, None]:
    """The same items. An error comes in its turn, and closing this leaves no thread behind."""
    thread = ThreadPoolExecutor(1, "prefetch")
    try:
        coming = deque(thread.submit(list, islice(items, 1)) for _ in range(depth))
        while found := coming.popleft().result():
            coming.append(thread.submit(list, islice(items, 1)))
            yield found.pop()
    finally:
        thread.shutdown(cancel_futures=True)
        items.close()
