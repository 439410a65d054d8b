"""From a job on the real cluster to two servers without disttrain, by the manual's commands."""

import json
import shutil
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from disttrain import load_model
from tests.support.mlflow_server import KEYS, PASSWORD, server_command
from tests.support.mlflow_serving import assert_served, records_of, serving
from tests.support.ranks import free_port
from tests.support.tutorial import ROOT, blocks, steps


@pytest.mark.slow
@pytest.mark.timeout(1200, func_only=True)
def test_adult_is_registered_and_served(cluster, namespace, public_data, tmp_path):
    page = (ROOT / "docs/serving.md").read_text().replace("5001", str(free_port()))
    text = steps(page)["From a job to both servers"]
    train, make_environment, download, install, serve, ask, export, score = blocks(text, "sh")
    for name, kind in ("income.yaml", "yaml"), ("rows.json", "json"), ("score.py", "python"):
        (tmp_path / name).write_text(*blocks(text, kind))
    shutil.copy(public_data / "adult/train.csv", (claim := namespace.claim("models")) / "adult.csv")

    kubeconfig = shutil.copy(cluster.env["KUBECONFIG"], tmp_path / "kubeconfig")
    context = ("--current", "--kubeconfig", kubeconfig, "--namespace", namespace.name)
    namespace.kubectl("config", "set-context", *context)
    programs = f"{Path(sys.executable).parent}:{cluster.env['PATH']}"
    env = cluster.env | KEYS | {"KUBECONFIG": str(kubeconfig), "PATH": programs}

    def shell(commands, *, on_cluster=False):
        """The cluster's network has no way out to a package index."""
        own = env if "disttrain" in commands else env | {"PYTHONPATH": ""}
        with cluster.network() if on_cluster else nullcontext():
            done = subprocess.run(
                ["bash", "-ec", commands], cwd=tmp_path, env=own, capture_output=True, text=True
            )
        assert done.returncode == 0, done.stdout + done.stderr
        return done

    port = cluster.free_port()
    with cluster.serve(*server_command(tmp_path, cluster.host_address, port), port=port) as address:
        env["MLFLOW_TRACKING_URI"] = address
        done = shell(train, on_cluster=True)
        print(shown := done.stdout + done.stderr)
        shell(make_environment)
        shell(download, on_cluster=True)
    job = namespace.get("dtj", "income")
    run = job["status"]["result"]["tracking"]
    assert run["complete"] and "registered  models:/income/1" in shown
    assert job["status"]["trackingUrl"] == run["url"] and run["url"].startswith(f"{address}/#/")
    assert PASSWORD not in shown + json.dumps(job) + (claim / "income/manifest.json").read_text()

    shell(install)
    shell(export)
    frame = pd.read_csv(public_data / "adult/test.csv")
    frame.loc[0, "native_country"], frame.loc[1, "age"] = "Atlantis", None
    of_page = json.loads((tmp_path / "rows.json").read_text())["dataframe_records"]
    with serving(tmp_path / "serving/bin", serve, tmp_path):
        for rows in of_page, records_of(frame):
            (tmp_path / "rows.json").write_text(json.dumps({"dataframe_records": rows}))
            expected = load_model(claim / "income").predict(rows)
            assert_served(json.loads(shell(ask).stdout), expected)
            labels, probabilities = json.loads(shell(score).stdout)
            assert labels == expected.prediction.tolist()
            np.testing.assert_allclose(probabilities, expected.iloc[:, 1:], rtol=0, atol=1e-6)
