"""Seeded tables for training tests, and short ways to write jobs about them."""

import numpy as np
import pandas as pd

from disttrain_worker.prediction import load_model
from tests.support.ranks import manifest, run_job


def people(rows=1500, seed=0):
    """Numbers, categories and nulls, with a label of each kind."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "age": random.integers(18, 90, rows),
            "score": random.normal(size=rows),
            "gain": random.exponential(1000, rows) * (random.random(rows) < 0.1),
            "town": random.choice([f"town {letter}" for letter in "abcdefghijkl"], rows),
            "member": random.random(rows) < 0.3,
        }
    )
    town = frame.town.map(lambda name: ord(name[-1]) % 3 - 1)
    signal = (frame.age - 50) / 20 + frame.score + town + frame.member + random.normal(size=rows)
    frame.loc[random.random(rows) < 0.1, "score"] = np.nan
    frame.loc[random.random(rows) < 0.05, "town"] = None
    frame["amount"] = np.exp(signal / 2)
    frame["bought"] = np.where(signal > 0.5, "yes", "no")
    frame["tier"] = np.array(["low", "mid", "top"])[np.digitize(signal, [-1, 1])]
    return frame


FEATURES = ["age", "score", "gain", "town", "member"]


def as_categories(frame):
    text = frame.select_dtypes(["object", "string"]).columns
    return frame.astype(dict.fromkeys(text, "category"))


def saved(frame, path, **options):
    if path.suffix == ".csv":
        frame.to_csv(path, index=False, **options)
    else:
        frame.to_parquet(path, index=False, **options)
    return str(path)


def job(train, output, *, replicas=2, params=None, rounds=8, stop=None, **data):
    return {
        "replicas": replicas,
        "data": {"train": train, **data},
        "xgboost": {"params": params or {}, "rounds": rounds, "earlyStoppingRounds": stop},
        "output": str(output),
    }


def trained(spec, **options):
    """Run the job; its model and manifest."""
    run_job(spec, **options)
    return load_model(spec["output"]), manifest(spec["output"])


def scores(model, frame):
    answer = model.predict(frame)
    probabilities = answer.filter(like="probability_")
    return (answer if probabilities.empty else probabilities).to_numpy()
