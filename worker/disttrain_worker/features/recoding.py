"""Tells categories that are new from old ones under new names, such as `T1` for `Tier 1`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from disttrain_worker.features.vocabulary import looks_numeric

MANY_ROWS = 50  # fewer may lack a value, or hold only new ones, by chance
_FEW_ROWS = 10  # enough to show that every name of a short list is new
SHORT_LIST = 12
_FEW_NAMES = 4  # fewer new names may fill a table, as a quarter's months do
_NEARLY_ALL = 0.9
_LARGE_PART = 0.1
_MOST_MERGED = 3  # old categories under one new name
_NUMBER = re.compile(r"\d+")
_WORD_WITH_DIGIT = re.compile(r"[^\W_]*\d[^\W_]*")
_YEAR = re.compile(r"(?<!\d)(19|20)\d\d")


@dataclass(frozen=True)
class Unseen:
    """The values of a column that are no category of training."""

    count: int
    among: int  # all values of the column
    names: Sequence[str]  # the first few


def is_recoded(unseen: Unseen, categories: Sequence[str], vanished: Sequence[float]) -> bool:
    """Whether the column seems to name its categories otherwise than in training.

    `vanished` has the share in training of each common category that the column now lacks.
    """
    share, names = unseen.count / unseen.among, unseen.names
    if share == 1 and all(map(looks_numeric, names)) and not any(map(_has_digit, categories)):
        return True  # codes in place of words, which one row can show
    if _are_more_ids(names, categories) or _are_later_periods(names, categories, share):
        return False
    least_rows = _FEW_ROWS if len(categories) <= SHORT_LIST else MANY_ROWS
    if share >= _NEARLY_ALL and len(names) >= max(2, min(len(categories), _FEW_NAMES)):
        return unseen.count >= least_rows
    # Some were renamed or merged: the new names hold about as many rows as the vanished ones did.
    merged = _MOST_MERGED if share < _NEARLY_ALL else 1
    replaced = len(vanished) <= merged * len(names) and share / 2 <= sum(vanished) <= share * 2
    return replaced and share >= _LARGE_PART and unseen.count >= MANY_ROWS


def _are_more_ids(names: Sequence[str], categories: Sequence[str]) -> bool:
    """Whether they are written like training's many ids: `S812` after `S17`, or more hashes."""
    if len(categories) <= SHORT_LIST or not any(map(_has_digit, names)):
        return False
    are_hashes = len(_shapes(categories, _NUMBER)) > len(categories) / 5
    varying = _WORD_WITH_DIGIT if are_hashes else _NUMBER
    return _shapes(list(filter(_has_digit, names)), varying) <= _shapes(categories, varying)


def _are_later_periods(names: Sequence[str], categories: Sequence[str], share: float) -> bool:
    """Whether they follow training's: `2025-01` after `2024-12`, or `week 10` after `week 9`."""
    shapes = _shapes(names, _NUMBER)
    alike = [name for name in categories if _NUMBER.sub("#", name) in shapes]
    if shapes != _shapes(alike, _NUMBER):
        return False
    new, old = list(map(_numbers, names)), list(map(_numbers, alike))
    if all(map(_YEAR.search, names)):  # which may stand first or last
        return any(min(n[::way] for n in new) > max(o[::way] for o in old) for way in (1, -1))
    # Beside names of training, `Tier 3` after `Tier 2` is more likely a count from another start.
    first, last = min(new), max(old)
    return (
        share == 1 and first > last and all(a <= b + 1 for a, b in zip(first, last, strict=False))
    )


def _shapes(names: Sequence[str], varying: re.Pattern[str]) -> set[str]:
    return {varying.sub("#", name) for name in names}


def _numbers(name: str) -> list[int]:
    return [int(digits[:100]) for digits in _NUMBER.findall(name)]


def _has_digit(name: str) -> bool:
    return bool(_NUMBER.search(name))
