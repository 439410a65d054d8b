"""The one argument of a user's function. Each framework adds its datasets and checkpoints."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from disttrain.errors import SpecError
from disttrain.reports import Progress
from disttrain_worker.features.examples import Examples, open_examples
from disttrain_worker.features.part import Part
from disttrain_worker.functions.loading import load_function
from disttrain_worker.functions.reported import Reported
from disttrain_worker.metrics import Evaluator, Truth
from disttrain_worker.session import Session


class UserJob:
    def __init__(self, session: Session, function: str, params: dict[str, Any]) -> None:
        self.rank = session.env.rank
        self.world_size = session.env.world_size
        self.attempt = session.env.attempt
        self.seed = session.spec.seed
        self.params = params
        self._session = session
        self._function = load_function(function)
        self._examples: Examples | None = None
        self._reported = Reported()
        if data := session.spec.data:
            listings = session.list_inputs(train=data.train, validation=data.validation)
            self._examples = open_examples(data, listings, session.gang, self.seed, lazy=True)
            session.own_rows = self._examples.own_rows

    def report(self, *, step: int | None = None, total: int | None = None, **metrics: Any) -> None:
        """Show rank 0's figures in the job's status; the last ones go into the manifest."""
        self._reported.add(step, {name: float(value) for name, value in metrics.items()})
        self._session.watchdog.report(
            Progress(stage="training", step=step, total=total, metrics=self._reported.latest)
        )

    def evaluate(self, labels: ArrayLike, scores: ArrayLike, *metrics: str) -> dict[str, float]:
        """Metrics such as `auc` over all ranks' rows together. Call it on every rank."""
        truth = Truth(np.asarray(labels, np.float32))
        return Evaluator(self._session.gang)(metrics, truth, np.asarray(scores, np.float32))

    @property
    def checkpoint_due(self) -> bool:
        """Whether enough time has passed for a checkpoint to be worth its cost, on rank 0."""
        return self._session.checkpoint_due

    @cached_property
    def _fingerprint(self) -> str:
        return self._session.fingerprint(self._function.digest)

    def _part(self, name: str) -> Part:
        if self._examples is None or name not in self._examples.parts:
            raise SpecError(
                f"the function asks for the dataset {name!r}, which `data` does not give"
            )
        return self._examples.parts[name]

    def _run(self) -> Any:
        self._session.watchdog.report(Progress(stage="training"))
        return self._function.call(self)

    def _details(self) -> dict[str, Any]:
        rows = self._examples.rows if self._examples else {}
        return {"rows": rows} | self._reported.details()
