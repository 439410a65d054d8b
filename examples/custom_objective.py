"""Boosting with an objective of one's own: guessing too low costs four times as much."""

import numpy as np
import xgboost


def lopsided_error(predictions, matrix):
    error = predictions - matrix.get_label()
    cost = np.where(error < 0, 4.0, 1.0)
    return cost * error, cost


def main(job):
    train = job.dataset("train").to_dmatrix()
    validation = job.dataset("validation").to_dmatrix()
    saved = job.load_checkpoint()
    booster = xgboost.Booster(job.params, [train, validation], saved.get("booster"))
    for round_ in range(booster.num_boosted_rounds(), job.rounds):
        booster.update(train, round_, lopsided_error)
        metrics = job.evaluate(validation.get_label(), booster.predict(validation), "rmse")
        job.report(step=round_ + 1, total=job.rounds, **metrics)
        if job.checkpoint_due:
            job.save_checkpoint(booster=booster)
    return booster
