"""A rank's rows as XGBoost's binned matrix, in memory or on scratch disk."""

import logging
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import xgboost
from scipy import sparse

from disttrain_worker.boosting.cuts import Cuts, find_cuts
from disttrain_worker.boosting.thresholds import thresholds_of, with_thresholds
from disttrain_worker.collectives import Reducer
from disttrain_worker.features.encoding import Block, Feature, encode_batches, first_slots, width_of
from disttrain_worker.sources import Shard

log = logging.getLogger(__name__)

# The outer bins reach this far, so that no later value falls outside them and is scored
# differently from its bin. XGBoost doubles it.
FAR = np.float32(1e38)
PAGE_BYTES = 16 << 20
_FEW_BINS = 16
_WIDE_FEATURES, _COPIED_VALUES = 500, 1 << 20
_BASE_BYTES = 250 << 20  # the libraries, and batches on their way
_FILLED_SHARE = 0.7  # of the rest
_ROW_BYTES = 60  # labels, scores, gradients and row indices


@dataclass(frozen=True)
class Binning:
    """The features and their bins, agreed by all ranks."""

    features: Sequence[Feature]
    max_bin: int
    reference: xgboost.QuantileDMatrix
    row_bytes: float  # what a binned row takes in memory
    memory: int

    @classmethod
    def survey(
        cls,
        features: Sequence[Feature],
        train: Shard,
        max_bin: int,
        reducer: Reducer,
        memory: int,
        *,
        earlier: xgboost.Booster | None = None,
    ) -> Self:
        """Choose each feature's bins from the training rows. All ranks call this together.

        The trees of an `earlier` model find their thresholds among the bins' edges. The first bin
        then stays empty, since they would take any value in it for -FAR.
        """
        bins = usable_bins(max_bin) - (earlier is not None)
        cuts = find_cuts(features, train, bins, reducer, memory)
        if earlier is not None:
            cuts = with_thresholds(cuts, thresholds_of(earlier, float(FAR)), bins)
            cuts = _with_first_bins_repeated(cuts)
        # XGBoost's collective belongs to one thread; in another, this stays a local matter.
        with ThreadPoolExecutor(1) as thread:
            reference = thread.submit(_reference, features, cuts, max_bin).result()
        rows = int(reducer.sum(np.array([train.num_rows]))[0])
        cells = cuts.cells + rows * sum(feature.kind == "category" for feature in features)
        # Bins are stored by row and by column, and as 32-bit indices once any value is missing.
        simple = cells == rows * width_of(features) and not any(f.categories for f in features)
        cell_bytes = 2 if simple and max_bin <= 256 else 7
        return cls(features, max_bin, reference, _ROW_BYTES + cell_bytes * cells / rows, memory)

    def memory_for(self, rows: int, output_bytes: int = 0) -> float:
        """With which these rows stay in memory. `output_bytes` is for classes or quantiles."""
        return _BASE_BYTES + rows * (self.row_bytes + output_bytes) / _FILLED_SHARE

    def fits_in_memory(self, rows: int, reducer: Reducer, output_bytes: int = 0) -> bool:
        too_large = self.memory_for(rows, output_bytes) > max(self.memory, _BASE_BYTES + PAGE_BYTES)
        if reducer.max(np.array([too_large], np.int64))[0]:
            log.info("The rows do not fit in memory; training reads them from scratch disk")
            return False
        return True

    def matrix(self, shard: Shard, *, in_memory: bool, padding: int = 0) -> xgboost.DMatrix:
        """The shard's rows, binned, and then `padding` rows in which every value is missing."""

        def blocks() -> Iterator[Block]:
            batches = _stored_by_row(encode_batches(self.features, shard))
            yield from batches if in_memory else _pages(batches)
            if padding or not shard.num_rows:  # XGBoost needs a batch, even an empty one
                yield _missing_rows(self.features, padding)

        options: dict[str, Any] = {
            "ref": self.reference,
            "max_bin": self.max_bin,
            "enable_categorical": True,
        }
        if in_memory:
            return xgboost.QuantileDMatrix(_Feed(blocks, self.features, None), **options)
        cache = f"{tempfile.mkdtemp()}/pages"
        return xgboost.ExtMemQuantileDMatrix(_Feed(blocks, self.features, cache), **options)


