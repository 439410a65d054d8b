"""The `xgboost.function` task: the user's code, inside the ready collective."""

import hashlib
import json
import weakref
from collections import defaultdict
from typing import Any

import numpy as np
import xgboost

from disttrain.errors import DataError, SpecError
from disttrain.job.xgboost_params import OBJECTIVES
from disttrain_worker.boosting.collective import joined
from disttrain_worker.boosting.devices import device_params
from disttrain_worker.boosting.matrices import Binning
from disttrain_worker.boosting.model_files import (
    FILES,
    booster_of,
    feature_names,
    stored_categories,
)
from disttrain_worker.boosting.task import publish_model
from disttrain_worker.boosting.weighting import Weighting
from disttrain_worker.features.examples import truth_of
from disttrain_worker.features.part import Part
from disttrain_worker.features.signature import Signature
from disttrain_worker.functions.dataset import UserDataset
from disttrain_worker.functions.job import UserJob
from disttrain_worker.gang.peers import Peers
from disttrain_worker.session import Session


class BoostingDataset(UserDataset):
    def __init__(self, name: str, part: Part, job: "BoostingJob") -> None:
        super().__init__(name, part)
        self._job = job

    def to_dmatrix(self) -> xgboost.DMatrix:
        """Features, labels, weights and queries, binned alike on all ranks. Call it on every rank.

        The training set's columns and bins apply to the validation set too.
        """
        self._job._roll_call(f"job.dataset({self.name!r}).to_dmatrix")
        return self._job._matrix(self.name, self._part.materialize())


class BoostingJob(UserJob):
    def __init__(self, session: Session) -> None:
        task = session.spec.xgboost
        assert task and task.function
        super().__init__(session, task.function, dict(task.params))
        if session.gpus:
            self.params = device_params(session.gpus, task.params.get("device")) | self.params
        self.rounds = task.rounds
        self._prepared: tuple[Signature, Binning] | None = None
        self._signatures: list[Signature] = []  # of each choice of columns
        self._matrices: defaultdict[str, weakref.WeakSet[Any]] = defaultdict(weakref.WeakSet)

    def dataset(self, name: str = "train") -> BoostingDataset:
        return BoostingDataset(name, self._part(name), self)

    def save_checkpoint(self, **state: Any) -> None:
        """Keep rank 0's Boosters and JSON values for `load_checkpoint`, should the job restart."""
        if self.rank:
            return
        boosters = {n: value for n, value in state.items() if isinstance(value, xgboost.Booster)}
        rest = json.dumps({n: v for n, v in state.items() if n not in boosters}, default=_plain)
        self._session.save_checkpoint(
            self._fingerprint,
            lambda: (
                {"state.json": rest.encode()}
                | {
                    f"{name}.ubj": bytes(booster.save_raw("ubj"))
                    for name, booster in boosters.items()
                }
            ),
        )

    def load_checkpoint(self) -> dict[str, Any]:
        """What was last saved; empty at the first start. Call it on every rank."""
        self._roll_call("job.load_checkpoint")
        files = self._session.load_checkpoint(self._fingerprint) or {}
        state: dict[str, Any] = json.loads(files.pop("state.json", b"{}"))
        for name, model in files.items():
            state[name.removesuffix(".ubj")] = xgboost.Booster(model_file=bytearray(model))
        return state

    def _matrix(self, name: str, part: Part) -> xgboost.DMatrix:
        if name == "train" or self._prepared is None:
            self._prepared = self._prepare(part if name == "train" else self._part("train"))
            self._signatures.append(self._prepared[0])
        signature, binning = self._prepared
        in_memory = binning.fits_in_memory(part.num_rows, self._session.gang)
        matrix = binning.matrix(part, in_memory=in_memory)
        matrix.feature_names = feature_names(signature.features)
        truth = truth_of(part, signature.target)
        Weighting.as_given(part, truth).attach(matrix)
        # `xgboost.train` wants its `evals` binned like its training matrix, which ours are.
        if name == "train":
            self._matrices[name].clear()
        self._matrices[name].add(matrix)
        for train in self._matrices["train"]:
            for held in self._matrices["validation"]:
                held.ref = weakref.ref(train)
        return matrix

    def _signature_of(self, booster: xgboost.Booster) -> Signature | None:
        """None if it was trained on a matrix of the user's own."""
        if any(column["values"] for column in stored_categories(booster)):
            return None
        fitting = [
            s for s in self._signatures if feature_names(s.features) == booster.feature_names
        ]
        return fitting[-1] if fitting else None

    def _prepare(self, train: Part) -> tuple[Signature, Binning]:
        assert self._examples
        train = train.materialize()
        signature = self._examples.survey(train, OBJECTIVES.get(self.params.get("objective", "")))
        bins, session = self.params.get("max_bin", 256), self._session
        return signature, Binning.survey(
            signature.features, train, bins, session.gang, session.memory
        )


def _plain(value: Any) -> Any:
    if not isinstance(value, np.generic | np.ndarray):
        raise SpecError(f"job.save_checkpoint takes Boosters and JSON values, not {type(value)}")
    return value.tolist()


def run(session: Session) -> None:
    session.reserve(FILES)
    job = BoostingJob(session)
    with joined(session):
        booster = job._run()
    if hasattr(booster, "get_booster"):
        booster = booster_of(booster)
    _check_alike(booster, session.gang)
    if not session.is_master:
        return
    if booster is None:
        session.publish_nothing(job._details())
    elif isinstance(booster, xgboost.Booster):
        publish_model(session, booster, job._signature_of(booster), job._details())
    else:
        raise SpecError(f"the function returned a {type(booster).__name__}, not a Booster")


def _check_alike(booster: object, peers: Peers) -> None:
    """XGBoost trains without a word on columns or categories that differ between ranks."""
    digest = None
    if isinstance(booster, xgboost.Booster) and peers.world_size > 1:
        columns = json.dumps([booster.feature_names, stored_categories(booster)])
        digest = hashlib.sha256(columns.encode()).hexdigest()
    digests = peers.allgather(digest)
    if digests[0] and (odd := [r for r, d in enumerate(digests) if d not in (None, digests[0])]):
        raise DataError(
            f"ranks 0 and {odd[0]} trained on different columns or categories, which ruins the"
            " model; use to_dmatrix(), or give every rank the same list of categories"
        )
