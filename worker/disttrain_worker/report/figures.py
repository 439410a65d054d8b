"""Which charts an output gets, and what their captions say. Each is bounded in size."""

from collections.abc import Iterator, Mapping
from functools import partial
from itertools import islice

import numpy as np

from disttrain_worker.metrics.records import Calibration, Curve
from disttrain_worker.report import charts
from disttrain_worker.report.cards import Figure
from disttrain_worker.report.published import Confusion, Curves, Published
from disttrain_worker.report.wording import share, shortened, size

MAX_CURVES = 8
MAX_NAMES = 20  # in a chart of features or classes
_SMALL_MATRIX = 6  # classes that fit half the page
_CALIBRATED = {
    "positive class": ("predicted probability", "observed share"),
    "top class": ("probability of the predicted class", "share that was right"),
    "value": ("mean prediction", "mean label"),
}


def learning(published: Published) -> list[Figure]:
    return list(islice(_learning_curves(published), MAX_CURVES))


def _learning_curves(published: Published) -> Iterator[Figure]:
    metrics: dict[str, Curves] = {}
    for table, curves in published.history.items():
        for name, values in reversed(curves.items()) if isinstance(curves, dict) else ():
            if any(value is not None for value in values):
                metrics.setdefault(name, {})[table] = values
    for unit, steps in published.history.items():
        if not isinstance(steps, list) or len(steps) < 2:
            continue
        length = published.own_length(unit)
        best = published.refit.best if published.refit else None
        kept, mark = best or length, ""
        if best:
            mark = f" This is the trial, which was best at {unit} {kept:,}."
            mark += f" The model was then fitted on all training rows, up to {unit} {length:,}."
        elif kept in steps[:-1]:
            mark = f" The dashed line marks {unit} {kept:,}, which was kept."
        for name, tables in metrics.items():
            table = next(iter(tables))
            source = f"Of the {table} rows" + ", weighted" * (table in published.unweighted_metrics)
            source += ". The other line is of training rows" * (len(tables) > 1)
            if "reported" in tables:
                source = "As the function reported it"
            draw = partial(charts.learning_curves, unit=unit, steps=steps, tables=tables, kept=kept)
            yield Figure(f"{name} by {unit}", f"{source}.{mark}", draw, 3.0)


def quality(published: Published) -> Iterator[Figure]:
    rows = f"{published.leading} rows"
    if curves := published.curves:
        named = {str(curve.label): curve for curve in curves}
        subject = f"Each of the {len(curves)} commonest classes against the rest"
        if len(curves) == 1:
            subject = f"Finding “{shortened(next(iter(named)), 40)}”"
        elif len(curves) == len(published.classes or ()):
            subject = "Each class against the rest"
        yield from trade_offs(named, f"{subject}, in the {rows}.", _operating_point(published))
    if confusion := published.confusion:
        classes = published.classes or range(len(confusion.rows))
        yield from _confusion(confusion, [str(name) for name in classes])
    if (found := published.residuals) and np.count_nonzero(found.counts) > 1:
        caption = f"Of the {found.table} rows. Right of 0, the prediction is too low."
        if found.below or found.above:
            caption += f" Off the chart: {found.below:,} to the left, {found.above:,} to the right."
        draw = partial(charts.histogram, low=found.low, high=found.high, counts=found.counts)
        yield Figure("Residuals", caption, draw, 3.0)
    if published.calibration and len(published.calibration.bins) > 1:
        yield _calibration(published.calibration, rows)


def trade_offs(
    curves: Mapping[str, Curve], caption: str, point: tuple[float, float, float] | None = None
) -> Iterator[Figure]:
    """`point` is the false positive rate, the recall and the precision at the threshold."""
    dashed, dot = " The dashed line is a constant.", " The dot is the threshold." * bool(point)
    roc = partial(
        charts.trade_off,
        names=("false positive rate", "recall"),
        lines={n: ([0, *c.false_positive_rate], [0, *c.recall]) for n, c in curves.items()},
        chance=((0, 1), (0, 1)),
        point=point and point[:2],
    )
    yield Figure("ROC curve", caption + dashed + dot, roc, 3.2, stretches=False)
    level, *others = {curve.share for curve in curves.values()}
    precision = partial(
        charts.trade_off,
        names=("recall", "precision"),
        lines={n: ([0, *c.recall], [c.precision[0], *c.precision]) for n, c in curves.items()},
        chance=None if others else ((0, 1), (level, level)),
        point=point and point[1:],
    )
    caption += dashed * (not others) + dot
    yield Figure("Precision and recall", caption, precision, 3.2, stretches=False)


def _operating_point(published: Published) -> tuple[float, float, float] | None:
    classes = published.class_metrics.get(published.leading, [])
    if len(classes) != 2 or classes[0].recall is None or not classes[1].recall:
        return None
    return 1 - classes[0].recall, classes[1].recall, classes[1].precision


