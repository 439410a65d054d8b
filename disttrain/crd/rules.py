"""The job's validators again in CEL, so that a bad job or a useless edit is refused at apply.

These rules stand in the CRD itself. What they cannot see is checked in `policy.py`.
"""

from collections.abc import Iterator
from itertools import combinations, product

from pydantic.alias_generators import to_camel

from disttrain.environment import POD_FIELDS
from disttrain.job import Data, JobSpec, TorchTask, XGBoostTask
from disttrain.job.data import NO_ROWS_LEFT, ONE_WAY_TO_SPLIT, Split
from disttrain.job.gate import (
    EMPTY_RANGE,
    NEEDS_NO_WORSE,
    NEEDS_THRESHOLD,
    NOTHING_TO_COMPARE,
    ONLY_FOR_TRAINING,
    QualityGate,
)
from disttrain.job.gnn import (
    LINKS_ONLY,
    NO_LINKS_LEFT,
    NODES_ONLY,
    USUAL_TEST,
    USUAL_VALIDATION,
    GnnTask,
)
from disttrain.job.graph import (
    GRAPH_READERS,
    ONE_GRAPH_SOURCE,
    PARTITIONED_ALREADY,
    Graph,
)
from disttrain.job.length import LENGTH_FIELDS, LengthField
from disttrain.job.metric_names import METRIC_KINDS
from disttrain.job.partition import ASSIGNED_OR_RANDOM, PYG_NEEDS_BY_DST, PartitionTask
from disttrain.job.spec import (
    BUILT_IN_ONLY,
    GATE_NEEDS_ROWS,
    MAX_NAME_LENGTH,
    TASKS,
    TOO_MANY_AT_LEAST,
    TRAINING_TASKS,
)
from disttrain.job.tasks import GRAPHS_ONLY, NOTHING_TO_PREDICT, QUANTILES_NOT_FOR_FUNCTION
from disttrain.job.threshold import ONE_THRESHOLD_RULE, ONLY_FOR_BUILT_IN, Threshold
from disttrain.job.torch_task import MODEL_ONLY
from disttrain.job.tracking import NOTHING_TO_REGISTER, ONLY_TRAINING_IS_TRACKED
from disttrain.job.tune import (
    FUNCTION_FOLDS_NEED_ROWS,
    FUNCTION_NEEDS_GOAL,
    FUNCTION_NEEDS_METRIC,
    FUNCTION_NEEDS_SPACE,
    GOAL_IS_FOR_FUNCTIONS,
    NOT_WITH_FROM,
    ONLY_TRAINING_IS_TUNED,
)
from disttrain.schema import inlined

ALWAYS_EDITABLE = ("replicas", "minReplicas", "runPolicy")
EDITABLE_WHILE_SUSPENDED = tuple(map(to_camel, POD_FIELDS))

_IS_FUNCTION = (
    "has(self.xgboost) && has(self.xgboost.__function__)"
    " || has(self.torch) && has(self.torch.__function__)"
)
_IS_LINK_TASK = "(has(self.task) && self.task == 'link')"


def _is_true(field: str) -> str:
    return f"(has({field}) && {field})"


def _edit_rules() -> Iterator[tuple[str, str]]:
    lengths = {length.section: length for length in LENGTH_FIELDS}
    for field in map(to_camel, JobSpec.model_fields):
        new, old = f"self.{field}", f"oldSelf.{field}"
        same = f"(has({new}) ? has({old}) && {new} == {old} : !has({old}))"
        if field in EDITABLE_WHILE_SUSPENDED:
            message = f"{field} can change only while runPolicy.suspend is true"
            yield message, f"oldSelf.runPolicy.suspend || {same}"
        elif length := lengths.get(field):
            message = (
                f"{field} cannot change, except that {length.name} can be raised while"
                " runPolicy.suspend is true"
            )
            yield message, f"{same} || oldSelf.runPolicy.suspend && {_only_longer(length)}"
        elif field not in ALWAYS_EDITABLE:
            yield f"{field} cannot change; create a new job", same


def _only_longer(length: LengthField) -> str:
    """The condition that an edit of the section raises the job's length, and does no more."""
    new, old, name = f"self.{length.section}", f"oldSelf.{length.section}", length.name
    conditions = [
        *(f"!has(self.{other.section})" for other in LENGTH_FIELDS[: LENGTH_FIELDS.index(length)]),
        f"has({new}) && has({old}) && has({new}.{name})",
        f"{new}.{name} >= (has({old}.{name}) ? {old}.{name} : {length.usual})",
    ]
    for field in inlined(JobSpec)["properties"][length.section]["properties"]:
        if field != name:
            escaped = "__function__" if field == "function" else field
            now, before = f"dyn({new}).{escaped}", f"dyn({old}).{escaped}"
            # Compared in lists: the API server finds no bound on the cost of comparing two bare
            # dyn values, and would refuse the rule.
            conditions.append(
                f"(has({now}) ? has({before}) && [{now}] == [{before}] : !has({before}))"
            )
    return " && ".join(conditions)


