"""Field types that the sections of a job share."""

from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, WithJsonSchema

from disttrain.job.quantities import QUANTITY_PATTERN, parse_quantity
from disttrain.locations import FILE_SCHEMES, TABLE_SCHEMES, check_location
from disttrain.record import Record

FUNCTION_PATTERN = r"^.+:[A-Za-z_][A-Za-z0-9_]*$"
_TEXT = {"type": "string", "minLength": 1}


class Section(Record):
    """A part of the manifest. Users write it, so an unknown field is a mistake."""

    model_config = ConfigDict(extra="forbid")


def _column_name(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("YAML read this name as true or false; put it in quotes")
    return str(value) if isinstance(value, int) else value


def _quantity(value: object) -> object:
    parse_quantity(value)
    return value


def _written_as(*forms: dict[str, Any], **notes: Any) -> WithJsonSchema:
    """What users may write, which the CRD must admit, where a validator then converts it."""
    return WithJsonSchema({"anyOf": list(forms), **notes})


Column = Annotated[
    str,
    BeforeValidator(_column_name),
    Field(min_length=1),
    _written_as(_TEXT, {"type": "integer"}),
]
Quantity = Annotated[
    int | float | str,
    BeforeValidator(_quantity),
    _written_as({"type": "number", "minimum": 0}, {"type": "string", "pattern": QUANTITY_PATTERN}),
]
FileLocation = Annotated[
    str,
    AfterValidator(lambda text: check_location(text, FILE_SCHEMES)),
    _written_as(_TEXT, schemes=list(FILE_SCHEMES)),
]
TableLocation = Annotated[str, AfterValidator(lambda text: check_location(text, TABLE_SCHEMES))]
Table = Annotated[
    list[TableLocation],
    BeforeValidator(lambda value: [value] if isinstance(value, str) else value),
    Field(min_length=1),
    _written_as(
        _TEXT, {"type": "array", "items": _TEXT, "minItems": 1}, schemes=list(TABLE_SCHEMES)
    ),
]
