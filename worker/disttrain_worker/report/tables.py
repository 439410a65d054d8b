"""The tables of one output. Each is bounded in size, and empty where the manifest has nothing."""

from collections.abc import Iterator

from disttrain.job.metric_names import baseline_name
from disttrain_worker.metrics.records import Column, Metrics, Segment
from disttrain_worker.report.cards import MISSING, Cell, Table
from disttrain_worker.report.facts import MAX_LISTED, is_beaten
from disttrain_worker.report.published import Published
from disttrain_worker.report.wording import measure, share, shortened, size, span

MAX_CLASSES = 30
MAX_COLUMNS = 60
_SEGMENT_METRICS = 3
_FEW_TIES = 0.005
_LEFT_OUT = {
    "filtered": "they do not meet `where`",
    "unlabelled": "they have no label",
    "weightless": "their weight is 0; the table that they came from still counts them",
}


def rows(published: Published) -> Table:
    counts, refit = dict(published.rows), published.refit
    if refit:
        counts = {"train": counts.pop("train"), "validation": refit.held_out} | counts
    found = []
    for name in sorted(counts, key=lambda name: name in _LEFT_OUT):
        why = f"left out: {_LEFT_OUT[name]}" if name in _LEFT_OUT else _origin(published, name)
        where = published.setting("data", "where") or published.setting("predict", "where")
        if name == "filtered" and where:
            why = f"left out: they do not meet {shortened(where)}"
        if refit and name == "validation":
            why += " for a trial only: the model was then fitted on these too"
        found.append([Cell(name, [why] if why else ()), Cell(f"{counts[name]:,}")])
    return Table("The rows", _split(published), (), found)


def _split(published: Published) -> str:
    if (how := published.split) is None:
        return "No rows were held out." if published.tables == ["train"] else ""
    drawn = [table for table in reversed(published.tables) if table not in published.inputs]
    way = {
        "random": "at random",
        "stratified": "at random, stratified by class",
        # The manifest of a link job names no column.
        "time": "by time: they are the latest" + (f" by {how.column}" if how.column else ""),
        "group": f"by group: no {how.column} is on both sides",
    }.get(how.kind)
    if not (drawn and way):
        return "The job was given separate tables."
    return f"The {' and '.join(drawn)} rows were split off {way}."


def _origin(published: Published, table: str) -> str:
    """Where a table's rows come from."""
    if given := published.inputs.get(table):
        more = len(given.locations) - 1
        return shortened(given.locations[0], 80) + f" and {more:,} more" * (more > 0)
    if table in ("validation", "test") and "train" in published.inputs:
        return "held out from train"
    return ""


def metrics(published: Published) -> Table:
    tables = published.tables
    names = dict.fromkeys(name for table in tables for name in published.metrics[table])
    groups, heads = [("", 1)], [""]
    found = [[Cell(name)] for name in names]
    for table in tables:
        own, constant = published.metrics[table], published.baseline_metrics.get(table, {})
        is_trial = published.refit and table == "validation"
        groups.append((published.metrics_of(table), 2 if constant else 1))
        heads += ["trial" if is_trial else "model", *_baseline_head(constant)]
        for name, row in zip(names, found, strict=True):
            cells = _beside(name, own, constant, span(published.interval(table, name)))
            row += cells if constant else cells[:1]
        if plain := published.unweighted_metrics.get(table):
            groups.append((f"{table}, unweighted", 1))
            heads.append(heads[-2 if constant else -1])
            for name, row in zip(names, found, strict=True):
                row.append(_figure(plain.get(name)))
    if not published.baseline_metrics:
        return Table("Metrics", "", [name for name, _ in groups], found)
    caption = [f"A figure in amber does not beat {baseline_name(next(iter(names), 'auc'), names)}."]
    if intervals := published.intervals.get(published.leading):
        caption.append(f"Below a figure is its 95% confidence interval, by {intervals.unit}.")
    if published.refit:
        caption.append("The validation figures are those of a trial that had not seen those rows.")
    return Table("Metrics", " ".join(caption), heads, found, wide=True, groups=groups)


def _baseline_head(baseline: Metrics) -> list[str]:
    return [baseline_name(name, baseline).removeprefix("a ") for name in list(baseline)[:1]]


def _beside(name: str, own: Metrics, baseline: Metrics, note: str = "") -> list[Cell]:
    value, other = own.get(name), baseline.get(name)
    if value is None:
        return [MISSING, MISSING]
    notes = [note] if note else []
    return [
        Cell(measure(value), notes, "warning" if is_beaten(name, value, other) else ""),
        MISSING if other is None else Cell(measure(other), mark="quiet"),
    ]


def _figure(value: float | None, *, bar: bool = False) -> Cell:
    return MISSING if value is None else Cell(measure(value), bar=value if bar else None)


