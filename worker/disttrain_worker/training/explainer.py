"""Divides a model's margin among its columns, for one of its outputs in each row."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from disttrain.errors import SpecError
from disttrain.job.metric_names import written_level
from disttrain_worker.features.encoding import Block
from disttrain_worker.features.labels import Target
from disttrain_worker.metrics.quantiles import median_place

# A row for each row of the table; a column for each of the model's columns, and then the baseline.
Contributions = NDArray[np.float64]

_PIECE_CELLS = 1 << 20


@dataclass(frozen=True)
class Explainer:
    target: Target
    columns: Sequence[str]  # of a sparse column, each index that the model uses, as `features[7]`
    slots: Sequence[range]  # for each of those, its places among the model's features
    outputs: int  # the margins that a row has
    margins: Callable[[Block], NDArray[np.float32]]  # a column for each output
    attribute: Callable[[Block, int, bool], Contributions]  # of one output, exactly or not
    trees: int = 0
    row_work: float = 0  # what all outputs of a row cost, in steps along the trees' paths
    is_exact: bool = True

    @property
    def piece_rows(self) -> int:
        """So few that their contributions take little memory."""
        return max(_PIECE_CELLS // max(sum(map(len, self.slots)), self.outputs), 1)

    def approximate(self) -> Self:
        """Far quicker: each split on a row's own path gets the change that it makes (Saabas)."""
        return replace(self, is_exact=False)

    def in_pieces(self, block: Block, output: object = None) -> Iterator[Contributions]:
        rows = self.piece_rows
        return (
            self.explain(block[at : at + rows], output) for at in range(0, block.shape[0], rows)
        )

    def explain(self, block: Block, output: object = None) -> Contributions:
        """`output` is a class, a quantile's level or an index; by default, what is predicted."""
        target, index = self.target, self.index_of(output)
        if len(target.classes or ()) == 2:
            found = self.attribute(block, 0, self.is_exact)
            if self.outputs > 1:  # a softmax, whose log-odds are the difference of its logits
                found = self.attribute(block, 1, self.is_exact) - found
            return 0 - found if index == 0 else found
        if target.quantiles and self.outputs > 1:
            return self._of_quantile(block, target.quantiles, index)
        if index is None and target.classes:
            return self._of_each(block, self.margins(block)[:, : len(target.classes)].argmax(1))
        return self.attribute(block, index or 0, self.is_exact)

    def index_of(self, output: object) -> int | None:
        if output is None:
            return None
        target = self.target
        known: list[object] = [*(target.classes or target.quantiles or range(self.outputs))]
        texts = list(map(written_level, target.quantiles) if target.quantiles else map(str, known))
        if output in known:
            return known.index(output)
        if str(output) in texts:
            return texts.index(str(output))
        raise SpecError(f"the model has no output {output!r}; it has {known[:12]}")

    def _of_quantile(self, block: Block, levels: list[float], index: int | None) -> Contributions:
        """As in a prediction, quantiles that cross are put in order, and a median interpolated."""
        place = median_place(levels) if index is None else index
        order = self.margins(block).argsort(axis=1, kind="stable")
        found = self._of_each(block, order[:, int(place)])
        if part := place % 1:
            found += part * (self._of_each(block, order[:, int(place) + 1]) - found)
        return found

    def _of_each(self, block: Block, outputs: NDArray[np.intp]) -> Contributions:
        found = np.empty((len(outputs), len(self.columns) + 1))
        for output in np.unique(outputs).tolist():
            rows = np.flatnonzero(outputs == output)
            found[rows] = self.attribute(block[rows], output, self.is_exact)
        return found