class _Feed(xgboost.DataIter):
    def __init__(
        self, blocks: Callable[[], Iterator[Block]], features: Sequence[Feature], cache: str | None
    ) -> None:
        super().__init__(cache_prefix=cache, on_host=False)
        self._start = blocks
        self._blocks = blocks()
        self._types = feature_types(features)

    def reset(self) -> None:
        self._blocks = self._start()

    def next(self, input_data: Callable[..., None]) -> bool:
        if (block := next(self._blocks, None)) is not None:
            input_data(data=block, feature_types=self._types)
        return block is not None


def usable_bins(max_bin: int) -> int:
    """How many of a feature's `max_bin` bins can hold its values.

    One bin is normally set aside for FAR, the upper limit. With only a few bins that would cost
    accuracy, so FAR then shares the last one.
    """
    return max_bin if max_bin < _FEW_BINS else max_bin - 1


def checkpoint_marks(max_bin: int) -> list[str]:
    """Words for the checkpoint's fingerprint, so that one trained on other bins is not resumed."""
    return ["all bins"] if usable_bins(max_bin) == max_bin else []


def feature_types(features: Sequence[Feature]) -> list[str] | None:
    if not any(feature.categories for feature in features):
        return None
    return ["c" if f.categories else "float" for f in features for _ in range(f.width)]


def _with_first_bins_repeated(cuts: Cuts) -> Cuts:
    copies = 1 + (np.diff(cuts.slots, prepend=-1) > 0)
    return replace(cuts, slots=cuts.slots.repeat(copies), starts=cuts.starts.repeat(copies))


def _reference(features: Sequence[Feature], cuts: Cuts, max_bin: int) -> xgboost.QuantileDMatrix:
    """A few rows that hold each feature's cuts and nothing else; XGBoost then keeps them all."""
    first = np.diff(cuts.slots, prepend=-1) > 0
    offsets = first_slots(features)
    sizes = {offsets[i]: len(f.categories) for i, f in enumerate(features) if f.categories}
    slots = np.concatenate([cuts.slots, cuts.slots[first], np.fromiter(sizes, np.int64)])
    values = np.concatenate(
        [
            np.where(first, -FAR, np.clip(cuts.starts, -FAR, FAR)),
            np.full(first.sum(), FAR),
            np.fromiter(sizes.values(), np.float32) - 1,  # the last code implies those before it
        ]
    )
    order = np.argsort(slots, kind="stable")
    slots, values = slots[order], values[order]
    rows = np.arange(len(slots)) - np.searchsorted(slots, slots)
    matrix = sparse.csr_matrix(
        (values, (rows, slots)), (usable_bins(max_bin) + 1, width_of(features))
    )
    return xgboost.QuantileDMatrix(
        matrix, max_bin=max_bin, feature_types=feature_types(features), enable_categorical=True
    )


def _missing_rows(features: Sequence[Feature], count: int) -> Block:
    shape = (count, width_of(features))
    if features[0].kind == "sparse":
        return sparse.csr_matrix(shape, dtype=np.float32)
    return np.full(shape, np.nan, np.float32)


def _stored_by_row(blocks: Iterator[Block]) -> Iterator[Block]:
    """XGBoost bins a row at a time. That is twice as slow if a wide block is stored by column."""
    for block in blocks:
        rows, width = block.shape
        if not isinstance(block, np.ndarray) or width < _WIDE_FEATURES:
            yield block
            continue
        step = max(_COPIED_VALUES // width, 256)  # each block costs a pass over all bins
        yield from (np.ascontiguousarray(block[at : at + step]) for at in range(0, rows, step))


def _pages(blocks: Iterator[Block]) -> Iterator[Block]:
    """Join small blocks into pages for the disk, since each page slows every level of a tree."""
    page: list[Block] = []
    size = 0
    for block in blocks:
        page.append(block)
        size += block.size * 4
        if size >= PAGE_BYTES:
            yield _stacked(page)
            page, size = [], 0
    if page:
        yield _stacked(page)


def _stacked(blocks: list[Block]) -> Block:
    return np.concatenate(blocks) if isinstance(blocks[0], np.ndarray) else sparse.vstack(blocks)
