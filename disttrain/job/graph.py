"""The `graph` section: where nodes and edges are, and what their columns mean."""

from collections import Counter
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from disttrain.job.csv_options import CsvOptions
from disttrain.job.data import AsOf
from disttrain.job.fields import Column, FileLocation, Section, Table

MAX_TYPES = 256
ONE_GRAPH_SOURCE = "set exactly one of nodes and edges, chunked, partitioned"
COLUMNS_NEED_SOURCE = "nodes need a source to have features, a label or a split"
GRAPH_READERS = "graph is read only by partition, gnn, predict or torch.function"
PARTITIONED_ALREADY = "graph.partitioned is for training; partition the graph's own tables"

# A type's name becomes the name of a file, and part of DGL's `from:type:to`.
TYPE_NAME = r"^[^\s/\\:*?\[\].]+$"
TypeName = Annotated[str, Field(pattern=TYPE_NAME, max_length=63)]
FeatureType = Literal["float32", "float16", "float64", "int64", "int32", "int8", "uint8"]
Relation = tuple[str, str, str]  # from, type, to


def label_as_feature(node_type: str, column: str) -> str:
    return (
        f"the label {column!r} of the {node_type!r} nodes is among their features, so a model"
        " would be shown the answer; take it out of features"
    )


class NodeTable(Section):
    """The nodes of one type."""

    type: TypeName = "node"
    """The name of the node type."""
    source: Table | None = None
    """A file, folder, glob or table, or a list of them. Without it, the nodes are the ids that
    the edges name."""
    as_of: AsOf | None = None
    """The version, snapshot id, tag or time at which to read a Delta or Iceberg table."""
    id: Column = "id"
    """The column of ids: integers or strings, each at most once in this table."""
    features: list[Column] = []
    """Columns of numbers, categories, dates, lists or colon-joined numbers (`0.1:0.2`)."""
    categorical: list[Column] = []
    """Features to treat as categories although they hold numbers or look like ids."""
    dtype: FeatureType = "float32"
    """The type that features are stored in."""
    label: Column | None = None
    """The column of labels. It may be empty for some nodes."""
    minus_one: Literal["unlabelled", "label"] | None = None
    """Whether a label of -1 marks a node without one, as in DGL, or is a label like any other."""
    split: Column | None = None
    """The column that says `train`, `validation` (or `val`), `test` or nothing."""
    csv: CsvOptions | None = None
    """For this table alone, in place of `graph.csv`."""

    @model_validator(mode="after")
    def _label_is_hidden(self) -> Self:
        if self.label in self.features:
            raise ValueError(label_as_feature(self.type, str(self.label)))
        return self

    @model_validator(mode="after")
    def _readable_columns(self) -> Self:
        if not self.source and (self.features or self.label or self.split):
            raise ValueError(COLUMNS_NEED_SOURCE)
        if others := {*self.categorical} - {*self.features}:
            raise ValueError(f"column {min(others)!r} is in categorical, but not in features")
        return self


class EdgeTable(Section):
    """The edges of one type."""

    type: TypeName = "edge"
    """The name of the edge type."""
    from_: TypeName | None = Field(None, alias="from")
    """The node type of `src`. Needed when there are several."""
    to: TypeName | None = None
    """The node type of `dst`. Needed when there are several."""
    source: Table
    """A file, folder, glob or table, or a list of them."""
    as_of: AsOf | None = None
    """The version, snapshot id, tag or time at which to read a Delta or Iceberg table."""
    src: Column = "src"
    """The column of ids that edges start at."""
    dst: Column = "dst"
    """The column of ids that edges end at."""
    id: Column | None = None
    """A column of edge ids to carry along."""
    time: Column | None = None
    """The column that tells when each edge came to be. A link task then holds out the latest."""
    features: list[Column] = []
    """Columns of numbers, lists or colon-joined numbers, joined in this order."""
    dtype: FeatureType = "float32"
    """The type that features are stored in."""
    undirected: bool = False
    """Each row also gives the reverse edge; between two node types, of the type `rev_<type>`."""
    csv: CsvOptions | None = None
    """For this table alone, in place of `graph.csv`."""


class Graph(Section):
    """The graph: tables of nodes and edges, a DGL chunked graph, or an earlier partition."""

    nodes: list[NodeTable] | None = Field(None, min_length=1, max_length=MAX_TYPES)
    """One table for each node type. Without any, the nodes are those that the edges name."""
    edges: list[EdgeTable] | None = Field(None, max_length=MAX_TYPES)
    """One table for each edge type."""
    chunked: FileLocation | None = None
    """The folder that holds the `metadata.json` of a DGL chunked graph."""
    partitioned: FileLocation | None = None
    """The output of an earlier `partition` job."""
    csv: CsvOptions = CsvOptions()

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if sum(map(bool, (self.nodes or self.edges, self.chunked, self.partitioned))) != 1:
            raise ValueError(ONE_GRAPH_SOURCE)
        relations = [found for table in self.edges or [] for found in self.relations(table)]
        for what, names in (
            ("node", [table.type for table in self.nodes or []]),
            ("edge", ["__".join(relation) for relation in relations]),
        ):
            for name, count in Counter(names).items():
                if count > 1:
                    raise ValueError(
                        f"the {what} type {name!r} is given twice; name the types apart,"
                        " or list all the files in one source"
                    )
        reached = {name for relation in relations for name in relation[::2]}
        for table in self.nodes or []:
            if not table.source and table.type not in reached:
                raise ValueError(f"the nodes {table.type!r} need a source, or edges that name them")
        return self

    @property
    def node_tables(self) -> list[NodeTable]:
        """`nodes`, or else one without a source for each type that the edges name."""
        if self.nodes or not self.edges:
            return self.nodes or []
        named = dict.fromkeys(name for t in self.edges for name in (t.from_, t.to) if name)
        return [NodeTable(type=name) for name in named] or [NodeTable()]

    def relations(self, table: EdgeTable) -> list[Relation]:
        """The edge type of a table's rows, then that of their reverses if it is another."""
        known = [nodes.type for nodes in self.node_tables]
        start, end = (name or known[0] for name in (table.from_, table.to))
        if len(known) > 1 and not (table.from_ and table.to):
            raise ValueError(f"the edges {table.type!r} need from and to, among {known}")
        for name in (start, end):
            if name not in known:
                raise ValueError(
                    f"the edges {table.type!r} name {name!r}, not one of {known}; for a type that"
                    f" has no table, add {{type: {name}}} to nodes"
                )
        reverse = [(end, f"rev_{table.type}", start)] if table.undirected and start != end else []
        return [(start, table.type, end), *reverse]

    @property
    def locations(self) -> list[str]:
        tables: list[NodeTable | EdgeTable] = [*(self.nodes or []), *(self.edges or [])]
        folders = filter(None, (self.chunked, self.partitioned))
        return [*(location for table in tables for location in table.source or ()), *folders]
