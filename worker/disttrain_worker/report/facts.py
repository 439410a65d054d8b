"""The page's headline figures and its lists, as plain text."""

from collections.abc import Iterator
from typing import NamedTuple

from disttrain.job.metric_names import baseline_name, parse_metric
from disttrain.job_file.dialect import dump
from disttrain.screen.summary import duration
from disttrain_worker.report.published import Published
from disttrain_worker.report.wording import (
    first,
    measure,
    moment,
    plural,
    share,
    shortened,
    size,
    span,
)

MAX_LISTED = 8  # files or locations
_MAX_NAMES = 30
_HEADLINE_METRICS = 4


class MetricTile(NamedTuple):
    name: str
    value: str
    notes: list[str]
    is_beaten: bool = False  # by its baseline


def headlines(published: Published) -> Iterator[MetricTile]:
    if published.edge_cut is not None and published.balance is not None:
        yield MetricTile("edge cut", share(published.edge_cut), ["of the edges join two parts"])
        yield MetricTile("balance", f"{published.balance:.3f}", ["largest part over the mean"])
        yield MetricTile("parts", f"{published.parts:,}", [f"by {published.method}"])
    names = list(published.metrics.get(published.leading, ()))
    if published.threshold is not None and "f1" in names[_HEADLINE_METRICS:]:
        names[_HEADLINE_METRICS - 1] = "f1"  # whoever sets a threshold cares for one class
    for name in names[:_HEADLINE_METRICS]:
        yield _headline(published, published.leading, name)
    if not names and "input" in published.rows:
        yield MetricTile("rows", f"{published.rows['input']:,}", ["scored"])
    if len(names) < _HEADLINE_METRICS:
        ranks = plural(len(published.ranks), "rank")
        yield MetricTile("time", duration(published.seconds), [f"on {ranks}"])


def _headline(published: Published, table: str, name: str) -> MetricTile:
    notes = [published.metrics_of(table)]
    if interval := published.interval(table, name):
        notes.append(f"95%: {span(interval)}")
    if (plain := published.unweighted_metrics.get(table, {}).get(name)) is not None:
        notes.append(f"unweighted, {measure(plain)}")
    baseline = published.baseline(table, name)
    if name == "coverage" and (levels := published.levels):
        notes.append(f"should be {levels[-1] - levels[0]:g}")
    elif baseline is not None:
        notes.append(f"{baseline_name(name, published.metrics[table])} gets {measure(baseline)}")
    value = published.metrics[table][name]
    return MetricTile(name, measure(value), notes, is_beaten(name, value, baseline))


def is_beaten(name: str, value: float, baseline: float | None) -> bool:
    """Whether a model's figure is no better than its baseline."""
    if baseline is None or name == "coverage":  # it should be right, and not high
        return False
    metric = parse_metric(name)
    if metric.kind == "recall" and baseline == 1:  # of a constant that always says yes
        return False
    return value <= baseline if metric.higher_is_better else value >= baseline


def gate(published: Published) -> str | None:
    if (bar := published.quality_gate) is None:
        return None
    bounds = (("≥", bar.at_least), ("≤", bar.at_most))
    terms = [f"{sign} {bound:.10g}" for sign, bound in bounds if bound is not None]
    if (replaced := published.comparison) and replaced.earlier is not None:
        by = f"by more than {bar.tolerance:.10g} " if bar.tolerance else ""
        terms.append(f"no worse {by}than the earlier model's {measure(replaced.earlier)}")
    elif bar.no_worse:
        terms.append("had no earlier figure to match")
    weighted = "weighted " * (published.leading in published.unweighted_metrics)
    return f"Passed its quality gate: {weighted}{bar.metric} {' and '.join(terms)}"


