"""Node and edge tables, from any source, checked and joined by their ids."""

from collections.abc import Mapping
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from disttrain.errors import DataError
from disttrain.job.graph import EdgeTable, Graph, NodeTable, Relation, label_as_feature
from disttrain_worker.collectives import fail_together
from disttrain_worker.features import values as arrow
from disttrain_worker.features.signature import Signature
from disttrain_worker.features.values import BadValueError, blaming
from disttrain_worker.features.vocabulary import count_names
from disttrain_worker.graph.columns import SPLITS, Columns, take
from disttrain_worker.graph.layout import NodeEncoding
from disttrain_worker.graph.loading.encoding import Known, survey_nodes
from disttrain_worker.graph.loading.slices import NodeSlice, Slices, check_node_count
from disttrain_worker.graph.loading.vectors import read_columns
from disttrain_worker.graph.sharding.index import UNKNOWN, IdIndex, distinct_ids, too_coarse
from disttrain_worker.graph.sharding.routes import Ranges
from disttrain_worker.graph.sharding.sorting import Ints
from disttrain_worker.runtime.communicator import Communicator
from disttrain_worker.sources import Listing, Shard, open_shard, source_of
from disttrain_worker.sources.columns import Names
from disttrain_worker.sources.query import TableQuery

_SPLIT_WORDS = (
    SPLITS
    | {"training": SPLITS["train"], "testing": SPLITS["test"]}
    | dict.fromkeys(("val", "valid", "dev"), SPLITS["validation"])
    | dict.fromkeys(("", "none", "unused", "unlabeled", "unlabelled"), 0)
)
_ROUNDED = "holds a float too large to tell one id from the next; save ids as integers or text"


def sources(graph: Graph) -> dict[str, list[str]]:
    """The tables, under the names that they have among the job's inputs."""
    return {name: table.source or [] for name, table in _by_input_name(graph).items()}


def queries(graph: Graph) -> dict[str, TableQuery]:
    return {name: TableQuery(table.as_of) for name, table in _by_input_name(graph).items()}


def _by_input_name(graph: Graph) -> dict[str, NodeTable | EdgeTable]:
    nodes = {f"nodes/{table.type}": table for table in graph.node_tables if table.source}
    return {**nodes, **{_input_name(graph, table): table for table in graph.edges or []}}


def read_tables(
    gang: Communicator, graph: Graph, listings: Mapping[str, Listing], known: Known | None = None
) -> Slices:
    """Read this rank's rows of every table, and turn edges' ends into node rows.

    All ranks call this together. With `known`, the features are encoded as a model knows them.
    """
    reader = _TableReader(gang, graph, listings, known)
    shards = {table.type: reader.open_nodes(table) for table in graph.node_tables if table.source}
    if len(shards) == len(graph.node_tables):
        check_node_count(sum(shard.total_rows for shard in shards.values()))
    nodes = {
        table.type: reader.nodes(table, shards[table.type])
        if table.source
        else reader.nodes_of_edges(table.type)
        for table in graph.node_tables
    }
    check_node_count(sum(each.rows.total for each in nodes.values()))
    edges: dict[Relation, Columns] = {}
    for table in graph.edges or []:
        edges |= reader.edges(table)
    return Slices(gang, nodes, edges)


def find_nodes(
    index: IdIndex, node_type: str, ids: pa.Array, shard: Shard, column: str, first_row: int = 0
) -> Ints:
    """The numbers of the nodes that a `column` names. All ranks call this together."""
    with blaming(column, shard):
        numbers = index.find(ids)
    with fail_together(index.gang):
        for row in np.flatnonzero(numbers == UNKNOWN)[:1].tolist():
            value = ids[row].as_py()
            problem = f"holds {value!r}, which is not the id of any {node_type!r} node"
            with blaming(column, shard, first_row):
                arrow.refuse_any(too_coarse(ids), _ROUNDED)
                raise BadValueError(row, "is empty" if value is None else problem)
    return numbers


