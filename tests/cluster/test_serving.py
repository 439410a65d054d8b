"""From a job on the real cluster to two servers that have no disttrain, as docs/serving.md goes."""

import json
import pickle
import shutil
import subprocess
import sys
import venv

import pandas as pd
import pyarrow as pa
import pytest

from disttrain import load_model
from tests.support.cluster_namespace import job
from tests.support.mlflow_server import KEYS, server_command
from tests.support.mlflow_serving import assert_served, records_of, serving, variables_of
from tests.support.onnx_files import assert_answers, feed, open_session

ONNX_SERVER = """
import onnxruntime, pickle, sys
feed = pickle.load(sys.stdin.buffer)
pickle.dump(onnxruntime.InferenceSession(sys.argv[1]).run(None, feed), sys.stdout.buffer)
"""


def install(folder, *requirements):
    """Into a virtual environment that starts empty. Its bin folder."""
    venv.create(folder, symlinks=True)
    pip = [sys.executable, "-m", "pip", "--python", folder / "bin/python", "install"]
    subprocess.run([*pip, "--quiet", "--no-compile", *requirements], check=True)
    return folder / "bin"


@pytest.mark.slow
@pytest.mark.timeout(900, func_only=True)
def test_adult_is_registered_and_served(cluster, namespace, public_data, tmp_path):
    claim, port = namespace.claim("work"), cluster.free_port()
    shutil.copy(public_data / "adult/train.csv", claim)
    spec = {
        "replicas": 2,
        "data": {"train": "pvc://work/train.csv", "label": "income", "validationFraction": 0.2},
        "xgboost": {"rounds": 60},
        "qualityGate": {"metric": "auc", "atLeast": 0.9},
        "tracking": {"mlflow": {"experiment": "income", "registerAs": "income"}},
        "credentials": {"secretName": "mlflow"},
        "output": "pvc://work/out",
    }
    with cluster.serve(*server_command(tmp_path, cluster.host_address, port), port=port) as address:
        keys = KEYS | {"MLFLOW_TRACKING_URI": address}
        namespace.secret("mlflow", keys)
        namespace.apply(job("income", **spec))
        status = namespace.wait_for_phase("income", "Succeeded", timeout=400)
        run = status["result"]["tracking"]
        assert run["complete"] and run["modelUri"] == "models:/income/1"
        assert status["trackingUrl"] == run["url"] and run["url"].startswith(f"{address}/#/")
        assert KEYS["MLFLOW_TRACKING_PASSWORD"] not in json.dumps(namespace.get("dtj", "income"))

        programs, folder = install(tmp_path / "serving", "mlflow-skinny"), tmp_path / "model"
        download = ["mlflow", "artifacts", "download", "-u", run["modelUri"], "-d", folder]
        with cluster.network():
            subprocess.run(download, check=True, cwd=tmp_path, env=variables_of(programs, **keys))

    model, frame = load_model(claim / "out"), pd.read_csv(public_data / "adult/test.csv")
    frame.loc[0, "native_country"], frame.loc[1, "age"] = "Atlantis", None
    rows = records_of(frame)
    expected = model.predict(rows)
    install(tmp_path / "serving", "-r", folder / "requirements.txt")
    with serving(programs, folder) as post:
        assert_served(post(json={"dataframe_records": rows}), expected)

    file = model.export("onnx", tmp_path / "income.onnx")
    inputs = pickle.dumps(feed(open_session(file), pa.Table.from_pylist(rows)))
    command = [install(tmp_path / "onnx", "onnxruntime") / "python", "-I", "-c", ONNX_SERVER, file]
    outputs = subprocess.check_output(command, input=inputs)
    assert_answers(pickle.loads(outputs), expected, exact=False)
