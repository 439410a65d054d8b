"""The file's inputs: one for each raw column, and how a caller fills it."""

from dataclasses import dataclass
from enum import Enum, auto
from itertools import count

import numpy as np
import pyarrow as pa

from disttrain_worker.export.onnx.graph import TEXT, Graph, Shape, Tensor
from disttrain_worker.export.raw_types import raw_schema
from disttrain_worker.features.encoding import Feature
from disttrain_worker.features.signature import Signature
from disttrain_worker.features.values import is_instant

ROWS = "rows"
OUTPUTS = ("prediction", "probabilities", "quantiles")
WHOLE_IN_FLOAT64 = 2**53


class Form(Enum):
    NUMBER = auto()  # also a boolean, a duration in seconds, or a category that is a number
    TEXT = auto()
    DIGITS = auto()  # a number that is too long for a float64, as text
    INSTANT = auto()
    TIME_OF_DAY = auto()


@dataclass(frozen=True)
class Input:
    name: str  # the column's, unless that is empty or an output's
    feature: Feature
    form: Form
    missing: str | float  # what a caller writes for a missing value

    def declare(self, graph: Graph) -> Tensor:
        dtype = np.dtype(np.float64) if self.form is Form.NUMBER else TEXT
        shapes: dict[str, Shape] = {
            "list": [ROWS, self.feature.width],
            "sparse": [ROWS, "entries", 2],
        }
        return graph.input(self.name, dtype, shapes.get(self.feature.kind, [ROWS]), self._doc())

    def _doc(self) -> str:
        zone = "with" if self.feature.zone else "without"
        what = {
            Form.NUMBER: "A number",
            Form.TEXT: "Text",
            Form.DIGITS: "A long number, in decimal digits",
            Form.INSTANT: f"A date or time in ISO 8601, {zone} a zone",
            Form.TIME_OF_DAY: "A time of day, as 13:45:00",
        }[self.form]
        if self.feature.kind == "sparse":
            what = "Pairs of an index and a value"
        return (
            f"{what}. A missing one is {'NaN' if self.form is Form.NUMBER else repr(self.missing)}."
        )


def inputs_of(signature: Signature) -> list[Input]:
    taken, found = {feature.column for feature in signature.features}, []
    for feature, kind in zip(signature.features, raw_schema(signature).types, strict=True):
        name, form = feature.column, _form(feature, kind)
        if name in ("", *OUTPUTS):  # a graph has one name for each value
            name = next(n for extra in count(1) if (n := feature.column + "_" * extra) not in taken)
        missing = np.nan if form is Form.NUMBER else _no_category(feature)
        found.append(Input(name, feature, form, missing))
    return found


def _form(feature: Feature, kind: pa.DataType) -> Form:
    if feature.kind == "category":
        names = feature.categories or []
        is_long = any(isinstance(name, int) and abs(name) >= WHOLE_IN_FLOAT64 for name in names)
        return Form.TEXT if kind == pa.string() or is_long else Form.NUMBER
    if is_instant(kind):
        return Form.INSTANT
    if pa.types.is_time(kind):
        return Form.TIME_OF_DAY
    kind = kind.item_type if pa.types.is_map(kind) else getattr(kind, "value_type", kind)
    is_exact = pa.types.is_integer(kind) or pa.types.is_decimal(kind)
    return Form.DIGITS if is_exact and largest_knot(feature) >= WHOLE_IN_FLOAT64 else Form.NUMBER


def largest_knot(feature: Feature) -> float:
    rescalings = (feature.rescalings or {}).values()
    return max((abs(knot) for rescaling in rescalings for knot in rescaling.knots), default=0)


def _no_category(feature: Feature) -> str:
    """ONNX has no null text. The empty one stands in, unless training had it as a category."""
    text = ""
    while feature.code_of(text) is not None:
        text = f"<{text or 'missing'}>"
    return text
