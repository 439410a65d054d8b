"""What a new model's columns contribute in a sample of its training rows, for the report.

Only means over several rows are kept. The sample's size follows from the size of the trees and the
table, so neither the clock nor the number of ranks has a say in it.
"""

import logging
from collections.abc import Iterator
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from disttrain.errors import DataError
from disttrain.record import Record
from disttrain_worker.features.bin_names import feature_bin_names, part_name
from disttrain_worker.features.encoding import Block
from disttrain_worker.features.histograms import Histogram, feature_values, located
from disttrain_worker.features.signature import Signature
from disttrain_worker.prediction.loading import ModelFile
from disttrain_worker.training.explainer import Explainer
from disttrain_worker.training.sample import TrainingSample

log = logging.getLogger(__name__)

# Work is counted as in `Explainer.row_work`. Training takes about a step for each value and tree.
_SHARE_OF_TRAINING = 0.03
_TREE_ROWS = 5000  # a tree's histograms cost about as much as so many rows
_TREE_WIDTH = 100  # features beyond these are mostly sparse, and cost little
_LEAST_WORK, _LITTLE_WORK = 1e6, 1e7  # about 15 ms and 150 ms
_FEWEST_ROWS, _MOST_ROWS, _APPROXIMATED_ROWS = 100, 1000, 400
_MOST_CELLS = 4_000_000
_LISTED, _WITH_BINS = 100, 6  # columns
_MOST_PARTS = 64  # of a list, among which to look for the telling one
_LEAST_IN_BIN = 3


class BinEffect(Record):
    name: str
    rows: int
    mean: float
    deviation: float  # the standard one, which comes of other columns and of the bin's width


class ColumnEffect(Record):
    name: str
    mean: float  # of the absolute contributions
    part: str | None = None  # of a date or a list, the one that `bins` go by
    of_class: str | None = None  # of many, the one that `bins` are about
    bins: list[BinEffect] | None = None


class Effects(Record):
    format_version: Literal[1] = 1
    rows: int
    exact: bool
    columns: list[ColumnEffect]  # the strongest first


def effects_details(model: bytes, sample: TrainingSample, training_rows: int) -> dict[str, Any]:
    """What the manifest says of the contributions in this XGBoost model file."""
    scorer = ModelFile(model, "the model").open()
    try:
        explainer = scorer.for_reasons()
    except DataError as error:  # as with trees that a function's model has passed on
        log.info("No contributions: %s", error)
        return {}
    return {"contributions": _measure(explainer, scorer.signature, sample, training_rows).to_dict()}


def exact_rows(explainer: Explainer, training_rows: int) -> int:
    """How many rows may get exact contributions; 0 if even a few would take too long."""
    width = min(sum(map(len, explainer.slots)), _TREE_WIDTH)
    training = explainer.trees * (training_rows + _TREE_ROWS) * width
    budget, work = _SHARE_OF_TRAINING * training + _LEAST_WORK, max(explainer.row_work, 1)
    if _FEWEST_ROWS * work > max(2 * budget, _LITTLE_WORK):
        return 0
    return int(np.clip(budget / work, _FEWEST_ROWS, _MOST_ROWS))


def _measure(
    explainer: Explainer, signature: Signature, sample: TrainingSample, training_rows: int
) -> Effects:
    rows = exact_rows(explainer, training_rows)
    explainer, is_exact = explainer if rows else explainer.approximate(), rows > 0
    in_memory = max(_MOST_CELLS // len(explainer.columns), _FEWEST_ROWS)
    block = sample.block[: min(rows or _APPROXIMATED_ROWS, in_memory)]
    means, classes, contributions = _strongest(explainer, block)
    columns: list[ColumnEffect] = []
    for at in np.argsort(-means, kind="stable")[: min(_LISTED, np.count_nonzero(means))].tolist():
        column = ColumnEffect(name=explainer.columns[at], mean=_rounded(means[at]))
        if len(columns) < _WITH_BINS:
            slots = explainer.slots[at][:_MOST_PARTS]
            _, part, bins = max(
                _by_parts(signature, sample, slots, contributions[:, at]), key=lambda p: p[0]
            )
            column = column.model_copy(update={"part": part, "of_class": classes[at], "bins": bins})
        columns.append(column)
    return Effects(rows=block.shape[0], exact=is_exact, columns=columns)


def _strongest(
    explainer: Explainer, block: Block
) -> tuple[NDArray[np.float64], list[str | None], NDArray[np.float64]]:
    """For each column: its mean over all classes, the class that it moves most, and how."""
    classes, count = explainer.target.classes or [], len(explainer.columns)
    outputs: list[object] = [*classes] if len(classes) > 2 else [None]
    total, most, winners = np.zeros(count), np.zeros(count), np.zeros(count, np.intp)
    kept = np.zeros((block.shape[0], count))
    for at, output in enumerate(outputs):
        found = np.concatenate([each[:, :-1] for each in explainer.in_pieces(block, output)])
        means = np.abs(found).mean(axis=0)
        wins = means > most
        total, most[wins], winners[wins] = total + means, means[wins], at
        kept[:, wins] = found[:, wins]
    names = [None if outputs[at] is None else str(outputs[at]) for at in winners]
    return total / len(outputs), names, kept


def _by_parts(
    signature: Signature, sample: TrainingSample, slots: range, amounts: NDArray[np.float64]
) -> Iterator[tuple[float, str | None, list[BinEffect]]]:
    """For each part of a column: how well its bins tell the contributions, its name, its bins."""
    features = signature.features
    columns = feature_values(features, list(slots), sample.inputs, sample.block)
    for slot, (at, place), values in zip(slots, located(features, slots), columns, strict=True):
        histogram = Histogram.of_feature(features[at], place, slot, values)
        places = histogram.bins_of(values[: len(amounts)])
        bins = [
            BinEffect(
                name=name, rows=len(own), mean=_rounded(own.mean()), deviation=_rounded(own.std())
            )
            for number, name in enumerate(feature_bin_names(histogram, features[at], place))
            if len(own := amounts[places == number]) >= _LEAST_IN_BIN
        ]
        # Less what as many bins would tell by chance.
        told = sum(each.rows * (each.mean - amounts.mean()) ** 2 - amounts.var() for each in bins)
        yield told, None if features[at].kind == "sparse" else part_name(features[at], place), bins


def _rounded(value: float) -> float:
    return float(f"{value:.4g}")
