"""Keeps a few cases of a test in `make test`, and leaves the others to `make slow-tests`."""

import pytest


def slow_cases(*cases):
    """For `parametrize`. A case of several arguments is a tuple."""
    arguments = (case if isinstance(case, tuple) else (case,) for case in cases)
    return [pytest.param(*each, marks=pytest.mark.slow) for each in arguments]
