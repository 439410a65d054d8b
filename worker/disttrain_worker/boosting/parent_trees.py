"""Adds trees to an earlier model.

Its trees would misread rows that are binned anew, so they score the exact values once. The new
trees start from those margins, in a Booster of their own, and the two are joined at the end.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import xgboost
from numpy.typing import NDArray

from disttrain.errors import SpecError
from disttrain.job import JobSpec
from disttrain.job.metric_names import Problem
from disttrain.job.xgboost_params import (
    CHOICES,
    INTEGERS,
    NUMBERS,
    OBJECTIVES,
    STRUCTURED,
    check_fit,
    checked_params,
)
from disttrain_worker.boosting.documents import forest_of, output_count
from disttrain_worker.boosting.ensembles import DART_PARAMS
from disttrain_worker.boosting.joining import scale_leaves
from disttrain_worker.boosting.origin import remove_origin
from disttrain_worker.boosting.recipe import Recipe, make_recipe
from disttrain_worker.features.draws import other_seed
from disttrain_worker.features.encoding import encode_batches, first_slots
from disttrain_worker.features.signature import Signature
from disttrain_worker.sources import Shard
from disttrain_worker.training.parent import Parent

Node = dict[str, Any]  # of XGBoost's JSON

# Dart cannot stop early, so a job has to ask for it.
_INHERITED = {*NUMBERS, *INTEGERS, *CHOICES, *STRUCTURED} - {
    *("base_score", "num_class", "seed", "device", "nthread", "verbosity", "booster"),
    *DART_PARAMS,
}
# A function's manifest records no parameters, but these can be read from its model file.
_OF_THE_LOSS = ("huber_slope", "quantile_alpha", "scale_pos_weight", "tweedie_variance_power")
_SAME_OBJECTIVE = {"multi:softmax": "multi:softprob"}


class ParentTrees:
    """The earlier model's trees and parameters. All ranks make it together."""

    def __init__(self, parent: Parent, signature: Signature, spec: JobSpec) -> None:
        """`signature` is that of the continued model."""
        assert parent.signature and spec.data and spec.xgboost
        own = checked_params(spec.xgboost.params)
        self._parent, self._signature, self._spec, self._own = parent, signature, spec, own
        self._features = parent.signature.in_zone(spec.data.time_zone).features
        self._booster = xgboost.Booster(model_file=bytearray(parent.content))
        if signature.target.origin is not None:
            remove_origin(self._booster)
        self._config: Node = json.loads(self._booster.save_config())["learner"]
        self._objective = _SAME_OBJECTIVE.get(name := self._config["objective"]["name"], name)
        self._check_kind()
        if _SAME_OBJECTIVE.get(wanted := own.get("objective", name), wanted) != self._objective:
            raise parent.refusal(f"its objective is {name}, not {wanted}")

    def params(self, member: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """Those of the parent, or of that member of its blend, with the job's laid over them."""
        recorded = {
            **(self._parent.manifest.get("params") or self._loss_params()),
            **(member or {}),
        }
        params = {name: value for name, value in recorded.items() if name in _INHERITED}
        params |= {**self._own, "objective": self._objective}
        try:
            check_fit(params, self._spec.replicas, grouped=bool(self._signature.target.group))
        except ValueError as error:
            raise SpecError(f"{error} (as for the model in {self._parent.location})") from None
        return params

    def members(self, task: Recipe, ours: list[Recipe]) -> list[Recipe]:
        """The recipes of the new trees: `ours`, if neither the parent nor the job tells any.

        `task` is the recipe of `params`.
        """
        manifest, signature, own = self._parent.manifest, self._signature, self._own
        assert self._spec.xgboost
        members = ours
        if "params" in manifest or not self._spec.xgboost.leaves_trees_to_us:
            can_blend = own.get("num_parallel_tree", 1) == 1 and own.get("booster") != "dart"
            members = [
                make_recipe(self.params(each), signature.target, signature.features, task.seed)
                for each in manifest.get("blend", [{}])[: None if can_blend else 1]
            ]
        # Other seeds than the parent's, or each day's first tree would get the same columns.
        first = self._booster.num_boosted_rounds() * len(members)
        scores = json.loads(self._config["learner_model_param"]["base_score"])
        common = {"base_score": scores[0] if len(scores) == 1 else json.dumps(scores)}
        common |= {"device": task.params["device"]} if "device" in task.params else {}
        return [
            replace(
                member, params=member.params | common, seed=other_seed(task.seed, first + place)
            )
            for place, member in enumerate(members)
        ]

    def give_margins(
        self, matrices: Mapping[str, xgboost.DMatrix], shards: Mapping[str, Shard]
    ) -> None:
        """Make the parent's margins for each shard the base margins of its matrix."""
        for name, matrix in matrices.items():
            matrix.set_base_margin(self._margins(shards[name], matrix.num_row()))

    def _margins(self, shard: Shard, padded_rows: int) -> NDArray[np.float32]:
        margins, row = np.zeros((padded_rows, self._outputs), np.float32), 0
        for block in encode_batches(self._features, shard):
            found = self._booster.inplace_predict(
                block, predict_type="margin", validate_features=False
            )
            margins[row : row + len(found)] = np.reshape(found, (-1, self._outputs))
            row += len(found)
        return margins

    def followed_by(self, booster: xgboost.Booster) -> xgboost.Booster:
        """One model with the parent's trees, and then those that `booster` has grown from them."""
        parent, document = (json.loads(each.save_raw("json")) for each in (self._booster, booster))
        old, new = (each["learner"]["gradient_booster"] for each in (parent, document))
        first, then = forest_of(parent), forest_of(document)
        added = self._added_codes()
        for tree in first["trees"]:
            _send_as_missing(tree, added)
        for tree, weight in zip(first["trees"], old.get("weight_drop", ()), strict=False):
            scale_leaves(tree, weight)
        count, trees = len(first["trees"]), first["trees"] + then["trees"]
        if "weight_drop" in new:
            new["weight_drop"] = [1.0] * count + new["weight_drop"]
        then["gbtree_model_param"]["num_trees"] = str(len(trees))
        then |= {
            "trees": [tree | {"id": place} for place, tree in enumerate(trees)],
            "tree_info": first["tree_info"] + then["tree_info"],
            "iteration_indptr": first["iteration_indptr"]
            + [count + end for end in then["iteration_indptr"][1:]],
        }
        return xgboost.Booster(model_file=bytearray(json.dumps(document).encode()))

    @property
    def _outputs(self) -> int:
        return output_count(self._config)

    def _check_kind(self) -> None:
        """A function may have trained what the built-in task cannot."""
        target, settings = self._signature.target, self._config["learner_train_param"]
        is_multiclass = target.problem is Problem.MULTICLASS
        outputs = len((target.classes if is_multiclass else target.quantiles) or [0])
        if OBJECTIVES.get(self._objective) is not target.problem or outputs != self._outputs:
            problem = f"it has {self._objective} for the {target.in_words()}"
        elif settings["booster"] == "gblinear":
            problem = "it has no trees"
        else:
            return
        raise self._parent.refusal(f"{problem}, so only a function can")

    def _loss_params(self) -> dict[str, float]:
        groups = (group for group in self._config["objective"].values() if isinstance(group, dict))
        return {
            name: float(np.ravel(json.loads(value))[0])
            for group in groups
            for name, value in group.items()
            if name in _OF_THE_LOSS
        }

    def _added_codes(self) -> dict[int, range]:
        """The codes of the new categories, by the index of their feature."""
        slots = first_slots(self._features)
        return {
            slot: range(len(old.categories or []), len(new.categories or []))
            for slot, old, new in zip(slots, self._features, self._signature.features, strict=True)
        }


def raise_margins(matrices: Mapping[str, xgboost.DMatrix], amounts: NDArray[np.float32]) -> None:
    """For matrices with base margins, on which a higher `base_score` has no effect."""
    for matrix in matrices.values():
        matrix.set_base_margin(matrix.get_base_margin().reshape(-1, len(amounts)) + amounts)


def _send_as_missing(tree: Node, added: Mapping[int, Sequence[int]]) -> None:
    """New categories must go where they went as unseen ones: the way of a missing value.

    A split sends its listed categories to the right, and all others to the left.
    """
    listed, codes, segments = tree["categories"], list[int](), []
    splits = (tree[f"categories_{part}"] for part in ("nodes", "segments", "sizes"))
    for node, start, size in zip(*splits, strict=True):
        segments.append(len(codes))
        codes += listed[start : start + size]
        if not tree["default_left"][node]:
            codes += added.get(tree["split_indices"][node], ())
    sizes = np.diff([*segments, len(codes)]).tolist()
    tree |= {"categories": codes, "categories_segments": segments, "categories_sizes": sizes}
