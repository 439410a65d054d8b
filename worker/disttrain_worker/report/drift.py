"""The cards on how a `predict` job's input differs from the model's training rows."""

from collections.abc import Iterator
from functools import partial

from disttrain_worker.prediction.drift import LEAST_ROWS, MOVED_PSI, Drift, Shift
from disttrain_worker.report import charts
from disttrain_worker.report.cards import MISSING, Card, Cell, Figure, Table
from disttrain_worker.report.wording import share, shortened

_LISTED, _CHARTED = 10, 5  # columns


def cards(drift: Drift | None) -> Iterator[Card]:
    if drift is None:
        return
    shown = drift.columns[:_LISTED]
    caption = (
        f"Against the {drift.training_rows:,} training rows. Amber has moved: its population"
        f" stability index (PSI) is {MOVED_PSI} or more, in {LEAST_ROWS} rows or more, and sampling"
        " does not explain it."
    )
    rows = [_row(drift.scores, "the scores"), *(_row(each, each.part) for each in shown)]
    heads = ["", "PSI", "changed most", "training", "input"]
    omitted = len(drift.columns) - len(shown)
    yield Table("What moved most", caption, heads, rows, wide=True, omitted=omitted)
    yield _chart("The scores", f"Shares of the rows, by {drift.scores.name}.", drift.scores)
    for each in drift.moved[:_CHARTED]:
        caption = f"Shares of the rows, by its {each.part or 'value'}."
        yield _chart(f"How {shortened(each.name, 60)} moved", caption, each)


def _row(shift: Shift, note: str | None) -> list[Cell]:
    name = Cell(shortened(shift.name, 60), [note] if note else (), "warning" if shift.moved else "")
    psi = Cell(f"{shift.psi:.3f}", mark=name.mark, bar=min(shift.psi, 1))
    most = max(shift.bins or (), key=lambda each: abs(each.input - each.training), default=None)
    if most is None or most.input == most.training:
        return [name, psi, MISSING, MISSING, MISSING]
    before, now = Cell(share(most.training), mark="quiet"), Cell(share(most.input))
    return [name, psi, Cell(shortened(most.name, 44)), before, now]


def _chart(title: str, caption: str, shift: Shift) -> Figure:
    bins = shift.bins or []
    series = {"training": [b.training for b in bins], "input": [b.input for b in bins]}
    draw = partial(charts.paired_shares, names=[each.name for each in bins], series=series)
    return Figure(title, caption, draw, 0.7 + 0.22 * max(len(bins), 4), stretches=False)
