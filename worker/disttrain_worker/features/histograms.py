"""Small histograms of a model's features and scores, by which later tables are compared.

Bins are chosen on a sample. Their counts are of all rows, and add up over ranks and batches.
"""

from collections.abc import Iterator, Sequence
from typing import Any, Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from disttrain.record import Record
from disttrain_worker.features import values as arrow
from disttrain_worker.features.encoding import Block, Feature, first_slots

Values = NDArray[Any]  # of one feature, with NaN for a missing one

_CALENDAR_CODES = {"hour": range(24), "weekday": range(7), "month": range(1, 13)}
_SHARES = np.arange(1, 10) / 10
_MOST_CODES = 20
_RARE_SHARE, _FEW_ROWS = 0.01, 5  # a category below either is among the others
_MARGIN = 1e-3  # of the sample's range, between its ends and the outer edges
_UNSEEN = -1


class Histogram(Record):
    """Of numbers between `edges`, or of the categories in `codes` and then all others.

    An edge belongs to the bin above it. The last bin holds the missing values.
    """

    slot: int = 0  # its feature's place among the model's
    edges: list[float] | None = None
    whole: bool | None = None  # True if the sample had only whole numbers
    codes: list[int] | None = None
    counts: list[int] = []

    @classmethod
    def of_numbers(cls, sample: Values, *, may_be_whole: bool = False) -> Self:
        """A bin for about each tenth of the sample, and one beyond either end."""
        finite = sample[np.abs(sample) < arrow.FLOAT32_MAX]  # that limit stands for infinity
        distinct, counts = np.unique(finite.astype(float), return_counts=True)
        if not len(distinct):
            return cls(edges=[])
        low, high = distinct[[0, -1]]
        shares = counts.cumsum()[:-1] / counts.sum()  # below each gap between two values
        nearest = np.abs(shares - _SHARES[:, None]).argmin(axis=1) if len(shares) else ()
        gaps = sorted(set(nearest))
        inner = _round_between(distinct[:-1][gaps], distinct[1:][gaps])
        if may_be_whole and not (distinct % 1).any() and max(-low, high) < arrow.WHOLE_IN_FLOAT32:
            return cls(edges=[low, *np.ceil(inner), high + 1], whole=True)
        margin = _MARGIN * (high - low or abs(high) or 1)
        ends = _round_between(np.array([low - margin, high]), np.array([low, high + margin]))
        ends = ends.clip(-arrow.FLOAT32_MAX, arrow.FLOAT32_MAX)
        return cls(edges=[float(f"{edge:.15g}") for edge in (ends[0], *inner, ends[1])])

    @classmethod
    def of_codes(cls, sample: Values) -> Self:
        """A bin for each of the sample's commonest categories, the commonest first."""
        codes, counts = np.unique(sample[sample >= 0].astype(np.int64), return_counts=True)
        order = np.argsort(-counts, kind="stable")[:_MOST_CODES]
        is_common = counts[order] >= max(_RARE_SHARE * len(sample), _FEW_ROWS)
        return cls(codes=codes[order[is_common]].tolist())

    @classmethod
    def of_feature(cls, feature: Feature, place: int, slot: int, sample: Values) -> Self:
        """`place` is the slot's among those of its column."""
        part = feature.parts[place] if feature.parts else ""
        if feature.kind == "category":
            found = cls.of_codes(sample)
        elif part in _CALENDAR_CODES:
            found = cls(codes=list(_CALENDAR_CODES[part]))
        else:
            is_as_written = feature.kind != "instant" and place not in (feature.rescalings or {})
            found = cls.of_numbers(sample, may_be_whole=is_as_written)
        return found.model_copy(update={"slot": slot})

    @property
    def size(self) -> int:
        return len(self.edges or self.codes or ()) + 2

    def bins_of(self, values: Values) -> NDArray[np.intp]:
        if self.codes is None:
            bins = np.searchsorted(np.array(self.edges, values.dtype), values, side="right")
        else:
            bins = np.full(len(values), len(self.codes))
            for place, code in enumerate(self.codes):
                bins[values == code] = place
        return np.where(np.isnan(values), self.size - 1, bins)

    def count(self, values: Values) -> list[int]:
        """The same as counting `bins_of`, but several times as fast."""
        missing = int(np.count_nonzero(np.isnan(values)))
        filled = len(values) - missing
        if self.codes is not None:
            counts = [int(np.count_nonzero(values == code)) for code in self.codes]
            return [*counts, filled - sum(counts), missing]
        above = [filled, *(int(np.count_nonzero(values >= e)) for e in self.edges or ()), 0]
        return [*map(int.__sub__, above, above[1:]), missing]


