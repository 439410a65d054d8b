"""Kubernetes quantities, such as `500m` and `4Gi`."""

import re
from decimal import Decimal

_FACTORS = {
    **{suffix: Decimal(1000) ** power for power, suffix in enumerate("num", -3)},
    **{suffix: Decimal(1000) ** power for power, suffix in enumerate("kMGTPE", 1)},
    **{f"{suffix}i": Decimal(1024) ** power for power, suffix in enumerate("KMGTPE", 1)},
    "": Decimal(1),
}
QUANTITY_PATTERN = r"^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$"


def parse_quantity(quantity: object) -> Decimal:
    match = re.fullmatch(QUANTITY_PATTERN, str(quantity))
    suffix = (match and match[3]) or ""
    if match is None or len(suffix.lstrip("eE+-")) > 2:  # or an exponent that could overflow
        raise ValueError(f"{quantity!r} is not a quantity such as 2, 0.5, 500m or 4Gi")
    return Decimal(match[1]) * _FACTORS[suffix] if suffix in _FACTORS else Decimal(match[0])