def task(published: Published) -> dict[str, str]:
    """What the model predicts."""
    found = {"Label": published.label, "Problem": _problem(published)}
    if positive := published.positive_class:
        found["Positive class"] = f"{positive.name}, {share(positive.share)} of the training rows"
    if published.classes and len(published.classes) == 2 and published.confusion:
        found.setdefault("Positive class", str(published.classes[1]))
        found["Threshold"] = _threshold(published)
    found["Quantiles"] = shortened(", ".join(f"{level:g}" for level in published.levels))
    if weight := published.setting("data", "weight"):
        found["Weights"] = f"{weight}, in training and in the metrics"
    if weights := published.setting("data", "classWeight"):
        found["Class weights"] = f"{shortened(weights)}, in training only"
    features = published.features or []
    count = sum(features.values()) if isinstance(features, dict) else len(features)
    found["Features"] = f"{count:,}" if count else None
    found["Model"] = model(published) if published.rounds or published.epochs else None
    found["Continues"] = published.parent.location if published.parent else None
    return {name: text for name, text in found.items() if text}


def model(published: Published) -> str:
    name = {"xgboost": "XGBoost", "torch": "MLP", "gnn": "GraphSAGE"}.get(published.task)
    if published.setting(published.task, "function") or "reported" in published.metrics:
        name = f"{published.task} function"
    lengths = {"round": published.rounds, "epoch": published.epochs}
    parts = [plural(count, unit) for unit, count in lengths.items() if count]
    if published.blend:
        parts.append(f"a blend of {len(published.blend)}")
    return ", ".join([name or published.task, *parts])


def _problem(published: Published) -> str | None:
    if published.setting("gnn", "task") == "link":
        return "link prediction"
    if published.classes:
        return f"classification, {len(published.classes):,} classes"
    if group := published.setting("data", "group"):
        return f"ranking within each {group}"
    return "regression" if published.residuals else None


def _threshold(published: Published) -> str:
    if published.threshold is None:
        return "0.5"
    rule, value = published.setting("threshold") or {}, f"{published.threshold:.4g}"
    if "maximize" in rule:
        return f"{value}, for the best F1 on the validation rows"
    for aim in ("precision", "recall"):
        if aim in rule:
            return f"{value}, for a {aim} of {rule[aim]:g} on the validation rows"
    return value


def run(published: Published) -> dict[str, str]:
    restarts, ranks = str(published.attempt - 1), published.ranks
    if published.attempt > 1:
        restarts += " (times are those of the last attempt)"
    return {
        "Time": f"{duration(published.seconds)} on {plural(len(ranks), 'rank')}",
        "Processor time": duration(sum(rank.cpu_seconds for rank in ranks)),
        "Peak memory of a rank": size(max(rank.peak_memory for rank in ranks)),
        "Restarts": restarts,
        "Started from": "a checkpoint" if published.resumed else "the beginning",
    }


def restarts(published: Published) -> dict[str, str]:
    return {
        f"Attempt {lost.attempt:,}": f"{lost.reason} on rank {lost.rank}, {moment(lost.end_time)}"
        for lost in published.restarts
    }


def parameters(published: Published) -> dict[str, str]:
    return {name: shortened(value) for name, value in published.parameters.items()}


def spec(published: Published) -> str:
    return dump([{"spec": published.spec}]) if published.spec else ""


def inputs(published: Published) -> dict[str, list[str]]:
    found = {"model": [published.model["location"]]} if published.model else {}
    for name, table in published.inputs.items():
        found[name] = first(table.locations, MAX_LISTED)
        for snapshot in table.snapshots[:MAX_LISTED]:
            time = f" ({snapshot.committed_at:%Y-%m-%d %H:%M} UTC)" if snapshot.committed_at else ""
            found[name].append(f"as of {snapshot.version}{time}")
        if files := table.files:
            total = size(sum(file.size for file in files))
            found[name].append(f"{plural(len(files), 'file')}, {total}")
    features = [] if published.columns else published.feature_names
    for what, names in (("features", features), ("classes", published.classes)):
        if names:  # whole, where a chart has to shorten them
            found[what] = [", ".join(first(names, _MAX_NAMES))]
    return found
