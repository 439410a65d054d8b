"""The cards on what each column contributes to a booster's predictions."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from disttrain.job.xgboost_params import LOG_LINKED
from disttrain_worker.report import charts
from disttrain_worker.report.cards import Figure
from disttrain_worker.report.figures import MAX_NAMES, ranked_bars
from disttrain_worker.report.published import Published
from disttrain_worker.report.wording import measure, plural, shortened


def cards(published: Published) -> Iterator[Figure]:
    if not ((effects := published.contributions) and effects.columns):
        return
    unit, shown = _unit(published), effects.columns[:MAX_NAMES]
    method = "SHAP values of" if effects.exact else "Approximate SHAP values (Saabas) of"
    caption = f"How far each column moves {unit}, up or down, on average."
    caption += f" {method} {plural(effects.rows, 'random training row')}."
    bars = [(column.name, column.mean, measure(column.mean)) for column in shown]
    yield replace(ranked_bars("Mean contributions", caption, bars), wide=True)
    for column in shown:
        if len(bins := column.bins or []) < 2:
            continue
        of = f"the logit of “{shortened(column.of_class, 24)}”" if column.of_class else unit
        caption = f"Its mean contribution to {of}, by its {column.part or 'value'}."
        draw = partial(
            charts.signed_bars,
            names=[each.name for each in bins],
            values=[each.mean for each in bins],
            spreads=[each.deviation for each in bins],
        )
        caption += " A line spans a standard deviation either way."
        title = f"How {shortened(column.name, 60)} acts"
        yield Figure(title, caption, draw, 0.6 + 0.22 * max(len(bins), 4), stretches=False)


def _unit(published: Published) -> str:
    objective, classes = published.params.get("objective", ""), published.classes or []
    if len(classes) > 2:
        return "a class's logit"
    if classes:
        return f"the log-odds of “{shortened(str(classes[1]), 24)}”"
    if objective.endswith("logistic"):
        return "the prediction's log-odds"
    return "the prediction's logarithm" if objective in LOG_LINKED else "the prediction"
