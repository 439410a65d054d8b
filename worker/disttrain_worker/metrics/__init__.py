"""Metrics of a data set that is spread over ranks."""

from disttrain_worker.metrics.evaluation import Evaluator, Truth, evaluator_for

__all__ = ["Evaluator", "Truth", "evaluator_for"]
