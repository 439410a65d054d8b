"""What goes into a model and what comes out. It is saved inside the model's own file."""

import base64
from typing import Literal, Self

import pyarrow as pa
from pydantic import ValidationError

from disttrain.errors import DataError
from disttrain.record import Record
from disttrain_worker.features.encoding import Feature
from disttrain_worker.features.labels import Target


class Signature(Record):
    format_version: Literal[1] = 1
    features: list[Feature]
    target: Target
    # The training table's Arrow schema in base64, so that text files are read as they were then.
    arrow_schema: str

    @classmethod
    def of(cls, features: list[Feature], target: Target, schema: pa.Schema) -> Self:
        packed = base64.b64encode(schema.remove_metadata().serialize()).decode()
        return cls(features=features, target=target, arrow_schema=packed)

    @classmethod
    def parse(cls, text: str) -> Self:
        try:
            return cls.model_validate_json(text)
        except ValidationError:
            raise DataError("the model is damaged, or was made by a newer disttrain") from None

    @property
    def is_numbered(self) -> bool:
        """Whether the model learnt from a bare array, whose columns have only their positions."""
        names = [feature.column for feature in self.features]
        return names == list(map(str, range(len(names)))) and not self.target.column

    @property
    def table_schema(self) -> pa.Schema:
        return pa.ipc.read_schema(pa.py_buffer(base64.b64decode(self.arrow_schema)))
