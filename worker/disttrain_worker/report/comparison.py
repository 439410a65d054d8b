"""Several outputs side by side: which may be set against each other, and which is then best."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from disttrain.job.metric_names import INTERVAL_METRICS, baseline_name, parse_metric
from disttrain.screen.summary import duration
from disttrain_worker.report import facts
from disttrain_worker.report.cards import MISSING, Cell, Table
from disttrain_worker.report.differences import differences
from disttrain_worker.report.published import Published
from disttrain_worker.report.same_rows import objection
from disttrain_worker.report.wording import measure, moment, plural, shortened, span

MAX_METRICS = 30  # a function may report any number


@dataclass(frozen=True, eq=False)
class Measured:
    """An output, with the table that it is judged on."""

    output: Published
    table: str

    @property
    def name(self) -> str:
        return self.output.location

    @property
    def metrics(self) -> dict[str, float]:
        return self.output.metrics.get(self.table, {})

    def objection_to(self, other: "Measured") -> str | None:
        return objection(self.output, self.table, other.output, other.table)


Group = list[Measured]  # on the same rows


class Comparison:
    def __init__(self, outputs: Sequence[Published]) -> None:
        self.outputs = outputs
        leading = [Measured(output, output.leading) for output in outputs]
        # If only some have test rows, all may still share their validation rows.
        shared = [Measured(output, "validation") for output in outputs]
        is_better = all("validation" in output.tables for output in outputs) and (
            len(_grouped(shared)) == 1 < len(_grouped(leading))
        )
        self.columns = shared if is_better else leading
        self.groups = _grouped(self.columns)

    @property
    def is_fair(self) -> bool:
        return len(self.groups) == 1

    @cached_property
    def differences(self) -> list[Table]:
        return differences(self.outputs)

    def warnings(self) -> Iterator[str]:
        if any(column.table != column.output.leading for column in self.columns):
            yield (
                "These are validation figures, as the outputs were not measured on the same test"
                " rows. They flatter a model that was stopped or tuned on them."
            )
        main = max(self.groups, key=len)
        for group in self.groups:
            if group is not main:
                reasons = (group[0].objection_to(member) for member in main)
                yield (
                    f"{_names(group)} {'were' if group[1:] else 'was'} not measured on the same"
                    f" rows as {_names(main)}, as far as their manifests show:"
                    f" {next(filter(None, reasons))}."
                )
        labels = {output.label for output in self.outputs} - {None}
        if not self.is_fair and len(labels) <= 1 and all(column.table for column in self.columns):
            yield (
                "The best is marked only among outputs with the same rows. For a fair comparison,"
                " give every job the same data.test."
            )
        if unrecorded := [each for each in self.columns if each.output.spec is None]:
            yield f"An earlier release wrote {_names(unrecorded)}, and recorded no spec."

    def verdicts(self) -> Iterator[str]:
        """For each group of several, how the leading metric came out."""
        for group in self.groups:
            if len(group) > 1:
                rows = plural(group[0].output.row_count(group[0].table) or 0, "row")
                yield f"{_names(group)} were measured on the same {rows}. {_verdict(group)}".strip()

    def agreements(self) -> str:
        same = [table.title.lower() for table in self.differences if not table]
        if "spec" in same and any(output.spec is None for output in self.outputs):
            same.remove("spec")
        return f"No difference in: {', '.join(same)}." if same else ""

    def overview(self) -> Table:
        rows = {
            "job": [output.job for output in self.outputs],
            "model": [facts.model(output) for output in self.outputs],
            "label": [shortened(output.label or "", 60) for output in self.outputs],
            "threshold": [*map(_threshold, self.outputs)],
            "time": [duration(output.seconds) for output in self.outputs],
            "finished": [moment(output.finished_at) for output in self.outputs],
        }
        found = [
            [Cell(name), *(Cell(text) if text else MISSING for text in texts)]
            for name, texts in rows.items()
            if any(texts)
        ]
        return Table("Outputs", "", self._heads(), found, wide=True, prose=True)

    def metrics(self) -> Table:
        names = list(dict.fromkeys(name for column in self.columns for name in column.metrics))
        caption = ""
        if any(output.baseline_metrics for output in self.outputs):
            caption = "Below a figure are its 95% confidence interval and what it has to beat."
        rows = [[Cell("measured on"), *map(self._rows_cell, self.columns)]] if names else []
        rows += [
            [Cell(shortened(name, 60)), *(self._cell(column, name) for column in self.columns)]
            for name in names[:MAX_METRICS]
        ]
        omitted = len(names[MAX_METRICS:])
        return Table("Metrics", caption, self._heads(), rows, wide=True, omitted=omitted)

    def _heads(self) -> list[str]:
        return ["", *(column.name for column in self.columns)]

    def _group_of(self, column: Measured) -> Group:
        return next(group for group in self.groups if column in group)

    def _rows_cell(self, column: Measured) -> Cell:
        if not column.table:
            return MISSING
        output, count = column.output, column.output.row_count(column.table)
        notes = [] if count is None else [plural(count, "row")]
        if output.refit and column.table == "validation":
            notes.append("of its trial")
        if not self.is_fair:
            notes.append(f"row set {self.groups.index(self._group_of(column)) + 1}")
        return Cell(output.metrics_of(column.table), notes)

    def _cell(self, column: Measured, metric: str) -> Cell:
        if (value := column.metrics.get(metric)) is None:
            return MISSING
        notes = [span(column.output.interval(column.table, metric))]
        if (baseline := column.output.baseline(column.table, metric)) is not None:
            name = baseline_name(metric, column.metrics)
            notes.append(f"{name.removeprefix('a ')} {measure(baseline)}")
        ranked = _ranked(self._group_of(column), metric)
        values = [each.metrics[metric] for each in ranked]
        is_best = bool(values) and value == values[0] != values[-1]
        cell = Cell(measure(value), [*filter(None, notes)], "best" if is_best else "")
        is_poor = not is_best and facts.is_beaten(metric, value, baseline)
        return replace(cell, mark="warning") if is_poor else cell


def shared_metrics(group: Group) -> list[str]:
    return [name for name in group[0].metrics if all(name in each.metrics for each in group)]


def _grouped(columns: Sequence[Measured]) -> list[Group]:
    groups: list[Group] = []
    for column in columns:
        fitting = (group for group in groups if not any(map(column.objection_to, group)))
        if group := next(fitting, None):
            group.append(column)
        else:
            groups.append([column])
    return groups


def _ranked(group: Group, metric: str) -> Group:
    """The best first; nobody, unless several have that metric and it can rank them."""
    if len(rivals := [each for each in group if metric in each.metrics]) < 2:
        return []
    # A narrow interval is good only if it covers, and a loss of other levels is another metric.
    has_one_meaning = len({tuple(each.output.levels) for each in rivals}) == 1
    if metric in INTERVAL_METRICS or (metric == "quantile" and not has_one_meaning):
        return []
    descending = parse_metric(metric).higher_is_better
    return sorted(rivals, key=lambda each: each.metrics[metric], reverse=descending)


def _verdict(group: Group) -> str:
    if (metric := next((m for m in shared_metrics(group) if _ranked(group, m)), None)) is None:
        return ""
    best, second, *_ = _ranked(group, metric)
    value, other = best.metrics[metric], second.metrics[metric]
    if value == other:
        return f"{best.name} and {second.name} tie on {metric}, at {measure(value)}."
    text = (
        f"{best.name} has the best {metric}: {measure(value)}, against {measure(other)} for"
        f" {second.name}."
    )
    ours, theirs = (each.output.interval(each.table, metric) for each in (best, second))
    if ours and theirs and max(ours[0], theirs[0]) <= min(ours[1], theirs[1]):
        text += " Their intervals overlap, so these figures alone do not settle it."
    return text


def _threshold(output: Published) -> str:
    is_binary = output.confusion and len(output.confusion.rows) == 2
    return f"{output.threshold or 0.5:.4g}" if is_binary else ""


def _names(group: Group) -> str:
    *others, last = (each.name for each in group)
    return f"{', '.join(others)} and {last}" if others else last
