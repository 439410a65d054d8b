"""Counts the training rows and their scores into the histograms that a model carries."""

from collections.abc import Mapping, Sequence

import numpy as np

from disttrain_worker.features.encoding import Block, Feature, first_slots, inputs_and_blocks
from disttrain_worker.features.histograms import (
    Distributions,
    Histogram,
    Values,
    count_features,
    feature_values,
    located,
    with_counts,
)
from disttrain_worker.features.labels import Target
from disttrain_worker.metrics.quantiles import median
from disttrain_worker.runtime.communicator import Communicator
from disttrain_worker.training.prepare import PreparedTable
from disttrain_worker.training.sample import TrainingSample
from disttrain_worker.training.scorer import Scores

_MOST_PARTS = 32  # of one list or sparse column


def score_values(target: Target, scores: Scores) -> Values:
    """One number for each row: a probability, a value, or of many classes the predicted one."""
    if target.quantiles:
        return median(scores, target.quantiles)
    if scores.ndim == 1:
        return scores
    return scores[:, 1] if scores.shape[1] == 2 else scores.argmax(axis=1).astype(np.float32)


def survey_distributions(
    data: PreparedTable,
    scores: Mapping[str, Scores],
    sample: TrainingSample | None,
    gang: Communicator,
) -> Distributions:
    """`scores` are this rank's, by table, and rank 0 has the `sample`. All ranks call this."""
    shard, features, target = data.shards["train"], data.signature.features, data.target
    bins = Distributions.model_validate(gang.broadcast(sample and _bins(data, sample).to_dict()))
    counts = np.zeros(sum(each.size for each in bins.features), np.int64)
    for inputs, block in inputs_and_blocks(features, shard):
        counts += count_features(bins.features, features, inputs, block)
    of_scores = {}
    for table in ("train", "validation"):
        if table in scores:
            own = bins.scores["train"].count(score_values(target, scores[table]))
            (of_scores[table],) = with_counts([bins.scores["train"]], gang.sum_counts(own))
    of_features = with_counts(bins.features, gang.sum_counts(counts))
    return Distributions(features=of_features, scores=of_scores)


def _bins(data: PreparedTable, sample: TrainingSample) -> Distributions:
    """The histograms with bins that suit the sample, and no counts yet."""
    features = data.signature.features
    slots = _watched_slots(features, sample.block)
    values = feature_values(features, slots, sample.inputs, sample.block)
    found = [
        Histogram.of_feature(features[column], place, slot, own)
        for slot, (column, place), own in zip(slots, located(features, slots), values, strict=True)
    ]
    scores = score_values(data.target, sample.scores)
    of_classes = len(data.target.classes or ()) > 2
    of_scores = Histogram.of_codes(scores) if of_classes else Histogram.of_numbers(scores)
    return Distributions(features=found, scores={"train": of_scores})


def _watched_slots(features: Sequence[Feature], sample: Block) -> list[int]:
    """The slots that get a histogram.

    A long list gets only a few, at even steps, and a sparse column its commonest indices.
    """
    if not isinstance(sample, np.ndarray):
        indices, counts = np.unique(sample.indices, return_counts=True)
        return sorted(indices[np.argsort(-counts, kind="stable")[:_MOST_PARTS]].tolist())
    return [
        slot
        for feature, start in zip(features, first_slots(features), strict=True)
        for slot in range(start, start + feature.width, -(-feature.width // _MOST_PARTS))
    ]
