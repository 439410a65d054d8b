"""The tabular network: embeddings for categories beside scaled numbers, then ReLU layers."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from disttrain.job.metric_names import Problem
from disttrain.record import Record
from disttrain_worker.collectives import Reducer
from disttrain_worker.features.encoding import Feature
from disttrain_worker.features.values import FLOAT32_MAX

# Mean deviation over standard deviation: 0.8 for a normal column, and less the longer its tail.
_LONG_TAIL = 0.55
CLIP = 5.0  # standard deviations that a value approaches but never reaches
SCORED_ROWS = 4096  # at a time, which bounds the hidden layers' memory


class Scaling(Record):
    """Numbers are standardised, after a logarithm if their tail is long; missing ones are 0."""

    numbers: list[int]  # places among the features
    logged: list[int]  # places among `numbers`, like `gaps`
    centres: list[float]
    factors: list[float]
    gaps: list[int]  # those missing in some training row get a second input that says so
    categories: list[int]  # places among the features
    sizes: list[int]  # each one's embeddings; the first is for a missing or unseen value

    @classmethod
    def survey(
        cls,
        features: Sequence[Feature],
        blocks: Callable[[], Iterable[NDArray[np.float32]]],
        reducer: Reducer,
    ) -> Self:
        """All ranks call this together, and each goes through its `blocks()` twice."""
        slots = [feature for feature in features for _ in range(feature.width)]
        numbers = [at for at, slot in enumerate(slots) if slot.kind != "category"]
        categories = [at for at, slot in enumerate(slots) if slot.kind == "category"]

        def total(*terms: Callable[[NDArray[np.float64]], NDArray[Any]]) -> NDArray[np.float64]:
            sums = np.zeros((len(terms), 2, len(numbers)))
            for block in blocks():
                plain = block[:, numbers].astype(np.float64)
                forms = np.stack([plain, _logarithm(plain)])
                finite = np.abs(plain) != FLOAT32_MAX  # which stands for an infinite value
                sums += [np.nansum(term(forms), axis=1, where=finite) for term in terms]
            return reducer.sum(sums)

        absent, present, sums = total(np.isnan, np.isfinite, np.positive)
        present = np.maximum(present, 1)
        # Rounded, or their last digits would depend on how the rows are shared out.
        centres = (sums / present).astype(np.float32)
        mean, square = total(
            lambda forms: np.abs(forms - centres[:, None]),
            lambda forms: np.square(forms - centres[:, None]),
        )
        spreads = np.sqrt(square / present)
        factors = np.divide(1, spreads, out=np.zeros_like(spreads), where=spreads > 1e-30)
        evenness = mean / present * factors
        logged = (evenness[0] < _LONG_TAIL) & (evenness[1] > 1.1 * evenness[0])
        return cls(
            numbers=numbers,
            logged=np.flatnonzero(logged).tolist(),
            centres=np.where(logged, *centres[::-1]).tolist(),
            factors=np.where(logged, *factors[::-1]).astype(np.float32).tolist(),
            gaps=np.flatnonzero(absent[0]).tolist(),
            categories=categories,
            sizes=[len(slots[at].categories or []) + 1 for at in categories],
        )

    def for_features(self, features: Sequence[Feature]) -> Self:
        """The same, with room for the categories that these features have gained."""
        sizes = [len(f.categories or []) + 1 for f in features if f.kind == "category"]
        return self.model_copy(update={"sizes": sizes})

    @cached_property
    def starts(self) -> NDArray[np.int32]:
        """Where each category's embeddings start in the one table that holds them all."""
        return np.cumsum([0, *self.sizes], dtype=np.int32)[:-1]

    def inputs(self, block: NDArray[np.float32]) -> dict[str, NDArray[Any]]:
        """The network's arguments, less one that would have no column."""
        values = block[:, self.numbers].astype(np.float64)
        values[:, self.logged] = _logarithm(values[:, self.logged])
        values = (values - self.centres) * self.factors
        values /= np.sqrt(1 + np.square(values / CLIP))
        missing = np.isnan(values)
        values[missing] = 0
        codes = np.nan_to_num(block[:, self.categories] + 1).astype(np.int32)
        inputs = {
            "numbers": np.hstack([values, missing[:, self.gaps]], dtype=np.float32),
            "codes": codes + self.starts,
        }
        return {name: array for name, array in inputs.items() if array.shape[1]}