class _TableReader:
    def __init__(
        self, gang: Communicator, graph: Graph, listings: Mapping[str, Listing], known: Known | None
    ) -> None:
        self.gang, self.graph, self.listings, self.known = gang, graph, listings, known
        self.indexes: dict[str, IdIndex] = {}  # of the node tables read so far
        self._edges: dict[str, tuple[Shard, Columns]] = {}  # read early, for the nodes they name

    def open_nodes(self, table: NodeTable) -> Shard:
        others = [name for name in (table.label, table.split) if name]
        signature = self.known.signature(table) if self.known else None
        return self._open(f"nodes/{table.type}", table, [table.id], others, signature)

    def nodes_of_edges(self, node_type: str) -> NodeSlice:
        """The ids that edges name, in the order in which they first do."""
        written, typed = [], []
        for table in self.graph.edges or []:
            key = _input_name(self.graph, table)
            for end, (column, at) in self._ends(table).items():
                if at == node_type:
                    shard, columns = self._read_edges(table)
                    with fail_together(self.gang), blaming(column, shard):
                        written.append(_ids(columns[end]).unique())
                    typed.append(self._node_ids(key, node_type, written[-1]))
        are_integers = all(pa.types.is_integer(ids.type) for ids in typed)
        rows, ids = distinct_ids(self.gang, typed if are_integers else written)
        self.indexes[node_type] = IdIndex(rows, ids)
        return NodeSlice(rows, {"id": ids})

    def nodes(self, table: NodeTable, shard: Shard) -> NodeSlice:
        gang = self.gang
        roles = {"id": table.id, "label": table.label, "split": table.split}
        spelt = Names(shard.schema.names).require
        if table.label and spelt(table.label) in map(spelt, table.features):
            raise DataError(label_as_feature(table.type, table.label))
        if self.known:
            table = self.known.in_order(table)
            signature = self.known.checked(table, shard, gang)
        else:
            shard, signature = survey_nodes(table, shard, gang, table.csv or self.graph.csv)
        columns, widths = self._read(f"nodes/{table.type}", shard, roles, table, signature)
        columns["id"] = self._node_ids(f"nodes/{table.type}", table.type, columns["id"])
        rows = Ranges.of_counts(gang, shard.num_rows)

        with fail_together(gang):
            with blaming(table.id, shard):
                columns["id"] = _ids(columns["id"])
            if table.split:
                with blaming(table.split, shard):
                    columns["split"] = _splits(columns["split"])
            if table.label:
                with blaming(table.label, shard):
                    columns["label"] = _labels(columns["label"])
        if table.label:
            columns["label"] = _settle_minus_one(columns["label"], table, shard, gang)
        index = self.indexes[table.type] = IdIndex(rows, columns["id"])
        with fail_together(gang):
            for row in index.repeated[:1].tolist():
                raise DataError(
                    f"the {table.type!r} nodes have the id {columns['id'][row].as_py()!r} more than"
                    f" once ({shard.locate(row)})"
                )
        classes = None
        if table.label and arrow.is_text(columns["label"].type):
            classes = sorted(count_names(table.label, [columns["label"]], gang))
        encoding = NodeEncoding(columns=table.features, widths=widths, signature=signature)
        return NodeSlice(rows, columns, classes, encoding if table.features else None)

    def edges(self, table: EdgeTable) -> dict[Relation, Columns]:
        relation, *reverse = self.graph.relations(table)
        shard, columns = self._read_edges(table)
        del self._edges[_input_name(self.graph, table)]
        for end, (name, at) in self._ends(table).items():
            columns[end] = find_nodes(self.indexes[at], at, columns[end], shard, name)
        if table.id and self._infers_types(_input_name(self.graph, table)):
            columns["id"] = self._integers_if_all(columns["id"])
        if table.time:
            with fail_together(self.gang), blaming(table.time, shard):
                columns["time"] = _times(columns["time"])
        columns["row"] = Ranges.of_counts(self.gang, shard.num_rows).own
        if reverse:
            turned = columns | {"src": columns["dst"], "dst": columns["src"]}
            return {relation: columns, reverse[0]: turned}
        return {relation: _both_ways(columns) if table.undirected else columns}

    def _ends(self, table: EdgeTable) -> dict[str, tuple[str, str]]:
        """The column and the node type of each."""
        start, _, end = self.graph.relations(table)[0]
        return {"src": (table.src, start), "dst": (table.dst, end)}

    def _read_edges(self, table: EdgeTable) -> tuple[Shard, Columns]:
        if (key := _input_name(self.graph, table)) not in self._edges:
            ids = {"src": table.src, "dst": table.dst, "id": table.id}
            shard = self._open(key, table, [*filter(None, ids.values())], [table.time or table.src])
            self._edges[key] = shard, self._read(key, shard, ids | {"time": table.time}, table)[0]
        return self._edges[key]

    def _infers_types(self, key: str) -> bool:
        return source_of(self.listings[key]).infers_types

    def _open(
        self,
        key: str,
        table: NodeTable | EdgeTable,
        ids: list[str],
        others: list[str],
        signature: Signature | None = None,
    ) -> Shard:
        features, categories = table.features, getattr(table, "categorical", [])
        opened = partial(
            open_shard,
            self.listings[key],
            self.gang,
            csv=table.csv or self.graph.csv,
            columns=[*ids, *features, *others],
            categorical=categories,
            like=signature and signature.table_schema,
        )
        # The ids 007 and 1.10 are no numbers, and the features 10:30 are no time of day.
        text = ids if self._infers_types(key) else []
        text = text + [f.column for f in signature.features if f.categories] if signature else text
        shard = opened(text=text)
        times = [n for n in features if pa.types.is_time(shard.select([n]).schema[0].type)]
        return opened(text=text + times) if times and self._infers_types(key) else shard

    def _read(
        self,
        key: str,
        shard: Shard,
        roles: Mapping[str, str | None],
        table: NodeTable | EdgeTable,
        signature: Signature | None = None,
    ) -> tuple[Columns, list[int]]:
        """Also gives the width of each feature."""
        spelt = Names(shard.schema.names).require
        plain = {role: spelt(name) for role, name in roles.items() if name}
        features = list(map(spelt, table.features))
        encoded = {spelt(f.column): f for f in signature.features} if signature else {}
        found, matrix, widths = read_columns(
            self.gang, shard, [*plain.values()], features, table.dtype, encoded
        )
        columns = {role: found[name] for role, name in plain.items()}
        if self._infers_types(key):
            for role in columns.keys() & {"id", "src", "dst"}:
                columns[role] = trimmed(columns[role])
        return columns | ({"features": matrix} if features else {}), widths

    def _node_ids(self, key: str, node_type: str, ids: pa.Array) -> pa.Array:
        """A text file's may be integers, unless the model knows that type's ids as text."""
        stay_text = self.known and node_type in self.known.text_ids
        return self._integers_if_all(ids) if self._infers_types(key) and not stay_text else ids

    def _integers_if_all(self, text: pa.Array) -> pa.Array:
        """Ids as integers if every rank's are written like 7, or like 7.0 as pandas may do."""
        for ending in ("", ".0"):
            integers = _as_integers(text, ending)
            if all(self.gang.allgather(integers is not None)):
                return integers
        return text


