"""A comparison as one page. Charts set outputs against each other only on the same rows."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from disttrain.job.metric_names import baseline_name
from disttrain_worker.report import charts, figures
from disttrain_worker.report.cards import Figure
from disttrain_worker.report.comparison import Comparison, Group, shared_metrics
from disttrain_worker.report.page import fill
from disttrain_worker.report.wording import plural

_CHARTED_METRICS = 2


def render(comparison: Comparison) -> str:
    agreements, metrics = comparison.agreements(), comparison.metrics()
    colours = "Green is the best on the same rows, and amber does not beat its baseline."
    metrics = replace(metrics, caption=f"{metrics.caption} {colours}".strip())
    return fill(
        {
            "How good they are": [metrics, *_figures(max(comparison.groups, key=len))],
            "What differs": [comparison.overview(), *comparison.differences],
        },
        kind="comparison",
        title=f"{plural(len(comparison.outputs), 'output')} side by side",
        subtitle=" · ".join(output.location for output in comparison.outputs),
        gate=None,
        headlines=[],
        notes=[*comparison.verdicts(), *comparison.warnings(), *filter(None, [agreements])],
    )


def _figures(group: Group) -> Iterator[Figure]:
    if len(group) < 2:
        return
    for metric in shared_metrics(group)[:_CHARTED_METRICS]:
        draw = partial(
            charts.estimates,
            names=[each.name for each in group],
            values=[each.metrics[metric] for each in group],
            intervals=[each.output.interval(each.table, metric) for each in group],
            baselines=[each.output.baseline(each.table, metric) for each in group],
        )
        caption = "On the same rows."
        if any(each.output.baseline_metrics for each in group):
            name = baseline_name(metric, group[0].metrics)
            caption += f" A band is a 95% interval, and a black tick is {name}."
        yield Figure(metric, caption, draw, 0.6 + 0.36 * len(group))
    curves = {
        each.name: each.output.curves[0]
        for each in group
        if len(each.output.curves) == 1 and each.table == each.output.leading
    }
    if 1 < len(curves) == len(group) <= len(charts.COLOURS):
        yield from figures.trade_offs(curves, "Finding the positive class, in the same rows.")
