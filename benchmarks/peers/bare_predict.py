"""Hand-written scoring on two processes: bare_predict.py INPUT_FOLDER MODEL_FILE OUT_FOLDER"""

import multiprocessing
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import xgboost

RANKS = 2


def score(rank, folder, model_file, out):
    booster = xgboost.Booster({"nthread": 1}, model_file=model_file)
    for file in sorted(Path(folder).glob("*.parquet"))[rank::RANKS]:
        table = pq.read_table(file, columns=booster.feature_names)
        values = np.column_stack([column.to_numpy() for column in table])
        chance = booster.inplace_predict(values, validate_features=False)
        columns = {"prediction": (chance > 0.5).astype(int), "probability_0": 1 - chance}
        pq.write_table(pa.table(columns | {"probability_1": chance}), Path(out) / file.name)


if __name__ == "__main__":
    with multiprocessing.get_context("fork").Pool(RANKS) as pool:
        pool.starmap(score, [(rank, *sys.argv[1:]) for rank in range(RANKS)])
