"""Checks XGBoost parameters without importing XGBoost, which only warns of a misspelt one."""

from collections.abc import Mapping
from typing import Any


def check_params(params: Mapping[str, Any]) -> None:
    """Raise a ValueError that names the first parameter that cannot work."""
