"""Metrics that are a mean over queries, as XGBoost defines them. Tied scores keep row order."""

import numpy as np

from disttrain_worker.metrics.buckets import sortable
from disttrain_worker.metrics.losses import Array


def query_values(name: str, top: float, gain: Array, score: Array, query: Array) -> Array:
    """Each query's ndcg, map or pre over its `top` rows; NaN if none of its rows is relevant.

    `query` numbers the queries from 0, ascending.
    """
    sizes = np.bincount(query)
    starts = np.cumsum(sizes) - sizes
    position = np.arange(len(query)) - starts[query] + 1
    counted = position <= top
    ranked = gain[_best_first(score, query)]

    def per_query(values: Array) -> Array:
        return np.bincount(query, values * counted, len(sizes))

    if name == "ndcg":
        discount = 1 / np.log2(position + 1)
        ideal = gain[_best_first(gain, query)]
        return np.asarray(per_query(ranked * discount) / per_query(ideal * discount))
    relevant = ranked > 0
    if name == "pre":
        return np.asarray(per_query(relevant) / np.minimum(sizes, top))
    hits = np.cumsum(relevant.astype(np.int64))
    hits -= (hits - relevant)[starts][query]
    possible = np.minimum(np.bincount(query, relevant, len(sizes)), top)
    return np.asarray(per_query(relevant * hits / position) / possible)


def _best_first(values: Array, query: Array) -> Array:
    """The rows of each query in turn, from its highest value down."""
    narrow = values.astype(np.float32, copy=False)
    if not np.array_equal(narrow, values):
        return np.lexsort((-values, query))
    # One key that is nearly in order already sorts several times faster than two.
    keys: Array = query.astype(np.uint64) << np.uint64(32) | ~sortable(narrow)
    return keys.argsort(kind="stable")