def _input_name(graph: Graph, table: EdgeTable) -> str:
    return "edges/" + "__".join(graph.relations(table)[0])


def trimmed(text: pa.Array) -> pa.Array:
    """Without spaces around it, and null where nothing is left."""
    text = pc.utf8_trim_whitespace(text)
    return pc.if_else(pc.binary_length(text).cast(pa.bool_()), text, pa.nulls(1, text.type)[0])


def _as_integers(text: pa.Array, ending: str) -> pa.Array | None:
    """None unless each integer plus `ending` spells its text again, which 007 does not."""
    if ending:
        if pc.all(pc.ends_with(text, ending)).as_py() is False:
            return None
        text = pc.utf8_slice_codeunits(text, 0, -len(ending))
    try:
        integers = text.cast(pa.int64())
    except pa.ArrowInvalid:
        return None
    return integers if integers.cast(text.type).equals(text) else None


def _ids(values: pa.Array) -> pa.Array:
    arrow.refuse_any(np.asarray(values.is_null(nan_is_null=True)), "is the id, but is empty")
    if pa.types.is_floating(values.type):  # as pandas leaves integers that once had a gap
        numbers = np.asarray(values.cast(pa.float64()))
        arrow.refuse_any(numbers != np.floor(numbers), "is the id, but holds a fraction")
        arrow.refuse_any(too_coarse(values), _ROUNDED)
    elif not pa.types.is_integer(values.type):
        return values.cast(pa.large_string())
    return values if values.type == pa.uint64() else values.cast(pa.int64())


