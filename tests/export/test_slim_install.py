"""The `predict` extra alone scores a model. What needs more says which extra to add."""

import json
from pathlib import Path

import pandas as pd
import pytest

from disttrain import load_model
from tests.support.environments import environment, extra_requirements, run_python

RELEASED = Path(__file__).parents[1] / "released/0.1.0"
PROGRAM = """
import importlib.util, json, sys
import pandas as pd
import disttrain
from disttrain.cli import main
from disttrain.job import JobSpec
from disttrain.local.launch import check_runnable

def refusal(call, *arguments):
    try:
        call(*arguments)
    except disttrain.JobError as error:
        return str(error)

released, heavy = sys.argv[1], sys.argv[2:]
model = disttrain.load_model(f"{released}/done/booster")
rows = pd.read_parquet(f"{released}/in/new.parquet")
training = JobSpec(data={"train": "a.csv", "label": "y"}, xgboost={}, output="out")
print(json.dumps({
    "present": [name for name in heavy if importlib.util.find_spec(name)],
    "answers": model.predict(rows).to_dict("list"),
    "contributions": model.explain(rows).to_dict("list"),
    "pickled": len(disttrain.load_model(f"{released}/done/booster/model.joblib").predict(rows)),
    "bucket": refusal(disttrain.load_model, "s3://bucket/model"),
    "network": refusal(disttrain.load_model, f"{released}/done/mlp"),
    "training": refusal(check_runnable, training),
    "onnx": refusal(model.export, "onnx", "model.onnx"),
    "report": refusal(main.commands["report"].callback, released, None, "."),
}))
"""
HEAVY = ["boto3", "kubernetes", "matplotlib", "obstore", "odps", "optuna", "sklearn", "torch"]


@pytest.fixture(scope="module")
def slim(tmp_path_factory):
    folder = tmp_path_factory.mktemp("slim")
    libraries = environment(folder, extra_requirements("predict"), with_disttrain=True)
    return json.loads(run_python(libraries, PROGRAM, RELEASED, *HEAVY))


def test_it_scores_without_the_training_stack_the_clouds_or_plots(slim):
    expected = load_model(RELEASED / "done/booster").predict(
        pd.read_parquet(RELEASED / "in/new.parquet")
    )
    assert slim["present"] == []
    assert slim["answers"] == expected.to_dict("list") and slim["pickled"] == len(expected)


def test_it_explains(slim):
    rows = pd.read_parquet(RELEASED / "in/new.parquet")
    assert slim["contributions"] == load_model(RELEASED / "done/booster").explain(rows).to_dict(
        "list"
    )


@pytest.mark.parametrize(
    ("use", "advice"),
    [
        ("bucket", "needs boto3; add the worker extra"),
        ("training", "needs sklearn; add the worker extra"),
        ("report", "needs jinja2, matplotlib; add the worker extra"),
        ("onnx", "needs onnx, onnxruntime; add the onnx extra"),
        ("network", "needs PyTorch"),
    ],
)
def test_what_needs_more_says_how_to_install_it(slim, use, advice):
    assert advice in slim[use] and " install " in slim[use]
