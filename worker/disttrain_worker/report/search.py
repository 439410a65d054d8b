"""The cards of a job that was tuned or cross-validated."""

from collections.abc import Iterator
from functools import partial
from itertools import accumulate

from disttrain.screen.summary import search_in_words, significant
from disttrain_worker.report import charts
from disttrain_worker.report.cards import MISSING, Card, Cell, Figure, Table
from disttrain_worker.report.figures import ranked_bars
from disttrain_worker.report.published import Published
from disttrain_worker.report.wording import measure, plural, share, shortened
from disttrain_worker.training.search.records import SearchDetails, TrialEntry

MAX_LEADERS = 15
MAX_PARAMETERS = 10


def cards(published: Published) -> Iterator[Card]:
    if (search := published.search) is None:
        return
    from disttrain_worker.training.search.sampling import importance  # it loads Optuna

    shares = importance(search.space, [published.trials[n - 1] for n in search.leaderboard])
    if search.trials > 1:
        names = [*(shares or search.space)][:MAX_PARAMETERS]
        unit = "rounds" if published.rounds else "epochs"
        yield _leaderboard(search, published.trials, names, unit)
        yield _progress(search, published.trials)
    if shares:
        caption = (
            "How much of the trials' order each parameter explains, by functional ANOVA."
            " From a few dozen trials it is rough."
        )
        bars = [(name, part, share(part)) for name, part in shares.items()]
        yield ranked_bars("What mattered", caption, bars[:MAX_PARAMETERS])
    if search.folds > 1:
        yield _across_folds(search)


def _leaderboard(
    search: SearchDetails, trials: list[TrialEntry], names: list[str], unit: str
) -> Table:
    rows = [
        _leader(trials[number - 1], search, names)
        for place, number in enumerate(search.leaderboard)
        if place < MAX_LEADERS or number in search.chosen
    ]
    caption = (
        f"The model is {search_in_words(search)}. That figure is optimistic, since the same rows"
        " chose it."
    )
    heads = ["trial", shortened(search.metric, 30), unit]
    heads += [shortened(name, 30).replace("_", " ") for name in names]
    return Table("Leaderboard", caption, heads, rows, wide=True, omitted=len(trials) - len(rows))


def _leader(trial: TrialEntry, search: SearchDetails, names: list[str]) -> list[Cell]:
    is_chosen = trial.number in search.chosen
    figure = Cell(trial.state, [shortened(trial.error, 60)] if trial.error else [], "quiet")
    if trial.value is not None:
        spread = trial.spread.get(search.metric)
        notes = [] if spread is None else [f"± {significant(spread, 2)}"]
        figure = Cell(measure(trial.value), notes, "best" if is_chosen else "")
    lengths = [fold.rounds for fold in trial.folds if fold.rounds]
    return [
        Cell(str(trial.number), ["in the model"] * is_chosen),
        figure,
        Cell(f"{sum(lengths) / len(lengths):,.0f}") if lengths else MISSING,
        *(Cell(shortened(trial.params[n], 24)) if n in trial.params else MISSING for n in names),
    ]


def _progress(search: SearchDetails, trials: list[TrialEntry]) -> Figure:
    values = {t.number: t.value for t in trials if t.state == "complete" and t.value is not None}
    places = {number: place for place, number in enumerate(search.leaderboard)}
    leaders = accumulate(values, partial(min, key=places.__getitem__))
    best = [values[number] for number in leaders]
    caption = "The line is the best so far."
    if others := len(trials) - len(values):
        caption += f" Not shown: {plural(others, 'trial')}, pruned, failed or repeated."
    draw = partial(charts.search_progress, metric=search.metric, values=values, best=best)
    return Figure(f"{shortened(search.metric, 40)} by trial", caption, draw, 3.0)


def _across_folds(search: SearchDetails) -> Table:
    rows = [
        [Cell(shortened(name, 60)), Cell(measure(mean)), Cell(significant(search.spreads[name], 2))]
        for name, mean in search.metrics.items()
    ]
    caption = "Of the chosen parameters." if search.trials > 1 else "Of the job's own parameters."
    return Table(f"Across {search.folds} folds", caption, ["", "mean", "standard deviation"], rows)
