"""docs/tutorial.md in small. tests/cluster/test_tutorial.py follows it whole, and is slow."""

import sys
from pathlib import Path

import pandas as pd

from tests.support.tutorial import CLUSTER, INSTALL, PAGE, follow, steps

SMALLER = {
    "30_000": "600",
    "replicas=2": 'xgboost={"rounds": 3}',
    "replicas: 2": "replicas: 1",
    "xgboost: {}": "xgboost: {rounds: 3}",
    "trials: 12": "trials: 2",
    "disttrain report models/search": "true",  # its charts take as long as two jobs
    "testFraction: 0.2": "testFraction: 0.2\n    validationFraction: 0.2",
}


def test_the_steps_that_need_no_cluster(tmp_path):
    page = PAGE
    for written, smaller in SMALLER.items():
        assert written in page
        page = page.replace(written, smaller)
    text = "".join(steps(page, without=[INSTALL, CLUSTER]).values())
    printed = follow(text, tmp_path, Path(sys.executable).parent)

    assert "set data.split: {time: departure}" in printed and "same answers: True" in printed
    assert "Drift from the training rows" in printed and "were measured on the same" in printed
    scores, new = (pd.read_parquet(tmp_path / n) for n in ("scores/predictions", "new.parquet"))
    assert list(scores.dest) == list(new.dest) and scores.reason_1.isin(new.columns).all()
