"""What goes into a model and what comes out. It is saved inside the model's own file."""

import base64
from typing import Literal, Self

import pyarrow as pa
from pydantic import ValidationError

from disttrain.errors import DataError
from disttrain.record import Record
from disttrain_worker.features.encoding import Feature
from disttrain_worker.features.histograms import Distributions
from disttrain_worker.features.labels import Target
from disttrain_worker.features.profile import Profile


class Signature(Record):
    # 2 adds rescalings and the label's origin, 3 the parts of times and the threshold, and 4
    # quantiles. A model gets the lowest version that can describe it, so older readers take it.
    format_version: Literal[1, 2, 3, 4] = 1
    features: list[Feature]
    target: Target
    # The training table's Arrow schema in base64, so that text files are read as they were then.
    arrow_schema: str
    profiles: dict[str, Profile] | None = None  # by column; stock and older models have none
    distributions: Distributions | None = None  # only a built-in learner's model has them

    @classmethod
    def of(
        cls,
        features: list[Feature],
        target: Target,
        schema: pa.Schema,
        profiles: dict[str, Profile] | None = None,
    ) -> Self:
        packed = base64.b64encode(schema.remove_metadata().serialize()).decode()
        signature = cls(features=features, target=target, arrow_schema=packed, profiles=profiles)
        return signature.with_target(target)

    def with_target(self, target: Target) -> Self:
        changed = self.model_copy(update={"target": target})
        is_third = target.threshold is not None or any(f.parts for f in self.features)
        version = 4 if target.quantiles else 3 if is_third else 2 if changed.rescaled else 1
        return changed.model_copy(update={"format_version": version})

    def without_threshold(self) -> Self:
        """For a model that is trained further: the threshold was chosen for other probabilities."""
        return self.with_target(self.target.model_copy(update={"threshold": None}))

    def with_distributions(self, distributions: Distributions | None) -> Self:
        return self.model_copy(update={"distributions": distributions})

    @classmethod
    def parse(cls, text: str) -> Self:
        try:
            return cls.model_validate_json(text)
        except ValidationError:
            raise DataError("the model is damaged, or was made by a newer disttrain") from None

    @property
    def rescaled(self) -> list[str]:
        """How values are changed to keep their detail. A checkpoint holds only under the same."""
        changed = [feature.to_json() for feature in self.features if feature.rescalings]
        return changed + ([] if self.target.origin is None else [self.target.to_json()])

    def in_zone(self, local_zone: str | None) -> Self:
        """For a table that has, or lacks, the zone that training's times lacked or had."""
        return self.model_copy(update={"features": [f.in_zone(local_zone) for f in self.features]})

    @property
    def is_numbered(self) -> bool:
        """Whether the model learnt from a bare array, whose columns have only their positions."""
        names = [feature.column for feature in self.features]
        return names == list(map(str, range(len(names)))) and not self.target.column

    @property
    def table_schema(self) -> pa.Schema:
        return pa.ipc.read_schema(pa.py_buffer(base64.b64decode(self.arrow_schema)))
