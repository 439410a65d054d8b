"""`disttrain run` as a real process, with shell scripts for ranks."""

import json
import os
import subprocess
import sys
import time
from contextlib import suppress

import psutil

from tests.support.cluster_namespace import job

COMMAND = [sys.executable, "-m", "disttrain"]


def script(text, replicas=2, **spec):
    return job("demo", command=["sh", "-c", text], replicas=replicas, **spec)


def wait_until(condition, timeout=60):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)


class Run:
    """Runs in `folder`. Unless it is given a terminal, its output goes to a file there."""

    def __init__(self, folder, document, *options, terminal=None, prefix=()):
        self.folder, self.scratch = folder, folder / "scratch"
        self.scratch.mkdir(exist_ok=True)
        (folder / "job.yaml").write_text(json.dumps(document))
        variables = {"TMPDIR": str(self.scratch), "TEST_RUN": str(folder), "TERM": "xterm"}
        with (folder / "out.txt").open("w") as out, (folder / "err.txt").open("w") as err:
            self.process = subprocess.Popen(
                [*prefix, *COMMAND, "run", "job.yaml", *options],
                cwd=folder,
                env=os.environ | variables,
                stdin=subprocess.DEVNULL,
                stdout=terminal or out,
                stderr=err,
            )

    @property
    def out(self):
        return (self.folder / "out.txt").read_text()

    @property
    def err(self):
        return (self.folder / "err.txt").read_text()

    def wait_for(self, text, count=1):
        wait_until(lambda: self.out.count(text) >= count or self.process.poll() is not None)
        assert self.out.count(text) >= count, self.out + self.err

    def processes(self):
        """The runner and all that descends from it, however it was orphaned."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get("TEST_RUN") == str(self.folder):
                    found.append(process)
        return found

    def rank(self, number):
        children = psutil.Process(self.process.pid).children()
        (process,) = [child for child in children if child.environ().get("RANK") == str(number)]
        return process

    def finish(self):
        """The exit code. Every run must leave nothing behind, and show no traceback of its own."""
        code = self.process.wait(90)
        assert self.processes() == []
        assert list(self.scratch.iterdir()) == []
        assert not self.err.startswith("Traceback"), self.err
        return code
