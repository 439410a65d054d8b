"""Node features that are no numbers yet, such as categories and dates, encoded as in any table.

All ranks call these functions together.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from disttrain.errors import DataError
from disttrain.job import Data
from disttrain.job.csv_options import CsvOptions
from disttrain.job.graph import NodeTable
from disttrain.job.metric_names import Problem
from disttrain_worker.collectives import fail_together
from disttrain_worker.features import values as arrow
from disttrain_worker.features.changed_columns import ChangedColumnCheck
from disttrain_worker.features.encoding import Feature, encode, match_columns
from disttrain_worker.features.labels import Target
from disttrain_worker.features.signature import Signature
from disttrain_worker.features.survey import survey_features
from disttrain_worker.graph.layout import NodeEncoding
from disttrain_worker.graph.loading.vectors import NUMBER
from disttrain_worker.runtime.communicator import Communicator
from disttrain_worker.sources import Shard, find_column
from disttrain_worker.sources.batches import matches
from disttrain_worker.sources.text.stored_text import with_inferred_types

_VALUE = rf"\s*({NUMBER}|[-+]?(?i:nan|inf|infinity))?\s*"


def survey_nodes(
    table: NodeTable, shard: Shard, gang: Communicator, csv: CsvOptions
) -> tuple[Shard, Signature | None]:
    """The table with any dates that it stores as text converted, and how to encode it."""
    spelt = dict(
        zip(table.features, match_columns(table.features, shard.schema.names), strict=True)
    )
    columns = [
        name for name in spelt if name in table.categorical or _is_raw(shard, spelt[name], gang)
    ]
    if not columns:
        return shard, None
    if table.dtype not in ("float32", "float64"):
        raise DataError(
            f"the {table.type!r} nodes have categories or dates in {columns[0]!r}, which need the"
            f" dtype float32 or float64, not {table.dtype}"
        )
    chosen, categorical = [spelt[n] for n in columns], [spelt[n] for n in table.categorical]
    others = [name for name in shard.schema.names if name not in chosen]
    shard = with_inferred_types(
        shard, gang, csv, label=None, categorical=categorical, untouched=others, partitions=()
    )
    data = Data(train=table.source, features=chosen, categorical=categorical)
    no_label = Target(problem=Problem.REGRESSION)
    try:
        signature = survey_features(shard.select(chosen), no_label, data, gang, calendar=True)
    except DataError as error:
        advice = re.sub(r"data\.(features|categorical)", r"their \1", str(error))
        raise DataError(f"the {table.type!r} nodes: {advice}") from None
    written = dict(zip(chosen, columns, strict=True))
    features = [f.model_copy(update={"column": written[f.column]}) for f in signature.features]
    return shard, signature.model_copy(update={"features": features})


def _is_raw(shard: Shard, column: str, gang: Communicator) -> bool:
    """Whether it holds times, or text other than numbers and colon-joined numbers."""
    kind = shard.schema.field(column).type
    if not arrow.is_text(kind):
        return bool(pa.types.is_temporal(kind))
    counts = np.zeros(3, np.int64)
    for batch in shard.iter_batches([column]):
        text = batch.column(0).drop_null()
        counts += len(text), matches(text, _VALUE).sum(), matches(text, f"{_VALUE}:.*").sum()
    filled, numbers, vectors = gang.sum(counts)
    return bool(numbers + vectors < filled and 2 * vectors < filled)


@dataclass(frozen=True)
class Known:
    """How a model's own graph was encoded, which any other graph's tables must then be too."""

    encodings: Mapping[str, NodeEncoding]
    rescaled: Sequence[str]  # the node types whose features float32 was too coarse for
    text_ids: Sequence[str]  # the node types whose ids were text
    allow_unseen: Sequence[str]
    allowing_field: str
    time_zone: str | None
    # Filled while reading: for each column, how many values are no category that the model knows.
    unseen: dict[str, int] = field(default_factory=dict)

    def signature(self, table: NodeTable) -> Signature | None:
        encoding = self.encodings.get(self.in_order(table).type)
        signature = encoding.signature if encoding else None
        return signature and signature.in_zone(self.time_zone)

    def in_order(self, table: NodeTable) -> NodeTable:
        """With its features in the model's order, and as exact as the model needs them."""
        if table.type in self.rescaled and table.dtype == "float32":
            table = table.model_copy(update={"dtype": "float64"})
        if (encoding := self.encodings.get(table.type)) is None:
            return table
        same_count = len(encoding.columns) == len(table.features)
        if not (same_count and all(find_column(table.features, n) for n in encoding.columns)):
            raise DataError(_other_features(table.type, encoding.columns, table.features))
        return table.model_copy(update={"features": encoding.columns})

    def checked(self, table: NodeTable, shard: Shard, gang: Communicator) -> Signature | None:
        """The table's signature, unless a column has lost the meaning that it had."""
        if (signature := self.signature(table)) is None:
            return None
        features, check, row = signature.features, ChangedColumnCheck(signature), 0
        columns = match_columns([feature.column for feature in features], shard.schema.names)
        with fail_together(gang):
            for batch in shard.iter_batches(columns):
                inputs = batch.select(columns)
                check.see(inputs, encode(features, inputs, shard, row))
                row += batch.num_rows
        found = check.finish(
            gang, f"the {table.type!r} nodes", self.allow_unseen, self.allowing_field
        )
        self.unseen.update({f"{table.type}.{column}": count for column, count in found.items()})
        return signature


def recode(
    name: str, matrix: NDArray[np.floating], own: NodeEncoding | None, wanted: NodeEncoding
) -> None:
    """Turn the features of an earlier partition, which has an encoding of its `own`, in place."""
    if own and (own.columns, own.widths) != (wanted.columns, wanted.widths):
        then, now = (dict(zip(e.columns, e.widths, strict=True)) for e in (wanted, own))
        raise DataError(_other_features(name, then, now))
    features, targets = own.placed if own else {}, wanted.placed
    for place in sorted({*features, *targets}):
        feature, target = features.get(place), targets.get(place)
        if not (feature and target and _form(feature) == _form(target)):
            column = (features | targets)[place].column
            raise DataError(
                f"column {column!r} of the {name!r} nodes is not encoded as it was in training;"
                " give the graph as tables"
            )
        values = matrix[:, place]
        if feature.kind == "category" and feature.categories != target.categories:
            codes = [target.code_of(str(category)) for category in feature.categories or []]
            values[:] = np.array([*codes, None], float)[np.nan_to_num(values, nan=-1).astype(int)]
        elif feature.origin != target.origin:
            values += ((feature.origin or 0) - (target.origin or 0)) / 1e6


def _form(feature: Feature) -> object:
    """All that `recode` cannot change."""
    return feature.kind, feature.parts, feature.zone, feature.rescalings


def _other_features(name: str, then: object, now: object) -> str:
    return f"the {name!r} nodes had the features {then} in training, not {now}"
