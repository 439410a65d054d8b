"""The line that opens a run, and the summary or error that closes it."""

import sys
from typing import NamedTuple

from disttrain.job import Job
from disttrain.job.metric_names import baseline_name
from disttrain.reports import Result, SearchResult, TrackedRun
from disttrain.restarts import Cause, Fault
from disttrain.screen.display import metrics, write


class JobEnd(NamedTuple):
    """How a run ended: the command line prints it, and Python makes a result or an error of it."""

    exit_code: int
    text: str
    reason: str = ""
    message: str = ""
    result: Result | None = None
    job_id: str = ""

    def tell(self) -> int:
        prefix = "error: " if self.reason else ""
        write(prefix + self.text, sys.stderr if self.exit_code else sys.stdout)
        return self.exit_code


def start(job: Job, ranks: int | None = None) -> str:
    return f"Running {job.metadata.name} on {counted(ranks or job.spec.replicas, 'rank')}"


def success(job: Job, result: Result | None, seconds: float, restarts: int) -> str:
    heading = f"{job.metadata.name} succeeded in {duration(seconds)}"
    if restarts:
        heading += f", after {counted(restarts, 'restart')}"
    facts = {"output": job.spec.output or ""}
    if result:
        # The API server sorts a status's keys; the rows that were trained on matter least.
        tables = sorted(result.metrics, key=lambda table: table == "train")
        facts = {
            "output": result.output,
            "rows": ", ".join(f"{count:,} {table}" for table, count in result.rows.items()),
            "rounds": f"{result.rounds:,}" if result.rounds else "",
            "epochs": f"{result.epochs:,}" if result.epochs else "",
            "edge cut": "" if result.edge_cut is None else f"{result.edge_cut:.1%}",
            "balance": f"{result.balance:.3f}" if result.balance else "",
            "positive": _positive_class(result),
            "threshold": "" if result.threshold is None else f"{result.threshold:.6g}",
            "search": search_in_words(result.search) if result.search else "",
            **{table: _metrics_of(result, table) for table in tables},
            "headline": _headline(result),
            **(_tracking(result.tracking) if result.tracking else {}),
        }
    lines = [f"  {name:<10}  {value}" for name, value in facts.items() if value]
    notes = [f"  {'note':<10}  {note}" for note in (result and result.notes) or []]
    return "\n".join([heading, *lines, *notes])


def search_in_words(search: SearchResult) -> str:
    figure = f"{search.metric} {significant(search.value, 4)}"
    if search.spread is not None:
        figure += f" ± {significant(search.spread, 2)} over {search.folds} folds"
    if search.trials == 1:
        return figure
    numbers = ", ".join(map(str, search.chosen))
    chosen = f"a blend of trials {numbers}" if len(search.chosen) > 1 else f"trial {numbers}"
    return f"{chosen} of {search.trials}, with {figure}"


def _tracking(run: TrackedRun) -> dict[str, str]:
    return {
        "mlflow": run.url or f"run {run.run_id}",
        "registered": run.model_uri or "",
        "warning": run.problem or "",
    }


def _positive_class(result: Result) -> str:
    if not (positive := result.positive_class):
        return ""
    return f"{positive.name!r}, {100 * positive.share:.3g}% of the training rows"


def _headline(result: Result) -> str:
    if not (headline := result.headline):
        return ""
    weighted = "weighted " * (headline.table in (result.weighted or ()))
    text = f"{weighted}{headline.table} {headline.metric} {headline.value:.4g}"
    if headline.low is not None and headline.high is not None:
        text += f" (95% interval {headline.low:.4g} to {headline.high:.4g})"
    if headline.baseline is not None:
        name = baseline_name(headline.metric, result.metrics.get(headline.table, ()))
        text += f"; {name} gets {headline.baseline:.4g}"
    return text


def _metrics_of(result: Result, table: str) -> str:
    plain = (result.unweighted_metrics or {}).get(table)
    if plain is None:
        return metrics(result.metrics[table])
    return f"weighted    {metrics(result.metrics[table])}\n{'':14}unweighted  {metrics(plain)}"


def failure(job: Job, cause: Cause, attempts: int, log_tail: list[str]) -> JobEnd:
    if cause.fault is Fault.FATAL:
        return halt(job, cause.reason, cause.message, f", rank {cause.rank}")
    limit = f"; {counted(attempts, 'attempt')}, backoffLimit {job.spec.run_policy.backoff_limit}"
    end = halt(job, cause.reason, cause.message, limit)
    log = "\n  ".join([f"The end of rank {cause.rank}'s log:", *log_tail])
    return end._replace(text=f"{end.text}\n{log}") if log_tail else end


def halt(job: Job, reason: str, message: str, detail: str = "") -> JobEnd:
    return JobEnd(1, f"{job.metadata.name} failed ({reason}{detail}): {message}", reason, message)


def significant(value: float, digits: int) -> str:
    """With no exponent for what is merely large: 1,100 and not 1.1e+03."""
    return f"{float(f'{value:.{digits}g}'):,.12g}"


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60} min"
    return f"{minutes} min {rest} s" if minutes else f"{seconds:.1f} s"
