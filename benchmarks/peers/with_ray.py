"""Ray Train on two workers of one thread: with_ray.py TRAIN_FOLDER MODEL_FILE"""

import sys
import tempfile

import ray
import xgboost
from bare import PARAMS, RANKS, ROUNDS
from ray import train
from ray.train.xgboost import XGBoostTrainer


def loop(config):
    frame = train.get_dataset_shard("train").materialize().to_pandas()
    label = frame.pop("label")
    matrix = xgboost.QuantileDMatrix(frame, label, nthread=1)
    del frame
    booster = xgboost.train(config["params"], matrix, config["rounds"])
    if train.get_context().get_world_rank() == 0:
        booster.save_model(config["model"])


if __name__ == "__main__":
    # Reading needs CPUs beside those that the workers reserve.
    ray.init(num_cpus=2 * RANKS, include_dashboard=False, _node_ip_address="127.0.0.1")
    with tempfile.TemporaryDirectory() as storage:
        XGBoostTrainer(
            loop,
            train_loop_config={"params": PARAMS, "rounds": ROUNDS, "model": sys.argv[2]},
            scaling_config=train.ScalingConfig(num_workers=RANKS),
            run_config=train.RunConfig(storage_path=storage),
            datasets={"train": ray.data.read_parquet(sys.argv[1])},
        ).fit()
