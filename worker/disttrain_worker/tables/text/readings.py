"""How a column's text becomes values, once that is decided."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from disttrain_worker.tables.arrays import matches
from disttrain_worker.tables.text import dates, numbers

_KEY, _OLD_KEY = b"disttrain.spelling", b"disttrain.old"
VERBATIM = "verbatim"  # text exactly as written
CODES = "codes"  # text in which NA is a country or a region
WORDS = "words"  # text in which NA is missing
_MISSING = {CODES: numbers.MISSING, WORDS: [*numbers.MISSING, "NA"]}


@dataclass(frozen=True)
class Reading:
    type: pa.DataType
    spelling: str | None = None  # one of the above, a decimal mark, or a date order
    old: bool = False  # two-digit years from 30 on are of the last century

    @classmethod
    def of(cls, field: pa.Field) -> "Reading":
        metadata = field.metadata or {}
        return cls(field.type, metadata.get(_KEY, b"").decode() or None, _OLD_KEY in metadata)

    def field(self, name: str) -> pa.Field:
        """The spelling goes along, so that another file can be read like this one."""
        metadata = {_KEY: self.spelling, _OLD_KEY: "yes" if self.old else None}
        return pa.field(name, self.type, metadata={k: v for k, v in metadata.items() if v} or None)

    def apply(self, column: pa.Array) -> pa.Array:
        if column.type != pa.string():
            return column if column.type == self.type else column.cast(self.type, safe=False)
        if self.spelling == VERBATIM:
            return column
        encoded = column.dictionary_encode()
        return self._values(pc.utf8_trim_whitespace(encoded.dictionary)).take(encoded.indices)

    def _values(self, strings: pa.Array) -> pa.Array:
        if self.type == pa.string():
            missing = pc.is_in(strings, value_set=pa.array(_MISSING[self.spelling or WORDS]))
            if not pc.all(pc.string_is_ascii(strings)).as_py():
                strings = pc.utf8_normalize(strings, "NFC")
            return pc.if_else(missing, None, strings)
        missing = np.asarray(numbers.is_no_number(strings))
        if missing.all():
            return pa.nulls(len(strings), self.type)
        if self.type == pa.bool_():
            return pa.array(matches(strings, "(?i:true)"), mask=missing)
        if pa.types.is_temporal(self.type):
            moments = dates.Moments.of(strings.filter(~missing), old=self.old)
            positions = pa.array((~missing).cumsum() - 1, mask=missing)
            return moments.to_array(self.spelling, self.type).take(positions)
        return numbers.to_numbers(
            pc.if_else(missing, None, strings), self.spelling or ".", self.type
        )
