"""The `job` of an XGBoost function: its matrices, its checkpoints and its Booster."""

import hashlib
import weakref
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any

import xgboost

from disttrain.errors import SpecError
from disttrain.job.xgboost_params import OBJECTIVES
from disttrain_worker.boosting import collective
from disttrain_worker.boosting.devices import device_params
from disttrain_worker.boosting.matrices import Binning, checkpoint_marks
from disttrain_worker.boosting.model_files import (
    ATTRIBUTE,
    FILES,
    feature_names,
    stored_categories,
    unsign,
)
from disttrain_worker.boosting.origin import check_origin
from disttrain_worker.boosting.recipe import DEFAULT_MAX_BIN
from disttrain_worker.boosting.weighting import Weighting
from disttrain_worker.features.signature import Signature
from disttrain_worker.functions import saved_values
from disttrain_worker.functions.context import Call, JobContext, state_dicts
from disttrain_worker.functions.xgboost import continuing
from disttrain_worker.functions.xgboost.lineage import LINEAGE, Lineage, Observer, lineage_of
from disttrain_worker.functions.xgboost.returned import export_returned
from disttrain_worker.runtime.checkpoints import State
from disttrain_worker.runtime.context import Runtime
from disttrain_worker.sources import Shard
from disttrain_worker.training.learner import Export
from disttrain_worker.training.parent import Parent
from disttrain_worker.training.tables import labels_of


@dataclass(frozen=True)
class _Encoding:
    """How `to_dmatrix` encodes and bins the training rows, and so the validation rows too."""

    signature: Signature
    binning: Binning
    made_to_continue: bool

    @cached_property
    def digest(self) -> str:
        offsets, cuts = self.binning.reference.get_quantile_cut()
        described = self.signature.to_json().encode() + offsets.tobytes() + cuts.tobytes()
        return hashlib.sha256(described).hexdigest()


