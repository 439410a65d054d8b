"""The inputs of a model that stock XGBoost saved: its features, and their categories."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from disttrain.errors import DataError
from disttrain_worker.boosting.documents import Document, forest_of
from disttrain_worker.features.encoding import Block, Feature
from disttrain_worker.prediction.releases import release_of
from disttrain_worker.training.scorer import UnnamedFeaturesError

_CODES = 1 << 24  # XGBoost's limit


def stock_features(
    document: Document, location: str, unnamed: Sequence[pa.Field] | None
) -> list[Feature]:
    count = int(document["learner"]["learner_model_param"]["num_feature"])
    if unnamed and len(unnamed) == 1 and pa.types.is_map(unnamed[0].type):
        return [Feature(column=unnamed[0].name, kind="sparse", width=count)]
    names = _names(document["learner"].get("feature_names", []), count, unnamed)
    if len(names) != count:
        raise UnnamedFeaturesError(
            f"{location} names none of its {count} features, so it needs a table with just"
            f" those columns, in order, beside the ones in `keep`; this one has {len(names)}"
        )
    stored = forest_of(document).get("cats", {}).get("enc") or [{"values": []}] * count
    features = []
    for name, column in zip(names, stored, strict=True):
        categories = _categories(column, release_of(document), name, location) or None
        kind: Any = "category" if categories else "number"
        features.append(Feature(column=name, kind=kind, categories=categories))
    return features


def coded_features(document: Document, features: Sequence[Feature]) -> dict[int, str]:
    """By position, the categorical features whose categories the model knows only by code."""
    types = document["learner"].get("feature_types", [])
    found = {position for position, kind in enumerate(types) if kind == "c"}
    for tree in forest_of(document).get("trees", []):  # not every file has the types
        if len(nodes := tree.get("categories_nodes", [])):
            found.update(np.take(tree["split_indices"], nodes).tolist())
    if features[0].kind == "sparse":
        return {at: f"{features[0].column}[{at}]" for at in sorted(found)}
    return {at: features[at].column for at in sorted(found) if not features[at].categories}


def check_codes(coded: dict[int, str], block: Block, missing: float) -> None:
    """XGBoost would round a fraction down, and give any other value some category's score."""
    for position, name in coded.items():
        column = block[:, position]
        codes = column if isinstance(column, np.ndarray) else column.data
        codes = codes[~np.isnan(codes) & (codes != np.float32(missing))]
        if len(bad := codes[(codes < 0) | (codes >= _CODES) | (codes % 1 != 0)]):
            raise DataError(
                f"column {name!r} holds {bad[0]!s}, which is no category code; codes are whole"
                f" numbers from 0 to {_CODES - 1:,}, and a missing category is left empty"
            )


def _names(own: list[str], count: int, unnamed: Sequence[pa.Field] | None) -> list[str]:
    positions = list(map(str, range(count)))
    if unnamed is None:
        return own or positions
    given = [field.name for field in unnamed]
    # pandas numbers the columns of a bare array, and XGBoost takes the numbers for names.
    return given if not own or (own == positions and not set(own) <= set(given)) else own


def _categories(column: Document, release: tuple[int, ...], name: str, location: str) -> list[Any]:
    values, offsets = np.asarray(column["values"]), column.get("offsets", [])
    if not len(offsets):
        return list(values.tolist())
    text = values.astype(np.uint8).tobytes()
    if text.isascii() or release >= (3, 4):
        return [text[start:end].decode() for start, end in pairwise(offsets)]
    raise DataError(
        f"{location} has categories outside ASCII in {name!r}, whose names XGBoost before 3.4 does"
        " not save correctly; train the model with disttrain, or on numeric codes"
    )