def _times(values: pa.Array) -> NDArray[np.float64]:
    """Numbers as they are, and dates as seconds since 1970."""
    if arrow.is_number(values.type):
        times = arrow.numbers(values, np.float64)
    else:
        times = np.asarray(arrow.microseconds(values).cast(pa.float64(), safe=False)) / 1e6
    arrow.refuse_any(np.isnan(times), "is the time, but is empty")
    return times


def _splits(values: pa.Array) -> Ints:
    encoded = values.dictionary_encode(null_encoding="encode")
    words = ["" if word is None else str(word) for word in encoded.dictionary.to_pylist()]
    codes = np.array([_SPLIT_WORDS.get(word.strip().lower(), -1) for word in words], np.int8)
    indices = np.asarray(encoded.indices)
    for row in np.flatnonzero(codes[indices] < 0)[:1].tolist():
        problem = f"holds {words[indices[row]]!r}; a split is train, validation, test or empty"
        raise BadValueError(row, problem)
    return np.asarray(codes[indices])


def _labels(values: pa.Array) -> pa.Array:
    if arrow.is_text(values.type):
        return trimmed(values)
    if not arrow.is_number(values.type) or pa.types.is_temporal(values.type):
        raise pa.ArrowTypeError(f"it holds {values.type}, not text or numbers")
    if pa.types.is_decimal(values.type):  # whole ones past 15 digits would merge as floats
        whole = values.type.scale == 0 and values.type.precision > 15
        return values.cast(pa.int64() if whole else pa.float64())
    return values


def _settle_minus_one(
    labels: pa.Array, table: NodeTable, shard: Shard, gang: Communicator
) -> pa.Array:
    """The labels, with null for each -1 that marks a node without a label.

    All ranks call this together.

    DGL and PyG write -1 for that, but it can be a class too. In doubt, `minusOne` must say.
    """
    if arrow.is_text(labels.type):
        numbers = np.where(np.asarray(pc.equal(labels, "-1").fill_null(False)), -1.0, 0.0)
    else:
        numbers = np.asarray(labels.cast(pa.float64(), safe=False))
    marked = numbers == -1
    if table.minus_one:
        return pc.if_else(marked, None, labels) if table.minus_one == "unlabelled" else labels
    others = numbers[~marked & ~np.isnan(numbers)]
    measured, besides_one = gang.sum_counts(
        np.array([np.count_nonzero((others < 0) | (others % 1 > 0)), np.count_nonzero(others != 1)])
    )

    # Among other negative numbers or fractions, or beside 1 alone, it is plainly a label.
    if besides_one and not measured:
        with fail_together(gang):
            for row in np.flatnonzero(marked)[:1].tolist():
                raise DataError(
                    f"the label {table.label!r} holds -1 ({shard.locate(row)}), which can be a"
                    f" class or mark a node without one; set minusOne of the {table.type!r} nodes"
                    " to unlabelled or label"
                )
    return labels


def _both_ways(columns: Columns) -> Columns:
    """Each edge followed by its reverse, unless it is a loop."""
    src, dst = columns["src"], columns["dst"]
    kept = np.stack([np.ones(len(src), bool), src != dst], axis=1)
    rows = np.nonzero(kept)[0]
    ends = {"src": np.stack([src, dst], axis=1)[kept], "dst": np.stack([dst, src], axis=1)[kept]}
    return ends | {name: take(column, rows) for name, column in columns.items() if name not in ends}
