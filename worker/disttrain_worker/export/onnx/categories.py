"""Categories become their codes, in any spelling that `Feature.code_of` knows.

ONNX can neither trim nor normalise text, and changes its case only through a locale that small
containers lack. It has regular expressions, though: one for each bit of the code tells other
spellings apart.
"""

import logging
import re
import sys
import unicodedata
from collections import Counter
from collections.abc import Iterator
from functools import cache

import numpy as np

from disttrain_worker.export.onnx.graph import ML, Tensor, bisect, concat
from disttrain_worker.export.probe import is_respelt
from disttrain_worker.features.encoding import Feature
from disttrain_worker.features.values import spelling_key

log = logging.getLogger(__name__)

_PATTERN_LENGTH = 20_000  # for a group of categories; RE2 limits the size of an expression
_PLAIN_NUMBER = re.compile(r"(-?)(\d+)(?:\.(\d+))?", re.ASCII)


def codes_of_numbers(values: Tensor, feature: Feature) -> Tensor:
    numbers = np.array([float(name) for name in feature.categories or []] or [np.nan])
    order = numbers.argsort()

    def number(at: Tensor) -> Tensor:
        return at.look_up(numbers[order], np.float64)

    at = bisect(values.graph, len(order), lambda at: values >= number(at))
    return at.look_up(order, np.float32).replace(~values.equals(number(at)), np.nan)


def codes_of_text(text: Tensor, feature: Feature) -> Tensor:
    names = [str(name) for name in feature.categories or []]
    codes = text.op(
        "LabelEncoder",
        dtype=np.float32,
        domain=ML,
        keys_strings=names or [""],
        values_floats=[*map(float, range(len(names)))] or [np.nan],
        default_float=np.nan,
    )
    if not is_respelt(feature):
        log.warning(
            "Column %r has so many categories that the ONNX file knows each only as training spelt"
            " it; in another case, or with spaces around it, it counts as missing",
            feature.column,
        )
        return codes
    unknown = text.replace(~codes.is_nan(), "").unsqueeze()  # the empty text is quick to match
    for group in _groups(_patterns(names)):
        codes = codes.replace(codes.is_nan(), _matching_code(unknown, group))
    return codes


def _matching_code(text: Tensor, patterns: dict[int, str]) -> Tensor:
    """The patterns are numbered from 1. A bit's expression joins those whose number has it."""
    numbered = list(enumerate(patterns.values(), 1))
    weights = [2**bit for bit in range(len(patterns).bit_length())]
    choices = ("|".join(p for number, p in numbered if number & weight) for weight in weights)
    bits = concat([text.matches(f"{_spaces()}(?:{each}){_spaces()}") for each in choices])
    number = bits.cast(np.float32).op("MatMul", np.c_[weights]).reshape(-1).cast(np.int64)
    codes = np.full(2 * weights[-1], np.nan)
    codes[1 : len(patterns) + 1] = list(patterns)
    return number.look_up(codes, np.float32)


def _patterns(names: list[str]) -> dict[int, str]:
    """By code, what matches every text with that category's spelling key."""
    keys = list(map(spelling_key, names))
    counts = Counter(keys)
    ignores_case = len({key.casefold() for key in counts}) == len(counts)
    return {at: _pattern(key, ignores_case) for at, key in enumerate(keys) if counts[key] == 1}


def _pattern(key: str, ignores_case: bool) -> str:
    if len(key) < 40 and (number := _PLAIN_NUMBER.fullmatch(key)):
        sign, whole, fraction = number[1] or r"\+?", number[2].lstrip("0"), number[3]
        if not (whole or fraction):
            return rf"{sign}(?:0+\.?0*|\.0+)"
        return rf"{sign}0*{whole}" + (rf"\.{fraction}0*" if fraction else r"(?:\.0*)?")
    # RE2 folds one letter into one, so ß and ss need a spelling each.
    cases = {key, key.casefold()} if ignores_case and not key.isascii() else {key}
    forms = cases | {unicodedata.normalize("NFD", case) for case in cases}
    flags = "i" if ignores_case or key in ("true", "false") else ""
    return f"(?{flags}:{'|'.join(map(_escaped, sorted(forms)))})"


def _groups(patterns: dict[int, str]) -> Iterator[dict[int, str]]:
    group, length = {}, 0
    for code, pattern in patterns.items():
        group[code], length = pattern, length + len(pattern)
        if length > _PATTERN_LENGTH:
            yield group
            group, length = {}, 0
    if group:
        yield group


def _escaped(text: str) -> str:
    return "".join(c if c.isalnum() else rf"\x{{{ord(c):x}}}" for c in text)


@cache
def _spaces() -> str:
    """What `str.strip` takes off."""
    return f"[{_escaped(''.join(filter(str.isspace, map(chr, range(sys.maxunicode)))))}]*"
