"""The type in which each of a model's columns reaches an export."""

import pyarrow as pa

from disttrain_worker.features.encoding import Feature
from disttrain_worker.features.signature import Signature
from disttrain_worker.features.values import is_instant, is_list, value_type


def raw_schema(signature: Signature) -> pa.Schema:
    """Training's types, with numbers in 64 bits, text plain, and Spark's vectors unpacked."""
    trained = {field.name: value_type(field.type) for field in signature.table_schema}
    return pa.schema(
        (feature.column, _raw_type(feature, trained.get(feature.column, pa.null())))
        for feature in signature.features
    )


def _raw_type(feature: Feature, trained: pa.DataType) -> pa.DataType:
    match feature.kind:
        case "category" if feature.categories and isinstance(feature.categories[0], int):
            return pa.int64()
        case "category":
            return pa.float64() if pa.types.is_floating(trained) else pa.string()
        case "instant" if is_instant(trained) and getattr(trained, "tz", None) == feature.zone:
            return trained if pa.types.is_timestamp(trained) else pa.date32()
        case "instant":
            return pa.timestamp("us", feature.zone)
        case "list":
            return pa.list_(_number(feature, trained.value_type if is_list(trained) else pa.null()))
        case "sparse":
            entry = trained.item_type if pa.types.is_map(trained) else pa.null()
            return pa.map_(pa.int32(), _number(feature, entry))
    return _number(feature, trained)


def _number(feature: Feature, trained: pa.DataType) -> pa.DataType:
    types = pa.types
    tests = (types.is_boolean, types.is_decimal, types.is_duration, types.is_time, types.is_uint64)
    if any(test(trained) for test in tests):
        return trained
    needs_digits = any(r.beyond_float64 for r in (feature.rescalings or {}).values())
    return pa.int64() if types.is_integer(trained) or needs_digits else pa.float64()
