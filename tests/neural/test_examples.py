"""The example of each depth."""

import subprocess
import sys
from pathlib import Path

import pytest
import yaml

import tests.support.networks  # noqa: F401
from tests.support.ranks import manifest, run_job

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(("name", "table"), [("mlp", "validation"), ("function", "reported")])
def test_the_network_and_the_function_learn(tmp_path, monkeypatch, name, table):
    monkeypatch.chdir(ROOT)
    example = yaml.safe_load(Path(f"examples/torch_{name}.yaml").read_text())
    run_job(example["spec"] | {"output": tmp_path})
    assert manifest(tmp_path)["metrics"][table]["accuracy"] > 0.93


def test_an_ordinary_script_runs_unchanged(monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")
    command = [sys.executable, "-m", "disttrain", "run", "examples/torch_command.yaml"]
    assert "2 processes found y = 3.00x" in subprocess.check_output(command, cwd=ROOT, text=True)
