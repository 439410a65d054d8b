"""The one way to work ahead on threads: storage is slow to answer, but answers many at once."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from itertools import count, islice
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def read_ahead(
    work: Callable[[Item], Result],
    items: Iterable[Item],
    depth: int = 16,
    *,
    threads: int | None = None,
    wait: bool = False,
) -> Generator[Result, None, None]:
    """Like `map`, but up to `depth` further results are being made while the caller uses one.

    An error is raised in its item's turn. Closing cancels the work that has not begun, and with
    `wait` also waits for the rest.
    """
    pool = ThreadPoolExecutor(threads or depth, "read-ahead")
    started: deque[Future[Result]] = deque()
    try:
        for item in items:
            started.append(pool.submit(work, item))
            if len(started) > depth:
                yield started.popleft().result()
        while started:
            yield started.popleft().result()
    finally:
        pool.shutdown(wait=wait, cancel_futures=True)


def prefetched(items: Generator[Item, None, None], depth: int) -> Generator[Item, None, None]:
    """The same items, made up to `depth` ahead by one thread, which ends when this is closed."""
    steps = read_ahead(lambda _: list(islice(items, 1)), count(), depth, threads=1, wait=True)
    with closing(items), closing(steps):
        while found := next(steps):
            yield found.pop()


def in_parallel(work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """All the results, made four at a time. Safe for writes: none is under way once it raises."""
    return list(read_ahead(work, items, depth=64, threads=4, wait=True))
