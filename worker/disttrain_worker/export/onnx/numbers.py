"""Numbers with all their digits, and their rescaling, as in features/exact.py and rescaling.py."""

import math
import re
from dataclasses import dataclass
from typing import Self

import numpy as np

from disttrain_worker.export.onnx.graph import Tensor, bisect
from disttrain_worker.export.onnx.inputs import WHOLE_IN_FLOAT64
from disttrain_worker.features.exact import difference, from_plain
from disttrain_worker.features.rescaling import Rescaling
from disttrain_worker.features.values import FLOAT32_MAX
from disttrain_worker.sources.text.numbers import MISSING, NOT_A_VALUE

GAP = "|".join(map(re.escape, [*MISSING, *NOT_A_VALUE]))
_NUMBER = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"
_DIGITS_IN_FLOAT64 = 15


@dataclass(frozen=True)
class ExactTensor:
    """The nearest float64 and, for whole numbers that are too long for it, what it leaves over."""

    nearest: Tensor
    rest: Tensor | None = None

    @classmethod
    def parse(cls, text: Tensor, column: str, largest: float) -> Self:
        """Numbers up to about `largest` keep every digit."""
        is_number = text.matches(_NUMBER)
        nearest = text.replace(~is_number, "0").cast(np.float64).replace(~is_number, np.nan)
        is_wrong = ~(is_number | text.matches(GAP))
        nearest = nearest.refusing(is_wrong, f"column {column!r} holds text that is no number")
        # The last digits of the text and of the float differ by the rest.
        digits = min(math.ceil(math.log10(8 * math.ulp(largest))), _DIGITS_IN_FLOAT64)
        size, modulus = nearest.op("Abs"), 10.0**digits
        rest = (_last_digits(text, digits) - size % modulus + 1.5 * modulus) % modulus - modulus / 2
        has_rest = (size >= WHOLE_IN_FLOAT64) & text.matches("[^eE]*")
        return cls(nearest, (rest * nearest.op("Sign")).replace(~has_rest, 0))

    def column(self, place: int) -> "ExactTensor":
        return ExactTensor(self.nearest.take([place], 1), self.rest and self.rest.take([place], 1))

    def rescaled(self, rescaling: Rescaling) -> Tensor:
        knots, graph = from_plain(rescaling.knots), self.nearest.graph
        bounded = self.nearest.clip(-FLOAT32_MAX, FLOAT32_MAX)

        def beyond(knot: Tensor) -> Tensor:
            apart = bounded - knot.look_up(knots.real, np.float64)
            rests = knot.look_up(-knots.imag, np.float64)
            return apart + (rests + self.rest if self.rest else rests)

        if len(knots) == 1:
            return beyond(graph.indices(0)).cast(np.float32)
        below = bisect(graph, len(knots) - 1, lambda knot: beyond(knot) >= 0)
        way = beyond(below) / below.look_up(difference(knots[1:], knots[:-1]), np.float64)
        return ((below + 1).cast(np.float64) + way).clip(0, len(knots) + 1).cast(np.float32)


def _last_digits(text: Tensor, count: int) -> Tensor:
    """The number that the last digits before any point make. ONNX cannot slice a text."""
    total = text.graph.constant(0, np.float64)
    for place in range(count):
        for bit in (1, 2, 4, 8):
            digits = "".join(str(digit) for digit in range(10) if digit & bit)
            has_bit = text.matches(rf"[-+]?\d*[{digits}]\d{{{place}}}(\.\d*)?")
            total += has_bit.cast(np.float64) * (bit * 10**place)
    return total
