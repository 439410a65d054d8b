"""Follows docs/tutorial.md as a reader does, from the page's own code blocks."""

import os
import re
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs/tutorial.md").read_text()
INSTALL, CLUSTER = "1. Install", "7. Run it on a cluster"

_BLOCK = re.compile(r"(?:Save this as `(\S+)`:\n\n)?```(\w+)\n(.*?)```", re.DOTALL)
_NUMBER = re.compile(r"\d+\.\d+")
# One shell for all commands, since a block may use the variables of an earlier one.
_PRELUDE = """
import os as _os, pathlib as _pathlib, subprocess as _subprocess
_reader, _writer = _os.pipe()
_terminal = _subprocess.Popen(["bash", "-eu"], stdin=-1, text=True, pass_fds=[_writer])
_os.close(_writer)
def _type(commands):
    print(f"{{\\n{commands}}} </dev/null; echo >&{_writer}", file=_terminal.stdin, flush=True)
    assert _os.read(_reader, 1), f"failed: {commands}"
"""


def steps(page=PAGE, without=()):
    """The text under each heading."""
    found = dict(section.split("\n", 1) for section in page.split("\n## ")[1:])
    assert set(without) <= set(found)
    return {title: text for title, text in found.items() if title not in without}


def blocks(text, language):
    return [code for _, kind, code in _BLOCK.findall(text) if kind == language]


def follow(text, folder, programs, env=os.environ):
    """Runs the blocks in `folder`, with the environment whose bin is `programs`. All they print."""
    lines = [_PRELUDE]
    for file, language, code in _BLOCK.findall(text):
        if language == "python":
            lines.append(code)
        elif language == "sh":
            lines.append(f"_type({code!r})")
        elif language != "text":
            assert file, f"the page does not say where to save {code}"
            lines.append(f"_pathlib.Path({file!r}).write_text({code!r})")
    lines.append("_terminal.communicate()")
    done = subprocess.run(
        [programs / "python", "-u", "-c", "\n".join(lines)],
        cwd=folder,
        env={**env, "PATH": f"{programs}{os.pathsep}{env['PATH']}"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    print(done.stdout)
    assert done.returncode == 0
    return done.stdout


def assert_shown(text, printed):
    """Each line that the page shows was printed. A figure may be off in its last digits."""
    for line in "".join(blocks(text, "text")).splitlines():
        wording = _NUMBER.split(line)
        alike = [other for other in printed.splitlines() if _NUMBER.split(other) == wording]
        assert pytest.approx(_figures(line), abs=2e-4) in map(_figures, alike), (line, alike)


def _figures(line):
    return [float(number) for number in _NUMBER.findall(line)]
