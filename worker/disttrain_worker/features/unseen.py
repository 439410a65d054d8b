"""Categories that training never saw. Most are life; a column in another coding is a mistake.

They count as missing, so such a column would give plausible scores that are wrong.
"""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import accumulate

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from disttrain.errors import DataError
from disttrain_worker.features import values as arrow
from disttrain_worker.features.encoding import Block, Feature, encode, match_columns
from disttrain_worker.features.part import Part
from disttrain_worker.features.vocabulary import is_number
from disttrain_worker.gang.peers import Peers
from disttrain_worker.tables import find_column
from disttrain_worker.tables.text.numbers import MISSING, NOT_A_VALUE

log = logging.getLogger(__name__)

_FEW_ROWS = 10  # so few may all be new by chance
_NEARLY_ALL = 0.9
_FEW_NAMES = 4  # fewer may fill a table, as a quarter's months do


class Unseen:
    def __init__(self, features: Sequence[Feature]) -> None:
        slots = accumulate((feature.width for feature in features), initial=0)
        self._features = [
            (at, slot, feature)
            for at, (slot, feature) in enumerate(zip(slots, features, strict=False))
            if feature.categories
        ]
        self._known: Counter[str] = Counter()
        self._unseen: Counter[str] = Counter()
        self._examples: defaultdict[str, list[str]] = defaultdict(list)

    def see(self, batch: pa.RecordBatch, block: Block) -> None:
        """`batch` has a column for each feature, and `block` is what they became."""
        for at, slot, feature in self._features:
            lost, column = np.isnan(block[:, slot]), feature.column
            self._known[column] += len(lost) - int(lost.sum())
            if lost.sum() > batch.column(at).null_count:
                names = pc.utf8_trim_whitespace(arrow.names(batch.column(at).filter(lost)))
                gap = pc.is_in(names, value_set=pa.array([None, *MISSING, *NOT_A_VALUE]))
                names = names.filter(pc.invert(gap))
                self._unseen[column] += len(names)
                self._examples[column] = _least(self._examples[column], names)

    def check(self, peers: Peers, table: str, allowed: Sequence[str], fix: str) -> dict[str, int]:
        """How many values of each column are unseen, on all ranks. Collective."""
        shares = peers.allgather([self._known, self._unseen, self._examples])
        found = {}
        for _, _, feature in self._features:
            column = feature.column
            known, unseen = (sum(share[at].get(column, 0) for share in shares) for at in (0, 1))
            if not unseen:
                continue
            found[column] = unseen
            met = {name for share in shares for name in share[2].get(column, [])}
            names = sorted(met)[:_FEW_NAMES]
            account = (
                f"{unseen:,} of the {known + unseen:,} values in column {column!r} of {table} are"
                f" no category of the training rows, such as {_listed(names)}"
            )
            categories = [str(name) for name in feature.categories or []]
            if _is_mistake(known, unseen, names, categories) and not find_column(allowed, column):
                raise DataError(
                    f"{account}; training had {_listed(categories)}. Write them as in training,"
                    f" or {fix}"
                )
            if peers.rank == 0:
                level = logging.WARNING if unseen >= max(known, _FEW_ROWS) else logging.INFO
                log.log(level, "%s. They count as missing", account)
        return found


def check_validation(
    features: Sequence[Feature], part: Part, declared: Sequence[str], peers: Peers
) -> None:
    """Metrics of a table in another coding would stop training at the wrong round. Collective."""
    if not (features := [feature for feature in features if feature.categories]):
        return
    columns = match_columns([feature.column for feature in features], part.schema.names)
    unseen, start = Unseen(features), 0
    for batch in part.iter_batches(columns):
        batch = batch.select(columns)
        unseen.see(batch, encode(features, batch, part, start))
        start += batch.num_rows
    fix = "add the column to data.ignore, or to data.categorical if they are new ones"
    unseen.check(peers, "data.validation", declared, fix)


def _is_mistake(known: int, unseen: int, names: list[str], categories: list[str]) -> bool:
    """`names` are the first few of the unseen ones."""
    if not known and all(map(is_number, names)) and not any(map(is_number, categories)):
        return True
    if all(any(re.search(r"\d", name) for name in each) for each in (names, categories)):
        return False  # ids, periods and versions run on
    all_renamed = len(names) >= max(2, min(len(categories), _FEW_NAMES))
    return all_renamed and unseen >= max(_FEW_ROWS, _NEARLY_ALL * (known + unseen))


def _least(earlier: list[str], names: pa.Array) -> list[str]:
    """The same few, however the rows are split."""
    names = names.unique()
    least = names.take(pc.sort_indices(names)[:_FEW_NAMES]).to_pylist()
    return sorted({*earlier, *least})[:_FEW_NAMES]


def _listed(names: list[str]) -> str:
    return ", ".join(repr(name[:40]) for name in names[:_FEW_NAMES])
