"""Models as Kubeflow's XGBoost example saves them: numbered columns, and no file extension."""

import pickle

import joblib
import numpy as np
import pandas as pd
import pytest
import xgboost
from sklearn.datasets import load_iris

from disttrain.errors import DataError
from disttrain_worker.prediction import load_model
from disttrain_worker.prediction.loading import read_model
from tests.support.places import oss  # noqa: F401
from tests.support.ranks import run_job

ROWS, LABELS = load_iris(return_X_y=True)


@pytest.fixture(scope="module")
def booster():
    params = {"objective": "multi:softprob", "num_class": 3}
    return xgboost.train(params, xgboost.DMatrix(pd.DataFrame(ROWS), LABELS), 3)


@pytest.fixture
def bucket(oss):  # noqa: F811
    (oss.root / "bucket/iris_dir").mkdir()
    return oss.root / "bucket"


def test_a_joblib_file_of_any_name_scores_a_table_with_names(tmp_path, booster):
    joblib.dump(booster, tmp_path / "2")
    pd.DataFrame(ROWS).iloc[:, ::-1].rename(columns=str).to_parquet(tmp_path / "numbered.parquet")
    for table in ("sklearn://iris", tmp_path / "numbered.parquet"):
        run_job({"predict": {"model": tmp_path / "2", "input": table}, "output": tmp_path / "o"})
        found = pd.read_parquet(tmp_path / "o/predictions").filter(like="probability_")
        np.testing.assert_array_equal(found, booster.inplace_predict(ROWS))


@pytest.mark.parametrize("name", ["iris", "iris/", "iris_dir", "iris_dir/", "iris_dir/model"])
def test_the_layout_on_oss(bucket, booster, name):
    for path in ("iris", "iris_dir/model"):
        (bucket / path).write_bytes(booster.save_raw())
    found = load_model(f"oss://bucket/{name}").predict(pd.DataFrame(ROWS))
    np.testing.assert_array_equal(found.filter(like="probability_"), booster.inplace_predict(ROWS))


def test_a_pickle_that_the_user_could_take_for_something_else_stays_shut(bucket, tmp_path):
    class Marker:
        def __reduce__(self):
            return open, (str(tmp_path / "unpickled"), "w")

    for path in ("plain", "iris_dir/model"):
        (bucket / path).write_bytes(pickle.dumps(Marker()))
    for location in ("oss://bucket/plain", "oss://bucket/iris", bucket / "iris_dir"):
        with pytest.raises(DataError, match="not an XGBoost model"):
            load_model(location)
    assert not (tmp_path / "unpickled").exists()


def test_the_old_binary_format_is_named(tmp_path):
    names = b"".join(len(n).to_bytes(8, "little") + n for n in (b"multi:softprob", b"gbtree"))
    (tmp_path / "model").write_bytes(bytes(136) + names)  # how XGBoost 0.90 starts a file
    with pytest.raises(DataError, match="old binary format"):
        read_model(str(tmp_path / "model"))
