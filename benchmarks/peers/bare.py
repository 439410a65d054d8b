"""A fair hand-written collective: each rank's files in one array, then a QuantileDMatrix.

bare.py TRAIN_FOLDER MODEL_FILE [VALIDATION_FOLDER]
"""

import multiprocessing
import sys
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import xgboost

RANKS, ROUNDS = 2, 50
PARAMS = {"objective": "binary:logistic", "max_depth": 6, "nthread": 1, "eval_metric": "auc"}


def shard(folder, rank):
    table = pq.read_table(sorted(Path(folder).glob("*.parquet"))[rank::RANKS])
    features = table.drop_columns("label")
    return np.column_stack([column.to_numpy() for column in features]), table["label"].to_numpy()


def train(rank, tracker_args, train_folder, model_file, validation_folder=None):
    with xgboost.collective.CommunicatorContext(**tracker_args, dmlc_task_id=str(rank)):
        matrix = xgboost.QuantileDMatrix(*shard(train_folder, rank), nthread=1)
        evals = []
        if validation_folder:
            held = xgboost.QuantileDMatrix(*shard(validation_folder, rank), ref=matrix, nthread=1)
            evals = [(held, "validation")]
        booster = xgboost.train(PARAMS, matrix, ROUNDS, evals=evals, verbose_eval=False)
        if rank == 0:
            booster.save_model(model_file)


if __name__ == "__main__":
    tracker = xgboost.RabitTracker(RANKS, "127.0.0.1", sortby="task")
    tracker.start()
    # Forked, so that the ranks pay for their imports only once.
    fork = multiprocessing.get_context("fork")
    ranks = [
        fork.Process(target=train, args=(rank, tracker.worker_args(), *sys.argv[1:]))
        for rank in range(RANKS)
    ]
    for process in ranks:
        process.start()
    tracker.wait_for()
    for process in ranks:
        process.join()
    sys.exit(max(process.exitcode for process in ranks))
