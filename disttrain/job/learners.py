"""The table of learners. docs/architecture.md says how to add one."""

from typing import Final, NamedTuple


class LearnerEntry(NamedTuple):
    section: str  # of the spec; the section's `model` field chooses among its learners
    reference: str  # the class, which only a rank that needs it imports


LEARNERS: Final = {
    "xgboost": LearnerEntry("xgboost", "disttrain_worker.learners.xgboost:XGBoostLearner"),
    "mlp": LearnerEntry("torch", "disttrain_worker.learners.mlp:MlpLearner"),
    "graphsage": LearnerEntry("gnn", "disttrain_worker.learners.sage_nodes:NodeLearner"),
    "graphsage-link": LearnerEntry("gnn", "disttrain_worker.learners.sage_links:LinkLearner"),
}


def learners_in(section: str) -> tuple[str, ...]:
    return tuple(name for name, entry in LEARNERS.items() if entry.section == section)
