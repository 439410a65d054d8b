"""What a reader should know before trusting a model's figures, in a sentence each."""

from collections.abc import Mapping, Sequence
from typing import Any

from disttrain.job import JobSpec
from disttrain.job.metric_names import baseline_name, parse_metric
from disttrain_worker.metrics.records import Evaluation
from disttrain_worker.training.prepare import PreparedTable

_NAMED = 3  # columns in a note, which must fit into a rank's report


def notes_on_figures(found: Evaluation, spec: JobSpec) -> list[str]:
    notes, rule = [], spec.threshold
    if (headline := found.headline) and headline.baseline is not None:
        sign = 1 if parse_metric(headline.metric).higher_is_better else -1
        if sign * headline.value <= sign * headline.baseline:
            baseline = baseline_name(headline.metric, found.metrics[headline.table])
            notes.append(
                f"The model does not beat {baseline}: its {headline.table}"
                f" {headline.metric} is {headline.value:.4g}, against {headline.baseline:.4g}."
            )
            if spec.data and spec.data.class_weight and headline.metric.endswith("logloss"):
                notes[-1] += (
                    " classWeight skews the probabilities on purpose, so judge it by its recall"
                    " and precision."
                )
    if alone := [column.name for column in found.columns or () if column.predicts_alone]:
        notes.append(
            f"Nearly enough by itself to predict the label: {_listed(alone)}. If such a column is"
            " not known at the time of prediction, add it to data.ignore."
        )
    if rule and rule.value is None and "test" not in found.metrics:
        notes.append(
            "The threshold was chosen on the validation rows, so their precision, recall and F1"
            " are a little high. Test rows would give fair figures."
        )
    return notes


def notes_on(data: PreparedTable, details: Mapping[str, Any]) -> list[str]:
    """`details` are the manifest's, and may have notes already."""
    notes = list(details.get("notes", ()))
    if len(levels := data.target.quantiles or []) > 1:
        notes += _notes_on_coverage(details, levels[-1] - levels[0])
    if (refit := details.get("refit")) and "search" not in details:
        notes.append(
            f"The validation figures are those of a trial on all but {refit['heldOut']:,} training"
            " rows. The model was then fitted on all of them."
        )
    dates = [feature.column for feature in data.signature.features if feature.kind == "instant"]
    if dates and details.get("split", {}).get("kind") in ("random", "stratified"):
        notes.append(
            "Rows were held out at random, so these figures do not show how the model does on"
            f" later dates. To measure that, set data.split: {{time: {dates[0][:60]}}}."
        )
    if dropped := _dropped_weights(data):
        notes.append(
            f"The earlier model was trained with {' and '.join(dropped)}, which this job does not"
            " set. The longer it trains, the more of their effect it undoes."
        )
    if data.numbering:
        notes.append(
            f"Left out as a mere numbering of the rows: {_listed(data.numbering)}. To learn from"
            " such a column, list it in data.features."
        )
    return notes


def _dropped_weights(data: PreparedTable) -> list[str]:
    """The fields by which the parent's job weighed its rows, and this job does not."""
    if not (data.parent and data.parent.signature):
        return []
    had_class_weights = "classWeight" in data.parent.setting("data")
    dropped = {
        "data.weight": data.parent.signature.target.weight and not data.target.weight,
        "data.classWeight": had_class_weights and data.class_weights is None,
    }
    return [field for field, is_dropped in dropped.items() if is_dropped]


def _notes_on_coverage(details: Mapping[str, Any], nominal: float) -> list[str]:
    table, metrics = next(iter(details["metrics"].items()))
    is_shifted = "quantileOffsets" in details
    if table == "train":
        return ["The coverage is that of the training rows. On new rows it will be lower."]
    # With several folds, a search takes its offsets from those, and not from the job's own rows.
    is_apart = "refit" not in details and details.get("search", {}).get("folds", 1) > 1
    if table == "validation" and is_shifted and not is_apart:
        return [
            "The quantiles were shifted to fit the validation rows, so their coverage is right by"
            " design. Test rows would check it."
        ]
    if details["intervals"][table]["metrics"].get("coverage", (0, 1))[1] >= nominal:
        return []
    fix = " Without rounds and tree parameters of its own, a job corrects for that."
    return [
        f"The intervals are too narrow: they hold {metrics['coverage']:.1%} of the {table} labels,"
        f" and should hold {nominal:.1%}.{fix * (not is_shifted)}"
    ]


def notes_on_search(details: Mapping[str, Any]) -> list[str]:
    """`details` are the manifest's."""
    search, tables, notes = details["search"], details["metrics"], []
    if is_refitted := "refit" in details:
        notes.append(
            "Each validation row was scored by a fit that had not seen it. The model was then"
            " fitted on all training rows."
        )
    if search["trials"] > 1:
        # With several folds, the search has not seen the job's own validation rows.
        used = {"validation", "reported"} if is_refitted or search["folds"] == 1 else set()
        figures = " and the ".join(["search's", *(table for table in tables if table in used)])
        fair = [table for table in ("test", "validation") if table in tables.keys() - used]
        notes.append(
            f"The {figures} figures are optimistic, since the same rows chose the best of"
            f" {search['trials']:,} trials. "
            + (f"The {fair[0]} figures are fair." if fair else "Test rows would give fair ones.")
        )
    elif search["stopsEarly"]:
        notes.append(
            "Each fold has found its length on the rows that score it, so its figures are a little"
            " optimistic, and more so the fewer those rows are."
        )
    if failed := sum(trial["state"] == "failed" for trial in details["trials"]):
        notes.append(f"{failed:,} of the trials failed; the manifest's `trials` says why.")
    return notes


def _listed(columns: Sequence[str]) -> str:
    more = f" and {len(columns) - _NAMED:,} more" * (len(columns) > _NAMED)
    return ", ".join(repr(name[:60]) for name in columns[:_NAMED]) + more
