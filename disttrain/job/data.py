"""The `data` section: which table, and what its columns mean."""

import re
from datetime import date
from typing import Annotated, Final, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, WithJsonSchema, model_validator

from disttrain.job.condition import Expression
from disttrain.job.csv_options import CsvOptions
from disttrain.job.fields import Column, Section, Table

ONE_WAY_TO_SPLIT: Final = "set either time or group"
NO_ROWS_LEFT: Final = "validationFraction and testFraction leave no rows to train on"
MAX_SEGMENT_COLUMNS: Final = 16


def _classes_as_text(weights: object) -> object:
    """YAML reads the classes 1 and true as a number and a boolean."""
    if not isinstance(weights, dict):
        return weights
    return {str(k).lower() if isinstance(k, bool) else str(k): v for k, v in weights.items()}


ClassWeight = Annotated[
    Literal["balanced"] | dict[str, Annotated[float, Field(gt=0, le=1e9)]],
    BeforeValidator(_classes_as_text),
    WithJsonSchema({"anyOf": [{"type": "string"}, {"type": "object"}]}),
]


def parse_where(text: str) -> Expression:
    """The parser takes long to import, so only a job with a `where` loads it."""
    from disttrain.job.sql import parse_condition

    return parse_condition(text)


def _readable(where: str) -> str:
    parse_where(where)
    return where


Where = Annotated[str, Field(min_length=1), AfterValidator(_readable)]


def _version_or_time(value: object) -> object:
    """YAML reads a time that has no quotes. Quotes keep a long id safe from tools that round."""
    if isinstance(value, bool | float):
        raise ValueError(
            "give a version, a snapshot id, a tag, or a time such as 2024-01-31T23:00Z"
        )
    if isinstance(value, date):
        return value.isoformat()
    return int(value) if isinstance(value, str) and re.fullmatch(r"-?[0-9]+", value) else value


AsOf = Annotated[
    Annotated[int, Field(ge=0, lt=2**63)] | Annotated[str, Field(min_length=1)],
    BeforeValidator(_version_or_time),
    WithJsonSchema(
        {"anyOf": [{"type": "integer", "minimum": 0}, {"type": "string", "minLength": 1}]}
    ),
]


class Split(Section):
    """Which rows are held out. Without it they are drawn at random, evenly from each class."""

    time: Column | None = None
    """Hold out the latest rows. The time itself is then not a feature, but its hour, weekday and
    month are."""
    group: Column | None = None
    """Keep all rows with the same value in this column, such as a customer's, on one side."""

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if (self.time is None) == (self.group is None):
            raise ValueError(ONE_WAY_TO_SPLIT)
        return self

    @property
    def column(self) -> str:
        return self.time or self.group or ""


class Data(Section):
    """The training table and the meaning of its columns."""

    train: Table
    """A file, folder, glob or table, or a list of them."""
    as_of: AsOf | None = None
    """The version, snapshot id, tag or time at which to read a Delta or Iceberg table."""
    validation: Table | None = None
    """The table that metrics and early stopping are computed on."""
    validation_fraction: float | None = Field(None, gt=0, lt=1)
    """The share of `train` to hold out for validation instead."""
    test: Table | None = None
    """A table that is measured once, at the end, and serves no decision."""
    test_fraction: float | None = Field(None, gt=0, lt=1)
    """The share of `train` to hold out for that test instead."""
    split: Split | None = None
    where: Where | None = None
    """Use only the rows that meet this SQL condition, such as `plan != 'trial' and age > 17`."""
    label: Column | None = None
    """The column to predict. `target` for sklearn:// data and `label` for LibSVM by default."""
    features: list[Column] | None = Field(None, min_length=1)
    """The columns to learn from. By default, all that have no other role."""
    ignore: list[Column] = []
    """Columns to leave out."""
    categorical: list[Column] = []
    """Columns to treat as categories although they hold numbers or look like ids."""
    weight: Column | None = None
    """The column that holds each row's weight."""
    group: Column | None = None
    """The column that holds each row's query, for learning to rank."""
    positive_label: bool | int | float | str | None = None
    """The positive one of two classes. By default, the second in sorted order."""
    class_weight: ClassWeight | None = None
    """`balanced`, or a weight for each class. It acts on training, and on no metric."""
    segments: list[Column] = Field([], max_length=MAX_SEGMENT_COLUMNS)
    """Also report the metrics for each value of these columns."""
    allow_unseen: list[Column] = []
    """Columns that may be empty in `validation` or `test`, or hold other categories or indices."""
    time_zone: str | None = Field(None, min_length=1)
    """The zone of times that name none, such as `Asia/Tokyo`, for a column that has a zone in
    one table and none in another."""
    csv: CsvOptions = CsvOptions()

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.validation and self.validation_fraction:
            raise ValueError("set either validation or validationFraction, not both")
        if self.test and self.test_fraction:
            raise ValueError("set either test or testFraction, not both")
        if (self.validation_fraction or 0) + (self.test_fraction or 0) >= 1:
            raise ValueError(NO_ROWS_LEFT)
        if self.split and self.split.column == self.label:
            raise ValueError(f"column {self.label!r} is in both label and split")
        roles: dict[str, str] = {}
        for role, columns in (
            ("label", [self.label]),
            ("weight", [self.weight]),
            ("group", [self.group]),
            ("ignore", self.ignore),
            ("features", self.features or []),
        ):
            for column in filter(None, columns):
                if roles.setdefault(column, role) != role:
                    raise ValueError(f"column {column!r} is in both {roles[column]} and {role}")
        return self

    @property
    def tables(self) -> dict[str, list[str]]:
        """The locations of each table that is given."""
        given = {"train": self.train, "validation": self.validation, "test": self.test}
        return {name: locations for name, locations in given.items() if locations}

    @property
    def has_validation(self) -> bool:
        return bool(self.validation or self.validation_fraction)

    @property
    def has_test(self) -> bool:
        return bool(self.test or self.test_fraction)
