"""`xgboost` and `xgboost-cpu` own the same files, and only the first brings NCCL."""

import subprocess
import sys
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from tests.support.environments import extra_requirements

ROOT = Path(__file__).parents[2]


def names(lines):
    return {Requirement(line).name for line in lines}


def test_no_extra_overwrites_a_users_own_xgboost():
    assert {name for name in names(extra_requirements("dev")) if "xgboost" in name} == {"xgboost"}


@pytest.mark.skipif(sys.platform == "darwin", reason="macOS has one build")
def test_make_takes_the_small_build_unless_the_other_is_there(tmp_path):
    def wanted():
        command = [sys.executable, "-S", ROOT / "scripts/requirements.py", "worker,submit"]
        listed = subprocess.check_output(command, env={"PYTHONPATH": tmp_path}, text=True)
        return names(listed.splitlines())

    assert {"xgboost-cpu", "kubernetes", "boto3"} <= wanted()
    assert not wanted() & {"xgboost", "disttrain", "torch"}
    (tmp_path / "xgboost-3.2.0.dist-info").mkdir()
    (tmp_path / "xgboost-3.2.0.dist-info/METADATA").write_text("Name: xgboost\n")
    assert wanted() & {"xgboost", "xgboost-cpu"} == {"xgboost"}


def test_the_images_pins_have_no_nccl():
    pins = "".join(file.read_text() for file in (ROOT / "requirements").glob("*.txt"))
    assert "\nxgboost-cpu==" in pins and "\nxgboost==" not in pins and "nccl" not in pins
