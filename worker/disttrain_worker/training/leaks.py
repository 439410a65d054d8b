"""How much of the label each feature explains by itself, which is how a leak shows.

On a sample of the training rows, a feature's values are put in bins, and each row's label is
predicted by the other rows of its bin. An id, whose rows are each alone, explains nothing.
"""

import io

import numpy as np
from numpy.typing import NDArray

from disttrain_worker.features.draws import Purpose, other_seed, uniform
from disttrain_worker.metrics.losses import Array
from disttrain_worker.runtime.communicator import Communicator
from disttrain_worker.training.prepare import PreparedTable

PREDICTS_ALONE = 0.9
MAX_FEATURES = 5000  # those past it are not measured
_SAMPLE_CELLS, _SAMPLE_ROWS = 500_000, (300, 2000)
_LEAST_ROWS = 40  # on fewer, chance explains too much
_MAX_CLASSES = 12  # the commonest
_MAX_IMBALANCE = 4  # so that the rows of a rare class fill bins of their own
_MAX_BINS, _LEAST_IN_BIN = 100, 5


def sampled_rows(data: PreparedTable, features: int, gang: Communicator) -> NDArray[np.bool_]:
    """Which of this rank's training rows are in the sample. All ranks call this together."""
    wanted = np.clip(_SAMPLE_CELLS / max(features, 1), *_SAMPLE_ROWS)
    shard, classes = data.shards["train"], data.target.classes
    draws = uniform(shard.row_numbers, other_seed(data.splitter.seed, Purpose.LEAK_SAMPLE), 0)
    if not classes:
        return np.asarray(draws < wanted / gang.sum_counts([len(draws)])[0])
    label = data.labels["train"].label.astype(np.intp)
    counts = gang.sum_counts(np.bincount(label, minlength=len(classes)))
    commonest = np.argsort(-counts, kind="stable")[:_MAX_CLASSES]
    quota = min(wanted / len(commonest), _MAX_IMBALANCE * counts[commonest[1]])
    chances = np.zeros(len(classes))
    chances[commonest] = quota / np.maximum(counts[commonest], 1)
    return np.asarray(draws < chances[label])


def explained_shares(
    block: Array, label: Array, is_category: Array, of_classes: bool, gang: Communicator
) -> list[float] | None:
    """For each feature, from all ranks' sampled rows; None if they are too few or all alike."""
    message = io.BytesIO()
    np.save(message, block)
    np.save(message, label)
    streams = list(map(io.BytesIO, gang.gather_bytes(message.getvalue())))
    found = None
    if streams:
        block = np.concatenate([np.load(stream) for stream in streams])
        label = np.concatenate([np.load(stream) for stream in streams])
        if len(label) >= _LEAST_ROWS and label.min() < label.max():
            shares = _explained(_bins(block.T, is_category), _targets(label, of_classes))
            found = np.maximum(shares, 0).round(3).tolist()
    shared: list[float] | None = gang.broadcast(found)
    return shared


def _targets(label: Array, of_classes: bool) -> Array:
    """What to predict, a row each: whether it is each class, or the label's rank."""
    if not of_classes:  # ranks, since a few outliers would otherwise be all there is to explain
        return _ranks(label[None]).astype(float)
    classes = np.unique(label)
    return np.asarray(label == classes[len(classes) == 2 :, None], float)


def _bins(features: Array, is_category: Array) -> Array:
    """Each value's bin, numbered below twice the rows. Categories and gaps get their own bins."""
    rows = features.shape[1]
    ranks = _ranks(np.nan_to_num(features, nan=np.inf))
    bins = ranks * min(rows // _LEAST_IN_BIN, _MAX_BINS) // (2 * rows)
    return np.where(is_category[:, None] | np.isnan(features), ranks, bins)


def _ranks(values: Array) -> Array:
    """Along each row: twice a value's rank from 0, where ties share their mean rank."""
    count, order = values.shape[1], values.argsort(axis=1)
    ascending = np.take_along_axis(values, order, axis=1)
    is_new = np.ones(values.shape, bool)
    is_new[:, 1:] = ascending[:, 1:] != ascending[:, :-1]
    starts = np.flatnonzero(is_new)
    sizes = np.diff(starts, append=values.size)
    doubled = np.repeat(2 * (starts % count) + sizes - 1, sizes).reshape(values.shape)
    ranks = np.empty_like(doubled)
    np.put_along_axis(ranks, order, doubled, axis=1)
    return ranks


def _explained(bins: Array, targets: Array) -> Array:
    """The share of a constant's squared error that each feature's bins remove."""
    features, rows = bins.shape
    cells = (bins + 2 * rows * np.arange(features)[:, None]).ravel()
    others = np.bincount(cells)[cells] - 1
    errors, spread = np.zeros(features), 0.0
    for target in targets - targets.mean(axis=1, keepdims=True):
        own = np.tile(target, features)
        predicted = (np.bincount(cells, own)[cells] - own) / np.maximum(others, 1)
        errors += ((own - predicted) ** 2).reshape(bins.shape).sum(axis=1)
        spread += (target**2).sum()
    return np.asarray(1 - errors / spread)
