"""LibSVM files, kept sparse: `label`, `qid` where present, and `features`, index to value."""

import codecs
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from disttrain_worker.collectives import Peers
from disttrain_worker.sources.batches import matches
from disttrain_worker.sources.columns import ReadRequest
from disttrain_worker.sources.listing import Listing
from disttrain_worker.sources.shard import Shard
from disttrain_worker.sources.source import FileSource
from disttrain_worker.sources.text.rows import Dialect, row_strings
from disttrain_worker.sources.text.scanning import FileLayout, RowError, Scan
from disttrain_worker.sources.text_file import HEAD_BYTES, TextFile, check_is_text

_DIALECT = Dialect(" ", quoted=False, comment=b"#")
# After any comments and rows of just a label: a label, and then `qid:` or an index with its value.
_START = re.compile(rb"(\xef\xbb\xbf)?(\s*#.*\n|\s*[-+\d.]+\s*\n)*+\s*[-+\d.]\S*[ \t]+(qid|\d+):\S")
_FEATURES = pa.map_(pa.int32(), pa.float64())
_NUMBER = r"[-+]?((\d+\.?\d*|\.\d+)([eE][-+]?\d+)?|(?i:nan|inf|infinity))"


class LibsvmSource(FileSource):
    name = "libsvm"
    suffixes = (".libsvm", ".svm", ".svmlight")
    is_text = True
    default_label = "label"

    def recognises(self, head: bytes) -> bool:
        return bool(_START.match(head))

    def open(self, listing: Listing, peers: Peers, request: ReadRequest) -> Shard:
        scan = Scan(listing, peers, request.csv.encoding)
        parser = scan.run(_LibsvmParser)
        queries, fractions = np.any(peers.allgather([parser.queries, parser.fractions]), axis=0)
        types = {"label": pa.float64() if fractions else pa.int64()}
        types |= ({"qid": pa.int64()} if queries else {}) | {"features": _FEATURES}
        names = request.selection.agree({listing.files[0].location: list(types)})
        schema = pa.schema((name, types[name]) for name in names)
        return scan.shard(schema, lambda name, column: column.cast(types[name]))


class _LibsvmParser:
    def __init__(self) -> None:
        self.queries = self.fractions = False

    def layout(self, text: TextFile) -> FileLayout:
        head = text.head(HEAD_BYTES)
        check_is_text(text.file.location, head)
        return FileLayout(_DIALECT, body=3 * head.startswith(codecs.BOM_UTF8))

    def parse(self, data: bytes, first: int, layout: FileLayout) -> pa.RecordBatch:
        lines = row_strings(data, _DIALECT)
        if b"#" in data:  # as bytes, since a comment may be in any encoding
            lines = pc.replace_substring_regex(lines.view("binary"), "(?s)#.*", "").view("string")
        words = pc.ascii_split_whitespace(pc.ascii_trim_whitespace(lines))
        rows, tokens, starts = len(words), words.values, np.asarray(words.offsets)
        row_of = np.repeat(np.arange(first, first + rows), np.diff(starts))
        is_label = np.zeros(len(tokens), bool)
        is_label[starts[:-1]] = True
        is_query = np.asarray(pc.starts_with(tokens, "qid:")) & np.roll(is_label, 1) & ~is_label
        is_entry = ~is_label & ~is_query

        labels = _checked(tokens, row_of, is_label, _NUMBER, "a number, as a label must be")
        labels = np.asarray(labels.cast(pa.float64()))
        self.fractions |= not np.all((np.abs(labels) < 2**53) & (labels == np.rint(labels)))
        queries = _checked(tokens, row_of, is_query, r"qid:\d{1,18}", "qid:N with a whole number N")
        self.queries |= len(queries) > 0
        has_query = np.zeros(rows, bool)
        has_query[row_of[is_query] - first] = True
        query_ids = np.zeros(rows, np.int64)
        query_ids[has_query] = np.asarray(pc.ascii_ltrim(queries, "qid:").cast(pa.int64()))

        entries = _checked(tokens, row_of, is_entry, rf"\d{{1,10}}:{_NUMBER}", "index:value")
        halves = pc.split_pattern(entries, ":").values
        keys, values = (halves.take(np.arange(i, len(halves), 2)) for i in (0, 1))
        indices = _indices(np.asarray(keys.cast(pa.int64())), row_of[is_entry])
        offsets = np.append(0, np.cumsum(np.diff(starts) - 1 - has_query)).astype(np.int32)
        features = pa.MapArray.from_arrays(offsets, indices, values.cast(pa.float64()))
        columns = [pa.array(labels), pa.array(query_ids, mask=~has_query), features]
        return pa.record_batch(columns, ["label", "qid", "features"])


def _checked(
    tokens: pa.Array, row_of: NDArray[np.int64], mask: NDArray[np.bool_], pattern: str, what: str
) -> pa.Array:
    chosen = tokens.filter(mask)
    if not (valid := matches(chosen.view(pa.binary()), pattern)).all():
        wrong = int(valid.argmin())
        shown = chosen.view(pa.binary())[wrong].as_py().decode(errors="replace")[:80]
        raise RowError(int(row_of[mask][wrong]), f"{shown!r} is not {what}")
    return chosen


def _indices(indices: NDArray[np.int64], rows: NDArray[np.int64]) -> NDArray[np.int32]:
    if (large := indices >= 2**31).any():
        at = large.argmax()
        raise RowError(int(rows[at]), f"the index {indices[at]} is over the limit of {2**31 - 1}")
    if not (np.diff(pairs := (rows - rows[:1]) << 31 | indices) > 0).all():
        order = np.argsort(pairs)
        if (twice := np.diff(pairs[order]) == 0).any():
            at = order[twice.argmax()]
            raise RowError(int(rows[at]), f"the index {indices[at]} occurs twice")
    return indices.astype(np.int32)