def classes(published: Published) -> Table:
    every = published.class_metrics.get(published.leading, [])
    total, caption = sum(each.rows for each in every), f"Of the {published.leading} rows"
    caption += ", weighted." if published.leading in published.unweighted_metrics else "."
    shown = sorted(every, key=lambda each: -each.rows)[:MAX_CLASSES]
    found = [
        [
            Cell(shortened(str(each.label), 60)),
            Cell(f"{each.rows:,}"),
            Cell(share(each.rows, total), mark="quiet"),
            *(_figure(value, bar=True) for value in (each.precision, each.recall, each.f1)),
        ]
        for each in shown
    ]
    heads = ["", "rows", "share", "precision", "recall", "F1"]
    return Table("Each class", caption, heads, found, wide=True, omitted=len(every) - len(shown))


def quantiles(published: Published) -> Table:
    levels, tables = (
        published.levels,
        [t for t in published.tables if t in published.quantile_metrics],
    )
    found = [[Cell(f"{level:g}")] for level in levels]
    for table in tables:
        for row, each in zip(found, published.quantile_metrics[table], strict=True):
            ties = [f"and {share(each.tied)} equal"] if each.tied >= _FEW_TIES else []
            row += [Cell(share(each.below), ties, bar=each.below), Cell(measure(each.loss))]
    caption = "The share of labels below a predicted quantile should be its level."
    heads = ["", *["labels below", "pinball loss"] * len(tables)]
    groups = [("", 1), *((published.metrics_of(table), 2) for table in tables)]
    return Table("Each quantile", caption, heads, found, wide=True, groups=groups)


def segments(published: Published) -> Iterator[Table]:
    table = published.leading
    names = list(published.metrics.get(table, ()))[:_SEGMENT_METRICS]
    for column, parts in published.segments.items():
        found = [
            [
                _segment_name(part),
                Cell(f"{part.rows:,}"),
                *(cell for name in names for cell in _beside(name, part.metrics, part.baseline)),
            ]
            for part in parts
        ]
        heads = ["model", *_baseline_head(published.metrics[table])] * len(names)
        yield Table(
            f"By {shortened(column, 60)}",
            f"Of the {table} rows. Amber does not beat the figure beside it, which in a small"
            " segment may be chance.",
            ["", "rows", *heads],
            found,
            wide=True,
            groups=[("", 2), *((name, 2) for name in names)],
        )


def _segment_name(segment: Segment) -> Cell:
    if segment.kind == "value":
        return Cell(shortened(str(segment.value), 60))
    return Cell("(all others)" if segment.kind == "others" else "(missing)", mark="quiet")


def columns(published: Published) -> Table:
    every = sorted(published.columns, key=lambda c: (c.role != "label", -(c.explains or 0)))
    caption = (
        "In the training rows. “Explains” is how much of the label a feature explains by itself:"
        " near 100%, it may have been filled in after the outcome."
    )
    heads = ["", "type", "missing", "range", "explains"]
    found = [*map(_column, every[:MAX_COLUMNS])]
    return Table("Columns", caption, heads, found, wide=True, omitted=len(every) - len(found))


def _column(column: Column) -> list[Cell]:
    name, explains = Cell(shortened(column.name, 60)), MISSING
    if column.role == "label":
        explains = Cell("the label", mark="quiet")
    elif column.predicts_alone:
        name = Cell(name.text, ["predicts the label by itself"], "warning")
    if column.explains is not None:
        explains = Cell(f"{column.explains:.0%}", mark=name.mark, bar=column.explains)
    kind = {"instant": "time"}.get(column.type, column.type)
    gaps = Cell(share(column.missing)) if column.missing else Cell("none", mark="quiet")
    return [name, Cell(kind, mark="quiet"), gaps, Cell(_range(column)), explains]


def _range(column: Column) -> str:
    if column.min is not None and column.max is not None:
        low, high = _bound(column.min), _bound(column.max)
        return f"always {low}" if column.min == column.max else f"{low} to {high}"
    if column.categories is not None:
        return f"{column.categories:,} categor{'y' if column.categories == 1 else 'ies'}"
    return f"{column.width:,} features" if column.width else "–"


def _bound(value: float | str) -> str:
    if isinstance(value, str):
        return value[:16].removesuffix("T00:00").replace("T", " ")
    if 1e4 <= abs(value) < 1e15:
        return f"{value:,.0f}"
    return f"{value:.5g}"


def files(published: Published) -> Table:
    every = sorted(published.files, key=lambda file: "/" in file.path)
    found = [
        [Cell(file.path), Cell(size(file.size)), Cell(file.sha256[:12], mark="quiet")]
        for file in every[:MAX_LISTED]
    ]
    return Table("Files", "", ["", "size", "SHA-256"], found, omitted=len(every) - len(found))
