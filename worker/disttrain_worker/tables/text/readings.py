"""How a column's text becomes values, once that is decided."""

from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from disttrain_worker.tables.arrays import from_numpy, from_strings, matches, to_numpy, without
from disttrain_worker.tables.text import dates, numbers

_KEY = b"disttrain.spelling"
VERBATIM = "verbatim"  # text exactly as written
CODES = "codes"  # text in which NA is a country or a region
WORDS = "words"  # text in which NA is missing
_MISSING = {
    CODES: from_strings(numbers.MISSING),
    WORDS: from_strings([*numbers.MISSING, "NA"]),
}


@dataclass(frozen=True)
class Reading:
    type: pa.DataType
    spelling: str | None = None  # one of the above, a decimal mark, or a date order

    @classmethod
    def of(cls, field: pa.Field) -> "Reading":
        spelling = (field.metadata or {}).get(_KEY)
        return cls(field.type, spelling and spelling.decode())

    def field(self, name: str) -> pa.Field:
        """The spelling goes along, so that another file can be read like this one."""
        return pa.field(name, self.type, metadata=self.spelling and {_KEY: self.spelling})

    def apply(self, column: pa.Array) -> pa.Array:
        if column.type != pa.string():
            return column if column.type == self.type else column.cast(self.type, safe=False)
        if self.spelling == VERBATIM:
            return column
        encoded = column.dictionary_encode()
        return self._values(pc.utf8_trim_whitespace(encoded.dictionary)).take(encoded.indices)

    def _values(self, strings: pa.Array) -> pa.Array:
        if self.type == pa.string():
            missing = pc.is_in(strings, value_set=_MISSING[self.spelling or WORDS])
            if not pc.all(pc.string_is_ascii(strings)).as_py():
                strings = pc.utf8_normalize(strings, "NFC")
            return without(strings, to_numpy(missing))
        missing = to_numpy(numbers.is_no_number(strings))
        if missing.all():
            return pa.nulls(len(strings), self.type)
        if self.type == pa.bool_():
            return without(from_numpy(matches(strings, "(?i:true)")), missing)
        if pa.types.is_temporal(self.type):
            moments = dates.Moments.of(strings.filter(from_numpy(~missing)))
            positions = without(from_numpy((~missing).cumsum() - 1), missing)
            return moments.to_array(self.spelling, self.type).take(positions)
        return numbers.to_numbers(without(strings, missing), self.spelling or ".", self.type)
