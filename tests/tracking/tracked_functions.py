import time
from pathlib import Path

import mlflow
import xgboost


def wait(job):
    mlflow.set_tracking_uri("its own, and not the job's")
    job.report(step=1, loss=0.9)
    if job.params.get("crash"):
        raise RuntimeError("on purpose")
    while not Path(job.params["go"]).exists():
        time.sleep(0.02)
    job.report(step=2, loss=0.5, **{"hits@5": 0.7})
    job.report(step=3, loss=0.25)
    return xgboost.train({"objective": "binary:logistic"}, job.dataset().to_dmatrix(), 2)
