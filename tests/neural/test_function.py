"""Users' functions on real ranks: their loaders, their checkpoints and their mistakes."""

import pandas as pd
import pytest

from disttrain.environment import MEMORY_VARIABLE
from disttrain.errors import DataError
from disttrain.reports import Ending
from disttrain_worker.prediction import load_model
from tests.support.networks import assert_same_weights, function, weights
from tests.support.ranks import Attempt, manifest, refusal, run_job
from tests.support.samples import people, saved

FUNCTIONS = "tests.support.torch_functions"
SMALL = {MEMORY_VARIABLE: "40000"}


def test_101_rows_on_4_ranks_take_equal_steps_and_weigh_the_same(tmp_path):
    table = saved(pd.DataFrame({"n": range(101), "y": 0.5}), tmp_path / "t.parquet")
    run_job(function(f"{FUNCTIONS}:uneven", tmp_path / "o", replicas=4, train=table, label="y"))


def test_collate_fn_gets_every_row_of_the_raw_columns(tmp_path):
    table = saved(people(), tmp_path / "t.csv")
    spec = function(f"{FUNCTIONS}:raw_columns", tmp_path / "o", train=table)
    assert "scratch disk" in run_job(spec, env=SMALL)


def classifying(folder, frame, replicas):
    table = saved(frame[["age", "member", "amount", "bought"]], folder / "t.parquet")
    data = {"train": table, "label": "bought"}
    return function(f"{FUNCTIONS}:classify", folder / "o", replicas=replicas, **data)


def test_a_label_sorted_stream_trains_even_a_batch_normalised_network(tmp_path):
    frame = people().sort_values("bought").assign(age=lambda frame: frame.age / 50)
    assert "scratch disk" in run_job(classifying(tmp_path, frame, 2), env=SMALL)
    assert manifest(tmp_path / "o")["metrics"]["reported"]["accuracy"] > 0.93


def test_a_stopped_function_resumes_to_the_same_weights(tmp_path):
    spec = classifying(tmp_path, people(600), 3)
    run_job(spec | {"output": tmp_path / "undisturbed"})
    for stop in ("1:3", "2:7"):  # in the middle of an epoch, and after its last batch
        with Attempt(spec, env={"STOP": stop}) as attempt:
            endings = [outcome.ending for outcome in attempt.start().wait()]
        assert endings == [Ending.PEER_LOST, Ending.TERMINATED, Ending.PEER_LOST]
    assert "Resuming" in run_job(spec, env={"STOP": "2:7"})
    assert_same_weights(tmp_path / "o", tmp_path / "undisturbed")


def test_a_function_resumes_on_other_replicas(tmp_path):
    spec = classifying(tmp_path, people(600), 2)
    with Attempt(spec, env={"STOP": "1:3"}) as attempt:
        attempt.start().wait()
    assert "starts its epoch again" in run_job(spec | {"replicas": 3})


@pytest.mark.parametrize("replicas", [1, 2])
def test_a_function_needs_no_data_and_its_group_listens_only_on_loopback(tmp_path, replicas):
    run_job(function(f"{FUNCTIONS}:without_data", tmp_path, replicas=replicas))
    assert sorted(weights(tmp_path)) == ["0.bias", "0.weight", "1.bias", "1.weight"]
    with pytest.raises(DataError, match="build the network in your own code"):
        load_model(tmp_path)


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        ("alone", "every rank must use job.save_checkpoint together, but rank 1 did not"),
        ("pickle", "'settings' (builtins.range)"),
        ("result", "returned a dict"),
        ("dataset", "which `data` does not give"),
    ],
)
def test_mistakes_are_explained(tmp_path, mistake, words):
    spec = function(f"{FUNCTIONS}:mistaken", tmp_path, params={"mistake": mistake})
    assert words in refusal(spec)


def test_a_splits_column_is_no_feature_of_a_loader_without_the_label(tmp_path):
    data = {
        "train": saved(people(200).dropna(), tmp_path / "t.parquet"),
        "split": {"group": "town"},
    }
    data |= {"validationFraction": 0.3, "label": "bought", "positiveLabel": "no"}
    run_job(function(f"{FUNCTIONS}:unlabelled", tmp_path / "o", **data))


def test_the_model_keeps_its_encoding_if_a_loader_lacks_the_label_or_weight(tmp_path):
    frame = people(200)[["age", "town", "bought", "amount"]]
    data = {"train": saved(frame, tmp_path / "t.parquet"), "label": "bought", "weight": "amount"}
    data["validation"] = saved(frame.drop(columns="amount"), tmp_path / "v.parquet")
    run_job(function(f"{FUNCTIONS}:with_and_without_label", tmp_path / "o", replicas=1, **data))
    about = manifest(tmp_path / "o")
    assert (about["features"], about["classes"]) == (["age", "town"], ["no", "yes"])