def _logarithm(values: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.copysign(np.log1p(np.abs(values)), values)


class MlpShape(Record):
    problem: Problem
    hidden: list[int]
    embedding: int  # the width of each category's vector
    outputs: int
    # A regression learns the label less its mean, in standard deviations.
    label_centre: float = 0.0
    label_spread: float = 1.0


def embedding_width(sizes: Sequence[int]) -> int:
    return int(np.clip(round(2 * max(sizes, default=0) ** 0.25), 4, 32))


def with_more_embeddings(
    weights: Mapping[str, Tensor], before: Scaling, now: Scaling
) -> dict[str, Tensor]:
    """Each new category begins as a copy of the embedding that it had while it was unseen."""
    if not before.sizes:
        return dict(weights)
    rows = [
        start + np.pad(np.arange(old), (0, new - old))
        for start, old, new in zip(before.starts, before.sizes, now.sizes, strict=True)
    ]
    return {**weights, "embeddings.weight": weights["embeddings.weight"][np.concatenate(rows)]}


class Mlp(nn.Module):
    def __init__(self, shape: MlpShape, scaling: Scaling) -> None:
        super().__init__()
        self.shape = shape
        width = len(scaling.numbers) + len(scaling.gaps) + len(scaling.sizes) * shape.embedding
        if scaling.sizes:
            self.embeddings = nn.Embedding(sum(scaling.sizes), shape.embedding)
            with torch.no_grad():  # a rare or unseen category then says next to nothing
                self.embeddings.weight.mul_(0.1)[scaling.starts] = 0
        widths = [width, *shape.hidden]
        self.layers = nn.ModuleList(nn.Linear(*pair) for pair in pairwise(widths))
        self.head = nn.Linear(widths[-1], shape.outputs)

    @classmethod
    def restored(cls, shape: MlpShape, scaling: Scaling, weights: Mapping[str, Tensor]) -> Self:
        with torch.random.fork_rng([]):  # loading a model must not disturb its user's draws
            network = cls(shape, scaling)
        network.load_state_dict(weights)
        return network

    def forward(self, inputs: Mapping[str, Tensor], dropout: Tensor | None = None) -> Tensor:
        """`dropout` has a factor for each row and hidden unit."""
        parts = [inputs["numbers"]] if "numbers" in inputs else []
        if "codes" in inputs:
            parts.append(self.embeddings(inputs["codes"]).flatten(1))
        values, start = torch.cat(parts, 1), 0
        for layer, width in zip(self.layers, self.shape.hidden, strict=True):
            values = layer(values).relu_()
            if dropout is not None:
                values, start = values * dropout[:, start : start + width], start + width
        outputs: Tensor = self.head(values)
        return outputs if self.shape.problem is Problem.MULTICLASS else outputs.squeeze(1)

    def losses(self, outputs: Tensor, label: Tensor) -> Tensor:
        """One for each row."""
        shape = self.shape
        if shape.problem is Problem.MULTICLASS:
            return functional.cross_entropy(outputs, label, reduction="none")
        if shape.problem is Problem.BINARY:
            label = label.float()
            return functional.binary_cross_entropy_with_logits(outputs, label, reduction="none")
        return (outputs - (label - shape.label_centre) / shape.label_spread).square()

    @torch.no_grad()
    def scores(self, arrays: Mapping[str, NDArray[Any]]) -> NDArray[np.float32]:
        """The positive class's probability, a column for each class, or the predicted value."""
        shape, outputs = self.shape, self(self.on_device(arrays))
        if shape.problem is Problem.REGRESSION:
            outputs = outputs * shape.label_spread + shape.label_centre
        else:
            outputs = outputs.sigmoid() if shape.problem is Problem.BINARY else outputs.softmax(1)
        return np.asarray(outputs.cpu().numpy())

    def on_device(self, arrays: Mapping[str, NDArray[Any]]) -> dict[str, Tensor]:
        device = self.head.weight.device
        return {name: torch.from_numpy(array).to(device) for name, array in arrays.items()}
