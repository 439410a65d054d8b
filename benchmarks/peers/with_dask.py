"""xgboost.dask on two workers of one thread: with_dask.py TRAIN_FOLDER MODEL_FILE"""

import sys

import dask.dataframe
from bare import PARAMS, RANKS, ROUNDS
from dask.distributed import Client, LocalCluster
from xgboost import dask as dxgb

if __name__ == "__main__":
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(n_workers=RANKS, **options) as cluster, Client(cluster) as client:
        # Persisted, or Dask would partition the features and the label differently.
        frame = dask.dataframe.read_parquet(sys.argv[1]).persist()
        matrix = dxgb.DaskQuantileDMatrix(client, frame.drop(columns="label"), frame["label"])
        del frame  # so that the workers may free it
        dxgb.train(client, PARAMS, matrix, ROUNDS)["booster"].save_model(sys.argv[2])
