"""Deadlines count from times in the status, so they outlive the operator that set them."""

from datetime import datetime, timedelta

_CENTURY = 100 * 365 * 86400  # users write huge numbers for "never", and dates overflow


def after(start: datetime | None, seconds: float | None) -> datetime | None:
    if start is None or seconds is None or seconds > _CENTURY:
        return None
    return start + timedelta(seconds=seconds)