def _model_only_rules() -> Iterator[tuple[str, str]]:
    for name in MODEL_ONLY:
        field, default = to_camel(name), TorchTask.model_fields[name].default
        unset = f"!has(self.{field})" if default is None else f"self.{field} == {default}"
        message = f"{field} has no effect on a function; use params"
        yield message, f"!has(self.__function__) || {unset}"


def _role_rules() -> Iterator[tuple[str, str]]:
    roles, lists = ("label", "weight", "group"), ("ignore", "features")
    for a, b in [*combinations(roles, 2), *product(roles, lists)]:
        overlap = f"self.{a} {'in' if b in lists else '=='} self.{b}"
        yield f"a column is in both {a} and {b}", f"!(has(self.{a}) && has(self.{b}) && {overlap})"


# Rules map a message to the condition that must hold.
JOB_RULES = {
    f"a job's name has at most {MAX_NAME_LENGTH} characters": (
        f"size(self.metadata.name) <= {MAX_NAME_LENGTH}"
    )
}

# A field of several types is hidden from CEL's type checker; dyn() shows whether it is set.
_HELD_OUT = "!has(self.data) || has(dyn(self.data).validation) || has(self.data.validationFraction)"
_IS_KNOWN_METRIC = f"self.tune.metric.matches('^({'|'.join(METRIC_KINDS)})(@[0-9.]+)?-?$')"
_TUNE_RULES = {
    ONLY_TRAINING_IS_TUNED: " || ".join(f"has(self.{task})" for task in TRAINING_TASKS),
    NOT_WITH_FROM: " && ".join(f"!(has(self.{t}) && has(self.{t}.from))" for t in TRAINING_TASKS),
    f"tune.metric must be one of {', '.join(METRIC_KINDS)}": (
        f"!has(self.tune.metric) || {_IS_FUNCTION} || {_IS_KNOWN_METRIC}"
    ),
    GOAL_IS_FOR_FUNCTIONS: f"!has(self.tune.goal) || {_IS_FUNCTION}",
    FUNCTION_NEEDS_METRIC: f"has(self.tune.metric) || !({_IS_FUNCTION})",
    FUNCTION_NEEDS_GOAL: (
        "!has(self.tune.metric) || has(self.tune.goal) || self.tune.metric == 'loss'"
        f" || {_IS_KNOWN_METRIC} || !({_IS_FUNCTION})"
    ),
    FUNCTION_NEEDS_SPACE: (
        "has(self.tune.trials) && self.tune.trials == 1"
        f" || has(dyn(self.tune).space) || !({_IS_FUNCTION})"
    ),
    FUNCTION_FOLDS_NEED_ROWS: (
        f"!has(self.tune.folds) || self.tune.folds == 1 || has(self.data) && ({_HELD_OUT})"
        f" || !({_IS_FUNCTION})"
    ),
}
SECTION_RULES = {
    JobSpec.__name__: {
        f"set exactly one of {', '.join(TASKS)}": (
            f"[{', '.join(f'has(self.{task})' for task in TASKS)}].exists_one(given, given)"
        ),
        TOO_MANY_AT_LEAST: "!has(self.minReplicas) || self.minReplicas <= self.replicas",
        "output is required": "has(self.command) || has(self.output)",
        "data is read only by an xgboost or torch task": (
            "has(self.xgboost) || has(self.torch) || !has(self.data)"
        ),
        "torch.model needs data": "!has(self.torch) || !has(self.torch.model) || has(self.data)",
        "torch.model cannot rank; leave out data.group, or use xgboost": (
            "!(has(self.torch) && has(self.torch.model) && has(self.data) && has(self.data.group))"
        ),
        "xgboost needs data": "!has(self.xgboost) || has(self.data)",
        "partition needs graph": "!has(self.partition) || has(self.graph)",
        "gnn needs graph": "!has(self.gnn) || has(self.graph)",
        NOTHING_TO_PREDICT: "!has(self.predict) || has(self.graph) || has(dyn(self.predict).input)",
        GRAPHS_ONLY: (
            "!has(self.predict) || has(self.graph)"
            f" || !has(self.predict.topK) && !{_is_true('self.predict.embeddings')}"
        ),
        GRAPH_READERS: (
            "!has(self.graph) || has(self.partition) || has(self.gnn) || has(self.predict)"
            " || has(self.torch) && has(self.torch.__function__)"
        ),
        PARTITIONED_ALREADY: (
            "!has(self.partition) || !has(self.graph) || !has(self.graph.partitioned)"
        ),
        "earlyStoppingRounds needs data.validation or data.validationFraction": (
            f"!has(self.xgboost) || !has(self.xgboost.earlyStoppingRounds) || {_HELD_OUT}"
            " || has(self.tune)"
        ),
        "earlyStoppingEpochs needs data.validation or data.validationFraction": (
            f"!has(self.torch) || !has(self.torch.earlyStoppingEpochs) || {_HELD_OUT}"
            " || has(self.tune)"
        ),
        ONLY_FOR_TRAINING: (
            " || ".join(["!has(self.qualityGate)", *(f"has(self.{t})" for t in TRAINING_TASKS)])
        ),
        GATE_NEEDS_ROWS: (
            f"!has(self.qualityGate) || {_HELD_OUT} || has(dyn(self.data).test)"
            f" || has(self.data.testFraction) || {_IS_FUNCTION}"
        ),
        NOTHING_TO_COMPARE: (
            f"!has(self.qualityGate) || !{_is_true('self.qualityGate.noWorse')}"
            f" || has(self.data) && !({_IS_FUNCTION})"
        ),
        ONLY_TRAINING_IS_TRACKED: (
            " || ".join(["!has(self.tracking)", *(f"has(self.{t})" for t in TRAINING_TASKS)])
        ),
        NOTHING_TO_REGISTER: (
            "!has(self.tracking) || !has(self.tracking.mlflow.registerAs)"
            " || !has(self.gnn) && !(has(self.torch) && has(self.torch.__function__))"
        ),
        ONLY_FOR_BUILT_IN: (
            f"!has(self.threshold) || (has(self.data) || has(self.gnn)) && !({_IS_FUNCTION})"
        ),
        **{
            f"data.{field} has no effect on a function": (
                f"!(has(self.data) && has(dyn(self.data).{field}) && ({_IS_FUNCTION}))"
            )
            for field in map(to_camel, BUILT_IN_ONLY)
        },
        **{message: f"!has(self.tune) || {rule}" for message, rule in _TUNE_RULES.items()},
        **dict(_edit_rules()),
    },
    Data.__name__: {
        "set either validation or validationFraction, not both": (
            "!(has(dyn(self).validation) && has(self.validationFraction))"
        ),
        "set either test or testFraction, not both": (
            "!(has(dyn(self).test) && has(self.testFraction))"
        ),
        NO_ROWS_LEFT: (
            "!(has(self.validationFraction) && has(self.testFraction))"
            " || self.validationFraction + self.testFraction < 1.0"
        ),
        **dict(_role_rules()),
    },
    Split.__name__: {ONE_WAY_TO_SPLIT: "has(self.time) != has(self.group)"},
    Threshold.__name__: {
        ONE_THRESHOLD_RULE: (
            f"[{', '.join(f'has(self.{name})' for name in Threshold.model_fields)}]"
            ".exists_one(given, given)"
        )
    },
    Graph.__name__: {
        ONE_GRAPH_SOURCE: (
            "[has(self.nodes) || has(self.edges) && size(self.edges) > 0, has(self.chunked),"
            " has(self.partitioned)].exists_one(given, given)"
        ),
    },
    GnnTask.__name__: {
        NODES_ONLY: f"!{_IS_LINK_TASK} || !has(self.nodeType) && !has(self.problem)",
        LINKS_ONLY: (
            f"{_IS_LINK_TASK}"
            " || !has(self.edgeType) && !has(self.validationFraction) && !has(self.testFraction)"
        ),
        NO_LINKS_LEFT: (
            f"(has(self.validationFraction) ? self.validationFraction : {USUAL_VALIDATION})"
            f" + (has(self.testFraction) ? self.testFraction : {USUAL_TEST}) < 1.0"
        ),
    },
    PartitionTask.__name__: {
        ASSIGNED_OR_RANDOM: "!has(self.assignments) || self.method == 'mincut'",
        PYG_NEEDS_BY_DST: (
            "!has(self.export) || !('pyg' in self.export) || self.assignEdges == 'byDst'"
        ),
    },
    TorchTask.__name__: {
        "set either model or function": "has(self.model) != has(self.__function__)",
        **dict(_model_only_rules()),
    },
    QualityGate.__name__: {
        NEEDS_THRESHOLD: f"has(self.atLeast) || has(self.atMost) || {_is_true('self.noWorse')}",
        NEEDS_NO_WORSE: (
            f"{_is_true('self.noWorse')} || !has(self.tolerance) || self.tolerance == 0.0"
        ),
        EMPTY_RANGE: "!has(self.atLeast) || !has(self.atMost) || self.atLeast <= self.atMost",
    },
    XGBoostTask.__name__: {
        "earlyStoppingRounds has no effect on a function; stop in its code": (
            "!(has(self.__function__) && has(self.earlyStoppingRounds))"
        ),
        QUANTILES_NOT_FOR_FUNCTION: "!(has(self.__function__) && has(self.quantiles))",
    },
}