def _calibration(calibration: Calibration, rows: str) -> Figure:
    bins = calibration.bins
    caption = f"The {rows} in {len(bins)} bins. On the dashed line, predictions hold on average."
    points = [each.predicted for each in bins], [each.observed for each in bins]
    draw = partial(charts.reliability, names=_CALIBRATED[calibration.of], points=points)
    return Figure("Calibration", caption, draw, 3.0, stretches=False)


def importance(published: Published) -> Iterator[Figure]:
    if published.importance and len(gains := published.importance.total_gain) > 1:
        total, names = sum(gains.values()), sorted(gains, key=lambda name: -gains[name])[:MAX_NAMES]
        caption = "Each feature's share of the gain of all splits."
        if len(gains) > len(names):
            caption += f" The first {len(names)} of the {len(gains):,} that the trees use."
        bars = [
            (published.as_written(name), gains[name], share(gains[name], total)) for name in names
        ]
        yield ranked_bars("Feature importance", caption, bars)


def _confusion(confusion: Confusion, classes: list[str]) -> Iterator[Figure]:
    names = [classes[index] for index in confusion.shown]
    caption = f"The {confusion.table} rows, shaded by their share of the actual class."
    if others := len(classes) - len(names):
        caption += f" The {len(names)} commonest classes; the last line pools {others:,} more."
        names.append("(all others)")
    wide = len(names) > _SMALL_MATRIX
    draw = partial(charts.matrix, names=names, counts=confusion.counts)
    height = 1.6 + 0.25 * len(names) if wide else 3.0
    yield Figure("Confusion matrix", caption, draw, height, wide, stretches=False)
    if wide:
        cases = zip(classes, confusion.correct, confusion.rows, strict=True)
        bars = [
            (name, rows - right, f"{rows - right:,} of {rows:,}") for name, right, rows in cases
        ]
        bars = sorted((bar for bar in bars if bar[1]), key=lambda bar: -bar[1])[:MAX_NAMES]
        if len(bars) > 1:
            yield ranked_bars(
                "Most missed classes", "Rows that were taken for another class.", [*bars]
            )


def ranked_bars(title: str, caption: str, bars: list[tuple[str, float, str]]) -> Figure:
    names, values, notes = zip(*bars, strict=True)
    draw = partial(charts.ranked_bars, names=names, values=values, notes=notes)
    return Figure(title, caption, draw, 0.3 + len(bars) * (0.22 if len(bars) > 8 else 0.34))


def partition(published: Published) -> Iterator[Figure]:
    if (graph := published.graph) and published.parts != 1:
        nodes = {kind.name: kind.counts for kind in graph.nodes}
        edges = {" ".join(kind.relation): kind.counts for kind in graph.edges}
        for what, kinds in (("Nodes", nodes), ("Edges", edges)):
            if kinds:
                draw = partial(charts.columns, unit="part", series=_largest(kinds))
                yield Figure(f"{what} per part", _spread(kinds, what.lower()), draw)


def work(published: Published) -> Iterator[Figure]:
    ranks, chart = published.ranks, partial(charts.columns, unit="rank")
    if len(ranks) == 1:
        return
    if rows := {table: [rank.rows[table] for rank in ranks] for table in ranks[0].rows}:
        yield Figure("Rows per rank", _spread(rows, "rows"), partial(chart, series=rows))
    busy = [rank.cpu_seconds for rank in ranks]
    yield Figure(
        "Time per rank",
        "Processor seconds, over all threads. Ranks wait for each other, so the busiest sets the"
        f" pace: rank {np.argmax(busy)}, with {max(busy):,.1f} s.",
        partial(chart, series={"busy": busy}, form="{:,g} s".format),
    )
    memory = [rank.peak_memory for rank in ranks]
    yield Figure(
        "Peak memory per rank",
        f"Resident memory. Rank {np.argmax(memory)} needed the most, {size(max(memory))}.",
        partial(chart, series={"peak": [peak / 2**20 for peak in memory]}, form="{:,g} MiB".format),
    )


def _spread(series: Mapping[str, list[int]], noun: str) -> str:
    totals = np.sum(list(series.values()), axis=0)
    if totals.min() == totals.max():
        return f"{noun.capitalize()} in each: {totals[0]:,}."
    return f"From {totals.min():,} to {totals.max():,} {noun}."


def _largest(series: Mapping[str, list[int]]) -> Mapping[str, list[int]]:
    """No more series than there are colours; the smallest are pooled."""
    if len(series) <= len(charts.COLOURS):
        return series
    names = sorted(series, key=lambda name: -sum(series[name]))
    kept, pooled = names[: len(charts.COLOURS) - 1], names[len(charts.COLOURS) - 1 :]
    rest = np.sum([series[name] for name in pooled], axis=0).tolist()
    return {name: series[name] for name in kept} | {"(all others)": rest}
