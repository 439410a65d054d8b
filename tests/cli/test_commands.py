"""`validate`, `render`, and what `run` refuses before it starts anything."""

import json
import subprocess
import sys

import pytest
from click.testing import CliRunner

from disttrain import cli, pods
from disttrain.cli import main
from disttrain.job import Job
from disttrain.job_file import dialect
from tests.support.cluster_namespace import job
from tests.support.job_cases import training
from tests.support.local_runs import COMMAND


@pytest.fixture
def manifest(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(*documents):
        (tmp_path / "job.yaml").write_text("\n---\n".join(map(json.dumps, documents)))
        return "job.yaml"

    return write


def invoke(*arguments):
    return CliRunner().invoke(main, arguments, catch_exceptions=False)


def test_validate_notes_what_only_a_cluster_would_refuse(manifest):
    result = invoke("validate", manifest(training("remote"), training("laptop", output="out")))
    first, second, note = result.stdout.splitlines()
    assert result.exit_code == 0
    assert first == "job.yaml: remote is valid." and "laptop is valid for" in second
    assert note.startswith("A cluster would refuse it: spec.output")


@pytest.mark.parametrize("command", ["validate", "render", "run"])
def test_a_bad_manifest_gets_one_line(manifest, command):
    result = invoke(command, manifest(training(replica=2)))
    assert (result.exit_code, result.stdout) == (2, "")
    assert (
        result.stderr == "error: job.yaml:1: spec.replica: unknown field; did you mean replicas?\n"
    )


def test_claims_are_where_the_variable_says(tmp_path, monkeypatch):
    handed = []
    monkeypatch.setattr(cli, "_hand_over", lambda module, arguments, claims: handed.append(claims))
    monkeypatch.setenv("DISTTRAIN_CLAIMS", str(tmp_path))
    invoke("report", "pvc://models/iris")
    invoke("report", "pvc://models/iris", "--claims", str(tmp_path.parent))
    assert handed == [tmp_path, tmp_path.parent]


def test_render_prints_the_operators_objects(manifest):
    document = job("job", command=["echo", "y", "1e3", "süd"], replicas=2)
    result = invoke("render", manifest(document), "--worker-image", "mine:1")
    printed = [document.value for document in dialect.load(result.stdout_bytes)]
    assert printed == pods.render(Job.model_validate(document), "mine:1")


def test_render_refuses_what_a_cluster_would(manifest):
    result = invoke("render", manifest(training(output="out")))
    assert result.exit_code == 2 and "job.yaml: spec.output" in result.stderr


def test_run_needs_one_job_of_several(manifest, tmp_path):
    file = manifest(job("a", command=["touch", "a"]), job("b", command=["touch", "b"]))
    assert "--job: a, b" in invoke("run", file).stderr
    subprocess.run([*COMMAND, "run", file, "--job", "b"], check=True)
    assert (tmp_path / "b").exists() and not (tmp_path / "a").exists()


def test_a_missing_extra_is_named_with_its_remedy(manifest, monkeypatch):
    monkeypatch.setitem(sys.modules, "xgboost", None)
    result = invoke("run", manifest(training()))
    assert result.exit_code == 2 and "needs xgboost; add the worker extra" in result.stderr


def test_validate_imports_no_heavy_library(manifest):
    command = [sys.executable, "-X", "importtime", *COMMAND[1:], "validate", manifest(training())]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    packages = {line.split()[-1].partition(".")[0] for line in imports.splitlines()}
    assert "pydantic" in packages
    assert not packages & {"numpy", "pyarrow", "xgboost", "kubernetes", "disttrain_worker", "rich"}
