"""Has a job that leaves its trees to us find their length in a fifth of the rounds.

That takes seconds even on a tiny table. Pass `env=HASTE` unless the test is about their quality.
"""

import os
from dataclasses import replace

from disttrain_worker.boosting import search_defaults
from disttrain_worker.boosting.defaults import Defaults, default_trees
from disttrain_worker.learners import xgboost
from tests.support.ranks import preload

HASTE = {"DEFAULT_TREES_IN_HASTE": "true"}
_FACTOR, _MOST_ROUNDS = 5, 100


def _hasty_trees(*arguments):
    usual = default_trees(*arguments)
    if not HASTE.items() <= os.environ.items():
        return usual
    members = [
        replace(member, params=member.params | {"eta": member.params["eta"] * _FACTOR})
        for member in usual.members
    ]
    return Defaults(members, _MOST_ROUNDS, usual.patience // _FACTOR)


xgboost.default_trees = search_defaults.default_trees = _hasty_trees
preload(__name__)
