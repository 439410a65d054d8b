"""A fair hand-written collective: each rank's files in one array, then a QuantileDMatrix.

[RANKS=2] [ROUNDS=50] [PARAMS=JSON] [READ=whole] bare.py TRAIN_FOLDER MODEL_FILE [VALIDATION_FOLDER]

It fills the array a file at a time. READ=whole reads all files first, as most scripts do.
"""

import json
import multiprocessing
import os
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import xgboost

RANKS, ROUNDS = int(os.environ.get("RANKS", "2")), int(os.environ.get("ROUNDS", "50"))
PARAMS = {"objective": "binary:logistic", "max_depth": 6, "nthread": 1, "eval_metric": "auc"}
PARAMS |= json.loads(os.environ.get("PARAMS", "{}"))


def shard(folder, rank):
    files = sorted(Path(folder).glob("*.parquet"))[rank::RANKS]
    if os.environ.get("READ") == "whole":
        table = pq.read_table(files)
        columns = [column.to_numpy() for column in table.drop_columns("label")]
        return np.column_stack(columns), table["label"].to_numpy()
    footers = list(map(pq.read_metadata, files))
    rows, width = sum(footer.num_rows for footer in footers), footers[0].num_columns - 1
    values, labels, end = np.empty((rows, width), np.float32), np.empty(rows, np.float32), 0
    for file in files:
        table = pq.ParquetFile(file, pre_buffer=False).read(use_threads=False)
        start, end = end, end + table.num_rows
        columns = [column.to_numpy() for column in table.drop_columns("label")]
        np.stack(columns, axis=1, out=values[start:end])
        labels[start:end] = table["label"].to_numpy()
        del table, columns
        pa.default_memory_pool().release_unused()
    return values, labels


def train(rank, tracker_args, train_folder, model_file, validation_folder=None):
    tracker_args |= {"dmlc_task_id": str(rank), "dmlc_timeout": 120}
    with xgboost.collective.CommunicatorContext(**tracker_args):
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
    for process in ranks:
        process.join()
    if any(process.exitcode for process in ranks):
        os._exit(1)  # the tracker would wait for ever
    tracker.wait_for()