class Distributions(Record):
    """What a model's training rows looked like. It is saved in the model's signature."""

    format_version: Literal[1] = 1
    features: list[Histogram]  # by ascending slot; of a long list or a sparse column, only some
    scores: dict[str, Histogram]  # for `train` and any `validation`, with the same bins


def located(features: Sequence[Feature], slots: Sequence[int]) -> list[tuple[int, int]]:
    """For each slot, the index of its column, and its place among that column's features."""
    starts = first_slots(features)
    columns = (np.searchsorted(starts, slots, side="right") - 1).tolist()
    return [(column, slot - starts[column]) for column, slot in zip(columns, slots, strict=True)]


def feature_values(
    features: Sequence[Feature], slots: Sequence[int], inputs: pa.RecordBatch, block: Block
) -> Iterator[Values]:
    """Each slot's values. `inputs` has a column for each feature; `block` is what they became."""
    if not isinstance(block, np.ndarray):
        by_column = block[:, slots].tocsc()
        for start, end in zip(by_column.indptr, by_column.indptr[1:], strict=False):
            values = np.full(block.shape[0], np.nan, np.float32)
            values[by_column.indices[start:end]] = by_column.data[start:end]
            yield values
        return
    for slot, (column, _) in zip(slots, located(features, slots), strict=True):
        feature, values = features[column], block[:, slot]
        yield (
            _codes(feature, inputs.column(column), values) if feature.kind == "category" else values
        )


def count_features(
    histograms: Sequence[Histogram],
    features: Sequence[Feature],
    inputs: pa.RecordBatch,
    block: Block,
) -> NDArray[np.int64]:
    """The counts of all the histograms, end to end."""
    columns = feature_values(features, [each.slot for each in histograms], inputs, block)
    pairs = zip(histograms, columns, strict=True)
    return np.array([count for each, values in pairs for count in each.count(values)], np.int64)


def with_counts(histograms: Sequence[Histogram], counts: NDArray[np.int64]) -> list[Histogram]:
    """`counts` are end to end."""
    parts = np.split(counts, np.cumsum([each.size for each in histograms], dtype=np.intp))
    pairs = zip(histograms, parts, strict=False)
    return [each.model_copy(update={"counts": own.tolist()}) for each, own in pairs]


def _codes(feature: Feature, values: pa.Array, codes: Values) -> Values:
    """The codes with NaN for every gap. An unseen category is not missing, but counts as rare."""
    lost = np.isnan(codes)
    if feature.gap_codes:
        codes = np.where(np.isin(codes, feature.gap_codes), np.float32("nan"), codes)
    if np.count_nonzero(lost) > values.null_count:
        names = pc.utf8_trim_whitespace(arrow.names(values.filter(lost)))
        codes = codes.copy()
        codes[lost] = np.where(arrow.look_missing(names), np.nan, _UNSEEN)
    return codes


def _round_between(lows: Values, highs: Values) -> Values:
    """Short numbers near the middle of each pair, so that no edge is a value that many rows have.

    Such a value might otherwise change its bin by a rounding error.
    """
    steps = 10 ** np.floor(np.log10(np.maximum((highs - lows) / 2, np.finfo(float).tiny)))
    return np.asarray(np.round((lows + highs) / 2 / steps) * steps + 0.0)