class XGBoostContext(JobContext):
    _MODEL_FILES = FILES

    @classmethod
    def _start(cls, runtime: Runtime) -> None:
        collective.join(runtime)

    def __init__(self, runtime: Runtime, call: Call) -> None:
        super().__init__(runtime, call)
        if runtime.gpus:
            self.params = device_params(runtime.gpus, self.params.get("device")) | self.params
        self.device = self.params.get("device", "cpu")
        self._encoding: _Encoding | None = None
        self._without_lineage: list[xgboost.Booster] = []  # from a checkpoint of 0.1.0
        self._matrices: defaultdict[str, weakref.WeakSet[Any]] = defaultdict(weakref.WeakSet)
        if self._parent:
            self.parent = _booster_of(self._parent)
        data = runtime.spec.data  # without it, the function shares out the rows itself
        self._observer = Observer(
            self._running, self._call_check, whole_queries=not data or data.group is not None
        )

    def _packer(self, values: Mapping[str, Any]) -> Callable[[], State] | None:
        def pack() -> State:
            state, boosters = saved_values.pack(state_dicts(values), _is_booster)
            for number, booster in enumerate(boosters):
                lineage_of(booster).attach(booster)
                state[f"{number}.ubj"] = bytes(booster.save_raw("ubj"))
            return state

        return pack

    def _restore(self, state: State, holders: Mapping[str, Any]) -> dict[str, Any]:
        boosters = {
            name.removesuffix(".ubj"): xgboost.Booster(model_file=bytearray(content))
            for name, content in state.items()
            if name.endswith(".ubj")
        }
        if "state" in state:  # as 0.1.0 wrote it: JSON values, and Boosters under their own names
            values = state["state"] | boosters
        else:
            values = saved_values.unpack(state, [boosters[str(n)] for n in range(len(boosters))])
        self._without_lineage += [
            each for each in boosters.values() if not (each.attr(LINEAGE) or each.attr(ATTRIBUTE))
        ]
        self._infer_lineages()
        return self._filled(holders, values)

    def _export(self, returned: Any) -> Export:
        train = self._tables.shards["train"] if self._tables and self._encoding else None
        return export_returned(returned, train, self._runtime.gang)

    @cached_property
    def _fingerprint(self) -> str:
        return " ".join([super()._fingerprint, *checkpoint_marks(self._max_bin)])

    @property
    def _max_bin(self) -> int:
        return int(self.params.get("max_bin", DEFAULT_MAX_BIN))

    def _matrix(self, name: str, lazy: Shard, like: xgboost.Booster | None) -> xgboost.DMatrix:
        self._call_check(f"job.dataset({name!r}).to_dmatrix")
        shard, like = lazy.materialize(), self.parent if like is None else like
        encoding = self._encoding
        if name == "train" or not encoding or (like is not None and not encoding.made_to_continue):
            train = shard if name == "train" else self.dataset()._shard.materialize()
            encoding = self._encoding = self._survey(train, like)
            self._infer_lineages()
        signature, binning = encoding.signature, encoding.binning
        in_memory = binning.fits_in_memory(shard.num_rows, self._runtime.gang)
        matrix = binning.matrix(shard, in_memory=in_memory)
        matrix.feature_names = feature_names(signature.features)
        check_origin(self.params, signature.target)
        labels = labels_of(shard, signature.target)
        labels = replace(labels, label=signature.target.learnt(labels.label))
        Weighting.as_given(shard, labels).attach(matrix)
        sources = self._observer.sources
        sources[matrix] = continuing.MatrixSource(
            signature, lazy, matrix.get_label().copy(), encoding.digest, encoding.made_to_continue
        )
        # `xgboost.train` wants its `evals` binned like its training matrix, which ours are.
        if name == "train":
            self._matrices[name].clear()
        self._matrices[name].add(matrix)
        others = [*self._matrices["validation"], *self._matrices["test"]]
        for trained_on, held_out in product(self._matrices["train"], others):
            if sources[held_out].signature == sources[trained_on].signature:
                held_out.ref = weakref.ref(trained_on)
        return matrix

    def _survey(self, train: Shard, like: xgboost.Booster | None) -> _Encoding:
        """Agree with the other ranks on an encoding: the table's own, or that of `like`."""
        if not isinstance(like, xgboost.Booster | None):
            raise SpecError(f"to_dmatrix(like=) takes a Booster, not a {type(like).__name__}")
        assert self._tables
        problem = OBJECTIVES.get(self.params.get("objective", ""))
        if like is None:
            signature = self._tables.survey(train, problem)
            return _Encoding(signature, self._bins(signature, train, None), made_to_continue=False)
        earlier = lineage_of(like)
        signature = continuing.signature_like(earlier.signature, self._tables, train, problem)
        if earlier.source:  # a resumed job goes on with the bins that it began with
            inherited = like[: earlier.inherited_rounds] if earlier.inherited_rounds else None
            begun = _Encoding(
                signature, self._bins(signature, train, inherited), made_to_continue=True
            )
            if begun.digest == earlier.source:
                return begun
        return _Encoding(signature, self._bins(signature, train, like), made_to_continue=True)

    def _bins(self, signature: Signature, train: Shard, earlier: xgboost.Booster | None) -> Binning:
        features, gang, memory = signature.features, self._runtime.gang, self._runtime.memory
        return Binning.survey(features, train, self._max_bin, gang, memory, earlier=earlier)

    def _infer_lineages(self) -> None:
        """Gives a lineage to the Boosters from a checkpoint of 0.1.0, which recorded none.

        The checkpoint is of this very table, so a Booster with our names has our encoding. That
        does not hold if the encoding rescales, which 0.1.0 never did.
        """
        if not (encoding := self._encoding) or encoding.signature.rescaled:
            return
        for booster in self._without_lineage:
            named_alike = booster.feature_names == feature_names(encoding.signature.features)
            of_a_frame = any(column["values"] for column in stored_categories(booster))
            if named_alike and not of_a_frame and not booster.attr(LINEAGE):
                Lineage(signature=encoding.signature, source=encoding.digest).attach(booster)


def _booster_of(parent: Parent) -> xgboost.Booster:
    """As training sees it, so that it can score a matrix of `to_dmatrix` too."""
    try:
        booster = xgboost.Booster(model_file=bytearray(parent.content))
    except xgboost.core.XGBoostError:
        raise parent.refusal("it is not an XGBoost model in UBJSON or JSON") from None
    if booster.attr(ATTRIBUTE):
        lineage_of(booster).attach(booster)
        unsign(booster)
    return booster


def _is_booster(value: Any) -> bool:
    return isinstance(value, xgboost.Booster)
