"""Kubernetes quantities, such as `500m` and `4Gi`."""

import re
from decimal import Decimal

_FACTORS = {
    **{suffix: Decimal(1000) ** power for power, suffix in enumerate("num", -3)},
    **{suffix: Decimal(1000) ** power for power, suffix in enumerate("kMGTPE", 1)},
    **{f"{suffix}i": Decimal(1024) ** power for power, suffix in enumerate("KMGTPE", 1)},
    "": Decimal(1),
}
_QUANTITY = re.compile(r"\+?((?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d{1,2})?)([A-Za-z]*)", re.ASCII)


def parse_quantity(quantity: object) -> Decimal:
    match = _QUANTITY.fullmatch(str(quantity))
    if match is None or match[2] not in _FACTORS:
        raise ValueError(f"{quantity!r} is not a quantity such as 2, 500m or 4Gi")
    return Decimal(match[1]) * _FACTORS[match[2]]
