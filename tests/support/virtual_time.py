"""An event loop whose clock jumps to the next timer, so that hours pass in milliseconds."""

import asyncio
import functools
import selectors
from datetime import UTC, datetime, timedelta

EPOCH = datetime(2030, 1, 1, tzinfo=UTC)


class _JumpingSelector(selectors.SelectSelector):
    seconds = 0.0

    def select(self, timeout=None):
        assert timeout is not None, "every task waits, and no timer is set"
        self.seconds += timeout
        return []


class _VirtualLoop(asyncio.SelectorEventLoop):
    def __init__(self):
        self._jumping = _JumpingSelector()
        super().__init__(self._jumping)

    def time(self):
        return self._jumping.seconds


def seconds():
    return asyncio.get_running_loop().time()


def now():
    return EPOCH + timedelta(seconds=seconds())


def in_virtual_time(test):
    @functools.wraps(test)
    def run(*args, **kwargs):
        with asyncio.Runner(loop_factory=_VirtualLoop) as runner:
            return runner.run(test(*args, **kwargs))

    return run
