"""Numbers and times as people read them."""

from collections.abc import Sequence
from datetime import datetime


def measure(value: float) -> str:
    """A metric: four digits, but never an exponent for what is merely large."""
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e15 else f"{value:#.4g}".rstrip(".")


def moment(time: datetime) -> str:
    return time.strftime("%Y-%m-%d %H:%M %Z")


def share(part: float, whole: float = 1) -> str:
    return f"{part / (whole or 1):.1%}"


def brief(count: float) -> str:
    return _scaled(count, 1000, ("", "k", "M", "B"))


def size(count: float) -> str:
    return _scaled(count, 1024, (" B", " KiB", " MiB", " GiB", " TiB"))


def _scaled(value: float, base: int, units: Sequence[str]) -> str:
    for unit in units[:-1]:
        if value < 999.5:
            return f"{value:.3g}{unit}"
        value /= base
    return f"{value:.3g}{units[-1]}"
