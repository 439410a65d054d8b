"""The map from one node type's ids to numbers. A hash of the id says which rank holds an entry."""

from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from disttrain_worker.features import values as arrow
from disttrain_worker.features.draws import uniform
from disttrain_worker.graph.columns import take
from disttrain_worker.graph.sharding.routes import Ranges, Route
from disttrain_worker.graph.sharding.sorting import Ints, ranges, stable_order, stretches
from disttrain_worker.runtime.communicator import Communicator
from disttrain_worker.sources.batches import matches

UNKNOWN = -1
_HASHED_BYTES = 1 << 18  # at a time


class IdIndex:
    """All ranks build and ask it together. Each gives the `ids` of its `numbers`, none null."""

    def __init__(self, numbers: Ranges, ids: pa.Array) -> None:
        self.id_type = ids.type
        self.gang, self._total = numbers.gang, numbers.total
        self._base = _counted_from(numbers, ids)
        # The places among `ids` of those that an earlier node already has.
        self.repeated: Ints = np.empty(0, int)
        if self._base is not None:
            return
        route = self._route(ids)
        ids, own = route.send(ids), route.send(numbers.own)
        keys = id_keys(ids)
        order = np.argsort(keys, kind="stable")
        self._keys, self._ids, self._numbers = keys[order], take(ids, order), own[order]
        self.repeated = np.flatnonzero(route.reply(self._search(ids) != own))

    def find(self, ids: pa.Array) -> NDArray[np.int32]:
        """The number of each id, or UNKNOWN. 7, 7.0 and "7" are the same id."""
        ids = _as_type(ids, self.id_type)
        if not ids.null_count:
            return self._find(ids)
        numbers = np.full(len(ids), UNKNOWN, np.int32)
        numbers[np.asarray(ids.is_valid())] = self._find(ids.drop_null())
        return numbers

    def _find(self, ids: pa.Array) -> NDArray[np.int32]:
        if self._base is not None:
            values = np.asarray(ids)
            numbers = values.astype(np.int32)
            numbers -= self._base
            numbers[(values < self._base) | (values >= self._base + self._total)] = UNKNOWN
            return numbers
        encoded = ids.dictionary_encode()
        route = self._route(encoded.dictionary)
        found: NDArray[np.int32] = route.reply(self._search(route.send(encoded.dictionary)))
        return np.asarray(found[np.asarray(encoded.indices)])

    def _route(self, ids: pa.Array) -> Route:
        homes = uniform(id_keys(ids), 0, 0) * self.gang.world_size
        return Route.to(self.gang, homes.astype(np.int16))

    def _search(self, ids: pa.Array) -> NDArray[np.int32]:
        keys, numbers = id_keys(ids), np.full(len(ids), UNKNOWN, np.int32)
        todo = np.argsort(keys)  # a search for sorted keys stays in the cache
        places = np.searchsorted(self._keys, keys[todo])
        while len(todo):  # more than once only where two strings have the same hash
            alike = places < len(self._keys)
            alike[alike] = self._keys[places[alike]] == keys[todo[alike]]
            todo, places = todo[alike], places[alike]
            same = np.asarray(pc.equal(take(ids, todo), take(self._ids, places)))
            numbers[todo[same]] = self._numbers[places[same]]
            todo, places = todo[~same], places[~same] + 1
        return numbers


def distinct_ids(gang: Communicator, columns: list[pa.Array]) -> tuple[Ranges, pa.Array]:
    """Number the ids of some columns as they first occur, and give each rank an even run of them.

    All ranks call this together, each with the distinct ids in its own rows of each column.
    """
    if len({ids.type for ids in columns}) > 1:
        columns = [ids.cast(pa.large_string()) for ids in columns]
    indexes: list[IdIndex] = []
    pieces, numbers, total = [], [], 0
    for ids in columns:
        for index in indexes:
            ids = ids.filter(index.find(ids) == UNKNOWN)
        indexes.append(IdIndex(Ranges.of_counts(gang, len(ids)), ids))
        pieces.append(take(ids, np.delete(np.arange(len(ids)), indexes[-1].repeated)))
        new = Ranges.of_counts(gang, len(pieces[-1]))
        numbers.append(new.own.astype(np.int64) + total)
        total += new.total
    rows, own = Ranges.even(gang, total), np.concatenate(numbers)
    route = Route.by_range(gang, rows.bounds, own)
    return rows, take(route.send(pa.concat_arrays(pieces)), stable_order(route.send(own)))


def _counted_from(numbers: Ranges, ids: pa.Array) -> int | None:
    """The first id, if the ids just count up from a small one. They then need no map."""
    if ids.type != pa.int64():
        return None
    shifts = np.asarray(ids) - numbers.own
    extremes = [int(shifts.min()), int(shifts.max())] if len(ids) else []
    found = {shift for pair in numbers.gang.allgather(extremes) for shift in pair}
    return found.pop() if len(found) == 1 and abs(min(found)) < 1 << 31 else None


def id_keys(ids: pa.Array) -> NDArray[np.int64]:
    """An integer is its own key. A string's is a sum of one random word per byte and position."""
    if pa.types.is_integer(ids.type) or not len(ids):
        return np.asarray(ids).view(np.int64) if len(ids) else np.empty(0, np.int64)
    _, ends, text = ids.buffers()
    starts = np.frombuffer(ends, np.int64, len(ids) + 1, ids.offset * 8)
    letters, lengths = np.frombuffer(text or b"", np.uint8), np.diff(starts)
    factors = np.random.PCG64(0).random_raw(int(lengths.max())) | np.uint64(1)
    keys = np.empty(len(ids), np.uint64)
    for rows in stretches(lengths + 1, _HASHED_BYTES):
        cuts = starts[rows.start : rows.stop + 1]
        words = factors[ranges(np.zeros_like(lengths[rows]), lengths[rows])]
        words *= letters[cuts[0] : cuts[-1]] + np.uint64(1)
        sums = np.concatenate([np.zeros(1, np.uint64), np.cumsum(words)])
        keys[rows] = np.diff(sums[cuts - cuts[0]])
    return keys.view(np.int64)


def too_coarse(ids: pa.Array) -> NDArray[np.bool_]:
    """Which are floats so large that several integers round to them."""
    if not pa.types.is_floating(ids.type):
        return np.zeros(len(ids), bool)
    numbers = np.asarray(ids)
    return np.asarray(np.abs(numbers) >= 2.0 ** (np.finfo(numbers.dtype).nmant + 1))


def _as_type(ids: pa.Array, kind: pa.DataType) -> pa.Array:
    """Null for those that this type cannot hold."""
    if ids.type == kind or (pa.types.is_signed_integer(ids.type) and kind == pa.int64()):
        return ids.cast(kind)
    text = ids if arrow.is_text(ids.type) else arrow.names(pc.if_else(too_coarse(ids), None, ids))
    if not pa.types.is_integer(kind):
        return text.cast(kind)
    text = text.cast(pa.large_string())
    with suppress(pa.ArrowInvalid):
        return text.cast(kind)
    text = pc.replace_substring_regex(pc.utf8_trim_whitespace(text), r"\.0*$", "")
    wide = pc.if_else(matches(text, r"-?\d{1,20}"), text, None).cast(pa.decimal128(20, 0))
    limits = np.iinfo(np.int64 if kind == pa.int64() else np.uint64)
    low, high = pa.array(np.array([limits.min, limits.max], limits.dtype)).cast(wide.type)
    fits = pc.and_(pc.greater_equal(wide, low), pc.less_equal(wide, high))
    return pc.if_else(fits, wide, None).cast(kind)
