"""Calls to a server that may be down or hang. The caller waits for a bounded time."""

import re
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future, wait
from dataclasses import dataclass, field
from typing import TypeVar

from disttrain.errors import AccessError, JobError, TrackingError
from disttrain_worker.tracking.mlflow_run import THREAD_NAME, status_code
from disttrain_worker.tracking.settings import scrubbed, shown_address

T = TypeVar("T")

_RETRY_SECONDS = 1.0
_MAX_CAUSE = 400


class UnreachableError(TrackingError):
    """The server gave no answer, or kept failing."""


@dataclass(frozen=True)
class Caller:
    variables: Mapping[str, str] = field(repr=False)

    def __call__(self, function: Callable[[], T], retry_seconds: float, wait_seconds: float) -> T:
        """Repeats a failing call for `retry_seconds`, and abandons it after `wait_seconds`."""
        future: Future[T] = Future()
        last_retry = time.monotonic() + retry_seconds

        def keep_trying() -> None:
            while not future.done():
                try:
                    future.set_result(function())
                except Exception as error:
                    problem = self.explained(error)
                    if isinstance(problem, UnreachableError) and time.monotonic() < last_retry:
                        time.sleep(_RETRY_SECONDS)
                    else:
                        future.set_exception(problem)

        in_background(keep_trying)
        if not wait([future], wait_seconds).done:
            raise UnreachableError(f"{self._server} gave no answer for {wait_seconds:.0f} s")
        return future.result()

    def explained(self, error: Exception) -> JobError:
        """In one line, without any key."""
        code, text = status_code(error), " ".join(scrubbed(str(error), self.variables).split())
        if code in (401, 403):
            return AccessError(
                f"{self._server} refused the keys (HTTP {code}); check MLFLOW_TRACKING_USERNAME and"
                " MLFLOW_TRACKING_PASSWORD, or MLFLOW_TRACKING_TOKEN, and what they may write"
            )
        # Requests wraps the system's error in three of its own.
        innermost = re.search(r"\[Errno -?\d+\] ([^'\")]+)", text)
        cause = innermost[1] if innermost else text[:_MAX_CAUSE] or type(error).__name__
        if code >= 500 or code in (408, 429):
            return UnreachableError(f"{self._server} cannot be used: {cause}")
        return TrackingError(f"{self._server} refused a request: {cause}")

    @property
    def _server(self) -> str:
        return f"MLflow at {shown_address(self.variables)}"


def in_background(function: Callable[[], None]) -> None:
    threading.Thread(target=function, name=THREAD_NAME, daemon=True).start()
