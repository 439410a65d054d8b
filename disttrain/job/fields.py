"""Field types that the sections of a job share."""

from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field

from disttrain.locations import FILE_SCHEMES, TABLE_SCHEMES, check_location
from disttrain.record import Record


class Section(Record):
    """A part of the manifest. Users write it, so an unknown field is a mistake."""

    model_config = ConfigDict(extra="forbid")


def _column_name(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("YAML read this name as true or false; put it in quotes")
    return str(value) if isinstance(value, int) else value


Column = Annotated[str, BeforeValidator(_column_name), Field(min_length=1)]
FileLocation = Annotated[str, AfterValidator(lambda text: check_location(text, FILE_SCHEMES))]
TableLocation = Annotated[str, AfterValidator(lambda text: check_location(text, TABLE_SCHEMES))]
Table = Annotated[
    list[TableLocation],
    BeforeValidator(lambda value: [value] if isinstance(value, str) else value),
    Field(min_length=1),
]
