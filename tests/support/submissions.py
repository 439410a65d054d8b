"""`disttrain submit` as a real process."""

import json
import subprocess
import tempfile
from pathlib import Path

from tests.support.local_runs import COMMAND, wait_until


class Submission:
    """Runs in `folder`. Both of its streams go to `text`."""

    def __init__(self, folder, document, *options, env):
        files = Path(tempfile.mkdtemp(dir=folder))
        manifest, self._output = files / "job.yaml", files / "output.txt"
        manifest.write_text(document if isinstance(document, str) else json.dumps(document))
        with self._output.open("w") as output:
            self.process = subprocess.Popen(
                [*COMMAND, "submit", manifest, *options],
                cwd=folder,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )

    @property
    def text(self):
        return self._output.read_text()

    def wait_for(self, text):
        wait_until(lambda: text in self.text or self.process.poll() is not None, timeout=240)
        assert text in self.text, self.text

    def finish(self, exit_code):
        """All that it has said."""
        assert self.process.wait(300) == exit_code, self.text
        assert "disttrain/cluster/" not in self.text  # as in a traceback
        return self.text
