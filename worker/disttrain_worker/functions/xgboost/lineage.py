"""What a function's Booster was trained on, which the finished Booster would not tell.

We look at each Booster and matrix as they first meet, and write what we find into an attribute,
which follows the Booster through copies, slices and checkpoints.
"""

import logging
import weakref
from collections.abc import Callable
from contextlib import ExitStack
from functools import wraps
from typing import Any

import numpy as np
import xgboost
from xgboost import Booster, DMatrix

from disttrain.errors import SpecError
from disttrain.job.metric_names import Problem
from disttrain.record import Record
from disttrain_worker.boosting.model_files import ATTRIBUTE, unsign
from disttrain_worker.features.labels import Target
from disttrain_worker.features.signature import Signature
from disttrain_worker.functions.call_check import CallCheck
from disttrain_worker.functions.xgboost import continuing, rank_local
from disttrain_worker.functions.xgboost.continuing import MatrixSource

log = logging.getLogger(__name__)

LINEAGE = "disttrain_lineage"
_BASE_MARGIN = (
    "it was trained with a base_margin, which scoring lacks; make the offset a feature or a weight"
    " (data.weight), or save the model yourself and return None"
)


class Lineage(Record):
    signature: Signature | None = None  # None if the matrix was the user's own
    source: str | None = None  # the digest of the last matrix's signature and bins
    inherited_rounds: int | None = None  # those that it had when it met that matrix
    objection: str | None = None  # why the model must not be published

    def attach(self, booster: Booster) -> None:
        booster.set_attr(**{LINEAGE: self.to_json()})


def lineage_of(booster: Booster) -> Lineage:
    if text := booster.attr(LINEAGE):
        return Lineage.model_validate_json(text)
    published = booster.attr(ATTRIBUTE)
    return Lineage(signature=Signature.parse(published) if published else None)


class Observer:
    """Sees all training, that of the scikit-learn classes too, until `running` is closed."""

    def __init__(self, running: ExitStack, calls: CallCheck, *, whole_queries: bool) -> None:
        self._calls = calls
        self.sources = weakref.WeakKeyDictionary[DMatrix, MatrixSource]()
        self._whole_queries = whole_queries
        self._last_matrix = weakref.WeakKeyDictionary[Booster, weakref.ref[Any]]()
        for name in ("update", "boost"):
            running.callback(setattr, Booster, name, method := getattr(Booster, name))
            setattr(Booster, name, self._observed(method))

    def _observed(self, method: Callable[..., None]) -> Callable[..., None]:
        @wraps(method)
        def train(booster: Booster, dtrain: Any, *args: Any, **options: Any) -> None:
            if xgboost.collective.is_distributed():
                self._calls.count_call()
            last = self._last_matrix.get(booster)
            is_new = isinstance(dtrain, DMatrix) and (not last or last() is not dtrain)
            if is_new:
                self._meet(booster, dtrain)
                self._last_matrix[booster] = weakref.ref(dtrain)
            method(booster, dtrain, *args, **options)
            if is_new and xgboost.collective.is_distributed():  # now it has learnt the names
                _add_objection(booster, rank_local.other_columns(booster))
            elif not is_new and dtrain.get_base_margin().any():
                _add_objection(booster, _BASE_MARGIN)

        return train

    def _meet(self, booster: Booster, matrix: DMatrix) -> None:
        earlier = lineage_of(booster) if booster.num_boosted_rounds() else None
        source = self.sources.get(matrix)
        objection = _objection(booster, matrix, earlier, source)
        if not objection and xgboost.collective.get_world_size() > 1:
            objection = rank_local.rank_local_part(booster, matrix, self._whole_queries)
        if objection and not xgboost.collective.get_rank():
            log.warning("This Booster cannot be published: %s", objection)
        # With the user's own matrix, XGBoost recodes categories by the names in a published model.
        signature = earlier.signature if earlier else None
        if source:
            signature = _signature(booster, matrix, earlier, source)
            unsign(booster)
        if signature and signature.target.threshold is not None:
            signature = signature.without_threshold()
        objection = earlier.objection if earlier and earlier.objection else objection
        digest = source.digest if source else None
        is_resumed = earlier and earlier.source == digest
        inherited = (
            earlier.inherited_rounds if earlier and is_resumed else booster.num_boosted_rounds()
        )
        Lineage(
            signature=signature, source=digest, inherited_rounds=inherited, objection=objection
        ).attach(booster)
        # Scoring needs the matrix's marker of missing values. It must also stop taking the Booster
        # for an estimator's, whose recorded best round is no longer the best.
        missing = None if np.isnan(matrix.missing) else str(matrix.missing)
        booster.set_attr(missing=missing, scikit_learn=None)


def _add_objection(booster: Booster, objection: str | None) -> None:
    if objection and not (lineage := lineage_of(booster)).objection:
        lineage.model_copy(update={"objection": objection}).attach(booster)


def _objection(
    booster: Booster, matrix: DMatrix, earlier: Lineage | None, source: MatrixSource | None
) -> str | None:
    """Why we would score the model wrongly once it has trained on this matrix, if we would."""
    if rank_local.on_any_rank(matrix.get_base_margin().any()):
        return _BASE_MARGIN
    marker = float((booster.attr("missing") or "nan").replace("None", "nan"))
    if earlier and not np.isnan(marker) and marker != matrix.missing:
        return f"its earlier trees take {marker:g} for missing; give the matrix that `missing`"
    if earlier and earlier.signature and not source:
        for feature in earlier.signature.features:
            named = feature.kind == "category" and booster.attr(ATTRIBUTE)
            if not named and (feature.kind == "instant" or feature != continuing.raw(feature)):
                return (
                    f"its earlier trees know {feature.column!r} as to_dmatrix() encoded it; go"
                    " on with to_dmatrix(like=earlier_booster), not a DMatrix of your own"
                )
    return None


def _signature(
    booster: Booster, matrix: DMatrix, earlier: Lineage | None, source: MatrixSource
) -> Signature:
    """What the model takes and predicts once it has trained on this matrix of `to_dmatrix`."""
    signature = source.signature
    if earlier and earlier.source != source.digest:
        signature = continuing.carried_over(earlier.signature, signature)
        continuing.check_encoding(signature, source)
        if not source.made_to_continue:
            continuing.check_bins(booster, matrix, source)
    elif earlier and earlier.signature:
        signature = earlier.signature
    label = matrix.get_label()
    # Smoothed labels still stand for their classes.
    label = np.rint(label) if signature.target.classes else label
    if rank_local.on_any_rank(not np.array_equal(label, source.label)):
        if signature.target.origin is not None:
            raise SpecError(
                f"to_dmatrix() gives the label {signature.target.column!r} less"
                f" {signature.target.origin:,.10g}, so set_label cannot tell what the model"
                " predicts; put the new label in the table, and name it in data.label"
            )
        # The model answers in the function's own terms, which no column and no class names.
        return signature.model_copy(update={"target": Target(problem=Problem.REGRESSION)})
    return signature
