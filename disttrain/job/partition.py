"""The `partition` task."""

from typing import Literal, Self

from pydantic import Field, model_validator

from disttrain.job.fields import FileLocation, Section

MAX_PARTS = 4096
ASSIGNED_OR_RANDOM = "set either assignments or method, not both"
PYG_NEEDS_BY_DST = "PyG's layout keeps edges with their destination; use assignEdges: byDst"


class PartitionTask(Section):
    """Splits `graph` into parts."""

    parts: int = Field(ge=1, le=MAX_PARTS)
    """The number of parts. It need not match `replicas`."""
    method: Literal["mincut", "random"] = "mincut"
    """`mincut` cuts few edges, with parts at most 3% above the mean; `random` is faster."""
    assignments: FileLocation | None = None
    """A DGL assignment folder (`<node type>.txt`) to follow in place of `method`."""
    assign_edges: Literal["byDst", "bySrc"] = "byDst"
    """Whether an edge goes to the part of its destination or of its source."""
    export: list[Literal["pyg", "dgl"]] = Field([], max_length=2)
    """Other layouts to write as well, under `pyg/` and `dgl/`."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.assignments and self.method != "mincut":
            raise ValueError(ASSIGNED_OR_RANDOM)
        if "pyg" in self.export and self.assign_edges == "bySrc":
            raise ValueError(PYG_NEEDS_BY_DST)
        return self
