"""A laptop may lack what some tests need. CI may not, or it would pass without running them."""

import os

import pytest


def skip_outside_ci(reason):
    if os.environ.get("CI") == "true":
        pytest.fail(f"{reason} (a skip, were this not CI)", pytrace=False)
    pytest.skip(reason)
