"""The `gnn` task."""

from typing import Annotated, Final, Literal, Self

from pydantic import BeforeValidator, Field, WithJsonSchema, model_validator

from disttrain.job.fields import FileLocation, Section
from disttrain.job.graph import TypeName

MAX_HOPS = 8
NODES_ONLY: Final = "nodeType and problem are only for task: node"
LINKS_ONLY: Final = "edgeType, validationFraction and testFraction are only for task: link"
NO_LINKS_LEFT: Final = "validationFraction and testFraction leave no links to train on"
USUAL_VALIDATION, USUAL_TEST = 0.05, 0.1
_MAX_WIDTH = 16384
_WIDTH = {"type": "integer", "minimum": 1, "maximum": _MAX_WIDTH}
Widths = Annotated[
    list[Annotated[int, Field(ge=1, le=_MAX_WIDTH)]],
    BeforeValidator(lambda value: [value] if isinstance(value, int) else value),
    Field(min_length=1),
    WithJsonSchema({"anyOf": [_WIDTH, {"type": "array", "items": _WIDTH, "minItems": 1}]}),
]


class GnnTask(Section):
    """Trains a graph neural network on `graph`, to predict the labels of nodes or new links."""

    model: Literal["graphsage"] = "graphsage"
    """GraphSAGE with the mean aggregator, and separate weights for each edge type."""
    task: Literal["node", "link"] = "node"
    """Whether to predict the label of one node type, or the edges of one edge type."""
    node_type: TypeName | None = None
    """The nodes whose label to predict. Needed when several types have one."""
    problem: Literal["classification", "regression"] | None = None
    """Whether a label of numbers holds classes. By default it does if it has few different ones."""
    edge_type: str | None = Field(None, min_length=1, max_length=191)
    """The edges to predict, as `buys` or `user:buys:item`. Needed when there are several types."""
    validation_fraction: float | None = Field(None, gt=0, lt=1)
    """The share of the links to hold out for validation. 0.05 by default."""
    test_fraction: float | None = Field(None, ge=0, lt=1)
    """The share of the links to hold out for the final test. 0.1 by default."""
    embeddings: bool = False
    """Also write each node's vector, to `embeddings/<node type>/` in the output."""
    learned_width: int = Field(64, ge=0, le=1024)
    """The width of the vector that is learned for each node without features. 0 learns none."""
    hidden: Widths = [64]
    """One width for all hidden layers, or a list with the width of each. If the list is as long as
    `fanout`, a linear layer follows the last hop."""
    fanout: list[Annotated[int, Field(ge=-1, le=1_000_000)]] = Field(
        [25, 10], min_length=1, max_length=MAX_HOPS
    )
    """The neighbours to sample for each edge type, at each hop from the node; -1 takes all."""
    epochs: int = Field(20, ge=1, le=1_000_000)
    """The passes over the training nodes or links. The one that validates best is kept."""
    early_stopping_epochs: int | None = Field(None, ge=1)
    """Stop after this many epochs without a lower validation loss or, for links, a higher MRR."""
    batch_size: int | None = Field(None, ge=1)
    """The nodes or links in an average step, on all ranks together. By default it follows from
    how many there are to train on."""
    learning_rate: float = Field(0.01, gt=0, le=1000)
    """Adam's highest rate, between a short warm-up and a cosine decay."""
    dropout: float = Field(0.5, ge=0, lt=1)
    """The share of hidden units, and of features if there are 256 or more, that a step drops."""
    weight_decay: float = Field(0.0005, ge=0, le=1000)
    """The L2 penalty on the weights."""
    cache_fraction: float = Field(0.1, ge=0, le=1)
    """The share of each type's nodes whose features a rank may cache, the most linked first."""
    from_: FileLocation | None = Field(None, alias="from")
    """An earlier job's output, whose network this job goes on training. It may be `output`."""

    @model_validator(mode="after")
    def _one_depth(self) -> Self:
        hops = len(self.fanout)
        if len(self.hidden) not in (1, hops - 1, hops):
            raise ValueError(f"hidden has {len(self.hidden)} widths, but fanout has {hops} hops")
        return self

    @model_validator(mode="after")
    def _one_task(self) -> Self:
        of_links = self.edge_type, self.validation_fraction, self.test_fraction
        if self.task == "node" and any(value is not None for value in of_links):
            raise ValueError(LINKS_ONLY)
        if self.task == "link" and (self.node_type or self.problem):
            raise ValueError(NODES_ONLY)
        if sum(self.held_out.values()) >= 1:
            raise ValueError(NO_LINKS_LEFT)
        return self

    @property
    def held_out(self) -> dict[str, float]:
        """The share of the links in each table, that of the latest links last."""
        validation, test = self.validation_fraction, self.test_fraction
        return {
            "validation": USUAL_VALIDATION if validation is None else validation,
            "test": USUAL_TEST if test is None else test,
        }

    @property
    def widths(self) -> list[int]:
        return self.hidden * max(len(self.fanout) - 1, 1) if len(self.hidden) == 1 else self.hidden
