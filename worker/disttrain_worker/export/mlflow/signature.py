"""The MLflow signature and the input example of a model.

Every input has the type `any`, so that its values reach `predict` as they were sent. MLflow's own
types would change or refuse them first: its server cuts 37.5 to 37 for a `long`, a `double` refuses
a frame's integers, and a `datetime` refuses a time zone.
"""

from typing import Any

import pandas as pd
import pyarrow as pa
from mlflow.models import ModelSignature
from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema
from mlflow.types.schema import AnyType

from disttrain_worker.export.raw_types import raw_schema
from disttrain_worker.features.encoding import Feature
from disttrain_worker.prediction.model import Model

_OUTPUT_TYPES = {"b": "boolean", "i": "long", "u": "long", "f": "double"}


def signature_of(model: Model) -> ModelSignature:
    inputs = [ColSpec(AnyType(), name) for name in model.features]
    answers = model.predict([]).dtypes.items()
    outputs = [ColSpec(_output_type(dtype), name) for name, dtype in answers]
    params = [ParamSpec("allow_unseen", "string", [], (-1,)), ParamSpec("time_zone", "string", "")]
    return ModelSignature(Schema(inputs), Schema(outputs), ParamSchema(params))


def column_types(model: Model) -> dict[str, str]:
    return {field.name: str(field.type) for field in raw_schema(model.signature)}


def input_example(model: Model) -> pd.DataFrame:
    """One row in JSON's values. It is made up, since a user's own rows may be private."""
    pairs = zip(model.signature.features, raw_schema(model.signature).types, strict=True)
    return pd.DataFrame([{feature.column: _example(feature, kind) for feature, kind in pairs}])


def _output_type(dtype: Any) -> str:
    return "float" if dtype == "float32" else _OUTPUT_TYPES.get(dtype.kind, "string")


def _example(feature: Feature, kind: pa.DataType) -> Any:
    match feature.kind:
        case "category":
            return feature.categories[0] if feature.categories else None
        case "instant" if pa.types.is_date(kind):
            return "2024-01-31"
        case "instant":
            return "2024-01-31T12:00:00" + ("Z" if feature.zone else "")
        case "list":
            return [_number(kind.value_type)] * feature.width
        case "sparse":
            return {str(feature.width - 1): _number(kind.item_type)}
    return _number(kind)


def _number(kind: pa.DataType) -> bool | int | float:
    return True if pa.types.is_boolean(kind) else 1.0 if pa.types.is_floating(kind) else 1
