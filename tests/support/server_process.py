"""Lets a real server run as a process for the length of a `with` block."""

import subprocess
import time
from pathlib import Path

import pytest


class ServerProcess:
    """A subclass launches it in `_start`, and makes it fit for use."""

    def __init__(self, root):
        self.root, self._process = Path(root), None

    def __enter__(self):
        self.root.mkdir(parents=True, exist_ok=True)
        try:
            self._start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        if self._process:
            self._process.kill()
            self._process.wait()

    @property
    def log(self):
        return (self.root / "log").read_text()

    def _launch(self, command, env, ready, tries=1):
        """The first true answer of `ready()`. Each try calls `command()` anew."""
        for _ in range(tries):
            with (self.root / "log").open("w") as log:
                variables = {"HOME": str(self.root)} | env
                self._process = subprocess.Popen(
                    command(), cwd=self.root, env=variables, stdout=log, stderr=log
                )
            deadline = time.monotonic() + 120
            while self._process.poll() is None and time.monotonic() < deadline:
                if answer := ready():
                    return answer
                time.sleep(0.05)
            self.__exit__()
        return pytest.fail(f"{type(self).__name__} did not start:\n{self.log}")
