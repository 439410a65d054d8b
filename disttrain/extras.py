"""Says how to add a missing extra.

disttrain is on no package index, so a command that named it could fetch a stranger's package.
The commands here name a checkout, or else the extra's own requirements.
"""

import json
import re
import shlex
import sys
from collections.abc import Iterable
from importlib.metadata import Distribution, distribution
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from disttrain.errors import JobError


def require(extra: str, modules: Iterable[str], needed_by: str) -> None:
    if missing := [module for module in modules if find_spec(module) is None]:
        command = install_command(distribution("disttrain"), extra)
        raise JobError(
            f"{needed_by} needs {', '.join(missing)}; add the {extra} extra with\n  {command}"
        )


def install_command(installed: Distribution, extra: str) -> str:
    installer = [sys.executable, "-m", "pip", "install"]
    if (installed.read_text("INSTALLER") or "").strip() == "uv":  # its environments have no pip
        installer = ["uv", "pip", "install", "--python", sys.executable]
    if folder := checkout(installed):
        return shlex.join([*installer, "--editable", f"{folder}[{extra}]"])
    # The wheel may be gone and the branch may have moved, but what they require is on record.
    clause = re.compile(rf"(; | and )extra == ['\"]{extra}['\"]$")
    lines = filter(clause.search, installed.requires or [])
    return shlex.join([*installer, *(clause.sub("", line).replace("'", '"') for line in lines)])


def checkout(installed: Distribution) -> Path | None:
    """The folder of an editable install."""
    origin = json.loads(installed.read_text("direct_url.json") or "{}")
    if not origin.get("dir_info", {}).get("editable"):
        return None
    return Path(url2pathname(urlsplit(origin["url"]).path))
