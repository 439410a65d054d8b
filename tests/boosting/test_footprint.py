"""Most tests fork their ranks with every library loaded, so this one starts a rank afresh."""

import json
import subprocess
import sys

from tests.support.samples import job, people, saved


def test_a_fresh_rank_trains_without_pandas_or_scikit_learn(tmp_path):
    spec = job(saved(people(), tmp_path / "t.csv"), "out", replicas=1, label="bought")
    (tmp_path / "sitecustomize.py").write_text(
        "import sys\n"
        "def note(event, arguments):\n"
        "    if event == 'exec':\n"
        "        print(getattr(arguments[0], 'co_filename', ''), file=log, flush=True)\n"
        "log = open('loaded.txt', 'a')\n"
        "sys.addaudithook(note)\n"
    )
    trainer = {"name": "trainer", "env": [{"name": "PYTHONPATH", "value": "."}]}
    spec["template"] = {"spec": {"containers": [trainer]}}
    header = {"apiVersion": "disttrain.dev/v1alpha1", "kind": "DistTrainingJob"}
    (tmp_path / "job.yaml").write_text(
        json.dumps(header | {"metadata": {"name": "a"}, "spec": spec})
    )
    subprocess.run([sys.executable, "-m", "disttrain", "run", "job.yaml"], cwd=tmp_path, check=True)
    loaded = (tmp_path / "loaded.txt").read_text()
    heavy = ("xgboost", "pandas", "sklearn", "torch", "oss2", "boto3", "matplotlib")
    assert [name for name in heavy if f"site-packages/{name}/" in loaded] == ["xgboost"]
