"""What `run` and `submit` show of a job: its log, its progress and its last words."""

import sys

from disttrain.job import JobSpec
from disttrain.screen.display import Display


def open_display(spec: JobSpec) -> Display:
    if not sys.stdout.isatty():
        return Display(spec)
    from disttrain.screen.bar import BarDisplay

    return BarDisplay(spec)
