"""Hands `disttrain report` over to the worker's package, which can read every store."""

import os
import sys
from pathlib import Path
from typing import NoReturn

from disttrain.environment import CLAIMS_VARIABLE, WORKER_MODULE
from disttrain.errors import SpecError
from disttrain.extras import require
from disttrain.locations import FILE_SCHEMES, check_location


def start_report(output: str, page: str | None, claims: Path) -> NoReturn:
    named = [output] if page is None else [output, page]
    try:
        locations = [check_location(location, FILE_SCHEMES) for location in named]
    except ValueError as error:
        raise SpecError(str(error)) from None
    require("worker", ("jinja2", "matplotlib", "pyarrow"), "a report")
    # -P, or a file such as random.py in the working directory would shadow the library's.
    command = [sys.executable, "-P", "-m", f"{WORKER_MODULE}.report", *locations]
    os.execve(sys.executable, command, os.environ | {CLAIMS_VARIABLE: str(claims)})
