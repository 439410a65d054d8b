"""The command that adds an extra never asks an index for disttrain."""

import json
import shlex
import sys
from importlib.metadata import Distribution

import pytest

from disttrain.extras import install_command

METADATA = """\
Name: disttrain
Requires-Dist: click>=8.2
Requires-Dist: kubernetes>=37; extra == 'submit'
Requires-Dist: numpy>=2; extra == 'worker'
Requires-Dist: xgboost<3.3,>=3.2; (sys_platform == 'darwin') and extra == 'worker'
"""
PIP = [sys.executable, "-m", "pip", "install"]
REQUIREMENTS = ["numpy>=2", 'xgboost<3.3,>=3.2; (sys_platform == "darwin")']


@pytest.mark.parametrize(
    ("origin", "installer", "expected"),
    [
        (
            {"url": "file:///my%20clone", "dir_info": {"editable": True}},
            "pip",
            [*PIP, "--editable", "/my clone[worker]"],
        ),
        ({"url": "file:///gone.whl", "archive_info": {}}, "pip", [*PIP, *REQUIREMENTS]),
        (
            {"url": "https://example.com/d.git", "vcs_info": {"vcs": "git"}},
            "uv",
            ["uv", "pip", "install", "--python", sys.executable, *REQUIREMENTS],
        ),
    ],
)
def test_the_command_suits_the_install(tmp_path, origin, installer, expected):
    files = {"METADATA": METADATA, "INSTALLER": installer, "direct_url.json": json.dumps(origin)}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert shlex.split(install_command(Distribution.at(tmp_path), "worker")) == expected
